"""Counts the names of --extract and --exclude that match variants of the genotypes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.execution.partitioning import partition_items
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Chunk, GenotypeSource
from svspark.genotypes.variant_names import VariantList

log = logging.getLogger(__name__)
Counts = dict[str, int]


class _PartitionMatches(NamedTuple):
    chroms: set[str]
    name_indices: dict[str, NDArray[np.intp]]  # of the names that match, by option


def count_matched(label: str, name_indices: Sequence[Any], name_count: int) -> Counts:
    """Log and return how many of a list's `name_count` names matched, with a warning if under half did.

    `name_indices` holds each task's indices of matching names, which may repeat.
    """
    matched_count = len(np.unique(np.concatenate([[], *name_indices])))
    level = logging.WARNING if 2 * matched_count < name_count else logging.INFO
    log.log(level, f"%s: {matched_count:,} of the {name_count:,} names are among the variants read", label)
    return {"names": name_count, "matched": matched_count}


def _match_partition(
    variant_lists: dict[str, VariantList], human_codes: bool, chunks: Sequence[Chunk]
) -> _PartitionMatches:
    chroms: set[str] = set()
    name_indices = {option: [np.zeros(0, np.intp)] for option in variant_lists}
    for variants in (table for chunk in chunks for table in chunk.sites()):
        chroms.update(variants["chrom"].unique().to_pylist())
        for option, variant_list in variant_lists.items():
            name_indices[option].append(variant_list.get_names(human_codes).match_variants(variants)[0])
    return _PartitionMatches(
        chroms, {option: np.unique(np.concatenate(arrays)) for option, arrays in name_indices.items()}
    )


def check_variant_lists(
    executor: Executor, source: GenotypeSource, selection: Selection
) -> dict[str, Counts]:
    """Return the counts of names and matches of each list in `selection`, keyed by `extract` or `exclude`.

    Raises InputError if --extract matches nothing, or if --exclude matches nothing in a whole genome.
    """
    given_lists = {"extract": selection.extract, "exclude": selection.exclude}
    variant_lists = {option: names for option, names in given_lists.items() if names}
    selection_without_lists = replace(selection, extract=None, exclude=None)
    if not (variant_lists and (chunks := source.chunks(selection_without_lists))):
        return {}
    human_codes = source.samples.human_codes
    stage = Stage("variant-lists", "Matching", "variants", CHUNK_SECONDS * len(chunks))
    partitions = partition_items(chunks, executor.get_core_count(stage))
    sizes = [sum(chunk.size for chunk in partition) for partition in partitions]
    results = executor.map_tasks(
        stage, partial(_match_partition, variant_lists, human_codes), partitions, sizes
    )

    counts = {}
    for option, variant_list in variant_lists.items():
        name_indices = [result.name_indices[option] for result in results]
        name_count = len(variant_list.get_names(human_codes))
        counts[option] = count_matched(f"--{option} {variant_list}", name_indices, name_count)
    if "extract" in counts and not counts["extract"]["matched"]:
        raise selection.make_empty_selection_error()
    # A single chromosome or region may hold no variant of a genome-wide list.
    chroms = set().union(*(result.chroms for result in results)) - {"XY"}
    is_whole_genome = selection_without_lists.is_everything and len(chroms) > 1
    if (
        is_whole_genome
        and "exclude" in counts
        and counts["exclude"]["names"] > counts["exclude"]["matched"] == 0
    ):
        raise InputError(
            f"--exclude {selection.exclude} names no variant of the genotypes. Give their IDs or "
            "chrom:pos:ref:alt, or leave it out."
        )
    return counts
