"""The options of `structure`, and those with which other commands use its output."""

import os
from dataclasses import dataclass
from typing import Any

from svspark.options import FRACTION, RunOptions, option
from svspark.options.inputs import GenotypeOptions


@dataclass(frozen=True, kw_only=True)
class BackgroundOptions:
    """The sources of kinship and principal components, and the sample filter."""

    structure: str | None = option(
        "The output of `structure`, or none (the store's, else computed).", None, "DIR"
    )
    kinship: Any = option(
        "Related pairs, from KING, plink2, PC-Relate, GCTA or SAIGE.", None, "FILE", is_repeatable=True
    )
    pcs: int | None = option("Principal components to add (those that the trait needs).", None, "N", (0, 20))
    min_sample_call_rate: float = option("Smallest call rate of an analysed sample.", 0.0, "F", FRACTION)

    def __post_init__(self) -> None:
        """Store a `kinship` of one path as a string, and of several as a tuple of strings."""
        is_sequence = isinstance(self.kinship, list | tuple) and self.kinship
        if is_sequence and all(isinstance(path, str | os.PathLike) for path in self.kinship):
            paths = tuple(map(os.fspath, self.kinship))
            object.__setattr__(self, "kinship", paths if len(paths) > 1 else paths[0])

    @property
    def declines_structure(self) -> bool:
        return (self.structure or "").lower() == "none"


@dataclass(frozen=True, kw_only=True)
class StructureOptions(RunOptions, GenotypeOptions):
    """Check the samples, and find their relatives and principal components."""
