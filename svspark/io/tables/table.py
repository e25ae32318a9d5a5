"""Sample tables from text, Excel, Parquet or data frames. Only the requested columns are loaded."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from svspark.errors import InputError
from svspark.io.files import get_uncompressed_name, require_file, translate_read_errors
from svspark.io.sample_ids import SampleIds
from svspark.io.storage import Location
from svspark.io.tables.columns import Column, Declared
from svspark.io.tables.layout import (
    FAMILY_NAMES,
    ROW_NAMES,
    find_id_columns,
    make_missing_id_error,
    normalise_column_name,
)
from svspark.io.tables.text import TextTable

log = logging.getLogger(__name__)

_SAMPLE_TYPES: dict[str, Declared] = {
    "0": "id",
    "D": "categories",
    "C": "continuous",
    "P": "continuous",
    "B": "binary",
}


@dataclass(frozen=True)
class Table:
    """A table whose header is known, and whose rows are yet to be read.

    `iid` and `fid` are column indices. `fetch` reads the columns at the given indices.
    """

    origin: str
    names: tuple[str, ...]
    iid: int
    fid: int | None
    fetch: Callable[[list[int]], list[pa.Array]]
    only_families: bool  # whether the family ID stands in for the sample ID
    decimal_mark: str = "."
    declared: dict[int, Declared | None] = field(default_factory=dict)  # by column

    @property
    def data_names(self) -> list[str]:
        """The names of all columns but the ID columns."""
        return [
            name
            for index, name in enumerate(self.names)
            if index not in (self.iid, self.fid)
            and name not in ("", ROW_NAMES, "PAT", "MAT", "SID")
            and self.declared.get(index) != "id"
        ]

    def is_named(self, id_column: str) -> bool:
        """Return whether the table's ID column is named `id_column`."""
        return normalise_column_name(self.names[self.iid]) == normalise_column_name(id_column)

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name.casefold(), []).append(index)
        return indices

    def find(self, name: str) -> int | None:
        """Return the index of the column `name`, preferring an exact match of letter case, or None."""
        case_insensitive = self._indices_by_name.get(name.strip().casefold(), [])
        for candidates in (
            [index for index in case_insensitive if self.names[index] == name.strip()],
            case_insensitive,
        ):
            if len(candidates) > 1:
                raise InputError(
                    f"{self.origin} has {len(candidates)} columns named {name!r}. Rename all but one."
                )
            if candidates:
                return candidates[0]
        return None

    def load(self, names: Sequence[str]) -> tuple[SampleIds, dict[str, Column]]:
        """Return the sample IDs, and the columns `names` by name. Rows without an ID are dropped."""
        indices = {name: index for name in names if (index := self.find(name)) is not None}
        selected_indices = sorted(
            {self.iid, *indices.values()} | ({self.fid} if self.fid is not None else set())
        )
        arrays = dict(zip(selected_indices, self.fetch(selected_indices)))
        iid = _to_id_strings(arrays[self.iid])
        # Neither an empty row, nor a header repeated where files were joined, is a sample.
        is_sample = pc.invert(pc.is_in(iid, pa.array(["", self.names[self.iid]])))
        if is_sample.false_count:
            log.info("%s: %d rows have no sample ID", self.origin, is_sample.false_count)
            iid = iid.filter(is_sample)
            arrays = {i: array.filter(is_sample) for i, array in arrays.items()}
        fid = None if self.fid is None else _to_id_strings(arrays[self.fid])
        sample_ids = SampleIds(self.origin, iid, fid, self.only_families)
        return sample_ids, {
            name: Column(name, arrays[index], sample_ids, self.decimal_mark, self.declared.get(index))
            for name, index in indices.items()
        }


def open_table(source: Any, id_column: str | None, role: str, is_list: bool = False) -> Table:
    """Read the header of `source`, which is a path, or a pandas or Spark DataFrame.

    `id_column` is the user's name for the ID column, if any. Messages call a DataFrame by its `role`. If
    `is_list` is true, a text file needs no header.
    """
    if hasattr(source, "toPandas"):
        source = source.toPandas()
    if isinstance(source, pd.DataFrame):
        return _open_frame(source, id_column, f"The {role} DataFrame")
    file = Location.from_path(source)
    with translate_read_errors(file):
        name = get_uncompressed_name(require_file(file))
        if name.endswith((".parquet", ".pq")):
            return _open_parquet(file, id_column)
        if file.is_dir() or name.endswith((".xls", ".ods", ".zip", ".rds", ".rdata", ".dta", ".sav")):
            raise InputError(
                f"{file} is not a kind of table that svspark reads. Save it as text, .xlsx or Parquet."
            )
        text = TextTable(file)
        layout = text.detect_layout(id_column, is_list)
        table = _build_table(str(file), layout.names, id_column, partial(text.read, layout))
        declared = dict(enumerate(map(_SAMPLE_TYPES.get, layout.types)))
        return replace(table, decimal_mark=layout.decimal_mark, declared=declared)


