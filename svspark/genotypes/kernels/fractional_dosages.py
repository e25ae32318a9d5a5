"""The loops over listed dosages: those that are not whole numbers, which the calls cannot hold."""

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.kernels.features import MOST_SAMPLES, Features, Floats, Indices, MomentRequest, Ranks
from svspark.genotypes.kernels.hard_calls import Counts, Places
from svspark.genotypes.kernels.intrinsics import SET_BITS, add_rows, popcount, prefetch, write_set_bits
from svspark.genotypes.kernels.simd_codegen import LANES, adder
from svspark.genotypes.matrices import DOSAGE_UNIT, MISSING_DOSAGE, Dosages, read_only
from svspark.jit import kernel

Eights = NDArray[np.uint16]  # of calls
Listed = NDArray[np.uint16]
ABSOLUTE_CUBE = 9  # as a power: |g|³. Those below it are themselves.
_HALF = np.uint16(DOSAGE_UNIT // 2)
_NEAR_MODE = 0.05  # a dosage this close to the commonest genotype is not worth evaluating by itself
_WEIGHTS_APART = MOST_SAMPLES + LANES  # from one power's to the next; not a power of two, for the cache


@kernel
def _locate(calls: Eights, start: int, size: int, left: Listed, out: Places) -> Listed:
    """Write the places of those of `size` samples that are listed, and return their values from `left`."""
    some = calls[start // 8 : (start + size + 7) // 8 if len(left) else 0]
    flags = np.zeros((len(some) + 7) // 8, np.uint64)  # a bit for each sample
    flag_bytes = flags.view(np.uint8)
    for i in range(len(some)):
        bits = some[i] & (some[i] >> 1) & 0x5555
        bits = np.uint16(bits | bits >> 1) & 0x3333
        bits = np.uint16(bits | bits >> 2) & 0x0F0F
        flag_bytes[i] = bits | bits >> 4
    count = 0
    for w in range(len(flags)):
        if flags[w]:
            for k in range(8):
                byte = np.uint64(flag_bytes[np.uint64(8 * w + k)])
                write_set_bits(out, SET_BITS, count, byte, 64 * w, 8 * k)
                count += popcount(byte)
    while count and out[count - 1] >= size:  # padding that is not zero, in a store that others wrote
        count -= 1
    return left[:count]


@kernel
def _add_counts(values: Listed, groups: NDArray[np.int8], own: int, out: Counts) -> None:
    """Count one group's values: all, those nearer 1 than 0, those nearer 2, their sum and their squares'.

    Each running sum is as narrow as a tile allows, so that a vector holds as many as it can.
    """
    called = some = two = np.uint16(0)
    total = high = low = np.uint32(0)
    for i in range(len(values)):
        used = (groups[i] == np.int8(own)) & (values[i] != MISSING_DOSAGE)
        value = values[i] if used else np.uint16(0)
        called = np.uint16(called + used)
        some, two = np.uint16(some + (value >= _HALF)), np.uint16(two + (value > np.uint16(3 * _HALF)))
        square = np.uint32(np.uint32(value) * np.uint32(value))
        total, high, low = np.uint32(total + value), np.uint32(high + (square >> 16)), np.uint32(low + square)
    squares = (np.int64(high) << 16) + np.uint32(low - np.uint32(high << 16))
    for k, part in enumerate((np.int64(called), np.int64(some), np.int64(two), np.int64(total), squares)):
        out[k] += part


@kernel
def _tally(calls: Eights, listed: Listed, offsets: Indices, group: NDArray[np.int8], n_groups: int) -> Counts:
    out = np.zeros((len(calls), n_groups, 5), np.int64)
    places, groups = np.empty(MOST_SAMPLES + 8, np.uint16), np.empty(MOST_SAMPLES, np.int8)
    for v in range(len(calls)):
        left = listed[offsets[v] : offsets[v + 1]]
        for start in range(0, len(group), MOST_SAMPLES):
            near = group[start : start + MOST_SAMPLES]
            values = _locate(calls[v], start, len(near), left, places)
            left = left[len(values) :]
            for i in range(len(values)):
                groups[i] = near[places[i]]
            for own in range(n_groups):
                _add_counts(values, groups, own, out[v, own])
    return out


@kernel
def _weigh(values: Listed, mean: float, base: Array, top: int, out: Floats) -> None:
    """Set out[k] = g^k − base[k] for k from 1 to top, with g the dosage less its mean, or 0 if missing."""
    # Centring in integers first keeps the digits of a dosage that hardly varies.
    whole, unit = np.int32(mean * DOSAGE_UNIT), np.float32(1 / DOSAGE_UNIT)
    left, less = np.float32(mean - whole / DOSAGE_UNIT), base.astype(np.float32)
    for i in range(len(values)):
        centred = np.float32(np.int32(values[i] - whole)) * unit - left
        g = np.float32(0) if values[i] == MISSING_DOSAGE else centred
        g2 = g * g
        out[1, i], out[2, i] = g - less[1], g2 - less[2]
        out[3, i], out[4, i] = g2 * g - less[3], g2 * g2 - less[4]
        if top > 4:
            g4 = g2 * g2
            out[5, i], out[6, i], out[7, i] = g4 * g - less[5], g4 * g2 - less[6], g4 * g2 * g - less[7]
            out[8, i], out[ABSOLUTE_CUBE, i] = g4 * g4 - less[8], abs(g2 * g) - less[ABSOLUTE_CUBE]


@kernel
def _add_moments(
    calls: Eights, listed: Listed, offsets: Indices, used: Indices, mean: Array, base: Array, top: int,
    adder: int, table: Floats, start: int, rank: Ranks, out: Array,
) -> None:  # fmt: skip
    places = np.empty(len(rank) + 8, np.uint16)
    weights = np.empty((ABSOLUTE_CUBE + 1, _WEIGHTS_APART), np.float32)
    for v in range(len(calls)):
        values = _locate(calls[v], start, len(rank), listed[offsets[v] + used[v] : offsets[v + 1]], places)
        if len(values):
            used[v] += len(values)
            if v + 1 < len(calls):
                prefetch(listed, offsets[v + 1] + used[v + 1], len(values))
            _weigh(values, mean[v], base[v], top, weights)
            add_rows(adder, table, rank, places, weights, len(values), out[v])


@kernel
def _add_missing(
    calls: Eights, listed: Listed, offsets: Indices, used: Indices, wanted: NDArray[np.bool_], adder: int,
    table: Floats, start: int, rank: Ranks, out: Array,
) -> None:  # fmt: skip
    places, no_weights = np.empty(len(rank) + 8, np.uint16), np.empty(0, np.float32)
    for v in np.flatnonzero(wanted):
        values = _locate(calls[v], start, len(rank), listed[offsets[v] + used[v] : offsets[v + 1]], places)
        used[v], count = used[v] + len(values), 0
        for i in range(len(values)):
            places[count] = places[i]
            count += values[i] == MISSING_DOSAGE
        if count:
            add_rows(adder, table, rank, places, no_weights, count, out[v])


@kernel
def _select(
    calls: Eights, listed: Listed, offsets: Indices, rank: Ranks, mode: Indices,
    missing: bool,
) -> tuple[NDArray[np.int32], Listed, Indices, Array]:  # fmt: skip
    samples, chosen = np.empty(len(listed), np.int32), np.empty(len(listed), np.uint16)
    ends, cubes = np.zeros(len(offsets), np.intp), np.zeros(len(calls))
    places, end = np.empty(MOST_SAMPLES + 8, np.uint16), 0
    for v in range(len(calls)):
        left = listed[offsets[v] : offsets[v + 1]]
        for start in range(0, len(rank), MOST_SAMPLES):
            values = _locate(calls[v], start, min(len(rank) - start, MOST_SAMPLES), left, places)
            left = left[len(values) :]
            for i in range(len(values)):
                if rank[start + places[i]] and (values[i] == MISSING_DOSAGE) == missing:
                    distance = abs(values[i] / DOSAGE_UNIT - mode[v])
                    if missing or distance > _NEAR_MODE:
                        samples[end], chosen[end] = rank[start + places[i]] - 1, values[i]
                        end += 1
                    else:
                        cubes[v] += distance**3
        ends[v + 1] = end
    return samples[:end], chosen[:end], ends, cubes


def _arrays(dosages: Dosages) -> tuple[Eights, Listed, Indices]:
    return dosages.calls.words().view(np.uint16), read_only(dosages.listed), dosages.offsets


def tally(dosages: Dosages, group: NDArray[np.int8], n_groups: int) -> tuple[Counts, Array, Array]:
    """Return, by variant and group, the counts nearest to 0, 1 and 2, the sum, and the sum of squares."""
    sums = _tally(*_arrays(dosages), group, n_groups)
    nearest = -np.diff(sums[..., :3], append=0)
    return nearest, sums[..., 3] / DOSAGE_UNIT, sums[..., 4] / DOSAGE_UNIT**2


def select(
    dosages: Dosages, rank: Ranks, mode: Indices, missing: bool
) -> tuple[NDArray[np.int32], Listed, Indices, Array]:
    """Return the analysed samples that are listed as missing, or else as away from the commonest genotype.

    Also their values, each variant's offset among them, and Σ|g − commonest|³ of those left out as too near.
    """
    return _select(*_arrays(dosages), rank, mode, missing)


def add_missing(
    dosages: Dosages, wanted: NDArray[np.bool_], add: int, features: Features, rank: Ranks, out: Array
) -> None:
    """Add to each wanted variant's row the features of the samples that it lists as missing."""
    used = np.zeros(len(out), np.intp)
    for tile in features.tiles(rank, sparse=True):
        _add_missing(*_arrays(dosages), used, wanted, add, features.table, *tile, out)


class Moments:
    """Σᵢ (gᵢ^power − base) · featureᵢ over the listed samples, for g the centred dosage, or 0 if missing."""

    def __init__(self, dosages: Dosages, mean: Array, base: Array, wanted: MomentRequest) -> None:
        """`base` is (variants, powers)."""
        features, (terms, self._picks) = wanted.features, wanted.by_power
        weighted = [term._replace(weight=power * _WEIGHTS_APART) for power, term in terms]
        used = np.zeros(len(mean), np.intp)  # of each variant's list, by the tiles so far
        add, top = adder(features.stride, weighted), wanted.powers.max()
        self._state = *_arrays(dosages), used, mean, base, top, add, features.table
        self._sums = np.zeros((len(mean), sum(term.size for term in weighted)))

    def add(self, start: int, rank: Ranks) -> None:
        """Tiles come in order."""
        _add_moments(*self._state, start, rank, self._sums)

    def sums(self) -> Array:
        return self._sums.take(self._picks, 1)
