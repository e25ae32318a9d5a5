"""Fits from a Taylor expansion about the null fit, without iterating over samples.

With θ the genetic effects and δ the shift in every other parameter,

    ℓ(θ, δ) ≈ loglik(θ) + δ′ slope(θ) − ½ δ′Hδ

for polynomials loglik and slope. δ is profiled out, which leaves one polynomial in θ for each variant.
docs/expansion.md derives this, and the error estimates that errors.py adds to each fit.
"""

from itertools import combinations_with_replacement

import numpy as np

from svspark.arrays import Array
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.estimates import Estimates
from svspark.inference.expansion.called_sample_null import CalledSampleNull
from svspark.inference.expansion.curvature import Curvature
from svspark.inference.expansion.errors import CONVERGENCE_RADIUS, ErrorEstimator
from svspark.inference.expansion.sums import LOGLIK, SumName, SumTable
from svspark.inference.series.polynomial import Polynomial
from svspark.inference.solvers.newton import Quadratic, dot, invert, maximise, multiply_vectors
from svspark.inference.tails import saddlepoint
from svspark.pvalues import z_to_log_p


class Expansion:
    """The Taylor expansion of a batch of variants' log-likelihoods about one expansion point."""

    def __init__(
        self,
        table: SumTable,
        genotypes: CentredGenotypes,
        called_null: CalledSampleNull,
        use_quantized_features: bool,
    ) -> None:
        """Sum the features of `table` over `genotypes`; `called_null` gives the terms without a genotype.

        `use_quantized_features` applies to common variants, if the table's order allows it.
        """
        self.null = table.null
        self.layout = table.null.layout
        self.order = table.order
        self.genotypes = genotypes
        self.sums = table.fit_sums.compute_polynomials(genotypes, use_quantized_features)
        self.called_null = called_null
        self._table = table
        self._use_quantized_features = use_quantized_features
        self.is_quantized = genotypes.is_rounded & (use_quantized_features and self.order.allows_quantization)
        self.effect_count = len(self.layout.genetic)
        self.slope = self.join_sums(("slope",))

    def join_sums(self, prefix: SumName) -> Polynomial:
        """Concatenate the sums whose names start with `prefix`, in the order of the parameters."""
        polynomials = [sums for name, sums in self.sums.items() if name[: len(prefix)] == prefix]
        return Polynomial(
            np.concatenate([p.coefficients for p in polynomials], 2), self.effect_count, polynomials[0].degree
        )

    def compute_null_quadratic(self) -> tuple[Quadratic, Array]:
        """Return the log-likelihood at the null fit as a quadratic, and the expected information."""
        layout = self.layout
        all_rows = np.arange(len(self.genotypes))
        theta = np.zeros((len(all_rows), self.effect_count))
        genetic_quadratic = self.sums[LOGLIK].compute_second_order(theta, all_rows)
        total = Quadratic.zeros(len(theta), layout.size)
        total += self.called_null.loglik
        total.gradient[:, layout.genetic] = genetic_quadratic.gradient
        cross = -self.slope.coefficients[:, 1 : 1 + self.effect_count]
        self._fill_blocks(total.information, genetic_quadratic.information, cross, layout.non_genetic)
        expected = np.zeros_like(total.information)
        if self.null.model.has_enumerable_outcomes:
            expected += self.called_null.expected
            self._fill_blocks(
                expected, *self._compute_expected_blocks(theta, self.null.params), layout.nuisance
            )
        return total, expected

    def _fill_blocks(
        self, matrices: Array, genetic_block: Array, cross_block: Array, cross_columns: np.ndarray
    ) -> None:
        """Write `genetic_block` and, symmetrically at `cross_columns`, `cross_block` into `matrices`."""
        genetic = self.layout.genetic
        matrices[:, genetic[:, None], genetic] = genetic_block
        matrices[:, genetic[:, None], cross_columns] = cross_block
        matrices[:, cross_columns[:, None], genetic] = cross_block.transpose(0, 2, 1)

    def _compute_expected_blocks(self, theta: Array, params: Array) -> tuple[Array, Array]:
        """Return the genetic and the genetic-by-nuisance blocks of the expected information at `params`."""
        genetic_block = np.empty((len(theta), self.effect_count, self.effect_count))
        shift = params - self.null.params
        for a, b in combinations_with_replacement(range(self.effect_count), 2):
            total = self.sums["information", a, b](theta)[:, 0]
            for c, span in enumerate(self.layout.slices):
                if drift := self.sums.get(("drift", a, b, c)):
                    total += dot(drift(theta), shift[:, span.stop - self.layout.widths[c] : span.stop])
            genetic_block[:, a, b] = genetic_block[:, b, a] = total
        return genetic_block, np.stack(
            [self.join_sums(("coupling", a))(theta) for a in range(self.effect_count)], 1
        )

    def _compute_efficient_information(self, params: Array) -> tuple[Array, Array]:
        """Return the genetic effects' expected information given the nuisance, and their regression on it."""
        genetic_block, cross_block = self._compute_expected_blocks(params[:, self.layout.genetic], params)
        regression = cross_block @ self.called_null.expected_covariance
        return genetic_block - regression @ cross_block.transpose(0, 2, 1), regression

    def compute_profile(self) -> tuple[Polynomial, Polynomial, Array]:
        """Return the profile log-likelihood in θ, the maximising nuisance shift, and the constant term."""
        layout = self.layout
        loglik = self.sums[LOGLIK]
        nuisance_count = len(self.layout.nuisance)
        known_shift = self.called_null.known_params - self.null.params
        base = self.called_null.loglik.shift_origin(known_shift)
        terms = self.slope.coefficients
        profile = Polynomial(loglik.coefficients.copy(), self.effect_count, loglik.degree)
        profile.coefficients[:, : terms.shape[1], 0] += multiply_vectors(
            terms[:, :, nuisance_count:], known_shift[:, layout.known]
        )
        slope = Polynomial(terms[:, :, :nuisance_count].copy(), self.effect_count, self.slope.degree)
        slope.coefficients[:, 0] = base.gradient[:, layout.nuisance]
        shift = Polynomial(slope.coefficients @ self.called_null.covariance, self.effect_count, slope.degree)
        profile.add_half_product(slope, shift)
        return profile, shift, base.value

    def fit(self, curvature: Curvature) -> Estimates:
        """Maximise the profile with and without θ₀, and estimate the errors from `curvature`."""
        layout = self.layout
        model = self.null.model
        variant_count = len(self.genotypes)
        profile, shift, constant = self.compute_profile()
        radius = CONVERGENCE_RADIUS * layout.compute_bounds(self.genotypes.reach)[:, layout.genetic]
        untested = np.arange(self.effect_count) > 0
        max_steps = layout.limits[layout.genetic] / 12
        null = maximise(
            profile.compute_second_order, 0 * radius, untested, max_steps, radius, max_iterations=8
        )
        full = maximise(
            profile.compute_second_order,
            null.params,
            untested | True,
            max_steps,
            radius,
            2e-5,
            max_iterations=8,
        )

        fit = Estimates.create_pending(
            np.broadcast_to(self.called_null.known_params, (variant_count, layout.size)), self.effect_count
        )
        for params, best in (fit.null_params, null), (fit.params, full):
            params[:, layout.genetic] = best.params
            params[:, layout.nuisance] += shift(best.params)
            best.converged &= (np.abs(best.params) < radius).all(1)
        fit.log_likelihood_ratio = np.maximum(full.quadratic.value - null.quadratic.value, 0)
        fit.null_loglik = null.quadratic.value + constant
        information = (
            self._compute_efficient_information(fit.params)[0]
            if model.information == "expected"
            else full.quadratic.information
        )
        fit.variance = np.einsum("vaa->va", invert(information)).copy()
        fit.inflation = invert(
            profile.compute_second_order(0 * radius, np.arange(variant_count)).information
        )[:, 0, 0]
        fit.inflation *= -2 * self.sums[LOGLIK][0, 0][:, 0]

        errors = ErrorEstimator(self, curvature, profile, shift)
        fit.error, fit.null_error = errors.estimate_fit_errors(fit, full, null)
        fit.tail_error = np.zeros(variant_count)
        if model.has_enumerable_outcomes:
            self._test_score(fit, null.quadratic.gradient, errors)
        return fit

    def _test_score(self, fit: Estimates, gradient: Array, errors: ErrorEstimator) -> None:
        """Write the score test of `gradient` into `fit`, with a saddlepoint tail for large |z|."""
        information, regression = self._compute_efficient_information(fit.null_params)
        score_sd = 1 / np.sqrt(invert(information)[:, 0, 0])
        fit.score = gradient[:, 0] / score_sd
        fit.score_log_p = z_to_log_p(fit.score)
        tail_rows = np.flatnonzero(np.abs(fit.score) >= saddlepoint.MIN_SADDLEPOINT_Z)
        if not len(tail_rows):
            return

        max_order = self.order.cumulants
        width = self.layout.widths[0]
        sums = self._table.tail_sums.compute_polynomials(
            self.genotypes[tail_rows], self._use_quantized_features
        )
        raw_cumulants = np.zeros((len(tail_rows), max_order + 1))
        for k in range(2, max_order + 1):
            raw_cumulants[:, k] = sums["cumulant", k][()][:, 0]
        raw_cumulants[:, 3] -= 3 * dot(sums["skew",][()], regression[tail_rows, 0, :width])
        z = np.abs(fit.score[tail_rows])
        scale = np.sign(fit.score[tail_rows]) / score_sd[tail_rows]
        # A shift of the other parameters changes all cumulants roughly as it changes the variance.
        if self.effect_count > 1:
            variance_ratio = score_sd[tail_rows] ** 2 / (
                raw_cumulants[:, 2] * (1 - errors.explained[tail_rows])
            )
        else:
            variance_ratio = 1 + 0 * z
        cumulants = raw_cumulants * scale[:, None] ** np.arange(max_order + 1) * variance_ratio[:, None]
        cumulants[:, 2] = 1
        lattice_step = sums["gap",][()][:, 0] / (self.genotypes.sum_squares * score_sd)[tail_rows]
        fit.score_log_p[tail_rows], t = saddlepoint.compute_mid_p(z, lattice_step, cumulants)
        fit.tail_error[tail_rows] = errors.estimate_tail_error(
            tail_rows, fit, information[tail_rows], cumulants, variance_ratio, t, np.abs(scale)
        )
