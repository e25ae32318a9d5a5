"""One training pass of the polygenic model over the genotypes, followed by stacking."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from svspark.arrays import Array
from svspark.association.trait_payloads import TraitPayload
from svspark.errors import InputError
from svspark.execution import progress, worker_cache
from svspark.execution.executor import Executor, Stage
from svspark.execution.scratch import Scratch
from svspark.genotypes.source import VARIANT_SCHEMA, Chunk
from svspark.polygenic_model.folds import Folds
from svspark.polygenic_model.null_trait import NullTrait
from svspark.polygenic_model.storage import Fit, Loco
from svspark.polygenic_model.sweeps import PRIORS
from svspark.polygenic_model.training import Training
from svspark.polygenic_model.windows import MAX_VARIANTS, Window, windows

_MAX_CHUNKS_PER_TASK = 32
_TARGET_TASK_COUNT = 16
_MAX_CHROMOSOMES = 100
_MAX_TASK_SCORE_BYTES = 400 << 20  # the score accumulators of one task's traits
_SECOND_PASS_MIN_GAIN = (
    1.2  # the first pass's gain, which is also the factor by which the second's noise falls
)

# Estimated CPU seconds.
_PREPARATION_SECONDS_PER_SAMPLE = 1e-5
_TRAINING_SECONDS_PER_CHUNK = 2.0
_STACKING_SECONDS_PER_SAMPLE = 2e-5


@dataclass(frozen=True)
class PolygenicModel:
    """A trait's stacked polygenic model."""

    loco: Loco  # over the sample set
    weights: Array  # per ALT allele of each variant
    variants: Callable[[], pa.Table]  # reads the variants that `weights` refer to


# Receives (trait index, model) on the worker that fitted the model.
ModelWriter = Callable[[int, PolygenicModel], None]


class _TrainingTask(NamedTuple):
    trait_indices: Sequence[int]
    partition_index: int
    chunks: Sequence[Chunk]


class _Segment(NamedTuple):
    """The consecutive variants of one chromosome that one task trained."""

    name: str  # the directory of its arrays in the scratch storage
    chrom: str


def _get_target_name(trait_index: int, chrom: str | None) -> str:
    """Return the scratch name of a trait's training target. The second pass has one for each `chrom`."""
    return f"targets/{trait_index}" if chrom is None else f"targets/{trait_index}-{chrom.encode().hex()}"


