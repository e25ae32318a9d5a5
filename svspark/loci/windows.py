"""Divides a hit region into windows, each of which is one SuSiE fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from svspark.loci.region_genotypes import get_row_bytes
from svspark.loci.region_variants import NO_GROUP, REGION_RADIUS

Positions = NDArray[np.int64]
MAX_WINDOW_VARIANTS, MAX_WINDOW_BYTES = 20_000, 640 << 20  # of a window, and of its genotypes in memory
_MAX_LEAD_SPAN_BP, _MAX_LEADS = 5_000_000, 200  # of a window's leads


@dataclass(frozen=True)
class Window:
    """Variants are identified by their rows in the hit region's table."""

    leads: list[int]  # of its clumps, the strongest first
    rows: NDArray[np.intp]  # ascending
    is_complete: bool  # else only its strongest variants fit
    has_dosages: bool
    n_bytes: int


def _iter_runs(leads: Positions, first: float, last: float) -> Iterator[tuple[float, float]]:
    """Yield the bounds of the runs of leads whose flanks overlap. A long run is cut at its widest gap."""
    pending = [(leads, first, last)]
    while pending:
        leads, first, last = pending.pop()
        gaps = np.diff(leads)
        is_long = leads[-1] - leads[0] > _MAX_LEAD_SPAN_BP or len(leads) > _MAX_LEADS
        if gaps.max(initial=0) > (0 if is_long else 2 * REGION_RADIUS):
            cut = gaps.argmax() + 1
            middle = (leads[cut - 1] + leads[cut]) // 2
            pending += [(leads[cut:], middle + 1, last), (leads[:cut], first, middle)]
        else:
            yield max(first, leads[0] - REGION_RADIUS), min(last, leads[-1] + REGION_RADIUS)


def _join_linked_runs(variants: pd.DataFrame, centres: pd.DataFrame) -> Iterator[NDArray[np.intp]]:
    """Yield the rows of each run of `centres`, joined with those of the runs that share a linked group."""
    positions = variants["pos"].to_numpy()
    firsts, lasts = np.array(list(_iter_runs(centres["pos"].to_numpy(), -np.inf, np.inf))).T
    linked = centres[centres["group"] != NO_GROUP]
    # A graph whose nodes are the runs, then the groups.
    edges = np.searchsorted(lasts, linked["pos"]), len(lasts) + linked["group"].to_numpy()
    node_count = len(lasts) + centres["group"].max() + 1
    graph = coo_array((np.ones(len(linked)), edges), (node_count, node_count))
    labels = connected_components(graph, directed=False)[1][: len(lasts)]
    bounds = np.column_stack([np.searchsorted(positions, firsts), np.searchsorted(positions, lasts, "right")])
    for label in np.unique(labels):
        yield np.concatenate([np.arange(start, stop) for start, stop in bounds[labels == label]])


def _select_strongest(variants: pd.DataFrame, count: int) -> NDArray[np.intp]:
    """Return the labels of `count` rows, half by p overall and half by p within each clump.

    By p alone, one strong signal would displace every proxy of a weaker one, whose lead would get a PIP of 1.
    """
    strength = variants["mlog10p"]
    overall = strength.rank(method="first", ascending=False)
    in_clump = strength.groupby(variants["lead"]).rank(method="first", ascending=False)
    by_clump = np.lexsort([overall, in_clump]).argsort() + 1
    return np.minimum(overall, by_clump).nsmallest(count).index.to_numpy()


def iter_windows(
    variants: pd.DataFrame, loci: pd.DataFrame, probes: Sequence[int], n_genotyped: int
) -> Iterator[Window]:
    """Yield disjoint windows that hold every lead, and the flanks of the linked `probes`' positions."""
    centres = variants[variants.index.isin(loci.index) | variants["pos"].isin(probes)]
    for rows in _join_linked_runs(variants, centres):
        if not (leads := loci.index[loci.index.isin(rows)].tolist()):
            continue
        has_dosages = bool(variants["info"].iloc[rows].notna().any())
        max_count = min(
            MAX_WINDOW_VARIANTS, MAX_WINDOW_BYTES // (width := get_row_bytes(n_genotyped, has_dosages))
        )
        selected = (
            rows
            if len(rows) <= max_count
            else np.union1d(leads, _select_strongest(variants.iloc[rows], max_count))
        )
        yield Window(leads, selected, len(selected) == len(rows), has_dosages, len(selected) * width)
