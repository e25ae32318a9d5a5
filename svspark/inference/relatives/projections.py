"""The projection matrix P of a mixed model, formed exactly or applied by conjugate gradients.

The scores have a covariance in proportion to W + γ W K W, for W their weights and K the relationship matrix.
With Π the projection off the covariates and S = Π W^½ K W^½ Π, P = W^½ Π (I + γS)⁻¹ Π W^½. For the working
residuals r, a variant g has the score g′Pr and the information g′Pg.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import LinearOperator, cg

from svspark.arrays import Array, Mask
from svspark.population_structure.components import Floats
from svspark.population_structure.relationship import MarkerRelationship, Relationship
from svspark.population_structure.vector_products import sum_over_markers

_MAX_HERITABILITY = 0.99
_LANCZOS_STEPS = 30
_TRACE_PROBES = 3
_RATIO_PROBES = 6
_CG_TOLERANCE = 2e-3
_MAX_CG_STEPS = 200


@dataclass(frozen=True)
class WeightedDesign:
    root_weights: Array
    basis: Array  # (samples, covariates), orthonormal, of W^½ times the covariates

    @classmethod
    def from_design(cls, design: Array, weights: Array) -> WeightedDesign:
        return cls(np.sqrt(weights), linalg.orth((design * np.sqrt(weights)).T))

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.basis.shape[0] - self.basis.shape[1])

    def project(self, values: np.ndarray) -> np.ndarray:
        """Return Π·values, in the precision of `values`."""
        basis = self.basis.astype(values.dtype, copy=False)
        return values - basis @ (basis.T @ values)

    def transform_matrix(self, matrix: Floats, scale: float = 1.0) -> Floats:
        """Return `scale` times S, given K as `matrix`, which is overwritten."""
        root_weights, basis = (x.astype(np.float32) for x in (self.root_weights * scale**0.5, self.basis))
        matrix *= root_weights
        matrix *= root_weights[:, None]
        image = matrix @ basis
        image -= basis @ (basis.T @ image) / 2
        left = np.hstack([basis, image])
        right = np.hstack([image, basis])
        return linalg.blas.sgemm(-1, left, right, 1, matrix.T, trans_b=True, overwrite_c=True).T

    def make_operator(self, relationship: MarkerRelationship, markers: Mask) -> Callable[[Array], Array]:
        """Return the product with S, for vectors that are orthogonal to `basis`."""
        return lambda x: self.project(
            self.root_weights * relationship.multiply(self.root_weights * x, markers)
        )


class _Quadrature(NamedTuple):
    """Gives x′f(S)x as the sum of weights · f(nodes)."""

    nodes: Array
    weights: Array


def _run_lanczos(
    multiply: Callable[[Array], Array], start: Array, steps: int = _LANCZOS_STEPS
) -> _Quadrature:
    vectors = [start / np.linalg.norm(start)]
    diagonal = list[float]()
    off_diagonal = list[float]()
    while len(diagonal) < steps:
        image = multiply(vectors[-1])
        previous = np.array(vectors)
        diagonal.append(float(image @ vectors[-1]))
        for _ in range(2):  # the second pass removes what rounding left
            image -= (previous @ image) @ previous
        off_diagonal.append(float(np.linalg.norm(image)))
        if off_diagonal[-1] < 1e-5 * max(diagonal):
            break
        vectors.append(image / off_diagonal[-1])
    nodes, rotation = linalg.eigh_tridiagonal(diagonal, off_diagonal[:-1])
    return _Quadrature(nodes.clip(0), rotation[0] ** 2 * (start @ start))


def estimate_variance_ratio(relationship: Relationship, design: WeightedDesign, residuals: Array) -> float:
    """Return the REML estimate of γ for the whole genome. `residuals` are W^½ r."""
    residuals = design.project(residuals)
    if isinstance(relationship, MarkerRelationship) and not relationship.is_exact:
        multiply = design.make_operator(relationship, relationship.select_markers(""))
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_TRACE_PROBES, len(residuals)))
        form, *traces = (_run_lanczos(multiply, x) for x in (residuals, *map(design.project, probes)))
        nodes, weights = map(np.concatenate, zip(*traces))
        trace = _Quadrature(nodes, weights * design.degrees_of_freedom / weights.sum())
    else:
        matrix = design.transform_matrix(relationship.compute_matrix(""))
        form = _run_lanczos(
            lambda x: (matrix @ x.astype(np.float32)).astype(float), residuals, 4 * _LANCZOS_STEPS
        )
        values = linalg.eigvalsh(matrix.T, overwrite_a=True, check_finite=False)
        trace = _Quadrature(values.astype(float).clip(0), np.ones(len(values)))

    def compute_deviance(heritability: float) -> float:
        ratio = heritability / (1 - heritability)
        squares = form.weights @ (1 / (1 + ratio * form.nodes))
        return float(
            design.degrees_of_freedom * np.log(squares) + trace.weights @ np.log1p(ratio * trace.nodes)
        )

    heritability = minimize_scalar(compute_deviance, bounds=(0, _MAX_HERITABILITY)).x
    return float(heritability / (1 - heritability))


class ExactProjection:
    """Applies P by the Cholesky factor L of I + γS."""

    def __init__(self, matrix: Floats, design: WeightedDesign, variance_ratio: float) -> None:
        """`matrix` is K, and is overwritten."""
        covariance = design.transform_matrix(matrix, variance_ratio)
        covariance[np.diag_indices(len(covariance))] += 1
        self._factor = linalg.cho_factor(covariance.T, lower=True, overwrite_a=True, check_finite=False)[0]
        self._design = design
        self._root_weights = design.root_weights.astype(np.float32)

    @cached_property
    def whitening(self) -> Floats:
        """Return the (samples, samples) matrix A for which P = A A′."""
        inverse = np.tril(linalg.lapack.strtri(self._factor, lower=True)[0])
        return self._design.project(inverse.T) * self._root_weights[:, None]

    @cached_property
    def diagonal(self) -> Array:
        return np.einsum("ij,ij->i", self.whitening, self.whitening).astype(float)

    def multiply(self, values: Array) -> Array:
        target = self._design.project(self._design.root_weights * values).astype(np.float32)
        solution = linalg.cho_solve((self._factor, True), target, check_finite=False)
        return self._design.root_weights * self._design.project(solution.astype(float))

    def compute_information(self, genotypes: Floats) -> Array:
        """Return g′Pg for each row g of `genotypes`."""
        weighted = genotypes * self._root_weights
        basis = self._design.basis.astype(np.float32)
        weighted -= (weighted @ basis) @ basis.T
        whitened = linalg.blas.strsm(1, self._factor, weighted.T, lower=True, overwrite_b=True)
        return np.einsum("ij,ij->j", whitened, whitened).astype(float)

    def factor_covariance(self, alleles: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
        """Return L and E, such that G P G′ is in proportion to L G′ − E E′ for G the rows of `alleles`."""
        left = (alleles.astype(np.float32) @ self.whitening) @ self.whitening.T
        return sparse.csr_array(left), np.zeros((len(left), 0))


class IterativeProjection:
    """Applies P by conjugate gradients, and takes g′Pg as a multiple of g′Mg.

    M = W − E E′ is P for the leading directions of K alone, and is also the preconditioner. Those directions
    are the large families and the breeds, in which variants differ most.
    """

    def __init__(
        self, relationship: MarkerRelationship, markers: Mask, design: WeightedDesign, variance_ratio: float,
        scales: tuple[float, float] = (1.0, 1.0),
    ) -> None:  # fmt: skip
        """`scales` are P over M, for a variant and on the diagonal. See `estimate_scales`."""
        self._design = design
        self._variance_ratio = variance_ratio
        self._scales = scales
        self._multiply_relationship = design.make_operator(relationship, markers)
        root_weights = design.root_weights.astype(np.float32)[:, None]
        factor = design.project(relationship.compute_low_rank_factor(markers) * root_weights)
        values, vectors = np.linalg.eigh((factor.T @ factor).astype(float))
        remainder = max(1 - values.sum() / len(factor), 0)  # the mean of the other eigenvalues of S
        relative = variance_ratio / (1 + variance_ratio * remainder)
        shrinking = (vectors * np.sqrt(relative / (1 + relative * values.clip(0)))).astype(np.float32)
        self._directions = np.hstack([design.basis.astype(np.float32), factor @ shrinking])

    @cached_property
    def diagonal(self) -> Array:
        leverage = np.einsum("ij,ij->i", self._directions, self._directions)
        return self._scales[1] * self._design.root_weights**2 * (1 - leverage).clip(1e-6)

    def multiply(self, values: Array) -> Array:
        def make_operator(multiply: Callable[[Array], Array]) -> LinearOperator:
            return LinearOperator((len(values), len(values)), multiply, dtype=float)

        covariance = make_operator(lambda x: x + self._variance_ratio * self._multiply_relationship(x))
        preconditioner = make_operator(
            lambda x: self._design.project(x - self._directions @ (x.astype(np.float32) @ self._directions))
        )
        target = self._design.project(self._design.root_weights * values)
        solution, _ = cg(covariance, target, rtol=_CG_TOLERANCE, maxiter=_MAX_CG_STEPS, M=preconditioner)
        return self._design.root_weights * solution

    def compute_information(self, genotypes: Floats) -> Array:
        """Return about g′Pg for each row g of `genotypes`."""
        weighted = genotypes * self._design.root_weights.astype(np.float32)
        explained = weighted @ self._directions
        squares = np.einsum("ij,ij->i", weighted, weighted) - np.einsum("ij,ij->i", explained, explained)
        return self._scales[0] * squares.astype(float)

    def factor_covariance(self, alleles: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
        """See `ExactProjection.factor_covariance`."""
        weighted = (alleles * self._design.root_weights).tocsr()
        explained = weighted.astype(np.float32) @ self._directions
        return (weighted * self._design.root_weights).tocsr(), explained.astype(float)


Projection = ExactProjection | IterativeProjection


def estimate_scales(relationship: MarkerRelationship, design: WeightedDesign, ratio: float) -> list[float]:
    """Return the `scales` of IterativeProjection, from random sums of held-out markers and from noise."""
    markers = relationship.select_training_markers()
    rng = np.random.default_rng(0)
    projection = IterativeProjection(relationship, markers, design, ratio)
    signs = rng.choice([-1.0, 1.0], (_RATIO_PROBES, len(markers)))
    variants = np.array([sum_over_markers(relationship.panel, row * ~markers) for row in signs])
    variants -= variants.mean(1, keepdims=True)
    noise = rng.choice([-1.0, 1.0], (_TRACE_PROBES, len(relationship)))
    return [
        float(sum(x @ projection.multiply(x) for x in probes))
        / float(projection.compute_information(probes.astype(np.float32)).sum())
        for probes in (variants, noise)
    ]


def build_projection(
    relationship: Relationship, chrom: str, design: WeightedDesign, estimates: list[float]
) -> Projection:
    """Return P without `chrom`. `estimates` holds γ, and caches any scales after it."""
    if not isinstance(relationship, MarkerRelationship) or relationship.is_exact:
        return ExactProjection(relationship.compute_matrix(chrom), design, estimates[0])
    if len(estimates) == 1:
        estimates += estimate_scales(relationship, design, estimates[0])
    markers = relationship.select_markers(chrom)
    return IterativeProjection(relationship, markers, design, estimates[0], (estimates[1], estimates[2]))
