"""Covariates whose hazard ratio changes over time, as when ancestries differ in their baseline hazard.

If the null model ignores them, a martingale residual's variance depends on the covariates and its tail is not
a Poisson count's, so variants whose frequency follows those covariates are miscalibrated. Their log hazard
ratio is therefore a polynomial in the normal score of the event time's rank, held constant within intervals.
That changes only each sample's cumulative hazard, and so adds no work for a variant.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from svspark.arrays import Array, Mask
from svspark.inference.solvers.newton import Quadratic, invert, maximise
from svspark.models.partial_likelihood import RiskSets, TimeEffects
from svspark.study.design import Design

_EDGE_QUANTILES = ndtr(np.linspace(-2.25, 2.25, 11))  # of the event times
_MIN_EVENTS = 50
_TESTED_DEGREE = 2
_FITTED_DEGREE = 3
_SELECTION_ALPHA = 0.01  # divided by the number of covariates, for the first that is selected
_MAX_SELECTED = 24
_MAX_PRODUCTS = 3
_MIN_VARIANCE_CHANGE = 0.05  # in the log, below which proportional hazards are kept
_GROUP_QUANTILES = (0.02, 0.1, 0.5, 0.9, 0.98)
_PSEUDO_EVENTS = 0.5  # ridge penalty, which keeps a category finite in an interval where it has no event


def _build_time_basis(event_times: Array) -> tuple[Array, Array]:
    """Return the intervals' edges, and (functions, intervals) polynomials, orthonormal over the events."""
    edges = np.unique(np.quantile(event_times, _EDGE_QUANTILES, method="inverted_cdf"))
    edges = edges[edges < event_times[-1]]
    fractions = np.bincount(np.searchsorted(edges, event_times)) / len(event_times)
    powers = np.vander(ndtri(fractions.cumsum() - fractions / 2), min(_FITTED_DEGREE, len(edges)) + 1, True)
    roots = np.sqrt(fractions)[:, None]
    orthonormal, triangle = np.linalg.qr(powers * roots)
    return edges, (orthonormal * np.sign(triangle.diagonal()) / roots).T


def _build_projection(information: Array, is_fitted: Mask) -> Array:
    """Return the matrix that turns a gradient into the efficient score, given the parameters `is_fitted`."""
    return np.eye(len(information)) - information @ invert(information[None], is_fitted)[0]


def _estimate_score_covariance(
    risk_sets: RiskSets, linear_predictor: Array, design: Array, edges: Array, time_basis: Array
) -> Array:
    """Return the covariance of the gradient of `RiskSets.expand_in_time` for the covariates `design[1:]`.

    It averages the model's and the empirical estimate, as either alone is too small in a rare category.
    """
    weights = risk_sets.weights
    risk = np.exp(linear_predictor)
    at_events = time_basis[:, np.searchsorted(edges, risk_sets.event_times)]
    observed = time_basis[:, np.searchsorted(edges, risk_sets.follow_up[1])] * risk_sets.event
    residuals = observed - risk * np.array(
        [risk_sets.compute_cumulative_hazard(linear_predictor, factors) for factors in at_events]
    )
    blocks = np.empty((len(time_basis), len(design)) * 2)
    for a, b in combinations_with_replacement(range(len(time_basis)), 2):
        expected = risk * risk_sets.compute_cumulative_hazard(linear_predictor, at_events[a] * at_events[b])
        products = weights**2 * (expected + residuals[a] * residuals[b]) / 2
        blocks[a, :, b] = blocks[b, :, a] = (design * products) @ design.T
    covariance = blocks.reshape(len(time_basis) * len(design), -1)
    # The baseline hazard absorbs the intercept's terms.
    is_intercept = np.arange(len(covariance)) % len(design) == 0
    projection = _build_projection(covariance, is_intercept)[~is_intercept]
    return projection @ covariance @ projection.T


def _get_loadings(design: Design) -> Array:
    """Return the matrix whose product with `design.basis[1:]` is the standardised covariates."""
    loadings = np.linalg.inv(design.transform_matrix)[1:, 1:]
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)


def _select_covariates(
    risk_sets: RiskSets, linear_predictor: Array, design: Design, edges: Array, time_basis: Array
) -> list[int]:
    """Return the rows of `_get_loadings` whose effect varies in time, by forward selection on score tests."""
    count = len(design.basis) - 1
    loadings = np.kron(np.eye(len(time_basis)), _get_loadings(design))
    expansion = risk_sets.expand_in_time(linear_predictor, design.basis[1:], edges, time_basis)
    gradient = loadings @ expansion.gradient[0]
    information = loadings @ expansion.information[0] @ loadings.T
    covariance = _estimate_score_covariance(risk_sets, linear_predictor, design.basis, edges, time_basis)
    covariance = loadings @ covariance @ loadings.T
    covariate_of = np.arange(len(gradient)) % count
    is_fitted = np.arange(len(gradient)) < count

    def compute_p(projection: Array) -> float:
        score = projection @ gradient
        variance = projection @ covariance @ projection.T
        return float(chdtrc(len(score), score @ np.linalg.pinv(variance, hermitian=True) @ score))

    selected: list[int] = []
    while len(selected) < min(count, _MAX_SELECTED):
        projection = _build_projection(information, is_fitted)
        candidates = [j for j in range(count) if j not in selected]
        p, best = min((compute_p(projection[~is_fitted & (covariate_of == j)]), j) for j in candidates)
        # The joint test finds a reference category that differs from all the others.
        if not min(p * (1 if selected else count), compute_p(projection[~is_fitted])) < _SELECTION_ALPHA:
            break
        selected.append(best)
        is_fitted |= covariate_of == best
    return selected


