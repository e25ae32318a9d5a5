"""A stable external merge sort of Arrow tables."""

import tempfile
from collections.abc import Iterable, Iterator
from io import BufferedRandom

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.io.storage import Location

SORT_KEY = "sort_key"
_INPUT_INDEX = "input_index"  # a column that breaks ties, which makes the sort stable
RUN_ROWS = 250_000  # the rows that are sorted in memory at a time
BATCH_ROWS = 2048  # the rows that are read back from disk at a time


def open_temporary_file(directory: Location) -> BufferedRandom:
    """Open an unnamed temporary file, which the operating system deletes when the process ends.

    It is in `directory` if that exists locally, because the output's disk usually has more space than /tmp.
    """
    return tempfile.TemporaryFile(dir=directory.uri if directory.is_local and directory.is_dir() else None)


def _sort_in_memory(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by([(SORT_KEY, "ascending"), (_INPUT_INDEX, "ascending")])


def _iter_sorted_runs(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Group `tables` into runs of about RUN_ROWS rows, and yield each run sorted."""
    pending: list[pa.Table] = []
    row_count = run_start = 0
    for table in filter(len, tables):
        input_indices = pa.array(np.arange(row_count, row_count + len(table)))
        pending.append(table.append_column(_INPUT_INDEX, input_indices))
        row_count += len(table)
        if row_count - run_start >= RUN_ROWS:
            yield _sort_in_memory(pending)
            pending = []
            run_start = row_count
    if pending:
        yield _sort_in_memory(pending)


def sort_tables(tables: Iterable[pa.Table], spill_directory: Location) -> Iterator[pa.Table]:
    """Yield the rows of `tables`, stably sorted by the SORT_KEY column. Equal keys are yielded in one table.

    Sorted runs are written to `spill_directory` in batches, which are read back in order of their first keys.
    Rows whose key is below the next batch's first key are then final, so at most one batch of each run
    remains in memory after a yield.
    """
    with open_temporary_file(spill_directory) as file:
        batch_index = []  # (first key, byte offset, byte count)
        for sorted_run in _iter_sorted_runs(tables):
            schema = sorted_run.schema
            for batch in sorted_run.combine_chunks().to_batches(BATCH_ROWS):
                batch_index.append((batch[SORT_KEY][0].as_py(), file.tell(), file.write(batch.serialize())))
        batch_index.sort()
        pending: list[pa.Table] = []
        for read_count, (_, offset, size) in enumerate(batch_index, 1):
            file.seek(offset)
            pending.append(pa.table(pa.ipc.read_record_batch(pa.py_buffer(file.read(size)), schema)))
            if read_count == len(batch_index):
                yield _sort_in_memory(pending)
            elif len(pending) * BATCH_ROWS >= RUN_ROWS:
                rows = _sort_in_memory(pending)
                next_key = batch_index[read_count][0]
                final_row_count = pc.sum(pc.less(rows[SORT_KEY], next_key)).as_py()
                yield rows[:final_row_count]
                pending = [rows[final_row_count:]]
