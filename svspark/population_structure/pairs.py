"""Pairs of related samples, and the selection of a large unrelated subset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from svspark.arrays import Array, Batch, Mask
from svspark.jit import kernel

DEGREES = ("duplicate", "first", "second", "third")
MIN_KINSHIP = 2**-4.5  # 0.0442, halfway from the third degree to the fourth
MAX_PAIRS = 5_000_000
_MAX_SQUARED_RELATIONSHIPS = 2.5  # summed over a typical sample's relatives; ten siblings give as much


@dataclass
class Pairs(Batch):
    first: NDArray[np.integer]
    second: NDArray[np.integer]
    kinship: NDArray[np.floating]

    def __len__(self) -> int:
        return len(self.kinship)

    @classmethod
    def join(cls, parts: Sequence[Pairs] = ()) -> Pairs:
        """Concatenate `parts`. With none, return an empty set of pairs."""
        empty_columns = np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32)
        return cls(*map(np.concatenate, zip(empty_columns, *(vars(part).values() for part in parts))))

    @property
    def keys(self) -> NDArray[np.int64]:
        """Return one integer for each pair, whichever of its two samples comes first."""
        low, high = np.sort([self.first, self.second], 0).astype(np.int64)
        return low << 32 | high

    def distinct(self) -> Pairs:
        """Return the first occurrence of each pair, sorted by sample index, without self-pairs."""
        keys, rows = np.unique(self.keys, return_index=True)
        low, high = np.divmod(keys, 1 << 32)
        return Pairs(low, high, self.kinship[rows])[low < high]

    def shifted(self, first: int, second: int) -> Pairs:
        """Return the pairs with the offsets `first` and `second` added to their sample indices."""
        return Pairs(self.first + first, self.second + second, self.kinship)

    def closest(self, count: int) -> Pairs:
        """Return the `count` pairs of highest kinship, in their original order."""
        return self if len(self) <= count else self[np.sort(np.argpartition(-self.kinship, count)[:count])]

    @property
    def degree(self) -> NDArray[np.intp]:
        """Return each pair's index in DEGREES."""
        return np.digitize(self.kinship, 2.0 ** -np.array([1.5, 2.5, 3.5]))

    def by_degree(self) -> dict[str, int]:
        return dict(zip(DEGREES, np.bincount(self.degree, minlength=len(DEGREES)).tolist()))

    def relationship(self, sample_count: int) -> sparse.csr_array:
        """Return twice the kinship, as a symmetric matrix of order `sample_count` with a zero diagonal."""
        coordinates = self.first.astype(np.int32), self.second.astype(np.int32)
        upper = sparse.coo_array(
            (2 * self.kinship.clip(0, 0.5).astype(np.float32), coordinates), (sample_count, sample_count)
        )
        return (upper + upper.T).tocsr()


def is_heavily_related(relationship: sparse.csr_array) -> bool:
    return bool(np.sum(relationship.data**2) > _MAX_SQUARED_RELATIONSHIPS * relationship.shape[0])


@kernel
def _select_independent_set(
    order: NDArray[np.intp], starts: NDArray[np.int32], relatives: NDArray[np.int32]
) -> Mask:
    is_selected = np.zeros(len(order), np.bool_)
    for sample in order:
        is_selected[sample] = not is_selected[relatives[starts[sample] : starts[sample + 1]]].any()
    return is_selected


def unrelated(relationship: sparse.csr_array, call_rate: Array) -> Mask:
    """Greedily select samples with no pair in `relationship`: fewest relatives, then highest `call_rate`."""
    order = np.lexsort((-call_rate, np.diff(relationship.indptr)))
    return _select_independent_set(order, relationship.indptr, relationship.indices)
