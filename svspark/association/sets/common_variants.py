"""Conditions a trait's model on the significant common variants near a set.

A rare allele arises on one haplotype, so it carries the effects of that haplotype's common causal variants.
Beside a strong one, a gene without any effect is often significant.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from svspark.arrays import Array
from svspark.association.analysis import MAX_VARIANTS
from svspark.association.scanner import TraitScanner
from svspark.association.sets.rare_variants import find_passing_variants
from svspark.association.sets.sites import Sites
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.selection import Region, Selection
from svspark.genotypes.source import Chunk, GenotypeSource
from svspark.io.tables.columns import Values
from svspark.pvalues import log_p_to_z

CONDITIONING_THRESHOLD = 1e-3  # on p_gene; it covers the near misses too, at 20 null genes per exome
SIGNIFICANCE_THRESHOLD = 1e-6  # on a common variant's p
MAX_CONDITIONS = 50  # for one set
# Mean imputation leaves about (missing fraction × z) of a variant's signal in the tests of its neighbours.
_MAX_RESIDUAL_Z = 0.5


@dataclass(order=True)
class _Candidate:
    log_p: float
    name: str = field(compare=False)
    genotypes: Array = field(compare=False)  # of every genotyped sample, NaN where the call is missing


@dataclass(frozen=True)
class CommonVariantSearch:
    load_source: Callable[[], GenotypeSource]
    selection: Selection  # without a filter by position
    window_bp: int  # on each side of a set's variants
    min_maf: float  # the largest cut-off, so that no variant of a mask is conditioned on

    def condition_model(
        self, scanner: TraitScanner, model_chrom: str, regions: Sequence[Region]
    ) -> tuple[TraitScanner, list[str]]:
        """Return the conditioned scanner and the names of its variants, chosen by forward selection.

        Each round adds the most significant variant of each of `regions` that still has one.
        """
        source = self.load_source()
        names: list[str] = []
        region_chunks = [source.chunks(replace(self.selection, regions=[region])) for region in regions]
        while region_chunks and len(names) < MAX_CONDITIONS:
            leads = []
            for chunks in region_chunks:
                if lead := min(self._find_leads(scanner, model_chrom, chunks), default=None):
                    leads.append((lead, chunks))
            leads = sorted(leads, key=lambda pair: pair[0])[: MAX_CONDITIONS - len(names)]
            for lead, _ in leads:
                scanner = _add_covariate(scanner, f"(common variant {len(names) + 1})", lead)
                names.append(lead.name)
            region_chunks = [chunks for _, chunks in leads]
        return scanner, names

    def _find_leads(
        self, scanner: TraitScanner, model_chrom: str, chunks: Sequence[Chunk]
    ) -> Iterator[_Candidate]:
        """Yield the most significant common variant of each batch of `chunks` that has a significant one."""
        analysis = scanner.analysis(model_chrom)
        if not analysis:
            return
        for block in (block for chunk in chunks for block in chunk.read()):
            for chrom, selected in scanner.split(block.variants["chrom"].to_numpy()):
                groups = scanner.groups(chrom)
                genotypes = block.genotypes.take(selected)
                counts = groups.samples.tally(genotypes)
                columns, is_passing = find_passing_variants(analysis, groups, genotypes, counts)
                common = np.flatnonzero(is_passing & (columns["maf"] > self.min_maf))
                predictors = CentredGenotypes.of(genotypes, groups.samples, counts)
                for start in range(0, len(common), MAX_VARIANTS):
                    rows = common[start : start + MAX_VARIANTS]
                    effects = analysis.tester.test(
                        predictors[rows],
                        groups.count_carriers(counts[rows]),
                        False,
                        None,
                        not groups.haploid.any(),
                    )
                    log_p = np.nan_to_num(effects.log_p)
                    if log_p.min() < math.log(SIGNIFICANCE_THRESHOLD):
                        row = np.arange(len(block))[selected][rows[[log_p.argmin()]]]
                        name = Sites(block.variants.take(row)).names[0]
                        yield _Candidate(log_p.min(), name, block.genotypes.take(row).values()[0])


def _add_covariate(scanner: TraitScanner, name: str, variant: _Candidate) -> TraitScanner:
    """Return a scanner with `variant` as a covariate, and its missing calls imputed or excluded."""
    trait = scanner.prepared.trait
    genotypes = variant.genotypes[trait.samples.rows].astype(float)
    is_missing = np.isnan(genotypes)
    is_analysed = trait.analysed()
    if is_missing[is_analysed].mean() * log_p_to_z(np.array(variant.log_p)) > _MAX_RESIDUAL_Z:
        trait = replace(trait, values=np.where(is_missing, np.nan, trait.values))
    genotypes[is_missing] = genotypes[is_analysed & ~is_missing].mean()
    samples = replace(trait.samples, covariates=trait.samples.covariates | {name: Values(genotypes)})
    return TraitScanner(replace(scanner.prepared, trait=replace(trait, samples=samples), null_fit_caches={}))
