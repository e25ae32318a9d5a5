"""Kinship as half the correlation of two samples' genotypes, after subtracting their ancestry terms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import sgemm
from scipy.special import ndtri

from svspark.arrays import Array
from svspark.jit import kernel
from svspark.population_structure.components import Floats
from svspark.population_structure.pairs import MIN_KINSHIP, Pairs
from svspark.population_structure.panels import Panel

_PAIRS_PER_BATCH = 256
_FALSE_PAIRS_PER_COHORT = 0.01  # expected false positives in a cohort of unrelated samples
_RANDOM_PAIR_COUNT = 2000


def compute_min_kinship(marker_count: float, sample_count: int) -> float:
    """Return the minimum detectable kinship for `marker_count` independent markers and `sample_count`."""
    return max(
        MIN_KINSHIP,
        float(-ndtri(2 * _FALSE_PAIRS_PER_COHORT / sample_count**2) * 0.5 / np.sqrt(marker_count)),
    )


@kernel
def _compute_correlations(
    first_residuals: Floats, second_residuals: Floats, first: NDArray[np.intp], second: NDArray[np.intp]
) -> Array:
    """Return (2, pairs): the correlation over markers called in both samples, and their fraction."""
    out = np.empty((2, len(first)))
    zero = np.float32(0)
    for pair in range(len(first)):
        x = first_residuals[first[pair]]
        y = second_residuals[second[pair]]
        xx = xy = yy = count = zero
        for j in range(len(x)):
            is_called = not np.isnan(x[j] + y[j])
            a, b = (x[j], y[j]) if is_called else (zero, zero)
            xx = xx + a * a
            xy = xy + a * b
            yy = yy + b * b
            count = count + np.float32(is_called)
        out[0, pair] = xy / np.sqrt(xx * yy)
        out[1, pair] = count / len(x)
    return out


@dataclass(frozen=True)
class AdjustedPanel:
    panel: Panel
    scores: Floats  # (samples, components)
    loadings: Floats  # (components, markers)

    def _compute_residuals(self, sample_indices: NDArray[np.integer]) -> tuple[Floats, NDArray[np.intp]]:
        """Return the residuals of the distinct `sample_indices`, and the row of each index among them."""
        distinct_indices, rows = np.unique(sample_indices.astype(np.intp), return_inverse=True)
        residuals = self.panel.standardised(distinct_indices, np.nan)
        if len(self.loadings):  # in place, since a temporary of this size costs more than the product
            residuals = sgemm(
                -1, self.loadings.T, self.scores[distinct_indices].T, 1, residuals.T, overwrite_c=True
            ).T
        return residuals, rows

    def _estimate_kinship(
        self, other: AdjustedPanel, first: NDArray[np.integer], second: NDArray[np.integer]
    ) -> Array:
        """Return (2, pairs): the kinship and joint call rate of `first` here and `second` in `other`."""
        out = np.empty((2, len(first)))
        order = np.lexsort((second, first // 16))  # batches a family's pairs, which have samples in common
        for start in range(0, len(order), _PAIRS_PER_BATCH):
            batch = order[start : start + _PAIRS_PER_BATCH]
            first_residuals, rows = self._compute_residuals(first[batch])
            second_residuals, columns = other._compute_residuals(second[batch])
            out[:, batch] = _compute_correlations(first_residuals, second_residuals, rows, columns)
        return out * [[0.5], [1]]

    def estimate_effective_marker_count(self) -> float:
        """Return the count of independent markers that explains the kinship variance of random pairs."""
        first, second = np.random.default_rng(0).integers(
            min(len(self.scores), 256), size=(2, _RANDOM_PAIR_COUNT)
        )
        kinship = self._estimate_kinship(self, first, second)[0, first != second]
        noise = 1.4826 * np.nanmedian(np.abs(kinship - np.nanmedian(kinship)))
        # In one large family the variance is real, so the count is at least a quarter of the markers.
        return float(np.clip((0.5 / noise) ** 2, len(self.panel.frequency) / 4, len(self.panel.frequency)))

    def select_related_pairs(self, other: AdjustedPanel, pairs: Pairs, min_kinship: float) -> Pairs:
        """Re-estimate `pairs` between this panel and `other`, and return those at or above `min_kinship`.

        The threshold is higher for a pair whose joint call rate is below 0.8.
        """
        kinship, call_rate = self._estimate_kinship(other, pairs.first, pairs.second)
        is_related = kinship * np.sqrt(np.minimum(call_rate / 0.8, 1)) >= min_kinship
        return Pairs(pairs.first, pairs.second, kinship.astype(np.float32))[is_related]
