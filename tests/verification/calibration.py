"""Type I error of the default p-value at α = 1e-2, 1e-3 and 1e-4, and its mean χ²."""

from functools import partial

import numpy as np
from scipy.stats import chi2, poisson

import svspark
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.sets.tester import SetTester
from svspark.results.columns import Status
from svspark.simulation.population import Individuals, Population, Regression
from tests.verification import nulls
from tests.verification.findings import Finding, run_tasks
from tests.verification.nulls import Design

secondary = partial(Design, sampling="case-control")
tails_design = partial(Design, sampling="tails")
interaction_design = partial(Design, interaction=True)
MAX3 = {"coding": "max3"}
LOGIT = {"link": "logit"}
DEFAULTS = {
    "primary, 50% cases": Design("disease", 2000),
    "primary, 1% cases": Design("disease", 10_000, 0.01),
    "primary, 0.2% cases": Design("disease", 20_000, 0.002),
    "secondary normal": secondary("normal", 4000),
    "secondary skewed": secondary("skewed", 4000),
    "secondary tied, 80% zeros": secondary("tied", 4000),
    "secondary binary, 10%": secondary("binary", 4000),
}
UNEVEN = {
    "primary, 9% of controls uncalled": Design("disease", 2000, missing="controls"),
    "primary, half of cases uncalled": Design("disease", 3000, 0.15, missing="cases"),
    "primary, half of one ancestry's cases uncalled": Design("disease", 2000, missing="ancestry"),
    "secondary normal, 9% of controls uncalled": secondary("normal", 4000, missing="controls"),
    "secondary binary, half of one ancestry's cases uncalled": secondary("binary", 4000, missing="ancestry"),
    "primary, controls imputed worse": Design("disease", 2000, 0.2, violation="dosages"),
    "continuous, noisier ancestry": Design("normal", 4000, violation="noisy ancestry"),
    "continuous, noisier batch": Design("normal", 4000, violation="noisy batch"),
    "tied, noisier ancestry": Design("tied", 4000, violation="noisy ancestry"),
    "ordinal, noisier ancestry": Design("even ordinal", 4000, violation="noisy ancestry"),
    "secondary normal, noisier ancestry": secondary("normal", 4000, violation="noisy ancestry"),
    "tails, noisier ancestry": tails_design("normal", 4000, violation="noisy ancestry"),
    "tails, log-normal primary": tails_design("normal", 4000, violation="skewed T"),
    "interaction, noisier ancestry": interaction_design("normal", 4000, violation="noisy ancestry"),
    "interaction, slope by ancestry": interaction_design("normal", 4000, violation="slope by ancestry"),
    "interaction, 16 exposed": interaction_design("normal", 600, violation="few exposed"),
}
EXTENSIONS = {
    "primary tied, 80% zeros": Design("tied", 4000),
    "ordinal, even": Design("even ordinal", 4000),
    "ordinal, 90% lowest": Design("skewed ordinal", 4000),
    "ordinal logit, 90% lowest": Design("skewed ordinal", 4000, options=LOGIT),
    "secondary ordinal, even": secondary("even ordinal", 4000),
    "secondary ordinal, 90% lowest": secondary("skewed ordinal", 4000),
    "secondary normal, logit": secondary("normal", 4000, options=LOGIT),
    "secondary binary, 10%, logit": secondary("binary", 4000, options=LOGIT),
    "tails, normal": tails_design("normal", 4000),
    "tails, skewed": tails_design("skewed", 4000),
    "tails, binary 50%": tails_design("even binary", 4000),
    "tails, binary 10%": tails_design("binary", 4000),
    "MAX3, 50% cases": Design("disease", 4000, options=MAX3),
    "MAX3, 2% cases": Design("disease", 10_000, 0.02, options=MAX3),
    "interaction, continuous": interaction_design("normal", 4000),
    "interaction, binary 50%": interaction_design("even binary", 4000),
    "interaction, binary 10%": interaction_design("binary", 4000),
}
SET_DESIGNS = {
    "50% cases": Design("disease", 4000),
    "2% cases": Design("disease", 10_000, 0.02),
    "half of one ancestry's cases uncalled": Design("disease", 4000, missing="ancestry"),
    "continuous, noisier ancestry": Design("normal", 4000, violation="noisy ancestry"),
    "secondary normal": secondary("normal", 4000),
    "secondary binary, 10%": secondary("binary", 4000),
}
ALPHAS = np.array([1e-2, 1e-3, 1e-4])
MAX_ERROR_RATIO = 1.5  # the upper bound on type I error / α
CHI2_TOLERANCE = 0.03
COMMON_BAND = "MAF ≥ 5%"
BANDS = ("all", "MAC 5-20", "MAC 21-200", COMMON_BAND)
SET_TESTS = ("p", "p_burden", "p_skat", "p_acatv")
SET_SIZE = 8
_TRAIT_DRAWS_PER_TASK = 2


def summarize_p_values(p):
    """Return the count of finite values in `p`, the sum of their χ², and the count below each of ALPHAS."""
    p = p[np.isfinite(p)]
    return [len(p), chi2.isf(p, 1).sum(), *(p[:, None] < ALPHAS).sum(0)]


