"""Each sample's call rate, heterozygosity, and sex inferred from the X chromosome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Mask
from svspark.genotypes.matrices import BYTE_CODES, MISSING_CALL, Calls
from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX
from svspark.jit import kernel
from svspark.population_structure.markers import Frequencies

_MIN_X_CALLS = 30  # common variants called
_MALE_MIN_X_INBREEDING = 0.8
_FEMALE_MAX_X_INBREEDING = 0.6
# Maps a byte of four calls to eight bytes: four heterozygous flags, then four missing flags.
_FLAGS = np.hstack([BYTE_CODES == 1, BYTE_CODES == MISSING_CALL]).astype(np.uint8).view(np.uint64).ravel()


@kernel
def _add_flags(
    data: NDArray[np.uint8], rows: NDArray[np.intp], flags: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    total = np.zeros(data.shape[1], np.uint64)
    for row in rows:
        for j in range(len(total)):
            total[j] += flags[data[row, j]]
    return total


def _count_calls(calls: Calls, is_included: Mask) -> NDArray[np.int32]:
    """Return (2, samples): the heterozygous and missing call counts over the variants in `is_included`."""
    rows = np.flatnonzero(is_included)
    total = np.zeros((calls.data.shape[1], 2, 4), np.int32)
    for start in range(0, len(rows), 255):  # the maximum of a uint8 counter
        total += _add_flags(calls.data, rows[start : start + 255], _FLAGS).view(np.uint8).reshape(total.shape)
    return total.transpose(1, 0, 2).reshape(2, -1)[:, : calls.n_samples]


@dataclass
class SampleCounts:
    """Counts in three rows: common autosomal variants, other autosomal variants, and common X variants."""

    people: NDArray[np.int32]  # (3, 2, samples): heterozygous and missing call counts
    variants: np.ndarray  # (3, 2): variant count, and expected heterozygous calls of a diploid sample

    @classmethod
    def zeros(cls, sample_count: int) -> SampleCounts:
        return cls(np.zeros((3, 2, sample_count), np.int32), np.zeros((3, 2)))

    def add(self, calls: Calls, frequencies: Frequencies, is_autosomal: Mask, is_x: Mask) -> None:
        """Add the counts of `calls` at the variants in the masks `is_autosomal` and `is_x`."""
        is_common = frequencies.is_common()
        expected = 2 * frequencies.alt * (1 - frequencies.alt)
        for row, is_included in enumerate(
            [is_autosomal & is_common, is_autosomal & ~is_common, is_x & is_common]
        ):
            self.people[row] += _count_calls(calls, is_included)
            self.variants[row] += is_included.sum(), expected[is_included].sum()

    def table(self, stated_sex: NDArray[np.int8]) -> pd.DataFrame:
        """Return the sample checks, which compare the inferred sex with `stated_sex`."""
        heterozygous = self.people[:, 0]
        called = self.variants[:, :1] - self.people[:, 1]
        with np.errstate(all="ignore"):
            heterozygosity = heterozygous / called
            call_rate = called[:2].sum(0) / self.variants[:2, 0].sum()
            inbreeding = 1 - heterozygosity[2] * self.variants[2, 0] / self.variants[2, 1]
        inbreeding[called[2] < _MIN_X_CALLS] = np.nan
        sex = np.select(
            [inbreeding > _MALE_MIN_X_INBREEDING, inbreeding < _FEMALE_MAX_X_INBREEDING],
            [MALE, FEMALE],
            UNKNOWN_SEX,
        )
        is_known = (sex != UNKNOWN_SEX) & (stated_sex != UNKNOWN_SEX)
        return pd.DataFrame(
            {
                "call_rate": call_rate.round(6),
                "heterozygosity": heterozygosity[0].round(6),
                "x_inbreeding": inbreeding.round(4),
                "sex": pd.Series(stated_sex, dtype="Int8").mask(stated_sex == UNKNOWN_SEX),
                "sex_from_x": pd.Series(sex, dtype="Int8").mask(sex == UNKNOWN_SEX),
                "sex_mismatch": pd.Series(1 * (sex != stated_sex), dtype="Int8").where(is_known),
            }
        )
