"""Sandwich variances, which are valid when the log-likelihood is only an estimating function."""

import numpy as np

from svspark.arrays import Array
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import Maximum, invert
from svspark.inference.solvers.subsets import mirror_upper


def compute_variance(likelihood: ExactLikelihood, best: Maximum, stratum_row: int | None) -> Array:
    """Return the sandwich variance of θ₀ for each variant of `likelihood`, at the maximum `best`.

    If `stratum_row` is not None, that 0/1 row of the outcome defines two strata of fixed sizes.
    """
    layout = likelihood.layout
    samples = likelihood.samples
    direction = invert(best.quadratic.information, layout.estimated)[:, 0].copy()
    squares = np.zeros(len(direction))
    sums = np.zeros((2, len(direction)))
    for sample_slice, loglik in likelihood.iter_logliks(best.params, likelihood.get_truncation(1)):
        slopes = {m[0]: slope for m, slope in loglik.terms.items() if m}
        influence = sum(
            slope * sample_slice.compute_linear_predictor(layout, a, direction) for a, slope in slopes.items()
        )
        squares += sample_slice.sum_by_variant(influence * influence)
        if stratum_row is not None:
            stratum_influence = influence * sample_slice.outcome_rows[stratum_row]
            sums += [
                sample_slice.sum_by_variant(influence - stratum_influence),
                sample_slice.sum_by_variant(stratum_influence),
            ]
    if stratum_row is None:
        return squares
    stratum_size = samples.sum_by_variant(samples.outcome[stratum_row])
    return squares - (sums**2 / [samples.sizes - stratum_size, stratum_size]).sum(0)


def sum_score_products(likelihood: ExactLikelihood, params: Array) -> Array:
    """Return Σ sᵢsᵢ′ over the samples' score vectors at `params`, for a `likelihood` of one variant."""
    layout = likelihood.layout
    total = np.zeros((1, params.shape[1], params.shape[1]))
    for sample_slice, loglik in likelihood.iter_logliks(params, likelihood.get_truncation(1)):
        for a, b in likelihood.pairs:
            sample_slice.add_information(layout, a, b, loglik[a,] * loglik[b,], total)
    return mirror_upper(total)[0]
