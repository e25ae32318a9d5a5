"""The likelihood of rare variants: exact for the carriers, and quadratic for the non-carriers."""

from dataclasses import replace

import numpy as np

from svspark.arrays import Array, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.expansion.curvature import Curvature, ShiftMeasures
from svspark.inference.expansion.errors import KNOWN_PREDICTOR, ROUNDING_ERROR
from svspark.inference.expansion.profile import Expansion
from svspark.inference.solvers.exact import ExactLikelihood, NonCarrierQuadratic, Solution
from svspark.inference.solvers.newton import take_first_step

_MAX_START_ERROR = 0.3  # above this expansion error, one Newton step from the null fit is a better start
# Information added to a diverging effect: far above rounding error, far below any data's.
_DIVERGENCE_PENALTY = 1e-3


class CarrierLikelihood:
    """The carriers' exact likelihood, plus a quadratic for the non-carriers.

    That quadratic is the one of all called samples, from `expansion`, minus the one of the carriers.
    """

    def __init__(self, expansion: Expansion, curvature: Curvature) -> None:
        self._null, self._genotypes = null, genotypes = expansion.null, expansion.genotypes
        self._curvature = curvature
        carrier_entries, self._non_carrier_cubes = genotypes.carriers()
        carriers = null.select_samples(*carrier_entries)
        origin = null.params.repeat(len(genotypes), 0)
        loglik, expected = expansion.compute_null_quadratic()
        self._null_quadratic = loglik
        self._known_params = np.broadcast_to(expansion.called_null.known_params, origin.shape)
        if null.model.has_enumerable_outcomes:
            expected -= carriers.compute_expected_information(origin)
        non_carrier_sum_squares = genotypes.sum_squares - carriers.samples.sum_by_variant(
            carrier_entries.genotype**2
        )
        non_carriers = NonCarrierQuadratic(
            origin,
            loglik - carriers.compute_quadratic(origin, include_known=True),
            expected,
            genotypes.mode - genotypes.mean,
            non_carrier_sum_squares,
        )
        self.likelihood: ExactLikelihood = replace(carriers, non_carriers=non_carriers)

    def fit(self, start: Estimates, bounds: Array, last_step: float) -> Solution:
        """Maximise within ±`bounds` to the precision `last_step`, replacing inaccurate values in `start`."""
        layout = self._null.layout
        known_params = self._known_params
        quadratic = self._null_quadratic.shift_origin(known_params - self._null.params)
        one_step_params = take_first_step(known_params, quadratic, layout.untested, layout.max_steps, bounds)
        is_poor_start = np.isnan(start.null_error) & ~(start.error < _MAX_START_ERROR)
        start.null_params[is_poor_start] = one_step_params[is_poor_start]
        if len(layout.genetic) > 1:
            self._penalise_diverging(start.null_params, is_poor_start, bounds)
        return self.likelihood.fit(start, bounds, last_step)

    def _penalise_diverging(self, params: Array, is_eligible: Mask, bounds: Array) -> None:
        """Start a diverging second effect at a saturating value, and add a quadratic penalty about it.

        This modifies the rows `is_eligible` of `params` and the non-carrier quadratic. Newton's method would
        need about twenty iterations to reach that value, and would then follow rounding error.
        """
        layout = self._null.layout
        genotypes = self._genotypes
        carriers = self.likelihood.samples
        means = np.array([carriers.sum_by_variant(row) for row in carriers.outcome]) / carriers.sizes
        diverges = self._null.model.is_saturated(means, self._known_params[:, layout.known].T)
        rows = np.flatnonzero(is_eligible & diverges & (genotypes.mode != 1) & ~genotypes.fractional)
        effect = layout.genetic[1]
        non_carriers = self.likelihood.non_carriers
        assert non_carriers is not None
        saturating_effect = np.minimum(layout.limits[effect] / 2, bounds[rows, effect]) * (
            genotypes.mode[rows] - 1
        )
        # Adjust the intercept so that the non-carriers' linear predictor is unchanged.
        params[rows, effect + 1] -= (saturating_effect - params[rows, effect]) * non_carriers.genotype[rows]
        params[rows, effect] = saturating_effect
        non_carriers.loglik.value[rows] -= _DIVERGENCE_PENALTY * saturating_effect**2 / 2
        non_carriers.loglik.gradient[rows, effect] += _DIVERGENCE_PENALTY * saturating_effect
        non_carriers.loglik.information[rows, effect, effect] += _DIVERGENCE_PENALTY

    def _measure_shift(self, shift: np.ndarray) -> ShiftMeasures:
        """Measure the effect on the non-carriers of `shift` (variants, parameters)."""
        layout = self._null.layout
        curvature = self._curvature
        theta = shift[:, layout.genetic]
        equivalent_shift = (
            (self._genotypes.mode - self._genotypes.mean)[:, None] * theta @ curvature.equivalent_shifts
        )
        measures = curvature.measure_shift(shift[:, layout.nuisance] + equivalent_shift)
        cubic = measures.cubic + self._non_carrier_cubes * (np.abs(theta) ** 3 @ curvature.mean_third)
        # The known predictors also shift if missingness depends on the outcome.
        shift = shift.copy()
        shift[:, layout.nuisance] += equivalent_shift
        length = curvature.compute_distance(shift)
        known_shift = np.abs(shift[:, layout.known]).sum(1)
        return measures._replace(length=length, cubic=cubic + KNOWN_PREDICTOR * known_shift * length**2)

    def add_errors(self, solution: Solution) -> None:
        """Add to `solution` the errors of the non-carriers' quadratic likelihood and normal score."""
        fit = solution.fit
        curvature = self._curvature
        # The non-carriers' error affects an estimate in proportion to their part of its variance.
        non_carrier_lengths = [
            self._measure_shift(row).length for row in solution.covariance.transpose(1, 0, 2)
        ]
        coupling = np.max(
            np.array(non_carrier_lengths)
            / np.sqrt(solution.covariance[:, :, self._null.layout.genetic].diagonal(0, 1, 2).T),
            0,
        )
        errors = []
        for params in fit.params, fit.null_params:
            shift = params - self._null.params
            measures = self._measure_shift(shift)
            length = measures.length + 1e-9
            # The gradient's error is ½ℓ‴Δu², and the information's ℓ‴Δu. Both get an empirical margin.
            error = measures.cubic / length * coupling * np.maximum(0.75, 2 * coupling / length)
            # The quadratic is flat along a parameter that diverged in the null fit; the likelihood is not.
            errors.append(
                np.where(curvature.is_out_of_range(shift[:, self._null.layout.nuisance]), np.inf, error)
            )
        fit.error += np.maximum(*errors) + ROUNDING_ERROR * np.nan_to_num(fit.inflation)
        if self._null.model.has_enumerable_outcomes:
            measures = self._measure_shift(solution.tilt)
            uniform_cubic = 3 * curvature.score_skew * measures.length**3 / curvature.score_variance**0.5
            fit.tail_error += np.maximum(measures.cubic, uniform_cubic) / 4
