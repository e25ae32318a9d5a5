"""Estimates population structure: KING pairs, then components on unrelated samples, then kinship."""

from dataclasses import replace

import numpy as np
import pandas as pd

from svspark.execution.executor import Executor
from svspark.execution.scratch import Scratch
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.population_structure.components import MIN_SAMPLES, Components
from svspark.population_structure.confounding import measure_confounding, needs_dense_model
from svspark.population_structure.markers import MAX_MARKERS, MIN_MARKERS
from svspark.population_structure.pairs import Pairs
from svspark.population_structure.panel_stages import PanelStages
from svspark.population_structure.panels import Panel
from svspark.population_structure.pedigree import pedigree_pairs
from svspark.population_structure.relationship import MAX_DENSE_SAMPLES, MarkerRelationship
from svspark.population_structure.storage import Basis, Structure
from svspark.population_structure.survey import Survey, load_unpruned_markers, survey_markers

_THIRD_DEGREE_KINSHIP = 1 / 16


def find_structure(
    executor: Executor, scratch: Scratch, source: GenotypeSource, selection: Selection
) -> Structure:
    """Estimate sample checks, kinship, components and confounding from the `selection` of `source`.

    The stages run on `executor`, and exchange arrays through `scratch`.
    """
    samples = source.samples
    marker_survey = survey_markers(executor, scratch, source, selection)
    table = pd.concat([Structure.ids_of(samples), marker_survey.counts.table(samples.sex)], axis=1)
    pairs = Pairs.join()
    min_kinship = None
    components = Components.none(len(samples))
    if len(marker_survey.chosen) >= MIN_MARKERS and len(samples) >= MIN_SAMPLES:
        stages = PanelStages(scratch, len(samples), len(marker_survey.chosen))
        stages.merge_blocks(executor, marker_survey)
        close_pairs = stages.screen_pairs(executor, marker_survey.frequency)
        components = stages.fit_components(executor, close_pairs, table["call_rate"].to_numpy())
        pairs, min_kinship = stages.refine(executor)
    basis = Basis(
        n_markers=len(marker_survey.chosen),
        kinship_from="markers" if min_kinship else None,
        least_kinship=min_kinship,
    )
    # The pedigree supplies the pairs that are too distant to detect reliably with few markers.
    min_reliable_kinship = 1.4 * (min_kinship or 1)
    if (
        min_reliable_kinship > _THIRD_DEGREE_KINSHIP
        and (declared_pairs := pedigree_pairs(samples)) is not None
    ):
        pairs = Pairs.join([pairs, declared_pairs[declared_pairs.kinship < min_reliable_kinship]])
        basis["kinship_from"] = basis["kinship_from"] or "pedigree"
    return _choose_model(Structure(table, pairs.distinct(), components, basis), scratch, marker_survey)


def _choose_model(structure: Structure, scratch: Scratch, marker_survey: Survey) -> Structure:
    """Measure the confounding that `structure` leaves, and add the markers if the dense model is needed."""
    sample_count = len(structure.samples)
    unpruned = None
    can_be_dense = sample_count <= MAX_DENSE_SAMPLES
    # Long haplotypes leave few pruned markers, which would describe the relationships poorly.
    if can_be_dense and marker_survey.pieces and len(marker_survey.chosen) < MAX_MARKERS:
        unpruned = load_unpruned_markers(scratch, marker_survey, sample_count)
    chroms = unpruned.chroms if unpruned else marker_survey.chroms
    # One region's LD would be measured as confounding, so only its pruned markers count.
    marker_count = len(chroms) if len(np.unique(chroms)) > 2 else len(marker_survey.chosen)
    if marker_count < MIN_MARKERS or sample_count < MIN_SAMPLES:
        return structure
    stages = PanelStages(scratch, sample_count, len(marker_survey.chosen))
    load_panels = (lambda: [unpruned.panel]) if unpruned else stages.load_panels
    relationship = structure.pairs.relationship(sample_count)
    confounding = measure_confounding(load_panels, chroms, structure.components, relationship)
    if not (needs_dense_model(confounding, relationship) and can_be_dense):
        return replace(structure, confounding=confounding)
    markers = unpruned or MarkerRelationship(
        Panel(np.concatenate([panel.calls for panel in load_panels()]), marker_survey.frequency), chroms
    )
    return replace(structure, confounding=confounding, markers=markers)
