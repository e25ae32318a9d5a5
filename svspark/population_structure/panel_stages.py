"""The stages that process the markers with one task per panel of samples."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from svspark.arrays import Array, Mask
from svspark.execution.executor import Executor, Stage
from svspark.execution.scratch import Arrays, Scratch
from svspark.population_structure import adjusted_kinship, king
from svspark.population_structure.adjusted_kinship import AdjustedPanel
from svspark.population_structure.components import MIN_SAMPLES, Components, fit_axes
from svspark.population_structure.pairs import MAX_PAIRS, MIN_KINSHIP, Pairs, unrelated
from svspark.population_structure.panels import Panel, panel_spans, transpose_to_samples
from svspark.population_structure.survey import Survey

log = logging.getLogger(__name__)
# Approximate costs, which decide whether to start Spark.
_SECONDS_PER_CALL = 2e-9
_SECONDS_PER_PAIR = 1e-8


@dataclass(frozen=True)
class PanelStages:
    """Runs the stages. The private methods that take `panel_index` are their per-panel tasks."""

    scratch: Scratch
    n_people: int
    n_markers: int

    @property
    def _spans(self) -> list[slice]:
        return panel_spans(self.n_people)

    def _count_samples(self, panel_index: int) -> int:
        return int(self._spans[panel_index].stop - self._spans[panel_index].start)

    def _run_stage(
        self,
        executor: Executor,
        name: str,
        label: str,
        task: Callable[[int], Arrays],
        seconds: float | None = None,
    ) -> Iterator[Arrays]:
        """Run `task` on each panel as the stage `name`, and return an iterator over the results.

        `label` is the progress label. `seconds` is the estimated cost, by default that of one pass over the
        calls.
        """
        panels = range(len(self._spans))
        seconds = seconds or _SECONDS_PER_CALL * self.n_people * self.n_markers
        stage = Stage(name, label, "samples", seconds if len(panels) > 1 else 0)
        executor.map_tasks(
            stage,
            partial(self._keep, name, task),
            panels,
            [self._count_samples(panel_index) for panel_index in panels],
        )
        return (self.scratch.get(f"{name}-{panel_index}") for panel_index in panels)

    def _keep(self, name: str, task: Callable[[int], Arrays], panel_index: int) -> None:
        """Run `task` on one panel, and save its arrays in the scratch directory under `name`."""
        self.scratch.put(f"{name}-{panel_index}", **task(panel_index))

    def _load_panel(self, panel_index: int) -> Panel:
        return Panel(
            self.scratch.get(f"Panels-{panel_index}")["calls"], self.scratch.get("markers")["frequency"]
        )

    def load_panels(self) -> Iterator[Panel]:
        return map(self._load_panel, range(len(self._spans)))

    def merge_blocks(self, executor: Executor, marker_survey: Survey) -> None:
        """Regroup the markers of `marker_survey` into sample-major panels and KING bit planes."""
        self.scratch.put("markers", rows=marker_survey.chosen, frequency=marker_survey.frequency)
        self._run_stage(
            executor,
            "Panels",
            "Regrouping markers",
            partial(self._regroup_markers, marker_survey.pieces),
        )

    def _regroup_markers(self, block_names: Sequence[str], panel_index: int) -> Arrays:
        marker_arrays = self.scratch.get("markers")
        by_marker = np.concatenate(
            [self.scratch.get(f"{name}/{panel_index}")["calls"] for name in block_names]
        )
        calls = transpose_to_samples(by_marker[marker_arrays["rows"]], self._count_samples(panel_index))
        self.scratch.put(
            f"planes-{panel_index}", **vars(king.compute_bit_planes(calls, marker_arrays["frequency"]))
        )
        return {"calls": calls}

    def screen_pairs(self, executor: Executor, frequency: Array) -> Pairs:
        """Save the candidate pairs, and return those whose KING kinship is at least 5 standard errors."""
        min_kinship = adjusted_kinship.compute_min_kinship(self.n_markers, self.n_people)
        screen = king.Screen.of(frequency, self.n_people, min_kinship)
        seconds = _SECONDS_PER_PAIR * self.n_people**2 / 2
        parts = self._run_stage(
            executor, "Screen", "Screening pairs", partial(self._screen_panel, screen), seconds
        )
        pairs = Pairs.join([Pairs(**part) for part in parts])
        return pairs[pairs.kinship >= max(MIN_KINSHIP, 5 * screen.noise)]

    def _load_planes(self, panel_index: int) -> king.Planes:
        return king.Planes(**self.scratch.get(f"planes-{panel_index}"))

    def _get_max_pairs(self, panel_index: int) -> int:
        return MAX_PAIRS * self._count_samples(panel_index) // self.n_people

    def _screen_panel(self, screen: king.Screen, panel_index: int) -> Arrays:
        """Compare a panel with itself and with half of the other panels, which balances the tasks."""
        spans = self._spans
        planes = self._load_planes(panel_index)
        pairs = Pairs.join()
        for other_index in range(len(spans)):
            is_odd_distance = bool((other_index - panel_index) % 2)
            if other_index == panel_index or (other_index > panel_index) == is_odd_distance:
                other_planes = planes if other_index == panel_index else self._load_planes(other_index)
                new_pairs = screen.pairs(planes, other_planes, self._get_max_pairs(panel_index)).shifted(
                    spans[panel_index].start, spans[other_index].start
                )
                pairs = Pairs.join([pairs, new_pairs]).closest(self._get_max_pairs(panel_index))
        return vars(pairs)

    def fit_components(self, executor: Executor, close_pairs: Pairs, call_rate: Array) -> Components:
        """Fit axes on the samples unrelated in `close_pairs` with a high `call_rate`, and score all."""
        relationship = close_pairs.relationship(self.n_people)
        # Samples with a low call rate would form a spurious component.
        is_training = unrelated(relationship, call_rate) & (
            call_rate >= min(0.9, np.quantile(call_rate, 0.1))
        )
        components = Components.none(self.n_people)
        loadings = np.zeros((self.n_markers, 0))
        if is_training.sum() >= MIN_SAMPLES:
            axes = fit_axes(
                partial(self._multiply_covariance, executor, is_training, count()),
                self.n_markers,
                int(is_training.sum()),
            )
            self.scratch.put("axes", vectors=axes.vectors.astype(np.float32))
            parts = self._run_stage(executor, "Projections", "Projecting", self._project_panel)
            components = axes.components(
                np.concatenate([part["scores"] for part in parts]), is_training, relationship
            )
            loadings = axes.vectors * np.sqrt(axes.eigenvalues)
        significant = slice(components.n_real)
        self.scratch.put(
            "ancestry", scores=components.scores[significant].T, loadings=np.float32(loadings.T[significant])
        )
        return components

    def _multiply_covariance(
        self, executor: Executor, is_training: Mask, pass_counter: Iterator[int], vectors: Array
    ) -> Array:
        """Multiply `vectors` by the marker covariance matrix of the samples in `is_training`."""
        name = f"Pass{next(pass_counter)}"
        self.scratch.put(name, vectors=vectors.astype(np.float32), used=is_training)
        parts = self._run_stage(executor, name, "Fitting components", partial(self._multiply_panel, name))
        return sum((part["product"] for part in parts), np.zeros(vectors.shape)) / is_training.sum()

    def _multiply_panel(self, name: str, panel_index: int) -> Arrays:
        inputs = self.scratch.get(name)
        panel = self._load_panel(panel_index)
        sample_indices = np.flatnonzero(inputs["used"][self._spans[panel_index]])
        return {"product": panel.product(inputs["vectors"], sample_indices)}

    def _project_panel(self, panel_index: int) -> Arrays:
        panel = self._load_panel(panel_index)
        vectors = self.scratch.get("axes")["vectors"]
        return {"scores": panel.project(vectors, np.arange(self._count_samples(panel_index)))}

    def refine(self, executor: Executor) -> tuple[Pairs, float]:
        """Re-estimate the candidate pairs given ancestry. Return the related pairs and their threshold."""
        first_panel = self._load_adjusted_panel(self.scratch.get("ancestry"), 0)
        effective_marker_count = first_panel.estimate_effective_marker_count()
        min_kinship = adjusted_kinship.compute_min_kinship(effective_marker_count, self.n_people)
        parts = list(
            self._run_stage(
                executor, "Kinship", "Estimating kinship", partial(self._refine_pairs, min_kinship)
            )
        )
        cutoff = float(max(part.pop("cut") for part in parts))
        if cutoff > min_kinship:
            log.warning(
                "%s",
                f"The cohort has over {MAX_PAIRS:,} related pairs, which is the limit, so some under a "
                f"kinship of {cutoff:.3f} are not listed.",
            )
        return Pairs.join([Pairs(**part) for part in parts]), max(min_kinship, cutoff)

    def _load_adjusted_panel(self, ancestry: Arrays, panel_index: int) -> AdjustedPanel:
        return AdjustedPanel(
            self._load_panel(panel_index), ancestry["scores"][self._spans[panel_index]], ancestry["loadings"]
        )

    def _refine_pairs(self, min_kinship: float, panel_index: int) -> Arrays:
        ancestry = self.scratch.get("ancestry")
        pairs = Pairs(**self.scratch.get(f"Screen-{panel_index}"))
        related_parts = []
        panel = self._load_adjusted_panel(ancestry, panel_index)
        spans = self._spans
        second_panel_indices = pairs.second // self._count_samples(0)
        for other_index in np.unique(second_panel_indices).tolist():
            other_panel = self._load_adjusted_panel(ancestry, other_index)
            first_offset = spans[panel_index].start
            second_offset = spans[other_index].start
            candidates = pairs[second_panel_indices == other_index].shifted(-first_offset, -second_offset)
            related_parts.append(
                panel.select_related_pairs(other_panel, candidates, min_kinship).shifted(
                    first_offset, second_offset
                )
            )
        return vars(Pairs.join(related_parts)) | {
            "cut": pairs.kinship.min() if len(pairs) == self._get_max_pairs(panel_index) else 0
        }
