"""Every format of --sets gives the same entries, and a faulty file a message that names the fault."""

import gzip

import pytest

from svspark.errors import InputError
from svspark.genotypes.genes import read_genes
from svspark.genotypes.source import build_variant_table
from svspark.io.storage import Location
from svspark.study.sets import masks
from svspark.study.sets.files import read_sets

IDS = ["v1", "v2", "v3", "v4"]
VARIANTS = build_variant_table(["1", "1", "1", "X"], [10, 20, 21, 30], IDS, ["A"] * 4, ["C"] * 4)
ENTRIES = {("A", "v1", "lof", 1), ("A", "v2", "mis", 0.5), ("B", "v2", "lof", 2), ("B", "v4", "syn", 3)}
ANNOTATIONS = "v1 A lof 1\nv2 A mis 0.5\n1:20:A:C B lof 2\nv4 B syn 3\nv3 B syn 0\n"
GROUPS = "A var v1 v2\nA anno lof mis\nA weight 1 0.5\nB var chr1:20:A:C v4\nB anno lof syn\nB weight 2 3\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="sets.txt"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return Location.from_path(tmp_path / name)

    return write_text


def read_entries(file, set_list=None, weight_column=None):
    sets = read_sets(file, True, set_list, weight_column)
    entry_indices, rows = sets.find_members(VARIANTS)
    return {
        (sets.names[entry.set], IDS[row], sets.annotations[entry.annotation], entry.weight)
        for entry, row in zip(sets.rows.iloc[entry_indices].itertuples(), rows)
    }


@pytest.mark.parametrize("text", ["ID Gene Annotation Weight\n" + ANNOTATIONS, ANNOTATIONS, GROUPS])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.txt", str),
        ("a.txt.gz", lambda text: text.replace(" ", "\t").replace("\n", "\r\n\r\n")),
        ("a.csv", lambda text: "\ufeff# made by hand\n" + text.replace(" ", ",")),
        ("a.csv", lambda text: "Exomes\n" + text.replace(" ", ";")),
    ],
)
def test_the_formats_agree_however_they_are_saved(write_file, text, name, change):
    assert read_entries(write_file(change(text), name)) == ENTRIES


def test_a_set_list_chooses_the_variants_and_the_annotation_file_describes_them(write_file):
    listed = write_file("A 1 10 v1,v3\nB 1 20 v2\n", "list.txt")
    assert read_entries(listed) == {("A", "v1", "NULL", 1), ("A", "v3", "NULL", 1), ("B", "v2", "NULL", 1)}
    described = read_entries(write_file("v1 A lof\nv2 A mis\nV2\tB lof\nv3 B syn\n"), listed)
    assert described == {("A", "v1", "lof", 1), ("A", "v3", "NULL", 1), ("B", "v2", "lof", 1)}


@pytest.mark.parametrize("text", ["v1 SET lof\nv2 SET lof\n", "SET var v1 v2\nSET anno lof lof\n"])
def test_the_gene_set_is_no_header(write_file, text):
    assert read_entries(write_file(text)) == {("SET", "v1", "lof", 1), ("SET", "v2", "lof", 1)}


def format_gtf_line(kind, chrom, start, end, tags):
    return f"{chrom}\tsource\t{kind}\t{start}\t{end}\t.\t-\t.\t{tags}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "gencode.gtf.gz",
            "##format: gtf\n"
            + format_gtf_line("gene", "chr1", 11, 20, 'gene_id "E1"; gene_name "A"; havana_gene "H";')
            + format_gtf_line("exon", "chr1", 1, 99, 'gene_id "E1"; gene_name "A";')
            + format_gtf_line("gene", "chrX", 30, 40, 'gene_id "B";'),
        ),
        (
            "ucsc.gtf",
            format_gtf_line("exon", 1, 18, 20, 'gene_id "A"; transcript_id "T";')
            + format_gtf_line("exon", 1, 11, 12, 'gene_id "A"; transcript_id "T";')
            + format_gtf_line("CDS", 23, 30, 40, 'gene_id "B"; transcript_id "U";'),
        ),
        (
            "refseq.gff3",
            format_gtf_line("region", "NC_000001.11", 1, 999, "ID=r;Name=1")
            + format_gtf_line("gene", "NC_000001.11", 11, 20, "ID=gene-1;Name=%41")
            + format_gtf_line("ncRNA_gene", "NC_000023.11", 30, 40, "ID=B")
            + "##FASTA\n>1\nACGT\n",
        ),
        ("genes.bed", "track name=genes\nchr1\t10\t20\tA\t0\t-\n\nchrX 29 40 B 0 -\n"),
    ],
)
def test_genes_have_both_their_ends_and_no_more(write_file, name, text):
    assert read_genes(file := write_file(text, name)).values.tolist() == [
        ["A", "1", 11, 20, "-"],
        ["B", "X", 30, 40, "-"],
    ]
    assert read_entries(file) == {("A", "v2", "NULL", 1), ("B", "v4", "NULL", 1)}


