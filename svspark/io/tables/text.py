"""Reading of delimited text, and of Excel sheets converted to text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from svspark.errors import InputError
from svspark.io.files import get_uncompressed_name, import_optional_package, open_text, translate_read_errors
from svspark.io.storage import Location
from svspark.io.tables.layout import (
    FAM_COLUMNS,
    MAX_LINE,
    SPACES,
    Layout,
    find_header,
    guess_separator,
    is_blank,
    make_missing_id_error,
    split,
    split_words,
)

HEAD_LINES = 60  # the header is among these
_BATCH_CHARACTERS = 1 << 23
_MAX_CELL_LINES = 100


class TextTable:
    """A delimited text file or Excel workbook, which is read in bounded batches."""

    def __init__(self, file: Location) -> None:
        self._file = file
        self._name = get_uncompressed_name(file)
        self._sheet = _convert_sheet_to_text(file) if self._name.endswith((".xlsx", ".xlsm")) else None

    def detect_layout(self, id_column: str | None, is_list: bool) -> Layout:
        """Detect the layout from the first `HEAD_LINES` lines.

        `id_column` is the user's name for the ID column, if any. If `is_list` is true, the file needs no
        header and may be empty.
        """
        with self._open_text() as text:
            head = list(islice(iter(lambda: text.readline(MAX_LINE), ""), HEAD_LINES))
        if any("\0" in line for line in head):
            raise InputError(f"{self._file} holds NUL bytes, so it is not text. Save it as UTF-8.")
        if any(len(line) == MAX_LINE for line in head):
            raise InputError(f"{self._file} has a line of over {MAX_LINE:,} characters. Keep fewer columns.")
        if all(map(is_blank, head)):
            if is_list:
                return Layout(SPACES, ("IID",), len(head))
            raise InputError(f"{self._file} is empty. Check the file.")
        if self._name.endswith(".fam"):
            return Layout(SPACES, FAM_COLUMNS, 0)
        try:
            layout = find_header(head, id_column) or self._infer_headerless_layout(head, id_column, is_list)
        except csv.Error as error:
            raise InputError(f"{self._file} is not a table: {error}. Check the file.") from error
        return _add_sample_types(layout, head) if self._name.endswith(".sample") else layout

    def _infer_headerless_layout(self, head: list[str], id_column: str | None, is_list: bool) -> Layout:
        """Return the layout of a headerless list or .eigenvec from `head`: IID, or FID and IID first."""
        separator = guess_separator(head)
        rows = {
            line_number: split(line, separator) for line_number, line in enumerate(head) if not is_blank(line)
        }
        widths = [len(row) for row in rows.values()]
        width = max(reversed(widths), key=widths.count)
        first = next(line_number for line_number, row in rows.items() if len(row) == width)
        if self._name.endswith(".eigenvec") and width > 1:
            ids = ("IID",) if re.fullmatch(r"-?\d\.\d+(e[-+]\d+)?", rows[first][1]) else ("FID", "IID")
            return Layout(separator, (*ids, *(f"PC{k + 1}" for k in range(width - len(ids)))), first)
        if not is_list:
            raise make_missing_id_error(str(self._file), rows[first], id_column)
        names = ("FID", "IID") if any(len(row) == width > 1 and row[1] for row in rows.values()) else ("IID",)
        return Layout(separator, (*names, *[""] * (width - len(names))), first)

    def read(self, layout: Layout, column_indices: list[int]) -> list[pa.Array]:
        """Return the columns at `column_indices` of `layout` as strings. A ragged row raises InputError."""
        keys = [str(index) for index in range(len(layout.names))]
        selected_keys = [keys[index] for index in column_indices]
        ragged_rows: list[Any] = []

        def record_ragged_row(row: Any) -> str:
            ragged_rows.append(row)
            return "skip"

        parse_options = pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=record_ragged_row
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(selected_keys, pa.string()),
            include_columns=selected_keys,
            check_utf8=False,
        )
        tables = [pa.table({key: pa.array([], pa.string()) for key in selected_keys})]
        with self._open_text() as text:
            for batch in _iter_batches(text, layout):
                data = f"{batch}\n".encode()
                options = pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data))
                tables.append(
                    pyarrow.csv.read_csv(pa.py_buffer(data), options, parse_options, convert_options)
                )
                if '"' in batch:
                    self._check_stray_quotes(batch, layout, len(tables[-1]) + len(ragged_rows))
                for row in ragged_rows:
                    if not is_blank(row.text) and not row.text.startswith("#"):
                        raise InputError(
                            f"{self._file} has {len(keys)} columns, but this row has {row.actual_columns}: "
                            f"{row.text[:80]!r}. Write NA in empty cells, and remove lines that are not data."
                        )
                ragged_rows.clear()
        return [column.combine_chunks() for column in pa.concat_tables(tables).columns]

    def _check_stray_quotes(self, batch: str, layout: Layout, row_count: int) -> None:
        """Raise InputError if a stray quote in `batch`, parsed as `row_count` rows, joined whole rows."""
        lines = list(filter(None, batch.split("\n")))
        if len(lines) == row_count:
            return
        is_complete_row = [line.count(layout.separator) >= len(layout.names) - 1 for line in lines]
        reader = csv.reader(lines, delimiter=layout.separator)
        start = 0
        with suppress(csv.Error):  # a cell too long for the csv module has joined rows too
            for _ in reader:
                if sum(is_complete_row[start : reader.line_num]) > 1:
                    break
                start = reader.line_num
        if start < len(lines):
            raise InputError(
                f"{self._file} has a quotation mark that joins several rows into one, starting at "
                f"{lines[start][:80]!r}. Remove it."
            )

    @contextmanager
    def _open_text(self) -> Iterator[TextIO]:
        with translate_read_errors(self._file):
            if self._sheet is not None:
                yield io.StringIO(self._sheet)
            else:
                with open_text(self._file) as text:
                    yield text


def _add_sample_types(layout: Layout, head: list[str]) -> Layout:
    """Return `layout` with the column types that a .sample file gives on the line below its header."""
    for line_number, line in enumerate(head[layout.skip :], layout.skip + 1):
        if not is_blank(line):
            types = tuple(split(line.upper(), layout.separator))
            return replace(layout, skip=line_number, types=types) if types[0] == "0" else layout
    return layout


def _iter_batches(text: TextIO, layout: Layout) -> Iterator[str]:
    """Yield the data rows of `text` in strings of about `_BATCH_CHARACTERS`, each ending at a row's end."""
    for _ in range(layout.skip):
        text.readline()
    while batch := text.read(_BATCH_CHARACTERS) + text.readline():
        quote_count = batch.count('"') if '"' in batch else 0
        continuation_lines: list[str] = []
        while quote_count % 2 and len(continuation_lines) < _MAX_CELL_LINES and (line := text.readline()):
            quote_count += line.count('"')
            continuation_lines.append(line)
        batch += "".join(continuation_lines)
        if layout.separator == SPACES and _has_padding(batch):
            batch = "\n".join(" ".join(split_words(line)) for line in batch.split("\n"))
        yield batch


def _has_padding(batch: str) -> bool:
    """Return whether `batch` has whitespace other than single spaces between fields."""
    return "\t" in batch or "  " in f" {batch.rstrip(chr(10))} ".replace("\n", " ")


def _convert_sheet_to_text(file: Location) -> str:
    """Return the first non-empty sheet of the workbook `file` as tab-separated text."""
    workbook = import_optional_package("openpyxl", file).load_workbook(
        io.BytesIO(file.read_bytes()), read_only=True, data_only=True
    )
    rows: list[Any] = next(filter(None, (list(sheet.values) for sheet in workbook.worksheets)), [])
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [*row, *[None] * (width - len(row))] for row in rows
    )
    return text.getvalue()
