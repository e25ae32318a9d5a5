"""Dominant and recessive codings of the ALT allele, and the MAX3 test over the three codings."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from svspark.arrays import Array
from svspark.genotypes.matrices import DOSAGE_UNIT, LOW_BITS, MISSING_DOSAGE, Calls, Dosages, Genotypes
from svspark.pvalues import log_p_to_z


def recode(genotypes: Genotypes, coding: str) -> Genotypes:
    """Return `genotypes` under `coding`: g if additive, min(g, 1) if dominant, max(g − 1, 0) if recessive."""
    if coding == "additive":
        return genotypes
    dosages = Dosages.from_genotypes(genotypes)
    words = dosages.calls.words()
    low_bits = words & LOW_BITS
    high_bits = (words >> np.uint64(1)) & LOW_BITS
    is_one = low_bits | high_bits if coding == "dominant" else high_bits
    calls = Calls((is_one | ((low_bits & high_bits) << np.uint64(1))).view(np.uint8), genotypes.n_samples)
    if isinstance(genotypes, Calls):
        return calls
    dominant = np.minimum(dosages.listed, DOSAGE_UNIT)
    fractional_values = dominant if coding == "dominant" else dosages.listed - dominant
    np.copyto(fractional_values, MISSING_DOSAGE, where=dosages.listed == MISSING_DOSAGE)
    return Dosages(calls, fractional_values, dosages.offsets)


def compute_max3_log_p(log_p: Array, sum_squares: Sequence[Array]) -> Array:
    """Return the log p-value of the most significant of the dominant, additive and recessive tests.

    `log_p` is (3, variants) in that order, with NaN for a test that was not made. `sum_squares` has the
    centred genotypes' sums of squares under each coding, which give the angles between the scores. The three
    scores lie in a plane, because the additive coding is the sum of the other two.
    """
    dominant, additive, recessive = sum_squares
    with np.errstate(all="ignore"):
        dominant_angle = np.arccos(
            ((additive + dominant - recessive) / np.sqrt(4 * additive * dominant)).clip(-1, 1)
        )
        recessive_angle = np.arccos(
            ((additive + recessive - dominant) / np.sqrt(4 * additive * recessive)).clip(-1, 1)
        )
    first_angle = np.where(np.isnan(log_p[0]), 0, dominant_angle)
    second_angle = np.where(np.isnan(log_p[2]), 0, recessive_angle)
    slopes = np.tan(np.array([first_angle, second_angle, np.pi - first_angle - second_angle]) / 2)
    min_log_p = np.fmin.reduce(log_p)
    t = log_p_to_z(min_log_p)
    with np.errstate(all="ignore"):
        exact_log_p = np.log(4 * special.owens_t(t, slopes).sum(0))
        # Where Owen's T underflows.
        asymptotic_log_p = min_log_p + np.log(special.erf(t * slopes / np.sqrt(2)).sum(0))
    return np.where(t < 30, exact_log_p, asymptotic_log_p).clip(min_log_p, 0)
