"""A region's genotypes in memory, packed for passes over tiles of samples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from svspark.genotypes.kernels.counts import AnalysedSamples
from svspark.genotypes.matrices import (
    BYTE_CODES,
    DOSAGE_UNIT,
    MISSING_CALL,
    MISSING_DOSAGE,
    Dosages,
    Genotypes,
    read_only,
)
from svspark.jit import kernel

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
BYTE_UNIT, MISSING_BYTE = 127, 255  # a dosage in one byte is within 0.004
_TILE_SAMPLES = 256  # samples that are unpacked at once, whose genotypes stay in the cache
_CALLS_AS_BYTES = np.array([0, BYTE_UNIT, 2 * BYTE_UNIT, MISSING_BYTE], np.uint8)[BYTE_CODES]


@kernel
def _convert_to_bytes(calls: Bytes, listed: NDArray[np.uint16], offsets: Rows, out: Bytes) -> None:
    for v in range(len(calls)):
        packed, row, entry = calls[v], out[v], offsets[v]
        for i in range(4 * len(packed)):
            code = (packed[i >> 2] >> 2 * (i & 3)) & 3
            if code != MISSING_CALL:
                row[i] = code * BYTE_UNIT
                continue
            units = listed[entry] if entry < offsets[v + 1] else MISSING_DOSAGE
            row[i] = MISSING_BYTE if units == MISSING_DOSAGE else int(units * (BYTE_UNIT / DOSAGE_UNIT) + 0.5)
            entry += 1


@kernel
def _unpack_calls(calls: Bytes, pairs: NDArray[np.uint64], out: NDArray[np.uint64]) -> None:
    """`pairs` holds the two floats that each half byte of a variant stands for."""
    for v in range(len(out)):
        packed, values, row = calls[v], pairs[v], out[v]
        for k in range(len(packed)):
            row[2 * k], row[2 * k + 1] = values[packed[k] & 15], values[packed[k] >> 4]


@kernel
def _unpack_bytes(dosages: Bytes, means: Floats, out: Floats) -> None:
    for v in range(len(out)):
        packed, row, mean = dosages[v], out[v], means[v]
        for i in range(len(row)):
            centred = np.float32(packed[i]) * np.float32(1 / BYTE_UNIT) - mean
            row[i] = centred if packed[i] != MISSING_BYTE else np.float32(0)


def pad_sample_count(n_genotyped: int) -> int:
    return -(-n_genotyped // _TILE_SAMPLES) * _TILE_SAMPLES


def get_row_bytes(n_genotyped: int, has_dosages: bool) -> int:
    """Return the memory that a variant of a region takes."""
    return pad_sample_count(n_genotyped) // (1 if has_dosages else 4)


@dataclass(frozen=True)
class RegionGenotypes:
    """Packed calls, or if any variant has dosages, a byte for each sample."""

    data: Bytes  # by tile, then variant, so that a pass reads it in order
    means: Floats  # in the analysed samples
    has_dosages: bool
    overrides: tuple[tuple[Rows, RegionGenotypes], ...] = ()  # ascending rows, with their imputed dosages

    @classmethod
    def from_blocks(
        cls, blocks: Iterable[tuple[Rows, Genotypes]], size: int, samples: AnalysedSamples, has_dosages: bool
    ) -> RegionGenotypes:
        """Gather `size` variants from blocks, each of which comes with its row numbers."""
        n_tiles, width = (
            pad_sample_count(samples.n_genotyped) // _TILE_SAMPLES,
            get_row_bytes(samples.n_genotyped, has_dosages),
        )
        data, means = np.zeros((n_tiles, size, width // n_tiles), np.uint8), np.zeros(size, np.float32)
        for rows, genotypes in blocks:
            tally, dosages = samples.tally(genotypes).pooled(), Dosages.from_genotypes(genotypes)
            means[rows] = tally.total / np.maximum(tally.called, 1)
            padded = np.zeros((len(rows), width), np.uint8)
            if has_dosages:
                arrays: list[np.ndarray] = [dosages.calls.data, dosages.listed, dosages.offsets]
                _convert_to_bytes(*map(read_only, arrays), padded)
            else:
                padded[:, : dosages.calls.data.shape[1]] = dosages.calls.data
            data[:, rows] = padded.reshape(len(rows), n_tiles, -1).swapaxes(0, 1)
        return cls(data, means, has_dosages)

    def take(self, rows: Rows) -> RegionGenotypes:
        overrides = tuple(
            (selected, imputed.take(np.searchsorted(overridden, rows[selected])))
            for overridden, imputed in self.overrides
            if len(selected := np.flatnonzero(np.isin(rows, overridden)))
        )
        return RegionGenotypes(self.data.take(rows, 1), self.means[rows], self.has_dosages, overrides)

    def with_override(self, rows: Rows, imputed: RegionGenotypes) -> RegionGenotypes:
        """Return the genotypes with `imputed` in the ascending `rows`. The other rows stay packed."""
        return replace(self, overrides=(*self.overrides, (rows, imputed)))

    def read_bytes(self, rows: Rows, sample_indices: Rows) -> Bytes:
        """Return (rows, samples) dosages times BYTE_UNIT, or MISSING_BYTE, without the overrides."""
        dosages = np.empty((len(rows), len(sample_indices)), np.uint8)
        for row, out in zip(rows, dosages):
            packed = self.data[:, row]
            (packed if self.has_dosages else _CALLS_AS_BYTES.take(packed, 0)).take(sample_indices, out=out)
        return dosages

    def iter_tiles(self) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of samples with their centred genotypes, in one buffer. A missing call is 0."""
        tile, codes = np.empty((len(self.means), _TILE_SAMPLES), np.float32), np.arange(4, dtype=np.float32)
        values = (codes - self.means[:, None]) * (codes != MISSING_CALL)
        pairs = values.take([code for half in range(16) for code in (half & 3, half >> 2)], 1).view(np.uint64)
        override_tiles = [(rows, imputed.iter_tiles()) for rows, imputed in self.overrides]
        for number, packed in enumerate(self.data):
            if self.has_dosages:
                _unpack_bytes(packed, self.means, tile)
            else:
                _unpack_calls(packed, pairs, tile.view(np.uint64))
            for rows, tiles in override_tiles:
                tile[rows] = next(tiles)[1]
            yield slice(number * _TILE_SAMPLES, (number + 1) * _TILE_SAMPLES), tile
