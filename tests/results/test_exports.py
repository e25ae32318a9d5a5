import hashlib

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import norm

import svspark
from svspark.errors import InputError
from tests.results.fabricated import SyntheticResult, make_rows

ROWS = pd.DataFrame(
    [
        ("10", 50, "rs3", "A", "G", 2.0),
        ("X", 9_000_000, "rs5", "c", "t", 0.0),
        ("2", 700, "rs2", "A", "G", 1234.5),
        ("XY", 155_800_000, "rs6", "A", "AT", 1.0),
        ("2", 60, ".", "A", "C", 9.0),
        ("GL000.1", 5, "=cmd", "A", "G", 1.0),
        ("10", 50, "rs3", "A", "T", 3.0),
        ("XY", 70_000, "rs4", "A", "G", 1.0),
        ("1", 8, "rs1", "A", "<DEL>", 1.0),
        ("1", 3, "rs0", "A", "G", np.nan),
        ("MT", 16, "m 16", "A", "G", 1.0),
    ],
    columns=["chrom", "pos", "id", "ref", "alt", "mlog10p"],
)
SORTED = [9, 8, 4, 2, 0, 6, 1, 7, 3, 10, 5]
TRAIT = "a/b: [c]"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    traits = {name: [make_rows(name, **ROWS, info=1.02)] for name in (TRAIT, "other")}
    return svspark.Result(SyntheticResult(tmp_path_factory.mktemp("result"), traits).finish())


def exported(result, out, form, **options):
    [file] = svspark.export(result, format=form, out=out, trait=[TRAIT], **options)
    with open(f"{file}-meta.yaml", encoding="utf-8") as side:
        rows = pd.read_csv(file, sep="\t", na_values="#NA")
        return rows, yaml.safe_load(side), file


def test_ssf(result, tmp_path):
    rows, meta, file = exported(result, tmp_path, "ssf", genome_build="GRCh38")
    source = result.sumstats(TRAIT).loc[[4, 2, 0, 6, 7, 1, 3, 10]]
    assert " ".join(rows.columns[:8]) == (
        "chromosome base_pair_location effect_allele other_allele beta standard_error "
        "effect_allele_frequency neg_log_10_p_value"
    )
    assert list(rows["chromosome"]) == [2, 2, 10, 10, 23, 23, 23, 25]
    assert list(rows["base_pair_location"]) == list(source["pos"])
    assert list(rows["effect_allele"]) == list(source["alt"].str.upper())
    np.testing.assert_allclose(rows[["beta", "standard_error"]], source[["log_or", "log_or_se"]], rtol=1e-7)
    np.testing.assert_allclose(rows["neg_log_10_p_value"], source["mlog10p"], atol=1e-9)
    assert (rows["neg_log_10_p_value"] > 0).all() and (rows["info"] == 1).all()
    assert list(rows["rsid"].isna()) == [True, *[False] * 6, True]
    assert rows["variant_id"][0] == "2_60_A_C"

    assert file == str(tmp_path / "a_b_c.ssf.tsv.gz")
    assert (
        meta["data_file_md5sum"] == hashlib.md5((tmp_path / meta["data_file_name"]).read_bytes()).hexdigest()
    )
    assert (meta["trait_description"], meta["genome_assembly"]) == ([TRAIT], "GRCh38")
    counts = {"sample_size": 500, "case_control_study": True, "case_count": 200, "control_count": 300}
    assert meta["samples"] == [{"sample_ancestry_category": ["NR"], **counts}]
    assert "Unit: log odds. It is converted from a probit fit." in meta["author_notes"]


def test_ldsc_takes_z_from_p(result, tmp_path):
    rows, *_ = exported(result, tmp_path, "ldsc")
    source = result.sumstats(TRAIT).loc[SORTED[1:]]
    assert list(rows["A1"]) == list(source["alt"]) and list(rows["A2"]) == list(source["ref"])
    np.testing.assert_allclose(
        -(norm.logsf(abs(rows["Z"])) + np.log(2)) / np.log(10), source["mlog10p"], 1e-6, 1e-9
    )
    assert (rows["Z"] * source["beta"].to_numpy() >= 0).all() and rows["P"].min() == 1e-300
    assert set(rows["INFO"]) == {1}


