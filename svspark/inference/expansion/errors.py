"""Estimated errors from the terms that an expansion omits. docs/expansion.md derives each one."""

from math import factorial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.inference.estimates import Estimates
from svspark.inference.expansion.curvature import Curvature
from svspark.inference.expansion.sums import INFORMATION_STEP, LOGLIK, OTHER_STEP, SCORE_STEP
from svspark.inference.series.polynomial import Polynomial
from svspark.inference.solvers.newton import Maximum, dot, invert, multiply_vectors

if TYPE_CHECKING:
    from svspark.inference.expansion.profile import Expansion

# Approximate convergence radius of log Φ and log expit, as a fraction of a predictor's limit.
CONVERGENCE_RADIUS = 0.2
ROUNDING_ERROR = 1e-6  # relative error of a float32 sum
# The algebra gives each term's form but not its size, so these factors are empirical.
DRIFT = 8.0
FIXED_NUISANCE_INFORMATION = 0.75
CUMULANTS_BY_PROJECTION = 3.0
CUMULANTS_BY_DIRECTION = 3.0
SHIFTED_INFORMATION = 3.0
SHIFTED_INTERCEPT = 0.3
MISSING_INFORMATION = 4.0
MISSING_SCORE = 0.2
MISSING_SECOND_ORDER = 0.4
KNOWN_PREDICTOR = 0.5


def _estimate_rounding_errors(expansion: Expansion, explained: Array) -> tuple[Array, Array]:
    """Return `expansion`'s rounding error in the score, in its SDs, and in the information, relatively.

    `explained` is each genotype's R² on the covariates. Neither result includes the variance inflation. The
    errors of quantized features are three standard deviations.
    """
    noise = 3 / np.sqrt(6) * expansion.is_quantized  # of one value, in quantization steps
    genetic_error = INFORMATION_STEP / np.sqrt(expansion.genotypes.n_carriers + 1)
    # The steps assume all samples' nuisance information; the called samples may have far less.
    variances = expansion.null.variances[expansion.layout.nuisance]
    variance_ratios = np.abs(np.einsum("vjj->vj", expansion.called_null.covariance)) / variances
    per_parameter_error = OTHER_STEP**2 * variance_ratios.mean(1) / expansion.null.n_samples
    cross_error = np.sqrt(explained * per_parameter_error) + len(variances) * per_parameter_error
    return noise * SCORE_STEP, ROUNDING_ERROR + np.where(
        expansion.is_quantized, noise * (genetic_error + cross_error), 0
    )


