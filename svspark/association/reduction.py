"""The reduce step of the test stage. Workers keep what is large in work files, so the driver holds little."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from svspark.execution.task_store import deserialize_result, serialize_result
from svspark.io.storage import Location
from svspark.results.aggregation import ScanResults, TraitResult, iter_trait_hits, merge_part_summaries
from svspark.results.hits import write_hits_file
from svspark.results.trait_summary import TraitSummary

PARTS_KEY = "\0parts"  # the one key of the tasks' results that is not the name of a trait


class PartFile(NamedTuple):
    name: str
    size: int  # in bytes
    digest: str  # of its footer


class _MergedTrait(NamedTuple):
    summary_file: Location
    hits_file: Location | None
    row_count: int
    hit_count: int
    conditioned_counts: tuple[int, int]


def reduce_summaries(
    result_directory: Location, work_directory: Location, key: str, values: list[Any]
) -> Any:
    """Merge the PartSummary `values` of the trait `key`. For PARTS_KEY, return the digests by part name."""
    if key == PARTS_KEY:
        return {part.name: part.digest for part in values}
    summary = merge_part_summaries(result_directory, [value.summary for value in values])
    stem = hashlib.sha256(key.encode()).hexdigest()[:32]
    summary_file = work_directory / f"summaries/{stem}"
    summary_file.write_bytes(serialize_result(summary))
    hits_file = None
    if summary.hit_count:
        hits_file = work_directory / f"hits/{stem}.parquet"
        write_hits_file(hits_file, summary.config, iter_trait_hits(result_directory, values))
    conditioned_counts = summary.conditioned_count, summary.conditioned_hit_count
    return _MergedTrait(summary_file, hits_file, summary.row_count, summary.hit_count, conditioned_counts)


def _load_summary(file: Location) -> TraitSummary:
    return deserialize_result(file.read_bytes())


def collect_results(trait_names: Sequence[str], reduced: Mapping[str, Any]) -> ScanResults:
    """Return the results of `trait_names`, in that order, from what `reduce_summaries` gave for each key."""
    traits = {}
    for name in trait_names:
        merged = reduced[name]
        load_summary = partial(_load_summary, merged.summary_file)
        traits[name] = TraitResult(
            name,
            merged.row_count,
            merged.hit_count,
            load_summary,
            merged.hits_file,
            merged.conditioned_counts,
        )
    return ScanResults(traits, reduced[PARTS_KEY])
