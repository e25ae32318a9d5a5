"""Measures the confounding that related pairs and components leave, which decides on the dense model."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from svspark.arrays import Mask
from svspark.population_structure.components import Components
from svspark.population_structure.pairs import MIN_KINSHIP, Pairs, is_heavily_related
from svspark.population_structure.panels import Panel
from svspark.population_structure.relationship import group_chromosomes

_HERITABILITY = 0.6  # of the simulated traits
_TOLERANCE = 0.02  # of the mean χ², beyond chance
# Simulated traits for each half of the genome. The budget is traits × samples.
_MAX_TRAITS = 256
_MIN_TRAITS = 16
_TRAIT_BUDGET = 150_000
_MAX_TABLE_NOISE = 0.5**2 / 5000  # variance of an unrelated pair's kinship from 5,000 independent markers


class Confounding(NamedTuple):
    """The mean χ² of null variants under the sparse correction."""

    chi2: float
    se: float

    @property
    def is_significant(self) -> bool:
        return abs(self.chi2 - 1) > _TOLERANCE + 3 * self.se


def needs_dense_model(confounding: Confounding, relationship: sparse.csr_array) -> bool:
    """Pairs cut from a dense matrix can give a χ² of 1, although their `relationship` is nearly singular."""
    return confounding.is_significant or is_heavily_related(relationship)


def _split_genome(chroms: NDArray[np.str_]) -> Mask:
    """Select about half of the markers, as whole chromosomes unless one holds nearly all."""
    groups = pd.Series(chroms).map(group_chromosomes(chroms))
    halves: tuple[list[str], list[str]] = [], []
    fractions = groups.value_counts(normalize=True)
    for group in fractions.index:
        min(halves, key=lambda half: fractions[half].sum()).append(group)
    is_first = groups.isin(halves[0]).to_numpy()
    return is_first if is_first.mean() <= 0.9 else np.arange(len(chroms)) < len(chroms) / 2


def measure_confounding(
    load_panels: Callable[[], Iterable[Panel]],
    chroms: NDArray[np.str_],
    components: Components,
    relationship: sparse.csr_array,
) -> Confounding:
    """Simulate traits from each half of the genome, and test the other half's markers.

    The tests have the real `components` as covariates, and the variance factor s′Rs / s′s of the pairs'
    `relationship`. The traits' noise adds exactly its variance to both sides, so it is not simulated.
    """
    sample_count = relationship.shape[0]
    is_first = _split_genome(chroms)
    trait_count = int(np.clip(_TRAIT_BUDGET // sample_count, _MIN_TRAITS, _MAX_TRAITS))
    is_causal = np.repeat(np.column_stack([is_first, ~is_first]), trait_count, 1)
    effects = np.random.default_rng(0).standard_normal(is_causal.shape, np.float32) * is_causal
    traits = np.concatenate([panel.project(effects, np.arange(len(panel.calls))) for panel in load_panels()])
    traits *= np.sqrt(_HERITABILITY / traits.var(0).reshape(2, -1).mean(1)).repeat(trait_count)
    covariates = np.column_stack([np.ones(sample_count, np.float32), *components.scores[: components.n_real]])
    basis = np.linalg.qr(covariates)[0]
    traits -= basis @ (basis.T @ traits)

    columns = np.hstack([traits, basis])
    start = 0
    sums = np.zeros((columns.shape[1], len(chroms)))
    squares = np.zeros(len(chroms))
    for panel in load_panels():
        for rows, block in panel.iter_blocks(np.arange(len(panel.calls))):
            sums += columns[start : start + len(panel.calls)][rows].T @ block
            squares += np.einsum("ij,ij->j", block, block)
        start += len(panel.calls)
    scores, explained = np.split(sums, [traits.shape[1]])
    residual_squares = np.maximum(squares - (explained**2).sum(0), 1e-3 * squares + 1e-9)
    observed = (scores**2 / residual_squares).mean(1, where=~is_causal.T) + 1 - _HERITABILITY
    assumed = np.sum(traits * (traits + relationship @ traits), 0, float) / (sample_count - basis.shape[1])
    assumed += 1 - _HERITABILITY

    chi2 = observed.mean() / assumed.mean()
    variance = np.var(observed - chi2 * assumed) / observed.mean() ** 2
    # With few independent markers, the two halves also correlate by chance in unrelated samples.
    chance = variance / _HERITABILITY / np.sqrt(2)
    return Confounding(float(chi2), float(np.sqrt(variance / len(observed) + chance**2)))


def measure_table_confounding(pairs: Pairs, sample_count: int) -> Confounding:
    """Return the expected χ², if both the trait and the variant covary as the distinct `pairs` say.

    Where most pairs are listed, their median absolute deviation measures the noise of their estimates.
    """
    is_related = pairs.kinship >= MIN_KINSHIP
    pair_count = sample_count * (sample_count - 1) / 2
    ignored = pairs.kinship[~is_related]
    if not len(ignored):
        return Confounding(1.0, 0.0)
    centre = noise = 0.0
    if len(pairs) > pair_count / 2:
        centre = float(np.median(ignored))
        noise = min(float(1.4826 * np.median(np.abs(ignored - centre))) ** 2, _MAX_TABLE_NOISE)
    weight = 8 * _HERITABILITY / sample_count  # a pair counts twice, and its relationship is 2 × kinship
    corrected = 1 + weight * np.sum(pairs.kinship[is_related] ** 2)
    excess = max(np.sum((ignored - centre) ** 2) - noise * len(ignored), 0)
    return Confounding(float(1 + weight * excess / corrected), weight * noise * np.sqrt(6 * len(ignored)))
