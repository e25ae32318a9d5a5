"""Marker calls in sample-major order. A panel is a block of a few thousand samples for one task."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.genotypes.matrices import get_packed_width, read_only
from svspark.jit import kernel
from svspark.population_structure.components import Floats
from svspark.population_structure.markers import UNPACKED, Packed

_SAMPLES_PER_BLOCK = 256
_TILE_BYTES = 64  # bytes per side of a tile that is transposed in the cache
_BYTE_VALUES = UNPACKED.view(np.complex128).ravel()  # a byte's four float32 values, copied as one element


def panel_spans(sample_count: int) -> list[slice]:
    """Split `sample_count` samples into panels, each starting at a byte boundary of packed calls."""
    size = 64 * int(np.clip(sample_count // 16, 1024, 8192) // 64)
    return [slice(start, min(start + size, sample_count)) for start in range(0, sample_count, size)]


@kernel
def _transpose_calls(by_marker: Packed, out: Packed) -> None:
    """Transpose the 2-bit matrix `by_marker` into `out`, in blocks of 4 × 4 calls."""
    tile = np.empty((_TILE_BYTES, _TILE_BYTES), np.uint32)
    bits_per_byte = np.uint32(8)
    for start in range(0, by_marker.shape[1], _TILE_BYTES):
        width = min(_TILE_BYTES, by_marker.shape[1] - start)
        for first in range(0, out.shape[1], _TILE_BYTES):
            height = min(_TILE_BYTES, out.shape[1] - first)
            for k in range(height):
                words = tile[k]
                words[:] = 0
                for marker in range(4 * (first + k), min(4 * (first + k + 1), len(by_marker))):
                    calls = by_marker[marker, start : start + width]
                    shift = np.uint32(marker % 4) * bits_per_byte
                    for j in range(width):
                        words[j] |= np.uint32(calls[j]) << shift
                for j in range(_TILE_BYTES):
                    swapped = (words[j] ^ (words[j] >> np.uint32(6))) & np.uint32(0x00CC00CC)
                    word = words[j] ^ swapped ^ (swapped << np.uint32(6))
                    swapped = (word ^ (word >> np.uint32(12))) & np.uint32(0x0000F0F0)
                    words[j] = word ^ swapped ^ (swapped << np.uint32(12))
            tile_bytes = tile.view(np.uint8)
            for sample in range(4 * width):
                row = out[4 * start + sample, first : first + height]
                for k in range(height):
                    row[k] = tile_bytes[k, sample]


def transpose_to_samples(by_marker: Packed, sample_count: int) -> Packed:
    """Transpose the (markers, `sample_count`) packed calls `by_marker` to (samples, markers)."""
    out = np.empty((4 * by_marker.shape[1], get_packed_width(len(by_marker))), np.uint8)
    _transpose_calls(read_only(by_marker), out)
    return out[:sample_count]


@kernel
def _standardise_calls(
    calls: Packed,
    sample_indices: NDArray[np.intp],
    byte_values: np.ndarray,
    mean: Floats,
    scale: Floats,
    missing: np.float32,
) -> Floats:
    out = np.empty((len(sample_indices), len(mean)), np.float32)
    unpacked = np.empty(calls.shape[1], byte_values.dtype)
    values = unpacked.view(np.float32)
    for row, sample in enumerate(sample_indices):
        for j in range(len(unpacked)):
            unpacked[j] = byte_values[calls[sample, j]]
        for j in range(len(mean)):
            out[row, j] = missing if np.isnan(values[j]) else (values[j] - mean[j]) * scale[j]
    return out


@dataclass(frozen=True)
class Panel:
    calls: Packed  # (samples, markers)
    frequency: Array  # of each marker's ALT

    @cached_property
    def mean_and_scale(self) -> Floats:
        return np.array([2 * self.frequency, (2 * self.frequency * (1 - self.frequency)) ** -0.5], np.float32)

    def standardised(self, sample_indices: NDArray[np.intp], missing: float = 0.0) -> Floats:
        """Return X, the standardized calls of `sample_indices`, with `missing` for a missing call."""
        return _standardise_calls(
            self.calls, sample_indices, _BYTE_VALUES, *self.mean_and_scale, np.float32(missing)
        )

    def iter_blocks(self, sample_indices: NDArray[np.intp]) -> Iterator[tuple[slice, Floats]]:
        """Yield consecutive slices of `sample_indices`, each with its standardized calls."""
        for start in range(0, len(sample_indices), _SAMPLES_PER_BLOCK):
            rows = slice(start, start + _SAMPLES_PER_BLOCK)
            yield rows, self.standardised(sample_indices[rows])

    def project(self, vectors: Floats, sample_indices: NDArray[np.intp]) -> Floats:
        """Return X·`vectors`, for X the standardized calls of `sample_indices`."""
        out = np.empty((len(sample_indices), vectors.shape[1]), np.float32)
        for rows, block in self.iter_blocks(sample_indices):
            np.matmul(block, vectors, out=out[rows])
        return out

    def sums(self, values: Floats, sample_indices: NDArray[np.intp]) -> Floats:
        """Return X′·`values`, for X the standardized calls of `sample_indices`."""
        total = np.zeros((values.shape[1], len(self.frequency)), np.float32)
        for rows, block in self.iter_blocks(sample_indices):
            total += values[rows].T @ block
        return total.T

    def product(self, vectors: Floats, sample_indices: NDArray[np.intp]) -> Floats:
        """Return X′X·`vectors`, for X the standardized calls of `sample_indices`."""
        total = np.zeros(vectors.shape[::-1], np.float32)
        for _, block in self.iter_blocks(sample_indices):
            total += (block @ vectors).T @ block
        return total.T
