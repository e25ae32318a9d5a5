"""SuSiE, the sum of single effects (Wang et al. 2020), on z-scores (Zou et al. 2022).

The model is z ~ N(Rb, R), where b is a sum of effects that each lie at one variant. R costs a pass over the
genotypes for every few columns, so it is never formed. The fit uses a low-rank R that is exact along some
directions, and these take in each fit's effects until the effects no longer change what R gives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array

Rows = NDArray[np.intp]
COVERAGE, MIN_PURITY = 0.95, 0.5  # of a credible set, and between any two of its variants
_MIN_LOG_BAYES_FACTOR = 3.0  # among a few variants in LD, even an effect that is noise has a pure set
_PURITY_SAMPLES = 12, 100  # variants of a set; the first few reject most diffuse sets cheaply
_MAX_SWEEPS, _MIN_ELBO_GAIN = 100, 1e-3  # in the evidence lower bound
_MAX_ROUNDS, _Z_TOLERANCE = 15, 0.01
_MIN_SHRINKAGE = 1e-4


class NotConvergedError(ArithmeticError):
    """The effects still changed after _MAX_ROUNDS extensions of the low-rank correlation."""


@dataclass(frozen=True)
class CredibleSet:
    rows: Rows  # the likeliest first
    coverage: float
    min_correlation: float


@dataclass(frozen=True)
class Fit:
    """Each array has a row for each effect."""

    probabilities: Array  # that the effect lies at each variant
    means: Array  # its posterior mean at each variant
    log_bayes_factors: Array
    residuals: Array  # z, less what the other effects explain

    def select_supported(self) -> Fit:
        """Drop the effects that may be noise. Spread over few variants, they would add up to large PIPs."""
        is_supported = self.log_bayes_factors >= _MIN_LOG_BAYES_FACTOR
        return Fit(*(values[is_supported] for values in vars(self).values()))

    @property
    def inclusion(self) -> Array:
        """Return each variant's posterior inclusion probability."""
        return 1 - np.prod(1 - self.probabilities, 0)

    def find_credible_sets(self, correlations: Callable[[Rows], Array]) -> list[CredibleSet]:
        """Return the distinct sets whose variants are all in LD, the best supported first."""
        sets: dict[int, CredibleSet] = {}
        for effect in np.argsort(-self.log_bayes_factors):
            order = np.argsort(-self.probabilities[effect], kind="stable")
            cumulative = self.probabilities[effect, order].cumsum()
            rows = order[: np.searchsorted(cumulative, COVERAGE) + 1]
            if rows[0] in sets:
                continue
            if (purity := _estimate_purity(rows, correlations)) >= MIN_PURITY:
                sets[rows[0]] = CredibleSet(rows, float(cumulative[len(rows) - 1]), purity)
        return list(sets.values())


def _estimate_purity(rows: Rows, correlations: Callable[[Rows], Array]) -> float:
    for count in _PURITY_SAMPLES:
        sampled_rows = rows[np.unique(np.linspace(0, len(rows) - 1, count).round().astype(int))]
        purity = min(float(np.abs(correlations(sampled_rows)).min()), 1)
        if purity < MIN_PURITY or len(rows) <= count:
            break
    return purity


def _fit_single_effect(z: Array) -> tuple[Array, float, float]:
    """Return one effect's probabilities, shrinkage and log Bayes factor, at its best prior variance V.

    The shrinkage s = V / (1 + V) is best where (1 − s) E[z²] = 1, with E taken over the probabilities.
    """
    squares = z**2
    max_square = squares.max()
    next_shrinkage = 1 - 1 / max(max_square, 1)
    for _ in range(50):
        shrinkage = next_shrinkage
        weights = np.exp(shrinkage * (squares - max_square) / 2)
        probabilities = weights / weights.sum()
        mean = max(probabilities @ squares, 1e-12)
        slope = (1 - shrinkage) * (probabilities @ (squares - mean) ** 2) / 2 - mean
        # Newton's step can be trusted where the slope is well below 0; the plain one always can.
        next_shrinkage = shrinkage - ((1 - shrinkage) * mean - 1) / min(slope, -mean / 10)
        next_shrinkage = min(max(next_shrinkage, shrinkage / 4), 1 - 1 / max(max_square, 1))
        if abs(next_shrinkage - shrinkage) < 1e-6 or shrinkage < _MIN_SHRINKAGE:
            break
    log_factor = (np.log1p(-shrinkage) + shrinkage * max_square) / 2 + np.log(weights.mean())
    if shrinkage < _MIN_SHRINKAGE or log_factor <= 0:
        return probabilities, 0.0, 0.0
    return probabilities, shrinkage, log_factor


