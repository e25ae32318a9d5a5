"""Groups the loci of different traits whose leads are close together."""

import numpy as np
import pandas as pd


def assign_shared_loci(loci: pd.DataFrame, kb: float) -> pd.DataFrame:
    """Add `shared_locus` and `n_traits`, which are empty where no other trait has a locus.

    The strongest free lead takes every free lead less than `kb` from it. To join each lead with its
    neighbours instead would chain a phenome's loci into whole chromosomes.
    """
    centres, radius = np.full(len(loci), -1), round(1000 * kb) - 1
    positions, strengths = loci["pos"].to_numpy(), loci["mlog10p"].to_numpy()
    for rows in loci.groupby("chrom").indices.values():
        rows = rows[np.argsort(positions[rows], kind="stable")]
        starts = np.searchsorted(positions[rows], positions[rows] - radius)
        stops = np.searchsorted(positions[rows], positions[rows] + radius, "right")
        for k in np.argsort(-strengths[rows], kind="stable").tolist():
            if centres[rows[k]] < 0:
                nearby_rows = rows[starts[k] : stops[k]]
                centres[nearby_rows[centres[nearby_rows] < 0]] = rows[k]
    n_traits = loci["trait"].groupby(centres).transform("nunique").astype(float)
    shared = np.unique(centres[n_traits > 1])
    order = shared[np.lexsort([-strengths[shared], -n_traits.to_numpy()[shared]])]
    numbers = pd.Series(np.arange(len(order)) + 1.0, order).reindex(centres).to_numpy()
    return loci.assign(shared_locus=numbers, n_traits=n_traits.where(n_traits > 1))