def _build_table(
    origin: str, names: Sequence[str], id_column: str | None, fetch: Callable[[list[int]], list[pa.Array]]
) -> Table:
    """Return the table with the header `names`, or raise InputError unless it has exactly one ID column."""
    iids, fid = find_id_columns(names, id_column)
    if not iids:
        raise make_missing_id_error(origin, names, id_column)
    if len(iids) > 1:
        raise InputError(
            f"{origin} has several columns that may be the sample ID: {', '.join(names[i] for i in iids)}. "
            "Name one with --id-column."
        )
    name = normalise_column_name(names[iids[0]])
    only_families = name in FAMILY_NAMES and name != normalise_column_name(id_column or "")
    return Table(origin, tuple(names), iids[0], fid, fetch, only_families)


def _to_id_strings(array: pa.Array) -> pa.Array:
    """Return `array` as stripped, unquoted strings, with an empty string for null."""
    if pa.types.is_floating(array.type) and pc.all(pc.equal(pc.floor(array), array)).as_py():
        array = array.cast(
            pa.int64(), safe=False
        )  # a missing value makes pandas hold whole numbers as floats
    return pc.utf8_trim(pc.utf8_trim_whitespace(array.cast(pa.string())), '"').fill_null("")


def _open_frame(frame: pd.DataFrame, id_column: str | None, origin: str) -> Table:
    """Return `frame` as a table. A named index is used as a column if no other holds sample IDs."""
    if any(frame.index.names):
        candidates = find_id_columns([str(name) for name in frame.columns], id_column)[0]
        if all(normalise_column_name(str(frame.columns[i])) in FAMILY_NAMES for i in candidates):
            frame = frame.reset_index(allow_duplicates=True)

    def convert_series(series: pd.Series) -> pa.Array:
        if series.dtype == object:  # may mix numbers and words
            series = series.astype("string")
        elif series.dtype == "category" and series.cat.categories.dtype.kind == "O":  # as pd.cut's intervals
            series = series.cat.rename_categories(str)
        array = pa.array(series, from_pandas=True)
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

    names = [str(name).strip() for name in frame.columns]
    table = _build_table(
        origin, names, id_column, lambda indices: [convert_series(frame.iloc[:, i]) for i in indices]
    )
    return replace(
        table,
        declared={
            i: _get_category_type(kind.ordered) for i, kind in enumerate(frame.dtypes) if kind == "category"
        },
    )


def _get_category_type(ordered: bool) -> Declared:
    return "ordered" if ordered else "categories"


def _open_parquet(file: Location, id_column: str | None) -> Table:
    """Return the Parquet `file` as a table, with its categorical columns declared."""
    filesystem, path = file.resolve()
    dataset = pq.ParquetDataset(path, filesystem=filesystem)
    names = dataset.schema.names

    def fetch_columns(indices: list[int]) -> list[pa.Array]:
        with translate_read_errors(file):
            # Combining a column's chunks copies it, so many columns are read in batches.
            tables = (dataset.read([names[i] for i in batch]) for batch in batched(indices, 32, strict=False))
            return [column.combine_chunks() for table in tables for column in table.columns]

    # Categories of numbers come back as plain numbers, and only the pandas metadata tells them apart.
    column_metadata = (dataset.schema.pandas_metadata or {}).get("columns", [])
    ordered = {
        metadata["name"]: metadata["metadata"]["ordered"]
        for metadata in column_metadata
        if metadata["pandas_type"] == "categorical"
    }
    ordered |= {
        column_field.name: column_field.type.ordered
        for column_field in dataset.schema
        if pa.types.is_dictionary(column_field.type)
    }
    table = _build_table(str(file), names, id_column, fetch_columns)
    return replace(
        table,
        declared={i: _get_category_type(ordered[name]) for i, name in enumerate(names) if name in ordered},
    )
