"""r² from maximum-likelihood haplotype frequencies, which is what PLINK 1.9's --clump uses."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from svspark.arrays import Array, Mask
from svspark.genotypes.kernels import hard_calls
from svspark.genotypes.matrices import Calls


def haplotype_r2(tables: Array) -> Array:
    """Return r² from (pairs, 3, 3) genotype counts, or 0 where either variant is constant.

    Only the h double heterozygotes have an unknown phase. If x of them carry REF-REF and ALT-ALT, the
    likelihood is stationary where x (b + h − x)(c + h − x) = (h − x)(a + x)(d + x), a cubic.
    """
    copies = np.array([[2.0, 1, 0], [0, 1, 2]])  # of REF and of ALT, in each call
    h = tables[:, 1, 1]
    a, b, c, d = ((copies @ tables @ copies.T - h[:, None, None]) / 2).reshape(-1, 4).T
    companion = np.zeros((len(h), 3, 3))
    companion[:, 1, 0] = companion[:, 2, 1] = 1
    companion[:, 0, 0] = (b + c + 3 * h - a - d) / 2
    companion[:, 0, 1] = ((a + d) * h - a * d - (b + h) * (c + h)) / 2
    companion[:, 0, 2] = a * d * h / 2
    x = np.clip(np.linalg.eigvals(companion).real.T, 0, h)
    cis, trans = (a + x, d + x), (b + h - x, c + h - x)
    likelihood = sum(map(xlogy, (a, d, b, c, h), (*cis, *trans, cis[0] * cis[1] + trans[0] * trans[1])))
    x = np.take_along_axis(x, np.argmax(likelihood, 0)[None], 0)[0]
    spread = (a + b + h) * (c + d + h) * (a + c + h) * (b + d + h)
    return ((a + x) * (d + x) - (b + h - x) * (c + h - x)) ** 2 / np.where(spread > 0, spread, np.inf)


@dataclass(frozen=True)
class Linkage:
    """LD among a trait's analysed samples."""

    males: hard_calls.Words
    others: hard_calls.Words

    @classmethod
    def of(cls, rows: NDArray[np.intp], is_male: Mask, n_genotyped: int) -> Linkage:
        member = np.zeros((2, n_genotyped), bool)
        member[np.where(is_male, 0, 1), rows] = True
        return cls(*map(hard_calls.mask_of, member))

    def r2(self, lead: Calls, pieces: Iterable[Calls], chrom: str) -> Array:
        """Return r² with each variant of the pieces in turn."""
        codes = lead.codes()[0]
        classes = np.array([hard_calls.mask_of(codes == call) for call in range(3)])
        return np.concatenate([haplotype_r2(self._tables(classes, others, chrom)) for others in pieces])

    def _tables(self, classes: hard_calls.Words, others: Calls, chrom: str) -> Array:
        def among(samples: hard_calls.Words) -> Array:
            return hard_calls.count_classes(others, classes & samples)[:, :, :3].astype(float)

        if chrom not in ("X", "Y") or not self.males.any():
            return among(self.males | self.others)
        haploid = among(self.males) / 2  # one haplotype each
        haploid[:, 1] = haploid[:, :, 1] = 0
        return haploid + among(self.others) if chrom == "X" else haploid