def test_exons_stay_apart_and_duplicate_names_get_their_position(write_file):
    genes = read_genes(write_file("X\t0\t5\tSHOX\nX\t8\t9\tSHOX\nY\t0\t5\tSHOX\n2\t3\t4\n", "a.bed"))
    assert list(genes.name) == ["SHOX", "SHOX", "SHOX@Y:1", "2:4-4"] and list(genes.end) == [5, 9, 5, 4]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.tsv",
            "set id weight\nA v1 1\nB v2 high\n",
            "set B has the weight 'high'.*read as a table of sets",
        ),
        ("a.tsv", "set id weight\nA v1 -1\n", "0 or more"),
        ("a.txt", "A 1 10 20\nB 1 30 40\n", "needs a header with set"),
        ("a.txt", "v1,A,lof,x\nv2,A,lof,1\n", "set A has the weight 'x'"),
        ("a.txt", "v1 A lof NA\nv2 A lof .\n", "every weight is missing"),
        ("a.txt", "v1 A lof 1 2\n", "--weight-column, which can be 4, 5, none"),
        ("a.txt", "v1 A lof\nv2 A lof 1\nv3 A lof 1\n", "this row has 3"),
        ("a.grp", "A 1:1_A/C 1:2_A/C\nB 1:3_A/C 1:4_A/C 1:5_A/C\n" * 2, "read as REGENIE's annotation file"),
        ("a.txt", "#Uploaded_variation\tLocation\tGene\n", "lacks the column Allele and Consequence.*VEP"),
        (
            "a.txt",
            "v1 A lof\nv2 A\nv3 A lof\nv4 A lof\n",
            "this row has 2.*read as REGENIE's annotation file",
        ),
        ("a.txt", "A var v1 v2\nA anno lof\n", "A has 2 variants, but its anno line has 1"),
        ("a.txt", GROUPS.replace("B weight 2 3\n", ""), "no weight line for B"),
        ("a.txt", GROUPS + GROUPS, "two var lines for A.*read as SAIGE's group file"),
        ("a.txt", "A 1 1 v1\nB 1 2 v2\nC 1\n", "line 3 is not a set"),
        ("a.gtf", format_gtf_line("gene", 1, 9, 2, 'gene_id "A";'), "line 1 has no start and end"),
        ("a.gtf", format_gtf_line("gene", 1, 1, 2, 'gene_id "A";') + "1\tcut short", "line 2 lacks the nine"),
        ("a.gff3", "##gff-version 3\n", "holds no gene"),
        ("a.bed", "l\x1b\x01\0\0", "PLINK's genotypes"),
    ],
)
def test_faults_are_named(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_entries(write_file(text, name))


def test_a_mask_file_may_name_absent_annotations_but_a_typed_mask_may_not(write_file, caplog):
    sets = read_sets(write_file(ANNOTATIONS), True)
    typed = [str(write_file("M1 LoF\nM2\tlof,mis,splice\nM3 splice\n", "masks.txt")), "syn+mis"]
    usable_masks = masks.select_usable_masks(masks.read_masks(typed), sets)
    matches = {mask.name: list(mask.match_annotations(sets.annotations)) for mask in usable_masks}
    assert matches == {"M1": [1, 0, 0], "M2": [1, 1, 0], "syn+mis": [0, 1, 1]}
    assert "M3: no variant is annotated splice, so it is left out" in caplog.text
    for invalid, message in (
        (["lof+miss"], "Did you mean mis"),
        (["a=lof", "a=mis"], "2 masks named a"),
        (["absent.masks"], "does not exist"),
    ):
        with pytest.raises(InputError, match=message):
            masks.select_usable_masks(masks.read_masks(invalid), sets)
    with pytest.raises(InputError, match="needs annotations"):
        masks.select_usable_masks(
            masks.read_masks(["lof"]), read_sets(write_file("set id\nA v1\n", "plain.txt"), True)
        )


def list_mask_members(file, mask, variants=VARIANTS):
    """Return the sorted (set, variant ID) pairs in the typed `mask`."""
    sets = read_sets(file, True)
    [mask] = masks.select_usable_masks(masks.read_masks([mask]), sets)
    entry_indices, rows = sets.find_members(variants)
    return sorted({
        (sets.names[entry.set], variants["id"][row].as_py())
        for entry, row in zip(sets.rows.iloc[entry_indices].itertuples(), rows)
        if mask.match_annotations(sets.annotations)[entry.annotation]
    })  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "v1 A splice,lof\nv2 A mis&splice\nv3 A non_lof\nv4 A LoF;mis\n",
        'set,id,consequence\nA,v1,"splice, lof"\nA,v2,mis&splice\nA,v3,"x(a,lof,b)"\nA,v4,lof&mis\n',
        "A var v1 v2 v3 v4\nA anno splice&lof mis&splice non_lof lof;mis\n",
    ],
)
def test_a_compound_annotation_is_in_the_mask_of_each_consequence(write_file, text):
    assert list_mask_members(write_file(text), "lof") == [("A", "v1"), ("A", "v4")]
    assert list_mask_members(write_file(text), "mis&splice") == [("A", "v2")]


