"""Writes and reads the Parquet store: its parts, its samples, and the manifest that completes it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import Extent, Ranges, compute_position_ranges, merge_ranges
from svspark.genotypes.matrices import Calls, Dosages, Genotypes, get_packed_width
from svspark.genotypes.selection import Selection
from svspark.genotypes.site_filters import ScreenedChunk, SiteFilter
from svspark.genotypes.source import VARIANT_SCHEMA, Chunk, Samples, VariantBlock
from svspark.genotypes.values import merge_blocks
from svspark.io.files import require_file, translate_read_errors
from svspark.io.storage import Location

# Format 3 differs only in its failed records, which a reader of format 2 would test.
OLDEST_FORMAT = 2
FORMAT_VERSION = 3
MANIFEST = "manifest.json"
SAMPLES = "samples.parquet"
PARTS = "variants"
_SCHEMA = pa.schema(
    [*VARIANT_SCHEMA, ("calls", pa.binary()), ("listed", pa.binary()), ("filter", pa.string())]
)
_PAGE_BYTES = 1 << 18  # a page is checked, decompressed and copied while it is in the cache
_BATCH_BYTES = 1 << 20
_DIGEST_KEY = b"svspark.sha256"  # in the footer of a part, where a read finds it without hashing
_PARENT_COLUMNS = "father", "mother"
_REMEDY = "Import the genotypes again."


def get_part_name(index: int) -> str:
    """Return the path of part `index`, relative to the store."""
    return f"{PARTS}/part-{index:06d}.parquet"


def write_part(store: Location, index: int, blocks: Iterable[VariantBlock]) -> dict[str, Any]:
    """Atomically write `blocks` as part `index` of `store`, and return its manifest entry.

    Without any variant, no file is written and the entry's count is 0.
    """
    name = get_part_name(index)
    groups = merge_blocks(blocks)
    first = next(groups, None)
    row_groups = []
    digest = hashlib.sha256()
    if first is not None:
        with (
            (store / name).create() as file,
            _create_writer(file, first.genotypes.nbytes // len(first)) as writer,
        ):
            for group in chain([first], groups):
                table = _to_table(group)
                writer.write_table(table, row_group_size=len(table))
                row_groups.append(_describe_row_group(table))
                for buffer in _iter_digest_bytes(group):
                    digest.update(buffer)
            writer.add_key_value_metadata({_DIGEST_KEY: digest.hexdigest()})
    count = sum(group["count"] for group in row_groups)
    return {"file": name, "count": count, "digest": digest.hexdigest(), "row_groups": row_groups}


def finalize_store(
    store: Location,
    samples: Samples,
    parts: list[dict[str, Any]],
    has_structure: bool = False,
    genome_build: str | None = None,
) -> None:
    """Write `samples` and the manifest, which completes `store`. `parts` are from `write_part`, in order."""
    sample_columns = {"iid": samples.iid, "sex": samples.sex} | (
        {} if samples.fid is None else {"fid": samples.fid}
    )
    if samples.parents is not None and (samples.parents != "0").any():
        sample_columns |= dict(zip(_PARENT_COLUMNS, samples.parents.T))
    data = pa.BufferOutputStream()
    pq.write_table(pa.table(sample_columns), data, compression="zstd", write_page_checksum=True)
    (store / SAMPLES).write_bytes(samples_bytes := data.getvalue().to_pybytes())
    manifest = {
        "format_version": FORMAT_VERSION if count_failed_rows(parts) else OLDEST_FORMAT,
        "n_samples": len(samples),
        "samples_digest": hashlib.sha256(samples_bytes).hexdigest(),
        "n_variants": sum(part["count"] for part in parts),
        "has_structure": has_structure,
        "genome_build": genome_build,
        "parts": [part for part in parts if part["count"]],
    }
    (store / MANIFEST).write_bytes(json.dumps(manifest).encode())


def count_failed_rows(parts: list[dict[str, Any]]) -> int:
    """Return how many rows failed FILTER, from the manifest entries `parts`."""
    return sum(group.get("n_failed", 0) for part in parts for group in part["row_groups"])


def _merge_ranges(parts: list[dict[str, Any]]) -> Ranges:
    return merge_ranges(group["ranges"] for part in parts for group in part["row_groups"])


def _create_writer(file: pa.NativeFile, row_bytes: int) -> pq.ParquetWriter:
    """Return the Parquet writer of a part whose genotypes take about `row_bytes` for each variant."""
    return pq.ParquetWriter(
        file,
        _SCHEMA,
        compression="zstd",
        compression_level=1,
        use_dictionary=["chrom", "ref", "alt", "filter"],
        write_statistics=["chrom", "pos"],
        write_page_checksum=True,
        data_page_size=_PAGE_BYTES,
        write_batch_size=max(1, min(1024, _PAGE_BYTES // row_bytes)),  # a page ends only between batches
    )


def _make_binary_array(data: NDArray[Any], offsets: NDArray[np.intp]) -> pa.Array:
    """Return an Arrow binary array whose value k is data[offsets[k]:offsets[k + 1]]."""
    buffers = (offsets * data.itemsize).astype(np.int32), np.ascontiguousarray(data)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, *map(pa.py_buffer, buffers)])


def _to_table(block: VariantBlock) -> pa.Table:
    """Return the rows that a part holds for `block`."""
    dosages = Dosages.from_genotypes(block.genotypes)
    calls = _make_binary_array(
        dosages.calls.data, np.arange(len(block) + 1) * get_packed_width(dosages.n_samples)
    )
    listed = (
        _make_binary_array(dosages.listed, dosages.offsets)
        if len(dosages.listed)
        else pa.nulls(len(block), "binary")
    )
    sites = block.variants.select(VARIANT_SCHEMA.names).columns
    return pa.table([*sites, calls, listed, block.get_filters()], schema=_SCHEMA)


def _iter_digest_bytes(block: VariantBlock) -> Iterator[Any]:
    """Yield the bytes of `block` that a part's digest covers."""
    for name in VARIANT_SCHEMA.names:
        yield "\t".join(block.variants[name].cast(pa.string()).fill_null("").to_pylist()).encode()
    dosages = Dosages.from_genotypes(block.genotypes)
    yield from map(np.ascontiguousarray, (dosages.calls.data, dosages.listed, dosages.offsets))
    if block.is_failed.any():
        yield "\t".join(block.get_filters().fill_null("").to_pylist()).encode()


