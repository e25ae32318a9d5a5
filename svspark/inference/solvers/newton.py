"""Newton's method for many small problems at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Batch, Mask
from svspark.jit import kernel


@dataclass
class Quadratic(Batch):
    """A function of the parameters, to second order about a point."""

    value: Array  # (problems,)
    gradient: Array  # (problems, parameters)
    information: Array  # (problems, parameters, parameters): minus the Hessian

    @classmethod
    def zeros(cls, problem_count: int, parameter_count: int) -> Quadratic:
        """Return the zero function of `parameter_count` parameters, for `problem_count` problems."""
        return cls(
            np.zeros(problem_count),
            np.zeros((problem_count, parameter_count)),
            np.zeros((problem_count, parameter_count, parameter_count)),
        )

    def __add__(self, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.value + other.value, self.gradient + other.gradient, self.information + other.information
        )

    def __sub__(self, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.value - other.value, self.gradient - other.gradient, self.information - other.information
        )

    def shift_origin(self, shift: Array) -> Quadratic:
        """Return the same quadratic, expanded about its current origin plus `shift`."""
        gradient = self.gradient - multiply_vectors(self.information, shift)
        return Quadratic(self.value + dot(self.gradient + gradient, shift) / 2, gradient, self.information)


@dataclass
class Maximum(Batch):
    """The result of `maximise` for each problem."""

    params: Array  # (problems, parameters)
    quadratic: Quadratic  # the objective about `params`
    converged: Mask


# (parameters of the active problems, their indices in ascending order) -> the objective there
Objective = Callable[[Array, NDArray[np.intp]], Quadratic]
Permutation = NDArray[np.uint64]


def dot(a: Array, b: Array) -> Array:
    """Return the dot products of `a` and `b` along the last axis."""
    return np.einsum("...i,...i->...", a, b)


def multiply_vectors(matrices: Array, vectors: Array) -> Array:
    """Return the products of `matrices` (..., m, n) and `vectors` (..., n)."""
    return np.einsum("...ij,...j->...i", matrices, vectors)


@kernel
def _factor_block(information: Array, free: Mask, order: Permutation, factor: Array, scratch: Array) -> int:
    """Factor the `free` block of `information` as U·D·U′, and return the block's size.

    `order` receives the free parameters in reverse, so that each elimination shortens the rows. Row k of
    `factor` receives column k of U, and its diagonal the pivots, which are forced positive.
    """
    count = 0
    for k in range(len(free) - 1, -1, -1):
        order[count] = k
        count += free[k]
    for i in range(count):
        source = information[order[i]]
        row = factor[i]
        for j in range(i + 1):
            row[j] = source[order[j]]
        scratch[i] = 1e-13 * abs(row[i]) + 1e-100
    for k in range(count - 1, -1, -1):
        row = factor[k]
        row[k] = max(abs(row[k]), scratch[k])
        reciprocal = 1 / row[k]
        for i in range(k):
            target_row = factor[i]
            multiplier = row[i] * reciprocal
            for j in range(i + 1):
                target_row[j] -= multiplier * row[j]
        for i in range(k):
            row[i] *= reciprocal
    return count


@kernel
def _solve_factored(factor: Array, order: Permutation, vector: Array, scratch: Array, out: Array) -> None:
    """Solve the system in `factor` for `vector`, and write the solution to the indices `order` of `out`."""
    for i in range(len(order)):
        scratch[i] = vector[order[i]]
    for k in range(len(order) - 1, -1, -1):
        row = factor[k]
        value = scratch[k]
        for i in range(k):
            scratch[i] -= row[i] * value
    for k in range(len(order)):
        row = factor[k]
        total = scratch[k] / factor[k, k]
        for i in range(k):
            total -= row[i] * scratch[i]
        out[order[k]] = scratch[k] = total


@kernel
def _solve_all(matrices: Array, free: Mask, vectors: Array) -> Array:
    """Solve the `free` block of each of `matrices` for its `vectors` (problems, k, parameters)."""
    size = len(free)
    out = np.zeros(vectors.shape)
    factor = np.empty((size, size))
    order = np.empty(size, np.uint64)
    scratch = np.empty(size)
    for p in range(len(matrices)):
        count = _factor_block(matrices[p], free, order, factor, scratch)
        for k in range(vectors.shape[1]):
            _solve_factored(factor, order[:count], vectors[p, k], scratch, out[p, k])
    return out


@kernel
def _sweep_block(a: Array, free: Mask, pivots: Array, floors: Array, scaled: Array) -> None:
    """Invert the `free` block of `a` in place and fill `pivots`. `floors` and `scaled` are scratch space."""
    size = len(a)
    for k in range(size):
        floors[k] = 1e-13 * abs(a[k, k]) + 1e-100
        for j in range(0 if free[k] else size):
            a[k, j] = a[j, k] = 0.0
    for k in range(size):
        if free[k]:
            row = a[k]
            pivots[k] = max(abs(row[k]), floors[k])
            row[k] = 1.0
            reciprocal = 1 / pivots[k]
            for j in range(size):
                scaled[j] = row[j] * reciprocal
            column = a[:, k].copy()
            a[:, k] = 0.0
            for i in range(size):
                target_row = a[i]
                multiplier = column[i]
                for j in range(size):
                    target_row[j] -= multiplier * scaled[j]
            for j in range(size):
                row[j] = scaled[j]


@kernel
def _sweep_all(matrices: Array, free: Mask, pivots: Array) -> None:
    floors = np.empty(matrices.shape[1])
    scaled = np.empty(matrices.shape[1])
    for problem in range(len(matrices)):
        _sweep_block(matrices[problem], free[problem], pivots[problem], floors, scaled)


@kernel
def _compute_newton_steps(
    params: Array, gradient: Array, information: Array, free: Mask, bounds: Array, max_steps: Array,
    active: NDArray[np.intp],
) -> tuple[Array, Array]:  # fmt: skip
    """Return the Newton step of each `active` problem, and (3, active) measures of it.

    The measures are the Newton decrement (twice the predicted increase), the largest component, and the
    largest component relative to `max_steps`. A parameter at its bound with an outward gradient is fixed.
    """
    size = params.shape[1]
    steps = np.zeros((len(active), size))
    measures = np.zeros((3, len(active)))
    factor = np.empty((size, size))
    order = np.empty(size, np.uint64)
    scratch = np.empty(size)
    is_moving = np.empty(size, np.bool_)
    for row, p in enumerate(active):
        for k in range(size):
            is_at_bound = abs(params[p, k]) >= bounds[p, k] and gradient[p, k] * params[p, k] > 0
            is_moving[k] = free[k] and not is_at_bound
        count = _factor_block(information[p], is_moving, order, factor, scratch)
        _solve_factored(factor, order[:count], gradient[p], scratch, steps[row])
        for k in range(size):
            measures[0, row] += steps[row, k] * gradient[p, k]
            measures[1, row] = max(measures[1, row], abs(steps[row, k]))
            measures[2, row] = max(measures[2, row], abs(steps[row, k]) / max_steps[k])
    return steps, measures


def solve(information: Array, free: Mask, vectors: Array) -> Array:
    """Return `vectors` @ invert(`information`, `free`); faster for few vectors (problems, k, parameters)."""
    vectors = np.broadcast_to(vectors, (len(information), *vectors.shape[-2:]))
    return _solve_all(np.ascontiguousarray(information), free, np.array(vectors, order="C"))


def invert_with_pivots(information: Array, free: Mask | bool = True) -> tuple[Array, Array]:
    """Return the inverse of the `free` block of each `information` matrix, and its pivots.

    The inverse is zero outside the block, and the product of the pivots is the determinant. Pivots are forced
    positive, so that a Newton step ascends even where the objective is not concave.
    """
    inverse = np.array(information, order="C")
    pivots = np.ones(information.shape[:2])
    _sweep_all(inverse, np.array(np.broadcast_to(free, inverse.shape[:2]), order="C"), pivots)
    return inverse, pivots


def invert(information: Array, free: Mask | bool = True) -> Array:
    """Return the inverse of the `free` block of each `information` matrix, with zeros outside it."""
    return invert_with_pivots(information, free)[0]


def take_first_step(start: Array, quadratic: Quadratic, free: Mask, max_steps: Array, bounds: Array) -> Array:
    """Return the parameters after one iteration of `maximise`, given the objective `quadratic` at `start`."""
    start, gradient, information, bounds = map(
        np.ascontiguousarray, (start, quadratic.gradient, quadratic.information, bounds)
    )
    step, (*_, relative_step) = _compute_newton_steps(
        start, gradient, information, free, bounds, max_steps, np.arange(len(start))
    )
    return (start + np.nan_to_num(step / relative_step.clip(1)[:, None])).clip(-bounds, bounds)


def maximise(
    objective: Objective,
    start: Array,
    free: Mask,
    max_steps: Array | float,
    bounds: Array | None = None,
    precision: Array | float = 2e-4,
    max_iterations: int = 100,
    value_tolerance: float = 1e-10,
    negligible_decrement: float = np.inf,
) -> Maximum:
    """Maximise `objective` from `start` (problems, parameters) by damped Newton iterations.

    Only the parameters in the mask `free` change, by at most `max_steps` an iteration and within ±`bounds`. A
    step is accepted if the objective falls by at most `value_tolerance`, the error in its value.

    A problem has converged when no parameter would change by `precision` or a tenth of its standard error;
    that final step is taken without another evaluation. It has also converged when the Newton decrement is
    below both precision² and `negligible_decrement`, as along an effect that diverges. After
    `max_iterations`, the remaining problems are returned as not converged.
    """
    bounds = np.full(start.shape, np.inf) if bounds is None else np.array(bounds, order="C")
    params = np.ascontiguousarray(start.clip(-bounds, bounds))
    active = np.arange(len(start))
    best = objective(params, active)
    precision = np.broadcast_to(precision, len(start))
    best = Quadratic(*map(np.ascontiguousarray, vars(best).values()))
    max_steps = np.full(len(free), max_steps)
    converged = np.zeros(len(start), bool)
    damping = np.ones(len(start))
    final_step = np.zeros(start.shape)
    for _ in range(max_iterations):
        step, (decrement, largest_step, relative_step) = _compute_newton_steps(
            params, best.gradient, best.information, free, bounds, max_steps, active
        )
        is_small = (largest_step < precision[active]) & (decrement < 0.01)
        is_stalled = damping[active] < 1e-6  # the remaining increase is below rounding error
        is_done = (
            is_small
            | (decrement < np.minimum(precision[active] ** 2, negligible_decrement))
            | (is_stalled & (decrement < 1e-5))
        )
        converged[active[is_done]] = True
        final_step[active[is_small]] = step[is_small]

        is_continuing = ~is_done & ~is_stalled & np.isfinite(decrement)
        step *= (damping[active] / relative_step.clip(1))[:, None]
        active = active[is_continuing]
        if not len(active):
            break
        bound = bounds.take(active, 0)
        proposal = (params.take(active, 0) + step.compress(is_continuing, 0)).clip(-bound, bound)
        trial = objective(proposal, active)
        is_accepted = (trial.value >= best.value[active] - value_tolerance) & np.isfinite(
            trial.information.sum((1, 2))
        )
        accepted = slice(None) if is_accepted.all() else is_accepted
        params[active[accepted]] = proposal[accepted]
        best[active[accepted]] = trial[accepted]
        damping[active] = np.where(is_accepted, np.minimum(4 * damping[active], 1), damping[active] / 3)
    return Maximum(params + final_step, best.shift_origin(final_step), converged)
