"""The 2017 paper's likelihood as printed: Π P(y, g | D) under Hardy-Weinberg equilibrium, without covariates.

    ℓ = Σ [log P(y, D | g) + log HWE(g; q)],    with γ₀ solving Σ_g HWE(g) π(g) = K.

The constraint couples the samples, so this class does not implement Likelihood. The samples enter only as
weights on a small grid of (g, y, D) cells.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.inference.estimates import Estimates
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series, create_truncation, list_monomials
from svspark.inference.solvers.newton import Quadratic, invert, maximise
from svspark.inference.solvers.subsets import SLICE_SIZE
from svspark.models.case_control import CaseControl
from svspark.models.families import secondary_continuous, secondary_discrete
from svspark.models.family import Family, Record
from svspark.models.secondary import describe_sampling
from svspark.models.specification import Specification
from svspark.options.association import CODED_VALUES, ModelOptions
from svspark.study.trait import CompleteCases

_GRID_SPACING = 0.25  # of the grid for a standardised trait


def interpolate_onto_cells(y: Array, is_case: Array) -> tuple[Array, NDArray[np.intp], Array]:
    """Interpolate the trait `y` onto a grid, separately by `is_case`.

    Returns the (2, cells) values of (y, D), and the (4, samples) indices of each sample's cells and its
    weights on them. The weights are those of cubic interpolation, which is exact for a binary trait and for
    the normal log density.
    """
    first_node = np.floor(y / _GRID_SPACING) - 1
    position = y / _GRID_SPACING - first_node
    weights = [np.prod([(position - k) / (j - k) for k in range(4) if k != j], axis=0) for j in range(4)]
    nodes = np.where(position == 1, first_node + 1, first_node + np.arange(4)[:, None])
    slots = (2 * (nodes - nodes.min()) + is_case).astype(np.intp)
    is_used = np.bincount(slots.ravel()) > 0
    keys = np.flatnonzero(is_used) + 2 * nodes.min()
    cell_indices = (np.cumsum(is_used) - 1)[slots]
    return np.array([keys // 2 * _GRID_SPACING, keys % 2]), cell_indices, np.array(weights)


class Retrospective:
    """The retrospective likelihood, in β₁, γ₁, β₀, logit q, γ₂ and, for a continuous trait, log σ."""

    def __init__(self, model: CaseControl, coded_values: Array, cell_outcomes: Array) -> None:
        """`coded_values` are the 3 genotypes' values in `model`; `cell_outcomes` is (y, D) of each cell."""
        self.model = model
        self.coded_values = coded_values[:, None]
        self.cell_outcomes = cell_outcomes

    def _compute_loglik(self, params: Array, weights: Array) -> Series:
        """Return each variant's log-likelihood at `params`, given `weights` (variants, genotypes, cells)."""
        link = self.model.link
        allele_count = np.arange(3.0)[:, None]

        def create_variables(degree: int) -> list[Series]:
            truncation = create_truncation(list_monomials(range(params.shape[1]), degree))
            return [
                Series.variable(j, column[:, None, None], truncation) for j, column in enumerate(params.T)
            ]

        def compute_log_hwe(u: Sequence[Series]) -> Series:
            return (
                taylor.log_expit(u[3]) * allele_count
                + taylor.log_expit(-u[3]) * (2 - allele_count)
                + np.log([[1], [2], [1]])
            )

        def compute_predictors(u: Sequence[Series], gamma0: Series) -> list[Series]:
            return [u[2] + u[0] * self.coded_values, gamma0 + u[1] * self.coded_values, *u[4:]]

        def compute_log_risk_ratio(u: Sequence[Series], gamma0: Series) -> Series:
            risks = taylor.exp(compute_log_hwe(u)) * self.model.compute_risk(compute_predictors(u, gamma0))
            return taylor.log(_sum_series(risks, 1)) - np.log(self.model.prevalence)

        # Solve for γ₀ by Newton's method; each further step on series makes one more order exact.
        constants = [Series({(): column[:, None, None]}, create_truncation([(0,)])) for column in params.T]
        value = np.full((len(params), 1, 1), link.quantile(self.model.prevalence))
        for _ in range(100):
            residual = compute_log_risk_ratio(constants, Series.variable(0, value, create_truncation([(0,)])))
            step = np.clip(residual.value / residual[0,], -link.scale, link.scale)
            value = value - step
            if not (np.abs(step) > 1e-9).any():
                break
        u = create_variables(2)
        gamma0 = 0.0 * u[0] + value
        for _ in range(2):
            gamma0 = gamma0 - compute_log_risk_ratio(u, gamma0) * (1 / residual[0,])
        return _sum_series(
            (
                self.model.compute_joint_loglik(compute_predictors(u, gamma0), list(self.cell_outcomes))
                + compute_log_hwe(u)
            )
            * weights,
            (1, 2),
        )

    def fit(self, weights: Array) -> Estimates:
        """Fit each variant from its `weights` (variants, genotypes, cells). β₁ and γ₁ come first."""

        def evaluate_objective(params: Array, variants: NDArray[np.intp]) -> Quadratic:
            total = Quadratic.zeros(*params.shape)
            batch_size = max(1, 2 * SLICE_SIZE // weights[0].size)
            for start in range(0, len(params), batch_size):
                batch = slice(start, start + batch_size)
                for m, c in self._compute_loglik(params[batch], weights[variants[batch]]).terms.items():
                    if len(m) == 2:
                        total.information[batch, m[0], m[1]] -= c.ravel()
                        total.information[batch, m[1], m[0]] -= c.ravel()
                    else:
                        (total.gradient[:, m[0]] if m else total.value)[batch] = c.ravel()
            return total

        parameter_count = len(self.model.linear_predictors) + 1
        start = np.zeros((len(weights), parameter_count))
        counts = weights.sum(2)
        mean = weights.sum(1) @ self.cell_outcomes[0] / counts.sum(1)
        start[:, 2] = self.model.link.quantile(mean) if self.model.levels else mean
        start[:, 3] = np.log(counts @ [0, 1, 2] / (counts @ [2, 1, 0]))
        bounds = np.tile(
            [self.model.linear_predictors[0].limit, self.model.link.limit, *[np.inf] * (parameter_count - 2)],
            (len(start), 1),
        )
        with np.errstate(all="ignore"):
            null = maximise(evaluate_objective, start, np.arange(parameter_count) > 0, 1.0, bounds)
            full = maximise(evaluate_objective, null.params, np.arange(parameter_count) >= 0, 1.0, bounds)
        fit = Estimates.create_pending(full.params, 2)
        fit.variance = invert(full.quadratic.information)[:, [0, 1], [0, 1]]
        fit.log_likelihood_ratio = np.maximum(full.quadratic.value - null.quadratic.value, 0)
        fit.error = np.where(null.converged & full.converged, 0, np.nan)
        return fit


def _sum_series(series: Series, axis: int | tuple[int, ...]) -> Series:
    """Sum each coefficient of `series` over `axis`, keeping the dimensions."""
    return Series({m: np.sum(c, axis, keepdims=True) for m, c in series.terms.items()}, series.truncation)


class RetrospectiveFamily(Family):
    kinds = ("binary", "continuous")
    samplings = ("case-control",)
    methods = ("published",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        family = secondary_discrete if cases.kind == "binary" else secondary_continuous
        specification = family.FAMILY.specify(cases, options)
        coded_values = np.array(CODED_VALUES[options.coding])

        def fit_cells(cells: Array, weights: Array) -> Estimates:
            assert specification.case_control is not None
            return Retrospective(specification.case_control, coded_values, cells).fit(weights)

        return replace(specification, wald=True, weighted=None, by_cells=fit_cells)

    def describe_test(self, kind: str, options: Record) -> str:
        return "Wald tests"

    def get_methods_text(self, options: Record) -> list[str]:
        likelihood = "the retrospective likelihood, which assumes Hardy-Weinberg equilibrium"
        return [describe_sampling(options, likelihood)]


FAMILY = RetrospectiveFamily()
