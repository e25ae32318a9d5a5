"""A simulated case-control cohort, as a genotype source with its phenotype and truth tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import ndtr

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.genotypes.matrices import Calls, get_packed_width
from svspark.genotypes.source import (
    FEMALE,
    MALE,
    Samples,
    VariantBlock,
    build_variant_table,
    count_variants_per_chunk,
)
from svspark.models.links import LINKS
from svspark.options.association import CODED_VALUES
from svspark.options.simulation import CohortOptions
from svspark.simulation.calls import (
    ANCESTRY_COUNT,
    ANCHOR_OFFSET,
    LD_BLOCK_SIZE,
    CallSampler,
    CausalBlocks,
    count_blocks_per_chromosome,
    draw_ancestry_frequencies,
)
from svspark.simulation.families import PEDIGREES, SINGLETON_PEDIGREE, FamilyBatch, draw_ascertained_families
from svspark.simulation.outcomes import OUTCOME_EFFECT_SOURCES, OutcomeSampler
from svspark.simulation.polygenic import PolygenicEffects
from svspark.simulation.population import Individuals, Population, Regression, compute_genotype_probabilities

TRAITS = (
    "disease",
    "biomarker",
    "symptom",
)  # the primary trait, then a continuous and a binary secondary trait
_MAX_VARIANT_SPACING_BP = 5_000
_MAX_BLOCK_SPACING_BP = 500_000
_MAX_CHROMOSOME_LENGTH_BP = 240_000_000
_MAX_PROPOSED_SAMPLES = 2e8  # the limit on the expected cost of rejection sampling for case probands


class _RandomStream(IntEnum):
    """Independent random streams. The values are part of the seed, so changing one changes every cohort."""

    CAUSAL_VARIANTS = 0
    EFFECT_SIGNS = 1
    UNRELATED_SAMPLES = 2
    PRINCIPAL_COMPONENTS = 3
    CALLS = 4
    FAMILIES = 5
    POLYGENIC_EFFECTS = 6
    TIME_TO_EVENT = 7
    VISITS = 8


@lru_cache(1)
def _get_cohort(options: CohortOptions) -> SimulatedCohort:
    """Cache the cohort of `options`, so that each worker draws its samples once."""
    return SimulatedCohort(options)


@dataclass(frozen=True)
class SimulatedChunk:
    """The `size` variants from index `start` of the cohort that `options` determine."""

    options: CohortOptions
    start: int
    size: int

    def read(self) -> Iterator[VariantBlock]:
        yield _get_cohort(self.options).draw_block(self.start, self.size)

    def sites(self) -> Iterator[pa.Table]:
        return (block.variants for block in self.read())


class SimulatedCohort:
    """The cohort that `options` determine. Its samples and genotypes are drawn on demand from the seed."""

    def __init__(self, options: CohortOptions) -> None:
        if options.polygenic > options.variants:
            raise InputError(
                f"--polygenic {options.polygenic} exceeds --variants {options.variants}. Lower --polygenic."
            )
        if options.polygenic:  # traits are computed after the genotypes, so they cannot be ascertained
            options = replace(options, prevalence=options.case_fraction)
        self.options = options
        self._polygenic_truth_tables: list[pd.DataFrame] = []
        self._link_scale = LINKS[options.truth].scale
        causal_count = len(TRAITS) * options.causal
        block_count = options.variants // LD_BLOCK_SIZE
        if causal_count > block_count:
            raise InputError(
                f"--causal {options.causal} needs at least {causal_count * LD_BLOCK_SIZE} variants, "
                f"but --variants is {options.variants}. Lower --causal."
            )
        rng = self._create_rng(_RandomStream.CAUSAL_VARIANTS)
        self._causal = CausalBlocks(
            rng.choice(block_count, causal_count, replace=False),
            # With --causal 0, `Population` gets one placeholder variant with no effect.
            draw_ancestry_frequencies(rng, rng.uniform(0.2, 0.5, max(causal_count, 1)), options.fst),
        )
        self._causal_trait_indices = np.arange(causal_count) % len(TRAITS)

    def _create_rng(self, stream: _RandomStream, *substream: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, stream.value, *substream])

    @cached_property
    def effects(self) -> Array:
        """The (traits, causal variants) effects, each sized for a z-score of about --signal."""
        options = self.options
        coded_values = np.array(CODED_VALUES[options.coding])
        probabilities = compute_genotype_probabilities(self._causal.frequencies.mean(0))
        variance = probabilities @ coded_values**2 - (probabilities @ coded_values) ** 2
        # The difference between the mean liabilities of cases and controls.
        threshold = LINKS["probit"].quantile(options.prevalence)
        density = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
        liability_difference = density / (options.prevalence * (1 - options.prevalence))
        disease_information = liability_difference**2 * options.case_fraction * (1 - options.case_fraction)
        information_per_sample = np.array([disease_information / 1.5, 1, 0.5])
        magnitudes = options.signal / np.sqrt(options.samples * variance * information_per_sample[:, None])
        magnitudes = magnitudes.clip(0, 2) * np.array([self._link_scale, 1, self._link_scale])[:, None]
        is_causal = np.arange(len(TRAITS))[:, None] == self._causal_trait_indices if options.causal else 0
        signs = self._create_rng(_RandomStream.EFFECT_SIGNS).choice([-1, 1], len(variance))
        return magnitudes * is_causal * signs

    @cached_property
    def _population(self) -> Population:
        options = self.options
        scale = self._link_scale
        # The intercepts approximately centre each trait's genetic value.
        offsets = self.effects @ (
            np.array(CODED_VALUES[options.coding])[2] * self._causal.frequencies.mean(0)
        )
        return Population(
            self._causal.frequencies,
            disease=Regression(-offsets[0], self.effects[0], 0.2 * scale, 0.2 * scale, 0.1 * scale),
            continuous=Regression(-offsets[1], self.effects[1], 0.2, 0.2, 0.1),
            binary=Regression(-offsets[2] - 0.7 * scale, self.effects[2], 0.1 * scale, 0.1 * scale),
            continuous_effect=0.25 * scale,
            binary_effect=0.3 * scale,
            truth=options.truth,
            coding=options.coding,
        ).with_prevalence(options.prevalence)

    @cached_property
    def _family_batches(self) -> list[FamilyBatch]:
        """The families, then the unrelated admixed samples as families of one. No batch is empty."""
        options = self.options
        rng = self._create_rng(_RandomStream.FAMILIES)
        family_pedigree = PEDIGREES[options.family]
        family_count = int(options.samples * options.related) // family_pedigree.observed_count
        unrelated_count = options.samples - family_count * family_pedigree.observed_count
        batches = []
        for pedigree, count, admixed_fraction in (
            (family_pedigree, family_count, options.admixed),
            (SINGLETON_PEDIGREE, round(unrelated_count * options.admixed), 1),
        ):
            case_count = round(count * options.case_fraction)
            if case_count * pedigree.observed_count > _MAX_PROPOSED_SAMPLES * options.prevalence:
                raise InputError(
                    f"--prevalence {options.prevalence:g} is too low to draw {case_count:,} related or "
                    "admixed case probands. Raise it, or lower --related and --admixed."
                )
            if count:
                batches.append(
                    draw_ascertained_families(
                        rng,
                        self._population,
                        pedigree,
                        case_count,
                        count - case_count,
                        options.h2,
                        admixed_fraction,
                    )
                )
        return batches

    @cached_property
    def _unrelated(self) -> Individuals:
        """The samples outside the family batches, sorted by ancestry. They complete --case-fraction."""
        options = self.options
        rng = self._create_rng(_RandomStream.UNRELATED_SAMPLES)
        count = options.samples - sum(len(batch.individuals) for batch in self._family_batches)
        target_case_count = max(1, round(options.samples * options.case_fraction))
        family_case_count = sum(batch.individuals.disease.sum() for batch in self._family_batches)
        case_count = int(np.clip(target_case_count - family_case_count, 0, count))
        counts_by_status = {True: case_count, False: count - case_count}
        groups = [
            self._population.draw_samples(rng, size, is_case)
            for is_case, size in counts_by_status.items()
            if size
        ]
        individuals = (
            Individuals.concatenate(groups) if groups else self._population.draw_samples(rng, 1, False)[:0]
        )
        return individuals[np.argsort(individuals.ancestry + rng.random(count))]

    @cached_property
    def individuals(self) -> Individuals:
        """The covariates, causal genotypes and traits of all samples."""
        return Individuals.concatenate(
            [self._unrelated, *(batch.individuals for batch in self._family_batches)]
        )

    @cached_property
    def samples(self) -> Samples:
        ids = np.char.add("S", np.arange(1, self.options.samples + 1).astype(str))
        return Samples.from_ids(ids, ids, np.where(self.individuals.sex == 1, MALE, FEMALE))

    def build_phenotype_table(self) -> pd.DataFrame:
        """Return the rows of pheno.tsv. PC1 and PC2 separate the ancestries, and the other PCs are noise."""
        individuals = self.individuals
        rng = self._create_rng(_RandomStream.PRINCIPAL_COMPONENTS)
        components = rng.standard_normal((len(individuals), self.options.pcs))
        ancestry_fractions = np.concatenate(
            [
                np.eye(ANCESTRY_COUNT)[self._unrelated.ancestry],
                *(
                    batch.pedigree.flatten_observed(batch.ancestry_fractions)
                    for batch in self._family_batches
                ),
            ]
        )
        ancestry_centroids = np.array([[-1.2, 0.7], [0, -1.4], [1.2, 0.7]])[:, : self.options.pcs]
        components[:, :2] = ancestry_fractions @ ancestry_centroids + 0.03 * components[:, :2]
        traits = (
            individuals.disease.astype(int),
            individuals.continuous.round(5),
            individuals.binary.astype(int),
        )
        age = (55 + 8 * individuals.age).round(2)
        columns = {"FID": self.samples.fid, "IID": self.samples.iid, **dict(zip(TRAITS, traits))}
        columns |= {"age": age, "sex": self.samples.sex}
        columns |= {f"PC{number}": component.round(5) for number, component in enumerate(components.T, 1)}
        if self.options.outcomes:
            columns |= self._create_outcome_sampler(_RandomStream.TIME_TO_EVENT).draw_time_to_event(age)
        return pd.DataFrame(columns)

    def build_visit_table(self) -> pd.DataFrame:
        """Return the rows of visits.tsv."""
        return self._create_outcome_sampler(_RandomStream.VISITS).draw_visits(self.build_phenotype_table())

    def _create_outcome_sampler(self, stream: _RandomStream) -> OutcomeSampler:
        individuals = self.individuals
        zeros = np.zeros(self.options.samples)
        noise_free, _ = self._population.compute_traits(
            individuals.ancestry, individuals.genotypes, individuals.sex, individuals.age, zeros, zeros + 0.5
        )
        coded_genotypes = np.take(CODED_VALUES[self.options.coding], individuals.genotypes)
        genetic_values = {}
        for outcome, (source_trait, multiplier) in OUTCOME_EFFECT_SOURCES.items():
            values = coded_genotypes @ (multiplier * self.effects[TRAITS.index(source_trait)])
            genetic_values[outcome] = values - values.mean()
        biomarker_noise = individuals.continuous - noise_free.continuous
        return OutcomeSampler(self._create_rng(stream), genetic_values, biomarker_noise)

    def build_truth_table(self) -> pd.DataFrame:
        """Return the causal variants. `effect` is per unit of coded ALT, on the scale of --truth."""
        causal_count = len(self._causal_trait_indices)
        main_table = self._build_truth_rows(
            self._causal_trait_indices,
            self._causal.block_indices * LD_BLOCK_SIZE + ANCHOR_OFFSET,
            self._causal.frequencies.mean(0)[:causal_count],
            self.effects.sum(0)[:causal_count],
        )
        tables = [main_table, *self._polygenic_truth_tables]
        if self.options.outcomes:
            for outcome, (source_trait, multiplier) in OUTCOME_EFFECT_SOURCES.items():
                source_rows = main_table[main_table["trait"] == source_trait]
                tables.append(source_rows.assign(trait=outcome, effect=multiplier * source_rows["effect"]))
        return pd.concat(tables).sort_values("trait", kind="stable")

    def _build_truth_rows(
        self, trait_indices: np.ndarray, variant_indices: np.ndarray, af: Array, effect: Array
    ) -> pd.DataFrame:
        variants = self._build_variant_columns(variant_indices)
        return pd.DataFrame({"trait": np.take(TRAITS, trait_indices), **variants, "af": af, "effect": effect})

    def _build_variant_columns(self, variant_indices: NDArray[np.intp]) -> dict[str, np.ndarray]:
        """Return the chromosome, position, ID and alleles of the variants at `variant_indices`."""
        blocks_per_chromosome = count_blocks_per_chromosome(self.options.variants)
        chromosome_index, block_index = np.divmod(variant_indices // LD_BLOCK_SIZE, blocks_per_chromosome)
        block_spacing = min(_MAX_BLOCK_SPACING_BP, _MAX_CHROMOSOME_LENGTH_BP // blocks_per_chromosome)
        variant_spacing = min(_MAX_VARIANT_SPACING_BP, block_spacing // LD_BLOCK_SIZE)
        return {
            "chrom": (chromosome_index + 1).astype(str),
            "pos": 10_000 + block_index * block_spacing + variant_indices % LD_BLOCK_SIZE * variant_spacing,
            "id": np.char.add("v", (variant_indices + 1).astype(str)),
            "ref": np.take(list("ACGT"), variant_indices % 4),
            "alt": np.take(list("GTAC"), variant_indices % 4),
        }

    def chunks(self) -> list[SimulatedChunk]:
        """Partition the variants into chunks of whole LD blocks."""
        blocks_per_chunk = max(
            count_variants_per_chunk(get_packed_width(self.options.samples)) // LD_BLOCK_SIZE, 1
        )
        chunk_size = blocks_per_chunk * LD_BLOCK_SIZE
        variant_count = self.options.variants
        return [
            SimulatedChunk(self.options, start, min(chunk_size, variant_count - start))
            for start in range(0, variant_count, chunk_size)
        ]

    def draw_block(self, start: int, variant_count: int) -> VariantBlock:
        """Draw `variant_count` variants from index `start`. The same arguments give the same genotypes."""
        rng = self._create_rng(_RandomStream.CALLS, start)
        sampler = CallSampler(self.options, rng, self._unrelated, self._family_batches, self._causal)
        variants = build_variant_table(
            *self._build_variant_columns(np.arange(start, start + variant_count)).values()
        )
        return VariantBlock(variants, sampler.draw_calls(start, variant_count))

    def add_polygenic_effects(self, blocks: Iterable[Calls]) -> None:
        """Redraw the traits so that --h2 of their noise is genetic. `blocks` hold all variants in order."""
        options = self.options
        rng = self._create_rng(_RandomStream.POLYGENIC_EFFECTS)
        previous = self.individuals
        polygenic = PolygenicEffects.draw_effects(rng, options.variants, options.polygenic, len(TRAITS))
        genetic_values, effects, frequencies = polygenic.compute_genetic_values(blocks)
        residuals = rng.standard_normal(genetic_values.shape)
        noise = np.sqrt(options.h2) * genetic_values + np.sqrt(1 - options.h2) * residuals
        disease_noise, biomarker_noise, symptom_noise = noise
        self.individuals, predictor = self._population.compute_traits(
            previous.ancestry,
            previous.genotypes,
            previous.sex,
            previous.age,
            biomarker_noise,
            ndtr(symptom_noise),
        )
        self.individuals.disease[:] = self._population.compute_binary_outcome(predictor, ndtr(disease_noise))
        # A binary trait is 1 where its noise is below the linear predictor, which negates its effects.
        effects *= np.sqrt(options.h2) * np.array([[-self._link_scale], [1], [-self._link_scale]])
        trait_indices, columns = np.nonzero(effects)
        self._polygenic_truth_tables = [
            self._build_truth_rows(
                trait_indices,
                polygenic.variant_indices[columns],
                frequencies[columns],
                effects[trait_indices, columns],
            )
        ]
