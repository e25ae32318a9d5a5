"""The in-memory genotype matrices, with one row per variant, that readers yield and kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.jit import kernel

MISSING_CALL = 3
LOW_BITS = np.uint64(0x5555555555555555)  # of each call in a word
BYTE_CODES = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3  # the four calls in each value of a byte
_UNPACKED = BYTE_CODES.astype(np.uint8).view("<u4").ravel()
MISSING_DOSAGE = 65535
DOSAGE_UNIT = 32640  # 255 * 128: whole calls, halves and 8-bit BGEN probabilities are all exact


def get_packed_width(n_samples: int) -> int:
    """Return the bytes in a row of calls. Rows are padded with zeros to whole 64-bit words."""
    return 8 * -(-n_samples // 32)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous read-only view of `array`. Arrow's buffers are such, so one kernel serves both."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Calls:
    """ALT counts 0, 1, 2 or MISSING_CALL, four samples a byte from the low bits up."""

    data: NDArray[np.uint8]  # (variants, packed width), C order
    n_samples: int

    @classmethod
    def pack(cls, codes: NDArray[np.integer]) -> Calls:
        """Pack a (variants, samples) matrix of 0 to 3."""
        padded = np.zeros((len(codes), 4 * get_packed_width(codes.shape[1])), np.uint8)
        padded[:, : codes.shape[1]] = codes
        # One multiplication gathers the low bits of a word's four bytes in its top byte.
        return cls(((padded.view("<u4") * np.uint32(0x01041040)) >> 24).astype(np.uint8), codes.shape[1])

    def __len__(self) -> int:
        return len(self.data)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def fractional(self) -> NDArray[np.bool_]:
        """Tell which variants hold dosages and not hard calls."""
        return np.zeros(len(self), bool)

    def take(self, variants: NDArray[np.intp] | NDArray[np.bool_] | slice) -> Calls:
        """Return the rows that the indices, mask or slice `variants` selects."""
        return Calls(self.data[variants], self.n_samples)

    def words(self) -> NDArray[np.uint64]:
        """Return the packed calls as a (variants, packed width / 8) array of 64-bit words."""
        return read_only(self.data).view(np.uint64)

    def codes(self) -> NDArray[np.uint8]:
        """Return the (variants, samples) matrix of 0 to 3."""
        return _UNPACKED.take(self.data).view(np.uint8)[:, : self.n_samples]

    def values(self) -> NDArray[np.float64]:
        """Return ALT counts, NaN where missing."""
        return np.array([0, 1, 2, np.nan]).take(self.codes())


_CALL_AS_UNITS = np.array([0, DOSAGE_UNIT, 2 * DOSAGE_UNIT, MISSING_DOSAGE], np.uint16)


@kernel
def _split_dosages(
    units: NDArray[np.uint16],
) -> tuple[NDArray[np.uint8], NDArray[np.uint16], NDArray[np.intp]]:
    """Split (variants, samples) dosage `units` into the codes, listed values and offsets of `Dosages`."""
    codes = np.empty(units.shape, np.uint8)
    listed = np.empty(units.size, np.uint16)
    offsets = np.zeros(len(units) + 1, np.intp)
    end = np.uint64(0)
    for v in range(len(units)):
        row = units[v]
        code = codes[v]
        fractional = False
        for i in range(len(row)):
            is_one = row[i] == DOSAGE_UNIT
            is_two = row[i] == 2 * DOSAGE_UNIT
            is_listed = (row[i] != 0) & (not is_one) & (not is_two)
            code[i] = is_one + 2 * is_two + MISSING_CALL * is_listed
            fractional |= is_listed & (row[i] != MISSING_DOSAGE)
        for i in range(len(row) if fractional else 0):
            listed[end] = row[i]  # unconditionally, since a branch would be mispredicted
            end += np.uint64(code[i] == MISSING_CALL)
        offsets[v + 1] = end
    return codes, listed[:end].copy(), offsets


@dataclass(frozen=True)
class Dosages:
    """ALT dosages, stored as calls plus a list of the values that are not integers, which are few.

    A variant's list has a value for each sample whose code is MISSING_CALL, in sample order: the dosage in
    units of 1 / DOSAGE_UNIT, or MISSING_DOSAGE. A variant of hard calls has an empty list.
    """

    calls: Calls
    listed: NDArray[np.uint16]
    offsets: NDArray[np.intp]  # variant v owns listed[offsets[v]:offsets[v + 1]]

    @classmethod
    def from_genotypes(cls, genotypes: Genotypes) -> Dosages:
        """Return `genotypes` as Dosages, without copying. Calls get empty lists."""
        if isinstance(genotypes, Dosages):
            return genotypes
        return cls(genotypes, np.zeros(0, np.uint16), np.zeros(len(genotypes) + 1, np.intp))

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def n_samples(self) -> int:
        return self.calls.n_samples

    @property
    def nbytes(self) -> int:
        return self.calls.nbytes + self.listed.nbytes

    @property
    def fractional(self) -> NDArray[np.bool_]:
        return np.diff(self.offsets) > 0

    def take(self, variants: NDArray[np.intp] | NDArray[np.bool_] | slice) -> Dosages:
        """Return the rows that the indices, mask or slice `variants` selects."""
        starts = self.offsets[:-1][variants]
        stops = self.offsets[1:][variants]
        if len(starts) and (starts[1:] == stops[:-1]).all():
            listed = self.listed[starts[0] : stops[-1]]
        else:
            listed = np.concatenate([self.listed[:0], *(self.listed[a:b] for a, b in zip(starts, stops))])
        return Dosages(self.calls.take(variants), listed, np.r_[0, np.cumsum(stops - starts)])

    def units(self) -> NDArray[np.uint16]:
        """Return the (variants, samples) matrix that `from_units` takes."""
        codes = self.calls.codes()
        units = _CALL_AS_UNITS.take(codes)
        units.ravel()[np.flatnonzero((codes == MISSING_CALL) & self.fractional[:, None])] = self.listed
        return units

    def values(self) -> NDArray[np.float64]:
        """Return ALT dosages, NaN where missing."""
        units = self.units()
        return np.where(units == MISSING_DOSAGE, np.nan, units / DOSAGE_UNIT)


Genotypes = Calls | Dosages


def from_units(units: NDArray[np.uint16]) -> Genotypes:
    """Pack (variants, samples) dosages times DOSAGE_UNIT, or MISSING_DOSAGE. Whole numbers become Calls."""
    codes, listed, offsets = _split_dosages(read_only(units))
    return Dosages(Calls.pack(codes), listed, offsets) if len(listed) else Calls.pack(codes)


def quantize_dosages(values: NDArray[np.floating]) -> Genotypes:
    """Pack (variants, samples) values between 0 and 2, NaN where missing."""
    return from_units(np.fmin(np.rint(values * DOSAGE_UNIT), MISSING_DOSAGE).astype(np.uint16))


def stack(parts: Sequence[Genotypes]) -> Genotypes:
    """Concatenate `parts` along the variant axis. The result is Calls if no part has a dosage."""
    if len(parts) == 1:
        return parts[0]
    dosage_parts = [Dosages.from_genotypes(part) for part in parts]
    calls = Calls(np.concatenate([part.calls.data for part in dosage_parts]), parts[0].n_samples)
    lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in dosage_parts)])
    listed = np.concatenate([part.listed for part in dosage_parts])
    return Dosages(calls, listed, np.cumsum(lengths)) if len(listed) else calls
