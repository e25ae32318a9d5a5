"""A table's columns that could be the case status of a case-control study."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.io.sample_ids import SampleIds, match_required_ids
from svspark.io.tables import columns
from svspark.io.tables.table import Table

_MAX_CELLS = 50_000_000  # of the first columns that are read
_MAX_SPELLINGS = 12  # of two statuses and a missing value
_MIN_CLASS_FRACTION = 0.1


@contextmanager
def _suppress_column_logs() -> Iterator[None]:
    """The user named none of these columns, so their missing values are no news."""
    level = columns.log.level
    columns.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        columns.log.setLevel(level)


def _code_status(column: columns.Column) -> NDArray[np.float32] | None:
    """Return 0, 1 or NaN if two levels hold nearly all the values. A third may be PLINK's 0 for missing."""
    with suppress(InputError, pa.ArrowException):
        if len(pc.unique(column.cells)) <= _MAX_SPELLINGS:
            numbers = column.parse_values(categorical=True).numbers
            levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
            is_frequent = counts >= _MIN_CLASS_FRACTION * counts.sum()
            if len(levels) <= 3 and is_frequent.sum() == 2:
                return np.select(list(numbers == levels[is_frequent, None]), [0, 1], np.nan).astype(
                    np.float32
                )
    return None


def read_binary_columns(table: Table, samples: SampleIds) -> dict[str, NDArray[np.float32]]:
    """Return the binary columns over `samples`. Of a sample with several rows, the first one counts."""
    names = table.data_names[: max(1, _MAX_CELLS // len(samples))]
    with _suppress_column_logs():
        people, loaded = table.load([name for name in names if table.names.count(name) == 1])
        statuses = {name: _code_status(column) for name, column in loaded.items()}
    rows = match_required_ids(samples, people)
    return {
        name: np.append(status, np.float32("nan"))[rows]
        for name, status in statuses.items()
        if status is not None
    }
