"""The groups of analysed samples in which quality filters and statuses count genotypes."""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Batch, Mask
from svspark.genotypes.kernels.counts import AnalysedSamples, GenotypeCounts
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.genotypes.source import MALE
from svspark.study.trait import Trait


@dataclass
class Carriers(Batch):
    """For each variant, the numbers of called samples whose genotype is not the most common one."""

    total: Counts
    lowest: Counts  # at a discrete trait's lowest level
    highest: Counts
    controls: Counts

    @property
    def separated(self) -> Mask:
        """Whether all carriers are at the trait's lowest level, or all at its highest."""
        return (self.total > 0) & (np.maximum(self.lowest, self.highest) == self.total)

    @property
    def has_one_status(self) -> Mask:
        """Whether all carriers or none are cases, so that the variant's effect on the disease diverges."""
        return (self.total > 0) & ((self.controls == 0) | (self.controls == self.total))


@dataclass(frozen=True)
class Groups:
    """The analysed samples, partitioned by outcome and ploidy. Each mask has one entry per group."""

    samples: AnalysedSamples
    lowest: Mask
    highest: Mask
    cases: Mask
    haploid: Mask
    hemizygous: Mask  # haploid on X or Y; mitochondrial calls may be heteroplasmic

    @classmethod
    def from_trait(cls, trait: Trait, case_control: bool, chrom: str) -> Groups:
        """Group the samples of `trait` that are analysed on `chrom`.

        If the trait has a primary column, that defines the cases only when `case_control` is true.
        """
        sample_set = trait.samples
        analysed = trait.analysed(chrom)
        values = trait.values[analysed]
        is_male = sample_set.sex[analysed] == MALE
        all_false = np.zeros(len(values), bool)
        is_discrete = trait.kind != "continuous"
        highest = is_discrete & (values == values.max(initial=1))
        if trait.primary is None:
            cases = highest & (trait.kind != "ordinal")
        else:
            cases = case_control & (trait.primary[analysed] == 1)
        lowest = is_discrete & (values == values.min(initial=np.inf))
        # Carriers who all have the event still differ in its time, so they are not separated.
        if trait.kind == "time_to_event":
            lowest = values == 0
            highest = all_false
        haploid = {"X": is_male, "Y": ~all_false, "MT": ~all_false}.get(chrom, all_false)
        flags = np.array([lowest, highest, cases, haploid])
        _, first_samples, group = np.unique([1, 2, 4, 8] @ flags, return_index=True, return_inverse=True)
        masks = flags[:, first_samples] if len(first_samples) else np.zeros((4, 1), bool)
        lowest, is_highest, is_case, is_haploid = masks
        samples = AnalysedSamples(sample_set.rows[analysed], sample_set.n_genotyped, group)
        return cls(samples, lowest, is_highest, is_case, is_haploid, is_haploid & (chrom != "MT"))

    def count_carriers(self, genotype_counts: GenotypeCounts) -> Carriers:
        """Count each variant's carriers from its `genotype_counts` by group."""
        mode = genotype_counts.counts[:, :, :3].sum(1).argmax(1)
        carrier_counts = (
            genotype_counts.called
            - np.take_along_axis(genotype_counts.counts, mode[:, None, None], 2)[:, :, 0]
        )
        return self.sum_carriers(carrier_counts)

    def sum_carriers(self, carrier_counts: Counts) -> Carriers:
        """Sum `carrier_counts` (variants, groups) over each category of groups."""
        return Carriers(
            carrier_counts.sum(1),
            *(carrier_counts[:, mask].sum(1) for mask in (self.lowest, self.highest, ~self.cases)),
        )
