"""A time to an event, from the columns of --trait, --event and --entry."""

import logging
import re
from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.io.tables.columns import Column, Values
from svspark.study.coding import ConstantTraitError, code_outcome, code_times, find_level

log = logging.getLogger(__name__)

_TRUE_LABELS = {"1", "true", "t", "yes", "y"}
_FALSE_LABELS = {"0", "false", "f", "no", "n"}
_CENSORED_NAMES = [["censored"], ["is", "censored"]]
# Published data sets use `censor` and `cens` with both polarities.
_AMBIGUOUS_NAME = re.compile(r"censor|censur|cnsr|\b(cens|alive|living|survived|event free)\b")


@dataclass(frozen=True)
class FollowUp:
    """Entry time, exit time and event indicator for each row of a table, with NaN where missing."""

    entry: Array  # −∞ without --entry, so that an event at time 0 has a risk set
    exit: Array
    event: Array
    time_scale: str | None = None  # if the columns hold dates

    @classmethod
    def read(
        cls, exit_: Column, event: Column, entry: Column | None, case_value: str | None, is_only_status: bool
    ) -> FollowUp:
        """Parse the three columns, and raise InputError at the first impossible record.

        Dates become days since `entry`. `case_value` is the value of `event` that marks an event, if the user
        gave one, and `is_only_status` is true if it can refer to no other column.
        """
        exit_times = _code_follow_up_times(exit_)
        entry_times = (
            _code_follow_up_times(entry) if entry else Values(np.full(len(exit_times.numbers), -np.inf))
        )
        if entry_times.are_dates != exit_times.are_dates:  # a single date gives no duration
            raise InputError(
                f"{entry if entry_times.are_dates else exit_} holds dates, so --trait and --entry must "
                "both be dates. Or give both as numbers on one scale, such as age."
            )
        starts = entry_times.numbers
        ends = exit_times.numbers
        if entry and (is_reversed := ends < starts).any():
            row = int(is_reversed.argmax())
            raise exit_.make_cell_error(
                row,
                t"which is before that row's {entry.name}, {entry.cells[row].as_py()!r:private}. Give both "
                t"on one scale, such as age, and leave out those whose event came before they entered.",
            )
        events = _code_event(event, case_value, is_only_status)
        if not (entry and exit_times.are_dates):
            return cls(starts, ends, events)
        # Rounding keeps equal durations tied when the dates have a time of day.
        durations = np.where(np.isnan(starts), 0 * ends, ends - starts).round(8)
        return cls(0 * starts, durations, events, f"days since {entry.name}")


def _code_follow_up_times(column: Column) -> Values:
    """Parse `column` as dates or non-negative numbers."""
    values = code_times(column)
    if not values.are_dates and (is_negative := values.numbers < 0).any():
        raise column.make_cell_error(
            int(is_negative.argmax()),
            "which is a negative time. Count from a start that precedes every record, such as birth.",
        )
    return values


def _split_name(name: str) -> list[str]:
    """Return the words of a snake_case or camelCase `name`, in lower case and without digits."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _find_event_levels(name: str, labels: list[str]) -> list[bool] | None:
    """Return whether each of `labels` is the event, if they or the column's `name` declare the censoring."""
    words = _split_name(name)
    if "censored" in labels and len(labels) <= 2:
        return [label != "censored" for label in labels]
    is_cdisc = "cnsr" in words  # 0 is the event, and each positive integer is a reason for censoring
    if is_cdisc and "0" in labels and all(map(str.isdigit, labels)):
        return [label == "0" for label in labels]
    if (is_cdisc or words in _CENSORED_NAMES) and set(labels) <= _TRUE_LABELS | _FALSE_LABELS:
        return [label in _FALSE_LABELS for label in labels]
    return None


def _code_event(column: Column, case_value: str | None, is_only_status: bool) -> Array:
    """Return 1 for an event and 0 for censoring in each row of `column`. See `FollowUp.read`."""
    values = column.parse_values(categorical=column.declared == "ordered")
    levels = values.find_levels()
    labels = [values.get_label(level).casefold() for level in levels]
    is_event = _find_event_levels(column.name, labels)
    named_level = find_level(case_value, values, levels)
    if is_event is None and len(labels) > 2:
        raise InputError(
            f"{column} has {len(labels):,} values, and --event takes two: the event, and censoring. Write a "
            "competing event as censoring, and name any code for missing in --missing."
        )
    if named_level is not None:
        is_named = (levels == named_level).tolist()
        if is_event not in (None, is_named) and not is_only_status:
            raise InputError(
                f"{column} is a censoring indicator, and --case-value {case_value} would make censoring its "
                "event. Recode the other status columns so that they need no --case-value."
            )
        is_event = is_named
    elif is_event is None:
        if labels and _AMBIGUOUS_NAME.search(" ".join(_split_name(column.name))):
            raise InputError(
                f"{column} may mark the event or its absence, by its name. Rename it `event` if 1 is the "
                "event, or `censored` if 0 is. Or give the event's value in --case-value, which applies to "
                "every status column."
            )
        if len(labels) == 2:
            return code_outcome(column, "binary", None).values.numbers
        is_event = [case_value is None and label in _TRUE_LABELS | {"event"} for label in labels]
    if not any(is_event):
        raise ConstantTraitError(
            f"{column} marks no event, so there is nothing to test. Choose another column."
        )
    log.info("%s: %s is the event", column.name, labels[is_event.index(True)])
    return np.where(np.isnan(values.numbers), np.nan, np.isin(values.numbers, levels[is_event]))


def label_events(event: Array) -> Values:
    """Return the 0/1 `event` with the labels that a summary counts it under."""
    return Values(event, ("censored", "event"))
