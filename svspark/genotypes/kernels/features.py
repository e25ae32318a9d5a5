"""Per-sample features, kept as their factors.

Most features are a factor times each column of the design. Stored whole, they would fill a worker's memory,
and reading them back would take longer than multiplying them again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.kernels.simd_codegen import LANES, Term

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Ranks = NDArray[np.int32]  # each genotyped sample's row in a table; if not analysed, 0, a row of zeros
MOST_SAMPLES = 8192  # in a tile
UNCALLED = -1  # in place of a power of g: 1 where the call is missing, and else 0
_TILE_BYTES = 600_000  # it stays in the second-level cache while every variant visits it


def row_length(covariates: int, factors: int) -> int:
    """Return the length of a table's rows, which is a whole number of cache lines."""
    return LANES * -(-(covariates + factors) // LANES)


class Features:
    """Factor k times each of the first widths[k] columns of a design, whose first is the intercept.

    The features are numbered with the factors themselves first, and then each one's products.
    """

    def __init__(self, design: Array, widths: Sequence[int], depths: Sequence[int] = ()) -> None:
        """`design` is (columns, samples). The caller fills in `factors`.

        With `depths`, factor k's features are also multiplied by each of the first depths[k] columns, which
        are at most widths[k]. `outer` then numbers them.
        """
        self.widths = widths
        covariates, n = design[1 : max(widths)], design.shape[1]
        first, self.stride = row_length(len(covariates), 0), row_length(len(covariates), len(widths))
        first = min(first, self.stride - len(widths))  # the factors start a cache line if there is room
        size = (1 + n) * self.stride
        flat = np.zeros(size + 2 * LANES, np.float32)  # to align it, and to read a vector past its end
        self.table = flat[-flat.ctypes.data % 64 // 4 :][:size].reshape(1 + n, -1)
        self._covariates = self.table[1:, : len(covariates)]
        self.factors = self.table[1:, first : first + len(widths)]
        self._covariates[:] = covariates.T
        self._starts: list[int] = np.cumsum([len(widths), *(width - 1 for width in widths)]).tolist()

        def vectors(start: int, size: int, factor: int | None, to: int) -> list[Term]:
            edges = [start, *range(start // LANES * LANES + LANES, start + size, LANES), start + size]
            return [Term(a, b - a, factor, None, to + a - start) for a, b in pairwise(edges) if a < b]

        self.terms = vectors(first, len(widths), None, 0)  # that sum every feature
        for k, width in enumerate(widths):
            self.terms += vectors(0, width - 1, first + k, self._starts[k])
        self._size, self.outer = self._starts[-1], []
        # Where in a row each feature has its factor and its covariate, which is -1 for the intercept.
        self.parts = np.array([(first + k, j - 1) for _, (k, j) in sorted(self.places().items())]).T
        for k, depth in enumerate(depths):
            numbers = np.tile(self.of_factor(k), (depth, 1))
            for j in range(1, depth):
                low = (j - 1) // LANES * LANES  # the columns before it come by symmetry
                count = widths[k] - 1 - low
                self.terms += [
                    t._replace(covariate=j - 1) for t in vectors(low, count, first + k, self._size)
                ]
                numbers[j] = np.r_[numbers[: 1 + low, j], self._size + np.arange(count)]
                self._size += count
            self.outer.append(numbers)

    def __len__(self) -> int:
        return self._size

    def of_factor(self, k: int) -> list[int]:
        """Return the numbers of its features, in the order of the design's columns."""
        return [k, *range(self._starts[k], self._starts[k + 1])]

    def places(self) -> dict[int, tuple[int, int]]:
        """Return the factor and the column of the design that make each feature."""
        return {number: (k, j) for k in range(len(self.widths)) for j, number in enumerate(self.of_factor(k))}

    @cached_property
    def totals(self) -> Array:
        """Return each feature's sum over all samples."""
        products = np.zeros((self.factors.shape[1], self._covariates.shape[1]))
        for start in range(0, len(self.factors), MOST_SAMPLES):
            part = slice(start, start + MOST_SAMPLES)
            products += self.factors[part].T.astype(float) @ self._covariates[part]
        used = (row[:count] for row, count in zip(products, np.diff(self._starts)))
        return np.concatenate([self.factors.sum(0, float), *used])

    def tiles(self, rank: Ranks, sparse: bool = False) -> Iterator[tuple[int, Ranks]]:
        """Yield runs of the genotyped samples: where each starts, which is a multiple of 64, and its ranks.

        A `sparse` pass makes many sums of few rows, so adding up small tiles would cost it the most.
        """
        fitting = MOST_SAMPLES if sparse else _TILE_BYTES / self.table.nbytes * len(rank)
        size = 64 * int(np.clip(fitting, 256, MOST_SAMPLES) // 64)
        for start in range(0, len(rank), size):
            yield start, rank[start : start + size]


@dataclass(frozen=True, eq=False)
class MomentRequest:
    """The sums Σᵢ gᵢ^power · features[i, column], for pairs of a column and a power."""

    features: Features
    columns: Indices
    powers: Indices  # either all UNCALLED, or none
    leeway: Array | None = None  # the step to which each may round its feature, over the feature's RMS

    @classmethod
    def of_uncalled(cls, features: Features, count: int) -> MomentRequest:
        """Ask for the first features' sums over the samples without a call."""
        return cls(features, np.arange(count), np.full(count, UNCALLED))

    @property
    def is_of_uncalled(self) -> bool:
        return bool(self.powers[0] == UNCALLED)

    @cached_property
    def terms(self) -> list[Term]:
        """Return the terms that sum the wanted features, and as few others as may be."""
        terms = []
        for term in self.features.terms:
            if len(own := self.columns[(term.to <= self.columns) & (self.columns < term.to + term.size)]):
                terms.append(term._replace(size=int(own.max()) + 1 - term.to))
        return terms

    @cached_property
    def by_power(self) -> tuple[list[tuple[int, Term]], Indices]:
        """Return the terms to sum with each power of g as weight, and where they leave each wanted sum."""
        terms, picks, size = [], np.empty(len(self.columns), np.intp), 0
        for term in self.terms:
            within = (term.to <= self.columns) & (self.columns < term.to + term.size)
            for power in np.unique(self.powers[within]).tolist():
                own = within & (self.powers == power)
                picks[own] = size + self.columns[own] - term.to
                terms.append((power, term._replace(to=size)))
                size += term.size
        return terms, picks
