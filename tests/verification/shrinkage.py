"""Size and power of a secondary trait's default test, whether its disease model is right or wrong."""

from functools import partial
from itertools import product

import numpy as np

import svspark
from tests.verification.calibration import check_type_one_error, summarize_p_values
from tests.verification.disease_models import MODELS, Design, draw_genotypes
from tests.verification.findings import Finding, run_tasks

KINDS = "continuous", "binary", "ordinal"
# (minor allele count, disease z) in 4,000 samples. A disease z is at most the root of the count.
NULL_VARIANTS = {
    "common, disease z 0 to 2": [(2400, 0), (2400, 1), (600, 2)],
    "common, disease z 3 to 10": [(2400, 3), (600, 4), (2400, 6), (2400, 10)],
    "rare, disease z 0 to 2": [(12, 0), (12, 2), (50, 0), (50, 2)],
    "rare, disease z 3 to 10": [(25, 3), (50, 4), (50, 5.5), (150, 7), (200, 10)],
}
_VARIANT_COUNTS = {"continuous": 800, "binary": 500, "ordinal": 200}  # of each kind of variant, in one study
GENOME_WIDE = 5e-8


def tally_null_study(design, seed, variant_count):
    """Return (groups of NULL_VARIANTS, tally) of the default p in one study."""
    rng = np.random.default_rng([3, seed, MODELS.index(design.model), KINDS.index(design.kind)])
    rows, variants = design.draw_samples(rng), [each for group in NULL_VARIANTS.values() for each in group]
    blocks = [draw_genotypes(rng, design.solve_frequencies(*each)[rows], variant_count) for each in variants]
    p = svspark.fit(np.vstack(blocks), **design.get_arguments(rows)).p.to_numpy()
    ends = np.cumsum([len(group) * variant_count for group in NULL_VARIANTS.values()])
    return np.array([summarize_p_values(part) for part in np.split(p, ends[:-1])])


def check_size(scale, mapper, first_seed=0):
    seeds, designs = range(first_seed, first_seed + max(int(10 * scale), 1)), list(product(MODELS, KINDS))
    tasks = [
        partial(tally_null_study, Design(model, kind), seed, _VARIANT_COUNTS[kind])
        for (model, kind), seed in product(designs, seeds)
    ]
    tallies = np.reshape(
        run_tasks(tasks, mapper), (len(MODELS), len(KINDS), len(seeds), len(NULL_VARIANTS), -1)
    )
    for (row, model), (column, group) in product(enumerate(MODELS), enumerate(NULL_VARIANTS)):
        yield check_type_one_error(f"{model}: {group}", tallies[row, :, :, column].sum((0, 1)))
    for (row, model), (column, kind) in product(enumerate(MODELS), enumerate(KINDS)):
        yield check_type_one_error(f"{model}: {kind}", tallies[row, column].sum((0, 1)))


def draw_power_study(design, seed, variant_count, mac):
    """Return genotypes that act on the trait, and on the disease through it, and svspark.fit's arguments."""
    rng, population = np.random.default_rng([4, seed]), design.population
    rows, sizes = design.draw_samples(rng), np.array([design.control_count, design.case_count])
    by_status = population.trait_residual.reshape(2, -1).mean(1)
    trait_z = 4.5 if design.kind == "continuous" else 4.0
    disease_z = trait_z * np.diff(by_status)[0] / np.sqrt(sizes[0] * (1 / sizes).sum())
    frequencies = design.solve_frequencies(mac, disease_z, trait_z)
    return draw_genotypes(rng, frequencies[rows], variant_count), design.get_arguments(rows)


def measure_power(design, seed, variant_count, mac):
    """Return the fractions of `p`, `p_sv` and `p_ipw` under 5e-8."""
    genotypes, arguments = draw_power_study(design, seed, variant_count, mac)
    return (svspark.fit(genotypes, **arguments)[["p", "p_sv", "p_ipw"]] < GENOME_WIDE).mean().to_numpy()


def check_power(scale, mapper):
    for model, kind in product(MODELS, KINDS):
        tasks = [
            partial(measure_power, Design(model, kind), seed, 200, 2400)
            for seed in range(max(int(5 * scale), 1))
        ]
        default, joint, ipw = np.mean(run_tasks(tasks, mapper), 0)
        is_weak = model == "logistic, weak"
        yield Finding(
            f"{model}: {kind}",
            "at least IPW's" + ", and within 0.02 of the joint model's" * is_weak,
            f"default {default:.3f}, joint {joint:.3f}, IPW {ipw:.3f}",
            bool(default >= max(ipw, is_weak * (joint - 0.02))),
        )
