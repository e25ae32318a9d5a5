"""Per-trait types from --type, and the --min-cases check, for runs of many traits."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from svspark.arrays import Array
from svspark.errors import InputError, suggest_names
from svspark.io.tables.names import match_pattern
from svspark.study.trait import Kind

MIN_CASES = 50  # with fewer, hardly any effect can reach genome-wide significance


class TooFewCases(InputError):
    """A trait that --min-cases skips. It does not fail the run."""


def parse_declared_types(types: Sequence[str], traits: Sequence[str]) -> dict[str, Kind]:
    """Return the type that the --type entries `types` give each of `traits`.

    A column name takes precedence over a pattern, and a pattern over a bare type.
    """
    kinds_by_precedence: dict[str, dict[int, Kind]] = {}
    by_name = {name.casefold(): [name] for name in traits}
    for entry in types:
        pattern, _, type_name = (part.strip() for part in entry.rpartition("="))
        if (kind := type_name.lower()) not in ("binary", "ordinal", "continuous"):
            raise InputError(f"--type cannot be {type_name}. Choose from binary, ordinal, continuous.")
        exact_match = by_name.get(pattern.casefold())
        if not (matched_traits := exact_match or match_pattern(pattern or "*", traits)):
            raise InputError(f"--type {entry} names none of the traits. {suggest_names(pattern, traits)}")
        for name in matched_traits:
            precedence = bool(pattern) + bool(exact_match)
            if (
                previous_kind := kinds_by_precedence.setdefault(name, {}).setdefault(
                    precedence, cast(Kind, kind)
                )
            ) != kind:
                raise InputError(
                    f"--type makes {name} both {previous_kind} and {kind}. Give {name}=TYPE once."
                )
    return {name: kinds[max(kinds)] for name, kinds in kinds_by_precedence.items()}


def check_cases(name: str, levels: Array, min_cases: int, are_events: bool = False) -> None:
    """Raise TooFewCases if under `min_cases` of the trait's `levels` differ from the commonest.

    If `are_events` is true, the events are counted instead.
    """
    if are_events:
        if (event_count := int(np.nansum(levels))) < min_cases:
            raise TooFewCases(f"{name} has {event_count:,} events, and --min-cases is {min_cases:,}.")
        return
    counts = np.bincount(levels[~np.isnan(levels)].astype(int))
    if (count := counts.sum() - counts.max(initial=0)) < min_cases:
        raise TooFewCases(
            f"{name} has {count:,} samples outside its commonest value, and --min-cases is {min_cases:,}."
        )
