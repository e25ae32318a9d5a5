"""Genotype counts within groups of samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Batch
from svspark.genotypes.kernels import fractional_dosages, hard_calls
from svspark.genotypes.matrices import MISSING_CALL, Dosages, Genotypes


@dataclass
class GenotypeCounts(Batch):
    """Each field is (variants, groups, ...), or has no group axis once pooled."""

    counts: hard_calls.Counts  # of genotypes 0, 1, 2 and missing; a dosage counts as the nearest
    codes: hard_calls.Counts  # of the packed calls, in which a listed dosage counts as missing
    total: Array  # Σg and Σg² over the called
    squares: Array

    def pooled(self, groups: NDArray[np.bool_] | slice = slice(None)) -> GenotypeCounts:
        return GenotypeCounts(*(field[:, groups].sum(1) for field in vars(self).values()))

    @property
    def called(self) -> hard_calls.Counts:
        return self.counts[..., :3].sum(-1)

    @property
    def sum_squares(self) -> Array:
        """Return the sum of the called genotypes' squared distances from their mean."""
        return self.squares - self.total**2 / self.called.clip(1)


@dataclass(frozen=True)
class AnalysedSamples:
    """Which genotyped samples a trait uses, and the group that each is counted in."""

    rows: NDArray[np.intp]
    n_genotyped: int
    group: NDArray[np.intp]

    def _among_genotyped(self, values: NDArray[Any], others: int) -> NDArray[Any]:
        spread = np.full(self.n_genotyped, others, values.dtype)
        spread[self.rows] = values
        return spread

    @cached_property
    def rank(self) -> NDArray[np.int32]:
        """Counts the analysed among the genotyped samples from 1, and is 0 for the others."""
        return self._among_genotyped(np.arange(1, len(self.rows) + 1, dtype=np.int32), 0)

    @cached_property
    def mask(self) -> hard_calls.Words:
        return hard_calls.mask_of(self.rank > 0)

    @cached_property
    def _groups(self) -> NDArray[np.int8]:
        return self._among_genotyped(self.group.astype(np.int8), -1)

    @cached_property
    def _masks(self) -> hard_calls.Words:
        return np.array([hard_calls.mask_of(self._groups == k) for k in range(self.group.max(initial=0) + 1)])

    def tally(self, genotypes: Genotypes) -> GenotypeCounts:
        codes = hard_calls.count_classes(Dosages.from_genotypes(genotypes).calls, self._masks)
        tally = GenotypeCounts(codes.copy(), codes, codes @ [0.0, 1, 2, 0], codes @ [0.0, 1, 4, 0])
        if isinstance(genotypes, Dosages):
            nearest, total, squares = fractional_dosages.tally(genotypes, self._groups, len(self._masks))
            tally.counts[..., :MISSING_CALL] += nearest
            tally.counts[..., MISSING_CALL] -= nearest.sum(-1)
            tally.total += total
            tally.squares += squares
        return tally
