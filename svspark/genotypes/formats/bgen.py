"""BGEN 1.2 and 1.3.

The container is read here because a worker must start at a byte offset, on any file system, which the
bgen package cannot do without listing every variant. The tests check this reader against that package.
"""

import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import (
    Extent,
    Ranges,
    compute_position_ranges,
    merge_ranges,
    normalize_chromosomes,
)
from svspark.genotypes.formats.bgen_probabilities import Probabilities
from svspark.genotypes.formats.plink_text import read_oxford_samples
from svspark.genotypes.formats.ploidy import make_ploidy_error
from svspark.genotypes.matrices import Genotypes, get_packed_width
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, Variant, VariantBlock, count_variants_per_chunk
from svspark.genotypes.values import gather_rows
from svspark.io.files import cache_per_process, import_optional_package, translate_read_errors
from svspark.io.sample_ids import ABSENT, SampleIds, match_sample_ids
from svspark.io.storage import Location

_UNCOMPRESSED, _ZLIB, _ZSTD = range(3)


class _FieldReader:
    """Reads little-endian integers and length-prefixed strings of `file` sequentially, from `offset`."""

    def __init__(self, file: pa.NativeFile, offset: int, read_ahead: int = 256) -> None:
        self._file = file
        self._read_ahead = read_ahead
        self._size = file.size()
        self._buffer = b""
        self._start = offset
        self.offset = offset

    def read_bytes(self, length: int) -> bytes:
        self.skip_bytes(length)
        end = self.offset - self._start
        if end > len(self._buffer):
            self._start = self.offset - length
            end = length
            self._buffer = self._file.read_at(max(length, self._read_ahead), self._start)
        return self._buffer[end - length : end]

    def skip_bytes(self, length: int) -> None:
        self.offset += length
        if self.offset > self._size:
            raise EOFError("it ends in the middle of a record")

    def read_integer(self, width: int) -> int:
        """Read an unsigned integer of `width` bytes."""
        return int.from_bytes(self.read_bytes(width), "little")

    def read_string(self, width: int = 2) -> str:
        """Read a string that follows its length, an integer of `width` bytes."""
        return self.read_bytes(self.read_integer(width)).decode(errors="replace")


@dataclass(frozen=True)
class _Header:
    first_variant: int
    n_variants: int
    n_samples: int
    compression: int
    sample_block: int | None


@dataclass(frozen=True)
class _Record:
    """One variant's identifying fields, and its byte offsets in the file."""

    start: int
    chrom: str
    pos: int
    name: str
    alleles: list[str]
    data: int  # where the probabilities start
    end: int


@dataclass(frozen=True)
class _Run:
    """The byte range, count and position ranges of consecutive variants."""

    start: int
    end: int
    count: int
    ranges: Ranges


def _read_header(location: Location, file: pa.NativeFile) -> _Header:
    fields = _FieldReader(file, 0)
    offset, length, n_variants, n_samples, magic = struct.unpack("<4I4s", fields.read_bytes(20))
    if magic not in (b"bgen", bytes(4)) or length < 20:
        raise InputError(f"{location} is not a BGEN file. Check the path.")
    fields.skip_bytes(length - 20)
    flags = fields.read_integer(4)
    if (flags >> 2) & 15 != 2 or flags & 3 > _ZSTD:
        raise InputError(
            f"{location} is not BGEN 1.2 or 1.3. Convert it with `plink2 --bgen FILE ref-first --sample FILE "
            "--export bgen-1.2 ref-first`, which keeps the order of the alleles."
        )
    return _Header(offset + 4, n_variants, n_samples, flags & 3, fields.offset if flags >> 31 else None)


def _read_records(file: pa.NativeFile, start: int, count: int, end: int) -> Iterator[_Record]:
    """Yield the `count` records between the byte offsets `start` and `end`, skipping their probabilities."""
    fields = _FieldReader(file, start)
    for _ in range(count):
        start = fields.offset
        variant_id = fields.read_string()
        rsid = fields.read_string()
        chrom = fields.read_string()
        pos = fields.read_integer(4)
        alleles = [fields.read_string(4) for _ in range(fields.read_integer(2))]
        length = fields.read_integer(4)
        data = fields.offset
        fields.skip_bytes(length)
        name = rsid if rsid not in ("", ".") else variant_id or "."
        yield _Record(start, chrom or "0", pos, name, alleles, data, fields.offset)
    if fields.offset != end:
        raise ValueError("its variants do not end where its header or .bgi index says")


