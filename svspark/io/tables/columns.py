"""Parsing of a table's column into numbers, dates or labels, with NaN for missing values."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from string import ascii_lowercase
from string.templatelib import Template
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.io.sample_ids import SampleIds
from svspark.io.tables.cell_parsers import (
    AmbiguousFormatError,
    are_packed_dates,
    find_ambiguous_point,
    find_unparsed_quantity,
    parse_dates,
    parse_numbers,
)
from svspark.io.tables.missing import (
    MissingCodes,
    find_placeholder_dates,
    find_suspected_codes,
    is_ordinary_negative,
)

log = logging.getLogger(__name__)

Declared = Literal["id", "categories", "ordered", "continuous", "binary"]

_MISSING_WORDS = (
    *("", ".", "na", "nan", "n/a", "#n/a", "<na>", "null", "nat", "\\n"),
    *("#null!", "._", *(f".{letter}" for letter in ascii_lowercase)),  # of SPSS, SAS and Stata
)
_PLINK_MISSING = -9
MIN_NAMED_LEVEL_SAMPLES = 5  # the label of a rarer level could identify its samples


@dataclass(frozen=True)
class Values:
    """A parsed column. `numbers` is NaN where missing, and indexes `labels` if there are any."""

    numbers: NDArray[np.float64]
    labels: tuple[str, ...] | None = None
    are_dates: bool = False

    def take(self, rows: NDArray[np.intp]) -> Values:
        """Return the values at `rows`, where the index -1 gives NaN."""
        return Values(np.append(self.numbers, np.nan)[rows], self.labels)

    def find_levels(self) -> NDArray[np.float64]:
        """Return the sorted distinct numbers, without NaN."""
        return np.unique(self.numbers[~np.isnan(self.numbers)])

    def to_levels(self) -> Values:
        """Return the values as labelled levels, numbered from 0 in ascending order."""
        levels = self.find_levels()
        codes = np.where(np.isnan(self.numbers), np.nan, np.searchsorted(levels, self.numbers))
        return Values(codes, tuple(self.get_label(level) for level in levels))

    def redact_rare_labels(self) -> Values:
        """Return the values with a numbered placeholder for each label that a result must not contain."""
        if self.labels is None:
            return self
        counts = np.bincount(self.numbers[~np.isnan(self.numbers)].astype(int), minlength=len(self.labels))
        labels = list(self.labels)
        for number, level in enumerate(np.flatnonzero((counts > 0) & (counts < MIN_NAMED_LEVEL_SAMPLES)), 1):
            labels[level] = f"(rare level {number})"
        return Values(self.numbers, tuple(labels))

    def get_label(self, number: float) -> str:
        """Return the text of `number`: its label, or else the number itself."""
        return f"{number:.15g}" if self.labels is None else self.labels[int(number)]


@dataclass(frozen=True)
class Column:
    """An unparsed column, with one cell for each sample ID of its table."""

    name: str
    cells: pa.Array
    people: SampleIds
    decimal_mark: str = "."  # empty if the table does not show it
    declared: Declared | None = None  # the type that its file gives it
    missing: MissingCodes = field(default_factory=MissingCodes)

    def __str__(self) -> str:
        return f"{self.people.origin}: column {self.name!r}"

    def make_cell_error(self, row: int, problem: str | Template) -> InputError:
        """Return an InputError that quotes the cell at `row` and continues with `problem`.

        The cell and sample ID are marked private. A `problem` that quotes other cells must mark them too.
        """
        cell = self.cells[row].as_py()
        sample_id = self.people.iid[row].as_py()
        prefix = t"{self} holds {cell!r:private} in row {row + 1:,} (sample {sample_id:private}), "
        return InputError(Template(*prefix, *([problem] if isinstance(problem, str) else problem)))

    def parse_values(self, categorical: bool = False) -> Values:
        """Parse the cells. Dates become days since 1970-01-01.

        If `categorical` is true, numbers are labels and may be mixed with words. Raise InputError for a cell
        whose meaning is ambiguous.
        """
        values = self._parse_cells(categorical)
        if categorical and values.labels is None:
            values = values.to_levels()
        if missing := int(np.isnan(values.numbers).sum()):
            log.info("%s: %d of %d values are missing", self.name, missing, len(values.numbers))
        return values

    def parse_ordered_levels(self) -> Values:
        """Parse an ordered categorical column, with its levels in the order that its file declares."""
        if not isinstance(self.cells, pa.DictionaryArray):
            return self.parse_values().to_levels()
        labels = self.cells.dictionary
        missing = np.isnan(self.parse_values(categorical=not pa.types.is_primitive(labels.type)).numbers)
        level_indices = np.where(missing, np.nan, _to_floats(self.cells.indices))
        return Values(level_indices, tuple(labels.cast(pa.string()).to_pylist())).to_levels()

    def _parse_cells(self, categorical: bool) -> Values:
        """Parse the cells by their Arrow type, without converting numbers to levels."""
        cells = self.cells
        kind = self.cells.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            microseconds = _to_floats(cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64()))
            return self._remove_date_codes(microseconds / 86_400e6, categorical)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return self._remove_codes(_to_floats(cells), categorical)
        try:
            text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
        except pa.ArrowException as error:
            raise InputError(f"{self} has the type {kind}. Give one number or word a cell.") from error
        is_missing = pc.is_in(pc.utf8_lower(text), pa.array([*_MISSING_WORDS, *self.missing.words]))
        text = pc.if_else(is_missing, None, text)
        numbers = self._parse_plain_numbers(text, categorical)
        return (
            self._parse_strings(text, categorical)
            if numbers is None
            else self._remove_codes(numbers, categorical)
        )

    def _parse_plain_numbers(self, text: pa.Array, categorical: bool) -> NDArray[np.float64] | None:
        """Return `text` as numbers if Arrow can cast every cell, which is the fast path, or else None."""
        with suppress(pa.ArrowInvalid):
            if self.decimal_mark != ",":
                numbers = _to_floats(text)
                if not categorical and (row := find_ambiguous_point(text, self.decimal_mark)) is not None:
                    raise self.make_cell_error(
                        row, "in which the point may mark decimals or thousands. Write 1234, or else 1.2340."
                    )
                return numbers
            if not pc.any(pc.match_substring(text, ".")).as_py():
                return _to_floats(pc.replace_substring(text, ",", "."))
        return None

    def _parse_strings(self, text: pa.Array, categorical: bool) -> Values:
        """Parse `text` as formatted numbers, dates or labels, examining each distinct string once."""
        encoded = pc.dictionary_encode(text)
        distinct_strings = encoded.dictionary.to_pandas()
        codes = encoded.indices.fill_null(len(distinct_strings)).to_numpy()
        present_strings = distinct_strings[distinct_strings != str(_PLINK_MISSING)].str.normalize("NFKC")

        def expand_to_rows(distinct_values: object) -> NDArray[np.float64]:
            numbers = np.full(len(distinct_strings) + 1, np.nan)
            numbers[present_strings.index] = distinct_values
            return numbers[codes]

        readers: dict[str, Callable[[pd.Series], pd.Series]] = {
            "numbers": partial(parse_numbers, decimal_comma=self.decimal_mark == ","),
            "dates": parse_dates,
        }
        try:
            for kind, read in readers.items():
                parsed = read(present_strings).to_numpy(float)
                numbers = expand_to_rows(parsed)
                is_unparsed = expand_to_rows(np.isnan(parsed)) == 1
                if not is_unparsed.any():
                    if kind == "numbers":  # whether -9 is missing depends on the other values
                        numbers[np.append(distinct_strings == str(_PLINK_MISSING), False)[codes]] = (
                            _PLINK_MISSING
                        )
                        return self._remove_codes(numbers, categorical)
                    return self._remove_date_codes(numbers, categorical)
                # Counting distinct strings as well as cells finds numbers among many cells of "unknown".
                is_majority = is_unparsed.sum() <= (~np.isnan(numbers)).sum() or np.isnan(parsed).mean() < 0.5
                if (is_majority or self.declared == "continuous") and not categorical:
                    raise self.make_cell_error(
                        int(is_unparsed.argmax()),
                        f"among {kind}. Correct it, or name it in --missing. "
                        "For a covariate of codes, use --categorical.",
                    )
            if not categorical and (index := find_unparsed_quantity(present_strings)) is not None:
                raise AmbiguousFormatError(
                    index,
                    "and others that look like numbers with a unit, or dates. Write them like 1234.5 or "
                    "1968-03-25. For a covariate of categories, use --categorical.",
                )
        except AmbiguousFormatError as error:
            if not categorical:
                raise self.make_cell_error(int((codes == error.index).argmax()), str(error)) from None
        # Letter case, spacing, quotes and a full stop make no new category.
        keys = present_strings.str.casefold().str.split().str.join(" ").str.strip("\"'").str.rstrip(".")
        _, first, levels = np.unique(keys.to_numpy(), return_index=True, return_inverse=True)
        return Values(expand_to_rows(levels), tuple(present_strings.iloc[first]))

    def _remove_date_codes(self, days: NDArray[np.float64], categorical: bool) -> Values:
        """Return `days` with the dates of --missing as NaN, and refuse an undeclared placeholder date."""
        codes = [word for word in self.missing.words if re.fullmatch(r"\d{4}-\d\d-\d\d", word)]
        if codes:
            days = np.where(np.isin(np.floor(days), parse_dates(pd.Series(codes))), np.nan, days)
        if not (self.missing.complete or categorical) and (is_code := find_placeholder_dates(days)).any():
            date = np.datetime64(int(days[is_code][0] // 1), "D")
            raise self.make_cell_error(
                int(is_code.argmax()),
                t"which looks like a placeholder date. Replace it by the real date, such as the end of "
                t"follow-up, or give --missing {date:private}. If it is real, give --missing {self.name}=NA.",
            )
        return Values(days, are_dates=True)

    def _remove_codes(self, numbers: NDArray[np.float64], categorical: bool) -> Values:
        """Return `numbers` with declared codes as NaN. Raise InputError for a suspected undeclared code."""
        codes = np.array(self.missing.numbers, np.float32 if self.cells.type == pa.float32() else float)
        numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise self.make_cell_error(
                int(infinite.argmax()), "which is not a finite number. Correct it, or write NA."
            )
        if self.missing.complete:
            return Values(numbers)
        is_plink_code = numbers == _PLINK_MISSING
        if self.missing.is_signed and is_ordinary_negative(numbers, _PLINK_MISSING):
            is_plink_code[:] = False
        numbers = np.where(is_plink_code, np.nan, numbers)
        if not categorical:
            self._check_suspected_codes(numbers, is_plink_code)
        if is_plink_code.any():
            log.info("%s: -9 is read as missing (%d values)", self.name, is_plink_code.sum())
        return Values(numbers)

    def _check_suspected_codes(self, numbers: NDArray[np.float64], is_plink_code: NDArray[np.bool_]) -> None:
        """Raise InputError if `numbers` have undeclared codes, YYYYMMDD dates, or an ambiguous -9."""
        present_values = numbers[~np.isnan(numbers)]
        keep_remedy = f"If it is real, give --missing {self.name}=NA."
        if codes := find_suspected_codes(present_values, self.missing.is_signed):
            is_code = np.isin(numbers, codes)
            code_list = ",".join(f"{code:.7g}" for code in codes)
            raise self.make_cell_error(
                int(is_code.argmax()),
                t"which looks like a code for missing: {is_code.sum():,} cells hold such a value, apart "
                t"from the others. If it is one, give --missing {code_list:private}. {keep_remedy}",
            )
        # A real value could lie slightly below the observed minimum.
        if (
            is_plink_code.any()
            and len(present_values)
            and min(present_values.min(), 0) <= _PLINK_MISSING + min(present_values.std(), 4)
        ):
            raise self.make_cell_error(
                int(is_plink_code.argmax()),
                t"which may be PLINK's code for missing but lies among real values (from "
                t"{format(present_values.min(), 'g'):private}). If it is the code, name it in "
                t"--missing. {keep_remedy}",
            )
        if are_packed_dates(present_values):
            raise self.make_cell_error(
                int(np.isnan(numbers).argmin()),
                "and others that look like dates. Write them like 1968-03-25, or use --categorical.",
            )


def _to_floats(cells: pa.Array) -> NDArray[np.float64]:
    """Return `cells` as float64, with NaN for null."""
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