class ErrorEstimator:
    """Error estimates for one expansion: in standard errors for estimates, and in log p for tails."""

    def __init__(
        self, expansion: Expansion, curvature: Curvature, profile: Polynomial, shift: Polynomial
    ) -> None:
        """`profile` and `shift` are from `expansion.compute_profile`, and `curvature` is of the null fit."""
        self._expansion = expansion
        self._curvature = curvature
        self._shift = shift
        self._layout = expansion.layout
        self._max_abs_genotype = expansion.genotypes.reach
        unadjusted = np.array([expansion.sums[LOGLIK][a, a][:, 0] for a in range(expansion.effect_count)])
        adjusted = np.array([profile[a, a][:, 0] for a in range(expansion.effect_count)])
        # The genotype's R² on the covariates.
        self.explained = np.abs(1 - adjusted / unadjusted).max(0).clip(0, 1)
        self._information = 2 * np.abs(unadjusted)
        self._measure_missing_calls()

    def _compute_information_changes(self, shift: Array, local_change: Array) -> Array:
        """Return the (variants, effects) relative change in each effect's information caused by `shift`.

        `local_change` is the relative change in the weights of the most affected samples. The three terms are
        the change for a typical genotype, that from the carriers' covariates, and random variation.
        """
        expansion = self._expansion
        curvature = self._curvature
        cross_information = expansion.slope.coefficients[:, 1 : 1 + expansion.effect_count]
        by_covariates = (
            np.abs(multiply_vectors(cross_information, shift[:, self._layout.non_genetic]))
            / self._information.T
            * curvature.curvature_ratio
        )
        by_chance = local_change * self._max_abs_genotype / np.sqrt(expansion.genotypes.sum_squares)
        return np.abs(shift @ curvature.information_slopes.T) + by_covariates + by_chance[:, None]

    def _measure_missing_calls(self) -> None:
        """Compute the errors caused by the distance from the expansion point to the called samples' null."""
        expansion = self._expansion
        curvature = self._curvature
        layout = self._layout
        self._one_step_params = expansion.called_null.compute_one_step_params(expansion.null)
        shift = self._one_step_params - expansion.null.params
        length, self._missing_cubic, _ = curvature.measure_shift(shift[:, layout.nuisance])
        known_shift = np.abs(shift[:, layout.known]).sum(1)
        local_change = self._missing_cubic / (length**2 + 1e-300) + KNOWN_PREDICTOR * known_shift
        length = curvature.compute_distance(shift)  # includes the known predictors
        changes = self._compute_information_changes(shift, local_change)
        self._carriers_change = changes.max(1)
        is_modelled = expansion.order.cross_degree > 1  # to first order, by the terms in θ²δ
        change = (
            MISSING_SECOND_ORDER * local_change**2
            if is_modelled
            else np.maximum(MISSING_INFORMATION * changes[:, 0], self._carriers_change)
        )
        # In the nuisance information.
        nuisance_change = local_change + expansion.called_null.information_error
        self._missing_information = change + self.explained * nuisance_change
        step_error = MISSING_SCORE * local_change + expansion.called_null.information_error  # relative, in δ₀
        self._missing_score = step_error * length * np.sqrt(self.explained)
        self._missing_cubic = (
            self._missing_cubic / 6 + expansion.called_null.information_error * length**2 / 2
        )

    def _compute_weight_change(self, theta: Array) -> Array:
        """Return the relative change in a carrier's weight caused by the genetic effects `theta`."""
        return np.abs(theta) @ self._curvature.curvature_ratio * self._max_abs_genotype

    def estimate_fit_errors(self, fit: Estimates, full: Maximum, null: Maximum) -> tuple[Array, Array]:
        """Return `fit.error` and `fit.null_error`, given the profile's maxima `full` and `null`.

        The first is the error of both maxima together, and the second that of `null` with an exact full fit.
        """
        z = np.sqrt(2 * fit.log_likelihood_ratio)
        score_error, information_error = _estimate_rounding_errors(self._expansion, self.explained)
        inflation = np.abs(fit.inflation)
        rounding = score_error * np.sqrt(inflation) + information_error * inflation * (1 + z)
        (terms, error, distance), (null_terms, null_error, null_distance) = (
            self._estimate_omitted_terms(best, params)
            for best, params in ((full, fit.params), (null, fit.null_params))
        )
        error[~full.converged] = null_error[~null.converged] = np.nan
        null_error += self._missing_information * np.abs(np.nan_to_num(z)) / 2
        # Near the null, the error in the standard error is the larger; it counts double, as in the contract.
        error += terms / distance * 2 / np.minimum(distance, 2)
        joint_error = np.maximum(error, null_error + null_terms / np.maximum(distance, null_distance))
        # With an exact full maximum, the null's error does not cancel from the likelihood ratio.
        null_only_error = null_error + (null_terms + self._missing_cubic) / z
        return np.hypot(joint_error, rounding), np.hypot(null_only_error, rounding)  # rounding is independent

    def _estimate_omitted_terms(self, best: Maximum, params: Array) -> tuple[Array, Array, Array]:
        """Estimate the terms that the expansion omits at the maximum `best`, whose parameters are `params`.

        Returns their size in the log-likelihood, the error from the other omissions, and the distance of the
        fit from the null in standard errors.
        """
        expansion = self._expansion
        curvature = self._curvature
        layout = self._layout
        theta = best.params
        order = expansion.order
        explained = self.explained
        weight_change = self._compute_weight_change(theta)
        distance = np.sqrt(np.abs(dot(theta, multiply_vectors(best.quadratic.information, theta)))) + 1e-9
        length, cubic, drift = curvature.measure_shift((params - self._one_step_params)[:, layout.nuisance])
        ratio = (np.abs(theta) / (CONVERGENCE_RADIUS * layout.limits[layout.genetic])).sum(
            1
        ) * self._max_abs_genotype

        def estimate_next_term(polynomial: Polynomial) -> Array:
            penultimate, last = polynomial.sum_highest_terms(theta)
            return np.maximum(penultimate * ratio, last) * ratio

        terms = estimate_next_term(expansion.sums[LOGLIK]) * (order.degree + 1) ** 2 / 2
        # Terms in δ: θδ² and δ³, θ²δ², and the first omitted term that is linear in δ.
        terms += cubic + weight_change * length**2 * explained + DRIFT * (drift * distance) ** 2
        # The odd and even terms of δ may cancel at θ, but then not at −θ, so both are measured.
        mirrored = curvature.compute_length(self._shift(-theta) - self._shift[()])
        terms += (weight_change / expansion.effect_count) ** order.cross_degree * (length**2 + mirrored**2)
        error = self._missing_score + self._missing_information * np.maximum(distance, 1)
        if order.cross_degree < 2:  # the nuisance's second-order shift is not modelled
            shift = params - self._one_step_params
            shift[:, layout.genetic] = 0
            changes = self._compute_information_changes(shift, cubic / (length**2 + 1e-300)).max(1)
            error += SHIFTED_INFORMATION * changes * np.maximum(distance, 2)
            # The intercept shifts by θ² to preserve the case count, which changes every sample's weight.
            relative_variance = (
                expansion.genotypes.sum_squares / expansion.genotypes.tally.called / self._max_abs_genotype**2
            )
            error += SHIFTED_INTERCEPT * weight_change**2 * relative_variance * np.maximum(distance, 2)
            error += distance**3 / expansion.null.n_samples * (1 + curvature.curvature_ratio.max())
        else:
            error += weight_change * self._carriers_change * np.maximum(distance, 1)  # θ³δ
        if weights := expansion.sums.get(("information", 0, 0)):
            error += estimate_next_term(weights) / weights[()][:, 0] * np.maximum(distance / 2, 1)
        if expansion.null.model.information == "expected":  # the nuisance block is fixed at the null fit's
            error += FIXED_NUISANCE_INFORMATION * weight_change * explained * (weight_change + explained)
        return terms / (1 - explained), error / (1 - explained), np.maximum(distance, length)

    def estimate_tail_error(
        self, rows: NDArray[np.intp], fit: Estimates, information: Array, cumulants: Array,
        variance_ratio: Array, t: Array, scale: Array,
    ) -> Array:  # fmt: skip
        """Return the error in the saddlepoint log p of the variants `rows` of `fit`.

        The other arguments have one entry per row: the genetic effects' expected `information`, the
        standardised `cumulants`, the `variance_ratio` that multiplied them, the saddlepoint `t`, and the
        `scale` 1 / SD of the score.
        """
        max_order = cumulants.shape[1] - 1
        terms = (
            np.abs(cumulants)
            * t[:, None] ** np.arange(max_order + 1)
            / [factorial(k) for k in range(max_order + 1)]
        )
        row = invert(information)[:, 0]
        scales = np.sqrt(np.einsum("vaa->va", information))
        # The cumulants are of a typical variant's efficient score, whose direction differs slightly.
        direction_error = (
            dot(np.abs(row / row[:, :1] - self._expansion.null.score_direction), scales) / scales[:, 0]
        )
        relative_error = (
            CUMULANTS_BY_PROJECTION * self.explained[rows] + CUMULANTS_BY_DIRECTION * direction_error
        )
        relative_error += np.abs(variance_ratio - 1) + self._carriers_change[rows]
        # Where the score is nearly symmetric, a shift changes its skew far more than its variance.
        relative_error += self._compute_weight_change(fit.null_params[:, self._layout.genetic])[rows] / 2
        skew = self._curvature.score_skew * self._max_abs_genotype[rows] * scale * t**3 / 6
        return terms[:, -2:].sum(1) * max_order / 2 + relative_error * np.maximum(skew, terms[:, 3:].sum(1))
