"""Selects the result rows that a trait's loci depend on: those near its hits and their linked probes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.genotypes.source import VARIANT_SCHEMA
from svspark.loci.tables import DEFAULT_CLUMP_KB, ROW_COLUMNS
from svspark.loci.z_scores import MIXTURE_COLUMNS
from svspark.results.rows import TraitRows

Positions = NDArray[np.int64]
REGION_RADIUS = 500_000  # around a lead, for its plot and its fine-mapping
_MAX_COLOURED_VARIANTS = 1000  # the strongest variants of a regional plot get an r²
NO_GROUP = -1
_MAX_LEAD_P, _MEMBER_P = 0.05, 1e-4


@dataclass(frozen=True)
class Clumping:
    """The settings of PLINK's --clump-p1, --clump-p2, --clump-r2 and --clump-kb."""

    p1: float
    p2: float
    r2: float
    kb: float
    follows_ld: bool  # whether measured LD can extend a locus beyond `kb`

    @classmethod
    def from_options(cls, threshold: float, r2: float, kb: float | None) -> Clumping:
        p1 = min(threshold, _MAX_LEAD_P)  # `--threshold 1` asks for a table, not a million loci
        return cls(p1, max(p1, _MEMBER_P), r2, kb or DEFAULT_CLUMP_KB, kb is None)

    @property
    def radius(self) -> int:
        """Return the greatest distance within a locus's window, which excludes its ends."""
        return round(1000 * self.kb) - 1

    @property
    def max_distance_bp(self) -> int:
        """Return the greatest distance at which a variant matters to a hit."""
        return max(self.radius, REGION_RADIUS)


def slice_by_position(positions: Positions, centre: int, radius: int) -> slice:
    """Return the slice of the ascending `positions` that are at most `radius` from `centre`."""
    return slice(*np.searchsorted(positions, [centre - radius, centre + radius + 1]))


def assign_groups(positions: Positions, groups: Sequence[Sequence[int]]) -> NDArray[np.intp]:
    """Return for each position the group of the nearest linked probe within REGION_RADIUS, or NO_GROUP."""
    if not groups:
        return np.full(len(positions), NO_GROUP)
    labels = pd.Series({probe: label for label, group in enumerate(groups) for probe in group}).sort_index()
    nearest = labels.reindex(positions, method="nearest", tolerance=REGION_RADIUS, fill_value=NO_GROUP)
    return nearest.to_numpy(np.intp)


def select_region(variants: pd.DataFrame, row: int, radius: int) -> NDArray[np.intp]:
    """Return the rows of `variants` that are within `radius` of `row`, or in its linked group."""
    positions, groups = variants["pos"].to_numpy(), variants["group"].to_numpy()
    window = slice_by_position(positions, positions[row], radius)
    rows = np.arange(window.start, window.stop)
    return rows if groups[row] == NO_GROUP else np.union1d(rows, np.flatnonzero(groups == groups[row]))


def _is_near_any(positions: Positions, centres: Positions, radius: int) -> NDArray[np.bool_]:
    return np.searchsorted(centres, positions - radius) < np.searchsorted(
        centres, positions + radius, "right"
    )


@dataclass(frozen=True)
class HitRegion:
    """A range of one trait's hits on one chromosome, whose loci do not depend on hits outside it."""

    trait: str
    chrom: str
    first: int  # the positions of its outermost hits and linked probes
    last: int
    peaks: list[int]  # the centres of its regional plots
    parts: list[str]  # of `sumstats/`, which hold the rows near its hits
    seconds: float  # estimated CPU time of its loci
    linked_groups: list[list[int]]  # the positions of probes that long-range LD connects


def read_associated(rows: TraitRows, threshold: float) -> pd.DataFrame:
    """Return the rows with p < `threshold`, except at a placeholder position of 0 or less."""
    columns, where = ["chrom", "pos", "p", "mlog10p"], (pc.field("p") < threshold) & (pc.field("pos") > 0)
    empty = rows.schema.empty_table().select(columns)
    return pa.concat_tables([empty, *rows.iter_row_groups(columns, where)]).to_pandas()


def number_copies(variants: pd.DataFrame) -> pd.DataFrame:
    """Return the tested rows, with `copy` numbering all rows that have the same position, ID and alleles."""
    variants = variants.assign(copy=variants.groupby(VARIANT_SCHEMA.names, dropna=False).cumcount())
    return variants[variants["mlog10p"].notna()].reset_index(drop=True)


def read_region_variants(hit_region: HitRegion, rows: TraitRows, clumping: Clumping) -> pd.DataFrame:
    """Return the tested variants near the hits and linked probes, in the order of `pos`.

    `group` is each one's linked group, and `needs_r2` marks those that may get an r².
    """
    first, last = (
        max(hit_region.first - clumping.max_distance_bp, 1),
        hit_region.last + clumping.max_distance_bp,
    )
    is_in_range = (
        (pc.field("chrom") == hit_region.chrom) & (pc.field("pos") >= first) & (pc.field("pos") <= last)
    )
    hits = pa.concat_tables(
        rows.iter_row_groups(["pos"], is_in_range & (pc.field("p") < clumping.p1), hit_region.parts)
    )
    centres = np.sort(np.concatenate([hits["pos"].to_numpy(), *hit_region.linked_groups]))
    groups = rows.iter_row_groups([*ROW_COLUMNS, "info", *MIXTURE_COLUMNS], is_in_range, hit_region.parts)
    nearby = (
        group.filter(_is_near_any(group["pos"].to_numpy(), centres, clumping.max_distance_bp))
        for group in groups
    )
    variants = number_copies(pa.concat_tables(nearby).sort_by("pos").to_pandas())
    variants["group"] = assign_groups(variants["pos"].to_numpy(), hit_region.linked_groups)

    positions, mlog10p = variants["pos"].to_numpy(), variants["mlog10p"].to_numpy()
    needs_r2 = variants["p"].to_numpy() < clumping.p2
    for peak in hit_region.peaks:
        region = select_region(variants, int(np.searchsorted(positions, peak)), REGION_RADIUS)
        needs_r2[region[np.argsort(-mlog10p[region])[:_MAX_COLOURED_VARIANTS]]] = True
    return variants.assign(needs_r2=needs_r2)
