"""The samples whose likelihood is evaluated exactly: a different subset for each variant."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Offsets
from svspark.inference.likelihood import ParameterLayout
from svspark.inference.series.taylor import Coefficient
from svspark.jit import kernel

SLICE_SIZE = 8192  # entries evaluated together, so that a series' temporaries stay in cache
_TILE_SIZE = 512  # entries whose design rows fit in the L1 cache


@kernel
def _combine_rows(
    design: Array, first_row: int, end_row: int, offsets: Offsets, params: Array, first_param: int
) -> Array:
    """Return each entry's design rows `first_row:end_row` times its variant's `params[first_param:]`."""
    out = np.zeros(offsets[-1] - offsets[0])
    for v in range(len(offsets) - 1):
        if offsets[v] < offsets[v + 1]:
            total = out[offsets[v] - offsets[0] : offsets[v + 1] - offsets[0]]
            for j in range(first_row, end_row):
                column = design[j, offsets[v] : offsets[v + 1]]
                factor = params[v, first_param + j - first_row]
                for i in range(len(total)):
                    total[i] += factor * column[i]
    return out


@kernel
def _add_products(
    design: Array, rows: tuple[int, int], other_rows: tuple[int, int], offsets: Offsets, weights: Array,
    out: Array, out_row: int, out_column: int,
) -> None:  # fmt: skip
    """Add Σ weight · design[rows] · design[other_rows]′ to each variant's `out[out_row:, out_column:]`."""
    weighted = np.empty(_TILE_SIZE)
    for v in range(len(offsets) - 1):
        for start in range(offsets[v], offsets[v + 1], _TILE_SIZE):
            stop = min(start + _TILE_SIZE, offsets[v + 1])
            weight = weights[start - offsets[0] : stop - offsets[0]]
            for k in range(other_rows[1] - other_rows[0]):
                column = design[other_rows[0] + k, start:stop]
                for i in range(stop - start):
                    weighted[i] = weight[i] * column[i]
                is_symmetric = rows == other_rows
                for j in range(k + 1 if is_symmetric else rows[1] - rows[0]):
                    column = design[rows[0] + j, start:stop]
                    total = 0.0
                    for i in range(stop - start):
                        total += weighted[i] * column[i]
                    out[v, out_row + j, out_column + k] += total
                    if is_symmetric and j < k:
                        out[v, out_row + k, out_column + j] += total


@kernel
def _take_segments(rows: Array, starts: Offsets, offsets: Offsets) -> Array:
    """Copy column segments of `rows`: segment v starts at `starts[v]`, and goes to `offsets[v]`."""
    out = np.empty((len(rows), offsets[-1]))
    for j in range(len(rows)):
        for v in range(len(starts)):
            source = rows[j, starts[v] :]
            target = out[j, offsets[v] : offsets[v + 1]]
            for i in range(len(target)):
                target[i] = source[i]
    return out


@dataclass(frozen=True)
class SampleSubsets:
    """The samples of several variants, concatenated. An entry is one (variant, sample) pair."""

    design: Array  # (1 + columns, entries): the centred genotype, the intercept, the covariates
    outcome: Array  # (rows, entries)
    offsets: Offsets

    @classmethod
    def stack(cls, genotype: Array, design: Array, outcome: Array) -> SampleSubsets:
        """Join equal subsets: `genotype` (subsets, n), `design` and `outcome` (rows, subsets, n)."""
        subset_count, sample_count = genotype.shape
        joined = np.concatenate([genotype[None], design]).reshape(-1, subset_count * sample_count)
        return cls(
            joined,
            outcome.reshape(-1, subset_count * sample_count),
            np.arange(subset_count + 1) * sample_count,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Offsets:
        """The number of entries of each variant."""
        return np.diff(self.offsets)

    @property
    def span(self) -> slice:
        """The entries that this object covers. A slice uses the arrays of the object that it came from."""
        return slice(self.offsets[0], self.offsets[-1])

    @property
    def outcome_rows(self) -> list[Array]:
        """The rows of the outcome for the entries in `span`."""
        return list(self.outcome[:, self.span])

    def take(self, variants: NDArray[np.intp]) -> SampleSubsets:
        """Return the subsets of `variants`, which are distinct and in ascending order."""
        if len(variants) == len(self):
            return self
        starts = self.offsets[variants]
        offsets = np.r_[0, np.cumsum(self.sizes[variants])]
        design, outcome = (_take_segments(rows, starts, offsets) for rows in (self.design, self.outcome))
        return SampleSubsets(design, outcome, offsets)

    def iter_slices(self) -> Iterator[SampleSubsets]:
        """Yield views of at most SLICE_SIZE consecutive entries. Each has offsets for all the variants."""
        for start in range(0, self.offsets[-1], SLICE_SIZE):
            yield SampleSubsets(self.design, self.outcome, self.offsets.clip(start, start + SLICE_SIZE))

    def broadcast_to_entries(self, values: Coefficient) -> Array:
        """Return `values`, a scalar or an array, as an array with one value per entry."""
        return values if np.ndim(values) else np.full(self.offsets[-1] - self.offsets[0], values, float)

    def sum_by_variant(self, values: Coefficient) -> Array:
        """Return the sum of `values` over each variant's entries."""
        out = np.zeros((len(self), 1, 1))
        _add_products(self.design, (1, 2), (1, 2), self.offsets, self.broadcast_to_entries(values), out, 0, 0)
        return out.ravel()

    def compute_linear_predictor(self, layout: ParameterLayout, a: int, params: Array) -> Array:
        """Return each entry's linear predictor `a` of `layout`, at its variant's row of `params`."""
        return _combine_rows(self.design, *layout.design_rows[a], self.offsets, params, layout.starts[a])

    def add_gradient(self, layout: ParameterLayout, a: int, slopes: Coefficient, out: Array) -> None:
        """Add Σ `slopes` · zₐ to `out` (variants, parameters); zₐ is predictor `a`'s design in `layout`."""
        column = out.reshape(*out.shape, 1)
        _add_products(
            self.design,
            layout.design_rows[a],
            (1, 2),
            self.offsets,
            self.broadcast_to_entries(slopes),
            column,
            layout.starts[a],
            0,
        )

    def add_information(
        self, layout: ParameterLayout, a: int, b: int, weights: Coefficient, out: Array
    ) -> None:
        """Add Σ `weights` · zₐzᵦ′ to block (`a`, `b`) of the matrices `out` in `layout`, for a ≤ b.

        The caller fills in the lower blocks with `mirror_upper`.
        """
        _add_products(
            self.design, layout.design_rows[a], layout.design_rows[b], self.offsets,
            self.broadcast_to_entries(weights),
            out, layout.starts[a], layout.starts[b],
        )  # fmt: skip


@kernel
def mirror_upper(matrices: Array) -> Array:
    """Copy the upper triangle of each of `matrices` to its lower triangle in place, and return them."""
    for matrix in matrices:
        for i in range(len(matrix)):
            for j in range(i):
                matrix[i, j] = matrix[j, i]
    return matrices
