"""Type I error on chromosomes without an effect, and the power lost where a polygenic score cannot help."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import ndtri

import svspark
from svspark.genotypes import store
from svspark.genotypes.matrices import Calls, stack
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location
from tests.population_structure.cohorts import Cohort
from tests.verification.calibration import check_type_one_error, summarize_p_values
from tests.verification.findings import Finding, run_tasks

SAMPLE_COUNT = 6000
CAUSAL_COUNT = 200
MARKER_COUNT = 8000
NULL_VARIANT_COUNT = 24_000
COHORTS = {
    "unrelated": Cohort("unrelated", SAMPLE_COUNT),
    "three generations": Cohort("three generations", SAMPLE_COUNT),
    "admixed families": Cohort("nuclear", SAMPLE_COUNT, 0.1),
}


def run_scans(calls, traits, *scan_options):
    """Return the rows of a scan for each of `scan_options`. Chromosomes 1-4 hold the markers."""
    positions = np.arange(len(calls))
    alleles = ["A"] * len(calls)
    ids = np.arange(SAMPLE_COUNT).astype(str)
    chroms = np.minimum(1 + positions * 4 // MARKER_COUNT, 5).astype(str)
    block = VariantBlock(
        build_variant_table(chroms, positions, positions.astype(str), alleles, alleles), calls
    )
    with TemporaryDirectory() as name:
        store_directory = Location.from_path(Path(name) / "store")
        table = pd.DataFrame({"IID": ids} | traits)
        store.finalize_store(
            store_directory, Samples.from_ids(ids), [store.write_part(store_directory, 0, [block])]
        )
        settings = {"out": Path(name) / "out", "overwrite": True, "threshold": 1e-300}
        return [
            svspark.scan(str(store_directory), table, **settings, **options).sumstats()
            for options in scan_options
        ]


def _test_null_variants(cohort, seed):
    """Return the p-value counts of the common and the rare null variants, in scans with a score."""
    rng = np.random.default_rng([6, seed])
    markers = cohort.calls(rng, rng.uniform(0.1, 0.9, MARKER_COUNT))
    null_variants = cohort.calls(
        rng, np.exp(rng.uniform(np.log(10), np.log(SAMPLE_COUNT), NULL_VARIANT_COUNT)) / (2 * SAMPLE_COUNT)
    )
    traits = {}
    for name, case_quantile in ("continuous", None), ("10% cases", 0.9), ("50% cases", 0.5):
        genetic = (
            rng.standard_normal(CAUSAL_COUNT)
            @ markers.take(rng.choice(MARKER_COUNT, CAUSAL_COUNT, replace=False)).values()
        )
        y = genetic / genetic.std() + cohort.liability(rng)[0]
        traits[name] = y if case_quantile is None else 1 * (y > np.quantile(y, case_quantile))
    (rows,) = run_scans(
        stack([markers, null_variants]), traits, {"trait": list(traits), "polygenic": True, "chrom": "5"}
    )
    is_common = rows["af"].between(0.05, 0.95)
    return np.array([summarize_p_values(rows["p"][band].to_numpy()) for band in (is_common, ~is_common)])


def _draw_rare_disease_genotypes(rng):
    """Return the causal genotypes of equally many cases and controls of a disease of prevalence 0.5%."""
    cases = []
    effects = rng.standard_normal(CAUSAL_COUNT, np.float32)
    effects *= np.sqrt(0.5 / (0.5 * effects @ effects))
    while sum(map(len, cases)) < SAMPLE_COUNT // 2:
        genotypes = rng.integers(0, 2, (2, 50_000, CAUSAL_COUNT), np.uint8).sum(0, np.uint8)
        liability = genotypes @ effects - effects.sum() + np.sqrt(0.5) * rng.standard_normal(len(genotypes))
        is_case = liability > -ndtri(0.005)
        cases.append(genotypes[is_case])
    return np.vstack([np.vstack(cases)[: SAMPLE_COUNT // 2], genotypes[~is_case][: SAMPLE_COUNT // 2]]).T


def _measure_relative_power(seed):
    """Return power with a score / power without, for a trait without heritability and a rare disease."""
    rng = np.random.default_rng([7, seed])
    causal = np.arange(CAUSAL_COUNT) * (MARKER_COUNT // CAUSAL_COUNT)
    codes = COHORTS["unrelated"].codes(rng, np.full(MARKER_COUNT, 0.5))
    codes[causal] = _draw_rare_disease_genotypes(rng)
    traits = {"noise": rng.standard_normal(SAMPLE_COUNT), "disease": np.repeat([1, 0], SAMPLE_COUNT // 2)}
    scan_options = (
        {"trait": list(traits), "structure": "none", "polygenic": use_score} for use_score in (False, True)
    )
    unadjusted, adjusted = (
        rows[rows["pos"].isin(causal)].set_index("trait")
        for rows in run_scans(Calls.pack(codes), traits, *scan_options)
    )
    signal = [np.mean((rows["beta"] / rows["se"])["disease"] ** 2) - 1 for rows in (unadjusted, adjusted)]
    return (unadjusted["se"]["noise"].mean() / adjusted["se"]["noise"].mean()) ** 2, signal[1] / signal[0]


def check(scale, mapper):
    seeds = range(max(round(6 * scale), 1))
    for label, cohort in COHORTS.items():
        common, rare = sum(run_tasks([partial(_test_null_variants, cohort, seed) for seed in seeds], mapper))
        yield check_type_one_error(f"{label}: MAF ≥ 5%", common, is_chi2=True)
        yield check_type_one_error(f"{label}: rarer", rare)
    ratios = np.min(run_tasks([partial(_measure_relative_power, seed) for seed in seeds], mapper), 0)
    for label, ratio in zip(("no heritability", "rare disease, half cases"), ratios):
        yield Finding(f"{label}: minimum relative power", "≥ 0.99", f"{ratio:.3f}", bool(ratio >= 0.99))
