"""The stage that tests variants or sets. Each task writes and summarizes one part of `sumstats/`."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import pyarrow as pa

from svspark.association import trait_payloads
from svspark.association.reduction import PARTS_KEY, PartFile, collect_results, reduce_summaries
from svspark.association.sets.groups import SetGroup, merge_set_groups, needs_logistic_model, scan_sets
from svspark.association.trait_batch import TraitBatch
from svspark.association.trait_payloads import TraitPayload
from svspark.errors import RunError
from svspark.execution import worker_cache
from svspark.execution.checkpoints import Piece, checkpointed
from svspark.execution.encryption import EncryptionKey
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.execution.output_directory import EmptySelectionError, FencingToken, OutputDirectory
from svspark.execution.partitioning import partition_items, split_evenly
from svspark.execution.payloads import EncryptedPayload
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Chunk, Reader
from svspark.genotypes.spool import Spool
from svspark.genotypes.values import merge_blocks
from svspark.io.files import is_valid_parquet
from svspark.io.sorting import open_temporary_file
from svspark.io.storage import Location
from svspark.results import sumstats
from svspark.results.aggregation import PartSummarizer, ScanResults
from svspark.results.summary import Summary
from svspark.results.trait_summary import SummaryConfig

# The units of a task that loads several batches of traits, since loading a trait costs about 10 chunks.
_MAX_UNITS_WITH_BATCHES = 64
_WRITER_THREADS = 16  # on object storage, latency dominates the writing of small files
_MAX_NAMED_PARTS = 5


class UnitKind[Unit](NamedTuple):
    """How to test one kind of unit, which is about one chunk's work for one trait."""

    noun: str  # for the progress line
    get_size: Callable[[Unit], int]  # in `noun`
    iter_pieces: Callable[[TraitBatch, Sequence[Unit], Reader], Iterator[Piece]]
    reads_per_trait: bool  # whether the genotypes are read for each trait, or else for each batch of traits


def _iter_variant_pieces(batch: TraitBatch, chunks: Sequence[Chunk], read: Reader) -> Iterator[Piece]:
    """Yield the deferred result tables of the traits of `batch` for the variants of `chunks`."""
    for block in merge_blocks(block for chunk in chunks for block in read(chunk)):
        yield from batch.iter_result_tasks(block)


def _iter_set_pieces(batch: TraitBatch, groups: Sequence[SetGroup], read: Reader) -> Iterator[Piece]:
    for scanner, group in product(batch.scanners, merge_set_groups(groups)):
        yield len(group.sets), partial(scan_sets, scanner, group, read)


def _count_sets(group: SetGroup) -> int:
    return len(group.sets)


VARIANTS = UnitKind[Chunk]("variants", attrgetter("size"), _iter_variant_pieces, reads_per_trait=False)
SETS = UnitKind[SetGroup]("sets", _count_sets, _iter_set_pieces, reads_per_trait=True)


class PartDescriptor(NamedTuple):
    """One task: the indices of its part, and of the groups of units and traits that it shares with others."""

    part_index: int
    unit_group: int
    trait_group: int


@dataclass(frozen=True)
class GroupFiles:
    """A work file for each group of units or traits. All have one random key, so an index suffices."""

    directory: Location
    key: EncryptionKey

    @classmethod
    def write_groups(cls, groups: Sequence[Any], directory: Location) -> GroupFiles:
        key = EncryptionKey.generate()

        def write_group(index: int) -> None:
            (directory / str(index)).write_bytes(key.encrypt(pickle.dumps(groups[index])))

        with ThreadPoolExecutor(_WRITER_THREADS) as pool:
            list(pool.map(write_group, range(len(groups))))
        return cls(directory, key)

    def read_group(self, index: int) -> Any:
        return EncryptedPayload(self.directory / str(index), self.key).decrypt()


class ScanPlan(NamedTuple):
    descriptors: list[PartDescriptor]
    sizes: list[float]  # each task's progress, in variants or sets
    parts_per_trait: int
    unit_files: GroupFiles
    trait_files: GroupFiles


