"""Firth's penalised likelihood, ℓ + ½ log det(expected information), for effects that diverge."""

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import compute_sample_information
from svspark.inference.solvers.exact import ExactLikelihood, Solution
from svspark.inference.solvers.newton import Quadratic, dot, invert_with_pivots, maximise


def compute_penalty(likelihood: ExactLikelihood, params: Array, free: Mask) -> Quadratic:
    """Return Firth's penalty on the `free` parameters of `likelihood`, at `params`.

    The gradient covers only the exactly evaluated samples, and the information is the expected one.
    """
    layout = likelihood.layout
    information = likelihood.compute_expected_information(params)
    covariance, pivots = invert_with_pivots(information, free)
    rows = np.ascontiguousarray(covariance.transpose(1, 0, 2))
    gradient = np.zeros_like(params)
    first_order = likelihood.get_truncation(1)
    estimated = [a for a, predictor in enumerate(likelihood.model.linear_predictors) if not predictor.known]
    for sample_slice, linear_predictors in likelihood.iter_linear_predictors(
        params, likelihood.get_truncation(2)
    ):
        log_probabilities = likelihood.model.compute_outcome_log_probabilities(
            linear_predictors, sample_slice.outcome_rows
        )
        slopes = dict.fromkeys(estimated, 0.0)
        for a, b in likelihood.pairs:
            if (
                b in estimated
                and (weight := compute_sample_information(log_probabilities, a, b, first_order)).terms
            ):
                columns = zip(
                    sample_slice.design[slice(*layout.design_rows[b]), sample_slice.span],
                    rows[layout.slices[b]],
                )
                leverage = sum(
                    column * sample_slice.compute_linear_predictor(layout, a, row) for column, row in columns
                )
                for c in estimated:
                    slopes[c] = slopes[c] + leverage * weight[c,] * (0.5 if a == b else 1.0)
        for c, slope in slopes.items():
            sample_slice.add_gradient(layout, c, slope, gradient)
    return Quadratic(np.log(pivots).sum(1) / 2, gradient, information)


def fit_penalised(likelihood: ExactLikelihood, start: Estimates, null_gradient: Array) -> Solution:
    """Maximise the penalised `likelihood` by Fisher scoring, from `start`.

    The non-carriers' part of the penalty is linear. Its gradient is `null_gradient`, that of the null fit at
    genotype 1, scaled by their genotype.
    """
    layout = likelihood.layout

    def evaluate_objective(params: Array, variants: NDArray[np.intp]) -> Quadratic:
        selected = likelihood.take(variants)
        loglik = selected.compute_quadratic(params, degree=1)
        total = compute_penalty(selected, params, layout.estimated)
        total.value += loglik.value
        total.gradient += loglik.gradient
        if selected.non_carriers is not None:
            gradient = np.tile(null_gradient, (len(params), 1))
            gradient[:, layout.genetic] *= selected.non_carriers.genotype[:, None]
            total.value += dot(params, gradient)
            total.gradient += gradient
        return total

    # With discretised continuous outcomes, the penalty's value has a small error; its gradient has none.
    best = maximise(
        evaluate_objective,
        start.params,
        layout.estimated,
        layout.limits / 12,
        None,
        1e-3,
        200,
        value_tolerance=1e-3,
    )
    estimates = Estimates.create_pending(best.params, len(layout.genetic))
    estimates.error = np.where(best.converged, 0, np.nan)
    estimates.tail_error = np.zeros(len(best.params))
    return likelihood.build_solution(estimates, best.quadratic.information, np.zeros_like(best.params))
