"""Writes a result's TSV files, which are rounded for reading. Its Parquet files keep every digit."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.io.storage import Location
from svspark.io.tsv import write_rows

_FLOAT_FORMAT = "%.6g"


def get_nonempty_columns(table: pa.Table) -> set[str]:
    """Return the names of the columns of `table` that have a value other than null or an empty string."""
    return {name for name, column in zip(table.column_names, table.columns) if _has_values(column)}


def _has_values(column: pa.ChunkedArray) -> bool:
    if column.null_count == len(column):
        return False
    return not pa.types.is_string(column.type) or pc.max(pc.binary_length(column)).as_py() > 0


def _round_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Round a floating-point `column` to six significant digits, except for its whole numbers."""
    if not pa.types.is_floating(column.type) or column.null_count == len(column):
        return column
    values = column.to_numpy()
    rounded = np.strings.mod(_FLOAT_FORMAT, values).astype(float)
    return pa.array(np.where(values == np.rint(values), values, rounded), from_pandas=True)


def write_rounded_tsv(
    file: Location, column_names: Sequence[str], nonempty_columns: set[str], tables: Iterable[pa.Table]
) -> None:
    """Write those of `column_names` that are in `nonempty_columns` as TSV, to six significant digits.

    If `nonempty_columns` is empty, as it is without rows, the header has all of `column_names`.
    """
    column_names = [name for name in column_names if name in nonempty_columns] or column_names
    rounded = (pa.table({name: _round_column(table[name]) for name in column_names}) for table in tables)
    with file.create() as output:
        write_rows(output, column_names, rounded)
