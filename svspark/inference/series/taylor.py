"""Truncated Taylor series with array coefficients, for forward-mode automatic differentiation.

A likelihood that is written in ordinary arithmetic on series yields all of its derivatives.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations, combinations_with_replacement
from math import factorial
from typing import Any

import numpy as np

from svspark.inference.series import normal_tail

Coefficient = Any  # a float, or an array with one entry per sample
Monomial = tuple[int, ...]  # variable numbers in ascending order: (0, 0, 2) is u₀²u₂


def multiply_monomials(a: Monomial, b: Monomial) -> Monomial:
    """Return the product of the monomials `a` and `b`."""
    return tuple(sorted(a + b))


def list_monomials(variables: Iterable[int], degree: int) -> list[Monomial]:
    """Return all monomials in `variables` up to `degree`, lowest degree first."""
    variable_numbers = tuple(variables)
    return [m for k in range(degree + 1) for m in combinations_with_replacement(variable_numbers, k)]


class Truncation:
    """The monomials that a series retains: the `required` ones and all of their divisors."""

    def __init__(self, required: frozenset[Monomial]) -> None:
        retained = {d for m in required for k in range(len(m) + 1) for d in combinations(m, k)}
        self.degree = max(map(len, retained))
        self.products = {
            a: {b: multiply_monomials(a, b) for b in retained if multiply_monomials(a, b) in retained}
            for a in retained
        }

    def __contains__(self, monomial: Monomial) -> bool:
        return monomial in self.products


_get_cached_truncation = cache(Truncation)


def create_truncation(required: Iterable[Monomial]) -> Truncation:
    """Return the cached Truncation that retains the `required` monomials."""
    return _get_cached_truncation(frozenset(required))


def _multiply_coefficients(a: Coefficient, b: Coefficient) -> Coefficient:
    """Return `a` * `b`, skipping the pass over the samples if either is the scalar 1, as most slopes are."""
    if type(a) is float and a == 1:
        return b
    return a if type(b) is float and b == 1 else a * b


class Series:
    """Σ terms[m] · Π(u − u⁰)^m. Absent terms are zero. Coefficient arrays are shared: never modify them."""

    __array_ufunc__ = None  # makes `array * series` call __rmul__

    def __init__(self, terms: dict[Monomial, Coefficient], truncation: Truncation) -> None:
        self.terms = terms
        self.truncation = truncation

    @classmethod
    def variable(cls, number: int, value: Coefficient, truncation: Truncation) -> Series:
        """Return the independent variable `number`, expanded about `value` to `truncation`."""
        return cls({(): value} | ({(number,): 1.0} if (number,) in truncation else {}), truncation)

    @property
    def value(self) -> Coefficient:
        return self[()]

    def __getitem__(self, monomial: Monomial) -> Coefficient:
        return self.terms.get(monomial, 0.0)

    def truncate_to(self, truncation: Truncation) -> Series:
        """Return the series with only the monomials of `truncation`."""
        return Series({m: c for m, c in self.terms.items() if m in truncation}, truncation)

    def differentiate_by(self, variable: int, truncation: Truncation) -> Series:
        """Return the partial derivative by `variable`, with the monomials of `truncation`."""
        terms = {}
        for m in truncation.products:
            source_monomial = multiply_monomials(m, (variable,))
            if source_monomial in self.terms:
                terms[m] = _multiply_coefficients(
                    float(source_monomial.count(variable)), self.terms[source_monomial]
                )
        return Series(terms, truncation)

    def __add__(self, other: Series | Coefficient) -> Series:
        terms = dict(self.terms)
        for m, c in (other.terms if isinstance(other, Series) else {(): other}).items():
            terms[m] = terms[m] + c if m in terms else c
        return Series(terms, self.truncation)

    def __sub__(self, other: Series | Coefficient) -> Series:
        terms = dict(self.terms)
        for m, c in (other.terms if isinstance(other, Series) else {(): other}).items():
            terms[m] = terms[m] - c if m in terms else -c
        return Series(terms, self.truncation)

    def __mul__(self, other: Series | Coefficient) -> Series:
        if not isinstance(other, Series):
            is_zero = getattr(other, "ndim", 0) == 0 and other == 0
            scaled = {} if is_zero else {m: _multiply_coefficients(c, other) for m, c in self.terms.items()}
            return Series(scaled, self.truncation)
        terms: dict[Monomial, Coefficient] = {}
        for a, left in self.terms.items():
            for b, ab in self.truncation.products[a].items():
                if b in other.terms:
                    term = _multiply_coefficients(left, other.terms[b])
                    terms[ab] = terms[ab] + term if ab in terms else term
        return Series(terms, self.truncation)

    def __neg__(self) -> Series:
        return self * -1.0

    def __rsub__(self, other: Coefficient) -> Series:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def compose(self, coefficients: Sequence[Coefficient]) -> Series:
        """Return f(self), given f's Taylor `coefficients` at self.value."""
        offset = Series({m: c for m, c in self.terms.items() if m}, self.truncation)
        total = Series({(): coefficients[0]}, self.truncation)
        power = offset
        for k, coefficient in enumerate(coefficients[1:], 1):
            total = total + power * coefficient
            if k < len(coefficients) - 1:
                power = power * offset
        return total


