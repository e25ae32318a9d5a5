"""One Newton step from the null fit, with a sandwich variance: a cheap estimate for every variant."""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array, Batch
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.expansion.expansion_point import ExpansionPoint
from svspark.inference.expansion.profile import Expansion
from svspark.inference.expansion.sums import LOGLIK, ExpansionOrder
from svspark.inference.solvers.newton import dot, invert
from svspark.inference.solvers.sandwich import sum_score_products

ORDER = ExpansionOrder(degree=2, cross_degree=1, cumulants=0, allows_quantization=True, sandwich=True)
# Maximum variance inflation by the covariates, which also inflates quantization error.
_MAX_QUANTIZED_INFLATION = 3


@dataclass
class OneStep(Batch):
    """One-step estimates of θ₀. `se` uses the null fit's residuals, so beta / se is a robust score test."""

    beta: Array
    se: Array
    inverse_information: Array  # of θ₀, given the other parameters
    inflation: Array  # variance inflation factor of θ₀ from the other parameters


def estimate_one_step(
    expansion_point: ExpansionPoint, genotypes: CentredGenotypes, approximate: bool
) -> Array:
    """Return the fields of OneStep as (4, variants) for `genotypes`, from `expansion_point`.

    `approximate` uses quantized features and all samples' information where they are accurate enough.
    """
    if not approximate:
        return _estimate_from_expansion(
            expansion_point.build_expansion(
                ORDER, genotypes, expansion_point.compute_called_null(genotypes), use_quantized_features=False
            )
        )
    called_null = expansion_point.compute_called_null(genotypes, reuse_full_information=True)
    fields = _estimate_from_expansion(
        expansion_point.build_expansion(ORDER, genotypes, called_null, use_quantized_features=True)
    )
    is_collinear = ~(np.abs(OneStep(*fields).inflation) < _MAX_QUANTIZED_INFLATION)
    rows = ~called_null.is_accurate | genotypes.is_rounded & is_collinear
    if rows.any():
        fields[:, rows] = estimate_one_step(expansion_point, genotypes[rows], approximate=False)
    return fields


def _estimate_from_expansion(expansion: Expansion) -> Array:
    """Return the fields of OneStep as (4, variants), from an `expansion` of order ORDER."""
    null = expansion.null
    nuisance = expansion.layout.nuisance
    genotypes = expansion.genotypes
    products = null.get_or_compute("score products", lambda: sum_score_products(null.likelihood, null.params))
    profile, shift, _ = expansion.compute_profile()
    origin = np.zeros((len(genotypes), expansion.effect_count))
    effects = range(expansion.effect_count)
    quadratic = profile.compute_second_order(origin, np.arange(len(genotypes)))
    # θ₀'s step is this combination of the effects' scores.
    score_weights = invert(quadratic.information)[:, 0]
    nuisance_weights = np.einsum("va,avj->vj", score_weights, np.array([shift[a,] for a in effects]))
    cross_products = np.array([expansion.join_sums(("products", a))[()][:, : len(nuisance)] for a in effects])
    weighted_cross = np.einsum("va,avj->vj", score_weights, cross_products)
    genetic_variance = sum(
        score_weights[:, a] * score_weights[:, b] * expansion.sums["squares", a, b][()][:, 0]
        for a in effects
        for b in effects
    )
    nuisance_variance = (
        dot(nuisance_weights @ products[np.ix_(nuisance, nuisance)], nuisance_weights)
        * genotypes.tally.called
        / null.n_samples
    )
    se = np.sqrt(genetic_variance + 2 * dot(nuisance_weights, weighted_cross) + nuisance_variance)
    inflation = -2 * score_weights[:, 0] * expansion.sums[LOGLIK][0, 0][:, 0]
    return np.array([dot(score_weights, quadratic.gradient), se, score_weights[:, 0], inflation])
