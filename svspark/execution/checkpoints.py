"""Checkpoints a long step's rows periodically, so that a restarted task resumes within the step."""

import time
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from svspark.execution import progress
from svspark.execution.output_directory import FencingToken
from svspark.io.files import is_valid_parquet
from svspark.io.storage import Location

SECONDS = 30.0  # minimum interval between checkpoints
Piece = tuple[int, Callable[[], pa.Table]]  # (size, function that builds the table)


def _read_checkpoints(directory: Location) -> Iterator[pa.Table]:
    """Yield the tables saved in `directory`, in order, up to the first missing or invalid file.

    A file has one row group per table, and is named by the index of its first table.
    """
    start = 0
    while is_valid_parquet(file := directory / str(start)):
        with file.open() as stream:
            parquet_file = pq.ParquetFile(stream)
            yield from map(parquet_file.read_row_group, range(parquet_file.num_row_groups))
        start += parquet_file.num_row_groups


def checkpointed(
    deferred_tables: Iterable[Piece], weight: float, directory: Location, fencing_token: FencingToken
) -> Iterator[pa.Table]:
    """Yield the rows of `deferred_tables`, building only those not yet saved in `directory`.

    Each table advances the stage's progress by its size times `weight`.
    """
    saved = _read_checkpoints(directory)
    unsaved = []
    table_count = 0
    last_save_time = time.monotonic()
    for size, build_table in deferred_tables:
        rows = next(saved, None)
        if rows is None:
            rows = build_table()
            unsaved.append(rows)
        del build_table  # release the trait's cached tables before the next batch builds its own
        table_count += 1  # noqa: SIM113 (enumerate would retain `build_table`)
        if unsaved and time.monotonic() - last_save_time >= SECONDS:
            fencing_token.check_valid()
            with (
                (directory / str(table_count - len(unsaved))).create() as file,
                pq.ParquetWriter(file, rows.schema, write_page_checksum=True) as writer,
            ):
                for table in unsaved:
                    writer.write_table(table, row_group_size=len(table))
            unsaved = []
            last_save_time = time.monotonic()
        progress.advance(size * weight)
        yield rows
