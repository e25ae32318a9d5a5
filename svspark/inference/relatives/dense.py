"""The dense mixed model's estimate and test of each variant, on the working residuals of any null fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svspark.arrays import Array, Batch
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.relatives.projections import WeightedDesign, build_projection, estimate_variance_ratio
from svspark.inference.relatives.scores import PossibleScores
from svspark.inference.tails.saddlepoint import ScoreDistributions, compute_mid_p
from svspark.population_structure.components import Floats
from svspark.population_structure.relationship import Relationship

_GENOTYPES_PER_BATCH = 1 << 22
_MIN_WEIGHT = 1e-6  # of the mean
_SATURATED_HERITABILITY = 0.9
_MIN_TILT = 0.1  # the least factor by which relatives' outcomes change an outcome's probability


@dataclass
class OneStepEstimates(Batch):
    """Each variant's estimate after one scoring step from the null fit."""

    beta: Array
    se: Array
    independent_beta: Array  # the same for independent samples
    independent_se: Array

    @property
    def z(self) -> Array:
        return self.beta / self.se

    def rescale(self, full_beta: Array, full_se: Array) -> tuple[Array, Array]:
        """Return `beta` and `se` without the bias of one step, given the full fit of independent samples.

        That fit shows the bias at its own effect, which is scaled by the ratio of the two effects.
        """
        ratios = np.array([full_beta / self.independent_beta, full_se / self.independent_se])
        is_usable = (np.abs(self.independent_beta) > self.independent_se) & (ratios > 0).all(0)
        fraction = (self.beta / self.independent_beta).clip(0, 1)
        factors = np.where(is_usable & np.isfinite(ratios).all(0), ratios**fraction, 1)
        return self.beta * factors[0], self.se * factors[1]


