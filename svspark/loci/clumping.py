"""Greedy LD clumping, and the r² of the regional plots."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.loci.region_variants import REGION_RADIUS, Clumping, select_region

R2 = Callable[
    [int, NDArray[np.intp]], Array
]  # between one row of a hit region's variants and some other rows
NO_LEAD = -1


def assign_clumps(variants: pd.DataFrame, clumping: Clumping, r2: R2) -> NDArray[np.intp]:
    """Return the row of each variant's lead, or NO_LEAD.

    In order of p, each unassigned hit becomes a lead, and takes the unassigned variants of its region
    with p < `clumping.p2` and r² ≥ `clumping.r2`.
    """
    p = variants["p"].to_numpy()
    is_free, leads = p < clumping.p2, np.full(len(variants), NO_LEAD)
    order = np.argsort(-variants["mlog10p"].to_numpy(), kind="stable")
    for lead in order[p[order] < clumping.p1].tolist():
        if not is_free[lead]:
            continue
        is_free[lead], leads[lead] = False, lead
        region = select_region(variants, lead, clumping.radius)
        if len(members := region[is_free[region]]):
            members = members[r2(lead, members) >= clumping.r2]
            is_free[members], leads[members] = False, lead
    return leads


def select_leads(variants: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `variants` whose column `lead` is their own index, in order of p."""
    leads = variants[variants["lead"] == variants.index]
    return leads.sort_values("mlog10p", ascending=False, kind="stable")


def build_plot_regions(variants: pd.DataFrame, peaks: Sequence[int], r2: R2) -> pd.DataFrame:
    """Return the rows around each position of `peaks`, with their lead as `locus` and their `r2` to it."""
    leads, tables = select_leads(variants), [pd.DataFrame({"locus": np.zeros(0, int), "r2": np.zeros(0)})]
    for lead in leads["pos"][leads["pos"].isin(peaks)].drop_duplicates().index:
        region = variants.iloc[select_region(variants, lead, REGION_RADIUS)]
        rows = region.index[region["needs_r2"]].to_numpy()
        tables.append(pd.DataFrame({"locus": lead, "r2": pd.Series(r2(lead, rows), rows)}, region.index))
    return pd.concat(tables)
