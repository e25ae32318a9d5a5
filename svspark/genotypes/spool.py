"""Caches decoded genotypes in a scratch file, for work that reads the same chunks repeatedly."""

import os
import pickle
from collections.abc import Iterator
from io import BufferedRandom

from svspark.genotypes.source import Chunk, VariantBlock


class Spool:
    """Pickles each chunk's blocks to `file` when they are first read."""

    def __init__(self, file: BufferedRandom) -> None:
        self._file = file
        self._offsets: dict[int, list[int]] = {}  # by id(chunk); the caller keeps the chunks alive

    def read(self, chunk: Chunk) -> Iterator[VariantBlock]:
        """Yield the blocks of `chunk`. Only the first call for a chunk reads its source."""
        if id(chunk) not in self._offsets:
            self._offsets[id(chunk)] = offsets = []
            for block in chunk.read():
                offsets.append(self._file.seek(0, os.SEEK_END))
                pickle.dump(block, self._file)
        for offset in self._offsets[id(chunk)]:
            self._file.seek(offset)
            yield pickle.load(self._file)
