"""A curved mean in time for a longitudinal trait.

A straight line through a curve has a slope that depends on the times of a sample's visits. So a variant that
changes those times, as one of the level does through dropout, would seem to act on the slope. The curve's
terms are covariates of each visit, and are added only where a likelihood-ratio test shows them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import chdtrc

from svspark.arrays import Array
from svspark.io.tables.columns import Values
from svspark.models.random_slopes import compute_residuals, fit_lines
from svspark.study.design import Design
from svspark.study.trait import Visits

_MAX_KNOTS = 5
_VISITS_PER_KNOT = 100
_ALPHA = 1e-3


def _build_curve_columns(visits: Visits) -> Array:
    """Return orthonormal (terms, visits): time², a cubic spline, and a first-visit (practice) term."""
    time = visits.time
    first_times = np.full(visits.person.max() + 1, np.inf)
    np.minimum.at(first_times, visits.person, time)
    knot_count = min(len(time) // _VISITS_PER_KNOT, _MAX_KNOTS)
    knots = np.pad(np.unique(np.quantile(time, np.linspace(0, 1, knot_count + 2))), 3, "edge")
    splines = BSpline.design_matrix(time, knots, 3).toarray().T
    columns = [time, time**2, *splines, time == first_times[visits.person]]
    return Design.from_covariates({str(k): column for k, column in enumerate(columns)}, len(time)).basis[2:]


def _add_columns(visits: Visits, label: str, columns: Array) -> Visits:
    added = {f"({label} {k})": Values(column) for k, column in enumerate(columns, 1)}
    return replace(visits, covariates=visits.covariates | added)


def _add_interaction(visits: Visits, quadratic: Array, basis: Array, direction: Array) -> Visits:
    """Add the product of `quadratic` with the combination `direction` of the covariates in `basis`."""
    return _add_columns(visits, "curvature", quadratic[None] * (direction @ basis[1:])[visits.person])


def _select_terms(
    name: str, visits: Visits, columns: Array, basis: Array, weights: Array, null_fit_cache: dict[str, Any]
) -> None:
    """Record in `null_fit_cache` the significant terms, and the variance components with them."""
    effective_visit_count = weights[visits.person].sum() / (weights @ weights)

    def fit_cholesky(selected: Visits) -> Array:
        null_fit_cache.pop("random effects", None)
        fit_lines(name, selected, basis, weights, null_fit_cache)
        return np.array(null_fit_cache["random effects"])

    def is_significant(larger: Visits, df: int) -> bool:
        ratio = variance / compute_residuals(larger, basis, weights, cholesky)[1]
        return bool(df and chdtrc(df, effective_visit_count * np.log(max(ratio, 1))) < _ALPHA)

    cholesky = fit_cholesky(visits)
    curved = _add_columns(visits, "time curve", columns)
    residuals, variance = compute_residuals(visits, basis, weights, cholesky)
    null_fit_cache["curved mean"] = [is_significant(curved, len(columns))]
    null_fit_cache["curvature by covariates"] = []
    if null_fit_cache["curved mean"][0]:
        visits = curved
        cholesky = fit_cholesky(curved)
        residuals, variance = compute_residuals(visits, basis, weights, cholesky)
    if len(columns) and len(basis) > 1:
        # The score gives one combination of the covariates, so that a single column serves them all.
        direction = basis[1:] @ (weights * np.bincount(visits.person, residuals * columns[0], len(weights)))
        if is_significant(larger := _add_interaction(visits, columns[0], basis, direction), len(direction)):
            null_fit_cache["curvature by covariates"] = direction.tolist()
            fit_cholesky(larger)


def add_time_curve(
    name: str, visits: Visits, basis: Array, weights: Array, null_fit_cache: dict[str, Any]
) -> Visits:
    """Return `visits` with the curve's significant terms. The arguments are those of `fit_lines`."""
    if not np.ptp(visits.time):
        return visits
    columns = _build_curve_columns(visits)
    if "curved mean" not in null_fit_cache:
        _select_terms(name, visits, columns, basis, weights, null_fit_cache)
    if null_fit_cache["curved mean"][0]:  # a scan stores only the lists of the cache
        visits = _add_columns(visits, "time curve", columns)
    if direction := null_fit_cache["curvature by covariates"]:
        visits = _add_interaction(visits, columns[0], basis, np.array(direction))
    return visits
