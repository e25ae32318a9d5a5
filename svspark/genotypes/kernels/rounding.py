"""Features rounded to a few bytes, from which a common variant's sums come several times as fast.

Each value is rounded up or down at random, with the chances that leave its expectation as it was. So a sum
is unbiased whatever the genotypes have to do with the features, and its error averages out over the carriers.
docs/expansion.md sizes that error.
"""

from weakref import WeakKeyDictionary

import numpy as np

from svspark.arrays import Array, Mask
from svspark.genotypes.kernels.byte_products import (
    LARGEST,
    LONGEST_TILE,
    MOST_GENOTYPED,
    PANEL,
    RUN,
    Bytes,
    Integers,
    interleaved,
    multiply,
)
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.genotypes.kernels.features import Floats, Indices, MomentRequest, Ranks
from svspark.genotypes.kernels.hard_calls import Words
from svspark.genotypes.matrices import MISSING_CALL
from svspark.jit import kernel

_BASE = 2 * LARGEST + 1
_MOST_DIGITS = 4  # they hold more than a float does
_TILE_BYTES = 250_000  # it stays in the second-level cache while every variant visits it
_FEWEST_CARRIERS = 1000  # over whom the errors must average out
_LEAST_SHARE = 0.07  # of the genotyped samples; fewer carriers are quicker to visit one by one


def reference_of(tally: GenotypeCounts) -> Indices:
    """Return the code of each variant's commoner homozygote."""
    return np.where(tally.codes[:, 2] > tally.codes[:, 0], 2, 0)


def suits_rounding(tally: GenotypeCounts, n_genotyped: int) -> Mask:
    """Tell which variants' sums are both quicker and close enough from a rounded table."""
    called = tally.codes[:, :MISSING_CALL]
    with np.errstate(all="ignore"):
        mean = tally.total / tally.called
    # Samples without a hard call are rounded with the reference class, and taken out of it unrounded.
    is_quiet = (reference_of(tally) - mean) ** 2 * tally.codes[:, MISSING_CALL] <= tally.sum_squares
    is_common = called.sum(1) - called.max(1) >= max(_FEWEST_CARRIERS, _LEAST_SHARE * n_genotyped)
    return is_common & is_quiet & (n_genotyped < MOST_GENOTYPED)


@kernel
def _feature(table: Floats, row: int, factor: int, covariate: int) -> float:
    return float(np.float64(table[row, factor]) * (table[row, covariate] if covariate >= 0 else 1))


@kernel
def _extents(table: Floats, factors: Indices, covariates: Indices) -> tuple[Array, Array]:
    """Return some features' largest absolute values, and their root mean squares."""
    largest, squares = np.zeros(len(factors)), np.zeros(len(factors))
    for i in range(len(table)):
        for j in range(len(factors)):
            value = _feature(table, np.uint64(i), factors[j], covariates[j])
            largest[j], squares[j] = max(largest[j], abs(value)), squares[j] + value * value
    return largest, np.sqrt(squares / (len(table) - 1))


@kernel
def _round(
    table: Floats, rank: Ranks, factors: Indices, covariates: Indices, scales: Array, n_digits: Indices,
    chances: Floats, out: Bytes,
) -> None:  # fmt: skip
    """Write for each sample the digits of each feature times its scale, the lowest first."""
    for i in range(len(rank)):
        row, column = np.uint64(rank[i]), np.uint64(0)
        for j in range(len(factors)):
            whole = np.floor(scales[j] * _feature(table, row, factors[j], covariates[j]) + chances[i, j])
            for _ in range(n_digits[j] - 1):
                higher = np.rint(whole / _BASE)
                out[i, column], whole, column = whole - _BASE * higher, higher, column + np.uint64(1)
            out[i, column], column = min(max(whole, -LARGEST), LARGEST), column + np.uint64(1)


@kernel
def _fill_classes(
    products: Integers, rows: Indices, reference: Indices, owners: Indices, units: Array, excess: Array,
    out: Array,
) -> None:  # fmt: skip
    for v in range(len(rows)):
        own, other = out[rows[v]], 2 - reference[v]
        for j in range(len(owners)):
            alleles, heterozygous = products[0, v, j] * units[j], products[1, v, j] * units[j]
            own[1, owners[j]] += heterozygous
            own[other, owners[j]] += (alleles - heterozygous) / 2
        for j in range(len(excess)):
            own[MISSING_CALL, j] -= excess[j]