def _test_null_variants(design, draw_count, seed):
    """Return the p-value counts of each of BANDS, summed over `draw_count` null traits."""
    rng = np.random.default_rng([1, seed])
    totals = 0
    for _ in range(draw_count):
        scanner, calls = nulls.draw_null_study(
            design, rng, nulls.draw_genotypes(design.n, 5, design.n, seed // 16)
        )
        columns = scanner.scan(calls, np.full(len(calls), "1", object))
        mac = columns["mac"]
        maf = np.minimum(columns["af"], 1 - columns["af"])
        p = np.where(columns["status"] == Status.not_converged, 1, columns["p"])
        band_masks = mac > 0, mac <= 20, (mac > 20) & (mac <= 200), maf >= 0.05
        totals += np.array([summarize_p_values(p[mask]) for mask in band_masks])
    return totals


def _test_null_sets(design, draw_count, seed):
    """Return the p-value counts of each of SET_TESTS, summed over `draw_count` null traits."""
    rng = np.random.default_rng([2, seed])
    totals = 0
    for _ in range(draw_count):
        scanner, calls = nulls.draw_null_study(
            design, rng, nulls.draw_genotypes(design.n, 1, design.n / 50, seed // 16)
        )
        analysis = scanner.analysis("1")
        groups = scanner.groups("1")
        variants = RareVariants.from_genotypes(analysis, groups, calls, 0.01)
        sets = rng.permutation(len(variants.rows))[: len(variants.rows) // SET_SIZE * SET_SIZE]
        rows = list(SetTester(analysis, groups, variants).test(list(np.sort(sets.reshape(-1, SET_SIZE)))))
        totals += np.array(
            [summarize_p_values(np.array([row.get(name, np.nan) for row in rows])) for name in SET_TESTS]
        )
    return totals


def check_type_one_error(subject, p_value_counts, min_ratio=0, is_chi2=False):
    """Check that type I error / α is from `min_ratio` to 1.5 and, if `is_chi2`, that mean χ² is 1.

    A figure fails only if it violates its bound with a one-sided p-value below 0.001.
    """
    test_count, chi2_sum, *rejection_counts = p_value_counts
    observed = np.array(rejection_counts)
    expected = test_count * ALPHAS
    passed = poisson.sf(observed - 1, MAX_ERROR_RATIO * expected) > 1e-3
    passed &= poisson.cdf(observed, min_ratio * expected) > 1e-3
    measured = " / ".join(f"{ratio:.2f}" for ratio in observed / expected)
    bounds = f"{min_ratio:.2f} to {MAX_ERROR_RATIO} α"
    if is_chi2:
        mean_chi2 = chi2_sum / test_count
        passed &= abs(mean_chi2 - 1) < CHI2_TOLERANCE + 3.1 * np.sqrt(2 / test_count)
        measured += f"; χ² {mean_chi2:.3f}"
        bounds += "; χ² within 3%"
    return Finding(f"{subject}, {test_count:,.0f} tests", bounds, measured, bool(passed.all()))


def _get_min_ratio(design):
    """Return the lower bound on type I error / α. It is halved where a skewed score attains only one tail."""
    return 1 / MAX_ERROR_RATIO / (1 if design.trait in ("normal", "skewed") else 2)


def _sum_over_draws(task, design, draw_count, mapper):
    draw_count = max(round(draw_count), 1)
    sizes = np.diff(np.r_[0:draw_count:_TRAIT_DRAWS_PER_TASK, draw_count])
    return sum(run_tasks([partial(task, design, size, seed) for seed, size in enumerate(sizes)], mapper))


def check_variants(designs, scale, mapper):
    """Check `designs` by band. Only common variants have a lower bound: a rare one may never attain α."""
    for label, design in designs.items():
        for band, counts in zip(BANDS, _sum_over_draws(_test_null_variants, design, 16 * scale, mapper)):
            is_common = band == COMMON_BAND
            yield check_type_one_error(
                f"{label}: {band}", counts, _get_min_ratio(design) if is_common else 0, is_common
            )


def check_sets(scale, mapper):
    """Check the set tests. Only the burden has a lower bound: the others combine discrete p-values."""
    for label, design in SET_DESIGNS.items():
        for name, counts in zip(SET_TESTS, _sum_over_draws(_test_null_sets, design, 8 * scale, mapper)):
            yield check_type_one_error(
                f"{label}: {name}", counts, _get_min_ratio(design) if name == "p_burden" else 0
            )


def check_max3_power(scale, mapper):
    """Compare MAX3 with the additive test under a recessive model. Each variant is a separate study."""
    rng = np.random.default_rng(3)
    study_count = max(int(2000 * scale), 100)
    population = Population(np.array([[0.2]]), Regression(-1.3, np.array([0.5])), coding="recessive")
    samples = Individuals.concatenate(
        [population.draw_samples(rng, 1000 * study_count, is_case) for is_case in (True, False)]
    )
    genotypes = np.hstack(samples.genotypes.reshape(2, study_count, 1000))
    additive, max3 = (
        (svspark.fit(genotypes, np.repeat([1, 0], 1000), coding=coding).p < 1e-4).mean()
        for coding in ("additive", "max3")
    )
    error = np.sqrt((additive * (1 - additive) + max3 * (1 - max3)) / study_count)
    measured = f"MAX3 {max3:.3f}, additive {additive:.3f} (difference ± {error:.3f})"
    yield Finding(
        "power at 1e-4, recessive truth, MAF 0.2, 1,000 cases",
        "MAX3 higher",
        measured,
        bool(max3 - additive > 3 * error),
    )