def _fit_coefficients(
    risk_sets: RiskSets, linear_predictor: Array, covariates: Array, edges: Array, time_basis: Array
) -> Array | None:
    """Return the (intervals, covariates) additions to the log hazard ratios, or None without convergence."""
    penalties = np.tile(_PSEUDO_EVENTS * np.abs(covariates).max(1) ** 2, len(time_basis))
    prior = Quadratic(np.zeros(1), np.zeros((1, len(penalties))), np.diag(penalties)[None])

    def to_intervals(params: Array) -> Array:
        return time_basis.T @ params.reshape(len(time_basis), -1)

    def evaluate(params: Array, _: object) -> Quadratic:
        varying = risk_sets.with_time_effects(TimeEffects(edges, to_intervals(params), covariates))
        return varying.expand_in_time(linear_predictor, covariates, edges, time_basis) + prior.shift_origin(
            params
        )

    best = maximise(evaluate, prior.gradient.copy(), np.ones(len(penalties), bool), 0.5, precision=1e-3)
    return to_intervals(best.params) if best.converged[0] else None


def _measure_variance_change(
    constant: RiskSets, varying: RiskSets, linear_predictor: Array, covariates: Array
) -> float:
    """Return the largest log change in the residuals' dispersion, over groups with like `covariates`."""
    hazards = np.exp(linear_predictor) * np.array(
        [
            constant.compute_cumulative_hazard(linear_predictor),
            varying.compute_cumulative_hazard(linear_predictor),
        ]
    )
    terms = constant.weights * np.vstack([(constant.event - hazards) ** 2, hazards])
    changes = [0.0]
    for column in covariates:
        quantiles = np.quantile(column, _GROUP_QUANTILES)[:, None]
        groups = np.vstack([column < quantiles - 1e-6, column > quantiles + 1e-6])
        squares, expected = (terms @ groups[groups.any(1)].T).reshape(2, 2, -1) + _PSEUDO_EVENTS
        changes.append(np.abs(np.diff(np.log(squares / expected), axis=0)).max(initial=0))
    return max(changes)


def _build_columns(design: Design, rows: list[int], linear_predictor: Array) -> Array:
    """Return the standardised covariates `rows`, then the first few times `linear_predictor`.

    The products let the other covariates act more or less strongly in a group, as they do under a cure
    fraction or a frailty.
    """
    covariates = _get_loadings(design)[rows] @ design.basis[1:]
    return np.vstack([covariates, covariates[:_MAX_PRODUCTS] * linear_predictor / linear_predictor.std()])


def _fit_time_effects(
    risk_sets: RiskSets, linear_predictor: Array, design: Design, edges: Array, time_basis: Array
) -> tuple[list[int], Array] | None:
    """Return the selected rows of `_get_loadings` and their coefficients, or None if none is needed."""
    rows = _select_covariates(risk_sets, linear_predictor, design, edges, time_basis[: _TESTED_DEGREE + 1])
    if not rows:
        return None
    columns = _build_columns(design, rows, linear_predictor)
    coefficients = _fit_coefficients(risk_sets, linear_predictor, columns, edges, time_basis)
    if coefficients is None:
        return None
    varying = risk_sets.with_time_effects(TimeEffects(edges, coefficients, columns))
    change = _measure_variance_change(risk_sets, varying, linear_predictor, columns[: len(rows)])
    return (rows, coefficients) if change > _MIN_VARIANCE_CHANGE else None


def add_time_effects(
    risk_sets: RiskSets, linear_predictor: Array, design: Design, null_fit_cache: dict[str, Any]
) -> RiskSets:
    """Return `risk_sets` with the time-varying effects that the tests need, or unchanged if they need none.

    `linear_predictor` is that of the proportional hazards fit. `null_fit_cache` stores the selection and fit.
    """
    is_cached = "time-varying covariates" in null_fit_cache
    names = null_fit_cache.setdefault("time-varying covariates", [])
    event_times = risk_sets.event_times
    if len(design.basis) == 1 or len(event_times) < _MIN_EVENTS:
        return risk_sets
    edges, time_basis = _build_time_basis(event_times)
    if not is_cached and len(edges):
        with np.errstate(all="ignore"):
            fit = _fit_time_effects(risk_sets, linear_predictor, design, edges, time_basis)
        if fit:
            names += [design.names[1 + row] for row in fit[0]]
            null_fit_cache["time-varying coefficients"] = fit[1].tolist()
    if not names:
        return risk_sets
    columns = _build_columns(design, [design.names.index(name) - 1 for name in names], linear_predictor)
    return risk_sets.with_time_effects(
        TimeEffects(edges, np.array(null_fit_cache["time-varying coefficients"]), columns)
    )
