"""Divides a trait's hits into hit regions, each of a few CPU seconds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.loci.region_variants import (
    NO_GROUP,
    Clumping,
    HitRegion,
    Positions,
    assign_groups,
    read_associated,
    slice_by_position,
)
from svspark.results.rows import TraitRows

LinkedGroups = list[list[int]]
_BIN = 100_000  # the rows are counted in bins of this many positions
# Estimated CPU time for a genotype near a hit, for a sample of the null model, and for a region's tables.
_GENOTYPE_SECONDS, _SAMPLE_SECONDS, _TABLE_SECONDS = 4e-9, 5e-6, 0.1


def _find_peaks(hits: pd.DataFrame, groups: LinkedGroups, radius: int, count: int) -> pd.DataFrame:
    """Return a chromosome's best hits that have no better one nearby or linked, and so lead a clump."""
    hits = hits.sort_values("pos", kind="stable")
    positions, mlog10p, peaks = hits["pos"].to_numpy(), hits["mlog10p"].to_numpy(), []
    labels, seen_labels = assign_groups(positions, groups), set()
    for row in np.argsort(-mlog10p, kind="stable"):
        if labels[row] != NO_GROUP and labels[row] in seen_labels:
            continue
        seen_labels.add(labels[row])
        window = slice_by_position(positions, positions[row], radius)
        if window.start + mlog10p[window].argmax() == row:
            peaks.append(row)
            if len(peaks) == count:
                break
    return hits.iloc[peaks]


def _count_rows_by_bin(rows: TraitRows) -> pd.DataFrame:
    """Return the number of rows in each `part`, `chrom` and `bin`, as `count_all`."""
    tables = []
    for part in rows.parts:
        for group in rows.iter_row_groups(["chrom", "pos"], None, [part]):
            binned = group.append_column("bin", pc.divide(group["pos"], _BIN))
            counts = binned.group_by(["chrom", "bin"], use_threads=False).aggregate([([], "count_all")])
            tables.append(counts.append_column("part", pa.repeat(part, len(counts))))
    return pa.concat_tables(tables).to_pandas()


def _iter_runs(hits: Positions, groups: LinkedGroups, max_distance_bp: int) -> Iterator[tuple[int, int]]:
    """Yield the bounds of runs of hits and linked groups. No variant is near two runs."""
    spans = sorted([*zip(hits.tolist(), hits.tolist()), *((group[0], group[-1]) for group in groups)])
    starts, ends = np.array(spans).T
    ends = np.maximum.accumulate(ends)
    is_gap = starts[1:] - ends[:-1] > 2 * max_distance_bp
    return zip(starts[np.r_[True, is_gap]].tolist(), ends[np.r_[is_gap, True]].tolist())


def iter_hit_regions(
    trait: str,
    rows: TraitRows,
    clumping: Clumping,
    linked_groups: Mapping[str, LinkedGroups],
    plot_count: int,
    n_genotyped: int,
    max_seconds: float,
) -> Iterator[HitRegion]:
    """Yield the hit regions of `trait` in genotype order, with its `plot_count` best peaks among them.

    Independent runs of hits share a region until its estimated time would exceed `max_seconds`.
    """
    if (all_hits := read_associated(rows, clumping.p1)).empty:
        return
    by_chrom, max_distance_bp = all_hits.groupby("chrom", sort=False), clumping.max_distance_bp
    peaks = pd.concat(
        _find_peaks(hits, linked_groups.get(chrom, []), max_distance_bp, plot_count)
        for chrom, hits in by_chrom
    ).nlargest(plot_count, "mlog10p")
    bin_counts = _count_rows_by_bin(rows)
    for chrom, hits in by_chrom:
        chrom_counts, groups = bin_counts[bin_counts["chrom"] == chrom], linked_groups.get(chrom, [])
        bins, counts, parts = (chrom_counts[name].to_numpy() for name in ("bin", "count_all", "part"))
        centres, hit_region = peaks["pos"][peaks["chrom"] == chrom].tolist(), None
        for first, last in _iter_runs(hits["pos"].to_numpy(), groups, max_distance_bp):
            is_near = (bins >= (first - max_distance_bp) // _BIN) & (bins <= (last + max_distance_bp) // _BIN)
            seconds = float(counts[is_near].sum() * n_genotyped * _GENOTYPE_SECONDS)
            if hit_region and hit_region.seconds + seconds > max_seconds:
                yield hit_region
                hit_region = None
            setup = _TABLE_SECONDS + n_genotyped * _SAMPLE_SECONDS
            hit_region = hit_region or HitRegion(trait, chrom, first, last, [], [], setup, [])
            hit_region = replace(
                hit_region,
                last=last,
                peaks=hit_region.peaks + [pos for pos in centres if first <= pos <= last],
                parts=sorted({*hit_region.parts, *parts[is_near]}),
                seconds=hit_region.seconds + seconds,
                linked_groups=hit_region.linked_groups
                + [group for group in groups if first <= group[0] <= last],
            )
        assert hit_region
        yield hit_region