def exp(x: Series) -> Series:
    """Return the series of exp(`x`)."""
    value = np.exp(x.value)
    return x.compose([value if k < 2 else value / factorial(k) for k in range(x.truncation.degree + 1)])


def log(x: Series) -> Series:
    """Return the series of log(`x`)."""
    coefficients = [np.log(x.value), 1 / x.value]
    for k in range(2, x.truncation.degree + 1):
        coefficients.append(coefficients[-1] * coefficients[1] * ((1 - k) / k))
    return x.compose(coefficients)


def power(x: Series, exponent: float) -> Series:
    """Return the series of `x` ** `exponent`."""
    coefficients = [x.value**exponent]
    for k in range(1, x.truncation.degree + 1):
        coefficients.append(coefficients[-1] / x.value * ((exponent - k + 1) / k))
    return x.compose(coefficients)


def _integrate_slope(x: Series, value: Coefficient, slope: Sequence[Coefficient]) -> Series:
    """Return f(`x`), given f's `value` and the Taylor coefficients `slope` of f′."""
    return x.compose([value, slope[0]] + [c / k for k, c in enumerate(slope[1:], 2)])


def _compute_square_coefficient(coefficients: Sequence[Coefficient], k: int) -> Coefficient:
    """Return coefficient `k` of the square of the univariate series with these `coefficients`."""
    return sum(
        (coefficients[j] * coefficients[k - j] for j in range(1, k + 1)), coefficients[0] * coefficients[k]
    )


def ndtr(x: Series) -> Series:
    """Return the series of Φ(`x`), by the recurrence from φ′ = −xφ."""
    point = x.value
    value, *density = normal_tail.compute_cdf_and_density(point)
    for k in range(x.truncation.degree - 1):
        density.append((point * density[k] + density[k - 1]) / -(k + 1) if k else -point * density[0])
    return _integrate_slope(x, value, density)


def log_ndtr(x: Series) -> Series:
    """Return the series of log Φ(`x`), by the recurrence from λ′ = −xλ − λ² for λ = φ/Φ."""
    point = x.value
    value, *ratio = normal_tail.compute_log_cdf_and_slope(point)
    for k in range(x.truncation.degree - 1):
        negative_slope = point * ratio[k] + _compute_square_coefficient(ratio, k)
        ratio.append((negative_slope + ratio[k - 1]) / -(k + 1) if k else -negative_slope)
    return _integrate_slope(x, value, ratio)


def _compute_expit_coefficients(point: Coefficient, degree: int) -> tuple[list[Coefficient], Coefficient]:
    """Return the Taylor coefficients of the logistic function F at `point` to `degree`, and 1 − F.

    The recurrence is from F′ = F(1 − F). 1 − F is computed directly, so that neither tail loses precision.
    """
    odds = np.exp(np.clip(point, -700, 700))
    complement = 1 / (1 + odds)
    coefficients = [odds * complement]
    for k in range(degree):
        inner_sum = sum(coefficients[j] * coefficients[k - j] for j in range(1, k))
        coefficients.append(
            ((complement - coefficients[0]) * coefficients[k] - inner_sum) / (k + 1)
            if k
            else coefficients[0] * complement
        )
    return coefficients, complement


def expit(x: Series) -> Series:
    """Return the series of the logistic function of `x`."""
    return x.compose(_compute_expit_coefficients(x.value, x.truncation.degree)[0])


def log_expit(x: Series) -> Series:
    """Return the series of log F(`x`) for the logistic function F, whose derivative is F(−x)."""
    mirrored, value = _compute_expit_coefficients(-x.value, x.truncation.degree - 1)
    return _integrate_slope(x, np.log(value), [-c if k % 2 else c for k, c in enumerate(mirrored)])
