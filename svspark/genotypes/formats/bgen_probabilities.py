"""Converts the probability block of a BGEN variant (layout 2) to ALT dosages."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.genotypes.formats.ploidy import get_allele_counts
from svspark.genotypes.matrices import DOSAGE_UNIT, MISSING_DOSAGE, Genotypes, from_units, quantize_dosages

_MISSING_BIT = 0x80
_HEADER = struct.Struct("<IHBB")  # samples, alleles, lowest and highest ploidy


@dataclass(frozen=True)
class Probabilities:
    """One variant's probability block. Each sample has all its probabilities but the last, of `bits` bits."""

    n_alleles: int
    min_ploidy: int
    max_ploidy: int
    flags: NDArray[np.uint8]  # by sample: the ploidy, and _MISSING_BIT
    phased: bool
    bits: int
    packed: NDArray[np.uint8]

    @classmethod
    def parse(cls, block: NDArray[np.uint8], n_samples: int, n_alleles: int) -> Probabilities:
        """Parse a decompressed `block`; raise ValueError unless it has `n_samples` and `n_alleles`."""
        end = _HEADER.size + n_samples
        if len(block) < end + 2:
            raise ValueError("a variant's probabilities are cut short")
        *shape, min_ploidy, max_ploidy = _HEADER.unpack_from(block.data)
        phased, bits = block[end : end + 2].tolist()
        if shape != [n_samples, n_alleles] or not 1 <= bits <= 32:
            raise ValueError("a variant's probabilities do not fit its header")
        return cls(
            n_alleles, min_ploidy, max_ploidy, block[_HEADER.size : end], bool(phased), bits, block[end + 2 :]
        )

    def get_called_ploidy(self) -> NDArray[np.uint8]:
        """Return each sample's ploidy, or 0 where it is missing."""
        return np.where(self.flags < _MISSING_BIT, self.flags, 0)

    def compute_dosages(self, alleles: list[int]) -> list[Genotypes]:
        """Return one row of genotypes for each index in `alleles`. Haploid dosages are doubled."""
        if self.n_alleles == 2 and self.min_ploidy >= 1:
            return [self._compute_biallelic_dosages(allele) for allele in alleles]
        expected = self._compute_general_dosages()
        return [quantize_dosages(expected[None, :, allele]) for allele in alleles]

    def _unpack_integers(self, count: int) -> NDArray[np.unsignedinteger]:
        """Unpack the block's `count` stored probabilities, as integers from 0 to 2 ** bits - 1."""
        if len(self.packed) != -(-count * self.bits // 8):
            raise ValueError("a variant has too few or too many probabilities")
        if self.bits in (8, 16, 32):
            return self.packed.view(f"<u{self.bits // 8}")
        # Each value lies within the eight bytes that start at its first byte.
        padded = np.append(self.packed, np.zeros(8, np.uint8))
        words = np.ndarray(len(self.packed) + 1, "<u8", padded, strides=(1,))
        starts = np.arange(count, dtype=np.uint64) * np.uint64(self.bits)
        return (words[starts >> np.uint64(3)] >> (starts & np.uint64(7))) & np.uint64(2**self.bits - 1)

    def _compute_biallelic_dosages(self, allele: int) -> Genotypes:
        """Return the dosages of `allele` of a biallelic variant, in integer arithmetic for speed."""
        max_integer = 2**self.bits - 1
        n_samples = len(self.flags)
        dtype: Any = np.uint16 if self.bits <= 8 else np.uint32 if self.bits <= 16 else np.uint64
        if self.min_ploidy == 2:
            stored = self._unpack_integers(2 * n_samples)
            first = stored[0::2].astype(dtype)
            second = stored[1::2].astype(dtype)
        else:
            ploidy = self.flags & np.uint8(3)
            ends = np.cumsum(ploidy, dtype=np.intp)
            stored = self._unpack_integers(int(ends[-1]))
            first = stored.take(ends - ploidy).astype(dtype)
            second = stored.take(ends - 1).astype(dtype)
            if not self.phased:
                second *= ploidy == 2
        # Copies of the first allele: P(A) + P(A) over haplotypes, or 2 P(AA) + P(AB).
        copies = first + second if self.phased else first + first + second
        if copies.max() > 2 * max_integer:
            raise ValueError("a sample's probabilities sum to more than 1")
        if allele == 1:
            copies = dtype(2 * max_integer) - copies
        if DOSAGE_UNIT % max_integer == 0:
            dosages = copies * dtype(DOSAGE_UNIT // max_integer)
        else:
            dosages = np.rint(copies * (DOSAGE_UNIT / max_integer)).astype(np.uint16)
        dosages |= (self.flags >= _MISSING_BIT) * np.uint16(MISSING_DOSAGE)
        return from_units(dosages[None])

    def _compute_general_dosages(self) -> NDArray[np.float64]:
        """Return (samples, alleles) dosages for any allele count and ploidy, with NaN where missing."""
        ploidy = self.flags & np.uint8(3)
        allele_count = self.n_alleles
        widths = np.array(
            [
                0,
                allele_count - 1,
                2 * (allele_count - 1) if self.phased else allele_count * (allele_count + 1) // 2 - 1,
                0,
            ]
        )
        ends = np.cumsum(widths[ploidy])
        stored = self._unpack_integers(int(ends[-1])) / (2**self.bits - 1)
        expected = np.full((len(ploidy), allele_count), np.nan)
        for copies in (1, 2):
            if not len(rows := np.flatnonzero(self.flags == copies)):
                continue
            groups = copies if self.phased else 1
            leading = stored[ends[rows, None] + np.arange(-widths[copies], 0)].reshape(len(rows), groups, -1)
            last = 1 - leading.sum(axis=2, keepdims=True)
            if last.min() < -1e-9:
                raise ValueError("a sample's probabilities sum to more than 1")
            full = np.concatenate([leading, last.clip(0)], axis=2).mean(axis=1)
            expected[rows] = full @ get_allele_counts(allele_count, copies // groups)
        return expected
