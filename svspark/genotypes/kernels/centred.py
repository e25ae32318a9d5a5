"""A block of genotypes as predictors: on one trait's samples, centred, and 0 where the call is missing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Indexer, Mask, Offsets
from svspark.genotypes.kernels import fractional_dosages, hard_calls, moments
from svspark.genotypes.kernels.counts import AnalysedSamples, GenotypeCounts
from svspark.genotypes.kernels.features import Indices, MomentRequest
from svspark.genotypes.kernels.rounding import suits_rounding
from svspark.genotypes.kernels.sharing import JointTables, SharedSums
from svspark.genotypes.kernels.uncalled import Uncalled
from svspark.genotypes.matrices import DOSAGE_UNIT, MISSING_CALL, Dosages, Genotypes

_CODES = np.arange(4)
_OFF_CENTRE = 1e-4  # of a genotype's variance: the most that centring at other samples' mean may add


class Members(NamedTuple):
    """Some samples of each variant, laid end to end."""

    samples: NDArray[np.integer]
    genotype: Array  # centred
    offsets: Offsets


@dataclass(frozen=True)
class Block:
    """What all selections from one block of variants share, so that selecting copies no calls."""

    genotypes: Genotypes
    samples: AnalysedSamples
    codes: hard_calls.Counts

    @cached_property
    def words(self) -> hard_calls.Words:
        return Dosages.from_genotypes(self.genotypes).calls.words()

    @cached_property
    def uncalled(self) -> Uncalled:
        """Return the missing calls of the variants that have no list of dosages, which would hold them."""
        return Uncalled(
            self.words, self.codes[:, MISSING_CALL] * ~self.genotypes.fractional, self.samples.mask
        )


@dataclass(frozen=True)
class CentredGenotypes:
    block: Block
    rows: Indices
    tally: GenotypeCounts  # pooled over the groups
    shared: SharedSums | None  # with other traits

    @classmethod
    def of(
        cls, genotypes: Genotypes, samples: AnalysedSamples, tally: GenotypeCounts | None = None,
        shared: SharedSums | None = None,
    ) -> CentredGenotypes:  # fmt: skip
        """`tally` spares counting the samples' groups again."""
        pooled = (tally or samples.tally(genotypes)).pooled()
        return cls(Block(genotypes, samples, pooled.codes), np.arange(len(genotypes)), pooled, shared)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, variants: Indexer) -> CentredGenotypes:
        if len(rows := self.rows[variants]) == len(self):  # picks are distinct and ascending
            return self
        return CentredGenotypes(self.block, rows, self.tally[variants], self.shared and self.shared[variants])

    @property
    def samples(self) -> AnalysedSamples:
        return self.block.samples

    @cached_property
    def genotypes(self) -> Genotypes:
        whole = self.block.genotypes
        return whole if len(self) == len(whole) else whole.take(self.rows)

    @cached_property
    def fractional(self) -> Mask:
        return self.block.genotypes.fractional[self.rows]

    def shared_among(self, tables: JointTables) -> SharedSums:
        """Return the sums, yet to be made, of tables whose joint samples these are."""
        with np.errstate(all="ignore"):  # a variant may have no call
            mean = self.mean

        def make(rows: Indices, joint: MomentRequest) -> Array:
            return self[rows].moments(joint, rough=True)

        return SharedSums(tables, make, mean, self._suits_rounding, np.arange(len(self)), len(self))

    @cached_property
    def _is_shared(self) -> Mask:
        """Tell where the joint samples' mean can serve as the centre. An intercept absorbs the difference."""
        assert self.shared is not None
        off = self.shared.mean - self.tally.total / self.tally.called
        return off**2 * self.tally.called <= _OFF_CENTRE * self.sum_squares

    @cached_property
    def mean(self) -> Array:
        own = self.tally.total / self.tally.called
        return np.where(self._is_shared, self.shared.mean, own) if self.shared else own

    @cached_property
    def mode(self) -> NDArray[np.intp]:
        return self.tally.counts[:, :3].argmax(1)

    @property
    def sum_squares(self) -> Array:
        return self.tally.sum_squares

    @cached_property
    def _suits_rounding(self) -> Mask:
        return suits_rounding(self.tally, self.samples.n_genotyped)

    @property
    def is_rounded(self) -> Mask:
        """Tell whose rough moments may come from rounded features."""
        return self._suits_rounding | self.shared.suits_rounding if self.shared else self._suits_rounding

    @property
    def n_missing(self) -> hard_calls.Counts:
        return self.tally.counts[:, MISSING_CALL]

    @property
    def n_carriers(self) -> hard_calls.Counts:
        return self.tally.called - self.tally.counts[:, :3].max(1)

    @cached_property
    def reach(self) -> Array:
        """Return about the largest centred genotype."""
        distances = np.abs(np.arange(3) - self.mean[:, None]) * (self.tally.counts[:, :3] > 0)
        return np.maximum(distances.max(1), 3 * np.sqrt(self.sum_squares / self.tally.called).clip(0, 1 / 6))

    @cached_property
    def dosages(self) -> Dosages:
        return Dosages.from_genotypes(self.genotypes)

    def moments(self, wanted: MomentRequest, rough: bool = False) -> Array:
        """Return the wanted sums of each variant, which another trait may have made already.

        `rough` ones use the request's leeway, for the variants that `is_rounded` names.
        """
        shared = self.shared if self.shared and self.shared.holds(wanted) else None
        if wanted.is_of_uncalled:
            return shared.get(wanted) if shared else moments.of_uncalled(self, wanted)
        is_rounded = self._suits_rounding & (rough and wanted.leeway is not None)
        if not shared:
            return moments.of_called(self, wanted, is_rounded)
        if (serves := self._is_shared & (rough | shared.is_exact)).all():
            return shared.get(wanted)
        sums = np.empty((len(self), len(wanted.columns)))
        sums[serves] = shared[serves].get(wanted)
        sums[~serves] = moments.of_called(self[~serves], wanted, is_rounded[~serves])
        return sums

    def called(self) -> Members:
        centred = self.genotypes.values().take(self.samples.rows, 1) - self.mean[:, None]
        missing = np.isnan(centred)
        entries = np.flatnonzero(~missing)
        starts = np.arange(len(self) + 1) * missing.shape[1]
        offsets = np.searchsorted(entries, starts)
        return Members(entries - np.repeat(starts[:-1], np.diff(offsets)), centred.take(entries), offsets)

    def missing(self) -> Members:
        """Return the samples without a call."""
        return self._members(missing=True)[0]

    def carriers(self) -> tuple[Members, Array]:
        """Return the called samples away from the commonest genotype, and the others' Σ|g − commonest|³."""
        return self._members(missing=False)

    def _members(self, missing: bool) -> tuple[Members, Array]:
        dosages, called = self.dosages, _CODES != MISSING_CALL
        # A variant with a list of dosages has its missing calls there.
        wanted = ~called & ~self.fractional[:, None] if missing else called & (self.mode[:, None] != _CODES)
        sizes = self.tally.codes * wanted
        samples = hard_calls.list_classes(dosages.calls, sizes, self.samples.mask, self.samples.rank)
        centred = np.repeat((_CODES - self.mean[:, None]) * called, sizes.ravel())
        offsets = np.r_[0, sizes.sum(1).cumsum()]
        if not len(dosages.listed):
            return Members(samples, centred, offsets), np.zeros(len(self))
        more, values, ends, cubes = fractional_dosages.select(dosages, self.samples.rank, self.mode, missing)
        variants = np.repeat(np.arange(len(self)), np.diff(ends))
        own, places = (values / DOSAGE_UNIT - self.mean[variants]) * (not missing), offsets[1:][variants]
        return Members(
            np.insert(samples, places, more), np.insert(centred, places, own), offsets + ends
        ), cubes
