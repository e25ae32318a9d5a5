"""A result quotes nobody's ID or value in a trait's failure, and names no rare level."""

import pickle

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.errors import InputError
from tests.study.studies import build_study_from_columns, write_file


@pytest.fixture
def disable_redaction():
    """Override the fixture of conftest.py, so that the default threshold applies."""


def assert_withheld(study, secret, directory):
    with pytest.raises(InputError) as caught:
        study.trait("y")
    error = pickle.loads(pickle.dumps(caught.value))
    assert secret in str(error).replace(str(directory), "")
    assert secret not in error.redacted_message.replace(str(directory), "")


@pytest.mark.parametrize(
    ("cells", "options", "secret"),
    [
        ("1|HIV|2|3", {}, "HIV"),
        ("1|HIV|2|3", {}, "sample s1"),
        ("HIV|HIV|NA|NA", {}, "HIV"),
        ("HIV|flu|flu|flu", {}, "HIV"),
        ("HIV|flu|cold|flu", {}, "HIV"),
        ("HIV|flu|cold|flu", {"type": "binary"}, "HIV"),
        ("1|2|41.25|2", {}, "41.25"),
        ("-41.25|-9|3|4", {}, "41.25"),
        ("41.25|41.25|41.25|4", {"type": "continuous", "covariates": ("x",)}, "41.25"),
    ],
)
def test_values(cells, options, secret, tmp_path):
    assert_withheld(
        build_study_from_columns(tmp_path, {"y": cells, "x": "1|2|3|NA"}, **options), secret, tmp_path
    )


@pytest.mark.parametrize("predictions", ["FID_IID Smith\n", "FID_IID Smith Smith\n", "FID_IID s0\n1 Smith\n"])
def test_loco_files(predictions, tmp_path):
    write_file(tmp_path, predictions, "y.loco")
    listing = write_file(tmp_path, "y y.loco\n", "fit_pred.list")
    assert_withheld(build_study_from_columns(tmp_path, {"y": "0|1"}, loco=listing), "Smith", tmp_path)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["no"] * 9 + ["HIV"] * 4, {"case_value": "HIV"}, ("no", "(rare level 1)")),
        (["no"] * 9 + ["HIV"] * 5, {"case_value": "HIV"}, ("no", "HIV")),
        (["0"] + ["3"] * 5 + ["17"] * 2, {"type": "ordinal"}, ("(rare level 1)", "3", "(rare level 2)")),
    ],
)
def test_rare_trait_levels_are_redacted(cells, options, expected, tmp_path):
    assert build_study_from_columns(tmp_path, {"y": "|".join(cells)}, **options).trait("y").levels == expected


def test_a_result_names_no_rare_level(tmp_path):
    """`Orkney` has 4 samples, and `Lerwick` has 8, of which 3 have the second trait."""
    rng = np.random.default_rng(0)
    sample_count = 200
    svspark.simulate(samples=sample_count, variants=60, out=tmp_path / "cohort")
    table = pd.read_csv(tmp_path / "cohort/pheno.tsv", sep="\t")[["IID"]]
    table["site"] = ["Orkney"] * 4 + ["Lerwick"] * 8 + ["Leeds", "Bristol"] * 94
    table["copy"] = table.site
    table["y"] = rng.normal(size=sample_count)
    table["z"] = np.where(table.index.isin(range(4, 9)), np.nan, rng.normal(size=sample_count))
    table["failing"] = np.where(table.index == 20, "Orkney", table.y.astype(str))
    options = {"covariates": "site,copy", "structure": "none", "out": tmp_path / "out"}
    summary = svspark.scan(tmp_path / "cohort/genotypes", table, trait="y,z,failing", **options).summary
    assert summary["traits"]["y"]["covariates"] == ["site=Leeds", "site=Lerwick", "site=(rare level 1)"]
    assert "Lerwick" not in str(summary["traits"]["z"]) and list(summary["failed_traits"]) == ["failing"]
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert len(files) > 3 and not any(b"Orkney" in file.read_bytes() for file in files)
