"""The variance of a score when the genotypes vary more in some outcome groups than in others.

The model conditions on the genotypes and predicts the variance Σ g̃²w. If dosages were imputed better in
cases, or a set's calls are missing in them, the variance is closer to Σ g̃²s², where s is a sample's observed
score. The observed information differs from the expected for the same reason.
"""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array, Batch, Mask
from svspark.association.variants.groups import Groups
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.inference.null import NullFit
from svspark.pvalues import log_p_to_z, z_to_log_p

_HALF_WEIGHT_SE = 0.2  # the standard error of a log factor that halves its weight
# The distance of dosages from hard calls, over their variance, that halves the weight.
_HALF_WEIGHT_DISTANCE = 0.01


@dataclass
class Dispersion(Batch):
    """Each variant's correction factors for the variance of its score and for its information."""

    variance: Array  # the score's variance, over the expected information
    curvature: Array  # the observed information, over the expected
    noise: Array  # the sampling variance of log `variance`

    def correct_log_p(self, log_p: Array, factor: Array) -> Array:
        """Return `log_p` after dividing its χ² by `factor`, with a t tail for the factor's `noise`."""
        chi_square = log_p_to_z(log_p) ** 2 / factor
        df = 2 / (self.noise + 1e-12)
        return np.where(factor == 1, log_p, z_to_log_p(np.sqrt(df * np.log1p(chi_square / df))))


def compute_score_fractions(null: NullFit, groups: Groups) -> Array:
    """Return (3, groups): the fraction of each row of `null.sample_scores` in each of `groups`."""
    sums = np.array([np.bincount(groups.samples.group, row, len(groups.cases)) for row in null.sample_scores])
    return sums / sums.sum(1, keepdims=True)


def estimate_dosage_dispersion(
    genotype_counts: GenotypeCounts, groups: Groups, score_fractions: Array, is_fractional: Mask
) -> Dispersion:
    """Estimate each variant's dispersion from the differences in imputation info between `groups`.

    Info does not depend on a variant's effect on the groups' frequencies. `genotype_counts` is by variant and
    group, and `score_fractions` is from `compute_score_fractions`. Only variants that are `is_fractional` get
    factors other than 1.
    """
    with np.errstate(all="ignore"):
        frequency = genotype_counts.total / genotype_counts.called / 2
        max_variance = frequency * (1 - frequency) * np.where(groups.haploid, 4, 2)
        info = (genotype_counts.squares / genotype_counts.called - 4 * frequency**2) / max_variance
        overall_info = np.nansum(
            info * genotype_counts.called, 1, keepdims=True
        ) / genotype_counts.called.sum(1, keepdims=True)
        # The relative variance of a group's info: from its heterozygosity, and from its carriers' dosages.
        info_variance = (1 + (1 / overall_info - 1).clip(0) / max_variance) / (genotype_counts.called - 1)
        is_usable = np.isfinite(info) & np.isfinite(info_variance) & (info > 0)
        info = np.where(is_usable, info, overall_info)
        info_variance = np.where(is_usable, info_variance, 1)
        log_factors = np.log(score_fractions[:2] @ info.T / (info @ score_fractions[2]))
        # Dosages that are nearly integers were not imputed, and need no correction.
        hard_call_sums = genotype_counts.counts[..., 1:3] @ np.array([[1.0, 1], [2, 4]])
        call_distance = (
            np.abs(genotype_counts.total - hard_call_sums[..., 0])
            + np.abs(genotype_counts.squares - hard_call_sums[..., 1])
        ) / genotype_counts.called
        call_distance = np.where(is_usable, call_distance / max_variance, 0).max(1)
    variance = info_variance @ (score_fractions[0] - score_fractions[2]) ** 2
    weight = (
        is_fractional
        * call_distance**4
        / (call_distance**4 + _HALF_WEIGHT_DISTANCE**4)
        / (1 + (variance / _HALF_WEIGHT_SE**2) ** 2)
    )
    factors = np.exp(weight * np.nan_to_num(log_factors))
    return Dispersion(factors[0], factors[1], weight**2 * variance)