def _padded(n_columns: int) -> int:
    return -(-n_columns // PANEL) * PANEL


class RoundedTable:
    """The features of one request, for the genotyped samples in their order. Each takes a column a digit."""

    def __init__(self, wanted: MomentRequest, rank: Ranks) -> None:
        assert wanted.leeway is not None
        self.rank, features = rank, wanted.features
        leeway = np.full(len(features), np.inf)
        np.minimum.at(leeway, wanted.columns, wanted.leeway)
        # A sum with the first power of g is linear in the alleles. The others come first, and get two passes.
        curved = np.unique(wanted.columns[wanted.powers != 1])
        columns = np.r_[curved, np.setdiff1d(wanted.columns, curved)]
        largest, typical = _extents(features.table, *features.parts.take(columns, 1))
        # A constant, such as a linear model's weight, needs only the sizes of the classes.
        means = features.totals[columns] / len(features.factors)
        varies = np.abs(means) < largest * (1 - 1e-12)
        self._constants, self._values = columns[~varies], means[~varies]
        columns, largest, typical = columns[varies], largest[varies], typical[varies]

        levels = 2 * largest / (leeway[columns] * typical) + 1
        n_digits = np.fmin(np.ceil(np.log(levels) / np.log(_BASE)), _MOST_DIGITS).clip(1).astype(np.intp)
        steps, owners = largest / (_BASE**n_digits // 2), np.repeat(np.arange(len(columns)), n_digits)
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)  # of each digit in its feature
        self._owners, self._units = columns[owners], steps[owners] * _BASE**places
        self._width, self._first = _padded(len(owners)), _padded(int(np.isin(self._owners, curved).sum()))
        self._table, totals = self._fill(features.table, features.parts.take(columns, 1), steps, n_digits)
        # What the rounded totals have beyond the true ones.
        self._excess = np.zeros(len(features))
        np.add.at(self._excess, self._owners, totals[: len(owners)] * self._units)
        self._excess[columns] -= features.totals[columns]

    def _fill(self, exact: Floats, parts: Indices, steps: Array, n_digits: Indices) -> tuple[Bytes, Array]:
        """Return the tiles of digits, and each column's total."""
        size = int(np.clip(_TILE_BYTES // max(self._width, 1) // RUN * RUN, RUN, LONGEST_TILE))
        starts = range(0, len(self.rank), size)
        table, totals = np.empty((len(starts), size * self._width), np.int8), np.zeros(self._width)
        rng = np.random.default_rng(0)  # a step that runs twice must write the same
        for start, out in zip(starts, table):
            tile, some = np.zeros((size, self._width), np.int8), self.rank[start : start + size]
            _round(
                exact,
                some,
                *parts,
                1 / steps,
                n_digits,
                rng.random((len(some), len(steps)), np.float32),
                tile,
            )
            out[:] = interleaved(tile)
            totals += tile.sum(0, np.int32)
        return table, totals

    def add_classes(
        self, words: Words, variants: Indices, tally: GenotypeCounts, rows: Indices, out: Array
    ) -> None:
        """Add to some rows of `out` (variants, 4, features) the sums of the called classes but the reference.

        `variants` are those rows' places in `words`. The fourth class gets what makes the reference come by
        subtraction from the unrounded totals. A feature wanted only with the first power of g has half of
        each heterozygote in each homozygote.
        """
        reference = reference_of(tally)
        products = multiply(words, variants, reference == 2, self._table, self._width, self._first)
        sizes = tally.codes[:, :MISSING_CALL] * (np.arange(MISSING_CALL) != reference[:, None])
        out[np.ix_(rows, range(MISSING_CALL), self._constants)] += sizes[:, :, None] * self._values
        _fill_classes(products, rows, reference, self._owners, self._units, self._excess, out)


_tables: WeakKeyDictionary[MomentRequest, RoundedTable] = WeakKeyDictionary()


def rounded_table(wanted: MomentRequest, rank: Ranks) -> RoundedTable:
    """Return a request's table, which is kept for as long as the request is."""
    if wanted not in _tables or not np.array_equal(_tables[wanted].rank, rank):
        _tables[wanted] = RoundedTable(wanted, rank)
    return _tables[wanted]