@pytest.mark.parametrize(
    ("text", "name", "annotations"),
    [
        ("mis(>=1/5)", "mis(>=1/5)", ("mis(>=1/5)",)),
        ("CADD>=20+lof", "CADD>=20+lof", ("CADD>=20", "lof")),
        ("M3=lof+mis(=5/5)", "M3", ("lof", "mis(=5/5)")),
    ],
)
def test_an_equals_sign_within_an_annotation_does_not_name_the_mask(text, name, annotations):
    assert masks.Mask.from_text(text) == masks.Mask(name, annotations)


def test_the_weight_column_is_chosen_and_missing_weights_are_reported(write_file, caplog):
    file = write_file("v1 A lof NA 7 \nv2 A mis 0.5 8\nv4 B lof . 9\n")
    assert read_entries(file, weight_column="5") == {
        ("A", "v1", "lof", 7),
        ("A", "v2", "mis", 8),
        ("B", "v4", "lof", 9),
    }
    assert read_entries(file, weight_column="4") == {("A", "v2", "mis", 0.5)}
    assert "2 of 3 variants have no weight, and are left out (2 lof)" in caplog.text
    assert read_entries(write_file("v1\tA\tlof\t\nv2\tA\tmis\t2\n", "tabs.txt")) == {("A", "v2", "mis", 2)}
    assert not read_sets(file, True, weight_column="None").is_weighted
    with pytest.raises(InputError, match="It can be 4, 5, none"):
        read_entries(file, weight_column="3")
    table = write_file("set id weight REVEL\nA v1 1 0.25\n", "table.txt")
    assert read_entries(table, weight_column="revel") == {("A", "v1", "NULL", 0.25)}


@pytest.mark.parametrize(("gene", "weight"), [("A", ""), ("7276", " 1")])
def test_numbered_domains_are_not_taken_for_a_set_list(write_file, gene, weight):
    file = write_file(f"v1 {gene} 1 lof{weight}\nv2 {gene} 12 mis{weight}\n")
    assert read_entries(file) == {(gene, "v1", "lof", 1), (gene, "v2", "mis", 1)}
    assert read_sets(file, True).domains == ["1", "12"]
    assert read_entries(write_file("A 2L 5000 v1\nB X 7 v2\n")) == {
        ("A", "v1", "NULL", 1),
        ("B", "v2", "NULL", 1),
    }


def test_a_set_list_that_does_not_match_its_annotations_is_reported(write_file, caplog):
    annotations = write_file("v1 MARCH1 lof\nv2 B lof\n")
    assert ("B", "v2", "lof", 1) in read_entries(
        annotations, write_file("1-Mar 1 10 v1\nB 1 20 v2\n", "list.txt")
    )
    assert "1 of 2 sets, such as 1-Mar" in caplog.text and "puts v1 in MARCH1, not in 1-Mar" in caplog.text
    with pytest.raises(InputError, match="puts v2 in B, not in ENSG2"):
        read_entries(annotations, write_file("ENSG2 1 20 v2\n", "list.txt"))
    with pytest.raises(InputError, match="lacks their variants, such as 1:20:A:C"):
        read_entries(annotations, write_file("B 1 20 1:20:A:C\n", "list.txt"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "set,id,weight\nA,v1,1\nB,v4,2\nTotal,,3\n"),
        ("a.csv", "set,id\nA,v1\nB,v4\nGrand total,2\n"),
        ("a.csv", "set,chrom,start,end\nA,1,9,11\nB,23,29,31\nTOTAL,24,38,42\n"),
        ("a.csv", "set,chrom,start,end\nA,1,9,11\nB,X,29,31\nTotal,,38,42\n"),
        ("a.csv", "v1,A,lof,1\nv4,B,lof,2\nTotal,2,,3\n"),
        ("a.txt", "A 1 10 v1\nB 23 30 v4\nTotal 24 40\n"),
        ("a.bed", "1\t9\t11\tA\nX\t29\t31\tB\nTotal\t38\t42\t\n"),
    ],
)
def test_a_totals_row_is_not_a_set(write_file, name, text):
    assert read_sets(write_file(text, name), True).names == ["A", "B"]