def _group_into_runs(entries: Iterable[tuple[int, int, str, int]], variants_per_run: int) -> list[_Run]:
    """Group `entries`, each a variant's (start, end, chromosome, position) in file order, into runs."""
    runs = []
    remaining = iter(entries)
    while batch := list(islice(remaining, variants_per_run)):
        starts, ends, chroms, positions = zip(*batch)
        ranges = compute_position_ranges(
            normalize_chromosomes(chroms, human_codes=False), np.array(positions)
        )
        runs.append(_Run(starts[0], ends[-1], len(batch), ranges))
    return runs


def _read_index_runs(index: Location, variants_per_run: int) -> list[_Run]:
    """Return the runs of `variants_per_run` variants that the .bgi `index` lists."""
    query = """SELECT file_start_position, file_start_position + size_in_bytes, chromosome, position
               FROM Variant ORDER BY file_start_position"""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(index.uri) if index.is_local else Path(directory, "index")
        if index.is_local:
            with translate_read_errors(index):  # SQLite would not say why it cannot open the file
                index.open().close()
        else:  # SQLite opens local files only
            with index.open() as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 24)
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
                return _group_into_runs(database.execute(query), variants_per_run)
        except sqlite3.Error as error:
            raise InputError(
                f"{index} is not a bgenix index: {error}. Delete it, or make it again."
            ) from error


