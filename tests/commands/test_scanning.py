"""End-to-end scans through the CLI and the Python API."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark import cli
from svspark.association import trait_payloads
from svspark.genotypes.formats.bed import write_bed
from svspark.io.storage import Location
from tests.commands.runs import (
    PART_COUNT,
    assert_close,
    assert_same_rows,
    get_part_file_versions,
    read_sumstats,
)


@pytest.fixture(scope="module")
def phenotypes(study):
    return pd.read_csv(study.pheno, sep="\t")


def fit_in_memory(genotypes, trait, covariates, **options):
    return svspark.fit(genotypes, trait, covariates, **options).drop(columns="variant")


def test_a_scan_equals_the_fit_in_memory(expected, block, phenotypes):
    assert expected["id"].tolist() == block.variants["id"].to_pylist()
    assert_close(
        expected, fit_in_memory(block.genotypes.values(), phenotypes["disease"], phenotypes[["age", "sex"]])
    )


def test_a_complete_output_directory_contains_only_results_and_opens_in_spark(
    completed_scan_directory, expected, spark
):
    assert json.loads((completed_scan_directory / "summary.json").read_text())["complete"]
    assert not [file for file in completed_scan_directory.rglob("*") if file.name[0] in "._"]
    assert (
        len(get_part_file_versions(completed_scan_directory / "sumstats"))
        == len(os.listdir(completed_scan_directory / "sumstats"))
        == PART_COUNT
    )
    in_spark = (
        spark.read.parquet(str(completed_scan_directory / "sumstats"))
        .toPandas()
        .set_index("id")
        .loc[expected["id"]]
    )
    np.testing.assert_array_equal(in_spark["p"], expected["p"])


def test_a_bed_file_and_its_import_give_the_same_rows(study, cohort_samples, block, expected, tmp_path):
    write_bed(
        Location.from_path(tmp_path / "all"), cohort_samples, [block]
    )  # one chunk, where the study has several
    assert cli.main(["import", str(tmp_path / "all.bed"), "--out", str(tmp_path / "store")]) == 0
    assert study.scan(tmp_path / "of-bed", genotypes=tmp_path / "all.bed") == 0
    assert study.scan(tmp_path / "of-store", genotypes=tmp_path / "store") == 0
    assert_same_rows(tmp_path / "of-store", read_sumstats(tmp_path / "of-bed"))
    assert_close(read_sumstats(tmp_path / "of-bed"), expected)


def test_secondary_traits_in_several_groups_from_a_shuffled_table(
    study, block, phenotypes, tmp_path, monkeypatch
):
    monkeypatch.setattr(trait_payloads, "BATCH_BYTES", 1)
    options = study.build_options(tmp_path, trait="biomarker,symptom", primary="disease", prevalence=0.06)
    result = svspark.scan(**options | {"pheno": phenotypes.sample(frac=1, random_state=1)})
    assert (
        len(get_part_file_versions(tmp_path / "sumstats")) == 2
    )  # a task for each core, which alternates between the batches
    traits = phenotypes[["biomarker", "symptom"]]
    covariates = phenotypes[["age", "sex"]]
    in_memory = fit_in_memory(
        block.genotypes.values(), traits, covariates, primary=phenotypes["disease"], prevalence=0.06
    )
    assert_close(result.sumstats(), in_memory)


def test_a_failed_trait_does_not_stop_the_others(study_copy, phenotypes, expected, tmp_path, capsys):
    phenotypes.assign(constant=1).to_csv(study_copy.pheno, sep="\t", index=False)
    assert study_copy.scan(tmp_path / "out", trait="constant,disease") == 1
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert list(summary["traits"]) == ["disease"]
    assert summary["failed_traits"]["constant"].replace("[see the log]", "1") in capsys.readouterr().err
    assert_same_rows(tmp_path / "out", expected)


def test_the_summary_contains_no_sample_id_or_value(study_copy, phenotypes, tmp_path, capsys):
    phenotypes.assign(height=["tallish", *range(len(phenotypes) - 1)]).to_csv(
        study_copy.pheno, sep="\t", index=False
    )
    assert study_copy.scan(tmp_path / "out", trait="height,disease") == 1
    message = json.loads((tmp_path / "out/summary.json").read_text())["failed_traits"]["height"]
    assert "row 1" in message and "tallish" not in message and "S1" not in message
    assert "'tallish' in row 1 (sample S1)" in capsys.readouterr().err


def test_region_and_condition(study, block, phenotypes, tmp_path):
    variants = block.variants.to_pandas()
    values = block.genotypes.values()
    assert study.scan(tmp_path, region="3:1-2000000", condition="v150") == 0
    is_in_region = ((variants["chrom"] == "3") & (variants["pos"] <= 2_000_000)).to_numpy()
    rows = read_sumstats(tmp_path)
    condition = pd.Series(values[149], dtype=float)
    assert rows["id"].tolist() == variants["id"][is_in_region].tolist()
    assert rows.set_index("id")["status"]["v150"] != "ok"
    covariates = phenotypes[["age", "sex"]].assign(v150=condition)
    assert svspark.Result(tmp_path).summary["traits"]["disease"]["dropped"] == {
        "no call of v150": condition.isna().sum()
    }
    assert_close(rows, fit_in_memory(values[is_in_region], phenotypes["disease"], covariates))


def test_each_chromosome_uses_its_loco_prediction(study, block, phenotypes, tmp_path):
    noise = np.random.default_rng(1).standard_normal((22, len(phenotypes)))
    predictions = pd.DataFrame((noise + phenotypes["disease"].to_numpy()).round(3), index=range(1, 23))
    predictions.columns = phenotypes["FID"] + "_" + phenotypes["IID"]
    predictions.to_csv(tmp_path / "1.loco", sep=" ", index_label="FID_IID")
    (tmp_path / "pred.list").write_text("disease 1.loco\n")
    assert study.scan(tmp_path / "out", loco=tmp_path / "pred.list", chrom="1-3") == 0
    rows = read_sumstats(tmp_path / "out")
    for chrom in (1, 2, 3):
        values = block.genotypes.values()[block.variants["chrom"].to_numpy() == str(chrom)]
        covariates = phenotypes[["age", "sex"]].assign(loco=predictions.loc[chrom].to_numpy(np.float32))
        assert_close(
            rows[rows["chrom"] == str(chrom)], fit_in_memory(values, phenotypes["disease"], covariates)
        )


def test_a_result_is_replaced_only_by_a_successful_run_with_overwrite(
    study, completed_scan_directory, tmp_path, capsys
):
    out = shutil.copytree(completed_scan_directory, tmp_path / "out")
    (out / "_work").mkdir()
    (out / "_work/notes.txt").write_text("the user's own")
    (tmp_path / "absent.txt").write_text("no_such_variant\n")
    (tmp_path / "last.txt").write_text("v1500\n")
    original_versions = get_part_file_versions(out / "sumstats")
    assert study.scan(out) == 2
    assert "--overwrite" in capsys.readouterr().err
    for invalid_options in ({"extract": tmp_path / "absent.txt"}, {"chrom": "Y"}, {"trait": "misspelt"}):
        assert study.scan(out, overwrite=True, **invalid_options) == 2
        assert get_part_file_versions(out / "sumstats") == original_versions
        assert svspark.Result(out).summary["complete"]
    assert study.scan(out, overwrite=True, extract=tmp_path / "last.txt") == 0
    assert read_sumstats(out)["id"].tolist() == ["v1500"]
    assert (out / "_work/notes.txt").exists()


def test_an_empty_selection_creates_no_output_directory(study, tmp_path, capsys):
    (tmp_path / "absent.txt").write_text("no_such_variant\n")
    assert study.scan(tmp_path / "out", extract=tmp_path / "absent.txt") == 2
    assert "No variant is left" in capsys.readouterr().err
    assert cli.main(
        ["import", str(study.store), "--extract", f"{tmp_path}/absent.txt", "--out", f"{tmp_path}/out"]
    )
    assert not (tmp_path / "out").exists()


def test_an_empty_import_preserves_the_existing_store(study, study_copy, tmp_path):
    (tmp_path / "absent.txt").write_text("no_such_variant\n")
    original_versions = get_part_file_versions(study_copy.store / "variants")
    with pytest.raises(svspark.InputError, match="No variant is left"):
        svspark.import_genotypes(
            study.store, extract=tmp_path / "absent.txt", out=study_copy.store, overwrite=True
        )
    assert get_part_file_versions(study_copy.store / "variants") == original_versions


def test_invalid_output_directories_are_rejected(study, tmp_path, capsys):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(study.store)
    expected_messages = {
        tmp_path / "file": "is a file",
        tmp_path / "file/below": "cannot be written: Not a directory",
        "/proc/svspark": "cannot be written",
        "dbfs:/results": "dbfs:// cannot be opened",
    }
    for out, message in expected_messages.items():
        assert study.scan(out) == 2
        assert message in capsys.readouterr().err
    assert cli.main(["import", str(study.store), "--out", str(tmp_path / "link"), "--overwrite"]) == 2
    assert "would replace the input" in capsys.readouterr().err


def test_the_summary_omits_a_connect_token(study, tmp_path):
    assert study.scan(tmp_path, chrom="1", master="sc://127.0.0.1/;token=hidden") == 0  # reuses the session
    assert "hidden" not in (tmp_path / "summary.json").read_text()
