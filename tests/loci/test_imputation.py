"""Fine-mapping with missing calls."""

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.loci.imputation import impute_dosages
from svspark.loci.region_genotypes import BYTE_UNIT, MISSING_BYTE
from tests.loci.studies import drop_calls, haplotype_calls, simulate_tight_ld, write_genotypes


def impute_calls(calls, target_count):
    dosages = np.where(calls == 3, MISSING_BYTE, BYTE_UNIT * calls.astype(int)).astype(np.uint8)
    return impute_dosages(dosages, target_count) / BYTE_UNIT


def test_imputation_is_least_squares_on_the_called_neighbours():
    rng = np.random.default_rng(1)
    calls = haplotype_calls(rng, 5, 50_000, 0.9)[[2, 0, 1, 3, 4]]
    observed = calls.copy()
    observed[0, :1000], observed[2:4, :500] = 3, 3  # the first 500 samples lack the best neighbours too
    [imputed] = impute_calls(observed, 1)
    for samples, predictors in (slice(500), [1, 4]), (slice(500, 1000), [1, 2, 3, 4]):
        design = np.column_stack([np.ones(50_000), calls[predictors].T])
        expected = (design @ np.linalg.lstsq(design, calls[0])[0]).clip(0, 2)
        np.testing.assert_allclose(imputed[samples], expected[samples], atol=0.02)
    assert (imputed[1000:] == calls[0, 1000:]).all()


def test_a_duplicate_is_copied_and_a_sample_without_calls_gets_the_mean():
    calls = simulate_tight_ld(np.random.default_rng(2), 8, 2000)[[3, 3, 0, 1, 2, 4, 5, 6, 7]]
    observed = calls.copy()
    observed[0, :200], observed[:, -1] = 3, 3
    [imputed] = impute_calls(observed, 1)
    np.testing.assert_allclose(imputed[:200], calls[0, :200], atol=0.02)
    assert imputed[-1] == pytest.approx(calls[0, 200:-1].mean(), abs=0.005)


@pytest.mark.parametrize(("pattern", "coding"), [("variant", "additive"), ("array", "dominant")])
def test_pips_with_missing_calls_are_those_of_the_complete_calls(pattern, coding, tmp_path):
    rng = np.random.default_rng(3)
    calls = np.vstack([simulate_tight_ld(rng, 15, 4000) for _ in range(4)])
    causal = [3, 22, 37, 50]  # two in each window, one of which the first fit reveals
    coded = calls[causal] if coding == "additive" else calls[causal] > 0
    table = pd.DataFrame({"y": [0.8, 0.5, 0.5, 0.8] @ coded + rng.normal(size=4000)})
    table.loc[::9, "y"] = np.nan
    pips = []
    for name, observed in ("complete", calls), ("missing", drop_calls(rng, calls, pattern, 0.08)):
        positions = 1 + 1000 * np.arange(60) + 10**7 * (np.arange(60) // 30)
        table["IID"] = write_genotypes(tmp_path / name, observed, positions)
        options = {"trait": "y", "structure": "none", "coding": coding, "min_call_rate": 0.8}
        result = svspark.scan(tmp_path / f"{name}.bed", table, out=tmp_path / name, **options)
        regions = pd.read_parquet(tmp_path / name / "loci_data/regions.parquet")
        pips.append(regions.set_index("id")["pip"].sort_index())
    sets, rows = result.credible_sets(), result.sumstats().set_index("id")
    assert sets.groupby(["locus", "signal"]).ngroups == 4 and {f"v{k}" for k in causal} <= set(sets["id"])
    assert (pips[0] - pips[1]).abs().sum() < 1
    assert list(rows["n"]) == list((observed != 3)[:, table["y"].notna()].sum(1))
    assert list(sets["beta"]) == list(rows["beta"][sets["id"]])
