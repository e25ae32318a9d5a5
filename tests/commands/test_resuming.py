"""Runs that fail or are interrupted, and the reruns that resume them or are rejected."""

import json
import os
import shutil
import signal
import sys

import pandas as pd
import pyarrow as pa
import pytest

import svspark
from svspark import cli
from svspark.commands.association import ScanContext
from svspark.execution import executor
from svspark.execution.spark import jobs
from tests.commands import runs
from tests.commands.runs import PART_COUNT, assert_same_rows, get_part_file_versions

LAST_PART = PART_COUNT - 1


def assert_unfinished(out):
    assert not json.loads((out / "summary.json").read_text())["complete"]
    with pytest.raises(svspark.InputError, match="unfinished"):
        svspark.Result(out)
    with pytest.raises(pa.ArrowInvalid, match="INCOMPLETE"):
        pd.read_parquet(out / "sumstats")
    assert not (out / "_work").exists()


@pytest.fixture
def run_interrupted_scan(monkeypatch):
    """A function that runs a scan and raises KeyboardInterrupt after its last task."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def run_interrupted_scan(**options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ScanContext, "write_hits", raise_interrupt)
            svspark.scan(**options)

    return run_interrupted_scan


def test_a_corrupt_row_group_is_named_and_the_scan_resumes(
    study_copy, expected, spark, tmp_path, capsys, monkeypatch
):
    out = tmp_path / "out"
    with study_copy.corrupt_part(LAST_PART):
        assert study_copy.scan(out) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith(f"svspark: error: {study_copy.get_part_path(LAST_PART)} cannot be read")
    assert_unfinished(out)
    with pytest.raises(Exception, match="INCOMPLETE"):
        spark.read.parquet(str(out / "sumstats")).collect()
    assert study_copy.scan(out, link="logit") == 2

    original_versions = get_part_file_versions(out / "sumstats")
    assert PART_COUNT - 2 <= len(original_versions) < PART_COUNT
    monkeypatch.setattr(executor, "get_parallelism", lambda session: 1)  # a new plan would differ
    assert study_copy.scan(out) == 0
    assert get_part_file_versions(out / "sumstats").items() > original_versions.items()
    assert_same_rows(out, expected)


def test_repaired_genotypes_restart_the_scan_without_overwrite(study_copy, study, expected, tmp_path):
    with study_copy.corrupt_part(LAST_PART):
        assert study_copy.scan(tmp_path / "out") == 2
    original_versions = get_part_file_versions(tmp_path / "out/sumstats")
    assert study_copy.scan(tmp_path / "out", genotypes=study.store) == 0
    assert not get_part_file_versions(tmp_path / "out/sumstats").items() & original_versions.items()
    assert_same_rows(tmp_path / "out", expected)


def test_changed_inputs_and_options_are_rejected(study_copy, expected, run_interrupted_scan, tmp_path):
    out = tmp_path / "out"
    table = pd.read_csv(study_copy.pheno, sep="\t")
    options = study_copy.build_options(out, pheno=table)
    run_interrupted_scan(**options)
    assert_unfinished(out)
    original_versions = get_part_file_versions(out / "sumstats")
    overrides_by_cause = {
        "--min-mac": {"min_mac": 20},
        "--chrom": {"chrom": "1-21"},
        "the data of disease": {"pheno": table.assign(age=table["age"].mask(table.index == 0, 99))},
        "manifest.json": {"genotypes": shutil.copytree(study_copy.store, tmp_path / "other")},
    }
    for name, overrides in overrides_by_cause.items():
        with pytest.raises(svspark.InputError, match=f"differs from it in .*{name}"):
            svspark.scan(**options | overrides)
    manifest = study_copy.store / "manifest.json"
    original_mtime = manifest.stat().st_mtime_ns
    manifest.touch()
    with pytest.raises(svspark.InputError, match=r"differs from it in .*manifest\.json"):
        svspark.scan(**options)
    os.utime(manifest, ns=(original_mtime, original_mtime))
    assert get_part_file_versions(out / "sumstats") == original_versions

    os.truncate(out / "sumstats" / original_versions.popitem()[0], 100)  # as after a power failure
    svspark.scan(**options | {"overwrite": True, "master": "local[7]"})  # neither is fingerprinted
    assert get_part_file_versions(out / "sumstats").items() > original_versions.items()
    assert_same_rows(out, expected)


def test_overwrite_replaces_an_unfinished_run_that_differs(study, expected, run_interrupted_scan, tmp_path):
    run_interrupted_scan(**study.build_options(tmp_path, link="logit"))
    assert study.scan(tmp_path, overwrite=True) == 0
    assert_same_rows(tmp_path, expected)


def test_genotypes_that_change_during_a_run_are_detected(study_copy, tmp_path, monkeypatch):
    run_job = jobs.run_job
    monkeypatch.setattr(
        jobs, "run_job", lambda *args: (study_copy.store / "manifest.json").touch() or run_job(*args)
    )
    with pytest.raises(svspark.InputError, match="changed during the run"):
        svspark.scan(**study_copy.build_options(tmp_path / "out"))
    assert_unfinished(tmp_path / "out")


def test_an_import_resumes(study_copy, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["import", str(study_copy.store), "--out", str(out)]
    with study_copy.corrupt_part(LAST_PART):
        assert cli.main(command) == 2
    assert study_copy.scan(tmp_path / "scan", genotypes=out) == 2
    assert "incomplete store" in capsys.readouterr().err
    original_versions = get_part_file_versions(out / "variants")
    deleted_part = min(original_versions)
    (out / "variants" / deleted_part).unlink()
    reusable_versions = {
        name: file
        for name, file in original_versions.items()
        if deleted_part < name < f"part-{LAST_PART - 1:06d}"
    }
    assert cli.main(command) == 0
    assert reusable_versions
    assert get_part_file_versions(out / "variants").items() > reusable_versions.items()
    assert sorted(os.listdir(out)) == ["manifest.json", "samples.parquet", "structure", "variants"]
    for file in study_copy.store.rglob("*.*"):
        assert (out / file.relative_to(study_copy.store)).read_bytes() == file.read_bytes()


def test_a_running_scan_locks_its_directory_and_cleans_up_on_sigterm(study_copy, expected, tmp_path, capsys):
    out = tmp_path / "out"
    command = tmp_path / "log", sys.executable, "-m", "svspark", "scan", *study_copy.build_argv(out)
    with study_copy.block_parts(LAST_PART), runs.start_process(*command, "--master", "local[2]") as driver:
        runs.wait_until(lambda: runs.count_finished_tasks(out) == LAST_PART, driver)
        assert not runs.list_exposed_addresses(driver)
        payloads = [file.read_bytes() for file in out.glob("_work/*/payload-*")]
        assert payloads and not any(b"disease" in data or b"numpy" in data for data in payloads)
        assert study_copy.scan(out, overwrite=True) == 2
        assert "Another run is writing" in capsys.readouterr().err
        children = driver.children(recursive=True)
        driver.send_signal(signal.SIGTERM)
        assert driver.wait(300) == 1
        runs.wait_until(lambda: not any(map(runs.is_alive, children)))
    other_lines = [
        line
        for line in driver.log.read_text().splitlines()
        if not line.startswith(
            ("Covariates: age", "Null variants", "Relatedness", "disease", "Fitting", "Scanning")
        )
    ]
    assert other_lines[1:] == ["svspark: interrupted"]
    assert_unfinished(out)
    assert study_copy.scan(out) == 0
    assert_same_rows(out, expected)
    assert len(os.listdir(out / "sumstats")) == PART_COUNT


@pytest.mark.deployment
def test_a_killed_import_resumes_and_rejects_other_options(study_copy, tmp_path):
    out = tmp_path / "out"
    argv = ["import", str(study_copy.store), "--out", str(out)]
    with (
        study_copy.block_parts(LAST_PART),
        runs.start_process(tmp_path / "log", sys.executable, "-m", "svspark", *argv) as driver,
    ):
        runs.wait_until(
            lambda: len(list(out.glob("_unfinished*/tasks/store-parts/[0-9]*"))) == LAST_PART, driver
        )
    original_versions = get_part_file_versions(out / "variants")
    assert cli.main([*argv, "--chrom", "1"]) == 2
    assert cli.main(argv) == 0
    assert get_part_file_versions(out / "variants").items() > original_versions.items()
    assert (out / "manifest.json").read_bytes() == (study_copy.store / "manifest.json").read_bytes()
    assert len(os.listdir(out / "variants")) == PART_COUNT


@pytest.mark.mounts
def test_a_full_disk_is_named_and_the_scan_resumes(
    study, expected, completed_scan_directory, tmp_path, capsys
):
    sumstats_bytes = sum(file.stat().st_size for file in (completed_scan_directory / "sumstats").iterdir())
    disk_bytes = sumstats_bytes // 2 + 120_000  # the prepared trait uses the remainder
    with runs.mount_small_disk(tmp_path, disk_bytes) as remount:
        assert study.scan(tmp_path) == 1
        message = capsys.readouterr().err.splitlines()[-1]
        assert "parquet cannot be written: No space left on device" in message
        assert_unfinished(tmp_path)
        original_versions = get_part_file_versions(tmp_path / "sumstats")
        assert original_versions
        remount("ro")
        assert study.scan(tmp_path) == 2
        assert "cannot be written: Read-only file system" in capsys.readouterr().err
        remount("rw,size=100m")
        assert study.scan(tmp_path) == 0
        assert get_part_file_versions(tmp_path / "sumstats").items() > original_versions.items()
        assert_same_rows(tmp_path, expected)