@cache_per_process(1024)
def _plan_runs(location: Location) -> tuple[_Header, list[_Run]]:
    """Return the header and runs of a BGEN, from its .bgi if that matches it, and else from its records."""
    with translate_read_errors(location), location.open() as file:
        header = _read_header(location, file)
        size = file.size()
        variants_per_run = count_variants_per_chunk(
            max(get_packed_width(header.n_samples), size // max(header.n_variants, 1))
        )
        if (index := Location(f"{location}.bgi")).exists() and (
            runs := _read_index_runs(index, variants_per_run)
        ):
            covered = runs[0].start, runs[-1].end, sum(run.count for run in runs)
            if covered == (header.first_variant, size, header.n_variants):  # else the index is stale
                return header, runs
        records = _read_records(file, header.first_variant, header.n_variants, size)
        return header, _group_into_runs(
            ((record.start, record.end, record.chrom, record.pos) for record in records), variants_per_run
        )


@dataclass(frozen=True)
class BgenFile:
    bgen: Location
    sample: Location | None
    ref_last: bool

    @property
    def files(self) -> list[Location]:
        return [self.bgen] if self.sample is None else [self.bgen, self.sample]

    def read_samples(self) -> Samples:
        with translate_read_errors(self.bgen), self.bgen.open() as file:
            header = _read_header(self.bgen, file)
            embedded_samples = None
            if header.sample_block is not None:
                fields = _FieldReader(file, header.sample_block + 8, read_ahead=1 << 20)
                embedded_samples = Samples.from_ids([fields.read_string() for _ in range(header.n_samples)])
        if header.compression == _ZLIB:
            import_optional_package("deflate", self.bgen)
        if self.sample is None:
            if embedded_samples is None:
                raise InputError(
                    f"{self.bgen} does not name its samples. "
                    "Give --sample, or put a .sample file of the same name beside it."
                )
            return embedded_samples
        listed_samples = read_oxford_samples(self.sample)
        if len(listed_samples) != header.n_samples:
            raise InputError(
                f"{self.sample} lists {len(listed_samples):,} samples, but {self.bgen.name} holds "
                f"{header.n_samples:,}. Use the .sample file that came with it."
            )
        # A .sample may rename all samples, as UK Biobank's do, but it may not reorder the same names.
        rows = (
            np.array([])
            if embedded_samples is None
            else match_sample_ids(
                SampleIds.from_samples(listed_samples), SampleIds.from_samples(embedded_samples)
            )
        )
        if ((rows != ABSENT) & (rows != np.arange(len(rows)))).sum() > len(rows) / 2 or (
            (rows != ABSENT).all() and (rows != np.arange(len(rows))).any()
        ):
            raise InputError(
                f"{self.sample} lists the samples of {self.bgen.name} in another order. "
                "Remove it, or use the .sample file that came with the genotypes."
            )
        return listed_samples

    def read_extent(self) -> Extent:
        return Extent(merge_ranges(run.ranges for run in _plan_runs(self.bgen)[1]))

    def chunks(self, selection: Selection, n_samples: int) -> list[BgenChunk]:
        header, runs = _plan_runs(self.bgen)
        return [
            BgenChunk(self, header, run, selection)
            for run in runs
            if selection.may_include_ranges(run.ranges)
        ]

    def read_x_ploidies(self, selection: Selection) -> Iterator[NDArray[np.integer]]:
        """Yield each sample's ploidy, 0 where missing, for each variant of `selection`."""
        with translate_read_errors(self.bgen):
            for chunk in self.chunks(selection, _plan_runs(self.bgen)[0].n_samples):
                yield from (
                    probabilities.get_called_ploidy() for *_, probabilities in chunk.read_probabilities()
                )


@dataclass(frozen=True)
class BgenChunk:
    file: BgenFile
    header: _Header
    run: _Run
    selection: Selection

    @property
    def size(self) -> int:
        return self.run.count

    def read(self) -> Iterator[VariantBlock]:
        with translate_read_errors(self.file.bgen):
            yield from gather_rows(self._iter_rows(), self.selection.human_codes)

    def sites(self) -> Iterator[pa.Table]:
        with translate_read_errors(self.file.bgen), self._open_records() as (_, selected):
            if selected:
                yield self.selection.make_variant_table(
                    *zip(*(row for _, rows in selected for row in rows.values()))
                )

    @contextmanager
    def _open_records(self) -> Iterator[tuple[pa.NativeFile, list[tuple[_Record, dict[int, Variant]]]]]:
        """Open the file, and yield it with the selected records and their rows by allele index."""
        start = self.run.start
        length = self.run.end - self.run.start
        with self.file.bgen.open() as file:
            if not self.file.bgen.is_local:  # one request for the chunk, not two for each variant
                file = pa.BufferReader(file.read_at(length, start))
                start = 0
            records = _read_records(file, start, self.run.count, start + length)
            yield file, self.selection.select_alleles(records, self._get_rows)

    def _get_rows(self, record: _Record) -> dict[int, Variant]:
        """Return the rows of `record` by allele index, one for each allele but REF."""
        alts = dict(enumerate(record.alleles))
        ref = alts.pop(len(alts) - 1 if self.file.ref_last else 0)
        return {allele: (record.chrom, record.pos, record.name, ref, alt) for allele, alt in alts.items()}

    def read_probabilities(self) -> Iterator[tuple[_Record, dict[int, Variant], Probabilities]]:
        """Yield each selected record, its selected rows by allele index, and its probabilities."""
        with self._open_records() as (file, selected):
            for record, rows in selected:
                data = self._decompress_block(file.read_at(record.end - record.data, record.data))
                block = np.frombuffer(data, np.uint8)
                yield record, rows, Probabilities.parse(block, self.header.n_samples, len(record.alleles))

    def _decompress_block(self, data: bytes) -> bytes:
        if self.header.compression == _UNCOMPRESSED:
            return data
        size = int.from_bytes(data[:4], "little")
        packed = memoryview(data)[4:]
        if self.header.compression == _ZSTD:
            return pa.decompress(packed, size, "zstd")
        deflate = import_optional_package(
            "deflate", self.file.bgen
        )  # libdeflate is three to four times as fast as zlib
        try:
            return deflate.zlib_decompress(packed, size)
        except deflate.DeflateError as error:
            raise ValueError("a variant does not decompress") from error

    def _iter_rows(self) -> Iterator[tuple[Variant, Genotypes]]:
        for record, rows, probabilities in self.read_probabilities():
            if probabilities.max_ploidy > 2:
                raise make_ploidy_error(f"{self.file.bgen}: variant {record.name}", probabilities.max_ploidy)
            yield from zip(rows.values(), probabilities.compute_dosages(list(rows)))
