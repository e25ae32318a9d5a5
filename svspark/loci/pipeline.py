"""The stages that clump and fine-map each trait's hits, and refit the lead variants of its loci."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain

import pandas as pd

from svspark.association.trait_payloads import TraitPayload
from svspark.execution import worker_cache
from svspark.execution.executor import Executor, Stage
from svspark.execution.partitioning import MAX_TASK_SECONDS, partition_by_cost
from svspark.execution.payloads import EncryptedPayload
from svspark.genotypes.source import GenotypeSource
from svspark.io.sorting import open_temporary_file
from svspark.io.storage import Location
from svspark.loci.fetching import IDENTITY, BlockFile
from svspark.loci.finding import LocusOptions, find_loci, find_long_range_ld, get_plot_count
from svspark.loci.hit_regions import iter_hit_regions
from svspark.loci.refits import get_refit_prevalences, needs_refits, refit_leads
from svspark.loci.region_variants import HitRegion
from svspark.loci.tables import FineMappingStatus, LociTables, PackedLoci
from svspark.options.scan import ScanOptions
from svspark.results.aggregation import TraitResult, open_trait_rows
from svspark.results.summary import Summary

log = logging.getLogger(__name__)
_LEADS_PER_REFIT = 50
# Estimated CPU time: to open a trait, for each of its samples, for each result row, and to refit a lead.
_TRAIT_SECONDS, _SAMPLE_SECONDS, _ROW_SECONDS, _LEAD_SECONDS_PER_SAMPLE = 0.1, 1e-5, 3e-7, 1e-6


@dataclass(frozen=True)
class _LocusTasks:
    """What the tasks of all three stages share."""

    result: Location
    source: EncryptedPayload
    locus_options: LocusOptions
    plot_count: int  # regional plots for each trait

    def find_regions(self, task: Sequence[tuple[TraitPayload, TraitResult]]) -> list[HitRegion]:
        """Return the hit regions of some traits, given their results from the test stage."""
        worker_cache.clear_cache()
        openers = {parcel.name: parcel.open for parcel, _ in task}
        rows = {result.name: open_trait_rows(self.result, result.load_summary()) for _, result in task}
        source, clumping = self.source.decrypt(), self.locus_options.clumping
        groups = {}
        if clumping.follows_ld:
            groups = find_long_range_ld(self.result, rows, openers, self.locus_options, source)
        limits = self.plot_count, len(source.samples), MAX_TASK_SECONDS / 2
        return [
            region
            for name, trait_rows in rows.items()
            for region in iter_hit_regions(name, trait_rows, clumping, groups.get(name, {}), *limits)
        ]

    def find_loci(self, task: tuple[Sequence[HitRegion], Sequence[TraitPayload]]) -> PackedLoci:
        worker_cache.clear_cache()
        regions, traits = task
        openers = {parcel.name: parcel.open for parcel in traits}
        return PackedLoci.from_regions(
            find_loci(self.result, regions, openers, self.locus_options, self.source.decrypt())
        )

    def refit_leads(self, task: Sequence[tuple[TraitPayload, pd.DataFrame]]) -> list[pd.DataFrame]:
        worker_cache.clear_cache()
        with open_temporary_file(self.result) as file:
            blocks = BlockFile(file, self.source.decrypt(), [leads for _, leads in task])
            return [refit_leads(leads, parcel.open(), blocks) for parcel, leads in task]


def _find_regions(
    executor: Executor,
    tasks: _LocusTasks,
    traits: Sequence[tuple[TraitPayload, TraitResult]],
    setup_seconds: float,
) -> list[HitRegion]:
    seconds = [setup_seconds + _ROW_SECONDS * result.row_count for _, result in traits]
    stage = Stage("hit-regions", "Locating hits", "traits", sum(seconds) if len(traits) > 1 else 0)
    partitions = partition_by_cost(traits, seconds, executor.get_core_count(stage))
    return list(chain(*executor.map_tasks(stage, tasks.find_regions, partitions, list(map(len, partitions)))))


def _find_loci(
    executor: Executor, tasks: _LocusTasks, regions: Sequence[HitRegion], parcels: Mapping[str, TraitPayload]
) -> LociTables:
    seconds = [region.seconds for region in regions]
    stage = Stage("loci", "Finding loci", "regions", sum(seconds) if len(regions) > 1 else 0)
    partitions = partition_by_cost(regions, seconds, executor.get_core_count(stage))
    descriptors = [
        (batch, [parcels[name] for name in dict.fromkeys(region.trait for region in batch)])
        for batch in partitions
    ]
    results = executor.map_tasks(stage, tasks.find_loci, descriptors, list(map(len, partitions)))
    return LociTables.from_packed(results)


def _refit_leads(
    executor: Executor,
    tasks: _LocusTasks,
    loci: pd.DataFrame,
    parcels: Mapping[str, TraitPayload],
    sample_count: int,
) -> list[pd.DataFrame]:
    """Return the refitted columns of the `loci` whose trait is in `parcels`, indexed as `loci` is."""
    items = [
        (parcels[name], leads[[*IDENTITY, "locus", "p"]][start : start + _LEADS_PER_REFIT])
        for name, leads in loci.groupby("trait", sort=False)
        if name in parcels
        for start in range(0, len(leads), _LEADS_PER_REFIT)
    ]
    seconds = [
        _TRAIT_SECONDS + sample_count * (_SAMPLE_SECONDS + _LEAD_SECONDS_PER_SAMPLE * len(leads))
        for _, leads in items
    ]
    stage = Stage("refits", "Refitting", "loci", sum(seconds) if len(items) > 1 else 0)
    partitions = partition_by_cost(items, seconds, executor.get_core_count(stage))
    sizes = [sum(len(leads) for _, leads in batch) for batch in partitions]
    return list(chain(*executor.map_tasks(stage, tasks.refit_leads, partitions, sizes)))


def analyze_loci(
    executor: Executor, result: Location, source: GenotypeSource, traits: Sequence[TraitPayload],
    results: Mapping[str, TraitResult], trait_types: Mapping[str, str], options: ScanOptions,
) -> LociTables:  # fmt: skip
    """Return the loci of `traits`, which have hits in the `sumstats/` of `result`."""
    if not traits:
        return LociTables.from_packed([])
    sealed_source = EncryptedPayload.encrypt(source, executor.work_directory)
    tasks = _LocusTasks(
        result, sealed_source, LocusOptions.from_options(options), get_plot_count(len(traits))
    )
    parcels = {parcel.name: parcel for parcel in traits}
    pairs = [(parcel, results[parcel.name]) for parcel in traits]
    regions = _find_regions(executor, tasks, pairs, _TRAIT_SECONDS + _SAMPLE_SECONDS * len(source.samples))
    tables = _find_loci(executor, tasks, regions, parcels)
    refitted = {
        name: parcel for name, parcel in parcels.items() if needs_refits(trait_types[name], vars(options))
    }
    if columns := _refit_leads(executor, tasks, tables.loci, refitted, len(source.samples)):
        tables.loci.update(pd.concat(columns))  # where a refit failed, the scan's value stays
    return tables


def add_loci_to_summary(summary: Summary, loci: pd.DataFrame, options: ScanOptions) -> None:
    """Record each trait's counts of `loci` and signals, and the settings that produced them."""
    locus_options = LocusOptions.from_options(options)
    rows_by_trait = loci.groupby("trait").indices
    for name, entry in summary["traits"].items():
        trait_loci = loci.iloc[rows_by_trait.get(name, [])]
        entry["n_loci"] = len(trait_loci)
        if locus_options.max_signals:
            entry["n_signals"] = int(trait_loci["n_signals"].sum())
            entry["fine_mapping"] = trait_loci["fine_mapping"].value_counts().to_dict()
            if failed := entry["fine_mapping"].get(FineMappingStatus.failed):
                log.warning("%s: %d loci could not be fine-mapped, and have no credible sets", name, failed)
    summary["clumping"] = asdict(locus_options.clumping)
    if options.prevalence is not None and options.primary:
        summary["refit_prevalences"] = get_refit_prevalences(options.prevalence)
