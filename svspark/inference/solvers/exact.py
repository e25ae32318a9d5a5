"""The likelihood evaluated sample by sample, and the fits and tests made from it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Batch, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import Likelihood, ParameterLayout, compute_lattice_gap
from svspark.inference.series.taylor import Coefficient, Series, Truncation, create_truncation, list_monomials
from svspark.inference.solvers.newton import (
    Maximum,
    Quadratic,
    dot,
    maximise,
    multiply_vectors,
    solve,
    take_first_step,
)
from svspark.inference.solvers.subsets import SampleSubsets, mirror_upper
from svspark.inference.tails import saddlepoint
from svspark.pvalues import z_to_log_p

DEFAULT_PRECISION = 2e-4  # convergence threshold on the Newton step, for the strictest tolerance
_NEGLIGIBLE_DECREMENT = 2e-6  # a Newton decrement that changes the likelihood-ratio z by at most 0.0015
_COARSE_NULL_PRECISION = 0.01


@dataclass
class NonCarrierQuadratic(Batch):
    """The log-likelihood of the samples that are not evaluated exactly, as a quadratic about `origin`."""

    origin: Array  # (variants, parameters)
    loglik: Quadratic
    expected: Array  # the expected information
    genotype: Array  # the centred genotype of nearly all of these samples
    sum_squares: Array  # of their centred genotypes


@dataclass
class Solution:
    """Estimates, with the quantities from which the error of the non-carrier quadratic is estimated."""

    fit: Estimates
    covariance: Array  # (variants, genetic effects, parameters)
    tilt: Array  # the parameter shift that corresponds to the saddlepoint, or 0 without one


@dataclass(frozen=True)
class ExactLikelihood:
    """The log-likelihoods of a batch of variants: exact for `samples`, plus any `non_carriers` quadratic."""

    model: Likelihood
    layout: ParameterLayout
    samples: SampleSubsets
    non_carriers: NonCarrierQuadratic | None = None

    def take(self, variants: NDArray[np.intp]) -> ExactLikelihood:
        """Return the likelihoods of `variants`, which are distinct and in ascending order."""
        if len(variants) == len(self.samples):
            return self
        non_carriers = None if self.non_carriers is None else self.non_carriers[variants]
        return replace(self, samples=self.samples.take(variants), non_carriers=non_carriers)

    def get_truncation(self, degree: int, include_known: bool = False) -> Truncation:
        """Return the truncation to `degree` in the estimated predictors, which is all that a fit needs.

        `include_known` adds the derivatives in the known predictors.
        """
        predictor_count = sum(
            include_known or not predictor.known for predictor in self.model.linear_predictors
        )
        return create_truncation(list_monomials(range(predictor_count), degree))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs (a, b) of linear predictors with a ≤ b."""
        return list(combinations_with_replacement(range(len(self.model.linear_predictors)), 2))

    def iter_linear_predictors(
        self, params: Array, truncation: Truncation
    ) -> Iterator[tuple[SampleSubsets, list[Series]]]:
        """Yield each slice of the samples, and its linear predictors at `params` to `truncation`."""
        for sample_slice in self.samples.iter_slices():
            yield sample_slice, self._create_variables(sample_slice, params, truncation)

    def _create_variables(
        self, sample_slice: SampleSubsets, params: Array, truncation: Truncation
    ) -> list[Series]:
        params = np.ascontiguousarray(params)
        predictor_count = len(self.model.linear_predictors)
        return [
            Series.variable(a, sample_slice.compute_linear_predictor(self.layout, a, params), truncation)
            for a in range(predictor_count)
        ]

    def iter_logliks(self, params: Array, truncation: Truncation) -> Iterator[tuple[SampleSubsets, Series]]:
        """Yield each slice of the samples, and its log-likelihoods at `params` to `truncation`."""
        for sample_slice, linear_predictors in self.iter_linear_predictors(params, truncation):
            yield sample_slice, self.model.loglik(linear_predictors, sample_slice.outcome_rows)

    def compute_quadratic(self, params: Array, degree: int = 2, include_known: bool = False) -> Quadratic:
        """Return the log-likelihood at `params` (variants, parameters), with derivatives up to `degree`.

        Derivatives in the known parameters are computed only if `include_known` is true.
        """
        total = Quadratic.zeros(*params.shape)
        if self.non_carriers is not None:
            total = self.non_carriers.loglik.shift_origin(params - self.non_carriers.origin)
            total.information = total.information.copy()
        for sample_slice, loglik in self.iter_logliks(params, self.get_truncation(degree, include_known)):
            total.value += sample_slice.sum_by_variant(loglik.value)
            for monomial, coefficient in loglik.terms.items():
                if len(monomial) == 1:
                    sample_slice.add_gradient(self.layout, monomial[0], coefficient, total.gradient)
                elif monomial:
                    a, b = monomial
                    sample_slice.add_information(
                        self.layout, a, b, coefficient * -(1 + (a == b)), total.information
                    )
        mirror_upper(total.information)
        return total

    def compute_expected_weights(
        self, sample_slice: SampleSubsets, params: Array
    ) -> dict[tuple[int, int], Coefficient]:
        """Return E[∂ₐℓ ∂ᵦℓ] at `params` for each entry of `sample_slice`, by pair (a, b) if it is nonzero."""
        linear_predictors = self._create_variables(sample_slice, params, self.get_truncation(1))
        weights = {}
        outcome_terms = [
            (np.exp(log_probability.value), log_probability.terms)
            for log_probability in self.model.compute_outcome_log_probabilities(
                linear_predictors, sample_slice.outcome_rows
            )
        ]
        for a, b in self.pairs:
            if products := [p * t[a,] * t[b,] for p, t in outcome_terms if (a,) in t and (b,) in t]:
                weights[a, b] = sum(products[1:], products[0])
        return weights

    def compute_expected_information(self, params: Array) -> Array:
        """Return the (variants, parameters, parameters) expected information at `params`."""
        total = np.zeros((*params.shape, self.layout.size))
        for sample_slice in self.samples.iter_slices():
            for (a, b), weights in self.compute_expected_weights(sample_slice, params).items():
                sample_slice.add_information(self.layout, a, b, weights, total)
        return (
            mirror_upper(total)
            if self.non_carriers is None
            else mirror_upper(total) + self.non_carriers.expected
        )

    def maximise(
        self, start: Array, free: Mask, bounds: Array | None, precision: Array | float = DEFAULT_PRECISION
    ) -> Maximum:
        """Maximise over the `free` parameters from `start`, within ±`bounds` and to `precision`."""

        def evaluate_objective(params: Array, variants: NDArray[np.intp]) -> Quadratic:
            return self.take(variants).compute_quadratic(params)

        return maximise(
            evaluate_objective,
            start,
            free,
            self.layout.max_steps,
            bounds,
            precision,
            negligible_decrement=_NEGLIGIBLE_DECREMENT,
        )

    def build_solution(self, fit: Estimates, information: Array, tilt: Array) -> Solution:
        """Set `fit.variance` from the `information` at its maximum; return a Solution with `tilt`."""
        covariance = solve(information, self.layout.estimated, np.eye(self.layout.size)[self.layout.genetic])
        fit.variance = np.einsum("vaa->va", covariance[:, :, self.layout.genetic]).copy()
        return Solution(fit, covariance, tilt)

    def fit(self, start: Estimates, bounds: Array, last_step: float = DEFAULT_PRECISION) -> Solution:
        """Return the null and full maxima and the tests, within ±`bounds` and to the precision `last_step`.

        Where `start.null_error` is not NaN, the null fit and score test of `start` are reused.
        """
        layout = self.layout
        fit = deepcopy(start)
        tilt = np.zeros_like(start.params)
        # A short step implies convergence only if the likelihood is nearly quadratic (the start is accurate
        # or the non-carriers are a quadratic) and the weight is not concentrated in a few samples.
        is_accurate_start = start.error < 0.1
        precision = np.where(
            (is_accurate_start | (self.non_carriers is not None)) & (self.model.error_multiplier == 1),
            last_step,
            DEFAULT_PRECISION,
        )
        fit.error[:] = 0
        initial_params = np.where(start.params[:, :1] != 0, start.params, start.null_params)
        rows = np.flatnonzero(np.isnan(start.null_error))
        if len(rows):
            # No variance uses the null fit's information, so its error is second order in the step.
            is_coarse = (precision[rows] > DEFAULT_PRECISION) & (self.non_carriers is not None)
            unfitted = self.take(rows)
            steps = np.where(is_coarse, _COARSE_NULL_PRECISION, precision[rows])
            null = unfitted.maximise(fit.null_params[rows], layout.untested, bounds[rows], steps)
            fit[rows], tilt[rows] = unfitted._test_null(fit[rows], null)
            one_step_params = take_first_step(
                null.params, null.quadratic, layout.estimated, layout.max_steps, bounds[rows]
            )
            initial_params[rows] = np.where(
                is_accurate_start[rows, None], initial_params[rows], one_step_params
            )
        # The observed information is from before the last step, and its error is multiplied by z.
        z = np.sqrt(2 * np.nan_to_num(start.log_likelihood_ratio)) * (self.model.information == "observed")
        full = self.maximise(initial_params, layout.estimated, bounds, precision / (z / 5).clip(1, 10))
        rows = np.flatnonzero(~full.converged | (full.quadratic.value < fit.null_loglik - 1e-4))
        if len(rows):
            full[rows] = self.take(rows).maximise(fit.null_params[rows], layout.estimated, bounds[rows])
        fit.params = full.params
        fit.log_likelihood_ratio = np.maximum(full.quadratic.value - fit.null_loglik, 0)
        fit.error[~full.converged] = np.nan
        uses_expected = self.model.information == "expected"
        return self.build_solution(
            fit,
            self.compute_expected_information(full.params) if uses_expected else full.quadratic.information,
            tilt,
        )

    def _test_null(self, fit: Estimates, null: Maximum) -> tuple[Estimates, Array]:
        """Write the maximum `null` and its score test into `fit`, and return that with the tilt."""
        tilt = np.zeros_like(fit.params)
        fit.null_params = null.params
        fit.null_loglik = null.quadratic.value
        fit.tail_error[:] = 0
        fit.error[~null.converged] = np.nan
        # Prefer the inflation computed at the trait's null fit: here another effect may have diverged.
        rows = ~(np.abs(fit.inflation) < 1e4)
        information = null.quadratic.information[rows]
        variance = solve(information, self.layout.estimated, np.eye(1, self.layout.size))[:, 0, 0]
        fit.inflation[rows] = variance * information[:, 0, 0]
        if self.model.has_enumerable_outcomes:
            fit.score, fit.score_log_p, tilt = self._compute_score_test(null)
        return fit, tilt

    def _compute_score_test(self, null: Maximum) -> tuple[Array, Array, Array]:
        """Return z, log p and the saddlepoint's parameter shift for the score test at the maximum `null`."""
        information = self.compute_expected_information(null.params)
        direction = -solve(information, self.layout.untested, information[:, :1])[:, 0]
        direction[:, 0] = 1  # the efficient score's direction, scaled below to variance 1
        direction /= np.sqrt(dot(direction, information[:, 0]))[:, None]
        z = dot(direction, null.quadratic.gradient)
        log_p = z_to_log_p(z)
        t = np.zeros(len(z))
        tail_rows = np.flatnonzero(np.abs(z) >= saddlepoint.MIN_SADDLEPOINT_Z)
        if len(tail_rows):
            signed_direction = direction[tail_rows] * np.sign(z[tail_rows, None])
            log_p[tail_rows], t[tail_rows] = self.take(tail_rows)._compute_saddlepoint_tail(
                null.params[tail_rows], signed_direction, np.abs(z[tail_rows])
            )
        return z, log_p, direction * t[:, None]

    def _compute_saddlepoint_tail(self, params: Array, direction: Array, z: Array) -> tuple[Array, Array]:
        """Return the mid-p log p and the saddlepoint for the score `z` along `direction`, at `params`."""
        probabilities = []
        scores = []
        gaps = np.zeros(len(z))
        squares = np.zeros(len(z))
        cumulants = np.zeros((len(z), 3))
        for sample_slice, linear_predictors in self.iter_linear_predictors(params, self.get_truncation(1)):
            log_probabilities = self.model.compute_outcome_log_probabilities(
                linear_predictors, sample_slice.outcome_rows
            )
            predictor_shifts = [
                sample_slice.compute_linear_predictor(self.layout, a, direction)
                for a in range(len(linear_predictors))
            ]
            probabilities.append(
                np.column_stack(
                    [
                        sample_slice.broadcast_to_entries(np.exp(log_probability.value))
                        for log_probability in log_probabilities
                    ]
                )
            )
            scores.append(
                np.column_stack(
                    [
                        sum(log_probability[a,] * u for a, u in enumerate(predictor_shifts))
                        for log_probability in log_probabilities
                    ]
                )
            )
            abs_genotype = np.abs(sample_slice.design[0, sample_slice.span])
            gaps += sample_slice.sum_by_variant(
                compute_lattice_gap(log_probabilities, self.model.levels)
                * abs_genotype
                * abs_genotype
                * abs_genotype
            )
            squares += sample_slice.sum_by_variant(abs_genotype * abs_genotype)
        if self.non_carriers is not None:  # a sum of many small terms, so nearly normal
            cumulants[:, 2] = dot(direction, multiply_vectors(self.non_carriers.expected, direction)).clip(0)
            squares += self.non_carriers.sum_squares
        outcomes = saddlepoint.ScoreDistributions(
            np.vstack(probabilities), np.vstack(scores), self.samples.offsets
        )
        return saddlepoint.compute_mid_p(z, gaps / squares * np.abs(direction[:, 0]), cumulants, outcomes)
