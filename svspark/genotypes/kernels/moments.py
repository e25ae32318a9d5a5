"""Sums of powers of the centred genotype times features, put together from each class of calls."""

from typing import TYPE_CHECKING

import numpy as np

from svspark.arrays import Array, Mask
from svspark.genotypes.kernels import fractional_dosages, hard_calls
from svspark.genotypes.kernels.features import Features, Indices, MomentRequest
from svspark.genotypes.kernels.fractional_dosages import ABSOLUTE_CUBE
from svspark.genotypes.kernels.rounding import reference_of, rounded_table
from svspark.genotypes.kernels.simd_codegen import adder
from svspark.genotypes.matrices import MISSING_CALL
from svspark.jit import kernel

if TYPE_CHECKING:
    from svspark.genotypes.kernels.centred import CentredGenotypes

_CODES = np.arange(4)


@kernel
def _subtract_others(sums: Array, spared: Indices, totals: Array) -> None:
    """Fill in each variant's spared class, so far zero, from the totals over all classes."""
    for v in range(len(sums)):
        own = sums[v]
        for j in range(len(totals) if spared[v] != MISSING_CALL else 0):
            own[spared[v], j] = totals[j] - (own[0, j] + own[1, j] + own[2, j] + own[3, j])


@kernel
def _weigh_classes(sums: Array, raised: Array, columns: Indices, powers: Indices) -> Array:
    out = np.empty((len(sums), len(columns)))
    for v in range(len(sums)):
        own, weights = sums[v], raised[v]
        for s in range(len(columns)):
            j, k = np.uint64(columns[s]), np.uint64(powers[s])
            out[v, s] = weights[0, k] * own[0, j] + weights[1, k] * own[1, j] + weights[2, k] * own[2, j]
    return out


@kernel
def _raise_codes(mean: Array) -> Array:
    """Return (variants, codes, powers) of the centred calls. A missing call is 0."""
    raised = np.ones((len(mean), 4, ABSOLUTE_CUBE + 1))
    for v in range(len(mean)):
        for code in range(4):
            for k in range(1, ABSOLUTE_CUBE):
                raised[v, code, k] = raised[v, code, k - 1] * (code - mean[v]) * (code != MISSING_CALL)
            raised[v, code, ABSOLUTE_CUBE] = abs(raised[v, code, 3])
    return raised


def _class_sums(
    variants: CentredGenotypes, wanted: MomentRequest, is_rounded: Mask
) -> tuple[Array, Array | float]:
    """Return the sums of each class of calls, with a fourth as scratch, and what listed dosages add.

    The spared class comes by subtraction. It is a large one, since a small one would drown in the rounding,
    and listed samples count in it.
    """
    block, rows, tally, features = variants.block, variants.rows, variants.tally, wanted.features
    rank, mask, rest = block.samples.rank, block.samples.mask, None
    spared = np.where(is_rounded, reference_of(tally), tally.codes.argmax(1))
    sizes = tally.codes * ((spared[:, None] != _CODES) & (_CODES != MISSING_CALL) & ~is_rounded[:, None])
    sums, add = np.zeros((len(rows), 4, len(features))), adder(features.stride, wanted.terms)
    sums[:, MISSING_CALL] = block.uncalled.sums(rows, add, features, rank, len(features))
    if len(some := np.flatnonzero(is_rounded)):
        rounded_table(wanted, rank).add_classes(block.words, rows[some], tally[some], some, sums)
    if variants.fractional.any():
        counted = _raise_codes(variants.mean)[np.arange(len(rows)), spared]
        rest = fractional_dosages.Moments(variants.dosages, variants.mean, counted, wanted)
    for tile in features.tiles(rank) if rest or sizes.any() else ():
        hard_calls.add_classes(block.words, rows, sizes, mask, add, features.table, *tile, sums)
        if rest:
            rest.add(*tile)
    _subtract_others(sums, spared, features.totals)
    return sums, rest.sums() if rest else 0.0


def of_called(variants: CentredGenotypes, wanted: MomentRequest, is_rounded: Mask) -> Array:
    """Return (variants, sums). Those that `is_rounded` names take theirs from rounded features."""
    sums, listed = _class_sums(variants, wanted, is_rounded)
    return _weigh_classes(sums, _raise_codes(variants.mean), wanted.columns, wanted.powers) + listed


def of_uncalled(variants: CentredGenotypes, wanted: MomentRequest) -> Array:
    """Return (variants, sums) over the samples without a call."""
    features, rank = wanted.features, variants.samples.rank
    add = adder(features.stride, wanted.terms)
    sums = variants.block.uncalled.sums(variants.rows, add, features, rank, int(wanted.columns.max()) + 1)
    if (listed := variants.fractional & (variants.n_missing > 0)).any():
        fractional_dosages.add_missing(variants.dosages, listed, add, features, rank, sums)
    return sums.take(wanted.columns, 1)


def by_call(variants: CentredGenotypes, features: Features) -> Array:
    """Return (variants, 3, features): their sums over the samples with each hard call."""
    every = MomentRequest(features, np.arange(len(features)), np.ones(len(features), np.intp))
    return _class_sums(variants, every, np.zeros(len(variants), bool))[0][:, :MISSING_CALL].copy()
