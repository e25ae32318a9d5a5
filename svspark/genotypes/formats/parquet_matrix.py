"""Reads a Parquet matrix with one row per variant, and an array of genotypes or one column per sample."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from svspark.errors import InputError
from svspark.genotypes.chromosomes import Extent
from svspark.genotypes.formats.plink_text import read_oxford_samples, read_plink_samples
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock, count_variants_per_chunk
from svspark.genotypes.values import from_values
from svspark.io.files import open_text, translate_read_errors
from svspark.io.storage import Location

SAMPLE_FILE_ENDINGS = (".samples", ".psam", ".fam", ".sample")
_VARIANT_NAMES = {
    "chrom": ("chrom", "#chrom", "chr", "chromosome", "contig"),
    "pos": ("pos", "position", "bp"),
    "id": ("id", "rsid", "snp", "variant_id", "variant"),
    "ref": ("ref",),
    "alt": ("alt",),
}
_ANNOTATIONS = {"qual", "filter", "info", "format", "cm", "af", "maf", "__index_level_0__"}.union(
    *_VARIANT_NAMES.values()
)
_ARRAY_NAMES = ("genotypes", "dosages", "calls", "values")


def list_parquet_parts(location: Location) -> list[Location]:
    """Return `location` if it is a Parquet file, or else the Parquet files below it, as Spark writes them."""
    if not location.is_dir():
        return [location] if location.name.lower().endswith((".parquet", ".pq")) else []
    children = [child for child in location.list_children() if not child.name.startswith(("_", "."))]
    return [
        part
        for child in children
        if "=" in child.name or not child.is_dir()
        for part in list_parquet_parts(child)
    ]


@dataclass(frozen=True)
class _Layout:
    """The roles of a part's columns. Either `array` or `samples` holds the genotypes."""

    variant_columns: dict[str, str]  # the file's column for each name of VARIANT_SCHEMA
    partition_chrom: str | None  # from a directory named chrom=1
    array: str | None
    samples: list[str]


def _is_number(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_null(data_type)
    )


def _detect_layout(part: Location, schema: pa.Schema) -> _Layout:
    """Detect the layout of `part` from its `schema`; raise InputError if it is ambiguous."""
    names_by_lowercase = {name.lower(): name for name in schema.names}
    variant_columns = {
        role: names_by_lowercase[matches[0]]
        for role, names in _VARIANT_NAMES.items()
        if (matches := [name for name in names if name in names_by_lowercase])
    }
    directories = (directory.partition("=") for directory in part.parent.uri.split("/"))
    chrom = next(
        (value for key, _, value in directories if value and key.lower() in _VARIANT_NAMES["chrom"]), None
    )
    if "pos" not in variant_columns or not (chrom or "chrom" in variant_columns):
        raise InputError(
            f"{part} lacks the column chrom or pos; it starts with {', '.join(schema.names[:6])}. "
            "Give a row for each variant, with chrom, pos, id, ref and alt beside the genotypes."
        )
    other_fields = [field for field in schema if field.name.lower() not in _ANNOTATIONS]
    lists = [
        field for field in other_fields if field.type.num_fields == 1 and not pa.types.is_struct(field.type)
    ]
    arrays = [field.name for field in lists if _is_number(field.type.value_type)]
    arrays = [name for name in arrays if name.lower() in _ARRAY_NAMES] or arrays
    if len(arrays) > 1:
        raise InputError(f"{part} has several array columns: {', '.join(arrays)}. Name one `genotypes`.")
    if not arrays and (invalid := [field for field in other_fields if not _is_number(field.type)]):
        raise InputError(
            f"{part}: column {invalid[0].name!r} has the type {invalid[0].type}, "
            "so it is not a sample's genotypes. Drop it, or write ALT counts as numbers."
        )
    return _Layout(
        variant_columns,
        chrom,
        arrays[0] if arrays else None,
        [] if arrays else [field.name for field in other_fields],
    )


