"""The rare variants of a block, as set tests need them: minor alleles in sparse rows, and single tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from svspark.arrays import Array, Mask
from svspark.association.analysis import Analysis
from svspark.association.sets.missing_calls import MissingCalls
from svspark.association.variants import quality
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Groups
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.genotypes.matrices import Genotypes
from svspark.pvalues import log_p_to_z
from svspark.results.columns import Columns, Status

COLLAPSED_MAC = 10  # variants with at most this many minor alleles are tested together, as one


def compute_deviates(effects: AssociationResults) -> Array:
    """Return the signed normal deviate of each headline p-value, or NaN where there is none."""
    return log_p_to_z(effects.log_p) * np.where(effects.beta < 0, -1, 1)


def find_passing_variants(
    analysis: Analysis, groups: Groups, genotypes: Genotypes, counts: GenotypeCounts
) -> tuple[Columns, Mask]:
    """Return the variants' statistics, with `maf`, and which pass the filters other than --min-mac."""
    columns = quality.compute_variant_statistics(counts, groups, genotypes.fractional)
    status = quality.apply_variant_filters(columns, counts, groups, replace(analysis.filters, min_mac=0))
    return columns | {"maf": np.minimum(columns["af"], 1 - columns["af"])}, status == Status.ok


@dataclass(frozen=True)
class RareVariants:
    rows: np.ndarray  # their indices in the genotypes that they came from
    maf: Array
    mac: Array
    z: Array  # of the minor allele, for those that are not collapsed
    alleles: sparse.csr_array  # (variants, analysed samples): minor allele counts of the called
    missing: MissingCalls

    @classmethod
    def from_genotypes(
        cls, analysis: Analysis, groups: Groups, genotypes: Genotypes, max_maf: float
    ) -> RareVariants:
        """Keep the variants that pass the filters and have a MAF of at most `max_maf`."""
        tally = groups.samples.tally(genotypes)
        columns, is_passing = find_passing_variants(analysis, groups, genotypes, tally)
        rows = np.flatnonzero(is_passing & (columns["maf"] <= max_maf))
        predictors = CentredGenotypes.of(genotypes, groups.samples, tally)[rows]
        mac = columns["mac"][rows]
        direction = np.where(columns["af"][rows] > 0.5, -1, 1)

        z = np.full(len(rows), np.nan)
        is_uncollapsed = mac > COLLAPSED_MAC
        if is_uncollapsed.any():
            effects = analysis.tester.test(
                predictors[is_uncollapsed], groups.count_carriers(tally[rows[is_uncollapsed]]), firth=False
            )
            z[is_uncollapsed] = compute_deviates(effects) * direction[is_uncollapsed]

        carriers = predictors.carriers()[0]
        major = np.repeat(1 - direction - predictors.mean, np.diff(carriers.offsets))
        counts = np.abs(carriers.genotype - major).astype(np.float32)
        alleles = sparse.csr_array(
            (counts, carriers.samples.astype(np.int32), carriers.offsets.astype(np.int32)),
            (len(rows), analysis.null.n_samples),
        )
        return cls(
            rows,
            columns["maf"][rows],
            mac,
            z,
            alleles,
            MissingCalls.from_genotypes(analysis, predictors, alleles),
        )

    @classmethod
    def concatenate_parts(cls, parts: Sequence[RareVariants]) -> RareVariants:
        *arrays, alleles, missing = zip(*(vars(part).values() for part in parts))
        rows, maf, mac, z = map(np.concatenate, arrays)
        return cls(rows, maf, mac, z, sparse.vstack(alleles, "csr"), MissingCalls.concatenate_parts(missing))
