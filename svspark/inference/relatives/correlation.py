"""The correlation of relatives' liabilities, estimated from their scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from svspark.arrays import Array

_DEGREE_EDGES = 2.0 ** -np.array([0.5, 1.5, 2.5])  # of relationship: duplicates; first, second, third degree
_MAX_CORRELATION = 0.99


@dataclass(frozen=True)
class RelatedPairs:
    """Related pairs, and the Hermite coefficients that map liability correlations to score covariances."""

    relatives: sparse.csr_array  # twice the kinship, without the diagonal
    hermite: Array  # (samples, terms); see PossibleScores.hermite. A normal score has its SD alone.

    @cached_property
    def _pairs(self) -> sparse.coo_array:
        return sparse.triu(self.relatives, format="coo")

    @cached_property
    def _degree(self) -> np.ndarray:
        return np.digitize(self._pairs.data, _DEGREE_EDGES)

    @cached_property
    def _mean_relationship(self) -> Array:
        """Return each degree's mean relationship."""
        return self._sum_by_degree(self._pairs.data) / self._sum_by_degree(None).clip(1)

    def _sum_by_degree(self, values: Array | None) -> Array:
        return np.bincount(self._degree, values, len(_DEGREE_EDGES) + 1).astype(float)

    def _multiply_pairs(self, values: Array) -> Array:
        return values[self._pairs.row] * values[self._pairs.col]

    def estimate(self, score: Array, variance: Array, skew: Array, inflation: float) -> Array:
        """Return (2, degrees): the posterior mean and SD of the liability correlation.

        It is h² times the relationship, plus a household term for close relatives and a residual term for
        duplicates. `score`, `variance` and `skew` (third cumulant over variance) are per sample. `inflation`
        is the genome-wide variance factor.
        """
        h2, household, duplicate_residual = np.mgrid[0:1:41j, 0:0.5:21j, 0:1:11j].reshape(3, -1)
        log_posterior = -(((h2 - 0.5) / 0.25) ** 2) / 2 - household / 0.1
        rho = h2[:, None] * self._mean_relationship + household[:, None] * [1, 1, 0, 0]
        rho[:, 0] += duplicate_residual * (1 - rho[:, 0])
        rho = rho.clip(0, _MAX_CORRELATION)

        expected = np.zeros_like(rho)
        skew_variance = np.zeros_like(rho)
        skews = self._multiply_pairs(skew)
        for power, term in enumerate(self.hermite.T, 1):
            products = self._multiply_pairs(term)
            expected += rho**power * self._sum_by_degree(products)
            skew_variance += rho**power * self._sum_by_degree(products * skews)
        null_variance = self._sum_by_degree(self._multiply_pairs(variance)) + 1e-100
        # Pairs in one family have samples in common; `inflation` measures that dependence.
        noise = (
            null_variance
            + expected**2 / null_variance / self._sum_by_degree(None).clip(1)
            + skew_variance.clip(0)
        )
        noise *= max(inflation, 1) ** 2
        log_posterior -= (
            (self._sum_by_degree(self._multiply_pairs(score)) - expected) ** 2 / noise + np.log(noise)
        ).sum(1) / 2
        posterior = np.exp(log_posterior - log_posterior.max())
        mean = np.average(rho, 0, posterior)
        return np.array([mean, np.sqrt(np.average((rho - mean) ** 2, 0, posterior))])

    def _compute_pair_correlations(self, by_degree: Array) -> Array:
        relationship_ratio = np.where(
            self._degree, self._pairs.data / self._mean_relationship[self._degree], 1
        )
        return (by_degree[self._degree] * relationship_ratio).clip(0, _MAX_CORRELATION)

    def _build_symmetric_matrix(self, values: Array) -> sparse.csr_array:
        upper = sparse.coo_array((values.astype(np.float32), self._pairs.coords), self._pairs.shape)
        return (upper + upper.T).tocsr()

    def correlation(self, by_degree: Array) -> sparse.csr_array:
        """Return the liability correlation matrix, without the diagonal, for the estimates `by_degree`."""
        return self._build_symmetric_matrix(self._compute_pair_correlations(by_degree))

    def covariance(self, by_degree: Array) -> sparse.csr_array:
        """Return the score covariance matrix, without the diagonal, for the correlations `by_degree`."""
        rho = self._compute_pair_correlations(by_degree)
        total = np.zeros(len(rho))
        for term in self.hermite.T[::-1]:
            total = (total + self._multiply_pairs(term)) * rho
        return self._build_symmetric_matrix(total)