@dataclass(frozen=True)
class MatrixFile:
    matrix: Location
    sample_file: Location | None

    @property
    def files(self) -> list[Location]:
        return [*list_parquet_parts(self.matrix), *filter(None, [self.sample_file])]

    def read_samples(self) -> Samples:
        part = list_parquet_parts(self.matrix)[0]
        with translate_read_errors(part), part.open() as file:
            layout = _detect_layout(part, pq.read_schema(file))
        if layout.array is None:
            return Samples.from_ids(layout.samples)
        if self.sample_file is None:
            raise InputError(
                f"{self.matrix} does not say whose genotypes the array {layout.array!r} holds. List the "
                f"sample IDs in order, one a line, in {self.matrix.uri.removesuffix('.parquet')}.samples."
            )
        if self.sample_file.name.endswith(".samples"):
            with (
                translate_read_errors(self.sample_file),
                open_text(self.sample_file) as text,
            ):
                return Samples.from_ids([line.strip() for line in text if line.strip()])
        is_oxford = self.sample_file.name.endswith(".sample")
        return (read_oxford_samples if is_oxford else read_plink_samples)(self.sample_file)

    def read_extent(self) -> Extent:
        names = set()
        for part in list_parquet_parts(self.matrix):
            with translate_read_errors(part), part.open() as file:
                parquet = pq.ParquetFile(file)
                layout = _detect_layout(part, parquet.schema_arrow)
                column = layout.variant_columns.get("chrom")
                chroms = (
                    pc.unique(parquet.read([column])[column].cast(pa.string())).to_pylist()
                    if column
                    else [None]
                )
                names |= {name or layout.partition_chrom or "0" for name in chroms}
        return Extent.from_chromosomes(names)

    def chunks(self, selection: Selection, n_samples: int) -> list[MatrixChunk]:
        chunks = []
        samples = None
        for part in list_parquet_parts(self.matrix):
            with translate_read_errors(part), part.open() as file:
                parquet = pq.ParquetFile(file)
                layout = _detect_layout(part, parquet.schema_arrow)
                sizes = [
                    parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)
                ]
            if samples not in (None, layout.samples):
                raise InputError(
                    f"{part} has other sample columns than the parts before it. Make them agree."
                )
            samples = layout.samples
            chunks += [
                MatrixChunk(part, i, n_samples, selection, size) for i, size in enumerate(sizes) if size
            ]
        return chunks


@dataclass(frozen=True)
class MatrixChunk:
    """One row group."""

    part: Location
    row_group: int
    n_samples: int
    selection: Selection
    size: int

    def sites(self) -> Iterator[pa.Table]:
        for variants, _, _ in self._read_batches(genotypes=False):
            yield from self.selection.filter_variants(variants)

    def read(self) -> Iterator[VariantBlock]:
        with translate_read_errors(self.part):
            for variants, batch, layout in self._read_batches(genotypes=True):
                if (selected := self.selection.mask(variants)).all():
                    yield self._make_block(variants, batch, layout)
                elif selected.any():
                    yield self._make_block(variants.filter(selected), batch.filter(selected), layout)

    def _read_batches(self, genotypes: bool) -> Iterator[tuple[pa.Table, pa.RecordBatch, _Layout]]:
        """Yield each batch's variants, columns and layout. Genotype columns are read only if `genotypes`."""
        with translate_read_errors(self.part), self.part.open() as file:
            parquet = pq.ParquetFile(
                file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
            layout = _detect_layout(self.part, parquet.schema_arrow)
            columns = list(layout.variant_columns.values())
            per_batch = count_variants_per_chunk(1)
            if genotypes:
                columns += [layout.array] if layout.array else layout.samples
                per_batch = count_variants_per_chunk(8 * self.n_samples)
            for batch in parquet.iter_batches(per_batch, [self.row_group], columns, use_threads=False):
                yield self._make_variant_table(batch, layout), batch, layout

    def _make_variant_table(self, batch: pa.RecordBatch, layout: _Layout) -> pa.Table:
        """Return the variant table of `batch`, with defaults for absent columns and null values."""

        def get_strings(role: str, default: str) -> pa.Array:
            column_name = layout.variant_columns.get(role)
            return (
                (batch[column_name] if column_name else pa.nulls(len(batch)))
                .cast(pa.string())
                .fill_null(default)
            )

        positions = batch[layout.variant_columns["pos"]].cast(pa.int64()).fill_null(0)
        chroms = get_strings("chrom", layout.partition_chrom or "0")
        return self.selection.make_variant_table(
            chroms, positions, get_strings("id", "."), get_strings("ref", "."), get_strings("alt", ".")
        )

    def _make_block(self, variants: pa.Table, batch: pa.RecordBatch, layout: _Layout) -> VariantBlock:
        """Return the block of `variants`, with the genotypes in the same rows of `batch`."""

        def describe_row(row: int) -> str:
            return f"{self.part}: the variant at {variants['chrom'][row]}:{variants['pos'][row]}"

        if layout.array is None:
            columns = batch.select(layout.samples).columns
            values = np.array([np.asarray(column.cast(pa.float32(), safe=False)) for column in columns]).T
        else:
            lengths = pc.list_value_length(batch[layout.array]).fill_null(0).to_numpy()
            if len(invalid := np.flatnonzero(lengths != self.n_samples)):
                raise InputError(
                    f"{describe_row(invalid[0])} has {lengths[invalid[0]]:,} values, "
                    f"but {self.n_samples:,} samples are listed. "
                    "Give one value for each sample, null where missing."
                )
            values = batch[layout.array].flatten().to_numpy(zero_copy_only=False).reshape(-1, self.n_samples)
        return VariantBlock(variants, from_values(values, describe_row))
