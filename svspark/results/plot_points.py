"""The points of a Manhattan plot, thinned on a grid so that the points of any row ranges can be merged."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Array

# -log10 p is counted in BIN_COUNT bins of BIN_WIDTH, and in one more for the tail above them.
BIN_WIDTH = 0.002
BIN_COUNT = 1950
POINT_DTYPE = np.dtype([("pos", np.int64), ("mlog10p", np.float64), ("band", np.uint8), ("is_shrunk", bool)])
UNTHINNED = -1  # the `column_shift` of points that are all present
_MAX_UNTHINNED_POINTS = 20_000
_MIN_GRID_COLUMNS = 1000  # a cell is then smaller than a plotted dot
_BINS_PER_GRID_ROW = 25


def get_histogram_bins(mlog10p: Array) -> NDArray[np.intp]:
    """Return the bin of each -log10 p, from 0 to BIN_COUNT, which is the tail."""
    return np.clip(mlog10p / BIN_WIDTH, 0, BIN_COUNT).astype(np.intp)


def choose_column_shift(span: int, point_count: int) -> int:
    """Return log2 of the grid's column width for `point_count` points over `span` bp, or UNTHINNED."""
    if point_count <= _MAX_UNTHINNED_POINTS:
        return UNTHINNED
    return max(0, (span // _MIN_GRID_COLUMNS).bit_length() - 1)


@dataclass(frozen=True)
class PlotPoints:
    """Tested rows as points, in row order within each chromosome.

    Thinning keeps the first point of each grid cell, and every point that is shrunk or in the tail. Column
    widths are powers of two, so thinning on a fine grid first does not change the result on a coarser one.
    """

    by_chromosome: dict[str, np.ndarray] = field(default_factory=dict)  # arrays of POINT_DTYPE
    extents: dict[str, tuple[int, int]] = field(default_factory=dict)  # first and last position, unthinned
    column_shift: int = UNTHINNED  # of the coarsest grid that was applied

    @classmethod
    def from_points(cls, chromosomes: list[str], codes: np.ndarray, points: np.ndarray) -> PlotPoints:
        """Group `points` by `codes`, which index `chromosomes`. Every chromosome must have a point."""
        if len(chromosomes) > 1:
            boundaries = np.bincount(codes).cumsum()[:-1]
            groups = np.split(points[np.argsort(codes, kind="stable")], boundaries)
        else:
            groups = [points]
        by_chromosome = dict(zip(chromosomes, groups))
        extents = {
            chrom: (int(group["pos"].min()), int(group["pos"].max()))
            for chrom, group in by_chromosome.items()
        }
        return cls(by_chromosome, extents)

    @classmethod
    def merge(cls, inputs: Iterable[PlotPoints]) -> PlotPoints:
        """Concatenate the points of consecutive row ranges."""
        groups: dict[str, list[np.ndarray]] = {}
        extents: dict[str, tuple[int, int]] = {}
        column_shift = UNTHINNED
        for points in inputs:
            column_shift = max(column_shift, points.column_shift)
            for chrom, group in points.by_chromosome.items():
                groups.setdefault(chrom, []).append(group)
                positions = (*points.extents[chrom], *extents.get(chrom, ()))
                extents[chrom] = min(positions), max(positions)
        return cls({chrom: np.concatenate(arrays) for chrom, arrays in groups.items()}, extents, column_shift)

    def __len__(self) -> int:
        return sum(map(len, self.by_chromosome.values()))

    @property
    def span(self) -> int:
        """The summed length of the extents, in bp."""
        return sum(last - first for first, last in self.extents.values())

    def to_array(self) -> np.ndarray:
        """Return all points as one array of POINT_DTYPE, chromosome by chromosome."""
        return np.concatenate([np.empty(0, POINT_DTYPE), *self.by_chromosome.values()])

    def thin(self, column_shift: int) -> PlotPoints:
        """Return the points thinned on a grid whose columns are 2**`column_shift` bp wide."""
        if column_shift == UNTHINNED:
            return self
        thinned = {}
        for chrom, points in self.by_chromosome.items():
            bins = get_histogram_bins(points["mlog10p"])
            is_exempt = (bins == BIN_COUNT) | points["is_shrunk"]
            cells = (points["pos"] >> column_shift) * BIN_COUNT + bins // _BINS_PER_GRID_ROW
            cells[is_exempt] = -1  # no grid cell has this number
            thinned[chrom] = points[is_exempt | ~pd.Index(cells).duplicated()]
        return PlotPoints(thinned, self.extents, max(column_shift, self.column_shift))
