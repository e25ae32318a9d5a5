"""The names and positions of the variants in sets."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.genotypes.selection import Region
from svspark.genotypes.variant_names import format_site_names


class Sites:
    def __init__(self, variants: pa.Table) -> None:
        is_unnamed = pc.is_in(variants["id"].fill_null("."), pa.array(["", "."]))
        self.names = pc.if_else(is_unnamed, format_site_names(variants), variants["id"]).to_numpy()
        self._chroms = variants["chrom"].to_numpy()
        self._positions = variants["pos"].to_numpy()
        self._contigs, self._contig_names = pd.factorize(np.where(self._chroms == "XY", "X", self._chroms))

    def describe_variants(self, indices: np.ndarray) -> dict[str, Any]:
        """Return the result columns that say which variants a row holds, and where they lie."""
        if not len(indices):
            return {}
        positions = self._positions[indices[self._contigs[indices] == self._contigs[indices[0]]]]
        span = {"chrom": self._chroms[indices[0]], "start": positions.min(), "end": positions.max()}
        return span | {"variants": ",".join(self.names[indices])}

    def find_regions(self, indices: np.ndarray, window_bp: int) -> list[Region]:
        """Return the disjoint regions that lie within `window_bp` of any of the variants."""
        regions = []
        for contig in np.unique(self._contigs[indices]):
            positions = np.sort(self._positions[indices[self._contigs[indices] == contig]])
            for cluster in np.split(positions, np.flatnonzero(np.diff(positions) > 2 * window_bp) + 1):
                start, end = max(cluster[0] - window_bp, 0), cluster[-1] + window_bp
                regions.append((self._contig_names[contig], start, end))
        return regions
