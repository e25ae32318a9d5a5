"""Missing-value codes: those that --missing declares, and detection of undeclared ones."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Mask
from svspark.errors import InputError, suggest_names

# 99, -999.9, 998, 777 and the like, and UK Biobank's two long codes.
_LONG_CODE = re.compile(r"-?(9+[6-9]|77+|88+|666+)(\.9+)?|-9\.9+|-121|-818")
_ZERO_DATES = ("1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")  # of spreadsheets, SQL and Unix
_BIOBANK_DATES = ("1901-01-01", "1902-02-02", "1903-03-03", "1909-09-09", "2037-07-07")
_PLACEHOLDER_DATES = np.array(_ZERO_DATES + _BIOBANK_DATES, "datetime64[D]").astype(float)
_MIN_DATE, _MAX_DATE = np.array(["1800-01-02", "2098-12-31"], "datetime64[D]").astype(float)
_MIN_PLACEHOLDER_GAP_DAYS = 5 * 365
_MIN_FAR_COUNT = 2
_MIN_APART_COUNT = 5
_MIN_ADJACENT_COUNT = 10  # cells, for a code next to the real values


@dataclass(frozen=True)
class MissingCodes:
    """The missing-value codes of one column, as lower-case `words`."""

    words: tuple[str, ...] = ()
    complete: bool = True  # whether every other value is known to be real
    is_signed: bool = False  # whether negative values near 0 are expected, as in times since baseline

    @property
    def numbers(self) -> list[float]:
        """The codes that are numbers."""
        numbers = []
        for word in self.words:
            with suppress(ValueError):
                numbers.append(float(word))
        return numbers


def parse_declared_codes(entries: Sequence[str], columns: Sequence[str]) -> dict[str, MissingCodes]:
    """Return the codes of each of `columns`, from --missing `entries`: CODE, COLUMN=CODE or COLUMN=NA."""
    global_codes: list[str] = []
    column_codes: dict[str, list[str]] = {name.casefold(): [] for name in columns}
    for entry in entries:
        name, _, code = (part.strip() for part in entry.rpartition("="))
        if name and name.casefold() not in column_codes:
            raise InputError(
                f"--missing {entry}: the study uses no column {name}. {suggest_names(name, columns)}"
            )
        (column_codes[name.casefold()] if name else global_codes).append(code.lower())

    def build_codes(words: list[str]) -> MissingCodes:
        return (
            MissingCodes(tuple(words))
            if "na" in words
            else MissingCodes((*global_codes, *words), complete=False)
        )

    return {name: build_codes(column_codes[name.casefold()]) for name in columns}


def find_suspected_codes(numbers: Array, is_signed: bool = False) -> list[float]:
    """Return the values in `numbers` that are customary codes, are repeated, and lie apart from the rest.

    `is_signed` is as in `MissingCodes`.
    """
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    # Small numbers are also detection limits and logarithms, so they count only on their customary side.
    is_small_negative = np.isin(values, range(-10, 0))
    if not is_small_negative[(values < 0) & (values > -11)].all():
        is_small_negative[:] = False
    if is_signed:  # a negative time is a code only if the other times start far from 0, as ages do
        is_small_negative &= values[values >= 0].min(initial=np.inf) > 10
    low = _find_leading_codes(values, counts, is_small_negative)
    high = _find_leading_codes(values[::-1], counts[::-1], np.isin(values[::-1], (7, 8, 9)))
    return sorted({*low, *high})


def find_placeholder_dates(days: Array) -> Mask:
    """Mark `days` since 1970 that are implausible, or are customary placeholders far from the other dates."""
    is_implausible = (days < _MIN_DATE) | (days > _MAX_DATE)
    is_customary = np.isin(days, _PLACEHOLDER_DATES)
    other_values = days[~(is_implausible | is_customary | np.isnan(days))]
    if not len(other_values):
        return is_implausible
    gaps = np.maximum(other_values.min() - days, days - other_values.max())
    return is_implausible | (is_customary & (gaps > _MIN_PLACEHOLDER_GAP_DAYS))


def is_ordinary_negative(numbers: Array, value: float) -> bool:
    """Tell whether `value` exceeds the minimum of `numbers`, and is about as frequent as other negatives."""
    other_values, counts = np.unique(numbers[(numbers < 0) & (numbers != value)], return_counts=True)
    return bool(
        len(other_values) and other_values[0] < value and (numbers == value).sum() <= 2 * counts.max() + 2
    )


def _find_leading_codes(
    values: Array, counts: NDArray[np.intp], is_short_code: NDArray[np.bool_]
) -> list[float]:
    """Return the longest prefix of the sorted `values` that consists of codes and is apart from the rest.

    `counts` are the values' frequencies, and `is_short_code` marks the small numbers that may be codes.
    """
    code_count = 0
    while code_count < len(values) - 2 and (
        is_short_code[code_count] or _LONG_CODE.fullmatch(f"{values[code_count]:.7g}")
    ):
        code_count += 1
    for size in range(code_count, 0, -1):
        if _is_isolated(values, counts, size) or _is_only_negative(values, counts, size):
            return values[:size].tolist()
    return []


def _estimate_step(values: Array) -> float:
    """Return the median distance between neighbours among the first 11 of the sorted `values`."""
    return float(np.quantile(np.abs(np.diff(values[:11])), 0.5, method="higher"))


def _is_isolated(values: Array, counts: NDArray[np.intp], size: int) -> bool:
    """Return whether the gap after the first `size` of `values` is too wide for a tail, floor or ceiling."""
    remaining = values[size:]
    count = counts[size - 1]
    gap = abs(remaining[0] - values[size - 1])
    cumulative_counts = np.cumsum(counts[size:])

    def measure_span(cell_count: float) -> float:
        """Return the distance from the first remaining value that covers `cell_count` cells."""
        return abs(
            remaining[np.searchsorted(cumulative_counts, min(cell_count, cumulative_counts[-1]))]
            - remaining[0]
        )

    is_far = count >= _MIN_FAR_COUNT and gap > 2 * measure_span(0.9 * cumulative_counts[-1])
    is_apart = count >= _MIN_APART_COUNT and gap > measure_span(max(count, 20))
    return bool((is_far or is_apart) and gap > 3 * _estimate_step(remaining))


def _is_only_negative(values: Array, counts: NDArray[np.intp], size: int) -> bool:
    """Return whether the first `size` of `values` are the only negatives, and not part of a signed scale."""
    if not values[size - 1] < 0 <= values[size] or np.array_equal(values, -values[::-1]):
        return False
    step = _estimate_step(values[size:])
    precedes_gap = (counts[:size] >= _MIN_APART_COUNT) & (np.diff(values[: size + 1]) > 1.5 * max(step, 1))
    # A scale that starts at -1 seldom runs far, and a tail thins out before it ends.
    is_asymmetric = counts[0] >= _MIN_ADJACENT_COUNT and step <= 1 and values[-1] >= 2 - 3 * values[0]
    return bool(precedes_gap.any() or is_asymmetric)