def _fit_low_rank(z: Array, root: Array, n_effects: int) -> Fit:
    """Fit each effect in turn to the others' residual until the ELBO converges, with R = root · root′."""
    probabilities, means, fitted = np.zeros((3, n_effects, len(z)))
    log_factors, bound, residual = np.zeros(n_effects), -np.inf, z.copy()
    for _ in range(_MAX_SWEEPS):
        gains, is_exhausted = 0.0, False
        for effect in range(n_effects):
            if is_exhausted and not log_factors[effect]:
                continue  # it would find nothing in the same residuals again
            residual += fitted[effect]
            probabilities[effect], shrinkage, log_factors[effect] = _fit_single_effect(residual)
            means[effect] = probabilities[effect] * shrinkage * residual
            fitted[effect] = root @ (means[effect] @ root)
            gains += log_factors[effect] - residual @ means[effect]
            residual -= fitted[effect]
            is_exhausted = not shrinkage
        cross_terms = means.sum(0) @ (z - residual) - np.vdot(means, fitted)
        previous, bound = bound, float(gains + z @ means.sum(0) - cross_terms / 2)
        if bound - previous < _MIN_ELBO_GAIN:
            break
    supported = log_factors > 0
    return Fit(
        probabilities[supported], means[supported], log_factors[supported], residual + fitted[supported]
    )


class _LowRankCorrelation:
    """R as root · root′, which is exact along the directions that it has been given."""

    def __init__(self, multiply: Callable[[Array], Array], size: int) -> None:
        self._multiply, self._basis, self.root = multiply, np.zeros((size, 0)), np.zeros((size, 0))

    def add_directions(self, vectors: Array) -> float:
        """Make it exact for these columns, and return its largest error in them until now."""
        remainder = vectors - self._basis @ (self.root.T @ vectors)
        directions, sizes, _ = np.linalg.svd(remainder, full_matrices=False)
        if not (directions := directions[:, sizes > _Z_TOLERANCE / 20]).size:
            return 0.0
        # R is applied in single precision, so a short remainder may be mere rounding along a known direction,
        # which would then count twice.
        directions = directions - self._basis @ (self.root.T @ directions)
        images = self._multiply(directions)
        overlap = self._basis.T @ images
        directions, images = directions - self._basis @ overlap, images - self.root @ overlap
        variances, rotation = np.linalg.eigh((directions.T @ images + images.T @ directions) / 2)
        scaled = rotation[:, variances > 1e-4] / np.sqrt(variances[variances > 1e-4])  # the rest is rounding
        self._basis = np.hstack([self._basis, directions @ scaled])
        self.root = np.hstack([self.root, added := images @ scaled])
        return float(np.abs(added @ (added.T @ remainder)).max(initial=0))


def fit_effects(
    z: Array, multiply: Callable[[Array], Array], n_effects: int, seed_variants: Sequence[int] = ()
) -> Fit:
    """Return the supported effects, of at most `n_effects`, for the z-scores `z`.

    `multiply` returns R times a (variants, k) array. The low-rank R starts exact at the `seed_variants`.
    """
    low_rank = _LowRankCorrelation(multiply, len(z))
    low_rank.add_directions(1.0 * (np.arange(len(z))[:, None] == [np.abs(z).argmax(), *seed_variants]))
    for _ in range(_MAX_ROUNDS):
        fit = _fit_low_rank(z, low_rank.root, n_effects)
        if not len(fit.means) or low_rank.add_directions(fit.means.T) < _Z_TOLERANCE:
            return fit.select_supported()
    raise NotConvergedError("the fit did not converge")
