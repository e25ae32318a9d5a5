"""Fit each variant by the cheapest method whose estimated error meets the accuracy contract.

1. A low-order expansion about the null fit, which suffices for most null variants of a large cohort.
2. A high-order expansion, which also gives the saddlepoint test.
3. The carriers' exact likelihood, plus a quadratic approximation for the non-carriers.
4. The exact likelihood of all called samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from svspark.arrays import Array, split_by_cost
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.features import Indices, MomentRequest
from svspark.inference.estimates import Estimates
from svspark.inference.expansion import one_step
from svspark.inference.expansion.called_sample_null import CalledSampleNull
from svspark.inference.expansion.carriers import CarrierLikelihood
from svspark.inference.expansion.curvature import Curvature
from svspark.inference.expansion.expansion_point import (
    AssignedVariants,
    ExpansionPoint,
    assign_to_nearest_points,
)
from svspark.inference.expansion.sums import ExpansionOrder, estimate_table_bytes
from svspark.inference.likelihood import Likelihood
from svspark.inference.null import NullFit
from svspark.inference.solvers import firth
from svspark.inference.solvers.exact import DEFAULT_PRECISION, ExactLikelihood, Solution


@dataclass(frozen=True)
class Tolerance:
    """Maximum estimated errors. They are half of the accuracy contract's, because estimates can be low."""

    standard_errors: float  # maximum error of an estimate, in standard errors
    relative_log_p: float  # maximum error of the score test's log p, relative to |log p|
    last_step: float = DEFAULT_PRECISION  # convergence threshold on the Newton step

    def is_met_by(self, fit: Estimates, error: Array) -> np.ndarray:
        """Return a mask of the variants whose `error` and `fit.tail_error` are both within tolerance."""
        max_tail_error = 0.01 * np.log(10) + self.relative_log_p * np.nan_to_num(-fit.score_log_p)
        return (error <= self.standard_errors) & (fit.tail_error <= max_tail_error)


SCREENING = Tolerance(0.01, 0.005, last_step=1.5e-3)
STRICT = Tolerance(0.0005, 0.0005)
LOOSE = Tolerance(0.1, 1, last_step=1.5e-3)  # for an auxiliary model whose tests are not reported
_FIRTH = Tolerance(0.02, 0)  # for Firth's estimate, which the contract does not cover

_LOW_ORDER_MIN_SAMPLES = 10_000  # with fewer, a pass over the samples costs less than the algebra
_MAX_BATCH_ENTRIES = 200_000  # (variant, sample) pairs that one batch evaluates exactly
_MAX_BATCH_MATRIX_ENTRIES = 1_000_000  # elements of one batch's information matrices
# A model with two genetic effects skips the high-order expansion for a variant that meets both bounds:
# that expansion rarely meets the tolerance there, and the carrier fit costs little more.
_SKIP_HIGH_ORDER_MAX_CARRIERS = 300
_SKIP_HIGH_ORDER_MIN_ERROR = 0.15  # estimated error of the low-order fit, in standard errors

# (variants, their best estimates so far) -> new estimates
FitMethod = Callable[[AssignedVariants, Estimates], Estimates]
# (likelihood, starting estimates, parameter bounds) -> solution
Solver = Callable[[ExactLikelihood, Estimates, Array], Solution]


def _select_orders(null: NullFit) -> list[ExpansionOrder]:
    """Return the expansion orders to try for `null`'s sample size and model, cheapest first."""
    low = ExpansionOrder(degree=4, cross_degree=1, cumulants=6, allows_quantization=True)
    high = ExpansionOrder(degree=8 if len(null.layout.genetic) == 1 else 6, cross_degree=2, cumulants=8)
    return [low, high] if null.n_samples >= _LOW_ORDER_MIN_SAMPLES else [high]


