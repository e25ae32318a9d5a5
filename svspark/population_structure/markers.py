"""Selects the markers for kinship and components: common, well called, autosomal and in low LD."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from svspark.arrays import Array, Mask
from svspark.genotypes.kernels.hard_calls import count_classes, mask_of
from svspark.genotypes.matrices import (
    BYTE_CODES,
    DOSAGE_UNIT,
    MISSING_CALL,
    MISSING_DOSAGE,
    Calls,
    Dosages,
    Genotypes,
)
from svspark.genotypes.source import VariantBlock
from svspark.jit import kernel

MAX_MARKERS = 20_480
MIN_MARKERS = 400  # with fewer, even siblings cannot be detected
NOT_AUTOSOMES = ("X", "XY", "Y", "MT")
_MIN_MAF = 0.05
_MIN_CALL_RATE = 0.9
_LD_BYTES = 256  # per variant; LD is measured in four samples per byte
_MAX_R2 = 0.1  # with each of the last _PRUNING_WINDOW retained markers
_PRUNING_WINDOW = 128
_GENOTYPES_PER_BATCH = 1 << 23
UNPACKED = np.array([0, 1, 2, np.nan], np.float32)[BYTE_CODES]

Packed = NDArray[np.uint8]


@dataclass(frozen=True)
class Frequencies:
    """Each variant's genotype counts over all samples. A dosage counts as the nearest call."""

    counts: NDArray[np.int64]  # (variants, 4)

    @classmethod
    def of(cls, calls: Calls) -> Frequencies:
        return cls(count_classes(calls, mask_of(np.ones(calls.n_samples, bool))[None])[:, 0])

    @property
    def called(self) -> NDArray[np.int64]:
        return self.counts[:, :MISSING_CALL].sum(1).clip(1)

    @property
    def alt(self) -> Array:
        return (self.counts[:, 1] / 2 + self.counts[:, 2]) / self.called

    def is_common(self, min_maf: float = _MIN_MAF) -> Mask:
        """Mask the variants with a MAF of at least `min_maf` and a call rate of at least _MIN_CALL_RATE."""
        is_called = self.called >= _MIN_CALL_RATE * self.counts.sum(1)
        return is_called & (np.minimum(self.alt, 1 - self.alt) >= min_maf)

    def is_sound(self, min_maf: float = _MIN_MAF) -> Mask:
        """Mask the variants that pass `is_common(min_maf)` and have no heterozygote excess.

        Population structure only reduces heterozygosity, so an excess is a calling or imputation error.
        """
        expected = 2 * self.alt * (1 - self.alt) * self.called
        return self.is_common(min_maf) & (self.counts[:, 1] < 1.15 * expected + 3 * np.sqrt(expected))


def nearest_calls(genotypes: Genotypes) -> Calls:
    """Round the dosages of `genotypes` to hard calls."""
    if isinstance(genotypes, Calls):
        return genotypes
    nearest = np.rint(np.arange(MISSING_DOSAGE + 1) / DOSAGE_UNIT).astype(np.uint8)
    nearest[MISSING_DOSAGE] = MISSING_CALL
    batch_size = max(_GENOTYPES_PER_BATCH // genotypes.n_samples, 1)
    batches = (
        genotypes.take(slice(start, start + batch_size)) for start in range(0, len(genotypes), batch_size)
    )
    rounded = [Calls.pack(nearest[batch.units()]).data for batch in batches]
    return Calls(np.concatenate([genotypes.calls.data[:0], *rounded]), genotypes.n_samples)


def as_calls(block: VariantBlock) -> tuple[pa.Table, Calls]:
    """Return the variants and hard calls of `block`, without rare dosage variants: rounding is slow."""
    if (fractional := block.genotypes.fractional).any():
        counts = Frequencies.of(Dosages.from_genotypes(block.genotypes).calls).counts
        block = block.filter(~fractional | (counts[:, [0, 2]].max(1) < 0.98 * block.genotypes.n_samples))
    return block.variants, nearest_calls(block.genotypes)


def select_evenly(items: NDArray[np.intp], max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` evenly spaced elements of `items`."""
    return items if len(items) <= max_count else items[np.arange(max_count) * len(items) // max_count]


def sample_ld_calls(calls: Calls) -> Packed:
    """Return `calls` for evenly spaced samples. A last byte that holds padding is excluded."""
    return calls.data.take(select_evenly(np.arange(calls.n_samples // 4), _LD_BYTES), 1)


@kernel
def _prune_greedily(is_linked: Mask, retained_count: int) -> Mask:
    """Retain the first `retained_count` markers, and each later one not linked to a retained marker."""
    retained = np.arange(len(is_linked)) < retained_count
    for i in range(retained_count, len(is_linked)):
        retained[i] = not (is_linked[i, :i] & retained[:i]).any()
    return retained


def prune_by_ld(ld_calls: Packed) -> NDArray[np.intp]:
    """Return the indices of the rows of `ld_calls` that remain after windowed LD pruning."""
    if not ld_calls.size:
        return np.zeros(0, np.intp)
    distinct_rows = np.sort(np.unique(ld_calls.view(f"V{ld_calls.shape[1]}").ravel(), return_index=True)[1])
    retained: list[int] = []
    for start in range(0, len(distinct_rows), _PRUNING_WINDOW):
        rows = np.r_[retained[-_PRUNING_WINDOW:], distinct_rows[start : start + _PRUNING_WINDOW]].astype(
            np.intp
        )
        values = UNPACKED[ld_calls[rows]].reshape(len(rows), -1)
        retained_count = min(len(retained), _PRUNING_WINDOW)
        is_called = ~np.isnan(values)
        values = np.nan_to_num(values)
        values -= is_called * (values.sum(1) / is_called.sum(1).clip(1)).astype(np.float32)[:, None]
        values /= np.linalg.norm(values, axis=1, keepdims=True) + np.float32(1e-9)
        is_linked = (values @ values.T) ** 2 > _MAX_R2 + 10 / values.shape[1]  # the null expectation is 1 / n
        retained += rows[retained_count:][
            _prune_greedily(is_linked, retained_count)[retained_count:]
        ].tolist()
    return np.array(retained, np.intp)


def select_candidates(calls: Calls, is_sound: Mask, max_count: int) -> NDArray[np.intp]:
    """Return the indices of at most `max_count` LD-pruned variants of `calls` in the mask `is_sound`."""
    rows = select_evenly(np.flatnonzero(is_sound), 8 * max_count)
    return select_evenly(rows[prune_by_ld(sample_ld_calls(calls.take(rows)))], max_count)
