"""Reads the genotypes of selected result rows."""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from io import BufferedRandom

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.errors import RunError
from svspark.genotypes.matrices import (
    DOSAGE_UNIT,
    MISSING_CALL,
    MISSING_DOSAGE,
    Calls,
    Dosages,
    Genotypes,
    get_packed_width,
    stack,
)
from svspark.genotypes.selection import Region, Selection
from svspark.genotypes.source import VARIANT_SCHEMA, GenotypeSource

IDENTITY = [*VARIANT_SCHEMA.names, "copy"]  # an ID may be absent or repeated
_POSITIONS_AT_ONCE = 20_000  # every chunk looks through its whole selection
_DENSE_GAP = 20_000  # bp; for dense requests, a few regions select faster than single positions
_NEAREST_CALL = np.rint(np.arange(MISSING_DOSAGE + 1) / DOSAGE_UNIT).astype(np.uint8)
_NEAREST_CALL[MISSING_DOSAGE] = MISSING_CALL


def _merge_positions(variants: pd.DataFrame, gap: int) -> list[Region]:
    """Return regions that cover `variants`, merging positions that are at most `gap` bp apart."""
    sites = variants[["chrom", "pos"]].sort_values(["chrom", "pos"])
    starts = (sites["chrom"] != sites["chrom"].shift()) | (sites["pos"].diff() > gap)
    runs = sites.groupby(starts.cumsum().to_numpy())
    return list(zip(runs["chrom"].first(), runs["pos"].min(), runs["pos"].max()))


def fetch_genotypes(
    source: GenotypeSource, variants: pd.DataFrame, gap: int = 0
) -> Iterator[tuple[list[int], Genotypes]]:
    """Yield (row indices in `variants`, genotypes) blocks. The IDENTITY columns must be unique.

    Positions at most `gap` bp apart are read as one region. Raises RunError if `source` lacks a variant.
    """
    unread = {key: row for row, key in enumerate(variants[IDENTITY].itertuples(False, None))}
    positions = _merge_positions(variants, gap)
    for start in range(0, len(positions), _POSITIONS_AT_ONCE):
        copies: Counter[tuple[object, ...]] = Counter()
        # `copy` counts every row of sumstats, including records that failed FILTER.
        selection = Selection(regions=positions[start : start + _POSITIONS_AT_ONCE], keeps_excluded=True)
        chunks = source.chunks(selection)
        for block in (block for chunk in chunks for block in chunk.read()):
            matches = {}
            for row, key in enumerate(zip(*(column.to_pylist() for column in block.variants.columns))):
                if (index := unread.pop((*key, copies[key]), None)) is not None:
                    matches[row] = index
                copies[key] += 1
            if matches:
                yield list(matches.values()), block.genotypes.take(np.array(list(matches)))
    if unread:
        chrom, pos, *_ = next(iter(unread))
        raise RunError(f"The genotypes changed during the scan: {chrom}:{pos} is gone. Run it again.")


def _round_to_calls(genotypes: Genotypes) -> Calls:
    if not isinstance(genotypes, Dosages):
        return genotypes
    rows = (genotypes.take(slice(v, v + 1)).units() for v in range(len(genotypes)))  # a block would be large
    return Calls(np.vstack([Calls.pack(_NEAREST_CALL[row]).data for row in rows]), genotypes.n_samples)


class _GenotypeFile:
    """The `requested` variants' genotypes in a scratch file. A polygenic trait's would exceed memory."""

    def __init__(self, file: BufferedRandom, requested: Sequence[pd.DataFrame]) -> None:
        self._file = file
        self._variants = pd.concat(variants[IDENTITY] for variants in requested).drop_duplicates(
            ignore_index=True
        )

    def find_indices(self, variants: pd.DataFrame) -> NDArray[np.intp]:
        """Return the index of each of `variants` among the stored ones, or -1."""
        indices = variants[IDENTITY].merge(self._variants.reset_index(), "left", IDENTITY)["index"]
        return indices.fillna(-1).to_numpy(np.intp)


class BlockFile(_GenotypeFile):
    """Stores blocks of genotypes unchanged, for reading many adjacent variants at a time."""

    def __init__(
        self, file: BufferedRandom, source: GenotypeSource, requested: Sequence[pd.DataFrame]
    ) -> None:
        super().__init__(file, requested)
        self._offsets, self._block_rows = np.empty((2, len(self._variants)), np.int64)
        for rows, genotypes in fetch_genotypes(source, self._variants, _DENSE_GAP):
            self._offsets[rows], self._block_rows[rows] = file.tell(), np.arange(len(rows))
            pickle.dump(genotypes, file, pickle.HIGHEST_PROTOCOL)

    def read(self, variants: pd.DataFrame) -> Iterator[tuple[NDArray[np.intp], Genotypes]]:
        """Yield blocks of genotypes, each with its row numbers in `variants`."""
        indices = self.find_indices(variants)
        for offset in np.unique(self._offsets[indices]).tolist():
            rows = np.flatnonzero(self._offsets[indices] == offset)
            self._file.seek(offset)
            yield rows, pickle.load(self._file).take(self._block_rows[indices[rows]])

    def read_stacked(self, variants: pd.DataFrame) -> tuple[pd.DataFrame, Genotypes]:
        """Return `variants` in the order that they are read, and their genotypes."""
        rows, genotypes = zip(*self.read(variants))
        return pd.concat(variants.iloc[block] for block in rows), stack(genotypes)


class CallFile(_GenotypeFile):
    """Stores dosages rounded to calls, for random access to single variants."""

    def __init__(
        self, file: BufferedRandom, source: GenotypeSource, requested: Sequence[pd.DataFrame]
    ) -> None:
        super().__init__(file, requested)
        self._n_samples, self._width = len(source.samples), get_packed_width(len(source.samples))
        self._offsets = np.empty(len(self._variants), np.int64)
        for rows, genotypes in fetch_genotypes(source, self._variants):
            self._offsets[rows] = file.tell() + self._width * np.arange(len(rows))
            file.write(_round_to_calls(genotypes).data.data)

    def read(self, rows: NDArray[np.intp]) -> Calls:
        data = np.empty((len(rows), self._width), np.uint8)
        for row, offset in zip(data, self._offsets[rows].tolist()):
            self._file.seek(offset)
            self._file.readinto(row.data)
        return Calls(data, self._n_samples)
