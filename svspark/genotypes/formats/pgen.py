"""PLINK 2 files: .pgen, .pvar and .psam, decoded by pgenlib."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError
from svspark.genotypes.alleles import assign_allele_ids
from svspark.genotypes.chromosomes import Extent
from svspark.genotypes.formats.plink_text import (
    VariantLines,
    read_candidate_runs,
    read_plink_samples,
    read_variant_extent,
    split_variant_file,
)
from svspark.genotypes.matrices import MISSING_CALL, Calls, Genotypes, get_packed_width, quantize_dosages
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import (
    CHUNK_VARIANTS,
    FilteredVariant,
    Samples,
    VariantBlock,
    count_variants_per_chunk,
)
from svspark.genotypes.values import gather_rows
from svspark.io.files import (
    cache_per_process,
    import_optional_package,
    require_file,
    require_local,
    translate_read_errors,
)
from svspark.io.storage import Location

_HEADER = struct.Struct("<2sBIIB")  # magic, storage mode, variants, samples, layout of the index
_FIXED_WIDTH_CALLS = 0x02
_VARIABLE_WIDTH = 0x10
_INDEXED_APART = b"\x20", b"\x21"  # the modes of a .pgen whose header is in a .pgi
_INDEX = 0x30  # the mode of that file


@dataclass(frozen=True)
class PgenFile:
    pgen: Location
    pvar: Location
    psam: Location

    @property
    def files(self) -> list[Location]:
        return [self.pgen, self.pvar, self.psam]

    def read_samples(self) -> Samples:
        require_local(self.pgen, "pgen")
        import_optional_package("pgenlib", self.pgen)
        return read_plink_samples(self.psam)

    def read_extent(self) -> Extent:
        return read_variant_extent(self.pvar)

    def chunks(self, selection: Selection, n_samples: int) -> list[PgenChunk]:
        # pgenlib would load an index of every variant to read these counts.
        with translate_read_errors(self.pgen), self.pgen.open() as file:
            header = file.read(_HEADER.size)
            n_bytes = file.size()
        if header[2:3] in _INDEXED_APART:
            pgi = require_file(Location(f"{self.pgen}.pgi"), f"{self.pgen.name} needs this index beside it.")
            with translate_read_errors(pgi), pgi.open() as file:
                header = file.read(_HEADER.size)
        magic, mode, n_variants, n_stored, index = _HEADER.unpack(header.ljust(_HEADER.size))
        row_bytes = max(get_packed_width(n_samples), n_bytes // max(n_variants, 1))
        if magic != b"\x6c\x1b" or mode < _FIXED_WIDTH_CALLS:
            raise InputError(f"{self.pgen} is not a .pgen file. Make it again with plink2 --make-pgen.")
        # Record types of four bits leave no room for the dosage flags.
        calls_only = mode == _FIXED_WIDTH_CALLS or (mode in (_VARIABLE_WIDTH, _INDEX) and index & 0x0F < 4)
        runs = []
        n_listed = 0
        multiallelic = _is_multiallelic(self.pvar)
        for lines, text in read_candidate_runs(self.pvar, count_variants_per_chunk(row_bytes), selection):
            n_listed += lines.count
            if text is None:
                continue
            size = lines.count
            if not selection.is_everything:
                size = int(selection.mask(_split_alts(lines.parse(text, selection))[0]).sum())
            if size:
                runs.append((lines, size))
        if (n_variants, n_stored) != (n_listed, n_samples):
            raise InputError(
                f"{self.pgen} holds {n_variants:,} variants and {n_stored:,} samples, but {self.pvar.name} "
                f"lists {n_listed:,} and {self.psam.name} {n_samples:,}. One of the three is truncated or "
                "from another file set; copy them again."
            )
        return [PgenChunk(self, lines, calls_only, multiallelic, selection, size) for lines, size in runs]


def _count_alts(variants: pa.Table) -> np.ndarray:
    """Return the number of ALT alleles of each record in `variants`."""
    return pc.count_substring(variants["alt"], ",").to_numpy() + 1


@cache_per_process(256)
def _is_multiallelic(pvar: Location) -> bool:
    runs = split_variant_file(pvar, CHUNK_VARIANTS)
    return any(b"," in text and _count_alts(lines.parse(text, Selection())).max() > 1 for lines, text in runs)


def _split_alts(records: pa.Table) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Split `records` into one row per ALT; return those, each row's record index, and its allele index."""
    alts = pc.split_pattern(records["alt"].combine_chunks(), ",")
    rows = pc.list_parent_indices(alts).to_numpy()
    if len(rows) > len(records):
        is_multiallelic = np.diff(alts.offsets) > 1
        sites = records.select(["id", "pos", "ref"]).filter(is_multiallelic).to_pydict().values()
        ids = chain.from_iterable(map(assign_allele_ids, *sites, alts.filter(is_multiallelic).to_pylist()))
        records = records.take(rows).set_column(4, "alt", alts.flatten())
        ids = pc.replace_with_mask(records["id"], is_multiallelic[rows], pa.array(ids, pa.string()))
        records = records.set_column(2, "id", ids)
    return records, rows, 1 + np.arange(len(rows)) - alts.offsets.to_numpy()[rows]


