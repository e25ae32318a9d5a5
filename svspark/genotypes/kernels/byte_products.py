"""The matrix product of packed calls and a table of bytes, in exact integer arithmetic.

A processor multiplies and adds four times as many bytes as floats in one instruction. So for a common
variant, visiting every sample in this way is quicker than finding its carriers and adding their floats.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from svspark.arrays import Mask
from svspark.genotypes.kernels.features import Indices
from svspark.genotypes.kernels.hard_calls import Words
from svspark.genotypes.kernels.intrinsics import address, intrinsic, load, prefetch, repeated, store
from svspark.genotypes.matrices import LOW_BITS
from svspark.jit import kernel

Bytes = NDArray[np.int8]
Integers = NDArray[np.int32]
LARGEST = 127  # byte in a table
PANEL = 8  # columns in a vector, which holds four samples of each
RUN = 256  # samples whose sums fit in 16 bits
LONGEST_TILE = 2048  # samples
MOST_GENOTYPED = 2**31 // (2 * LARGEST)  # whose sums fit in 32 bits
_GROUP = 10  # vectors of sums that the registers hold, and so the variants that are unpacked together
_ROW = LONGEST_TILE // 8 + 8  # words between their unpacked calls; not a power of two, for the cache
_PAIRS, _ONE = np.uint64(0x0303030303030303), np.uint64(1)
_BYTE, _SHORT, _INT, _INDEX = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def interleaved(tile: Bytes) -> Bytes:
    """Arrange (samples, columns) as `multiply` reads them: by panel, and in the order of `_unpack`."""
    samples, columns = tile.shape
    return tile.reshape(samples // 16, 4, 4, columns // PANEL, PANEL).transpose(3, 2, 0, 4, 1).ravel()


def _alternate(builder: Any, vector: Any) -> list[Any]:
    """Return a vector's even lanes and its odd ones."""
    lanes = ir.VectorType(_INT, vector.type.count // 2)
    return [builder.shuffle_vector(vector, vector, lanes([*range(k, 2 * lanes.count, 2)])) for k in (0, 1)]


def _add_products(builder: Any, total: Any, weights: Any, values: Any) -> None:
    """Add the products of each two neighbouring lanes to one lane of `total`."""
    wide = ir.VectorType(_INT, 2 * PANEL)
    pairs = zip(_alternate(builder, weights), _alternate(builder, values))
    both = builder.add(*(builder.mul(builder.zext(w, wide), builder.sext(x, wide)) for w, x in pairs))
    # The limits are never reached, but only with them does LLVM see that all this is one x86 instruction.
    for name, limit in ("smax", -(2**15)), ("smin", 2**15 - 1):
        kind = ir.FunctionType(wide, [wide, wide])
        clamp = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{wide.count}i32")
        both = builder.call(clamp, [both, wide([limit] * wide.count)])
    before = builder.load(total)
    builder.store(builder.add(before, builder.trunc(both, before.type)), total)


def _product_of(panels: int) -> Any:
    """Return the loop that adds to out[row:, column:] for so many panels, and as many rows as then fit."""
    n_rows, shorts = _GROUP // panels, ir.VectorType(_SHORT, 2 * PANEL)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, _, _, size, _, width, row, column = args

        def at(array: int, *products: tuple[Any, Any]) -> Any:
            offset = _INDEX(0)
            for factors in products:
                offset = builder.add(
                    offset, builder.mul(*(_INDEX(x) if type(x) is int else x for x in factors))
                )
            return builder.gep(first(array, _INDEX(0)), [offset])

        first = partial(address, context, builder, signature, args)
        totals = {(r, p): cgutils.alloca_once(builder, shorts) for r in range(n_rows) for p in range(panels)}
        with cgutils.for_range_slice(builder, _INDEX(0), size, _INDEX(RUN)) as (run, _):
            for total in totals.values():
                builder.store(shorts(None), total)
            with cgutils.for_range_slice(builder, run, builder.add(run, _INDEX(RUN)), _INDEX(4)) as (i, _):
                starts = [
                    at(1, (args[2], 1), (column, size), (p * PANEL, size), (i, PANEL)) for p in range(panels)
                ]
                values = [load(builder, start, _BYTE, 4 * PANEL) for start in starts]
                for r in range(n_rows):
                    start = at(0, (row, 8 * _ROW), (r, 8 * _ROW), (i, 1))
                    four = builder.load(builder.bitcast(start, _INT.as_pointer()))
                    weights = builder.bitcast(repeated(builder, four, PANEL), values[0].type)
                    for p in range(panels):
                        _add_products(builder, totals[r, p], weights, values[p])
            for (r, p), total in totals.items():
                more = builder.sext(builder.load(total), ir.VectorType(_INT, shorts.count))
                target = at(4, (row, width), (r, width), (column, 1), (p, PANEL))
                before = load(builder, target, _INT, PANEL)
                store(builder, builder.add(before, builder.add(*_alternate(builder, more))), target)

    @intrinsic
    def product(
        _: Any, weights: Any, table: Any, start: Any, size: Any, out: Any, width: Any, row: Any, column: Any
    ) -> Any:
        return types.void(weights, table, *[types.int64] * 2, out, *[types.int64] * 3), generate

    return product


_one_panel, _two_panels = _product_of(1), _product_of(2)


@kernel
def _unpack(calls: Words, is_flipped: bool, size: int, alleles: Words, heterozygous: Words) -> None:
    """Write a byte for each call: first those that were lowest in their packed bytes, and so on.

    A missing call is 0 in both. The alleles are those of ALT, or if flipped, of REF.
    """
    flip, apart = ~np.uint64(0) if is_flipped else np.uint64(0), np.uint64(size // 32)
    for w in range(len(calls)):
        low, high = calls[w] & LOW_BITS, (calls[w] >> _ONE) & LOW_BITS
        one = low & ~high
        count = one | (((high ^ flip) & ~low & LOW_BITS) << _ONE)
        for k in range(4):
            place, shift = np.uint64(k) * apart + np.uint64(w), np.uint64(2 * k)
            alleles[place], heterozygous[place] = (count >> shift) & _PAIRS, (one >> shift) & _PAIRS


@kernel
def multiply(words: Words, rows: Indices, is_flipped: Mask, table: Bytes, width: int, first: int) -> Integers:
    """Return (2, rows, width): the sums of the table's columns over alleles, and over heterozygotes.

    Each row of the table is an `interleaved` tile. Only the `first` columns get the second kind of sum.
    """
    out = np.zeros((2, len(rows) + _GROUP, width), np.int32)
    unpacked = np.zeros((2, _GROUP, _ROW), np.uint64)  # whatever is left past a row's end meets zeros
    weights, size = unpacked.view(np.uint8), table.shape[1] // max(width, 1)
    step = size // 32
    for tile in range(len(table)):
        for group in range(0, len(rows), _GROUP):
            for v in range(group, min(group + _GROUP, len(rows))):
                prefetch(words, rows[min(v + _GROUP, len(rows) - 1)] * words.shape[1] + tile * step, step)
                calls = words[rows[v], tile * step : (tile + 1) * step]
                _unpack(calls, is_flipped[v], size, unpacked[0, v - group], unpacked[1, v - group])
            for kind in range(2):
                own, sums, stop = weights[kind], out[kind, group:], first if kind else width
                for column in range(0, stop - PANEL, 2 * PANEL):
                    for row in range(0, _GROUP, _GROUP // 2):
                        _two_panels(own, table, tile * size * width, size, sums, width, row, column)
                if stop % (2 * PANEL):
                    _one_panel(own, table, tile * size * width, size, sums, width, 0, stop - PANEL)
    return out[:, : len(rows)]
