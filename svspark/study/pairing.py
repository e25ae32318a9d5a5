"""Pairs the columns of --trait, --event and --entry into time-to-event traits."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from svspark.errors import InputError

log = logging.getLogger(__name__)


class ColumnGroup(NamedTuple):
    """The columns that one or more arguments of a flag expand to."""

    names: list[str]
    has_table_order: bool  # true for a pattern or range, whose order the user did not choose


def _get_stems(names: Sequence[str]) -> list[str]:
    """Return `names` in lower case, without the prefix and suffix that all of them share."""
    stems = [name.casefold() for name in names]
    for _ in range(2):  # the second pass works on the reversed strings, and restores their direction
        length = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*stems))))
        stems = [stem[length:][::-1] for stem in stems]
    return stems


def _merge_groups(groups: Sequence[ColumnGroup]) -> ColumnGroup:
    has_table_order = any(group.has_table_order for group in groups)
    return ColumnGroup([name for group in groups for name in group.names], has_table_order)


def _align_group(traits: ColumnGroup, partner_columns: ColumnGroup, flag: str) -> list[str]:
    """Return `partner_columns.names` in the order of `traits.names`, which has the same length."""
    trait_stems = _get_stems(traits.names)
    by_stem = dict(zip(_get_stems(partner_columns.names), partner_columns.names))
    has_same_stems = sorted(trait_stems) == sorted(by_stem)
    by_name = [by_stem[stem] for stem in trait_stems] if has_same_stems else None
    if len(set(traits.names)) == 1 or not (traits.has_table_order or partner_columns.has_table_order):
        if by_name not in (None, partner_columns.names):
            log.warning("%s is paired with --trait in the order given, which contradicts the names", flag)
        return partner_columns.names
    if by_name is None:
        raise InputError(
            f"The columns of --trait ({', '.join(traits.names[:6])}) and {flag} "
            f"({', '.join(partner_columns.names[:6])}) cannot be paired by name, as time_cad is with "
            "event_cad. List both by name, in the same order."
        )
    return by_name


def _align_groups(
    traits: Sequence[ColumnGroup], partner_columns: Sequence[ColumnGroup], flag: str
) -> list[str]:
    """Return one of `partner_columns` for each of `traits`, group by group if their sizes agree."""
    sizes, partner_sizes = ([len(group.names) for group in groups] for groups in (traits, partner_columns))
    if sum(sizes) != sum(partner_sizes):
        raise InputError(
            f"{flag} names {sum(partner_sizes)} column{'s' * (sum(partner_sizes) > 1)} for {sum(sizes)} in "
            "--trait. Give one for each, in the same order."
        )
    if sizes != partner_sizes or max(sizes) == 1:
        traits = [_merge_groups(traits)]
        partner_columns = [_merge_groups(partner_columns)]
    return [name for pair in zip(traits, partner_columns) for name in _align_group(*pair, flag)]


def pair_columns(
    times: Sequence[ColumnGroup], events: Sequence[ColumnGroup], entries: Sequence[ColumnGroup]
) -> dict[str, tuple[str, ...]]:
    """Return (time, event) or (time, event, entry) by trait name.

    A single time or entry column serves every event. A trait is named TIME, or TIME_EVENT if its time column
    has several events.
    """
    time_names = _merge_groups(times).names
    entry_names = _merge_groups(entries).names
    if len(time_names) == 1:
        event_names = _merge_groups(events).names
        reference = events
        time_names *= len(event_names)
    else:
        event_names = _align_groups(times, events, "--event")
        reference = times
    if len(entry_names) > 1:
        entry_names = _align_groups(reference, entries, "--entry")
    else:
        entry_names *= len(event_names)
    pairs = dict.fromkeys(zip(*filter(None, (time_names, event_names, entry_names))))
    event_counts = Counter(time for time, *_ in pairs)
    traits = {}
    for columns in pairs:
        time, event, *_ = columns
        if len(set(map(str.casefold, columns))) < len(columns):
            raise InputError(f"--trait {time}, its --event and its --entry must be different columns.")
        if (name := time if event_counts[time] == 1 else f"{time}_{event}") in traits:
            raise InputError(f"--trait and --event give the trait {name} twice. Scan one in a separate run.")
        traits[name] = columns
    return traits
