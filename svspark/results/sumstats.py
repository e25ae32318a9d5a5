"""Writes and lists the parts of `sumstats/`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from svspark.io.files import compute_parquet_footer_digest, translate_read_errors
from svspark.io.storage import Location

DIRECTORY = "sumstats"
# This file is not Parquet, so pandas and Spark reject the directory, naming it, until the scan has finished.
INCOMPLETE = f"{DIRECTORY}/INCOMPLETE-SCAN"
REMEDY = "Copy the result again, or repeat the scan with --overwrite."
# Reading one trait of a part parses the footer for all of them, so their number is bounded.
MAX_TRAITS_PER_PART = 64
_BUFFERED_ROWS = 250_000


def get_part_path(result_directory: Location, index: int) -> Location:
    return result_directory / DIRECTORY / f"part-{index:06d}.parquet"


def list_parts(result_directory: Location) -> list[Location]:
    """Return the Parquet files of `sumstats/`, in name order."""
    return [file for file in (result_directory / DIRECTORY).list_children() if file.name.endswith(".parquet")]


def read_part_digest(part: Location) -> str:
    """Return the digest of the footer of `part`, which tells it from another scan's part of that name."""
    with translate_read_errors(part, REMEDY), part.open() as file:
        return compute_parquet_footer_digest(file)


def write_part(
    part: Location,
    tables: Iterable[pa.Table],
    on_row_group: Callable[[str, int, pa.Table], None] | None = None,
) -> int:
    """Write `tables`, each of one trait, to `part` in bounded memory, and return the row count.

    Each row group holds one trait, in the order of `tables`, and is passed to `on_row_group` as
    (trait, index, rows). Without any table no file is written.
    """
    tables = iter(tables)
    first_table = next(tables, None)
    if first_table is None:
        return 0
    schema = first_table.schema
    dictionary_columns = [field.name for field in schema if field.type == pa.string() and field.name != "id"]
    row_count = 0
    with (
        part.create() as file,
        pq.ParquetWriter(file, schema, use_dictionary=dictionary_columns, write_page_checksum=True) as writer,
    ):
        for index, (trait, rows) in enumerate(_iter_row_groups(chain([first_table], tables))):
            writer.write_table(rows, row_group_size=len(rows))
            row_count += len(rows)
            if on_row_group:
                on_row_group(trait, index, rows)
    return row_count


def _iter_row_groups(tables: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    """Yield (trait, rows) for each trait's buffered `tables`, whenever _BUFFERED_ROWS more have arrived."""
    buffers: dict[str, list[pa.Table]] = {}
    row_count = 0
    for table in tables:
        buffers.setdefault(table["trait"][0].as_py(), []).append(table)
        row_count += len(table)
        if row_count % _BUFFERED_ROWS < len(table):
            yield from ((trait, pa.concat_tables(buffer)) for trait, buffer in buffers.items())
            buffers.clear()
    yield from ((trait, pa.concat_tables(buffer)) for trait, buffer in buffers.items())
