"""The linear mixed model with a random level and slope, fitted once without a variant.

With Z = (1, t) at a sample's visits, its values have the covariance V = σ²(I + ZΓZ′). The score Z′V⁻¹r and
its covariance Z′V⁻¹Z are then sufficient for the sample's mean level and slope.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from svspark.arrays import Array, Mask
from svspark.errors import InputError
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.estimates import Estimates
from svspark.inference.null import NullFit
from svspark.study.trait import Visits, expand

_LOWER = np.tril_indices(2)
_MAX_SD_RATIO = 1e3  # a random effect's SD, over that of one visit's noise
_TOLERANCE = 0.03  # in standard errors
_MIN_REPEATED_SAMPLES = 5  # samples with more than one visit


class LineStatistics(NamedTuple):
    """Each sample's statistics for its level and slope, in that order. Samples are the last axis."""

    mean: Array  # (2,) that the covariates predict
    score: Array  # (2,) at that mean
    information: Array  # (2, 2)


class _Profile(NamedTuple):
    """The fit at one value of Γ."""

    lines: LineStatistics  # as if σ were 1
    variance: float  # σ²
    log_determinant: float  # the weighted sum of log det(I + ZΓZ′)
    coefficients: Array  # of the covariates that change
    factor: Array  # (2, 2), the Cholesky factor of Γ


def _multiply_matrices(a: Array, b: Array) -> Array:
    """Return the matrix product of `a` and `b` for each sample along the last axis."""
    return np.einsum("abn,bcn->acn", a, b)


class _MixedModel:
    """The likelihood as a function of Γ's Cholesky factor, with the rest profiled out."""

    def __init__(
        self, sample_indices: np.ndarray, time: Array, columns: Array, basis: Array, weights: Array
    ) -> None:
        """Accumulate each sample's cross-products.

        `sample_indices` and `time` are (visits,). `columns` is (visit covariates and then the trait, visits).
        `basis` is the (columns, samples) design, and `weights` have a mean of 1.
        """
        self._basis = basis
        self._weights = weights
        sample_count = len(weights)
        z = np.array([np.ones(len(time)), time])
        self._zz, self._zc = (
            np.array([[np.bincount(sample_indices, a * b, sample_count) for b in factors] for a in z])
            for factors in (z, columns)
        )
        self._cc = (columns * weights[sample_indices]) @ columns.T
        self._visit_count = weights[sample_indices].sum()

    def profile(self, cholesky: Array) -> _Profile:
        """Profile out the fixed effects and σ², given `cholesky`, the lower triangle of Γ's factor."""
        factor = np.zeros((2, 2))
        basis = self._basis
        weights = self._weights
        factor[_LOWER] = cholesky
        (a, b), (_, d) = np.einsum("ba,bcn,cd->adn", factor, self._zz, factor, optimize=True)
        determinant = (1 + a) * (1 + d) - b * b
        inverse = np.array([[1 + d, -b], [-b, 1 + a]]) / determinant
        shrink = np.einsum("ab,bcn,dc->adn", factor, inverse, factor, optimize=True)  # V⁻¹ = I − Z·this·Z′
        shrunk = _multiply_matrices(shrink, self._zc)
        information = self._zz - _multiply_matrices(self._zz, _multiply_matrices(shrink, self._zz))
        cross = self._zc - _multiply_matrices(self._zz, shrunk)

        basis_block = [[(basis * (weights * block)) @ basis.T for block in row] for row in information]
        cross_block = np.vstack([basis @ (weights * block).T for block in cross])
        column_block = self._cc - sum((left * weights) @ right.T for left, right in zip(self._zc, shrunk))
        normal = np.block([[np.block(basis_block), cross_block], [cross_block.T, column_block]])
        # A covariate that changes as time does, such as age, is redundant.
        effects = np.linalg.lstsq(normal[:-1, :-1], normal[:-1, -1], rcond=1e-11)[0]
        mean = effects[: 2 * len(basis)].reshape(2, -1) @ basis
        changing = effects[2 * len(basis) :]
        score = np.einsum("acn,c->an", cross, np.r_[-changing, 1]) - np.einsum(
            "abn,bn->an", information, mean
        )
        variance = (
            max(normal[-1, -1] - effects @ normal[:-1, -1], 1e-12 * self._visit_count) / self._visit_count
        )
        log_determinant = float(weights @ np.log(determinant))
        return _Profile(LineStatistics(mean, score, information), variance, log_determinant, changing, factor)

    def compute_deviance(self, cholesky: Array) -> tuple[float, Array]:
        """Return −2 log-likelihood per sample at `cholesky`, and its gradient."""
        (_, score, information), variance, log_determinant, _, factor = self.profile(cholesky)
        sample_count = self._weights.sum()
        slopes = information @ self._weights - (score * self._weights) @ score.T / variance
        return (self._visit_count * np.log(variance) + log_determinant) / sample_count, (2 * slopes @ factor)[
            _LOWER
        ] / sample_count


