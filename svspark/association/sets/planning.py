"""Finds the chunks that each set needs, from the variants' sites alone."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from svspark.association.sets.groups import SetDesign, SetGroup
from svspark.association.variant_lists import Counts, count_matched
from svspark.errors import InputError
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.execution.partitioning import partition_items
from svspark.execution.payloads import EncryptedPayload
from svspark.genotypes.source import VARIANT_SCHEMA, Chunk
from svspark.study.sets.membership import Sets, merge_par_into_x

log = logging.getLogger(__name__)


class ChunkMatches(NamedTuple):
    """The sets and the variant names that one chunk holds."""

    set_chroms: list[tuple[int, str]]  # the index of each set with a variant there, and its chromosome
    name_indices: list[int]  # in `Sets.ids`


@lru_cache(1)
def open_sets(payload: EncryptedPayload) -> Sets:
    """Return the driver's copy of the sets. A worker caches it for its next task."""
    return payload.decrypt()


def _match_chunks(load_sets: Callable[[], Sets], chunks: Sequence[Chunk]) -> list[ChunkMatches]:
    sets = load_sets()
    matches = []
    for chunk in chunks:
        variants = pa.concat_tables([VARIANT_SCHEMA.empty_table(), *chunk.sites()])
        entry_indices, variant_indices = sets.find_members(variants)
        set_indices = sets.rows["set"].to_numpy()[entry_indices].tolist()
        chroms = map(merge_par_into_x, variants["chrom"].take(variant_indices).to_pylist())
        name_indices = [] if sets.ids is None else sets.match_names(variants)[0].tolist()
        matches.append(ChunkMatches(list(set(zip(set_indices, chroms))), name_indices))
    return matches


def _choose_model_chrom(set_name: str, chroms: set[str], has_loco: bool, is_dense: bool) -> str:
    """Return the chromosome whose null model serves a set on `chroms`, or "" for the autosomes' model."""
    if len(chroms) > 1 and (has_loco or "Y" in chroms):
        raise InputError(
            f"Set {set_name} lies on chromosomes {', '.join(sorted(chroms))}, which "
            "are tested with different samples or --loco predictions. Split it."
        )
    is_by_chromosome = has_loco or (is_dense and len(chroms) == 1)
    return next((chrom for chrom in chroms if is_by_chromosome or chrom in ("X", "Y")), "")


def plan_set_groups(
    executor: Executor, design: SetDesign, chunks: Sequence[Chunk], has_loco: bool, is_dense: bool
) -> tuple[list[SetGroup], Counts]:
    """Group the sets of `design` by their first chunk and null model, and count the sets and names matched.

    `has_loco` means that each chromosome has its own polygenic score, and `is_dense` that each has its own
    relationship matrix.
    """
    stage = Stage("set-planning", "Locating", "chunks", CHUNK_SECONDS * len(chunks))
    partitions = partition_items(chunks, executor.get_core_count(stage))
    match_chunks = partial(_match_chunks, design.load_sets)
    matches = list(chain(*executor.map_tasks(stage, match_chunks, partitions, list(map(len, partitions)))))

    sets = design.load_sets()
    chunks_by_set: dict[int, set[int]] = defaultdict(set)
    chroms_by_set: dict[int, set[str]] = defaultdict(set)
    for chunk_index, match in enumerate(matches):
        for set_index, chrom in match.set_chroms:
            chunks_by_set[set_index].add(chunk_index)
            chroms_by_set[set_index].add(chrom)
    if not chunks_by_set:
        raise InputError(
            f"No selected variant is in any set of {sets.origin}, such as {sets.names[0]!r}. "
            "Check its format, its variant IDs and its genome build."
        )
    counts = {"sets": len(sets.names), "sets_with_variants": len(chunks_by_set)}
    log.info("--sets %s: %d of the %d sets hold a variant", sets.origin, len(chunks_by_set), len(sets.names))
    if sets.ids is not None:
        name_indices = [match.name_indices for match in matches]
        counts |= count_matched(f"--sets {sets.origin}", name_indices, len(sets.ids))

    sets_by_group: dict[tuple[int, str], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for set_index, name in enumerate(sets.names):
        model_chrom = _choose_model_chrom(name, chroms_by_set[set_index], has_loco, is_dense)
        first_chunk = min(chunks_by_set[set_index], default=len(chunks))
        sets_by_group[first_chunk, model_chrom][set_index] = tuple(chunks_by_set[set_index])
    groups = [
        SetGroup(design, members, model_chrom, {index: chunks[index] for index in chain(*members.values())})
        for (_, model_chrom), members in sorted(sets_by_group.items())
    ]
    return groups, counts
