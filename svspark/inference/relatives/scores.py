"""Each sample's efficient score at the null fit: its observed value and its distribution."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from svspark.arrays import Array, Batch
from svspark.inference.likelihood import compute_lattice_gap
from svspark.inference.null import NullFit
from svspark.inference.solvers.newton import invert

_HERMITE_TERMS = 40  # enough for a 1% trait whose correlation is 0.9


class ObservedScores(NamedTuple):
    values: Array  # (genetic effects, samples)
    information: Array  # (samples,), for the first effect

    def inflation(self, relatives: sparse.csr_array) -> Array:
        """Return each effect's variance factor s′Rs / s′s for a common variant, with R = I + `relatives`."""
        products = np.einsum("an,na->a", self.values, relatives @ self.values.T)
        # Duplicates with opposite outcomes could reduce the factor to 0.
        return (1 + products / np.einsum("an,an->a", self.values, self.values)).clip(0.02)


def _compute_efficient_directions(null: NullFit) -> Array:
    """Return the weights of the genetic linear predictors in each effect's efficient score."""
    genetic = null.layout.genetic
    inverse = invert(null.quadratic.information[:, genetic][:, :, genetic])[0]
    return inverse / inverse.diagonal()[:, None]


def observed_scores(null: NullFit) -> ObservedScores:
    """Return each sample's efficient scores and information at the fit `null`."""
    directions = _compute_efficient_directions(null)
    slopes = []
    information = []
    pairs = list(combinations_with_replacement(range(len(directions)), 2))
    direction = directions[0]
    for sample_slice, loglik in null.likelihood.iter_logliks(null.params, null.likelihood.get_truncation(2)):
        slopes.append([sample_slice.broadcast_to_entries(loglik[a,]) for a in range(len(directions))])
        information.append(
            sample_slice.broadcast_to_entries(
                sum(-2 * loglik[a, b] * direction[a] * direction[b] for a, b in pairs)
            )
        )
    return ObservedScores(directions @ np.hstack(slopes), np.concatenate(information).clip(0))


@dataclass
class PossibleScores(Batch):
    """The distribution of each sample's score, as a rising step function of a standard normal liability."""

    probability: Array  # (samples, outcomes)
    score: Array  # (samples, outcomes), ascending
    gap: Array  # between the scores of neighbouring levels

    @classmethod
    def from_null_fit(cls, null: NullFit) -> PossibleScores:
        """Enumerate each sample's outcome probabilities and first-effect scores at the fit `null`."""
        direction = _compute_efficient_directions(null)[0]
        probabilities = []
        scores = []
        gaps = []
        for sample_slice, linear_predictors in null.likelihood.iter_linear_predictors(
            null.params, null.likelihood.get_truncation(1)
        ):
            log_probabilities = null.model.compute_outcome_log_probabilities(
                linear_predictors, sample_slice.outcome_rows
            )
            probabilities.append(
                [
                    sample_slice.broadcast_to_entries(np.exp(log_probability.value))
                    for log_probability in log_probabilities
                ]
            )
            scores.append(
                [
                    sample_slice.broadcast_to_entries(
                        sum(weight * log_probability[a,] for a, weight in enumerate(direction))
                    )
                    for log_probability in log_probabilities
                ]
            )
            gaps.append(
                sample_slice.broadcast_to_entries(compute_lattice_gap(log_probabilities, null.model.levels))
            )
        order = np.hstack(scores).T.argsort(1)
        probability, score = (np.take_along_axis(np.hstack(x).T, order, 1) for x in (probabilities, scores))
        return cls(probability, score, np.concatenate(gaps))

    def moment(self, power: int) -> Array:
        return (self.probability * self.score**power).sum(1)

    @property
    def thresholds(self) -> Array:
        """Return the liabilities at which the score steps up."""
        return ndtri(self.probability.cumsum(1)[:, :-1].clip(1e-15, 1 - 1e-15))

    def hermite(self) -> np.ndarray:
        """Return h, such that liabilities with correlation ρ give scores with covariance Σₖ hᵢₖ hⱼₖ ρᵏ⁺¹.

        This is Mehler's formula. h is (samples, terms).
        """
        x = self.thresholds
        terms = np.empty((_HERMITE_TERMS, len(self.gap)), np.float32)
        previous_term = 0 * x
        current_term = np.diff(self.score) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
        for k in range(_HERMITE_TERMS):
            terms[k] = current_term.sum(1) / np.sqrt(k + 1)
            previous_term, current_term = (
                current_term,
                (x * current_term - np.sqrt(k) * previous_term) / np.sqrt(k + 1),
            )
        return terms.T
