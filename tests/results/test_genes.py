import pytest

from svspark.errors import InputError
from svspark.genotypes.coordinates import Coordinates
from svspark.results.genes import Genes


def test_a_bed_file_may_have_a_header_but_no_invalid_first_gene(tmp_path):
    (file := tmp_path / "genes.bed").write_text("chrom\tstart\tend\tname\nchr1\t99\t200\tA\n")
    assert Genes.read(str(file)).find_nearest_gene("1", 90) == ("A", 10)
    file.write_text("chr1\tNA\t200\tA\nchr1\t299\t400\tB\n")
    with pytest.raises(InputError, match="line 1 has no start and end"):
        Genes.read(str(file))


def write_genes(directory, name, text):
    (file := directory / name).write_text(text)
    return Genes.read(str(file))


def test_distant_bed_lines_of_one_name_do_not_span_the_genes_between(tmp_path):
    text = "1 100 200 A\n1 900000 900100 A\n1 20000000 20000100 B\n1 50000000 50000100 A\n"
    genes = write_genes(tmp_path, "genes.bed", text)
    assert genes.find_nearest_gene("1", 500_000) == ("A", 0) and genes.find_nearest_gene("1", 20_000_110) == (
        "B",
        10,
    )
    assert genes.find_nearest_gene("1", 50_000_050) == ("A@1:50000001", 0)


@pytest.mark.parametrize(
    ("header", "chrom", "source"),
    [
        ("##description: annotation of GRCh38, version 44, mapped to GRCh37 (Ensembl 110)\n", "chr1", "x"),
        ("##sequence-region 1 1 249250621\n", "1", "x"),
        ("", "NC_000001.10", "x"),
        ("", "chr1", "hg19_refGene"),
    ],
)
def test_genes_of_another_declared_build_are_refused(tmp_path, header, chrom, source):
    genes = write_genes(tmp_path, "a.gtf", f'{header}{chrom}\t{source}\tgene\t1\t9\t.\t+\t.\tgene_id "A";\n')
    genes.check_against(Coordinates("GRCh37", {"1": 5}))
    with pytest.raises(InputError, match="declares GRCh37, but the genotypes declare GRCh38"):
        genes.check_against(Coordinates("GRCh38", {"1": 5}))


def test_undeclared_builds_are_inferred_from_positions_past_a_chromosome_end(tmp_path, caplog):
    genes = write_genes(tmp_path, "genes.bed", "chr17 83000000 83000100 A\n")
    genes.check_against(Coordinates(None, {"17": 83_100_000, "21": 46_000_000}))
    assert not caplog.text
    genes.check_against(Coordinates(None, {"17": 81_000_000, "21": 48_000_000}))
    assert "appears to be on GRCh38, and the genotypes on GRCh37" in caplog.text


def test_genes_need_a_chromosome_in_common_with_the_genotypes(tmp_path, caplog):
    with pytest.raises(InputError, match=r"it has CM000663\.2, and they have 1, 2"):
        write_genes(tmp_path, "a.bed", "CM000663.2 1 9 A\n").check_against(
            Coordinates(None, {"1": 5, "2": 5})
        )
    genes = write_genes(tmp_path, "a.bed", "chrX 1 9 A\n")
    genes.check_against(Coordinates(None, {"23": 5}))
    assert not caplog.text
    genes.check_against(Coordinates(None, {"Y": 5}))
    assert "no chromosome in common" in caplog.text
