"""Products of a panel's standardized calls Z with one vector, made without unpacking the calls.

A missing call counts as the call nearest to the marker's mean, which halves the work of testing for it.
Arrays over the markers are arranged as (4, bytes), by each marker's slot in its byte of calls. A call is
masked but not shifted, so that of slot k is 4ᵏ times too large.
"""

import numpy as np

from svspark.arrays import Array
from svspark.genotypes.matrices import Calls
from svspark.jit import kernel
from svspark.population_structure.components import Floats
from svspark.population_structure.markers import Packed
from svspark.population_structure.panels import Panel

_TILE_BYTES = 1280  # of each sample's calls, whose coefficients or sums stay in the first-level cache
_SLOT_SCALES = 0.25 ** np.arange(4)


@kernel
def _fill_missing(row: Packed, fills: Packed, out: Packed) -> None:
    for j in range(len(row)):
        mask = np.uint8((row[j] & (row[j] >> 1) & 0x55) * 3)
        out[j] = row[j] & ~mask | fills[j] & mask


@kernel
def _sum_rows(calls: Packed, fills: Packed, coefficients: Floats) -> Array:
    sums = np.zeros(len(calls))
    filled = np.empty(_TILE_BYTES, np.uint8)
    for start in range(0, calls.shape[1], _TILE_BYTES):
        stop = start + _TILE_BYTES
        for sample in range(len(calls)):
            _fill_missing(calls[sample, start:stop], fills[start:stop], filled)
            total = np.float32(0)
            for slot in range(4):
                coefficient = coefficients[slot, start:stop]
                mask = np.int32(3 << 2 * slot)
                for j in range(len(coefficient)):
                    total += np.float32(np.int32(np.int32(filled[j]) & mask)) * coefficient[j]
            sums[sample] += total
    return sums


@kernel
def _sum_columns(calls: Packed, fills: Packed, values: Floats) -> Floats:
    sums = np.zeros((4, calls.shape[1]), np.float32)
    filled = np.empty(_TILE_BYTES, np.uint8)
    for start in range(0, calls.shape[1], _TILE_BYTES):
        stop = start + _TILE_BYTES
        for sample in range(len(calls)):
            _fill_missing(calls[sample, start:stop], fills[start:stop], filled)
            value = values[sample]
            for slot in range(4):
                total = sums[slot, start:stop]
                mask = np.int32(3 << 2 * slot)
                for j in range(len(total)):
                    total[j] += np.float32(np.int32(np.int32(filled[j]) & mask)) * value
    return sums


def _pack_fills(panel: Panel) -> Packed:
    return Calls.pack(np.rint(2 * panel.frequency).astype(np.uint8)[None]).data[0]


def sum_over_markers(panel: Panel, coefficients: Array) -> Array:
    """Return Z·coefficients."""
    mean, scale = panel.mean_and_scale
    padded = np.pad(scale * coefficients, (0, 4 * panel.calls.shape[1] - len(scale)))
    by_slot = (padded.reshape(-1, 4) * _SLOT_SCALES).T.astype(np.float32, order="C")
    return _sum_rows(panel.calls, _pack_fills(panel), by_slot) - mean @ (scale * coefficients)


def sum_over_samples(panel: Panel, values: Array) -> Array:
    """Return Z′·values."""
    mean, scale = panel.mean_and_scale
    by_slot = _sum_columns(panel.calls, _pack_fills(panel), values.astype(np.float32))
    return ((by_slot.T * _SLOT_SCALES).ravel()[: len(scale)] - mean * values.sum()) * scale
