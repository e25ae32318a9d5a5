"""Each variant's samples without a call. They are found once, and serve every table summed over them."""

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.kernels.features import Features, Floats, Indices, Ranks
from svspark.genotypes.kernels.hard_calls import (
    SLACK,
    SPAN,
    Counts,
    Places,
    Words,
    list_bits,
    select_class,
    split_planes,
)
from svspark.genotypes.kernels.intrinsics import add_rows, can_compress, prefetch
from svspark.genotypes.matrices import MISSING_CALL
from svspark.jit import kernel

Edges = NDArray[np.int64]  # (variants, stretches + 1): where each stretch's samples start among the places
_STRETCH = 2048  # samples; a tile is a whole number of them
_TILE_BYTES = 400_000  # it stays in the second-level cache while every variant visits it


@kernel
def _list(words: Words, rows: Indices, sizes: Counts, mask: Words, edges: Edges, places: Places) -> None:
    lows, highs, bits = np.empty_like(mask), np.empty_like(mask), np.empty_like(mask)
    queue, step = np.empty(_STRETCH + SLACK, np.uint64), _STRETCH // 64
    for v in rows:
        split_planes(words[v], np.int64(0), lows, highs)
        select_class(lows, highs, mask, np.int64(MISSING_CALL), bits)
        for k in range(edges.shape[1] - 1):
            last, per_word = min((k + 1) * step, len(bits)), sizes[v] / len(bits)
            edges[v, k + 1] = list_bits(
                bits, k * step, last, per_word, can_compress(), queue, places, edges[v, k]
            )


@kernel
def _add(
    edges: Edges, places: Places, rows: Indices, step: int, adder: int, table: Floats, rank: Ranks, out: Array
) -> None:
    no_weights, last = np.empty(0, np.float32), edges.shape[1] - 1
    for k in range(0, last, step):
        near = rank[k * _STRETCH // SPAN * SPAN :]
        starts, stops = edges[:, k][rows], edges[:, min(k + step, last)][rows]
        for n in range(len(rows)):
            ahead = min(n + 3, len(rows) - 1)
            prefetch(places, starts[ahead], stops[ahead] - starts[ahead] + 32)
            prefetch(out, ahead * out.shape[1], out.shape[1])
            if starts[n] < stops[n]:
                add_rows(adder, table, near, places[starts[n] :], no_weights, stops[n] - starts[n], out[n])


class Uncalled:
    """A variant's list is made when first needed."""

    def __init__(self, words: Words, sizes: Counts, mask: Words) -> None:
        """`sizes` counts each variant's missing calls within the mask, or is 0 to leave it out."""
        self._words, self._sizes, self._mask = words, sizes, mask
        room, n_stretches = sizes + SLACK, -(-64 * len(mask) // _STRETCH)
        self._edges = np.repeat((np.cumsum(room) - room)[:, None], n_stretches + 1, 1)
        self._places, self._is_due = np.empty(room.sum(), np.uint16), sizes > 0

    def sums(self, rows: Indices, adder: int, features: Features, rank: Ranks, count: int) -> Array:
        """Return (rows, count): what the adder makes of some variants' samples without a call."""
        out = np.zeros((len(rows), count))
        if not self._sizes[rows].any():
            return out
        _list(self._words, rows[self._is_due[rows]], self._sizes, self._mask, self._edges, self._places)
        self._is_due[rows] = False
        # Each tile ends by adding to every sum, which for many sums costs more than the cache saves.
        fitting = max(_TILE_BYTES / features.table.nbytes * len(rank), 32 * count)
        step = 2 ** int(np.log2(np.clip(fitting, _STRETCH, SPAN) / _STRETCH))
        _add(self._edges, self._places, rows, step, adder, features.table, rank, out)
        return out
