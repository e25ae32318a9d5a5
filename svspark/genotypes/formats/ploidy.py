"""Genotype order and sex inference, for the formats that record ploidy (VCF and BGEN)."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import PAR_IN_SOME_BUILD
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX
from svspark.io.files import cache_per_process

_PAR1_END = PAR_IN_SOME_BUILD[0][1]
_PAR2_START = PAR_IN_SOME_BUILD[1][0]
# X is haploid in males here, whatever the genome build.
_X_SPECIFIC = Selection(
    regions=[("X", 0, PAR_IN_SOME_BUILD[0][0] - 1), ("X", _PAR1_END + 1, _PAR2_START - 1)]
)
_VARIANTS_FOR_SEX = 100


@runtime_checkable
class RecordsPloidy(Protocol):
    def read_x_ploidies(self, selection: Selection) -> Iterator[NDArray[np.integer]]:
        """Yield each sample's ploidy, 0 where missing, at one selected variant after another."""


@cache_per_process(2)
def infer_sex_from_ploidy(file: RecordsPloidy, n_samples: int, human_codes: bool) -> NDArray[np.int8]:
    """Infer each sample's sex from X in `file`: male if mostly haploid, and female if mostly diploid.

    If no sample is haploid, the file may write all as diploid, so every sex is unknown.
    """
    haploid_excess = np.zeros(n_samples, np.int32)
    for ploidy in islice(file.read_x_ploidies(_X_SPECIFIC.with_human_codes(human_codes)), _VARIANTS_FOR_SEX):
        haploid_excess += (ploidy == 1).astype(np.int32) - (ploidy == 2)
    if not (haploid_excess > 0).any():
        return np.full(n_samples, UNKNOWN_SEX, np.int8)
    return np.select([haploid_excess > 0, haploid_excess < 0], [MALE, FEMALE], UNKNOWN_SEX).astype(np.int8)


@cache
def get_allele_counts(n_alleles: int, ploidy: int) -> NDArray[np.float64]:
    """Return the (genotypes, alleles) copies of each allele, in the genotype order of VCF and BGEN.

    `ploidy` is 1 or 2. A haploid genotype has two copies.
    """
    identity = np.eye(n_alleles)
    second, first = np.tril_indices(n_alleles)
    return 2 * identity if ploidy == 1 else identity[first] + identity[second]


def make_ploidy_error(context: str, ploidy: int) -> InputError:
    """Return the error for a sample of `ploidy` above 2 in the variant that `context` describes."""
    return InputError(
        f"{context} has a sample of ploidy {ploidy}, and svspark reads haploid and diploid genotypes. "
        "Leave the variant out with --exclude, or set such calls to missing."
    )