def iter_genotypes(predictors: CentredGenotypes) -> Iterator[tuple[slice, Floats]]:
    """Yield batches of the centred genotypes of the analysed samples, with 0 for a missing call."""
    step = max(_GENOTYPES_PER_BATCH // predictors.samples.n_genotyped, 1)
    for start in range(0, len(predictors), step):
        rows = slice(start, start + step)
        values = predictors.genotypes.take(rows).values().astype(np.float32).take(predictors.samples.rows, 1)
        values -= predictors.mean[rows, None].astype(np.float32)
        values[np.isnan(values)] = 0
        yield rows, values


class DenseMixedModel:
    """One score's mixed model, whose relationship matrix leaves out one chromosome."""

    def __init__(
        self, relationship: Relationship, chrom: str, design: Array, scores: Array, information: Array,
        estimates: list[float], is_normal: bool = False, possible: PossibleScores | None = None,
    ) -> None:  # fmt: skip
        """`scores` and `information` are each sample's, and `estimates` caches the fit for other chromosomes.

        `is_normal` says that the scores are least-squares residuals. `possible` has a discrete trait's.
        """
        self._mean_information = information.mean()
        self._weights = (information / self._mean_information).clip(_MIN_WEIGHT)
        self._scores = scores
        self._possible = possible
        self._is_normal = is_normal
        self._design = WeightedDesign.from_design(design, self._weights)
        if not estimates:
            # Only normal scores are weighted here. One improbable outcome would otherwise decide γ, and
            # a sampling weight is no score's variance.
            reml_design = (
                self._design if is_normal else WeightedDesign.from_design(design, np.ones(len(scores)))
            )
            estimates.append(
                estimate_variance_ratio(relationship, reml_design, scores / reml_design.root_weights)
            )
        self.heritability = estimates[0] / (1 + estimates[0])  # of the working residuals
        self.projection = build_projection(relationship, chrom, self._design, estimates)

    @property
    def degrees_of_freedom(self) -> int:
        return self._design.degrees_of_freedom

    @cached_property
    def _mixed_scores(self) -> Array:
        return self.projection.multiply(self._scores / self._weights)

    @cached_property
    def _predicted_scores(self) -> Array:
        """Return the best linear prediction of each sample's score from all the other samples'."""
        return self._scores - self._weights * self._mixed_scores / self.projection.diagonal.clip(1e-12)

    @cached_property
    def _conditional_cells(self) -> tuple[Array, Array]:
        """Return a discrete trait's probabilities and centred scores, given the other samples' outcomes."""
        assert self._possible is not None
        score = self._possible.score
        slope = self._predicted_scores / (self._possible.moment(2) + 1e-300)
        probability = self._possible.probability * (1 + score * slope[:, None]).clip(_MIN_TILT)
        probability /= probability.sum(1, keepdims=True)
        return probability, score - (probability * score).sum(1, keepdims=True)

    @cached_property
    def _conditional_weights(self) -> Array:
        """Return the scores' variances given the other samples' outcomes, with a mean of 1.

        A skewed score, as of a rare disease, varies more in a family with many cases than the null fit says.
        """
        if self._possible:
            probability, score = self._conditional_cells
            variances = (probability * score**2).sum(1)
        else:
            squares = self._scores**2
            skew = 0 if self._is_normal else (squares @ self._scores) / squares.sum() / squares.mean()
            variances = np.maximum(self._weights + skew * self._predicted_scores, _MIN_TILT * self._weights)
        return variances / variances.mean()

    @cached_property
    def _dispersion(self) -> float:
        """Return the variance of a variant's score over its information."""
        pearson = float(self._mixed_scores @ (self._scores / self._weights))
        if self._is_normal:
            dispersion = pearson / self.degrees_of_freedom
        else:
            # Unlike the Pearson statistic, this divides by no weight, and so is stable for a rare outcome.
            dispersion = float(self._mixed_scores @ self._mixed_scores / self.projection.diagonal.sum())
        if self.heritability < _SATURATED_HERITABILITY:
            return dispersion
        # The residuals may have less noise than γ's upper bound implies, as when clones share one value. So
        # measure them along K, as which the genotypes covary: r′PKPr / tr(PK), with γ PKP = P − P².
        genetic_squares = pearson - self._mixed_scores**2 @ (1 / self._weights)
        genetic_df = self.degrees_of_freedom - self.projection.diagonal @ (1 / self._weights)
        return max(dispersion, float(genetic_squares / max(genetic_df, 1)))

    def estimate_effects(self, predictors: CentredGenotypes) -> OneStepEstimates:
        root_weights = self._design.root_weights
        basis = self._design.basis
        adjusted_scores = root_weights * self._design.project(self._scores / root_weights)
        linear = np.column_stack([self._mixed_scores, adjusted_scores, root_weights[:, None] * basis])
        quadratic = np.column_stack([self._weights, self._conditional_weights]).astype(np.float32)
        linear = linear.astype(np.float32)
        sums = np.empty((6, len(predictors)))
        for rows, genotypes in iter_genotypes(predictors):
            products = (genotypes @ linear).T
            sums[:3, rows] = products[0], products[1], (products[2:] ** 2).sum(0)
            sums[3:5, rows] = (genotypes**2 @ quadratic).T
            sums[5, rows] = self.projection.compute_information(genotypes)
        score, independent_score, explained, squares, conditional_squares, information = sums
        independent_information = squares - explained
        independent_dispersion = np.mean(self._scores**2)
        estimates = np.array(
            [
                score / information,
                np.sqrt(self._dispersion * conditional_squares / squares / information),
                independent_score / independent_information,
                np.sqrt(independent_dispersion / independent_information),
            ]
        )
        return OneStepEstimates(*estimates / self._mean_information)

    def compute_saddlepoint_log_p(self, predictors: CentredGenotypes, z: Array) -> Array:
        """Return the tail of `z`, if it is distributed as the variant's sum of the conditional scores."""
        assert self._possible is not None
        (probability, score), log_p = self._conditional_cells, np.empty(len(z))
        variances, (sample_count, outcome_count) = (probability * score**2).sum(1), score.shape
        for rows, genotypes in iter_genotypes(predictors):
            weights = genotypes - (genotypes @ variances / variances.sum())[:, None]
            weights *= (np.sign(z[rows]) / np.sqrt(weights**2 @ variances))[:, None]
            scores = weights[:, :, None] * score
            step = np.abs(weights) ** 3 @ self._possible.gap / (weights**2).sum(1)
            # Relatives' outcomes can take z beyond the largest score of the carriers alone.
            is_large = np.abs(weights) > np.abs(weights).max(1, keepdims=True) / 10
            deviates = np.minimum(np.abs(z[rows]), (scores.max(2) * is_large).sum(1))
            cells = ScoreDistributions(
                np.tile(probability, (len(weights), 1)),
                scores.reshape(-1, outcome_count),
                np.arange(len(weights) + 1) * sample_count,
            )
            log_p[rows], _ = compute_mid_p(deviates, step, np.zeros((len(weights), 1)), cells)
        return log_p