def test_metal_has_unique_markers_and_states_its_scale(result, tmp_path):
    rows, *_ = exported(result, tmp_path, "metal")
    source = result.sumstats(TRAIT).loc[SORTED[1:]]
    assert " ".join(rows["MARKER"][[0, 5, 6]]) == "1:8:A:<DEL> X:9000000:C:T X:70000:A:G"
    assert " ".join(rows["ID"]) == "rs1 2:60:A:C rs2 10:50:A:G 10:50:A:T rs5 rs4 rs6 MT:16:A:G '=cmd"
    assert list(rows["ALLELE1"]) == list(source["alt"])
    np.testing.assert_allclose(
        rows[["EFFECT", "STDERR", "FREQ"]], source[["log_or", "log_or_se", "af"]], rtol=1e-7
    )
    np.testing.assert_allclose(-np.log10(rows["PVALUE"]), source["mlog10p"].clip(upper=300), atol=1e-9)
    assert set(rows["SCALE"]) == {"log_odds"} and set(rows["N"]) == {4 / (1 / 200 + 1 / 300)}


def test_tsv_has_every_row_and_column(result, tmp_path):
    rows, *_ = exported(result, tmp_path, "tsv")
    source = result.sumstats(TRAIT).loc[SORTED].reset_index(drop=True).replace({"=cmd": "'=cmd"})
    pd.testing.assert_frame_equal(
        *(table.astype(object).fillna("-") for table in (rows, source)), check_dtype=False, check_exact=True
    )


@pytest.mark.parametrize(
    ("options", "tag", "words"),
    [
        ({"coding": "dominant"}, "dominant", "dominant coding"),
        ({"coding": "recessive"}, "recessive", "recessive coding"),
        ({"coding": "max3"}, "max3", "MAX3"),
        ({"interaction": "age"}, "interaction", "interaction with age"),
    ],
)
def test_another_model_is_named_in_every_export(result, tmp_path, monkeypatch, options, tag, words):
    summary = result.summary | {"options": result.summary["options"] | options}
    monkeypatch.setattr("svspark.results.summary.read", lambda _: summary)
    for form in ("ssf", "ldsc", "tsv", "metal"):
        rows, meta, _ = exported(result, tmp_path, form)
        assert meta["data_file_name"].startswith(f"a_b_c.{tag}.") and words in meta["author_notes"]
    assert rows["SCALE"][0].startswith(tag)


def test_nothing_is_overwritten_unasked(result, tmp_path):
    (kept := tmp_path / "other.tsv.gz").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(InputError, match="not an export of svspark"):
            svspark.export(result, format="tsv", out=tmp_path, overwrite=overwrite)
    assert list(tmp_path.iterdir()) == [kept] and kept.read_text() == "mine"
    svspark.export(result, format="tsv", out=(out := tmp_path / "exports"))
    with pytest.raises(InputError, match=r"already exists.*--overwrite"):
        svspark.export(result, format="tsv", out=out)
    (out / "other.tsv.gz").write_text("cut short")
    assert len(svspark.export(result, format="tsv", out=out, overwrite=True)) == 2
    assert len(pd.read_csv(out / "other.tsv.gz", sep="\t")) == len(ROWS)


def test_bad_targets_and_traits_are_refused(result, tmp_path):
    with pytest.raises(InputError, match="Did you mean other"):
        svspark.export(result, format="tsv", out=tmp_path, trait="otter")
    with pytest.raises(InputError, match="would spoil"):
        svspark.export(result, format="tsv", out=f"{result.folder}/sumstats")
    with pytest.raises(InputError, match="is a file"):
        svspark.export(result, format="tsv", out=f"{result.folder}/hits.tsv")


def test_a_trait_without_a_tested_variant_gives_a_header(tmp_path):
    folder = SyntheticResult(
        tmp_path / "r", {TRAIT: [make_rows(TRAIT, chrom="1", pos=[1], mlog10p=[np.nan])]}
    ).finish()
    for form in ("ssf", "ldsc", "metal"):
        rows, *_ = exported(folder, tmp_path, form)
        assert rows.empty and len(rows.columns) >= 7


