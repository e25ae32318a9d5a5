"""Results of release 0.2.0 open whole. Never rewrite the files of format_2/."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import svspark


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "results")


def assert_matches_file(rows, file):
    """The TSV files have six digits, and lack the empty columns."""
    expected = pd.read_csv(file, sep="\t", dtype={"chrom": str})
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, rtol=1e-5)


@pytest.mark.parametrize("command", ["scan", "sets"])
def test_every_stored_column_is_read_and_later_columns_are_empty(results, command):
    rows = svspark.Result(results / command).sumstats()
    stored = pd.read_parquet(results / command / "sumstats")
    pd.testing.assert_frame_equal(rows[stored.columns], stored)
    assert rows.drop(columns=stored.columns).isna().all(axis=None) and "beta_sv" in rows


def test_a_scan_keeps_its_tables_and_counts_when_reported_again(results):
    before = svspark.Result(results / "scan")
    page = Path(svspark.report(results / "scan")).read_text("utf-8")
    result = svspark.Result(results / "scan")
    for name in "hits", "loci", "credible_sets":
        assert_matches_file(getattr(result, name)(), results / "scan" / f"{name}.tsv")
    assert result.summary["traits"] == before.summary["traits"]
    assert "v216" in page and "v1406" in page and page.count("<img") == 6


@pytest.mark.parametrize("export_format", ["ssf", "ldsc", "metal", "tsv"])
def test_a_scan_is_exported(results, export_format, tmp_path):
    files = svspark.export(results / "scan", format=export_format, out=tmp_path / "exports")
    rows = svspark.Result(results / "scan").sumstats()
    expected_count = len(rows) if export_format == "tsv" else rows.p.count()
    assert sum(len(pd.read_csv(file, sep="\t")) for file in files) == expected_count


def test_set_tests_keep_their_hits(results):
    result = svspark.Result(results / "sets")
    assert_matches_file(result.hits(), results / "sets" / "hits.tsv")
    assert "SKAT-O" in Path(svspark.report(result)).read_text("utf-8")
