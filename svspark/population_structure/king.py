"""KING-robust kinship of all pairs (Manichaikul et al. 2010), as a screen with early termination.

Two thirds of the estimator's variance come from each sample's homozygote excess, which does not depend on
the pair. Every round uses that excess from all markers, so it predicts the final estimate with a third as
many markers.

KING divides a pair's squared distance by its heterozygote count. An inbred sample has too few heterozygotes,
so it contributes half of its expected squared distance from an equally inbred, unrelated sample.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray
from scipy.special import ndtri

from svspark.arrays import Array
from svspark.genotypes.kernels.hard_calls import Words
from svspark.genotypes.kernels.intrinsics import address, intrinsic, load
from svspark.genotypes.matrices import MISSING_CALL, Calls
from svspark.jit import kernel
from svspark.population_structure.markers import Packed
from svspark.population_structure.pairs import Pairs

_WORDS_PER_ROUND = 16  # of 64 markers each
_MARKERS_PER_ROUND = 64 * _WORDS_PER_ROUND
_REJECTION_MARGIN = 2.9  # standard errors below _THIRD_DEGREE_KINSHIP at which a pair is dropped
_THIRD_DEGREE_KINSHIP = 0.06
_EXCESS_MARGIN = 5  # under drift, the SD of a marker's contribution is about twice its mean
_FALSE_PAIRS_PER_SAMPLE = 2  # expected false positives
_MAX_INBREEDING = 0.4  # limit for the heterozygote count as divisor; far above any human population
_SAMPLES_PER_TILE = 64  # samples that fit in the L1 cache
_SAMPLES_PER_BLOCK = 256  # samples that fit in the L2 cache


@dataclass(frozen=True)
class Planes:
    """A panel's calls as bit planes, with the per-sample terms of the KING estimator."""

    bits: Words  # (rounds, samples, 2, _WORDS_PER_ROUND): is homozygous, is homozygous for ALT
    homozygous: Array  # (rounds, samples): cumulative count, with the excess estimated from all markers
    divisor: Array  # (rounds, samples): each sample's term in the divisor of a pair's squared distance


def _get_marker_order(frequency: Array) -> NDArray[np.intp]:
    """Return a fixed random marker order, so that each round is representative in every ancestry."""
    return np.random.default_rng(0).permutation(len(frequency))


def _accumulate_by_round(values: NDArray[np.floating]) -> Array:
    """Return the cumulative sums of `values` along the last axis, at the end of each round."""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], _MARKERS_PER_ROUND), -1).cumsum(-1, float)