@pytest.mark.parametrize(("form", "column"), [("ldsc", "SNP"), ("metal", "MARKER"), ("metal", "ID")])
def test_markers_are_unique_whatever_else_was_tested(form, column, tmp_path):
    sites = {
        "chrom": list("1111112222"),
        "pos": [5, 5, 6, 7, 7, 8, 1, 2, 3, 4],
        "id": ["rs1", "rs1", "rs2", ".", ".", "1:5:A:G", "rs2", "rs3", "chip7;rs4;rs5", "rs3x"],
        "alt": list("GTGGGGGGGG"),
    }
    found = []
    for number, mlog10p in enumerate(([1.0] * 10, [1.0, np.nan] * 5, [np.nan, 1.0] * 5)):
        rows = make_rows(TRAIT, **sites, ref="A", mlog10p=mlog10p)
        folder = SyntheticResult(tmp_path / f"r{number}", {TRAIT: [rows]}).finish()
        found.append(list(exported(folder, tmp_path / f"out{number}", form)[0][column]))
    assert len(set(found[0])) == 10 and found[1:] == [found[0][::2], found[0][1::2]]
    assert found[0][7:] == (
        ["2:2:A:G", "2:3:A:G", "2:4:A:G"] if column == "MARKER" else ["rs3", "rs4", "rs3x"]
    )


def test_ssf_refuses_another_species(tmp_path):
    rows = make_rows(TRAIT, chrom=["1", "24", "X"], pos=[1, 2, 3], mlog10p=[1.0] * 3)
    folder = SyntheticResult(tmp_path / "r", {TRAIT: [rows]}).finish()
    with pytest.raises(InputError, match="autosome 24"):
        exported(folder, tmp_path, "ssf")
    assert list(exported(folder, tmp_path, "metal")[0]["CHROMOSOME"]) == ["1", "24", "X"]


def test_ssf_metadata_has_the_mandatory_fields(result, tmp_path, caplog):
    categories = ["European", "Greater Middle Eastern (Middle Eastern, North African or Persian)"]
    options = {"ancestry": ",".join(categories), "genotyping_technology": "Exome-wide sequencing"}
    _, metadata, _ = exported(result, tmp_path / "given", "ssf", genome_build="GRCh37", **options)
    assert metadata["samples"][0]["sample_ancestry_category"] == categories
    assert metadata["genotyping_technology"] == ["Exome-wide sequencing"]
    assert metadata["file_type"] == "GWAS-SSF v1.1" and "Mandatory" not in caplog.text

    _, metadata, _ = exported(result, tmp_path / "absent", "ssf", ancestry="East Asian")
    assert (metadata["genome_assembly"], metadata["genotyping_technology"]) == ("NR", ["NR"])
    assert "Give --genome-build and --genotyping-technology." in caplog.text


def test_exports_of_separate_scans_do_not_replace_each_other(tmp_path):
    def export_trait(name):
        rows = make_rows(name, chrom="1", pos=[1], mlog10p=[np.nan])
        directory = SyntheticResult(tmp_path / name.encode().hex(), {name: [rows]}).finish()
        return svspark.export(directory, format="metal", out=tmp_path, overwrite=True)

    for name, stem in ("ER+", "ER+"), ("ER-", "ER-"), ("BMI>30", "BMI_30"):
        assert export_trait(name) == [str(tmp_path / f"{stem}.metal.tsv.gz")]
    with pytest.raises(InputError, match="export of the trait BMI>30, and BMI<30 has the same file name"):
        export_trait("BMI<30")


def test_padded_alleles_are_trimmed_and_placeholder_positions_are_not_markers(tmp_path):
    sites = pd.DataFrame(
        [
            (-1, "rs1", "A", "G"),
            (0, "rs2", "TA", "TG"),
            (0, ".", "A", "G"),
            (100, ".", "GGCA", "GGTA"),
            (101, "rs3", "CAA", "CA"),
        ],
        columns=["pos", "id", "ref", "alt"],
    )
    rows = make_rows(TRAIT, chrom="3", **sites, mlog10p=[20.0, 20, 20, 1, 1])
    result = svspark.Result(SyntheticResult(tmp_path / "result", {TRAIT: [rows]}).finish())
    ssf, ldsc, metal, tsv = (exported(result, tmp_path, form)[0] for form in ("ssf", "ldsc", "metal", "tsv"))
    assert list(ssf["variant_id"]) == ["3_101_CA_C", "3_102_C_T"]
    assert list(metal["MARKER"]) == ["rs1", "rs2", "3:101:CA:C", "3:102:C:T"]
    assert list(ldsc["SNP"]) == ["rs1", "rs2", "rs3", "3:102:C:T"]
    assert list(ldsc["A1"]) == list(metal["ALLELE1"]) == ["G", "G", "C", "T"]
    assert tsv[list(sites)].equals(sites)
    assert len(result.hits()) == 3 and result.loci().empty
