"""Transforms of continuous traits.

`weights` are population weights that sum to 1, and `basis` is a (columns, samples) design.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from svspark.arrays import Array

_MAX_TIED_WEIGHT = 0.05  # of the weight, on one tied value


def _compute_dense_ranks(values: Array, tolerance: float = 0.0) -> NDArray[np.intp]:
    """Return the dense rank of each of `values`. Values within `tolerance` of a neighbour are tied."""
    order = np.argsort(values)
    groups = np.empty(len(values), np.intp)
    groups[order] = np.r_[0, np.cumsum(np.diff(values[order]) > tolerance)]
    return groups


def _score_ranks(groups: NDArray[np.intp], weights: Array) -> Array:
    """Return normal scores of the weighted mid-ranks of `groups`, shrunk so that no extreme is an outlier."""
    group_weights = np.bincount(groups, weights)
    sample_count = len(groups)
    return ndtri((sample_count * (np.cumsum(group_weights) - group_weights / 2) + 0.5) / (sample_count + 1))[
        groups
    ]


def is_heavily_tied(values: Array, weights: Array) -> bool:
    """Return whether one repeated value of `values` has over `_MAX_TIED_WEIGHT` of the `weights`."""
    groups = _compute_dense_ranks(values)
    return bool((np.bincount(groups, weights)[np.bincount(groups) > 1] > _MAX_TIED_WEIGHT).any())


def compute_residuals(values: Array, weights: Array, basis: Array) -> Array:
    """Return the residuals of `values` from weighted least squares on the rows of `basis`."""
    weighted = basis * weights
    return values - np.linalg.lstsq(weighted @ basis.T, weighted @ values, rcond=None)[0] @ basis


def compute_normal_scores(values: Array, weights: Array) -> Array:
    """Return the rank-based inverse normal transform of `values` under `weights`."""
    return _score_ranks(_compute_dense_ranks(values), weights)


def rank_residuals(values: Array, weights: Array, basis: Array, sd: Array | float) -> Array:
    """Return the normal scores of the residuals of `values` divided by `sd`, rescaled to the residuals."""
    trait_residuals = compute_residuals(values, weights / sd**2, basis) / sd
    # Samples alike in trait and covariates stay tied, whatever rounding does to their residuals.
    return (
        sd
        * np.sqrt(weights @ trait_residuals**2)
        * _score_ranks(_compute_dense_ranks(trait_residuals, 1e-11), weights)
    )


def rank_normal_given(values: Array, basis: Array, sd: Array | float = 1.0) -> Array:
    """Return the trait made normal given the rows of `basis`, with a variance of about 1.

    For studies that sampled the extremes of a covariate. No weights can stand for the unsampled middle,
    and the trait's distribution in the sample is a mixture, which plain normal scores would distort.
    """
    weights = np.full(len(values), 1 / len(values))
    scores = _score_ranks(_compute_dense_ranks(values), weights)
    transformed = scores
    for _ in range(20):
        trait_residuals = compute_residuals(transformed, weights, basis)
        means = np.quantile(transformed - trait_residuals, (np.arange(512) + 0.5) / 512)
        grid = np.linspace(
            means[0] - 5.5 * trait_residuals.std(), means[-1] + 5.5 * trait_residuals.std(), 400
        )
        mixture = ndtr((grid[:, None] - means) / trait_residuals.std()).mean(1)
        transformed = np.interp(scores, ndtri(mixture), grid)
        transformed = (transformed - transformed.mean()) / transformed.std()
    # Where no such transform exists, as with skewed noise around additive covariates, rank the residuals.
    for _ in range(5):
        transformed += rank_residuals(transformed, weights, basis, sd) - compute_residuals(
            transformed, weights / sd**2, basis
        )
    return transformed


def standardize(values: Array, reference: NDArray[np.bool_]) -> Array:
    """Centre `values` on the `reference` samples (the controls) and divide by the whole SD (Kang et al.)."""
    return (values - values[reference].mean()) / values.std(ddof=1)
