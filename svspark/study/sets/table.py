"""svspark's own table of sets: a row for each variant of a set, or for each of its intervals."""

import logging
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError, suggest_names
from svspark.genotypes.chromosomes import normalize_chromosomes
from svspark.genotypes.genes import is_total_label
from svspark.io.storage import Location
from svspark.io.tables.table import Table, open_table
from svspark.study.sets.weights import NO_WEIGHTS, parse_weights

log = logging.getLogger(__name__)
_COLUMN_ALIASES = {
    "id": ("id", "variant", "variant_id", "snp", "rsid"),
    "chrom": ("chrom", "chr", "chromosome", "#chrom"),
    "start": ("start", "begin"),
    "end": ("end", "stop"),
    "annotation": ("annotation", "annotations", "anno", "annot", "consequence"),
    "weight": ("weight", "weights"),
}
_INTERVAL_ROLES = ["chrom", "start", "end"]
EXPECTED_COLUMNS = (
    "It needs a header with set (or gene), and either id or chrom, start and end, but not both."
)


def find_table(file: Location) -> Table | None:
    """Return the file as a table, if it has a header that names its sets."""
    for key in ("set", "gene"):
        with suppress(InputError):
            table = open_table(file, key, "sets")
            # SET is also a human gene, whose line in a file without a header is no header.
            if table.is_named(key) and (
                _find_role_columns(table).keys() & {"id", "chrom"} or not table.names[table.iid].isupper()
            ):
                return table
    return None


def _find_role_columns(table: Table) -> dict[str, str]:
    """Return the name of the column of `table` for each role in _COLUMN_ALIASES."""
    column_names = set(map(str.casefold, table.names))
    return {
        role: name for role, names in _COLUMN_ALIASES.items() for name in names[::-1] if name in column_names
    }


def read_table(table: Table, human_codes: bool, weight_column: str | None) -> pd.DataFrame:
    """Return the entries of `table`. `weight_column` replaces the column named weight."""
    role_columns = _find_role_columns(table)
    if weight_column == NO_WEIGHTS:
        role_columns.pop("weight", None)
    elif weight_column:
        if table.find(weight_column) is None:
            choices = suggest_names(weight_column, table.names)
            raise InputError(f"--weight-column {weight_column} is not in {table.origin}. {choices}")
        role_columns["weight"] = weight_column
    by_interval = set(_INTERVAL_ROLES) <= role_columns.keys()
    if by_interval == ("id" in role_columns):
        raise InputError(f"{table.origin} has the columns {', '.join(table.names)}. {EXPECTED_COLUMNS}")
    roles = [role for role in role_columns if by_interval or role not in _INTERVAL_ROLES]
    keys, columns = table.load([role_columns[role] for role in roles])
    text = {
        role: pc.utf8_trim_whitespace(columns[role_columns[role]].cells.cast(pa.string())).fill_null("")
        for role in roles
    }
    entries = pa.table({"set": keys.iid} | text).to_pandas()
    if by_interval:
        start, end = (columns[role_columns[role]].parse_values() for role in ("start", "end"))
        chroms = pc.replace_substring_regex(text["chrom"], r"^(\d+)\.0+$", r"\1")
        is_invalid = ~(start.numbers <= end.numbers) | bool(start.labels or end.labels)
        for role in ("start", "end"):  # 10.000 may be ten or ten thousand
            is_invalid |= np.asarray(pc.match_substring_regex(text[role], r"^\d+\.\d{3}$"))
        entries = entries.assign(
            chrom=normalize_chromosomes(chroms, human_codes).to_pandas(),
            start=start.numbers,
            end=end.numbers,
            is_invalid=is_invalid | np.asarray(pc.equal(chroms, "")),
        )
    entries = drop_rows_without_members(table.origin, entries)
    if by_interval and entries["is_invalid"].any():
        raise InputError(
            f"{table.origin}: set {entries['set'].iat[entries['is_invalid'].argmax()]} needs a chromosome, a "
            "start and an end. Write the positions as plain digits, the smaller first."
        )
    return parse_weights(table.origin, entries, table.decimal_mark)


def drop_rows_without_members(origin: object, entries: pd.DataFrame) -> pd.DataFrame:
    """Drop a totals row at the end, and rows with an empty `id`, so that neither counts as a set."""
    is_dropped = (entries["id"] == "" if "id" in entries else np.zeros(len(entries), bool)) | (
        (np.arange(len(entries)) == len(entries) - 1) & _ends_with_total(entries)
    )
    if is_dropped.any():
        log.warning(
            "%s: ignoring %d rows that are totals or name no variant, such as that of %r.",
            origin, is_dropped.sum(), entries["set"][is_dropped].iat[0],
        )  # fmt: skip
    return entries[~is_dropped]


def _ends_with_total(entries: pd.DataFrame) -> bool:
    """A set that is really named Total has other rows too, or names a variant."""
    if len(entries) < 2 or not is_total_label(name := entries["set"].iat[-1]):
        return False
    names_variant = "id" in entries and any(map(str.isalpha, entries["id"].iat[-1]))
    return not names_variant and (entries["set"] == name).sum() == 1
