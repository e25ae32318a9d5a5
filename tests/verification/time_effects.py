"""Type I error with baseline hazards that differ by ancestry, and with curved trajectories and dropout."""

from functools import partial
from unittest import mock

import numpy as np
from scipy.special import expit

from svspark.association.variants.tester import VariantTester
from svspark.genotypes.values import from_values
from tests.reference.outcomes import apply_dropout, draw_group_follow_up
from tests.reference.traits import create_trait_scanner, make_longitudinal_trait, make_time_to_event_trait
from tests.verification.calibration import check_type_one_error, summarize_p_values
from tests.verification.findings import run_tasks

SAMPLE_COUNT, VARIANT_COUNT, DRAW_COUNT = 4000, 2500, 40
DESIGNS = [  # the trait's shape, and whether it is secondary
    ("weibull", False),
    ("cure", False),
    ("weibull", True),
    ("late decline", False),
    ("late decline", True),
]


def _draw_study(rng, shape, is_secondary):
    """Return a scanner, and each sample's allele frequency for two kinds of null variant, by name."""
    size = SAMPLE_COUNT * (4 if is_secondary else 1)
    in_group, (age, level, slope) = rng.random(size) < 0.2, rng.standard_normal((3, size))
    is_case = 0.4 * level + 0.3 * slope + rng.standard_normal(size) > 1.5
    rows = is_case | (rng.random(size) < 0.175) | (not is_secondary)
    covariates, primary = np.column_stack([age, in_group])[rows], is_case[rows] if is_secondary else None
    if shape == "late decline":
        time = rng.uniform(0.6, 1.6, (size, 7)).cumsum(1)
        values = level[:, None] + 0.1 * slope[:, None] * time - 0.4 * (time - 4).clip(0)
        time, values = apply_dropout(rng, time, values + 0.5 * rng.standard_normal(time.shape))
        trait = make_longitudinal_trait("slope", time[rows], values[rows], covariates, primary)
        frequencies = {"variants of the level": expit(0.2 * level - 0.8), "rare": np.full(size, 0.003)}
    else:
        follow_up = np.array(draw_group_follow_up(rng, 0.3 * (age + level), in_group, shape))
        trait = make_time_to_event_trait(*follow_up[:, rows], covariates, primary)
        frequencies = {"private, common": 0.25 * in_group, "private, rare": 0.012 * in_group}
    scanner = create_trait_scanner(trait, prevalence=is_case.mean() if is_secondary else None)
    return scanner, {name: frequency[rows] for name, frequency in frequencies.items()}


def _run_draw(shape, is_secondary, seed):
    """Return the tally of p-values for each kind of variant. Firth's fits change none, and are skipped."""
    rng = np.random.default_rng([6, seed])
    scanner, frequencies = _draw_study(rng, shape, is_secondary)
    tallies = {}
    for name, frequency in frequencies.items():
        uniform = rng.random((VARIANT_COUNT, len(frequency)), np.float32)
        calls = from_values((uniform > (1 - frequency) ** 2).astype("i1") + (uniform > 1 - frequency**2))
        with mock.patch.object(VariantTester, "_mark_separated"):
            tallies[name] = summarize_p_values(scanner.scan(calls, np.full(VARIANT_COUNT, "1", object))["p"])
    return tallies


def check(scale, mapper):
    for shape, is_secondary in DESIGNS:
        seeds = range(max(round(DRAW_COUNT * scale), 1))
        draws = run_tasks([partial(_run_draw, shape, is_secondary, seed) for seed in seeds], mapper)
        for name in draws[0]:
            label = f"secondary {shape}" if is_secondary else shape
            yield check_type_one_error(f"{label}: {name}", sum(np.array(draw[name]) for draw in draws), 0)
