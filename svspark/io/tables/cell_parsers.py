"""Parsers of numbers and dates as spreadsheets format them. Each gives NaN for what it does not recognise."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # its mark may be for decimals or for thousands


class AmbiguousFormatError(Exception):
    """The string at `index` has more than one reading, which the message explains."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def _parse_with_mark(text: pd.Series, mark: str, grouping: str) -> pd.Series:
    """Parse `text` as numbers with the decimal `mark` and the thousands separator `grouping`."""
    is_grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{grouping} '’]\d{{3}})+([{mark}]\d*)?")
    plain = text.where(~is_grouped, text.str.replace(f"[{grouping} '’]", "", regex=True))
    plain = plain.where(~plain.str.contains(grouping, regex=False)).str.replace(mark, ".", regex=False)
    return pd.to_numeric(plain, errors="coerce")


def find_ambiguous_point(text: pa.Array, decimal_mark: str) -> int | None:
    """Return the first row of `text` with a point, if all points may mark thousands as in 950 and 1.234.

    Otherwise return None. `decimal_mark` is the table's, or empty if unknown.
    """
    has_point = pc.match_substring(text, ".")
    regex = rf"^({GROUPED}|[+-]?\d{{1,3}})$"
    # The first few cells settle most columns.
    if not has_point.true_count or any(
        pc.match_substring_regex(x, regex).false_count for x in (text[:50], text)
    ):
        return None
    with_point, without_point = (
        np.abs(text.filter(x).cast(pa.float64())) for x in (has_point, pc.invert(has_point))
    )
    # Where the table has decimal points, it takes hundreds without one above all the numbers with one.
    if decimal_mark and without_point.max(initial=0) <= max(with_point.max(), 99):
        return None
    return int(pc.index(has_point, True).as_py())


def parse_numbers(text: pd.Series, decimal_comma: bool) -> pd.Series:
    """Parse `text` with the decimal mark that fits more cells. `decimal_comma`, the table's, breaks a tie."""
    text = text.str.replace("−", "-")
    point = _parse_with_mark(text, ".", ",")
    comma = _parse_with_mark(text, ",", ".")
    if point.count() != comma.count():
        return point if point.count() > comma.count() else comma
    differs = (point - comma).abs() > 0
    if not decimal_comma and not text.str.contains(",").any():
        return point
    if decimal_comma or not differs.any():
        return comma
    raise AmbiguousFormatError(
        differs.idxmax(), "in which the comma may mark decimals or thousands. Write numbers like 1234.5."
    )


_DATE_SHAPE = r"\d{1,4}[-/. ]+(\d{1,2}|[A-Za-z]{3,9})[-/., ]+\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{2,4}"
_DATE_SHAPE += r"|\d{4}[-/.]\d{1,2}[-/.]\d|\d\d[A-Za-z]{3}\d{4}"
_DATE_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def parse_dates(text: pd.Series) -> pd.Series:
    """Parse `text` as days since 1970-01-01, in the order of day and month that fits the most cells."""
    is_date_like = text.str.match(f"(?:{_DATE_SHAPE})")
    if not is_date_like.any():
        return pd.Series(np.nan, text.index)
    if (lacks_century := is_date_like & ~text.str.contains(r"\d{4}")).any():
        raise AmbiguousFormatError(
            lacks_century.idxmax(), "a date without its century. Write dates like 1968-03-25."
        )
    iso = _parse_days(text.where(is_date_like & text.str.match(r"\d{4}-")), "ISO8601")
    non_iso = text.where(is_date_like & iso.isna()).str.replace(
        r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True
    )
    non_iso = non_iso.str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    readings = dict.fromkeys(_DATE_ORDERS, iso)
    for order, time in product(_DATE_ORDERS, _TIMES):
        readings[order] = readings[order].fillna(_parse_days(non_iso, order + time))
    day_first = readings.pop("%d %m %Y")
    month_first = readings.pop("%m %d %Y")
    differs = (day_first - month_first).abs() > 0
    if day_first.count() == month_first.count() and differs.any():
        raise AmbiguousFormatError(
            differs.idxmax(), "in which the day or the month may come first. Write dates like 1968-03-25."
        )
    days = day_first if day_first.count() >= month_first.count() else month_first
    for reading in readings.values():
        days = days.fillna(reading)
    return days


_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"(?<![a-z])(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS.split())}|sept)(?![a-z])"
_YEAR = r"(?<!\d)(?:19|20)\d\d(?!\d)"
_LIKE_DATE = (
    rf"{_MONTH}\W*\d|\d\W*{_MONTH}"  # Mar-20
    rf"|^{_YEAR}\D+\d\d?(?!\d)|^q?\d\d?\D.*{_YEAR}"  # 2020-03, 25 März 2020
    r"|\d:\d\d|^\d{8}t\d"  # 08:30, 20200325T0830
)
# These match a string in which each number is written as 0.
_LIKE_QUANTITY = (
    r"(?:\W*|(?:usd|eur|gbp|chf) ?)0(?!(?:st|nd|rd|th|[abc])$)[^0]*"  # $12 or 45 years, but not 4th or 2b
    r"|0[^0]+/ ?[a-z]+\^?0"  # 25 kg/m2
    r"|0 ?(?:'|ft|st|lb|h|y[a-z]*) ?0[^0]*"  # 5'11"
)


def find_unparsed_quantity(strings: pd.Series) -> int | None:
    """Return the index of an example if most `strings` are numbers with a unit, dates or times, or None."""
    text = strings.str.casefold().astype(object)
    shapes = text.str.replace(r"\d+(?:[.,]\d+)*", "0", regex=True)
    # Three numbers must share a unit, since codes such as "1 never" and "2 former" each have their own.
    has_unit = shapes.str.fullmatch(_LIKE_QUANTITY) & (shapes.map(shapes.value_counts()) >= 3)
    is_suspect = has_unit | text.str.contains(_LIKE_DATE)
    return (
        int((is_suspect & (shapes != "0")).idxmax())
        if is_suspect.sum() >= 3 and is_suspect.mean() > 0.5
        else None
    )


def are_packed_dates(numbers: NDArray[np.float64]) -> bool:
    """Return whether all `numbers` are dates in the form YYYYMMDD."""
    if not len(numbers) or numbers.min() < 1900_00_00 or numbers.max() > 2100_00_00:
        return False
    return bool(_parse_days(pd.Series(np.unique(numbers)).map("{:.12g}".format), "%Y%m%d").notna().all())


def _parse_days(text: pd.Series, pattern: str) -> pd.Series:
    """Parse `text` with the strptime `pattern`, as days since 1970-01-01."""
    timestamps = pd.to_datetime(text, format=pattern, errors="coerce", utc=True)
    # Nanoseconds overflow outside the years 1677 to 2262.
    microseconds = timestamps.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return pd.Series(microseconds / np.timedelta64(1, "D"), text.index)
