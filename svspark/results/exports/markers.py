"""The names by which LDSC and METAL match variants between files."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.genotypes.variant_names import format_site_names, hash_strings

# An ID in the form of a marker by position could equal another row's.
_UNUSABLE = r"^\.?$|\s|^.+:\d+:[^:]+:.+$"


def _extract_ids(rows: pa.Table) -> pa.Array:
    """Return each row's first rsID, else its whole ID, else an empty text."""
    ids = rows["id"].combine_chunks().fill_null("")
    if pc.match_substring(ids, ";").true_count:
        ids = pc.replace_substring_regex(ids, r"^(?:[^;]*;)*?(rs\d+)(?:;.*)?$", r"\1")
    return pc.if_else(pc.match_substring_regex(ids, _UNUSABLE), "", ids)


def find_repeated_ids(groups: Iterable[pa.Table]) -> NDArray[np.uint64]:
    """Return the sorted hashes of the IDs that several rows have."""
    usable = (ids.filter(pc.not_equal(ids, "")) for ids in map(_extract_ids, groups))
    hashes = np.concatenate([np.zeros(0, np.uint64), *map(hash_strings, usable)])
    hashes.sort()
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])


def append_markers(rows: pa.Table, repeated: NDArray[np.uint64]) -> pa.Table:
    """Add the columns `by_position` and `by_id`. All rows of a position must be there, tested or not.

    A position of 0 or less identifies no variant, so both columns then hold the ID, or null without one.
    """
    sites = {name: pc.utf8_upper(rows[name]) for name in ("ref", "alt")}
    # Whether a variant is labelled XY depends on the study's males.
    chroms = pc.if_else(pc.equal(rows["chrom"], "XY"), "X", rows["chrom"])
    site_names = format_site_names(pa.table(sites | {"chrom": chroms, "pos": rows["pos"]})).combine_chunks()
    codes = pd.Series(pc.dictionary_encode(site_names).indices.to_numpy())
    copies = codes.groupby(codes).cumcount().to_numpy() + 1
    numbered = pc.binary_join_element_wise(site_names, pa.array(copies).cast(pa.string()), ":")
    site_names, ids = pc.if_else(copies > 1, numbered, site_names), _extract_ids(rows)
    unusable = np.asarray(pc.equal(ids, ""))
    if len(repeated):
        hashes = hash_strings(ids)
        unusable = unusable | (
            repeated[np.searchsorted(repeated, hashes).clip(max=len(repeated) - 1)] == hashes
        )
    markers = pc.if_else(np.asarray(pc.greater(rows["pos"], 0)), site_names, pc.if_else(unusable, None, ids))
    by_id = pc.if_else(unusable, markers, ids)
    return rows.append_column("by_position", markers).append_column("by_id", by_id)