def test_a_set_may_be_named_total(write_file):
    assert read_sets(write_file("set id\nA v1\nTotal v2\n"), True).names == ["A", "Total"]


VEP_VARIANTS = build_variant_table(
    *zip(
        ("1", 10, "first_alt", "A", "C"),
        ("1", 10, "second_alt", "A", "G"),
        ("1", 20, "deletion", "AA", "A"),
        ("1", 20, "insertion", "A", "AA"),
        ("1", 30, "padded_snv", "CTG", "TTG"),
        ("1", 30, "unanchored_deletion", "CTG", "C"),
        ("XY", 40, "padded_insertion", "GTT", "GTTT"),
    )
)
VEP_ROWS = [
    ("rs1", "1:10", "C", "E1", "stop_gained,splice_region_variant", "HIGH", "A"),
    ("rs1", "1:10", "C", "E1", "intron_variant", "MODIFIER", "A"),
    ("rs1", "1:10", "G", "E1", "synonymous_variant", "LOW", "A"),
    ("rs1", "1:10", "G", "-", "intergenic_variant", "MODIFIER", "-"),
    ("rs2", "chr1:21", "-", "E1", "synonymous_variant", "LOW", "A"),
    ("rs2", "chr1:20-21", "A", "E1", "stop_gained", "HIGH", "A"),
    ("1_30_CTG/TTG/C", "1:30-32", "TTG", "E2", "stop_gained", "HIGH", "-"),
    ("1_30_CTG/TTG/C", "1:30-32", "C", "E3", "frameshift_variant", "HIGH", "U6"),
    ("rs4", "X:41-42", "TTT", "E4", "stop_gained", "HIGH", "U6"),
]


@pytest.mark.parametrize(
    ("columns", "cells"), [("Extra", "IMPACT={};SYMBOL_SOURCE=x;SYMBOL={}"), ("IMPACT\tSYMBOL", "{}\t{}")]
)
def test_vep_rows_are_matched_by_position_and_allele(write_file, columns, cells):
    header = "## assembly version GRCh38.p14\n" + "## A column : its description\n" * 100
    header += f"#Uploaded_variation\tLocation\tAllele\tGene\tConsequence\t{columns}\n"
    file = write_file(
        header + "".join("\t".join([*row[:5], cells.format(*row[5:])]) + "\n" for row in VEP_ROWS)
    )
    expected = [("A", "first_alt"), ("A", "insertion"), ("E2", "padded_snv"), ("U6@E4", "padded_insertion")]
    assert list_mask_members(file, "stop_gained", VEP_VARIANTS) == expected
    assert list_mask_members(file, "LOW", VEP_VARIANTS) == [("A", "deletion"), ("A", "second_alt")]
    assert list_mask_members(file, "frameshift_variant", VEP_VARIANTS) == [("U6@E3", "unanchored_deletion")]
    assert read_sets(file, True).declared_build == "GRCh38"


def test_distant_copies_of_a_gene_are_separate_genes(write_file):
    exons = [("T1", 1000), ("T1", 1_100_000), ("T2", 1_150_000), ("T3", 1_400_000), ("T3", 9_000_000)]
    text = "".join(
        format_gtf_line("exon", 1, start, start + 9, f'gene_id "A"; transcript_id "{name}";')
        for name, start in exons
    )
    assert read_genes(write_file(text, "a.gtf")).values[:, :4].tolist() == [
        ["A", "1", 1000, 1_150_009],
        ["A@1:1400000", "1", 1_400_000, 1_400_009],
        ["A@1:9000000", "1", 9_000_000, 9_000_009],
    ]


@pytest.mark.parametrize(("contig", "chrom"), [("chr1_KI270762v1_alt", "7"), ("2L_random", "2L")])
def test_an_alternate_contig_does_not_take_the_name(write_file, contig, chrom):
    text = "".join(
        format_gtf_line("gene", name, 5, 9, f'gene_id "{name}"; gene_name "A";') for name in (contig, chrom)
    )
    assert read_genes(write_file(text, "a.gtf")).values[:, :2].tolist() == [
        [f"A@{contig}:5", contig],
        ["A", chrom],
    ]
