"""Inflation of each variant's test statistics by related samples.

All common variants use one genome-wide factor. A rare variant's factor depends on the relatedness of its
carriers, and is computed only if its |z| reaches the saddlepoint threshold.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from svspark.arrays import Array, Batch, split_by_cost
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.null import NullFit
from svspark.inference.relatives.carriers import tail_factor
from svspark.inference.relatives.correlation import RelatedPairs
from svspark.inference.relatives.scores import PossibleScores, observed_scores
from svspark.inference.tails.saddlepoint import MIN_SADDLEPOINT_Z

_MAX_RARE_CARRIER_FRACTION = 0.2  # of the samples; a variant with more carriers is common
_MAX_RARE_CARRIERS = 400  # for a skewed trait, raised until about 100 are expected in the rare outcome
_MAX_BATCH_CARRIERS = 20_000


@dataclass
class Inflation(Batch):
    variance: Array  # inflation of the score variance
    tail: Array  # inflation of the squared normal deviate of the p-value


class Relatives:
    """The sparse relatedness correction for one null fit."""

    def __init__(
        self, null: NullFit, relationship: sparse.csr_array, residual_covariance: sparse.csr_array | None
    ) -> None:
        self._null = null
        self.relationship = relationship
        self._residual_covariance = residual_covariance

    def common(self, null: NullFit) -> Array:
        """Return each genetic effect's inflation for common variants under `null`, a fit of these samples."""
        if "inflation" not in null.null_fit_cache:
            null.null_fit_cache["inflation"] = observed_scores(null).inflation(self.relationship).tolist()
        return np.array(null.null_fit_cache["inflation"])

    @cached_property
    def _possible_scores(self) -> PossibleScores | None:
        return PossibleScores.from_null_fit(self._null) if self._null.model.has_enumerable_outcomes else None

    @cached_property
    def _variance(self) -> Array:
        return (
            self._possible_scores.moment(2)
            if self._possible_scores
            else observed_scores(self._null).information
        )

    @cached_property
    def _skew(self) -> Array:
        return (
            self._possible_scores.moment(3) / (self._variance + 1e-300)
            if self._possible_scores
            else 0 * self._variance
        )

    @cached_property
    def _max_rare_carriers(self) -> float:
        skewness = np.sum(self._skew**2 * self._variance) / self._variance.sum() / self._variance.mean()
        return float(
            min(_MAX_RARE_CARRIER_FRACTION * self._null.n_samples, _MAX_RARE_CARRIERS * max(skewness / 4, 1))
        )

    @cached_property
    def _dependence(self) -> tuple[sparse.csr_array | None, sparse.csr_array]:
        """Return the liabilities' correlations, if the scores are not normal, and the scores' covariance."""
        sd = np.sqrt(self._variance)
        if self._residual_covariance is not None:
            return None, (self._residual_covariance * sd * sd[:, None]).tocsr()
        pairs = RelatedPairs(
            self.relationship, self._possible_scores.hermite() if self._possible_scores else sd[:, None]
        )
        score = observed_scores(self._null).values[0]
        score *= np.sqrt(self._variance.sum() / (score @ score))
        # Underestimating the correlation raises type I error far more than overestimating it lowers power.
        upper_estimate = pairs.estimate(score, self._variance, self._skew, self.common(self._null)[0]).sum(0)
        covariance = (pairs.covariance(upper_estimate) + sparse.diags_array(self._variance)).tocsr()
        return self._possible_scores and pairs.correlation(upper_estimate), covariance

    @property
    def score_covariance(self) -> sparse.csr_array:
        return self._dependence[1]

    @cached_property
    def _covariance_row_sums(self) -> Array:
        return self.score_covariance.sum(1)

    def inflation(self, genotypes: CentredGenotypes, z: Array, is_typical: bool) -> Inflation:
        """Return each variant's inflation, given its statistic `z` under independent samples.

        If `is_typical` is false, common variants also use their carriers; see `VariantTester.test`.
        """
        common = self.common(self._null)[0]
        # A related pair contributes only if both samples are called.
        factor = 1 + (common - 1) * genotypes.tally.called / self._null.n_samples
        inflation = Inflation(factor, factor.copy())
        is_rare = genotypes.n_carriers <= self._max_rare_carriers
        rows = np.flatnonzero(
            (np.abs(z) >= MIN_SADDLEPOINT_Z * min(common, 1) ** 0.5) & (is_rare | (not is_typical))
        )
        for batch in split_by_cost(genotypes.n_carriers[rows], _MAX_BATCH_CARRIERS) if len(rows) else ():
            batch_rows = rows[batch]
            inflation[batch_rows] = self._compute_carrier_inflation(
                genotypes[batch_rows], z[batch_rows], is_rare[batch_rows]
            )
        return inflation

    def _compute_carrier_inflation(
        self, genotypes: CentredGenotypes, z: Array, is_rare: np.ndarray
    ) -> Inflation:
        (correlation, covariance) = self._dependence
        sample_count = self._null.n_samples
        carriers, _ = genotypes.carriers()
        counts = np.diff(carriers.offsets)
        alleles = carriers.genotype + np.repeat(genotypes.mean - genotypes.mode, counts)
        csr_indices = carriers.samples.astype(np.int32), carriers.offsets.astype(np.int32)
        deviations = sparse.csr_array((alleles, *csr_indices), (len(z), sample_count))  # from the mode
        mean = deviations.sum(1) / sample_count
        centred = sparse.csr_array((alleles - np.repeat(mean, counts), *csr_indices), deviations.shape)
        non_carrier_variance = mean**2 * (self._variance.sum() - (deviations != 0) @ self._variance)
        independent_variance = centred.power(2) @ self._variance + non_carrier_variance + 1e-300
        related_variance = (deviations @ covariance).multiply(deviations).sum(1)
        related_variance += mean * (
            mean * self._covariance_row_sums.sum() - 2 * (deviations @ self._covariance_row_sums)
        )
        variance = np.where(counts > 0, related_variance / independent_variance, 1).clip(0.02)
        inflation = Inflation(variance, variance.copy())
        is_rare = is_rare & (counts > 0)
        if self._possible_scores and correlation is not None and is_rare.any():
            carrier_variance = (centred @ covariance).multiply(centred).sum(1)
            remainders = (
                np.array(
                    [
                        non_carrier_variance,
                        (related_variance - carrier_variance).clip(non_carrier_variance / 10),
                    ]
                )
                / independent_variance
            )
            standardized = (centred / np.sqrt(independent_variance)[:, None]).tocsr()[is_rare]
            tail = tail_factor(
                z[is_rare], standardized, remainders[:, is_rare], self._possible_scores, correlation
            )
            inflation.tail[is_rare] = np.where(np.isfinite(tail) & (tail > 0), tail, variance[is_rare])
        return inflation
