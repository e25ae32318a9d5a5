"""Finds the LD that carries an association beyond the fixed radius of a locus.

It is measured between probes: the strongest variant, with p under --clump-p2, of each part of a chromosome.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse.csgraph import connected_components

from svspark.arrays import Array
from svspark.genotypes.source import VARIANT_SCHEMA
from svspark.loci.region_variants import (
    REGION_RADIUS,
    Clumping,
    number_copies,
    read_associated,
    slice_by_position,
)
from svspark.pvalues import mlog10p_to_z
from svspark.results.rows import TraitRows

_MIN_EXPLAINED_FRACTION = 0.4  # of a probe's z, by a hit's z times their r
_MIN_CORRELATION_Z = 4.0  # of r against 0; a chromosome has thousands of pairs of probes


def _select_positions(associated: pd.DataFrame) -> list[int]:
    """Return positions such that each row is within REGION_RADIUS of one with a p at least as small."""
    associated = associated.sort_values("pos", kind="stable")
    positions, is_covered, selected = associated["pos"].to_numpy(), np.zeros(len(associated), bool), []
    for row in np.argsort(-associated["mlog10p"].to_numpy(), kind="stable").tolist():
        if not is_covered[row]:
            is_covered[slice_by_position(positions, positions[row], REGION_RADIUS)] = True
            selected.append(int(positions[row]))
    return selected


def select_probes(rows: TraitRows, clumping: Clumping) -> Iterator[pd.DataFrame]:
    """Yield the probes, by position, of each chromosome that has a hit and several of them."""
    for chrom, candidates in read_associated(rows, clumping.p2).groupby("chrom", sort=False):
        if candidates["p"].min() < clumping.p1 and len(positions := _select_positions(candidates)) > 1:
            is_at_probe = (pc.field("chrom") == chrom) & pc.field("pos").isin(positions)
            groups = rows.iter_row_groups([*VARIANT_SCHEMA.names, "n", "p", "mlog10p", "info"], is_at_probe)
            variants = number_copies(pa.concat_tables(groups).to_pandas())
            yield variants.loc[variants.groupby("pos")["mlog10p"].idxmax()].reset_index(drop=True)


def find_linked_groups(probes: pd.DataFrame, correlation: Array, threshold: float) -> list[list[int]]:
    """Return the positions of each group of `probes` that LD with a hit (p < `threshold`) connects."""
    z, strength = mlog10p_to_z(probes["mlog10p"].to_numpy()), np.abs(correlation)
    is_hit = probes["p"].to_numpy() < threshold
    is_linked = is_hit & (strength * z >= _MIN_EXPLAINED_FRACTION * z[:, None])
    is_linked &= strength * np.sqrt(probes["n"].max()) >= _MIN_CORRELATION_Z
    _, labels = connected_components(is_linked, directed=False)
    return [positions.tolist() for _, positions in probes["pos"].groupby(labels) if len(positions) > 1]