@cache_per_process(1)
def _open_reader(file: PgenFile, multiallelic: bool) -> Any:
    """Return pgenlib's reader of `file`, with the allele counts of the .pvar if it is `multiallelic`."""
    offsets = None
    if multiallelic:  # the .pgen does not say how many alleles its variants have
        runs = split_variant_file(file.pvar, CHUNK_VARIANTS)
        alleles = [1 + _count_alts(lines.parse(text, Selection())) for lines, text in runs]
        offsets = np.cumsum(np.concatenate([[0], *alleles])).astype(np.uintp)
    return import_optional_package("pgenlib", file.pgen).PgenReader(
        file.pgen.uri.encode(), allele_idx_offsets=offsets
    )


@dataclass(frozen=True)
class PgenChunk:
    """The variants of some consecutive lines of a .pvar."""

    file: PgenFile
    lines: VariantLines
    calls_only: bool
    multiallelic: bool
    selection: Selection
    size: int

    def sites(self) -> Iterator[pa.Table]:
        return self.selection.filter_variants(_split_alts(self.lines.read(self.selection))[0])

    def read(self) -> Iterator[VariantBlock]:
        with translate_read_errors(self.file.pgen):
            yield from gather_rows(self._iter_rows(), self.selection.human_codes)

    def _iter_rows(self) -> Iterator[tuple[FilteredVariant, Genotypes]]:
        """Yield each selected variant with its FILTER, and its genotypes."""
        text = self.lines.read_text()
        variants, records, alleles = _split_alts(self.lines.parse(text, self.selection))
        selected_rows = np.flatnonzero(self.selection.mask(variants))
        variants = variants.append_column("filter", self.lines.parse_filters(text).take(records))
        reader = _open_reader(self.file, self.multiallelic)
        row = np.empty((1, reader.get_raw_sample_ct()), np.int8 if self.calls_only else np.float32)
        columns = (column.to_pylist() for column in variants.take(selected_rows).columns)
        for index, allele, variant in zip(
            self.lines.first + records[selected_rows], alleles[selected_rows], zip(*columns)
        ):
            # pgenlib marks a missing value with -9, whose last two bits are those of MISSING_CALL.
            if self.calls_only:
                reader.read(index, row[0], allele)
                genotypes: Genotypes = Calls.pack(row.view(np.uint8) & MISSING_CALL)
            else:
                reader.read_dosages(index, row[0], allele)
                genotypes = quantize_dosages(np.abs(row))  # 9 saturates to MISSING_DOSAGE
            yield variant, genotypes
