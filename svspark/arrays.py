"""Array type aliases for all layers, and batches: records whose fields have one entry per variant."""

from dataclasses import fields
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Offsets = NDArray[np.intp]  # variant v has the entries offsets[v]:offsets[v + 1]
Indexer = NDArray[np.intp] | NDArray[np.bool_] | slice


class Batch:
    """Base class of dataclasses whose fields are arrays or batches. Indexing applies to every field."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getitem__(self, variants: Indexer) -> Self:
        return type(self)(*(getattr(self, field.name)[variants] for field in fields(self)))

    def __setitem__(self, variants: Indexer, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[variants] = getattr(other, field.name)


def split_by_cost(costs: NDArray[Any], budget: float) -> list[slice]:
    """Split items into consecutive slices whose `costs` each total about `budget`, to bound memory."""
    batch_numbers = (np.cumsum(costs) - costs) // budget
    edges = [*np.flatnonzero(np.diff(batch_numbers, prepend=-1)), len(costs)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
