"""Canonical chromosome names, position ranges and the pseudo-autosomal regions (PAR) of X."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.genotypes.builds import find_build

LAST_POSITION = 2**62
_ALIASES = {"M": "MT", "PAR1": "XY", "PAR2": "XY"}
_HUMAN_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}
MAX_AUTOSOMES = 95  # as in PLINK; a higher number, such as 99, means unplaced
_HIGHER_AUTOSOMES = {str(number) for number in range(27, MAX_AUTOSOMES + 1)}
_CHROMOSOME_NAME = re.compile(r"(?:CHR)?0*(\d+|XY|X|Y|MT|M|PAR[12])")

# Most files do not name their genome build. GRCh37 has its pseudo-autosomal regions at 60,001-2,699,520
# and 154,931,044-155,260,560; GRCh38 at 10,001-2,781,479 and 155,701,383-156,030,895.
PAR_IN_SOME_BUILD = ((10_001, 2_781_479), (154_931_044, 155_260_560), (155_701_383, 156_030_895))
# No build has X-specific sequence here.
PAR_IN_ANY_BUILD = ((10_001, 2_699_520), (155_701_383, 156_030_895))


Ranges = dict[str, tuple[int, int]]  # the first and last position on each chromosome


@dataclass(frozen=True)
class Extent:
    """The ranges that hold a file's variants. Chromosomes 23 to 26 keep their numbers here."""

    ranges: Ranges
    has_more_autosomes: bool = False  # true if the header shows over 22 autosomes, even if `ranges` does not
    genome_build: str | None = None  # as the header declares it

    @classmethod
    def from_chromosomes(cls, names: Iterable[str], genome_build: str | None = None) -> Extent:
        """Return an extent that covers the chromosomes `names` from end to end."""
        ranges = {normalize_chromosome(name, human_codes=False): (0, LAST_POSITION) for name in names}
        return cls(ranges, genome_build=genome_build)


def find_declared_build(header_lines: Iterable[str]) -> str | None:
    """Return the genome build in a VCF or .pvar header. Command lines are ignored: they may name any."""
    prefixes = "##reference", "##contig", "##assembly"
    return find_build("\n".join(line for line in header_lines if line.startswith(prefixes)))


def are_human_codes(names: Iterable[str]) -> bool:
    """Tell whether 23 to 26 stand for X, Y, XY and MT among the chromosomes `names`.

    They do not if a higher autosome is present, or if all four occur beside X, as in sheep.
    """
    canonical_names = {normalize_chromosome(name, human_codes=False) for name in names}
    return not (canonical_names & _HIGHER_AUTOSOMES or canonical_names >= {"X", *_HUMAN_CODES})


@lru_cache(4096)
def normalize_chromosome(name: str, human_codes: bool = True) -> str:
    """Return the canonical form of `name`: a number, X, Y, XY (the PAR), MT, or any other contig as given.

    If `human_codes` is true, 23 to 26 become X, Y, XY and MT.
    """
    if not (match := _CHROMOSOME_NAME.fullmatch(name.strip().upper())):
        return name.strip()
    return (_ALIASES | _HUMAN_CODES if human_codes else _ALIASES).get(match[1], match[1])


def normalize_chromosomes(names: Any, human_codes: bool = True) -> pa.Array:
    """Return the canonical form of each of the chromosome `names`, as an Arrow string array."""
    column = names if isinstance(names, pa.Array | pa.ChunkedArray) else pa.array(names, pa.string())
    distinct = pc.unique(column)
    canonical_names = pa.array(
        [normalize_chromosome(name, human_codes) for name in distinct.to_pylist()], pa.string()
    )
    return canonical_names.take(pc.index_in(column, distinct))


def compute_position_ranges(chroms: pa.Array, positions: NDArray[np.int64]) -> Ranges:
    """Return the smallest and largest of `positions` on each of `chroms`, which has the same length."""
    ranges = {}
    for chrom in pc.unique(chroms).to_pylist():
        chrom_positions = positions[np.asarray(pc.equal(chroms, chrom))]
        ranges[chrom] = int(chrom_positions.min()), int(chrom_positions.max())
    return ranges


def merge_ranges(range_sets: Iterable[Ranges]) -> Ranges:
    """Return the smallest ranges that cover every item of `range_sets`."""
    covered: Ranges = {}
    for ranges in range_sets:
        for chrom, (first, last) in ranges.items():
            start, end = covered.get(chrom, (first, last))
            covered[chrom] = min(start, first), max(end, last)
    return covered


def is_within_spans(positions: NDArray[np.int64], spans: tuple[tuple[int, int], ...]) -> NDArray[np.bool_]:
    """Return the mask of `positions` that lie in any of `spans`, whose ends are inclusive."""
    return np.any([(positions >= start) & (positions <= end) for start, end in spans], axis=0)


def may_be_par(variants: pa.Table) -> NDArray[np.bool_]:
    """Return the mask of `variants` that are labelled X and lie in a PAR of GRCh37 or GRCh38."""
    on_x = np.asarray(pc.equal(variants["chrom"], "X"))
    return on_x & is_within_spans(variants["pos"].to_numpy(), PAR_IN_SOME_BUILD)