def plan_scan[Unit](
    kind: UnitKind[Unit], units: Sequence[Unit], traits: Sequence[TraitPayload], core_count: int,
    work_directory: Location,
) -> ScanPlan:  # fmt: skip
    """Return a task for each pair of a group of `traits` and a group of `units`, in that order."""
    if len(trait_payloads.split_into_batches(traits)) > 1:
        unit_groups = partition_items(units, core_count, _MAX_UNITS_WITH_BATCHES, tasks_per_core=1)
    else:
        unit_groups = partition_items(units, core_count)
    # The traits are split only if cores would otherwise be idle, or a part would hold too many.
    group_count = max(-(-core_count // len(unit_groups)), -(-len(traits) // sumstats.MAX_TRAITS_PER_PART))
    trait_groups = split_evenly(traits, group_count)
    pairs = product(range(len(trait_groups)), range(len(unit_groups)))
    descriptors = [PartDescriptor(index, unit, trait) for index, (trait, unit) in enumerate(pairs)]
    unit_counts = [sum(map(kind.get_size, group)) for group in unit_groups]
    sizes = [count * len(group) / len(traits) for group, count in product(trait_groups, unit_counts)]
    unit_files = GroupFiles.write_groups(unit_groups, work_directory / "unit-groups")
    trait_files = GroupFiles.write_groups(trait_groups, work_directory / "trait-groups")
    return ScanPlan(descriptors, sizes, len(unit_groups), unit_files, trait_files)


def write_summarized_part(
    part: Location, tables: Iterable[pa.Table], config: SummaryConfig, parts_per_trait: int
) -> dict[str, Any]:
    """Write `tables` to `part`. Return a PartSummary by trait name, and the PartFile under PARTS_KEY.

    Without any table, no file is written and the result is empty.
    """
    summarizers: dict[str, PartSummarizer] = {}

    def summarize_row_group(trait: str, index: int, rows: pa.Table) -> None:
        if trait not in summarizers:
            summarizers[trait] = PartSummarizer(config, part.name, parts_per_trait)
        summarizers[trait].add_row_group(index, rows)

    if not sumstats.write_part(part, tables, summarize_row_group):
        return {}
    summaries = {trait: summarizer.build() for trait, summarizer in summarizers.items()}
    return {
        **summaries,
        PARTS_KEY: PartFile(part.name, part.get_info().size, sumstats.read_part_digest(part)),
    }


@dataclass(frozen=True)
class PartWriter:
    """The function that all tasks of a scan share."""

    kind: UnitKind[Any]
    config: SummaryConfig
    trait_count: int  # of the whole scan
    parts_per_trait: int
    unit_files: GroupFiles
    trait_files: GroupFiles
    result_directory: Location
    checkpoint_directory: Location
    fencing_token: FencingToken

    def __call__(self, descriptor: PartDescriptor) -> dict[str, Any]:
        """Test the descriptor's units and traits, and return the result of `write_summarized_part`."""
        units = self.unit_files.read_group(descriptor.unit_group)
        traits = self.trait_files.read_group(descriptor.trait_group)
        batches = trait_payloads.split_into_batches(traits)
        pass_count = len(traits if self.kind.reads_per_trait else batches)
        part = sumstats.get_part_path(self.result_directory, descriptor.part_index)
        checkpoints = self.checkpoint_directory / str(descriptor.part_index)
        with open_temporary_file(self.checkpoint_directory.parent) as spool_file:
            read = Spool(spool_file).read if pass_count > 1 else methodcaller("read")
            pieces = chain.from_iterable(
                self.kind.iter_pieces(trait_payloads.load_batch(batch), units, read) for batch in batches
            )
            tables = self.fencing_token.iter_checked(
                checkpointed(pieces, 1 / self.trait_count, checkpoints, self.fencing_token)
            )
            result = write_summarized_part(part, tables, self.config, self.parts_per_trait)
        with suppress(OSError):  # a speculative copy of this task may be removing them too
            checkpoints.remove()
        return result

    def is_part_intact(self, descriptor: PartDescriptor, result: dict[str, Any]) -> bool:
        """Tell whether the part behind a saved `result` still has its size, and passes its checksums."""
        part = sumstats.get_part_path(self.result_directory, descriptor.part_index)
        return not result or (part.get_info().size == result[PARTS_KEY].size and is_valid_parquet(part))


def run_tests[Unit](
    executor: Executor,
    output: OutputDirectory,
    summary: Summary,
    kind: UnitKind[Unit],
    units: Sequence[Unit],
    traits: Sequence[TraitPayload],
    selection: Selection,
) -> ScanResults:
    """Test `units`, of the `kind` VARIANTS or SETS, against `traits`, and write `sumstats/` in `output`.

    `summary` must list the traits. `selection` only words the error if the units hold no variant.
    """
    stage = Stage("scan", "Scanning", kind.noun, CHUNK_SECONDS * len(units) * len(traits))
    plan = plan_scan(kind, units, traits, executor.get_core_count(stage), output.work_directory)
    config = SummaryConfig.from_summary(summary)
    writer = PartWriter(
        kind,
        config,
        len(traits),
        plan.parts_per_trait,
        plan.unit_files,
        plan.trait_files,
        output.destination,
        output.checkpoint_directory,
        output.fencing_token,
    )
    reduce = partial(reduce_summaries, output.destination, output.work_directory)
    reduced = executor.map_reduce(stage, writer, reduce, plan.descriptors, plan.sizes, writer.is_part_intact)
    worker_cache.clear_cache()  # in case the tasks ran in this process
    _check_part_names(output.destination, set(reduced.get(PARTS_KEY, ())))
    if not reduced:
        raise EmptySelectionError(str(selection.make_empty_selection_error()))
    return collect_results([trait.name for trait in traits], reduced)


def _check_part_names(result_directory: Location, expected: set[str]) -> None:
    """Raise RunError unless `sumstats/` holds exactly the `expected` parts."""
    actual = {part.name for part in sumstats.list_parts(result_directory)}
    if actual != expected:
        missing = sorted(expected - actual)[:_MAX_NAMED_PARTS]
        unexpected = sorted(actual - expected)[:_MAX_NAMED_PARTS]
        raise RunError(
            f"{result_directory / sumstats.DIRECTORY} was modified by another process: "
            f"missing parts {missing}, unexpected parts {unexpected}. Delete the unexpected parts."
        )


def reserve_logistic_model_memory(traits: Sequence[TraitPayload], summary: Summary) -> list[TraitPayload]:
    """Return `traits` with `working_bytes` doubled where a second, logistic model gives sets their effect."""
    return [
        replace(trait, working_bytes=2 * trait.working_bytes)
        if needs_logistic_model(summary["traits"][trait.name]["type"], trait.model.link)
        else trait
        for trait in traits
    ]
