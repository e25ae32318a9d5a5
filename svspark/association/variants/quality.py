"""Allele counts and variant filters, on a trait's analysed samples."""

import numpy as np

from svspark.arrays import Array, Mask
from svspark.association.variants import hardy_weinberg
from svspark.association.variants.groups import Groups
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.options.association import FilterOptions
from svspark.results.columns import Columns, Status

_MIN_DISCLOSED_MAC = 10  # at least five carriers
_COLUMNS_BY_STATUS = "af_cases", "af_controls", "hwe_p"  # hwe_p is computed in the controls


def is_polymorphic(pooled: GenotypeCounts) -> Mask:
    """Return the mask of variants whose genotypes in the counts `pooled` are not all equal."""
    return pooled.squares * pooled.called - pooled.total**2 > 1e-13 * pooled.squares * pooled.called


def compute_variant_statistics(
    tally: GenotypeCounts, groups: Groups, fractional: Mask
) -> dict[str, np.ndarray]:
    """Return the descriptive columns of variants, from their genotype counts in each of `groups`.

    `fractional` marks the variants with dosages, which get an `info`. A haploid sample is coded 0 or 2, but
    counts as one allele.
    """
    ploidy = np.where(groups.haploid, 1.0, 2.0)
    pooled = tally.pooled()
    alt = tally.total * ploidy / 2
    alleles = tally.called * ploidy

    def compute_frequency(group_mask: Mask | slice) -> Array:
        return alt[:, group_mask].sum(1) / alleles[:, group_mask].sum(1)

    with np.errstate(all="ignore"):
        af = compute_frequency(slice(None))
        expected_squares = af * (1 - af) * (tally.called @ (4 / ploidy))
        info = pooled.sum_squares / expected_squares
        return {
            "n": pooled.called,
            "af": af,
            "mac": np.minimum(alt.sum(1), (alleles - alt).sum(1)),
            "call_rate": pooled.called / pooled.counts.sum(1),
            "hwe_p": hardy_weinberg.compute_exact_p(tally.pooled(~groups.cases & ~groups.haploid).counts),
            "info": np.where(fractional, info, np.nan),
            "af_cases": compute_frequency(groups.cases),
            "af_controls": compute_frequency(~groups.cases)
            if groups.cases.any()
            else np.full(len(af), np.nan),
        }


def withhold_rare_strata(columns: Columns, options: FilterOptions) -> Columns:
    """Return `columns` with NaN where an untested rare variant would show which carriers are cases."""
    status = columns["status"]
    # Under a recessive coding, `low_mac` also marks a common allele with few homozygotes.
    is_rare = (columns["mac"] < max(_MIN_DISCLOSED_MAC, options.min_mac)) | (status == Status.low_mac)
    is_withheld = (
        is_rare
        & (status < Status.separated)
        & ~(np.isnan(columns["af_cases"]) & np.isnan(columns["af_controls"]))
    )
    return columns | {name: np.where(is_withheld, np.nan, columns[name]) for name in _COLUMNS_BY_STATUS}


def _has_heterozygous_males(tally: GenotypeCounts, groups: Groups) -> Mask:
    """Return the mask of variants with more heterozygous male hard calls than errors explain."""
    males = tally.pooled(groups.hemizygous)
    homozygous = np.minimum(males.counts[:, 0], males.counts[:, 2])
    return males.codes[:, 1] >= np.maximum(5, homozygous / 4)


def apply_variant_filters(
    columns: dict[str, Array], tally: GenotypeCounts, groups: Groups, options: FilterOptions
) -> np.ndarray:
    """Return each variant's first failed filter of `options` as a Status, or `ok` for a variant to test."""
    failures = {
        Status.monomorphic: ~is_polymorphic(tally.pooled()),
        Status.low_call_rate: columns["call_rate"] < options.min_call_rate,
        Status.low_mac: columns["mac"] < options.min_mac - 1e-9,
        Status.low_maf: np.minimum(columns["af"], 1 - columns["af"]) < options.min_maf - 1e-12,
        Status.low_info: columns["info"] < options.min_info,
        Status.heterozygous_males: _has_heterozygous_males(tally, groups),
        Status.hwe: columns["hwe_p"] < options.min_hwe,
    }
    return np.select(list(failures.values()), [int(status) for status in failures], int(Status.ok))
