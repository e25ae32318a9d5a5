"""Summarizes each part of `sumstats/` by trait (the map step), and merges each trait's parts (the reduce)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from svspark.io.storage import Location
from svspark.results.columns import SCHEMAS
from svspark.results.plot_points import PlotPoints, choose_column_shift
from svspark.results.rows import FooterCache, TraitRows
from svspark.results.summary import Summary
from svspark.results.trait_summary import SummaryConfig, TraitSummary

# Bounds on the hits that a trait's part summaries carry. Those of a part with more are read again from it.
_MAX_PART_HITS = 2000
_MAX_TRAIT_HITS = 1_000_000
# A part's grid is fine enough for the plot unless the part spans more than this multiple of the mean part.
_SPAN_MARGIN = 4
_MIN_MERGE_POINTS = 20_000


class PartSummary(NamedTuple):
    """One trait's rows in one part."""

    summary: TraitSummary
    hits: pa.Table | None  # None if there are none, or too many


class PartSummarizer:
    """Builds a PartSummary from one trait's row groups in one part, in memory bounded by the plot's grid."""

    def __init__(self, config: SummaryConfig, part: str, part_count: int) -> None:
        """`part` is the file's name, and `part_count` the number of parts that hold the trait."""
        self._config = config
        self._part = part
        self._part_count = part_count
        self._max_hits = min(_MAX_PART_HITS, _MAX_TRAIT_HITS // part_count)
        self._summaries: list[TraitSummary] = []
        self._hit_tables: list[pa.Table] = []
        self._hit_count = 0

    def add_row_group(self, index: int, rows: pa.Table) -> None:
        """Add `rows`, which are row group `index` of the part."""
        summary = TraitSummary.from_row_group(self._config, self._part, index, rows)
        self._summaries.append(summary)
        self._hit_count += summary.hit_count
        if self._hit_count > self._max_hits:
            self._hit_tables.clear()
        elif summary.hit_count:
            self._hit_tables.append(
                rows.filter(self._config.headline.build_hit_filter(self._config.threshold))
            )
        # Waiting until the new points outnumber the merged ones keeps the total cost linear.
        merged_count, *new_counts = (len(summary.points) for summary in self._summaries)
        if sum(new_counts) >= max(merged_count, _MIN_MERGE_POINTS):
            self._summaries = [self._merge_summaries()]

    def build(self) -> PartSummary:
        """Return the summary of the row groups that were added, of which there must be one."""
        hits = pa.concat_tables(self._hit_tables).combine_chunks() if self._hit_tables else None
        return PartSummary(self._merge_summaries(), hits)

    def _merge_summaries(self) -> TraitSummary:
        """Merge the summaries, and thin them for a low estimate of the whole trait's span and point count."""
        merged = TraitSummary.merge(self._summaries)
        scale = max(1, self._part_count // _SPAN_MARGIN)
        return merged.thin(choose_column_shift(scale * merged.points.span, scale * merged.tested_count))


def _summarize_stored_part(
    config: SummaryConfig, rows: TraitRows, part: str, part_count: int
) -> TraitSummary:
    """Read and summarize `rows` in `part`. With a `part_count` of 1, no point that a plot needs is lost."""
    summarizer = PartSummarizer(config, part, part_count)
    for index, group in zip(rows.parts[part], rows.iter_row_groups(parts=[part]), strict=True):
        summarizer.add_row_group(index, group)
    return summarizer.build().summary


def open_trait_rows(result_directory: Location, summary: TraitSummary) -> TraitRows:
    """Return the rows that `summary` describes, without reading any file yet."""
    schema = SCHEMAS[summary.config.command]
    return TraitRows(FooterCache(result_directory), schema, summary.row_groups, summary.row_count)


def merge_part_summaries(result_directory: Location, summaries: Sequence[TraitSummary]) -> TraitSummary:
    """Merge `summaries`, one for each of a trait's parts in order, and thin the points for the plot.

    The points do not depend on the division into parts, since a part that was thinned on too coarse a grid is
    read again from `result_directory`.
    """
    merged = TraitSummary.merge(summaries)
    column_shift = choose_column_shift(merged.points.span, merged.tested_count)
    if merged.points.column_shift > column_shift:
        rows = open_trait_rows(result_directory, merged)
        points = []
        for summary in summaries:
            if summary.points.column_shift > column_shift:
                [part] = summary.row_groups
                summary = _summarize_stored_part(summary.config, rows, part, part_count=1)
            points.append(summary.points)
        merged = replace(merged, points=PlotPoints.merge(points))
    return merged.thin(column_shift)


def iter_trait_hits(result_directory: Location, part_summaries: Sequence[PartSummary]) -> Iterator[pa.Table]:
    """Yield the hits of a trait's `part_summaries` in row order. Only a part with very many is read."""
    for summary, hits in part_summaries:
        if hits is not None:
            yield hits
        elif summary.hit_count:
            is_hit = summary.config.headline.build_hit_filter(summary.config.threshold)
            yield from open_trait_rows(result_directory, summary).iter_row_groups(where=is_hit)


def _summarize_stored_trait(
    result_directory: Location, config: SummaryConfig, rows: TraitRows
) -> TraitSummary:
    """Read all `rows` of a trait, and return the summary that its scan made of them."""
    summaries = [_summarize_stored_part(config, rows, part, len(rows.parts)) for part in rows.parts]
    return merge_part_summaries(result_directory, summaries)


@dataclass(frozen=True)
class TraitResult:
    """A small, picklable handle on one trait's summary, which the driver passes to the later stages."""

    name: str
    row_count: int
    hit_count: int
    load_summary: Callable[[], TraitSummary]
    # Only a running scan has the rest.
    hits_file: Location | None = None  # of `write_hits_file`, if there are hits
    conditioned_counts: tuple[int, int] = (0, 0)  # the summary's `conditioned_count`, `conditioned_hit_count`


class ScanResults(NamedTuple):
    """What the test stage returns."""

    traits: dict[str, TraitResult]  # in the order of the run's traits
    part_digests: dict[str, str]  # the footer digest of each part, by its name


def open_stored_results(
    result_directory: Location, summary: Summary, rows_by_trait: Mapping[str, TraitRows]
) -> dict[str, TraitResult]:
    """Return a handle on each trait of a finished result, whose `load_summary` reads all the trait's rows."""
    summarize = partial(_summarize_stored_trait, result_directory, SummaryConfig.from_summary(summary))
    return {
        name: TraitResult(name, rows.row_count, summary["traits"][name]["n_hits"], partial(summarize, rows))
        for name, rows in rows_by_trait.items()
    }
