"""The loops over packed calls. They visit only the samples outside a variant's commonest class."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.kernels.features import MOST_SAMPLES, Floats, Indices, Ranks
from svspark.genotypes.kernels.intrinsics import (
    SET_BITS,
    add_rows,
    can_compress,
    compress,
    intrinsic,
    popcount,
    prefetch,
    write_set_bits,
)
from svspark.genotypes.matrices import LOW_BITS, MISSING_CALL, Calls
from svspark.jit import kernel

Words = NDArray[np.uint64]  # of a plane or mask: bit 2i is sample i of its 64, and bit 2i + 1 sample 32 + i
Counts = NDArray[np.int64]
Places = NDArray[np.uint16]  # of samples within a tile
_ONE, _NONE = np.uint64(1), np.uint64(0)
_SAMPLE_AT = (np.arange(64) // 2 + np.arange(64) % 2 * 32).astype(np.uint16)  # each bit
_SET_SAMPLES, _SAMPLE_BYTES = _SAMPLE_AT[SET_BITS], _SAMPLE_AT.astype(np.uint8)
SPAN = 1 << 16  # samples that a place can tell apart
SLACK = 64  # places that a listing may write past its end


def mask_of(member: NDArray[np.bool_]) -> Words:
    """Pack a flag for each genotyped sample."""
    padded = np.append(member, np.zeros(-len(member) % 64, bool)).reshape(-1, 2, 32)
    return np.packbits(np.stack([padded[:, 0], padded[:, 1]], 2), bitorder="little").view(np.uint64)


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.cttz(args[0], cgutils.false_bit)


@kernel
def split_planes(row: Words, start: int, lows: Words, highs: Words) -> None:
    """Write the low and the high bits of the calls, 64 to a word, from word `start` on."""
    pairs = row[2 * start : 2 * (start + len(lows))]
    for w in range(len(pairs) // 2):
        first, second = pairs[2 * w], pairs[2 * w + 1]
        lows[w] = (first & LOW_BITS) | ((second & LOW_BITS) << _ONE)
        highs[w] = ((first >> _ONE) & LOW_BITS) | (second & ~LOW_BITS)
    if len(pairs) % 2:
        lows[-1], highs[-1] = pairs[-1] & LOW_BITS, (pairs[-1] >> _ONE) & LOW_BITS


@kernel
def select_class(lows: Words, highs: Words, mask: Words, code: int, bits: Words) -> None:
    """Set the bits of the samples within the mask that have a code."""
    flip_low, flip_high = _NONE if code & 1 else ~_NONE, _NONE if code & 2 else ~_NONE
    for w in range(len(lows)):
        bits[w] = (lows[w] ^ flip_low) & (highs[w] ^ flip_high) & mask[w]


@kernel
def list_bits(
    bits: Words, first: int, last: int, per_word: float, compresses: bool, queue: Words, out: Places, at: int
) -> int:
    """Write from out[at] on the samples of bits[first:last], modulo 2¹⁶ and in no order. Return their end.

    About `per_word` bits are set in a word, and `queue` is scratch space for a word to each of them. The
    loops write past the last bit, because a branch on each bit would be mispredicted.
    """
    words = range(np.uint64(first), np.uint64(last))
    if compresses and per_word > 0.2:
        for w in words:
            compress(out, _SAMPLE_BYTES, at, bits[w], 64 * np.int64(w))
            at += popcount(bits[w])
        return at
    if per_word > 3:
        for w in words:
            for shift in range(0, 64, 8):
                byte = (bits[w] >> np.uint64(shift)) & np.uint64(255)
                write_set_bits(out, _SET_SAMPLES, at, byte, 64 * np.int64(w), shift // 2)
                at += popcount(byte)
        return at
    # Each turn takes a word's lowest bit, and sends the word to the back of the queue if it has more.
    start, head, tail = np.uint64(at), _NONE, _NONE
    for w in words:
        queue[tail], out[start + tail] = bits[w], w << np.uint64(6)
        tail += np.uint64(bits[w] != 0)
    while head < tail:
        word, base = queue[head], out[start + head]
        out[start + head] = base + _SAMPLE_AT[np.uint64(_trailing_zeros(word))]
        queue[tail], out[start + tail] = word & (word - _ONE), base
        head, tail = head + _ONE, tail + np.uint64(word & (word - _ONE) != 0)
    return int(at + np.int64(tail))


@kernel
def _count(words: Words, masks: Words, sizes: Counts) -> Counts:
    out = np.zeros((len(words), len(masks), 4), np.int64)
    lows, highs = np.empty(masks.shape[1], np.uint64), np.empty(masks.shape[1], np.uint64)
    for v in range(len(words)):
        split_planes(words[v], np.int64(0), lows, highs)
        for group in range(len(masks)):
            low = high = both = 0
            for w in range(len(lows)):
                mask = masks[group, w]
                low += popcount(lows[w] & mask)
                high += popcount(highs[w] & mask)
                both += popcount(lows[w] & highs[w] & mask)
            out[v, group, 0], out[v, group, 1] = sizes[group] - low - high + both, low - both
            out[v, group, 2], out[v, group, 3] = high - both, both
    return out


@kernel
def add_classes(
    words: Words, rows: Indices, sizes: Counts, mask: Words, adder: int, table: Floats, start: int,
    rank: Ranks, out: Array,
) -> None:  # fmt: skip
    """Add a tile's features to `out` (rows, codes, features), for each called class whose size is given."""
    members = mask[start // 64 : (start + len(rank) + 63) // 64]
    lows, highs, bits = np.empty_like(members), np.empty_like(members), np.empty_like(members)
    places, no_weights = np.empty(len(rank) + SLACK, np.uint16), np.empty(0, np.float32)
    queue, visited = np.empty(len(places), np.uint64), np.flatnonzero(sizes[:, 0] + sizes[:, 1] + sizes[:, 2])
    zero = np.int64(0)  # a literal would be another type, and be compiled again
    for n, v in enumerate(visited):
        split_planes(words[rows[v]], start // 64, lows, highs)
        prefetch(
            words,
            rows[visited[min(n + 1, len(visited) - 1)]] * words.shape[1] + start // 32,
            2 * len(members),
        )
        for code in range(MISSING_CALL):
            if sizes[v, code]:
                select_class(lows, highs, members, code, bits)
                count = list_bits(
                    bits, zero, len(bits), sizes[v, code] / len(mask), can_compress(), queue, places, zero
                )
                if count:
                    add_rows(adder, table, rank, places, no_weights, count, out[v, code])


@kernel
def _list_classes(words: Words, sizes: Counts, mask: Words, rank: Ranks) -> NDArray[np.int32]:
    out, places, at = np.empty(sizes.sum(), np.int32), np.empty(MOST_SAMPLES + SLACK, np.uint16), 0
    lows, highs, bits = np.empty_like(mask), np.empty_like(mask), np.empty_like(mask)
    queue = np.empty(len(places), np.uint64)
    for v in range(len(words)):
        split_planes(words[v], np.int64(0), lows, highs)
        for code in np.flatnonzero(sizes[v]):
            select_class(lows, highs, mask, code, bits)
            for start in range(0, len(rank), MOST_SAMPLES):  # which keeps them nearly in order
                last, per_word = min((start + MOST_SAMPLES) // 64, len(bits)), sizes[v, code] / len(mask)
                count = list_bits(
                    bits, start // 64, last, per_word, can_compress(), queue, places, np.int64(0)
                )
                for i in range(count):
                    out[at + i] = rank[start // SPAN * SPAN + places[i]] - 1
                at += count
    return out


def count_classes(calls: Calls, masks: Words) -> Counts:
    """Return (variants, groups, 4): how many of each group's samples have each code."""
    return _count(calls.words(), masks, np.bitwise_count(masks).sum(1, np.int64))


def list_classes(calls: Calls, sizes: Counts, mask: Words, rank: Ranks) -> NDArray[np.int32]:
    """Return the analysed samples of each class whose size (variants, 4) is given, variant after variant."""
    return _list_classes(calls.words(), sizes, mask, rank)
