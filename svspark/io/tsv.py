"""Writers of tab-separated text."""

from collections.abc import Iterable, Sequence
from gzip import GzipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.io.storage import Location

_FORMULA_PATTERN = r"^([=@]|[+-].)"
_NEEDS_QUOTES_PATTERN = '[\t\r\n"]'
_ROWS_PER_BATCH = 1 << 16


def _format_cells(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Cast `column` to quoted TSV text. Prefix an apostrophe to text that a spreadsheet would evaluate."""
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    if not pc.any(
        pc.match_substring_regex(pc.unique(text), f"{_FORMULA_PATTERN}|{_NEEDS_QUOTES_PATTERN}")
    ).as_py():
        return text
    text = pc.replace_substring_regex(text, _FORMULA_PATTERN, r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES_PATTERN), quoted, text)


def write_rows(
    stream: pa.NativeFile | GzipFile, names: Sequence[str], tables: Iterable[pa.Table], missing: str = ""
) -> int:
    """Write a header and the columns `names` of `tables` to `stream`, and return the row count.

    Nulls are written as `missing`.
    """
    stream.write(("\t".join(_format_cells(pa.array(names)).to_pylist()) + "\n").encode())
    row_count = 0
    for batch in (batch for table in tables for batch in table.select(names).to_batches(_ROWS_PER_BATCH)):
        if len(batch):
            cells = (_format_cells(column).fill_null(missing) for column in batch.columns)
            lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, "\t"), "", "\n")
            _, offsets, data = lines.buffers()  # Arrow stores the strings contiguously
            stream.write(data[: np.frombuffer(offsets, np.int32)[len(lines)]])
            row_count += len(batch)
    return row_count


def write_tsv(file: Location, table: pd.DataFrame, missing: str = "") -> None:
    """Write `table` atomically to `file`, without its index. Nulls are written as `missing`."""
    with file.create() as stream:
        write_rows(stream, list(table.columns), [pa.Table.from_pandas(table, preserve_index=False)], missing)
