"""Which traits share a pass over one chromosome's genotypes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from svspark.arrays import Array, split_by_cost
from svspark.association.analysis import Analysis
from svspark.association.scanner import TraitScanner
from svspark.association.variants.coding import recode
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.counts import AnalysedSamples
from svspark.genotypes.kernels.sharing import Embedding, JointTables, SharedSums
from svspark.genotypes.matrices import Genotypes
from svspark.study.design import Design
from svspark.study.trait import Trait

_MOST_FEATURES = 400  # in a joint table, about a dozen binary traits; more are no quicker, and take memory
_LEAST_SHARE = 0.4  # of the joint samples; a trait with fewer is quicker with a pass over its own
_MOST_OWN_COLUMNS = 3  # of a trait's design, beyond the joint covariates


@dataclass(frozen=True)
class Team:
    members: list[TraitScanner]
    samples: AnalysedSamples
    tables: JointTables

    def sums(self, genotypes: Genotypes) -> SharedSums:
        coded = recode(genotypes, self.members[0].prepared.options.coding)
        return CentredGenotypes.of(coded, self.samples).shared_among(self.tables)


def _pooled(traits: list[Trait], chrom: str) -> tuple[AnalysedSamples, Array]:
    """Return the samples that any of the traits has, and the design of their common covariates."""
    people, analysed = traits[0].samples, np.any([trait.analysed(chrom) for trait in traits], 0)
    most = max(trait.n_components or 0 for trait in traits)
    anyone = replace(traits[0], values=np.where(analysed, 0, np.nan), loco={}, n_components=most)
    rows = people.rows[analysed]
    samples = AnalysedSamples(rows, people.n_genotyped, np.zeros(len(rows), np.intp))
    return samples, Design.from_covariates(anyone.complete_cases(chrom).covariates, len(rows)).basis


def _split(
    members: dict[TraitScanner, tuple[Analysis, Embedding]], samples: AnalysedSamples, design: Array
) -> Iterator[Team]:
    """Yield teams of about equal size, whose tables are not too wide."""
    models = [[(each, place) for each in analysis.tester.first_sums] for analysis, place in members.values()]
    sizes = np.array([sum(len(requests(False).features) for requests, _ in own) for own in models])
    for part in split_by_cost(sizes, sizes.sum() / np.ceil(sizes.sum() / _MOST_FEATURES)):
        if len(models[part]) > 1:
            tables = JointTables(design, [model for own in models[part] for model in own])
            yield Team(list(members)[part], samples, tables)


def teams_of(scanners: list[TraitScanner], chrom: str) -> Iterator[Team]:
    """Pool the traits that have most of the samples. Others share only with those just like them."""
    analyses = {
        scanner: analysis
        for scanner in scanners
        if (analysis := scanner.analysis(chrom)) and analysis.can_share_sums
    }
    if len(analyses) < 2:
        return
    samples, design = _pooled([scanner.prepared.trait for scanner in analyses], chrom)
    groups: dict[tuple[bytes, ...] | None, dict[TraitScanner, tuple[Analysis, Embedding]]] = {}
    for scanner, analysis in analyses.items():
        rows, own, key = scanner.groups(chrom).samples.rows, analysis.null.design, None
        place = Embedding.of(own, design, np.searchsorted(samples.rows, rows))
        if len(rows) < _LEAST_SHARE * len(samples.rows) or len(place.own) > _MOST_OWN_COLUMNS:
            key = tuple(hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in (rows, own))
            place = Embedding.identity(own)
        groups.setdefault(key, {})[scanner] = analysis, place
    for key, members in groups.items():
        first = next(iter(members))
        joint = (first.groups(chrom).samples, analyses[first].null.design) if key else (samples, design)
        yield from _split(members, *joint)
