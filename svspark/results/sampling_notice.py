"""The notice that a trait's loci may come from case-control sampling, for the log and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from svspark.errors import join_with_and

_MAX_NAMED_TRAITS = 6


def describe_possible_primaries(traits: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for each column that is the `possible_primary` of any of `traits`."""
    by_column: dict[str, list[str]] = {}
    for name, entry in traits.items():
        if suspect := entry.get("possible_primary"):
            count = suspect["n_loci"]
            examples = f"{count} loci, such as {suspect['variant']}" if count > 1 else suspect["variant"]
            by_column.setdefault(suspect["column"], []).append(f"{name} ({examples})")
    for column, named in by_column.items():
        if (excess := len(named) - _MAX_NAMED_TRAITS) > 1:
            named = [*named[:_MAX_NAMED_TRAITS], f"{excess} more traits"]
        yield (
            f"If the study was sampled on {column}, some hits may be false.",
            f"Hits of {join_with_and(named)} act more strongly on {column}, which is related to the trait. "
            "In a case-control study, that alone makes them hits. "
            f"If this is one, give --primary {column} and --prevalence.",
        )
