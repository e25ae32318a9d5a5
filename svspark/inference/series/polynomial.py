"""Polynomials in the genetic effects, with different coefficients for each variant."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.inference.series.taylor import Monomial, list_monomials, multiply_monomials
from svspark.inference.solvers.newton import Quadratic
from svspark.jit import kernel


@cache
def get_monomial_indices(variable_count: int, degree: int) -> dict[Monomial, int]:
    """Return the coefficient index of each monomial in `variable_count` variables up to `degree`.

    The indices of a lower degree are a prefix of these.
    """
    return {m: k for k, m in enumerate(list_monomials(range(variable_count), degree))}


@cache
def _get_exponents(variable_count: int, degree: int) -> NDArray[np.intp]:
    """Return the (monomials, variables) exponents."""
    return np.array(
        [[m.count(a) for a in range(variable_count)] for m in get_monomial_indices(variable_count, degree)]
    )


@cache
def _get_parents(variable_count: int, degree: int) -> NDArray[np.intp]:
    """Return (monomials, 2): the index of an earlier monomial, and the variable that it is multiplied by."""
    indices = get_monomial_indices(variable_count, degree)
    return np.array([(indices[m[:-1]], m[-1]) if m else (0, 0) for m in indices])


@cache
def _get_derivative_weights(variable_count: int, degree: int) -> Array:
    """Return each term's coefficient in f, in θₐ ∂f/∂θₐ, and in −θₐθᵦ ∂²f/∂θₐ∂θᵦ."""
    first = _get_exponents(variable_count, degree).T
    second = first[:, None] * (np.eye(variable_count)[:, :, None] - first)
    return np.ascontiguousarray(np.vstack([np.ones(first.shape[1]), first, *second]))


@kernel
def _compute_monomials(parents: NDArray[np.intp], theta: Array) -> Array:
    """Return the (monomials, variants) values at `theta`, by the recurrence in `parents`."""
    out = np.ones((len(parents), len(theta)))
    columns = theta.T.copy()
    for t in range(1, len(parents)):
        values = out[t]
        parent = out[parents[t, 0]]
        factor = columns[parents[t, 1]]
        for v in range(len(theta)):
            values[v] = parent[v] * factor[v]
    return out


@dataclass(frozen=True)
class Polynomial:
    """A vector-valued polynomial for each variant. Indexing by a monomial gives its coefficients."""

    coefficients: Array  # (variants, monomials, components)
    variable_count: int
    degree: int

    @property
    def monomial_indices(self) -> dict[Monomial, int]:
        return get_monomial_indices(self.variable_count, self.degree)

    def __getitem__(self, monomial: Monomial) -> Array:
        return self.coefficients[:, self.monomial_indices[monomial]]

    def _evaluate_monomials(self, theta: Array) -> Array:
        return _compute_monomials(
            _get_parents(self.variable_count, self.degree), np.ascontiguousarray(theta)
        ).T

    def __call__(self, theta: Array) -> Array:
        """Return the (variants, components) values at `theta` (variants, variables)."""
        return np.einsum("vt,vtc->vc", self._evaluate_monomials(theta), self.coefficients)

    def sum_highest_terms(self, theta: Array) -> tuple[Array, Array]:
        """Return a scalar polynomial's summed |terms| at `theta`, of degree `degree` − 1 and of `degree`."""
        terms = np.abs(self._evaluate_monomials(theta) * self.coefficients[:, :, 0])
        degrees = _get_exponents(self.variable_count, self.degree).sum(1)
        return terms @ (degrees == self.degree - 1), terms @ (degrees == self.degree)

    def compute_second_order(self, theta: Array, variants: NDArray[np.intp]) -> Quadratic:
        """Return a scalar polynomial's value and derivatives at `theta`, for the given `variants`."""
        m = self.variable_count
        point = np.where(np.abs(theta) > 1e-30, theta, 1e-30)  # derivatives divide by it
        terms = self.coefficients.take(variants, 0)[:, :, 0]
        terms *= self._evaluate_monomials(point)
        sums = _get_derivative_weights(m, self.degree) @ terms.T
        point = point.T.copy()
        information = sums[1 + m :].reshape(m, m, -1) / (point[:, None] * point)
        return Quadratic(sums[0], (sums[1 : 1 + m] / point).T, information.T)

    def add_half_product(self, left: Polynomial, right: Polynomial) -> None:
        """Add ½ `left`·`right`, summed over components, in place to a scalar polynomial of enough degree."""
        products = left.coefficients @ right.coefficients.transpose(0, 2, 1)
        for a, i in left.monomial_indices.items():
            for b, j in right.monomial_indices.items():
                self.coefficients[:, self.monomial_indices[multiply_monomials(a, b)], 0] += (
                    products[:, i, j] / 2
                )
