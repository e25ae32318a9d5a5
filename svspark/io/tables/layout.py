"""Detection of a text table's header, separator and decimal mark."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError
from svspark.io.tables.cell_parsers import GROUPED

MAX_LINE = 1 << 22  # characters
SPACES = " "  # any run of spaces and tabs
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
_WORD = re.compile(r'(?:"[^"]*"|[^\s"]|")+')
_ID_NAMES = {
    *("iid", "id", "eid", "feid", "sample", "sampleid", "samplename", "indid", "perid"),
    *("individualid", "participantid", "personid", "subjectid", "subjid", "patientid", "participanteid"),
}
FAMILY_NAMES = {"fid", "famid", "familyid"}
FAM_COLUMNS = ("FID", "IID", "PAT", "MAT", "SEX", "PHENO1")
ROW_NAMES = "row.names"

# Under a separator that the table does not use, a whole line is one field.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class Layout:
    """The separator, column names and first data row of a text table."""

    separator: str
    names: tuple[str, ...]
    skip: int  # lines above the first row of data
    decimal_mark: str = "."  # empty if the table does not show it
    types: tuple[str, ...] = ()  # a .sample file's letter for each column


def normalise_column_name(name: str) -> str:
    """Return the column `name` in lower case, without whitespace or the characters `#_.-`."""
    return re.sub(r"[\s#_.-]", "", name.casefold())


def find_id_columns(names: Sequence[str], id_column: str | None) -> tuple[list[int], int | None]:
    """Return the indices in `names` of the candidate IID columns, and the FID's index or None.

    `id_column` is the name that the user gave, if any.
    """
    normalised = [normalise_column_name(name) for name in names]
    named_indices = [
        i for i, name in enumerate(names) if id_column and name.lstrip("#") == id_column.lstrip("#")
    ]
    named_indices = named_indices or [
        i for i, name in enumerate(normalised) if id_column and name == normalise_column_name(id_column)
    ]
    is_oxford = normalised[:2] == ["id1", "id2"]  # alone, either is more likely a sample ID than a heading
    iid_indices = [1] if is_oxford else [i for i, name in enumerate(normalised) if name == "iid"]
    candidates = named_indices or iid_indices or [i for i, name in enumerate(normalised) if name in _ID_NAMES]
    if (
        named_indices and iid_indices and named_indices != iid_indices
    ):  # the FID belongs to the IID column, not to `id_column`
        return candidates, None
    families = (i for i, name in enumerate(normalised) if name in FAMILY_NAMES and i not in candidates)
    return (candidates, 0 if is_oxford else next(families, None)) if candidates else (list(families), None)


def split_words(line: str) -> list[str]:
    """Split `line` at runs of whitespace outside quotes, and keep the quotes."""
    return _WORD.findall(line) if '"' in line else line.split()


def split(line: str, separator: str) -> list[str]:
    """Split `line` at `separator` into unquoted, stripped fields."""
    text = " ".join(split_words(line)) if separator == SPACES else line.rstrip("\r\n")
    return [field.strip() for field in next(csv.reader([text], delimiter=separator), [])]


def is_blank(line: str) -> bool:
    """Return whether `line` has only whitespace, separators and quotes."""
    return not line.strip(' \t\r\n,;|"')


def find_header(lines: Sequence[str], id_column: str | None) -> Layout | None:
    """Return the layout of the table that starts with `lines`, or None if no line names an ID column.

    Of the candidate headers and separators, the first whose field count the most rows below it share is
    chosen.
    """
    best_layout = None
    best_agreement = -1.0
    line_numbers = [line_number for line_number, line in enumerate(lines) if not is_blank(line)]
    for separator in _SEPARATORS:
        rows = [split(lines[line_number], separator) for line_number in line_numbers]
        for index, names in enumerate(rows):
            data_rows = rows[index + 1 :]
            if not find_id_columns(names, id_column)[0] or (
                data_rows and _is_title(names, data_rows[0], id_column)
            ):
                continue
            # R's write.table gives its row names no heading.
            has_row_names = all(len(row) == len(names) + 1 for row in data_rows) and any(
                row[-1] for row in data_rows
            )
            if has_row_names and separator == ("\t" if "\t" in lines[line_numbers[index]] else SPACES):
                names = [ROW_NAMES, *names]
            agreement = sum(len(row) == len(names) for row in data_rows) / max(len(data_rows), 1)
            if agreement > best_agreement:
                mark = _detect_decimal_mark(data_rows, separator)
                best_layout = Layout(separator, tuple(names), line_numbers[index] + 1, mark)
                best_agreement = agreement
            if agreement >= 0.5:  # the rest are data, whatever words they hold
                break
        if best_agreement == 1:
            break
    return best_layout


def _is_title(cells: list[str], following: list[str], id_column: str | None) -> bool:
    """Return whether `cells`, which name an ID column, are a title above the real header `following`."""
    if not find_id_columns(following, id_column)[0]:
        return False
    return sum(map(bool, cells)) == 1 or "iid" in map(normalise_column_name, following)


def _detect_decimal_mark(rows: list[list[str]], separator: str) -> str:
    """Return the decimal mark that `rows` show. The default is a point, or empty if `separator` is `;`."""
    cells = pa.array(rows, pa.list_(pa.string())).flatten()
    is_ungrouped = pc.invert(pc.match_substring_regex(cells, f"^{GROUPED}$"))
    ungrouped = cells.filter(is_ungrouped)
    candidates = cells if separator == ";" else ungrouped
    if pc.match_substring_regex(candidates, r"^-?[\d.]+,\d+([eE][-+]?\d+)?$").true_count:
        return ","
    return "." if separator != ";" or pc.match_substring_regex(ungrouped, r"^-?\d*\.\d+$").true_count else ""


def guess_separator(lines: Sequence[str]) -> str:
    """Return the first separator that most of `lines` have, for a table without a header."""
    data_lines = [line for line in lines if not is_blank(line)]
    return next(
        (mark for mark in _SEPARATORS if 2 * sum(mark in line for line in data_lines) > len(data_lines)),
        SPACES,
    )


class NoIdColumn(InputError):
    """A table lacks the column that identifies its rows."""


def make_missing_id_error(origin: str, names: Sequence[str], id_column: str | None) -> NoIdColumn:
    """Return the error for the table `origin`, whose first row `names` lacks an ID column."""
    expected = f"column {id_column!r}" if id_column else "sample ID column, such as IID, eid or sample_id"
    return NoIdColumn(
        f"{origin} has no {expected}. Its first row is {', '.join(names[:8])[:200]}. "
        "Give it a header, and name the ID column with --id-column."
    )