def _make_mismatch_error(file: Location) -> InputError:
    """Return the error for a `file` that does not match the manifest."""
    return InputError(
        f"{file} is not the file that the store's manifest lists: "
        f"it was changed, or is another store's. {_REMEDY}"
    )


def _describe_row_group(table: pa.Table) -> dict[str, Any]:
    """Return the manifest entry of the row group `table`."""
    return {
        "count": len(table),
        "column": "calls" if table["listed"].null_count else "listed",
        "n_failed": len(table) - table["filter"].null_count,
        "ranges": compute_position_ranges(table["chrom"], table["pos"].to_numpy()),
    }


@dataclass(frozen=True)
class StoreChunk:
    """One row group of a part."""

    file: Location
    digest: str | None  # None if the manifest has no digests
    row_group: int
    column: str  # "calls" for hard calls only, else "listed"
    n_samples: int
    selection: Selection
    size: int
    has_failed_rows: bool

    @contextmanager
    def _open_part(self) -> Iterator[tuple[pq.ParquetFile, pa.Table]]:
        """Open the part, check it against the manifest, and yield it with the row group's variants."""
        with translate_read_errors(self.file, _REMEDY), require_file(self.file, _REMEDY).open() as file:
            part = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
            if (part.metadata.metadata or {}).get(_DIGEST_KEY, b"").decode() != (self.digest or ""):
                raise _make_mismatch_error(self.file)
            variants = part.read_row_group(self.row_group, VARIANT_SCHEMA.names, use_threads=False)
            if len(variants) != self.size:
                raise _make_mismatch_error(self.file)
            yield part, variants

    def sites(self) -> Iterator[pa.Table]:
        with self._open_part() as (_, variants):
            yield from self.selection.filter_variants(variants)

    def read(self) -> Iterator[VariantBlock]:
        with self._open_part() as (part, variants):
            selected = self.selection.mask(variants)
            if not selected.any():
                return
            genotypes = self._read_genotypes(part)
            filters = None
            if self.has_failed_rows:
                filters = part.read_row_group(self.row_group, ["filter"], use_threads=False)["filter"]
                filters = filters.combine_chunks()
        yield VariantBlock(variants, genotypes, filters).filter(selected)

    def _read_genotypes(self, part: pq.ParquetFile) -> Genotypes:
        packed, _ = self._read_binary_column(part, "calls", np.uint8)
        calls = Calls(packed.reshape(self.size, get_packed_width(self.n_samples)), self.n_samples)
        return (
            calls
            if self.column == "calls"
            else Dosages(calls, *self._read_binary_column(part, "listed", np.uint16))
        )

    def _read_binary_column(
        self, part: pq.ParquetFile, column: str, dtype: Any
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Return the values of the binary `column` concatenated as `dtype`, and each row's offset in them.

        It is read in batches, because Arrow would copy a whole column each time that its buffer grew.
        """
        column_metadata = part.metadata.row_group(self.row_group).column(part.schema.names.index(column))
        batch_size = max(1, _BATCH_BYTES * self.size // column_metadata.total_uncompressed_size)
        batches = part.iter_batches(batch_size, [self.row_group], [column], use_threads=False)
        rows = pa.concat_arrays([batch[column] for batch in batches])
        _, ends, data = rows.buffers()
        offsets = np.frombuffer(ends, np.int32, self.size + 1).astype(np.intp) // np.dtype(dtype).itemsize
        return np.frombuffer(data, dtype, offsets[-1]), offsets


def _plan_row_groups(
    directory: Location, parts: list[dict[str, Any]], selection: Selection, n_samples: int
) -> list[StoreChunk]:
    """Return a chunk for each row group of the manifest entries `parts` that `selection` may include."""
    return [
        StoreChunk(
            directory / part["file"],
            part.get("digest"),
            index,
            group["column"],
            n_samples,
            selection,
            group["count"],
            bool(group.get("n_failed")),
        )
        for part in parts
        for index, group in enumerate(part["row_groups"])
        if selection.may_include_ranges(group["ranges"])
    ]


@dataclass(frozen=True)
class Parts:
    """The genotype source of a store whose parts are written, but not yet its manifest."""

    directory: Location
    samples: Samples
    parts: list[dict[str, Any]]
    genome_build: str | None = None

    @property
    def ranges(self) -> Ranges:
        return _merge_ranges(self.parts)

    @property
    def files(self) -> list[Location]:
        return [self.directory / part["file"] for part in self.parts if part["count"]]

    def chunks(self, selection: Selection) -> list[Chunk]:
        selection = selection.with_human_codes(self.samples.human_codes)
        chunks = _plan_row_groups(self.directory, self.parts, selection, len(self.samples))
        site_filter = SiteFilter(has_warned=True)  # the import logs the count
        return [ScreenedChunk(chunk, site_filter, selection.keeps_excluded) for chunk in chunks]


@dataclass(frozen=True)
class Store:
    """A complete store, as a GenotypeFile."""

    directory: Location

    @property
    def files(self) -> list[Location]:
        # Every import writes the manifest anew, so its fingerprint covers the parts.
        return [self.directory / MANIFEST, self.directory / SAMPLES]

    def read_samples(self) -> Samples:
        manifest = self._read_manifest()
        location = self.directory / SAMPLES
        with translate_read_errors(location, _REMEDY):
            data = require_file(location, _REMEDY).read_bytes()
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        digest = hashlib.sha256(data).hexdigest()
        if len(table) != manifest["n_samples"] or manifest.get("samples_digest", digest) != digest:
            raise _make_mismatch_error(location)
        samples = Samples.from_ids(
            table["iid"], table["fid"] if "fid" in table.column_names else None, table["sex"]
        )
        parents = [table[name] for name in _PARENT_COLUMNS if name in table.column_names]
        return replace(samples, parents=np.column_stack(parents)) if parents else samples

    def read_extent(self) -> Extent:
        manifest = self._read_manifest()
        ranges = _merge_ranges(manifest["parts"])
        # An import has read the human codes already, so a number that is left is an autosome.
        has_more_autosomes = any(name.isdecimal() and 22 < int(name) < 27 for name in ranges)
        return Extent(ranges, has_more_autosomes, manifest.get("genome_build"))

    def chunks(self, selection: Selection, n_samples: int) -> list[StoreChunk]:
        return _plan_row_groups(self.directory, self._read_manifest()["parts"], selection, n_samples)

    def _read_manifest(self) -> dict[str, Any]:
        """Read the manifest; raise InputError if it is absent, invalid or of an unsupported version."""
        location = self.directory / MANIFEST
        if not location.exists():
            raise InputError(
                f"{self.directory} is an incomplete store: it has no {MANIFEST}. Run the same import again."
            )
        with translate_read_errors(location, _REMEDY):
            manifest = json.loads(location.read_bytes())
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise InputError(f"{location} is not the manifest of a store. {_REMEDY}")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.directory} has store format {manifest['format_version']}, and this svspark "
                f"reads up to {FORMAT_VERSION}. Upgrade svspark, or import the genotypes again."
            )
        if manifest["format_version"] < OLDEST_FORMAT:
            raise InputError(f"{self.directory} has store format 1, which no release wrote. {_REMEDY}")
        return manifest
