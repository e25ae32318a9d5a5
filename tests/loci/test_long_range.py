"""Loci whose LD reaches beyond the fixed radius."""

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.loci import pipeline, windows
from svspark.loci.region_variants import NO_GROUP
from tests.loci.studies import haplotype_calls, write_genotypes


def scan_calls(directory, calls, positions, table, **options):
    table = pd.DataFrame(table).assign(IID=write_genotypes(directory / "g", calls, positions))
    options = {"trait": "y", "structure": "none", "transform": "none", "overwrite": True} | options
    return svspark.scan(directory / "g.bed", table, out=directory / "out", **options)


def list_sets(result):
    return [set(members["id"]) for _, members in result.credible_sets().groupby(["locus", "signal"])]


@pytest.fixture(scope="module")
def backcross():
    """A marker each 3 Mb and 1.5 cM, so that no two are within one fixed radius."""
    rng = np.random.default_rng(1)
    calls = (rng.random((50, 1200)) < np.r_[0.5, np.full(49, 0.015)][:, None]).cumsum(0) % 2
    return calls, 1 + 3_000_000 * np.arange(50), rng.normal(size=1200)


def test_each_causal_variant_of_a_cross_gives_one_signal(backcross, tmp_path, monkeypatch):
    calls, positions, noise = backcross
    monkeypatch.setattr(pipeline, "MAX_TASK_SECONDS", 1e-9)  # unlinked hits get a region each
    result = scan_calls(tmp_path, calls, positions, {"y": 1.2 * calls[8] + 0.7 * calls[45] + noise})
    first, second = list_sets(result)
    assert "v8" in first and "v45" in second and list(result.loci()["n_signals"]) == [2]
    assert result.loci()["n_hits"].sum() == len(result.hits()) == 50


def test_an_explicit_radius_is_fixed(backcross, tmp_path):
    calls, positions, noise = backcross
    result = scan_calls(tmp_path, calls, positions, {"y": calls[8] + noise}, clump_kb=500, max_signals=0)
    assert len(result.loci()) == len(result.hits()) > 20 and not result.summary["clumping"]["follows_ld"]


def test_the_set_of_a_weak_signal_has_distant_variants_that_are_not_hits(backcross, tmp_path):
    calls, positions, noise = backcross
    result = scan_calls(tmp_path, calls, positions, {"y": 0.4 * calls[25] + noise}, threshold=1e-300)
    threshold = 1.001 * result.sumstats()["p"].min()
    result = scan_calls(tmp_path, calls, positions, {"y": 0.4 * calls[25] + noise}, threshold=threshold)
    [members] = list_sets(result)
    assert len(result.hits()) == 1 and "v25" in members and len(members) > 1


def test_an_extended_haplotype_gives_one_locus_and_an_unlinked_signal_within_it_another(tmp_path):
    rng = np.random.default_rng(2)
    carriers = rng.random((2, 8000)) < 0.12
    calls = haplotype_calls(rng, 200, 8000, 0.8)
    for row in range(0, 200, 20):  # a tag each 1.4 Mb, with an r² down to 0.1
        flip_rate = 0.03 * abs(row - 100) / 20
        calls[row] = (carriers ^ (rng.random(carriers.shape) < flip_rate)).sum(0)
    y = 0.9 * calls[100] + 0.2 * calls[150] + rng.normal(size=8000)
    result = scan_calls(tmp_path, calls, 25_000_000 + 70_000 * np.arange(200), {"y": y})
    assert list(result.loci()["id"]) == ["v100", "v150"] and list_sets(result) == [{"v100"}, {"v150"}]


def test_correlation_that_the_covariates_explain_links_nothing(tmp_path):
    rng = np.random.default_rng(3)
    ancestry = rng.integers(2, size=3000)
    calls = rng.binomial(2, 0.1 + 0.7 * ancestry, (3, 3000))
    table = {"y": 0.4 * calls.sum(0) + rng.normal(size=3000), "ancestry": ancestry}
    result = scan_calls(tmp_path, calls, [10**6, 10**7, 10**8], table, covariates="ancestry")
    assert sorted(result.loci()["id"]) == ["v0", "v1", "v2"]


def test_a_window_past_the_limit_keeps_the_proxies_of_a_weak_clump(monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOW_VARIANTS", 20)
    columns = {"pos": np.arange(1, 106), "info": np.nan, "group": NO_GROUP, "lead": [0] * 100 + [100] * 5}
    variants = pd.DataFrame(columns | {"mlog10p": np.r_[200 - np.arange(100), 9 - np.arange(5)]})
    [window] = windows.iter_windows(variants, variants.loc[[0, 100]], [], 100)
    assert list(window.rows) == [*range(15), *range(100, 105)]
