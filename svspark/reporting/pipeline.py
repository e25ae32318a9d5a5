"""The stage that draws the traits' sections of the report in parallel."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from svspark.execution import worker_cache
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.execution.partitioning import partition_by_cost
from svspark.io.storage import Location
from svspark.reporting.report import Report, SectionBuilder, write_report
from svspark.reporting.sections import ReportedTrait, Section
from svspark.results.aggregation import TraitResult
from svspark.results.summary import Summary

_SECONDS_PER_TRAIT = 2.0
_SECONDS_PER_ROW = 2e-7  # to read the values around the median, for lambda


def _run_task(build_sections: SectionBuilder, traits: Sequence[ReportedTrait]) -> list[Section]:
    worker_cache.clear_cache()
    return build_sections(traits)


def _map_sections(
    executor: Executor, build_sections: SectionBuilder, traits: Sequence[ReportedTrait]
) -> list[Section]:
    # A single trait is one task, which gains nothing from Spark.
    stage = Stage("plots", "Plotting", "traits", CHUNK_SECONDS * len(traits) if len(traits) > 1 else 0)
    seconds = [_SECONDS_PER_TRAIT + _SECONDS_PER_ROW * trait.result.row_count for trait in traits]
    groups = partition_by_cost(traits, seconds, executor.get_core_count(stage))
    return list(
        chain(*executor.map_tasks(stage, partial(_run_task, build_sections), groups, list(map(len, groups))))
    )


def run_report(
    executor: Executor, result_directory: Location, summary: Summary, results: Mapping[str, TraitResult]
) -> Report:
    """Run `write_report` with its sections built by the tasks of `executor`."""
    return write_report(result_directory, summary, results, map_sections=partial(_map_sections, executor))
