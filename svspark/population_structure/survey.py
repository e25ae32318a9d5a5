"""Reads variants across the genome, for the sample checks and the selection of markers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.execution.executor import Executor, Stage
from svspark.execution.scratch import Arrays, Scratch
from svspark.genotypes.matrices import Calls, get_packed_width
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Chunk, GenotypeSource
from svspark.population_structure import markers
from svspark.population_structure.markers import MAX_MARKERS, Frequencies, Packed
from svspark.population_structure.panels import Panel, panel_spans, transpose_to_samples
from svspark.population_structure.relationship import MAX_DENSE_SAMPLES, MarkerRelationship
from svspark.population_structure.sample_checks import SampleCounts

# Cumulative variant counts. The second round runs if the first yields fewer than _TARGET_MARKERS.
_ROUND_LIMITS = 200_000, 1_000_000
_TARGET_MARKERS = 10_000
_MAX_X_VARIANTS = 10_000
_CHUNKS_PER_TASK = 8
_OVERSAMPLING = 1.5  # candidates per requested marker

IndexedChunks = Sequence[tuple[int, Chunk]]


@dataclass(frozen=True)
class Survey:
    counts: SampleCounts
    pieces: list[str]  # scratch subdirectories, each with one file of candidates per panel
    chosen: np.ndarray  # marker indices into the concatenated candidates of all blocks
    frequency: Array
    chroms: NDArray[np.str_]


def _read_part(read: Callable[..., None], named_part: tuple[str, Any]) -> None:
    read(*named_part)


def survey_markers(
    executor: Executor, scratch: Scratch, source: GenotypeSource, selection: Selection
) -> Survey:
    """Compute the sample counts and select LD-pruned markers from the `selection` of `source`.

    The tasks run on `executor`, and save the calls of the candidate markers in `scratch`.
    """
    sample_count = len(source.samples)
    counts = SampleCounts.zeros(sample_count)
    x_chunks = source.chunks(replace(selection, chroms=["X"], regions=None))
    blocks: dict[str, Arrays] = {}
    marker_indices = np.zeros(0, np.intp)
    frequency = np.zeros(0)
    chroms = np.zeros(0, str)
    x_rounds = assign_rounds(x_chunks, [_MAX_X_VARIANTS])
    for round_index, chunks in enumerate(x_rounds + assign_rounds(source.chunks(selection), _ROUND_LIMITS)):
        if not chunks or len(marker_indices) >= _TARGET_MARKERS:
            continue
        read_chunks = partial(
            _read_candidates,
            scratch,
            sample_count,
            _OVERSAMPLING * MAX_MARKERS / max(_count_variants(chunks), 1),
            round_index == 0,
        )
        parts = batched(chunks, _CHUNKS_PER_TASK, strict=False)
        steps = {f"survey-{round_index}-{k}": part for k, part in enumerate(parts)}
        stage = Stage(
            f"Survey{round_index}", "Choosing markers", "variants", len(chunks) if len(steps) > 1 else 0
        )
        sizes = [_count_variants(part) for part in steps.values()]
        executor.map_tasks(stage, partial(_read_part, read_chunks), list(steps.items()), sizes)
        for name in steps:
            blocks[name] = block = scratch.get(f"{name}/markers")
            counts.people += block.pop("people")
            counts.variants += block.pop("variants")
        columns = zip(*(block.values() for block in blocks.values()))
        chunk_numbers, chroms, frequency, ld_calls = map(np.concatenate, columns)
        order = np.argsort(chunk_numbers, kind="stable")
        marker_indices = markers.select_evenly(order[markers.prune_by_ld(ld_calls[order])], MAX_MARKERS)
    return Survey(counts, list(blocks), marker_indices, frequency[marker_indices], chroms[marker_indices])


def load_unpruned_markers(scratch: Scratch, marker_survey: Survey, sample_count: int) -> MarkerRelationship:
    """Load the unpruned common variants of `marker_survey`, saved up to MAX_DENSE_SAMPLES samples."""
    blocks = (scratch.get(f"{name}/unpruned").values() for name in marker_survey.pieces)
    chunk_numbers, chroms, calls = map(np.concatenate, zip(*blocks))
    rows = markers.select_evenly(np.argsort(chunk_numbers, kind="stable"), MAX_MARKERS)
    calls = calls[rows]
    frequency = Frequencies.of(Calls(calls, sample_count)).alt
    return MarkerRelationship(Panel(transpose_to_samples(calls, sample_count), frequency), chroms[rows])


def _count_variants(chunks: IndexedChunks) -> int:
    return sum(chunk.size for _, chunk in chunks)


def assign_rounds(chunks: Sequence[Chunk], limits: Sequence[int]) -> list[IndexedChunks]:
    """Assign `chunks` to rounds that each span the genome, and end at the variant counts in `limits`."""
    order = np.argsort(np.arange(len(chunks)) * 0.6180339887 % 1, kind="stable")  # a low-discrepancy sequence
    sizes = np.array([chunks[k].size for k in order])
    rounds = np.searchsorted(limits, np.cumsum(sizes) - sizes, "right")
    return [[(k, chunks[k]) for k in np.sort(order[rounds == r]).tolist()] for r in range(len(limits))]


@dataclass
class _Candidates:
    """Accumulates the candidate markers of each block."""

    sample_count: int
    chunk_numbers: list[int] = field(default_factory=list)
    chroms: list[str] = field(default_factory=list)
    calls: list[Packed] = field(default_factory=list)

    def add(self, chunk_number: int, chroms: np.ndarray, calls: Calls, rows: NDArray[np.intp]) -> None:
        self.chunk_numbers += [chunk_number] * len(rows)
        self.chroms += chroms[rows].tolist()
        self.calls.append(calls.data[rows])

    def get_sites(self) -> Arrays:
        return {"chunk": np.array(self.chunk_numbers, int), "chrom": np.array(self.chroms, str)}

    def join_calls(self) -> Calls:
        empty = np.zeros((0, get_packed_width(self.sample_count)), np.uint8)
        return Calls(np.concatenate([empty, *self.calls]), self.sample_count)


def _read_candidates(
    scratch: Scratch, sample_count: int, fraction: float, is_x_round: bool, name: str, chunks: IndexedChunks
) -> None:
    """Save the sample counts of `chunks` under `name`, with pruned and unpruned candidate markers.

    Each set of candidates has at most `fraction` of the variants. If `is_x_round`, only X is counted.
    """
    counts = SampleCounts.zeros(sample_count)
    pruned = _Candidates(sample_count)
    unpruned = _Candidates(sample_count)
    for chunk_number, block in (
        (chunk_number, block) for chunk_number, chunk in chunks for block in chunk.read()
    ):
        variants, calls = markers.as_calls(block)
        chroms = variants["chrom"].to_numpy()
        frequencies = Frequencies.of(calls)
        is_autosomal = ~np.isin(chroms, markers.NOT_AUTOSOMES) & (not is_x_round)
        counts.add(calls, frequencies, is_autosomal, (chroms == "X") & is_x_round)
        max_count = int(np.ceil(fraction * len(block)))
        pruned.add(
            chunk_number,
            chroms,
            calls,
            markers.select_candidates(calls, frequencies.is_sound() & is_autosomal, max_count),
        )
        if sample_count <= MAX_DENSE_SAMPLES:  # a heterozygote excess is expected in a cross
            common = np.flatnonzero(frequencies.is_common() & is_autosomal)
            unpruned.add(chunk_number, chroms, calls, markers.select_evenly(common, max_count))
    scratch.put(f"{name}/unpruned", **unpruned.get_sites(), calls=unpruned.join_calls().data)
    pruned_calls = pruned.join_calls()
    for k, span in enumerate(panel_spans(sample_count)):
        scratch.put(f"{name}/{k}", calls=pruned_calls.data[:, span.start // 4 : -(-span.stop // 4)])
    frequency = Frequencies.of(pruned_calls).alt
    ld_calls = markers.sample_ld_calls(pruned_calls)
    scratch.put(f"{name}/markers", **pruned.get_sites(), frequency=frequency, sample=ld_calls, **vars(counts))
