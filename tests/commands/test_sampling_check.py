"""The notice about a case-control study that is scanned without --primary."""

import numpy as np
import pandas as pd
import pytest

import svspark
from tests.loci.studies import write_genotypes


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """v0 acts on the disease, which raises `crp`. v1 acts on `height`, and so on `is_tall`."""
    directory, rng = tmp_path_factory.mktemp("sampled"), np.random.default_rng(1)
    is_case = np.arange(3000) < 1200
    calls = rng.binomial(2, [0.2 + 0.2 * is_case, np.full(3000, 0.3)])
    table = pd.DataFrame({"IID": write_genotypes(directory / "g", calls, [10**6, 10**8])})
    table["crp"] = 1.5 * is_case + rng.normal(size=3000)
    table["height"] = 0.5 * calls[1] + rng.normal(size=3000)
    table["is_tall"] = table["height"] + rng.normal(size=3000) > 0.3
    table["status"] = np.where(rng.random(3000) < 0.02, 0, 1 + is_case)  # PLINK's coding
    table["note"] = np.where(np.arange(3000) % 50, "12", "1,2,3")
    table.sample(frac=1, random_state=1).to_csv(directory / "p.tsv", sep="\t", index=False)
    return directory


def scan_study(study, out, **options):
    return svspark.scan(study / "g.bed", study / "p.tsv", structure="none", out=out, **options)


def test_a_hit_of_an_unscanned_status_column_is_reported_first(study, tmp_path, caplog):
    traits = scan_study(study, tmp_path, trait="crp,height,is_tall").summary["traits"]
    assert all(entry["n_loci"] == 1 for entry in traits.values())
    assert traits["crp"]["possible_primary"] == {"column": "status", "variant": "v0", "n_loci": 1}
    assert "possible_primary" not in traits["height"]
    assert "give --primary status" in caplog.text
    report = (tmp_path / "report.html").read_text()
    assert report.index("If the study was sampled on status") < report.index("<img")


def test_a_covariate_is_not_taken_for_a_status(tmp_path):
    rng = np.random.default_rng(2)
    ancestry = rng.integers(2, size=2000)
    calls = rng.binomial(2, 0.1 + 0.5 * ancestry, (1, 2000))
    table = pd.DataFrame({"IID": write_genotypes(tmp_path / "g", calls, [1000]), "ancestry": ancestry})
    table["y"] = 0.4 * calls[0] + ancestry + rng.normal(size=2000)
    table.to_csv(tmp_path / "p.tsv", sep="\t", index=False)
    entry = scan_study(tmp_path, tmp_path / "out", trait="y", covariates="ancestry").summary["traits"]["y"]
    assert entry["n_loci"] == 1 and "possible_primary" not in entry


def test_a_scan_with_primary_has_no_notice(study, tmp_path, caplog):
    options = {"primary": "status", "case_value": "2", "prevalence": 0.4}
    entry = scan_study(study, tmp_path, trait="crp", threshold=1e-3, **options).summary["traits"]["crp"]
    assert entry["n_loci"] and "possible_primary" not in entry and "--primary" not in caplog.text