def _standardise(values: Array) -> Array:
    """Return `values` with mean 0 and, unless they are constant, SD 1."""
    return (values - values.mean()) / (values.std() or 1)


def _stack_columns(visits: Visits) -> Array:
    """Return (covariates that change and then the trait, visits)."""
    changing = [
        1.0 * x for label, covariate in visits.covariates.items() for x in expand(label, covariate).values()
    ]
    return np.array([*map(_standardise, changing), visits.values])


def compute_residuals(visits: Visits, basis: Array, weights: Array, cholesky: Array) -> tuple[Array, float]:
    """Return each visit's residual from its sample's predicted line, and σ², with Γ fixed at `cholesky`."""
    columns = _stack_columns(visits)
    fit = _MixedModel(visits.person, visits.time, columns, basis, weights * len(weights)).profile(cholesky)
    level, slope = (fit.lines.mean + fit.factor @ fit.factor.T @ fit.lines.score)[:, visits.person]
    return np.r_[-fit.coefficients, 1] @ columns - level - slope * visits.time, fit.variance


def fit_lines(
    name: str, visits: Visits, basis: Array, weights: Array, null_fit_cache: dict[str, Any]
) -> LineStatistics:
    """Fit the trait `name` by weighted maximum likelihood, or raise InputError if it has no slope to fit.

    The values and times of `visits` have an SD of about 1. `basis` is the (columns, samples) design, and
    `weights` sum to 1. `null_fit_cache` stores the variance components.
    """
    sample_count = len(weights)
    if (repeated_count := int((np.bincount(visits.person) > 1).sum())) < _MIN_REPEATED_SAMPLES:
        raise InputError(
            f"{name} has {repeated_count} people with two visits or more, and needs "
            f"{_MIN_REPEATED_SAMPLES}. Leave out --time."
        )
    if np.allclose(visits.values, visits.means(sample_count)[visits.person], 0, 1e-10):
        raise InputError(f"{name} is the same at all of each person's visits. Scan it without --time.")
    model = _MixedModel(visits.person, visits.time, _stack_columns(visits), basis, weights * sample_count)
    if "random effects" not in null_fit_cache:
        tolerances = {"ftol": 1e-13, "gtol": 1e-7}
        optimum = minimize(
            model.compute_deviance,
            [1.0, 0, 0.5],
            jac=True,
            bounds=[(-_MAX_SD_RATIO, _MAX_SD_RATIO)] * 3,
            options=tolerances,
        )
        null_fit_cache["random effects"] = optimum.x.tolist()
    lines, variance, *_ = model.profile(np.array(null_fit_cache["random effects"]))
    if variance < 1e-10:
        raise InputError(f"The covariates predict {name} perfectly. Leave out those that repeat it.")
    return LineStatistics(lines.mean, lines.score / variance, lines.information / variance)


@dataclass(frozen=True)
class VarianceComponentRefit:
    """Estimates the variance components again for a variant that explains enough to move its own estimate."""

    name: str
    visits: Visits  # as `fit_lines` takes them
    unit: float  # of the tested index

    def __call__(self, null: NullFit, genotypes: CentredGenotypes, fit: Estimates, finite: Mask) -> None:
        """Refit in place the rows of `fit` that are `finite` and whose estimated error is too large."""
        # Its two effects take z²/n of the variances, which moves an estimate by up to z³/10n.
        squares = (
            2 * fit.log_likelihood_ratio + fit.params[:, null.layout.genetic[1]] ** 2 / fit.variance[:, 1]
        )
        errors = squares**1.5 / null.n_samples / 10
        for row in np.flatnonzero(finite & (errors > _TOLERANCE)):
            samples, genotype, _ = genotypes[row : row + 1].called()
            visits = self.visits.among(np.isin(np.arange(null.n_samples), samples))
            basis = np.vstack([genotype, null.design[:, samples]])
            weights = np.full(len(samples), 1 / len(samples))
            with suppress(InputError):
                means = fit_lines(self.name, visits, basis, weights, {}).mean[int(visits.effect == "slope")]
                fit.params[row, 0] = np.linalg.lstsq(basis.T, means)[0][0] / self.unit
