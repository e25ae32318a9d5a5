"""The covariance of variants' scores, and the distribution that it gives SKAT's statistic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from svspark.arrays import Array
from svspark.association.analysis import Analysis
from svspark.jit import kernel

VariantIndices = NDArray[np.intp]
CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # of a sparse matrix: offsets, columns and values
MAX_DENSE_VARIANTS = 1000  # the covariance matrix of a larger set is never formed
_LEADING_EIGENVALUES = 48  # these three set the approximation for a larger set
_PROBE_COUNT = 24
_POWER_ITERATIONS = 3
_basis_by_analysis: WeakKeyDictionary[Analysis, Array] = WeakKeyDictionary()


def build_score_covariance(analysis: Analysis, alleles: sparse.csr_array) -> Covariance:
    """Return the covariance of the scores of the rows of `alleles` given the covariates, up to a factor.

    It is GWG′ − GWX (X′WX)⁻¹ X′WG′, with G the alleles, X the design and W the covariance of the samples'
    scores, which is diagonal unless some are related.
    """
    if projection := analysis.projection:  # the dense mixed model
        left, explained = projection.factor_covariance(alleles)
        return Covariance(left, alleles, explained)
    null = analysis.null
    relatives = analysis.tester.relatives
    sample_covariance = (
        relatives.score_covariance if relatives else sparse.diags_array(null.sample_information)
    )
    if analysis not in _basis_by_analysis:
        values, vectors = np.linalg.eigh(null.design @ (sample_covariance @ null.design.T))
        is_nonzero = values > 1e-15 * values.max()
        _basis_by_analysis[analysis] = null.design.T @ (vectors[:, is_nonzero] / np.sqrt(values[is_nonzero]))
    weighted = (alleles @ sample_covariance).tocsr()
    return Covariance(weighted, alleles, weighted @ _basis_by_analysis[analysis])


@kernel
def _compute_dense_covariance(
    left: CsrArrays, right: CsrArrays, explained: Array, indices: VariantIndices, scratch: Array
) -> Array:
    """Return the covariance of the rows `indices`. `scratch` is zero before and after."""
    out = np.empty((len(indices), len(indices)))
    for a, row in enumerate(indices):
        for k in range(left[0][row], left[0][row + 1]):
            scratch[left[1][k]] = left[2][k]
        for b, other in enumerate(indices[: a + 1]):
            total = 0.0
            for k in range(right[0][other], right[0][other + 1]):
                total += scratch[np.uint64(right[1][k])] * right[2][k]
            for j in range(explained.shape[1]):
                total -= explained[row, j] * explained[other, j]
            out[a, b] = out[b, a] = total
        for k in range(left[0][row], left[0][row + 1]):
            scratch[left[1][k]] = 0
    return out


@dataclass(frozen=True)
class Spectrum:
    """The covariance structure of a set's weighted scores."""

    sd: Array  # of each score
    sum_covariance: Array  # of each score with the scores' sum
    form: Array  # of their sum of squares, with their standardised sum as η; see `tails/combining.py`


@dataclass(frozen=True)
class Covariance:
    """The matrix left · right′ − explained · explained′, kept as its factors."""

    left: sparse.csr_array
    right: sparse.csr_array
    explained: Array

    @cached_property
    def _scratch(self) -> Array:
        return np.zeros(self.left.shape[1])

    @cached_property
    def variances(self) -> Array:
        """Return each score's variance, which is 0 where the covariates determine the variant."""
        unadjusted = self.left.multiply(self.right).sum(1)
        adjusted = unadjusted - (self.explained**2).sum(1)
        return np.where(adjusted > 1e-7 * unadjusted, adjusted, 0)

    def compute_spectrum(self, indices: VariantIndices, weights: Array) -> Spectrum:
        """Return the spectrum of the scores `indices`, each multiplied by its entry of `weights`."""
        sd = weights * np.sqrt(self.variances[indices])
        if len(indices) > MAX_DENSE_VARIANTS:
            multiply_covariance = self._make_operator(indices, weights)
            sum_covariance = multiply_covariance(np.ones((len(indices), 1)))[:, 0]
            return Spectrum(
                sd,
                sum_covariance,
                _approximate_form(multiply_covariance, _compute_shifts(sum_covariance), (sd**2).sum()),
            )
        left, right = ((factor.indptr, factor.indices, factor.data) for factor in (self.left, self.right))
        matrix = (
            _compute_dense_covariance(left, right, self.explained, indices, self._scratch)
            * weights
            * weights[:, None]
        )
        sum_covariance = matrix.sum(1)
        shifts = _compute_shifts(sum_covariance)
        values, vectors = np.linalg.eigh(matrix - shifts * shifts[:, None])
        form = np.array([np.maximum(values, 0), np.ones(len(indices)), (shifts @ vectors) ** 2])
        return Spectrum(sd, sum_covariance, form)

    def _make_operator(self, indices: VariantIndices, weights: Array) -> Callable[[Array], Array]:
        left = self.left[indices]
        right = self.right[indices].T
        explained = self.explained[indices]

        def multiply_covariance(x: Array) -> Array:
            x = x * weights[:, None]
            return (left @ (right @ x) - explained @ (explained.T @ x)) * weights[:, None]

        return multiply_covariance


def _compute_shifts(sum_covariance: Array) -> Array:
    """Return how far each score moves with one standard deviation of their sum."""
    return sum_covariance / np.sqrt(max(sum_covariance.sum(), 1e-300))


def _approximate_form(multiply_covariance: Callable[[Array], Array], shifts: Array, trace: float) -> Array:
    """Approximate a large set's form from products with its covariance, as Lumley et al. (2018) do.

    Subspace iteration finds the leading eigenvalues. The others become one scaled χ² with their sum and
    their sum of squares, the last estimated from random vectors.
    """

    def multiply_given_sum(x: Array) -> Array:
        return multiply_covariance(x) - np.outer(shifts, shifts @ x)

    rng = np.random.default_rng(0)  # a retried task must write the same rows
    image = rng.standard_normal((len(shifts), _LEADING_EIGENVALUES))
    for _ in range(_POWER_ITERATIONS + 1):
        basis = linalg.qr(image, mode="economic")[0]
        image = multiply_given_sum(basis)
    values, vectors = np.linalg.eigh(basis.T @ image)
    values = values.clip(0)
    squared_loadings = (shifts @ basis @ vectors) ** 2

    probes = np.column_stack([shifts, rng.choice([-1.0, 1.0], (len(shifts), _PROBE_COUNT))])
    probes -= basis @ (basis.T @ probes)
    probed = multiply_given_sum(probes)
    residual_squares = probes[:, 0] @ probes[:, 0]
    total = max(trace - shifts @ shifts - values.sum(), 1e-9 * trace)
    squares = (image**2).sum() - values @ values + (probed[:, 1:] ** 2).sum() / _PROBE_COUNT
    scale = np.clip(squares / total, total / len(shifts), total)
    # The component of `shifts` outside the basis needs one more term, with the variance in its direction.
    residual_eigenvalue = max(float(probes[:, 0] @ probed[:, 0]), 0) / (residual_squares + 1e-300)
    counts = np.r_[np.ones(_LEADING_EIGENVALUES), total / scale, 0]
    return np.array(
        [np.r_[values, scale, residual_eigenvalue], counts, np.r_[squared_loadings, 0, residual_squares]]
    )
