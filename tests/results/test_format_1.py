"""A result written by one release opens whole in every later one. Never rewrite the files of format_1/."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import svspark
from svspark.errors import InputError
from svspark.results.columns import SUMSTATS


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "results")


def test_a_scan_opens(results):
    result = svspark.Result(results / "scan")
    assert result.sumstats().shape == (60, len(SUMSTATS)) and len(result.sumstats("symptom")) == 30
    for rows, file in ((result.hits(), "hits.tsv"), (result.loci(), "loci.tsv")):
        written = pd.read_csv(results / "scan" / file, sep="\t", dtype={"chrom": str})
        pd.testing.assert_frame_equal(rows[written.columns], written, check_dtype=False)
    assert list(result.loci()["id"]) == ["v36", "v167"] and "1.9e-26" in str(result)


def test_a_scan_is_reported_and_exported_without_spark(results, tmp_path):
    code = """if True:
        import sys, svspark
        sys.modules["pyspark"] = None
        svspark.report(sys.argv[1])
        for export_format in "ssf", "ldsc", "metal", "tsv":
            svspark.export(sys.argv[1], format=export_format, out=sys.argv[2])"""
    subprocess.run([sys.executable, "-c", code, results / "scan", tmp_path / "exports"], check=True)
    page = (results / "scan" / "report.html").read_text("utf-8")
    assert page.count("<img") == 6 and "v167" in page and "p, K = 0.12" in page
    assert [len(pd.read_csv(file, sep="\t")) for file in (tmp_path / "exports").glob("*.gz")] == [30] * 8
    assert "Missing calls took the variant" in page and "How far the effects follow" not in page
    ldsc = pd.read_csv(tmp_path / "exports" / "symptom.sumstats.gz", sep="\t")
    assert list(ldsc.P) == pytest.approx(list(svspark.Result(results / "scan").sumstats("symptom").p))
    metal = pd.read_csv(tmp_path / "exports" / "symptom.metal.tsv.gz", sep="\t", index_col="ID")
    assert metal.loc["v167", "EFFECT"] == pytest.approx(0.7053684)


def test_set_tests_open_and_are_reported(results):
    result = svspark.Result(results / "sets")
    assert len(result.sumstats()) == 6 and list(result.hits()["set"]) == ["A"] and "7.6e-01" in str(result)
    page = Path(svspark.report(result)).read_text("utf-8")
    assert "no_variants" in page and page.count("<img") == 2 and "SKAT-O" not in page
    [file] = svspark.export(result, format="tsv", out=results / "exports")
    assert sorted(pd.read_csv(file, sep="\t").p.dropna()) == pytest.approx(
        sorted(result.sumstats().p.dropna())
    )


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 10**6}, "newer svspark"), ({"complete": False}, "unfinished")]
)
def test_a_newer_or_unfinished_result_is_refused(results, change, message):
    file = results / "scan" / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=message):
        svspark.report(file.parent)


def test_a_partial_copy_is_refused(results, tmp_path):
    (results / "scan" / "loci_data" / "regions.parquet").unlink()
    with pytest.raises(InputError, match=r"regions\.parquet is missing"):
        svspark.report(results / "scan")
    (part := results / "scan" / "sumstats" / "part-000000.parquet").write_bytes(part.read_bytes()[:999])
    with pytest.raises(InputError, match="truncated"):
        svspark.export(results / "scan", format="tsv", out=tmp_path)
    part.unlink()
    with pytest.raises(InputError, match="holds 0 rows of biomarker, and the scan wrote 30"):
        svspark.export(results / "scan", format="tsv", out=tmp_path)