class CascadeFitter:
    """Fits blocks of variants for the trait of the fit `null`, each variant on its called samples."""

    def __init__(self, null: NullFit) -> None:
        self.null = null
        self.layout = null.layout
        self._orders = _select_orders(null)
        self.expansion_point = ExpansionPoint(null, null.params[0])
        # With more carriers, the non-carrier quadratic rarely meets the tolerance, or saves little time.
        self._max_carriers = null.n_samples * (0.25 if null.n_samples >= _LOW_ORDER_MIN_SAMPLES else 0.1)

    @cached_property
    def table_bytes(self) -> int:
        """The estimated size of one expansion point's tables. The missing-call table counts as the first."""
        return sum(estimate_table_bytes(self.null, order) for order in (self._orders[0], *self._orders))

    @property
    def _curvature(self) -> Curvature:
        return self.null.get_or_compute("curvature", lambda: Curvature(self.null))

    def create_for_model(self, model: Likelihood) -> Self:
        """Return a fitter of another `model` to the same data."""
        return type(self)(self.null.create_for_model(model))

    @property
    def has_low_order(self) -> bool:
        return len(self._orders) > 1

    def get_initial_request(self, over_missing_calls: bool) -> MomentRequest:
        """Return the request for the sums that every variant's fit needs.

        They are the sums over missing calls if `over_missing_calls` is true, else the genotype moments.
        """
        return self.expansion_point.get_request(self._orders[0], over_missing_calls)

    def fit(self, genotypes: CentredGenotypes, tolerance: Tolerance) -> Estimates:
        """Return the maximum-likelihood estimates and tests of `genotypes`, accurate to `tolerance`."""
        return self._fit_variants(genotypes, tolerance)

    def fit_firth(self, genotypes: CentredGenotypes) -> Estimates:
        """Return Firth's penalised estimates for `genotypes` and their variances, without tests."""
        return self._fit_variants(genotypes, _FIRTH)

    def compute_initial_params(self, genotypes: CentredGenotypes) -> Array:
        """Return (variants, parameters) starting values for `genotypes`, usually one Newton step away."""
        with np.errstate(all="ignore"):
            called_null = self.expansion_point.compute_called_null(genotypes)
            fit = self.expansion_point.build_expansion(
                self._orders[0], genotypes, called_null, use_quantized_features=True
            ).fit(self._curvature)
        return np.where(fit.error[:, None] < 10, fit.params, called_null.known_params)

    def get_one_step_request(self, over_missing_calls: bool) -> MomentRequest:
        """Return the request for the sums of `fit_one_step`: moments, or those `over_missing_calls`."""
        return self.expansion_point.get_request(one_step.ORDER, over_missing_calls)

    def fit_one_step(self, genotypes: CentredGenotypes, approximate: bool) -> one_step.OneStep:
        """Return θ₀ for `genotypes` after one Newton step. `approximate` allows quantized features."""
        with np.errstate(all="ignore"):
            batches = self._split_batches(np.zeros(len(genotypes)))
            batch_fields = [
                one_step.estimate_one_step(self.expansion_point, genotypes[batch], approximate)
                for batch in batches
            ]
        return one_step.OneStep(*np.hstack(batch_fields))

    def iter_likelihoods(self, genotypes: CentredGenotypes) -> Iterator[tuple[slice, ExactLikelihood]]:
        """Yield a slice of `genotypes` and its exact likelihood over the called samples, for each batch."""
        for batch in self._split_batches(np.full(len(genotypes), self.null.n_samples)):
            yield batch, self.null.select_samples(*genotypes[batch].called())

    def _split_batches(self, sample_counts: np.ndarray) -> list[slice]:
        """Split variants into batches of bounded memory. `sample_counts` are evaluated exactly in each."""
        return split_by_cost(
            sample_counts / _MAX_BATCH_ENTRIES + self.layout.size**2 / _MAX_BATCH_MATRIX_ENTRIES, 1
        )

    def _fit_variants(self, genotypes: CentredGenotypes, tolerance: Tolerance) -> Estimates:
        best = Estimates.create_pending(self.null.params.repeat(len(genotypes), 0), len(self.layout.genetic))
        with np.errstate(all="ignore"):  # an overflow gives a NaN error, which fails the tolerance
            for rows, variants, approximate_null in self._assign_expansion_points(genotypes):
                for batch in self._split_batches(np.zeros(len(rows))):
                    methods = self._select_methods(tolerance, approximate_null and approximate_null[batch])
                    best[rows[batch]] = self._run_cascade(methods, variants[batch], tolerance)
        return best

    def _assign_expansion_points(
        self, genotypes: CentredGenotypes
    ) -> Iterator[tuple[Indices, AssignedVariants, CalledSampleNull | None]]:
        """Yield (rows, variants, approximate null) for each group of `genotypes` with one expansion point.

        The approximate null reuses all samples' information; it is None where that would be too inaccurate.
        """
        approximate_null = self.expansion_point.compute_called_null(genotypes, reuse_full_information=True)
        known_params = np.broadcast_to(approximate_null.known_params, (len(genotypes), self.layout.size))
        is_accurate = np.broadcast_to(
            approximate_null.is_accurate & genotypes.n_missing.any(), len(genotypes)
        )
        rows_by_point = assign_to_nearest_points(
            self.expansion_point, self._curvature, genotypes, approximate_null, self.table_bytes
        )
        for expansion_point, rows in rows_by_point.items():
            if expansion_point is not self.expansion_point:
                expansion_point.evict_tables(self.table_bytes)
            elif is_accurate[rows].any():
                accurate_rows = rows[is_accurate[rows]]
                variants = AssignedVariants(
                    expansion_point, genotypes[accurate_rows], known_params[accurate_rows]
                )
                yield accurate_rows, variants, approximate_null[accurate_rows]
                rows = rows[~is_accurate[rows]]
            if len(rows):
                yield rows, AssignedVariants(expansion_point, genotypes[rows], known_params[rows]), None

    def _select_methods(
        self, tolerance: Tolerance, approximate_null: CalledSampleNull | None
    ) -> list[FitMethod]:
        """Return the methods to try for `tolerance`, cheapest first."""
        methods: list[FitMethod] = []
        if tolerance not in (STRICT, _FIRTH) and (self.has_low_order or approximate_null):
            methods.append(partial(self._fit_expansion, self._orders[0], approximate_null))
        if tolerance is not _FIRTH:
            methods.append(self._fit_high_order)
        return [
            *methods,
            partial(self._fit_carriers, tolerance),
            partial(self._fit_called_samples, tolerance),
        ]

    def _run_cascade(
        self, methods: list[FitMethod], variants: AssignedVariants, tolerance: Tolerance
    ) -> Estimates:
        """Apply each of `methods` in turn to the `variants` whose estimates do not yet meet `tolerance`."""
        tolerance = replace(
            tolerance, standard_errors=tolerance.standard_errors / self.null.model.error_multiplier
        )
        best = Estimates.create_pending(variants.known_params, len(self.layout.genetic))
        pending = np.arange(len(variants))
        for method in methods:
            start = best[pending]
            # Discard starting values that are over one standard error off.
            for params, error in (
                (start.params, start.error),
                (start.null_params, np.fmin(start.error, start.null_error)),
            ):
                params[~(error < 1)] = variants.known_params[~(error < 1)]
            start.null_error[~tolerance.is_met_by(start, start.null_error)] = np.nan
            best[pending] = attempt = method(variants, start)
            failed = ~tolerance.is_met_by(attempt, attempt.error)
            if not failed.any():
                break
            pending = pending[failed]
            variants = variants[failed]
        return best

    def _fit_expansion(
        self,
        order: ExpansionOrder,
        approximate_null: CalledSampleNull | None,
        variants: AssignedVariants,
        _: Estimates,
    ) -> Estimates:
        """Fit `variants` by the expansion of `order`, about `approximate_null` if it is given."""
        called_null = approximate_null or variants.called_null
        return variants.expansion_point.build_expansion(
            order, variants.genotypes, called_null, use_quantized_features=True
        ).fit(self._curvature)

    def _fit_high_order(self, variants: AssignedVariants, start: Estimates) -> Estimates:
        """Update `start` by the high-order expansion, except for rare variants that it would fail on."""
        is_rare = variants.genotypes.n_carriers <= _SKIP_HIGH_ORDER_MAX_CARRIERS
        is_skipped = is_rare & (start.error > _SKIP_HIGH_ORDER_MIN_ERROR)
        rows = np.flatnonzero(~is_skipped | (len(self.layout.genetic) == 1))
        if len(rows):
            start[rows] = self._fit_expansion(
                self._orders[-1], variants.called_null[rows], variants[rows], start
            )
        return start

    def _fit_carriers(self, tolerance: Tolerance, variants: AssignedVariants, start: Estimates) -> Estimates:
        """Update `start` for the rare `variants`, with exact carriers and quadratic non-carriers."""
        carrier_counts = variants.genotypes.n_carriers
        rare_rows = np.flatnonzero(carrier_counts <= self._max_carriers)
        for batch in self._split_batches(carrier_counts[rare_rows] + self.null.n_samples / 100):
            rows = rare_rows[batch]
            batch_variants = variants[rows]
            expansion = batch_variants.expansion_point.build_expansion(
                self._orders[0],
                batch_variants.genotypes,
                batch_variants.called_null,
                use_quantized_features=False,
            )
            carriers = CarrierLikelihood(expansion, self._curvature)
            bounds = self.layout.compute_bounds(batch_variants.genotypes.reach)
            if tolerance is _FIRTH:
                solution = self._solve_firth(carriers.likelihood, start[rows], bounds)
            else:
                solution = carriers.fit(start[rows], bounds, tolerance.last_step)
            carriers.add_errors(solution)
            start[rows] = solution.fit
        return start

    def _fit_called_samples(
        self, tolerance: Tolerance, variants: AssignedVariants, start: Estimates
    ) -> Estimates:
        """Update `start` for `variants` from the exact likelihood of all their called samples."""
        newton = partial(ExactLikelihood.fit, last_step=tolerance.last_step)
        return self._fit_all_samples(
            self._solve_firth if tolerance is _FIRTH else newton, variants.genotypes, start
        )

    def _fit_all_samples(self, solve: Solver, genotypes: CentredGenotypes, start: Estimates) -> Estimates:
        """Update `start` by applying `solve` to the exact likelihood of each batch of `genotypes`."""
        for batch, likelihood in self.iter_likelihoods(genotypes):
            start[batch] = solve(
                likelihood, start[batch], self.layout.compute_bounds(genotypes.reach[batch])
            ).fit
        return start

    def _solve_firth(self, likelihood: ExactLikelihood, start: Estimates, _: Array) -> Solution:
        return firth.fit_penalised(likelihood, start, self.null.firth_gradient)