def compute_bit_planes(calls: Packed, frequency: Array) -> Planes:
    """Convert (samples, markers) packed `calls` to bit planes, given each marker's ALT `frequency`.

    A missing call is replaced by the call of a random sample at the same marker.
    """
    order = _get_marker_order(frequency)
    rng = np.random.default_rng(0)
    p = frequency[order]
    round_count = -(-len(order) // _MARKERS_PER_ROUND)
    bits = np.zeros((len(calls), 2, round_count * _WORDS_PER_ROUND * 8), np.uint8)
    slopes = np.float32(2 * p - 1)
    predicted_homozygous = np.empty((len(calls), round_count))  # from each sample's allele counts
    for start in range(0, len(calls), _SAMPLES_PER_BLOCK):
        rows = slice(start, start + _SAMPLES_PER_BLOCK)
        codes = Calls(calls[rows], len(order)).codes().take(order, 1)
        missing_indices = np.flatnonzero(codes == MISSING_CALL)
        markers = order[missing_indices % len(order)]
        codes.ravel()[missing_indices] = (
            calls[rng.integers(len(calls), size=len(missing_indices)), markers // 4] >> markers % 4 * 2 & 3
        )
        for plane, flags in enumerate([codes & 1 == 0, codes == 2]):
            bits[rows, plane, : -(-len(order) // 8)] = np.packbits(flags, 1)
        predicted_homozygous[rows] = _accumulate_by_round(codes * slopes) + _accumulate_by_round(
            1 - 2 * p * p
        )
    words = bits.view(np.uint64)
    variance_sums = _accumulate_by_round(p * (1 - p))
    excess = np.bitwise_count(words[:, 0]).sum(1) - predicted_homozygous[:, -1]
    # An excess due to ancestry varies among markers, so early rounds use a lower bound on it.
    marker_counts = _accumulate_by_round(np.ones(len(p)))[:, None]
    excess_bound = excess - _EXCESS_MARGIN * np.abs(excess) * np.sqrt(1 / marker_counts - 1 / len(p))
    homozygous = predicted_homozygous.T + (variance_sums / variance_sums[-1])[:, None] * excess_bound
    heterozygous = marker_counts - homozygous
    is_inbred = heterozygous[-1] < (1 - _MAX_INBREEDING) * 2 * variance_sums[-1]
    divisor = np.where(
        is_inbred,
        (variance_sums / variance_sums[-1])[:, None] * (4 * variance_sums[-1] - heterozygous[-1]),
        heterozygous,
    )
    bits_by_round = words.reshape(-1, 2, round_count, _WORDS_PER_ROUND).transpose(2, 0, 1, 3)
    return Planes(bits_by_round.copy(), homozygous.copy(), divisor.copy())


@intrinsic
def _count_agreement(_: Any, first_bits: Any, i: Any, second_bits: Any, j: Any) -> Any:
    """Return the count of identical homozygotes minus that of opposite homozygotes in one round.

    `i` and `j` index the flattened (rounds, samples) axes of `first_bits` and `second_bits`. This is an
    intrinsic because numba would generate narrower vectors.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = args[1].type

        def load_plane(argument_index: int, plane_index: int) -> Any:
            start = builder.add(
                builder.mul(args[argument_index + 1], word(2 * _WORDS_PER_ROUND)),
                word(plane_index * _WORDS_PER_ROUND),
            )
            return load(
                builder,
                address(context, builder, signature, args, argument_index, start),
                word,
                _WORDS_PER_ROUND,
            )

        def call_intrinsic(name: str, return_type: Any, vector: Any) -> Any:
            function_type = ir.FunctionType(return_type, [vector.type])
            return builder.call(
                cgutils.get_or_insert_function(
                    builder.module, function_type, f"llvm.{name}.v{_WORDS_PER_ROUND}i64"
                ),
                [vector],
            )

        both_homozygous = builder.and_(load_plane(0, 0), load_plane(2, 0))
        opposite = builder.and_(both_homozygous, builder.xor(load_plane(0, 1), load_plane(2, 1)))
        both_homozygous, opposite = (
            call_intrinsic("ctpop", both_homozygous.type, bits) for bits in (both_homozygous, opposite)
        )
        return call_intrinsic(
            "vector.reduce.add", word, builder.sub(both_homozygous, builder.add(opposite, opposite))
        )

    return types.int64(first_bits, types.int64, second_bits, types.int64), generate_code


@kernel
def _screen_block(
    first_bits: Words, second_bits: Words, first_homozygous: Array, second_homozygous: Array,
    first_divisors: Array, second_divisors: Array, floors: Array, is_same_panel: bool, start: int, out: Array,
) -> int:  # fmt: skip
    """Write (i, j, kinship) to `out` for each pair that passes all `floors`, and return the pair count.

    i is in the block of `first_bits` at `start`, and j in `second_bits`. If `is_same_panel`, only j > i is
    tested.
    """
    pair_count = 0
    n = first_bits.shape[1]
    m = second_bits.shape[1]
    agreement = np.empty(_SAMPLES_PER_TILE)
    candidates = np.empty(_SAMPLES_PER_TILE, np.intp)
    for tile_start in range(start if is_same_panel else 0, m, _SAMPLES_PER_TILE):
        for i in range(start, min(start + _SAMPLES_PER_BLOCK, n)):
            first = max(tile_start, i + 1) if is_same_panel else tile_start
            candidate_count = min(tile_start + _SAMPLES_PER_TILE, m) - first
            for slot in range(candidate_count):
                agreement[slot] = 0
                candidates[slot] = first + slot
            for k in range(len(floors)):
                sample_homozygous = first_homozygous[k, i]
                sample_divisor = first_divisors[k, i]
                slope = 1 - 2 * floors[k]
                passed_count = 0
                for slot in range(candidate_count):
                    j = candidates[slot]
                    total = agreement[slot] + _count_agreement(first_bits, k * n + i, second_bits, k * m + j)
                    pair_homozygous = sample_homozygous + second_homozygous[k, np.uint64(j)]
                    # Write unconditionally, since a branch would be mispredicted.
                    agreement[passed_count] = total
                    candidates[passed_count] = j
                    passed_count += pair_homozygous - 2 * total < slope * (
                        sample_divisor + second_divisors[k, np.uint64(j)]
                    )
                candidate_count = passed_count
                if not candidate_count:
                    break
            for slot in range(candidate_count):
                pair_homozygous = first_homozygous[-1, i] + second_homozygous[-1, candidates[slot]]
                out[pair_count, 0] = i
                out[pair_count, 1] = candidates[slot]
                pair_divisor = first_divisors[-1, i] + second_divisors[-1, candidates[slot]]
                out[pair_count, 2] = (1 - (pair_homozygous - 2 * agreement[slot]) / pair_divisor) / 2
                pair_count += 1
    return pair_count


def _copy_aligned(planes: Words) -> Words:
    """Return a copy of `planes` that is aligned to a cache line, so that no vector load crosses one."""
    buffer = np.empty(planes.size + 8, np.uint64)
    copy = buffer[-buffer.ctypes.data % 64 // 8 :][: planes.size].reshape(planes.shape)
    copy[:] = planes
    return copy


@dataclass(frozen=True)
class Screen:
    floors: Array  # minimum kinship after each round
    noise: float  # standard error of the kinship from all markers

    @classmethod
    def of(cls, frequency: Array, sample_count: int, min_kinship: float) -> Screen:
        """Compute the floors that detect pairs above `min_kinship` among `sample_count` samples.

        `frequency` is each marker's ALT frequency.
        """
        heterozygosity = (2 * frequency * (1 - frequency))[_get_marker_order(frequency)]
        # The standard error after each round, without the per-sample variance.
        pair_noise = np.sqrt(_accumulate_by_round(heterozygosity**2)) / (
            2 * _accumulate_by_round(heterozygosity)
        )
        noise = float(np.sqrt(3) * pair_noise[-1])
        false_positive_floor = -ndtri(min(2 * _FALSE_PAIRS_PER_SAMPLE / sample_count, 0.5)) * noise
        # Admixture biases KING's estimate down, so the last floor is well below `min_kinship`.
        last_floor = max(min(min_kinship - 1.5 * noise, 0.7 * min_kinship), false_positive_floor)
        remaining_noise = np.sqrt((pair_noise**2 - pair_noise[-1] ** 2).clip(0))
        early_floors = max(min_kinship, _THIRD_DEGREE_KINSHIP) - _REJECTION_MARGIN * remaining_noise
        return cls(np.minimum(early_floors, last_floor), noise)

    def pairs(self, first_planes: Planes, second_planes: Planes, max_pairs: int) -> Pairs:
        """Return the `max_pairs` pairs of highest kinship between `first_planes` and `second_planes`.

        To screen a panel against itself, pass the same object twice.
        """
        n = first_planes.bits.shape[1]
        m = second_planes.bits.shape[1]
        arrays = (
            _copy_aligned(first_planes.bits),
            _copy_aligned(second_planes.bits),
            first_planes.homozygous,
            second_planes.homozygous,
        )
        pairs = Pairs.join()
        out = np.empty((_SAMPLES_PER_BLOCK * m, 3))
        for start in range(0, n, _SAMPLES_PER_BLOCK):
            pair_count = _screen_block(
                *arrays,
                first_planes.divisor,
                second_planes.divisor,
                self.floors,
                first_planes is second_planes,
                start,
                out,
            )
            first, second, kinship = out[:pair_count].T
            block_pairs = Pairs(first.astype(np.int32), second.astype(np.int32), kinship.astype(np.float32))
            pairs = Pairs.join([pairs, block_pairs]).closest(max_pairs)
        return pairs
