"""Finds a scan's loci from its result rows and genotypes: long-range LD, clumping and fine-mapping."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.association.variants.coding import recode
from svspark.errors import RunError
from svspark.genotypes.kernels.linkage import Linkage
from svspark.genotypes.source import MALE, GenotypeSource
from svspark.io.sorting import open_temporary_file
from svspark.io.storage import Location
from svspark.loci.clumping import assign_clumps, build_plot_regions, select_leads
from svspark.loci.correlation import Adjustment, Correlation
from svspark.loci.fetching import BlockFile, CallFile
from svspark.loci.fine_mapping import Signals, find_signals
from svspark.loci.hit_regions import LinkedGroups
from svspark.loci.locus_builder import LocusBuilder
from svspark.loci.long_range import find_linked_groups, select_probes
from svspark.loci.region_genotypes import RegionGenotypes, get_row_bytes
from svspark.loci.region_variants import Clumping, HitRegion, read_region_variants
from svspark.loci.retesting import Retester
from svspark.loci.tables import LociTables
from svspark.loci.windows import Window, iter_windows
from svspark.options.scan import ScanOptions
from svspark.results.rows import TraitRows, index_trait_rows

log = logging.getLogger(__name__)
TraitOpeners = Mapping[str, Callable[[], PreparedTrait]]  # by trait name
# Hit regions share one read of the genotypes, up to these sizes.
_VARIANTS_PER_READ, _BYTES_PER_READ = 250_000, 1 << 30
_VARIANTS_PER_R2 = 256
_MAX_PLOTS_PER_TRAIT, _MAX_PLOTS = 6, 60  # each plot costs time, and room in the report


@dataclass(frozen=True)
class LocusOptions:
    """The options of clumping and fine-mapping."""

    clumping: Clumping
    max_signals: int  # 0 leaves the clumps as they are

    @classmethod
    def from_options(cls, options: ScanOptions) -> LocusOptions:
        clumping = Clumping.from_options(options.threshold, options.clump_r2, options.clump_kb)
        # MAX3's p-values are not those of one coding, which SuSiE needs.
        return cls(clumping, 0 if options.coding == "max3" else options.max_signals)


def get_plot_count(n_traits: int) -> int:
    """Return the number of regional plots for each of `n_traits` traits with hits."""
    return min(_MAX_PLOTS_PER_TRAIT, max(1, _MAX_PLOTS // n_traits))


def find_loci(
    result: Location,
    hit_regions: Sequence[HitRegion],
    traits: TraitOpeners,
    locus_options: LocusOptions,
    source: GenotypeSource,
) -> Iterator[LociTables]:
    """Yield the tables of each of `hit_regions`, from the `sumstats/` of `result` and the genotypes."""
    finder = _LocusFinder(result, traits, locus_options, source)
    rows = index_trait_rows(result, traits, parts=(part for region in hit_regions for part in region.parts))
    region_variants = (
        (region, read_region_variants(region, rows[region.trait], locus_options.clumping))
        for region in hit_regions
    )
    for batch in _iter_batches(region_variants, lambda pair: len(pair[1]) / _VARIANTS_PER_READ):
        builders = finder.clump_regions(batch)
        if locus_options.max_signals:
            finder.fine_map(builders)
        yield from (builder.build_tables(locus_options.clumping.p1) for builder in builders)


def find_long_range_ld(
    result: Location,
    rows: dict[str, TraitRows],
    traits: TraitOpeners,
    locus_options: LocusOptions,
    source: GenotypeSource,
) -> dict[str, dict[str, LinkedGroups]]:
    """Return the linked groups of probes, by trait and chromosome."""
    finder = _LocusFinder(result, traits, locus_options, source)
    groups: dict[str, dict[str, LinkedGroups]] = {name: {} for name in rows}
    probes = ((name, table) for name in rows for table in select_probes(rows[name], locus_options.clumping))
    probe_bytes = get_row_bytes(len(source.samples), has_dosages=False)
    for batch in _iter_batches(probes, lambda pair: len(pair[1]) * probe_bytes / _BYTES_PER_READ):
        with open_temporary_file(result) as file:
            blocks = BlockFile(file, source, [variants for _, variants in batch])
            for name, variants in batch:
                groups[name][variants["chrom"].iloc[0]] = finder.link_probes(name, variants, blocks)
    return groups


def _iter_batches[Item](
    items: Iterable[Item], get_fill_fraction: Callable[[Item], float]
) -> Iterator[list[Item]]:
    """Yield consecutive `items` in batches, each ending once its `get_fill_fraction` values sum to 1."""
    batch, total = [], 0.0
    for item in items:
        batch.append(item)
        if (total := total + get_fill_fraction(item)) >= 1:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch


class _LocusFinder:
    """Clumps and fine-maps hit regions. It caches one trait and one null model at a time."""

    def __init__(
        self, result: Location, traits: TraitOpeners, locus_options: LocusOptions, source: GenotypeSource
    ) -> None:
        self._result, self._options, self._source = result, locus_options, source
        self._scanner = lru_cache(1)(lambda trait: TraitScanner(traits[trait]()))
        self._adjustment = lru_cache(1)(self._build_adjustment)

    def link_probes(self, trait: str, probes: pd.DataFrame, blocks: BlockFile) -> LinkedGroups:
        """Return the positions of each group of one chromosome's `probes` that LD connects."""
        scanner, chrom = self._scanner(trait), probes["chrom"].iloc[0]
        # A chromosome's own polygenic score would cost a null fit, and changes r little.
        key = scanner.model_key(chrom) if chrom == "Y" or scanner.prepared.trait.samples.dense else ""
        if scanner.analysis(key) is None:
            return []
        correlation = self._build_correlation(trait, key, probes, blocks, bool(probes["info"].notna().any()))
        return find_linked_groups(
            probes, correlation.compute_submatrix(np.arange(len(probes))), self._options.clumping.p1
        )

    def clump_regions(self, batch: list[tuple[HitRegion, pd.DataFrame]]) -> list[LocusBuilder]:
        builders = []
        with open_temporary_file(self._result) as file:
            calls = CallFile(file, self._source, [variants[variants["needs_r2"]] for _, variants in batch])
            for hit_region, variants in batch:
                trait = self._scanner(hit_region.trait).prepared.trait
                samples, analysed = trait.samples, trait.analysed()
                linkage = Linkage.of(
                    samples.rows[analysed], samples.sex[analysed] == MALE, samples.n_genotyped
                )
                r2 = partial(_compute_r2, linkage, calls, calls.find_indices(variants), hit_region.chrom)
                variants["lead"] = assign_clumps(variants, self._options.clumping, r2)
                builders.append(
                    LocusBuilder(hit_region, variants, build_plot_regions(variants, hit_region.peaks, r2))
                )
        return builders

    def fine_map(self, builders: list[LocusBuilder]) -> None:
        """Add each window's signals to its builder. An error only marks that window as failed."""
        all_windows = (
            (builder, window)
            for builder in builders
            for window in iter_windows(
                builder.variants,
                select_leads(builder.variants),
                list(chain(*builder.hit_region.linked_groups)),
                len(self._source.samples),
            )
        )
        for batch in _iter_batches(all_windows, lambda pair: pair[1].n_bytes / _BYTES_PER_READ):
            try:
                self._fine_map_batch(batch)
            except Exception as error:
                log.warning("The genotypes of %d regions could not be read: %r", len(batch), error)
                for builder, window in batch:
                    builder.mark_failed(window)

    def _fine_map_batch(self, batch: list[tuple[LocusBuilder, Window]]) -> None:
        requested = [builder.variants.iloc[window.rows] for builder, window in batch]
        with open_temporary_file(self._result) as file:
            blocks = BlockFile(file, self._source, requested)
            for (builder, window), variants in zip(batch, requested):
                try:
                    builder.add_signals(
                        window, self._find_window_signals(builder.hit_region, window, variants, blocks)
                    )
                except Exception as error:
                    location = (
                        builder.hit_region.trait,
                        builder.hit_region.chrom,
                        variants["pos"][window.leads[0]],
                    )
                    log.warning("%s: the locus at %s:%d could not be fine-mapped: %r", *location, error)
                    builder.mark_failed(window)

    def _find_window_signals(
        self, hit_region: HitRegion, window: Window, variants: pd.DataFrame, blocks: BlockFile
    ) -> Signals:
        scanner = self._scanner(hit_region.trait)
        key = scanner.model_key(hit_region.chrom)
        correlation = self._build_correlation(hit_region.trait, key, variants, blocks, window.has_dosages)
        retester = Retester(scanner, hit_region.chrom, variants, correlation)
        return find_signals(retester, window, self._options.max_signals)

    def _build_correlation(
        self, trait: str, key: str, variants: pd.DataFrame, blocks: BlockFile, has_dosages: bool
    ) -> Correlation:
        scanner = self._scanner(trait)
        coding = scanner.prepared.options.coding
        coding = "additive" if coding == "max3" else coding
        coded = ((rows, recode(genotypes, coding)) for rows, genotypes in blocks.read(variants))
        genotypes = RegionGenotypes.from_blocks(
            coded, len(variants), scanner.groups(key).samples, has_dosages
        )
        return Correlation(genotypes, self._adjustment(trait, key))

    def _build_adjustment(self, trait: str, key: str) -> Adjustment:
        scanner = self._scanner(trait)
        if (analysis := scanner.analysis(key)) is None:
            raise RunError("its null model cannot be fitted")
        return Adjustment.from_analysis(analysis, scanner.groups(key).samples)


def _compute_r2(
    linkage: Linkage,
    calls: CallFile,
    file_indices: NDArray[np.intp],
    chrom: str,
    lead: int,
    other_rows: NDArray[np.intp],
) -> Array:
    row_blocks = np.array_split(file_indices[other_rows], -(-len(other_rows) // _VARIANTS_PER_R2))
    return linkage.r2(calls.read(file_indices[[lead]]), map(calls.read, row_blocks), chrom)
