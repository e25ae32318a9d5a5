"""`structure`, and where a scan gets its relatives and components."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import svspark
from svspark import cli
from svspark.errors import InputError
from svspark.population_structure import panel_stages
from svspark.population_structure.storage import FILES
from tests.commands.runs import read_sumstats


@pytest.fixture(scope="module")
def families(spark, tmp_path_factory):
    """A folder with a bed file of families and admixed people, and its `structure`."""
    settings = {"related": 0.5, "admixed": 0.3, "fst": 0.05, "ld": 0, "causal": 0, "pcs": 2, "format": "bed"}
    folder = Path(
        svspark.simulate(samples=1200, variants=4400, out=tmp_path_factory.mktemp("families"), **settings)
    )
    assert (
        cli.main(["structure", "--genotypes", f"{folder}/genotypes.bed", "--out", f"{folder}/structure"]) == 0
    )
    return folder


def scan(families, out, genotypes="genotypes.bed", **options):
    options = {"trait": "biomarker", "covariates": "age,sex", "chrom": "1-2"} | options
    return svspark.scan(families / genotypes, families / "pheno.tsv", out=out, **options)


@pytest.fixture(scope="module")
def given(families, tmp_path_factory):
    return scan(families, tmp_path_factory.mktemp("given"), structure=families / "structure")


def test_the_folder_has_its_tables_and_page(families):
    folder = families / "structure"
    assert {str(file.relative_to(folder)) for file in folder.rglob("*.*")} == set(FILES) - {
        "data/markers.parquet"
    }
    samples, pairs, unrelated = (
        pd.read_table(folder / f"{name}.tsv") for name in ("samples", "pairs", "unrelated")
    )
    assert len(samples) == 1200 and "PC20" in samples and len(unrelated) == 600 + 2 * 100
    assert pairs["degree"].value_counts().to_dict() == {"first": 100 * 14}
    assert (folder / "structure.html").read_text().count("<img") == 3


def test_a_store_s_structure_and_a_computed_one_give_the_same_rows(families, given, tmp_path, monkeypatch):
    computed = scan(families, tmp_path / "computed")
    svspark.import_genotypes(families / "genotypes.bed", out=tmp_path / "store", chrom="1-2")
    monkeypatch.setattr(
        panel_stages.PanelStages, "merge_blocks", None
    )  # a scan of the store computes nothing
    kept = scan(families, tmp_path / "kept", tmp_path / "store")
    for result in computed, kept:
        pd.testing.assert_frame_equal(read_sumstats(result.folder), read_sumstats(given.folder))
    entry = computed.summary["traits"]["biomarker"]
    assert entry["n_related"] == 600 and entry["mixed_model"] and entry["n_components"] in (1, 2)
    assert computed.summary["structure"]["pairs"]["first"] == 1400
    names = {file.name for file in (tmp_path / "computed").rglob("*")}
    assert names == {file.name for file in Path(str(given.folder)).rglob("*")} and "_work" not in names


def test_the_written_tables_serve_as_inputs(families, given, tmp_path):
    folder, count = families / "structure", given.summary["traits"]["biomarker"]["n_components"]
    covariates = ["age", "sex", *(f"PC{k + 1}" for k in range(count))]
    table = pd.read_table(families / "pheno.tsv")[["IID", "age", "sex"]]
    table = table.merge(pd.read_table(folder / "samples.tsv").drop(columns="sex"))
    by_hand = scan(
        families, tmp_path, structure="none", kinship=folder / "pairs.tsv", covar=table, covariates=covariates
    )
    pd.testing.assert_frame_equal(read_sumstats(by_hand.folder), read_sumstats(given.folder), atol=1e-3)


def test_fit_takes_the_folder_and_the_ids(families, given):
    from bed_reader import open_bed

    table, expected = pd.read_table(families / "pheno.tsv"), read_sumstats(given.folder)[:50]
    values = open_bed(families / "genotypes.bed").read((slice(None), slice(50))).T
    options = {"structure": families / "structure", "samples": table["IID"]}
    rows = svspark.fit(values, table["biomarker"], table[["age", "sex"]], **options)
    pd.testing.assert_series_equal(rows["mlog10p"], expected["mlog10p"], atol=1e-3)


def test_no_row_moves_in_unrelated_people_with_their_own_components(families, tmp_path):
    options = {"keep": families / "structure/unrelated.tsv", "covariates": "age,sex,PC1,PC2"}
    default, declined = (
        scan(families, tmp_path / str(k), structure=structure, **options)
        for k, structure in enumerate([families / "structure", "none"])
    )
    pd.testing.assert_frame_equal(
        read_sumstats(default.folder), read_sumstats(declined.folder), check_exact=True
    )


def test_the_number_of_components_and_the_least_call_rate_can_be_set(families, tmp_path):
    result = scan(families, tmp_path, structure=families / "structure", pcs=5, min_sample_call_rate=0.988)
    entry, rates = (
        result.summary["traits"]["biomarker"],
        pd.read_table(families / "structure/samples.tsv")["call_rate"],
    )
    assert entry["covariates"][2:] == [f"(component {k})" for k in range(1, 6)]
    assert entry["dropped"] == {"--min-sample-call-rate": (rates < 0.988).sum()}


def test_few_markers_leave_the_pedigree_or_a_plain_statement(families, tmp_path, caplog):
    for ending, keep in ("bim", 100), ("fam", None):
        lines = (families / f"genotypes.{ending}").read_text().splitlines(True)
        (tmp_path / f"few.{ending}").write_text("".join(lines[:keep]))
    (tmp_path / "few.bed").write_bytes((families / "genotypes.bed").read_bytes()[: 3 + 100 * 300])
    unchecked = scan(families, tmp_path / "unchecked", tmp_path / "few.bed")
    assert unchecked.summary["structure"]["kinship_from"] is None
    for text in caplog.text, (tmp_path / "unchecked/report.html").read_text():
        assert "Relatedness could not be checked" in text

    fam = pd.read_table(tmp_path / "few.fam", header=None, dtype=str)
    fam.loc[[1, 2], 2] = "S1"
    fam.to_csv(tmp_path / "few.fam", sep="\t", header=False, index=False)
    svspark.import_genotypes(tmp_path / "few.bed", out=tmp_path / "store", structure="none")
    assert not (tmp_path / "store/structure").exists()
    record = scan(families, tmp_path / "pedigree", tmp_path / "store").summary["structure"]
    assert record["kinship_from"] == "pedigree" and (record["pairs"]["first"], record["pairs"]["second"]) == (
        2,
        1,
    )


def test_an_interrupted_structure_resumes(families, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(panel_stages.PanelStages, "refine", interrupt)
        svspark.structure(families / "genotypes.bed", out=tmp_path)
    monkeypatch.setattr(
        panel_stages.PanelStages,
        "_keep",
        lambda self, name, *more, keep=panel_stages.PanelStages._keep: (
            keep(self, name, *more) if name == "Kinship" else pytest.fail(f"{name} ran again")
        ),
    )
    svspark.structure(families / "genotypes.bed", out=tmp_path)
    for name in "samples.tsv", "pairs.tsv":
        assert (tmp_path / name).read_text() == (families / "structure" / name).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "published", "pcs": 2}, "--method published is not supported with --pcs"),
        ({"structure": "None", "min_sample_call_rate": 0.9}, "--structure none is not supported with"),
        ({"structure": "nowhere"}, "no readable structure.json"),
    ],
)
def test_options_that_clash_are_refused(options, message, families, tmp_path):
    with pytest.raises(InputError, match=message):
        scan(families, tmp_path, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer svspark"),
        ({"complete": False}, "unfinished"),
        ({"n_pairs": 1}, "another cohort"),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused(change, message, families, tmp_path):
    record = shutil.copytree(families / "structure", tmp_path / "copy") / "structure.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(InputError, match=message):
        scan(families, tmp_path / "out", structure=record.parent)


def test_the_published_method_ignores_the_structure(families, tmp_path):
    entry = scan(families, tmp_path, method="published").summary["traits"]["biomarker"]
    assert (entry["n_related"], entry["n_components"]) == (0, 0)
