import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.cli import main
from svspark.genotypes import source


@pytest.fixture(scope="module")
def study(spark, tmp_path_factory):
    """Genes of 15 variants; the carriers of one have a raised trait."""
    from bed_reader import open_bed

    directory = tmp_path_factory.mktemp("sets")
    svspark.simulate(
        samples=1500, variants=660, panel="sequence", ld=0, pcs=2, causal=0, format="bed", out=directory
    )
    bed, table = open_bed(directory / "genotypes.bed"), pd.read_csv(directory / "pheno.tsv", sep="\t")
    values = np.nan_to_num(bed.read())
    variants = pd.DataFrame(
        {
            "set": [f"G{k // 15}" for k in range(660)],
            "id": bed.sid,
            "chrom": bed.chromosome,
            "pos": bed.bp_position,
        }
    )
    table["biomarker"] += 1.2 * values[:, (variants.set == "G7") & (values.mean(0) < 0.018)].sum(1)
    table.to_csv(directory / "pheno.tsv", sep="\t", index=False)
    return directory, variants


def run_sets(directory, sets, out, **options):
    settings = {
        "trait": "biomarker,symptom",
        "primary": "disease",
        "prevalence": 0.06,
        "covariates": "age,sex,PC1,PC2",
    }
    return svspark.sets(
        genotypes=directory / "genotypes.bed",
        pheno=directory / "pheno.tsv",
        sets=sets,
        out=out,
        **settings | options,
    )


def test_lists_and_intervals_agree_however_the_genotypes_are_chunked(
    study, tmp_path, monkeypatch, progress_configs
):
    directory, variants = study
    listed = pd.concat([variants[["set", "id"]], pd.DataFrame({"set": ["elsewhere"], "id": ["rs1"]})])
    listed.to_csv(tmp_path / "list.csv", index=False)
    intervals = variants.groupby("set", sort=False).agg(
        chr=("chrom", "first"), start=("pos", "min"), end=("pos", "max")
    )
    intervals.assign(chr=np.where(intervals.chr == "3", "3.0", "chr" + intervals.chr)).rename_axis(
        "Gene"
    ).to_csv(tmp_path / "genes.tsv", sep="\t")
    result = run_sets(directory, tmp_path / "list.csv", tmp_path / "a", max_maf="0.01,0.05")
    assert ("Scanning", 45, "sets") in [
        (config.verb, config.total, config.unit) for config in progress_configs
    ]
    monkeypatch.setattr(source, "CHUNK_VARIANTS", 100)
    by_interval = run_sets(directory, tmp_path / "genes.tsv", tmp_path / "b", max_maf=[0.05, 0.01]).sumstats()

    rows = result.sumstats()
    assert len(rows) == 2 * 45 * 2 and set(rows.status[rows.set == "elsewhere"]) == {"no_variants"}
    pd.testing.assert_frame_equal(
        rows[rows.set != "elsewhere"].reset_index(drop=True),
        by_interval,
        check_dtype=False,
        rtol=1e-4,
        atol=1e-5,
    )
    assert set(zip(result.hits().trait, result.hits().set)) == {("biomarker", "G7")}
    assert (rows.groupby("max_maf").n_variants.sum().diff().dropna() > 0).all()
    assert "G7" in (tmp_path / "a/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("set\tid\nA\tnothing\n", [], "No selected variant is in any set"),
        ("name\tid\nA\tv1\n", [], "needs a header with set"),
        ("set\tchrom\tstart\tend\nA\t1\t9\t2\n", [], "set A needs a chromosome, a start"),
        ("set\tchrom\tstart\tend\nA\t1\t10.000\t90000\n", [], "as plain digits"),
        ("set\tid\tchrom\tstart\tend\nA\tv1\t1\t1\t9\n", [], "but not both"),
        ("set\tid\nA\tv1\n", ["--coding", "max3"], "not supported with --coding max3"),
        ("set\tid\nA\tv1\n", ["--max-maf", "0.4"], "--max-maf must be"),
    ],
)
def test_bad_sets_exit_2(study, tmp_path, capsys, text, flags, message):
    (tmp_path / "sets.tsv").write_text(text)
    paths = {
        "--genotypes": study[0] / "genotypes.bed",
        "--pheno": study[0] / "pheno.tsv",
        "--sets": tmp_path / "sets.tsv",
        "--out": tmp_path / "out",
    }
    assert (
        main(
            [
                "sets",
                "--trait",
                "disease",
                *flags,
                *(str(argument) for pair in paths.items() for argument in pair),
            ]
        )
        == 2
    )
    assert message in capsys.readouterr().err
