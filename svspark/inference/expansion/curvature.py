"""Higher derivatives of the log-likelihood at the null fit, from which approximation errors are estimated."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from svspark.arrays import Array, Mask
from svspark.inference.null import NullFit
from svspark.inference.series.taylor import create_truncation, multiply_monomials
from svspark.inference.solvers.newton import dot, invert


class ShiftMeasures(NamedTuple):
    """Measures of a shift in the nuisance parameters, one per variant."""

    length: Array  # in standard errors
    cubic: Array  # the third-order terms, Σ|ℓ‴||Δu|³, which a quadratic drops
    drift: Array  # bound on the relative change in one predictor's information from the others' shifts


class Curvature:
    """Summaries of the third and fourth derivatives of the log-likelihood at the fit `null`."""

    def __init__(self, null: NullFit) -> None:
        self._layout = layout = null.layout
        estimated_count = sum(not predictor.known for predictor in null.model.linear_predictors)
        effect_count = len(layout.genetic)
        information = null.quadratic.information[0][np.ix_(layout.nuisance, layout.nuisance)]
        # (genetic effects, nuisance): the nuisance shift that equals a unit effect of a constant genotype.
        self.equivalent_shifts = (
            null.quadratic.information[0][np.ix_(layout.genetic, layout.nuisance)]
            @ invert(information[None])[0]
        )

        self._known_information = np.abs(null.quadratic.information[0].diagonal()[layout.known])

        # A triangular root gives a separate coordinate to a rare category, where ℓ‴ is largest.
        values, vectors = np.linalg.eigh(information)
        self._root = np.linalg.qr(np.sqrt(np.abs(values).clip(1e-14 * values.max()))[:, None] * vectors.T)[1]
        unit_shifts = np.zeros((layout.size, len(information)))
        unit_shifts[layout.nuisance] = solve_triangular(self._root, np.eye(len(information)))

        second = np.full(estimated_count, 1e-300)
        third = np.zeros(estimated_count)
        mixed = np.zeros((estimated_count, estimated_count))
        self._cubes = np.zeros(len(information))
        slopes = np.zeros((effect_count, 1, layout.size))
        all_predictors = range(len(layout.widths))
        truncation = create_truncation(
            m
            for a in range(estimated_count)
            for c in all_predictors
            for m in [(a,) * 4, multiply_monomials((a, a), (c,))]
        )
        for sample_slice, loglik in null.likelihood.iter_logliks(null.params, truncation):
            for a, c in product(range(effect_count), all_predictors):
                sample_slice.add_gradient(layout, c, 2 * loglik[multiply_monomials((a, a), (c,))], slopes[a])
            for a in range(estimated_count):
                # ℓ‴ vanishes at a point of symmetry, so a term in the fourth derivative is added.
                abs_third = sample_slice.broadcast_to_entries(
                    6 * np.abs(loglik[a, a, a]) + 3 * np.abs(loglik[a, a] * loglik[a, a, a, a]) ** 0.5
                )
                second[a] += sample_slice.broadcast_to_entries(2 * np.abs(loglik[a, a])).sum()
                third[a] += abs_third.sum()
                mixed[a] += [
                    (c != a)
                    * 2
                    * sample_slice.broadcast_to_entries(loglik[multiply_monomials((a, a), (c,))]).sum()
                    for c in range(estimated_count)
                ]
                shifts = (
                    unit_shifts[layout.slices[a]].T
                    @ sample_slice.design[slice(*layout.design_rows[a]), sample_slice.span]
                )
                self._cubes += np.abs(shifts * shifts * shifts) @ abs_third
        # Shifts of the genetic predictors are covered by their third derivatives.
        self._drifts = np.abs(mixed / second[:, None]).max(0) * (np.arange(estimated_count) >= effect_count)
        # The maximum change in any sample's linear predictor for a unit shift of its parameters.
        self._leverages = np.sqrt(
            [(null.design[:width] ** 2).sum(0).max() for width in layout.widths[:estimated_count]]
        )
        self._max_leverage = self._leverages[effect_count:].max(initial=1)
        self._limits = np.array(
            [predictor.limit for predictor in null.model.linear_predictors[:estimated_count]]
        )
        self.curvature_ratio = (third / second)[:effect_count]  # |ℓ‴| / |ℓ″| of each genetic predictor
        # (genetic effects, parameters): the relative change in a typical genotype's information.
        self.information_slopes = slopes[:, 0] / second[:effect_count, None]
        self.mean_third = third[:effect_count] / null.n_samples

        # For the samples' scores on the tested predictor: Σ|third cumulant| / Σ variance, and Σ variance.
        skew = 0.0
        self.score_variance = 1e-300
        slices = (
            null.likelihood.iter_linear_predictors(null.params, create_truncation([(0,)]))
            if null.model.has_enumerable_outcomes
            else ()
        )
        for sample_slice, linear_predictors in slices:
            outcome_scores = [
                (np.exp(log_probability.value), log_probability[0,])
                for log_probability in null.model.compute_outcome_log_probabilities(
                    linear_predictors, sample_slice.outcome_rows
                )
            ]
            self.score_variance += sample_slice.broadcast_to_entries(
                sum(p * s * s for p, s in outcome_scores)
            ).sum()
            skew += sample_slice.broadcast_to_entries(
                np.abs(sum(p * s * s * s for p, s in outcome_scores))
            ).sum()
        self.score_skew = skew / self.score_variance

    def _compute_squares(self, nuisance_shift: Array) -> Array:
        """Return the squared coordinates of `nuisance_shift`, in standard errors."""
        return (nuisance_shift @ self._root.T) ** 2

    def compute_length(self, nuisance_shift: Array) -> Array:
        """Return the length of `nuisance_shift` (variants, nuisance parameters), in standard errors."""
        return np.sqrt(self._compute_squares(nuisance_shift).sum(1))

    def compute_distance(self, shift: Array) -> Array:
        """Return the length of `shift` (variants, parameters) in standard errors, ignoring θ."""
        known_squares = shift[:, self._layout.known] ** 2 @ self._known_information
        return np.sqrt(self._compute_squares(shift[:, self._layout.nuisance]).sum(1) + known_squares)

    def _compute_predictor_norms(self, nuisance_shift: Array) -> Array:
        """Return the (variants, estimated predictors) norms of each predictor's part of `nuisance_shift`."""
        membership = np.repeat(np.eye(len(self._limits)), self._layout.widths[: len(self._limits)], 0)
        return np.sqrt(nuisance_shift**2 @ membership)

    def is_out_of_range(self, nuisance_shift: Array) -> Mask:
        """Return a mask of the variants whose `nuisance_shift` may put a sample outside the series' range."""
        return (self._compute_predictor_norms(nuisance_shift) * self._leverages > self._limits / 6).any(1)

    def measure_shift(self, nuisance_shift: Array) -> ShiftMeasures:
        """Return the length, cubic term and drift of `nuisance_shift` (variants, nuisance parameters)."""
        squares = self._compute_squares(nuisance_shift)
        drift = self._compute_predictor_norms(nuisance_shift) @ self._drifts
        return ShiftMeasures(
            np.sqrt(squares.sum(1)),
            dot(squares, self._cubes ** (2 / 3)) ** 1.5 + drift * squares.sum(1),
            drift * self._max_leverage,
        )
