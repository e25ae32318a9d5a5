"""The kinship that the parents in a .fam or .psam imply."""

import numpy as np
import pandas as pd
from scipy import sparse

from svspark.errors import InputError
from svspark.genotypes.source import Samples
from svspark.population_structure.pairs import MAX_PAIRS, MIN_KINSHIP, Pairs

_MAX_GENERATIONS = 6  # earlier ancestors contribute negligibly
_MISSING_PARENT_IDS = ("0", "", "NA", ".", "-9")


def pedigree_pairs(samples: Samples) -> Pairs | None:
    """Return the related pairs that the parents of `samples` imply, or None if no parent is named.

    A parent need not be genotyped, and inbreeding is ignored.
    """
    if samples.parents is None:
        return None
    is_named = ~np.isin(samples.parents, _MISSING_PARENT_IDS)
    if not is_named.any():
        return None
    sample_count = len(samples)
    children, _ = np.nonzero(is_named)
    has_families = samples.fid is not None and not np.array_equal(samples.fid, samples.iid)
    family_prefix = (
        samples.fid + "\t" if samples.fid is not None and has_families else np.full(sample_count, "", object)
    )
    id_codes, all_ids = pd.factorize(
        np.r_[family_prefix + samples.iid, family_prefix[children] + samples.parents[is_named]]
    )
    id_count = len(all_ids)
    from_parents = sparse.csr_array(
        (np.full(len(children), 0.5), (children, id_codes[sample_count:])), (id_count, id_count)
    )
    # A genome is the sum of the Mendelian sampling terms of the sample and of each ancestor.
    descent = generation = sparse.eye_array(sample_count, id_count, format="csr")
    for _ in range(_MAX_GENERATIONS):
        generation = generation @ from_parents
        descent = descent + generation
    if (max_descendants := np.bincount(descent.indices).max()) ** 2 > 2 * MAX_PAIRS:
        raise InputError(
            f"In the pedigree, {max_descendants:,} people descend from one ancestor, which makes over the "
            f"limit of {MAX_PAIRS:,} pairs. Give the close pairs with --kinship."
        )
    mendelian_variance = 1 - from_parents.sum(1) / 2
    kinship = sparse.triu((descent * mendelian_variance) @ descent.T / 2, 1, format="coo")
    return Pairs(kinship.row, kinship.col, kinship.data)[kinship.data >= MIN_KINSHIP].distinct()
