"""Cohorts of four ancestries, in which the smallest may differ in a trait's variance alone."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import zscore

from svspark.association.preparation import with_components
from svspark.association.scanner import TraitScanner
from svspark.genotypes.matrices import Calls
from svspark.population_structure.components import Components
from tests.reference.traits import create_trait_scanner, make_longitudinal_trait, make_trait

PREVALENCE = 0.1
MODELS = (
    "continuous", "untransformed", "ordinal", "tied", "secondary continuous", "secondary ordinal", "tails",
    "interaction", "level", "slope",
)  # fmt: skip


def simulate_trait(rng, model, sample_count, group_size, group_sd, draw_noise=None):
    """Return a scanner with the components that its trait is given, and the mask of the smallest ancestry.

    The first component has a strong effect on the mean, and the third marks the smallest ancestry.
    """
    draw_noise = draw_noise or rng.standard_normal
    is_secondary = model.startswith("secondary")
    options = {}
    size = sample_count * (6 if is_secondary or model == "tails" else 1)
    fraction = group_size / sample_count
    ancestry = rng.choice(4, size, p=[0.7 - fraction, 0.2, 0.1, fraction])
    sd = np.where(ancestry == 3, group_sd, 1)
    covariates = rng.standard_normal((size, 4))
    mean = 0.6 * (ancestry == 1) + 0.4 * covariates[:, 0]
    y = mean + sd * draw_noise(size)
    liability = 0.3 * y + rng.standard_normal(size)
    rows = np.arange(sample_count)
    primary = None
    if is_secondary:
        primary = liability > np.quantile(liability, 1 - PREVALENCE)
        rows = np.r_[
            np.flatnonzero(primary)[: sample_count // 2], np.flatnonzero(~primary)[: sample_count // 2]
        ]
        options = {"prevalence": PREVALENCE}
        primary = primary[rows]
    elif model == "tails":
        rows = np.flatnonzero(np.abs(liability) > 1)[:sample_count]
        options = {"tails": ("-1", "1")}
        primary = liability[rows]
    y = y[rows]
    mean = mean[rows]
    sd = sd[rows]
    covariates = covariates[rows]
    ancestry = ancestry[rows]

    if model in ("level", "slope"):
        times = np.arange(4) + rng.random((sample_count, 4))
        times[np.arange(4) > rng.integers(4, size=(sample_count, 1))] = np.nan
        deviations = 0.3 * draw_noise((sample_count, 1)) * (times - 1) + 0.6 * draw_noise(times.shape)
        trait = make_longitudinal_trait(model, times, y[:, None] + sd[:, None] * deviations, covariates)
    elif model.endswith("ordinal"):
        trait = make_trait("ordinal", np.searchsorted([-0.8, 0.2, 1.0, 1.8], y), covariates, primary)
    else:
        values = y.clip(0.6) if model == "tied" else y
        trait = make_trait("continuous", values, covariates, primary, interaction=model == "interaction")
        options |= {"transform": "none"} if model == "untransformed" else {}

    indicators = np.column_stack([np.ones(sample_count), *(ancestry == group for group in (1, 2, 3))])
    scores = zscore(np.linalg.qr(indicators)[0].T[1:], axis=1) + 0.05 * rng.standard_normal((3, sample_count))
    components = Components(np.float32(scores), (0.03, 1e-4, 0.02 * fraction))
    trait = replace(trait, samples=replace(trait.samples, components=components))
    return TraitScanner(with_components(create_trait_scanner(trait, **options).prepared)), ancestry == 3


def compute_private_chi2(rng, scanner, in_group, variant_count):
    """Return the χ² of null variants whose carriers are all in the group."""
    genotypes = np.zeros((variant_count, len(in_group)), np.uint8)
    genotypes[:, in_group] = rng.binomial(2, 0.15, (variant_count, in_group.sum()))
    p_values = scanner.scan(Calls.pack(genotypes), np.full(variant_count, "1", object))["p"]
    return ndtri(p_values[~np.isnan(p_values)] / 2) ** 2