@dataclass(frozen=True)
class TrainingPass:
    """Trains on the genotypes, then stacks the priors' scores.

    The first pass trains on each trait's null residuals. The second trains each chromosome on those residuals
    minus the first pass's score from the other chromosomes. `traits` map trait indices to payloads.
    """

    scratch: Scratch
    sample_count: int
    usable_variant_count: float  # estimated
    write_model: ModelWriter
    is_first: bool

    @property
    def _name(self) -> str:
        return "first" if self.is_first else "second"

    def is_final(self, fit: Fit) -> bool:
        """Return whether the trait with this pass's `fit` needs no further pass."""
        return not self.is_first or fit["gain"] < _SECOND_PASS_MIN_GAIN

    def _create_stage(self, name: str, verb: str, unit: str, cpu_seconds: float, task_count: int) -> Stage:
        """Describe a stage of this pass. A single task runs in the driver, as Spark cannot speed it up."""
        return Stage(f"polygenic-{self._name}-{name}", verb, unit, cpu_seconds if task_count > 1 else 0)

    def prepare_targets(self, executor: Executor, traits: dict[int, TraitPayload]) -> None:
        """Save the null residuals of `traits` as their training targets, with one `executor` task each."""
        cpu_seconds = _PREPARATION_SECONDS_PER_SAMPLE * self.sample_count * len(traits)
        stage = self._create_stage("targets", "Preparing", "traits", cpu_seconds, len(traits))
        executor.map_tasks(stage, self._save_target, list(traits.items()))

    def _load_null_trait(self, payload: TraitPayload) -> NullTrait:
        return NullTrait.from_payload(payload, Folds(**self.scratch.get("folds")))

    def _save_target(self, indexed_trait: tuple[int, TraitPayload]) -> None:
        trait_index, payload = indexed_trait
        self.scratch.put(_get_target_name(trait_index, None), **self._load_null_trait(payload).to_train_on())

    def fit_traits(
        self, executor: Executor, traits: dict[int, TraitPayload], chunks: Sequence[Chunk]
    ) -> dict[int, Fit]:
        """Train `traits` on `chunks` and stack their scores, on `executor`. Return the fits by index."""
        chunks_per_task = min(-(-len(chunks) // _TARGET_TASK_COUNT), _MAX_CHUNKS_PER_TASK)
        partitions = list(batched(chunks, chunks_per_task, strict=False))
        traits_per_task = max(_MAX_TASK_SCORE_BYTES // (4 * self.sample_count * (len(PRIORS) + 1)), 1)
        tasks = [
            _TrainingTask(trait_indices, partition_index, partition)
            for trait_indices in batched(traits, traits_per_task, strict=False)
            for partition_index, partition in enumerate(partitions)
        ]
        cpu_seconds = _TRAINING_SECONDS_PER_CHUNK * len(chunks)
        stage = self._create_stage("training", "Training", "variants", cpu_seconds, len(tasks))
        sizes = [sum(chunk.size for chunk in task.chunks) for task in tasks]
        task_segments = executor.map_tasks(stage, self._train_partition, tasks, sizes)

        # Every group of traits yields the same segments, so the first group's suffice.
        segments = [segment for result in task_segments[: len(partitions)] for segment in result]
        chromosome_count = len({segment.chrom for segment in segments})
        if chromosome_count > _MAX_CHROMOSOMES:
            raise InputError(
                f"The variants lie on {chromosome_count:,} chromosomes, and a polygenic model takes at most "
                f"{_MAX_CHROMOSOMES}. Exclude the small ones with --chrom."
            )
        cpu_seconds = _STACKING_SECONDS_PER_SAMPLE * self.sample_count * len(traits)
        stage = self._create_stage("stacking", "Stacking", "traits", cpu_seconds, len(traits))
        fits = executor.map_tasks(stage, partial(self._stack_scores, segments), list(traits.items()))
        return dict(zip(traits, fits))

    def _train_partition(self, task: _TrainingTask) -> list[_Segment]:
        """Train the traits of `task` on its chunks, and return the segments whose arrays were saved."""
        worker_cache.clear_cache()
        blocks = (block for chunk in task.chunks for block in chunk.read())
        task_windows = windows(blocks, MAX_VARIANTS / self.usable_variant_count)
        segments: list[_Segment] = []
        for chrom, segment_windows in groupby(task_windows, attrgetter("chrom")):
            segments.append(_Segment(f"{self._name}/{task.partition_index}-{len(segments)}", chrom))
            self._train_segment(task.trait_indices, segments[-1], segment_windows)
        return segments

    def _train_segment(
        self, trait_indices: Sequence[int], segment: _Segment, segment_windows: Iterable[Window]
    ) -> None:
        """Save the variants of `segment`, and each trait's held-out scores and weights under every prior."""
        scratch = self.scratch
        target_chrom = None if self.is_first else segment.chrom
        targets = [scratch.get(_get_target_name(index, target_chrom)) for index in trait_indices]
        stacked = {key: np.stack([target.pop(key) for target in targets], -1) for key in list(targets[0])}
        samples = scratch.get("samples")
        training = Training(
            Folds(**scratch.get("folds")),
            samples["fold_ordered_rows"],
            stacked["scores"],
            stacked["sizes"],
            stacked["inflation"],
            samples["ld_rows"],
            samples["ld_basis"],
            min(self.usable_variant_count, MAX_VARIANTS),
        )
        scores = np.zeros((self.sample_count, len(trait_indices), len(PRIORS)), np.float32)
        variant_tables = []
        window_weights = []
        for window in segment_windows:
            window_weights.append(training.add(window, scores))
            variant_tables.append(window.variants)
            progress.advance(len(window.variants))
        serialized = pa.concat_tables(variant_tables).combine_chunks().to_batches()[0].serialize()
        scratch.put(f"{segment.name}/variants", record_batch=np.frombuffer(serialized, np.uint8))
        weights = np.concatenate(window_weights)
        for column, trait_index in enumerate(trait_indices):
            scratch.put(
                f"{segment.name}/{trait_index}", scores=scores[:, column].T, weights=weights[:, column]
            )

    def _read_variants(self, segments: Sequence[_Segment]) -> pa.Table:
        buffers = (self.scratch.get(f"{segment.name}/variants")["record_batch"] for segment in segments)
        batches = [pa.ipc.read_record_batch(pa.py_buffer(buffer), VARIANT_SCHEMA) for buffer in buffers]
        return pa.Table.from_batches(batches, VARIANT_SCHEMA)

    def _stack_scores(self, segments: Sequence[_Segment], indexed_trait: tuple[int, TraitPayload]) -> Fit:
        """Combine the priors' scores of one trait over `segments`, and return its fit statistics.

        If this is the trait's final pass, write its model. Otherwise save the second pass's targets.
        """
        trait_index, payload = indexed_trait
        trait = self._load_null_trait(payload)
        chroms = list(dict.fromkeys(segment.chrom for segment in segments))
        prior_scores = sum(
            (self.scratch.get(f"{segment.name}/{trait_index}")["scores"] for segment in segments),
            np.zeros((len(PRIORS), self.sample_count)),
        )
        coefficients = trait.residuals.mix(trait.adjusted(prior_scores))
        chromosome_scores = np.zeros((len(chroms), self.sample_count))
        weights = [np.zeros(0)]
        for segment in segments:
            arrays = self.scratch.get(f"{segment.name}/{trait_index}")
            chromosome_scores[chroms.index(segment.chrom)] += coefficients @ arrays["scores"]
            weights.append(arrays["weights"] @ coefficients * trait.scale)
        chromosome_scores = trait.adjusted(chromosome_scores)
        total_score = chromosome_scores.sum(0)
        size_ratio = trait.residuals.gain(chromosome_scores) if len(chroms) > 1 else 1.0
        fit = Fit(
            n_variants=sum(map(len, weights)),
            unit=trait.unit,
            r2=trait.residuals.r2(total_score),
            gain=size_ratio,
            used=size_ratio > 1,
        )
        loco_scores = ((chrom, total_score - score) for chrom, score in zip(chroms, chromosome_scores))
        if self.is_final(fit):
            loco = {chrom: trait.for_sample_set(score) for chrom, score in loco_scores}
            model = PolygenicModel(loco, np.concatenate(weights), partial(self._read_variants, segments))
            self.write_model(trait_index, model)
        else:
            for chrom, score in loco_scores:
                self.scratch.put(_get_target_name(trait_index, chrom), **trait.to_train_on(score))
        return fit
