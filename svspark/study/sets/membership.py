"""Which variants belong to which sets, whatever file they were read from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from svspark.genotypes.coordinates import Coordinates
from svspark.genotypes.variant_names import VariantNames
from svspark.study.sets import vep

Indices = NDArray[np.intp]
_NAME_BATCH_SIZE = 1 << 18
UNANNOTATED = "NULL"  # as REGENIE calls a variant without an annotation


def merge_par_into_x(chrom: str) -> str:
    """Return the chromosome, with its pseudo-autosomal regions as part of X."""
    return "X" if chrom == "XY" else chrom


def _expand_ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """Return the index of the range, and the value, of every integer in the ranges [`starts`, `stops`)."""
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    return range_indices, np.arange(len(range_indices)) + (stops - lengths.cumsum())[range_indices]


@dataclass(frozen=True)
class Sets:
    """Each row is an entry: a variant of a set, or an interval of it.

    `set`, `annotation` and `domain` are indices in the lists of names, and a domain of -1 is none.
    """

    names: list[str]
    rows: pd.DataFrame  # those three, `weight`, and either `id`, ascending, or `chrom`, `start` and `end`
    annotations: tuple[str, ...]
    domains: list[str]
    is_weighted: bool
    ids: VariantNames | None  # the names that `id` indexes
    origin: str  # the file and the format that it was read as, for messages
    has_vep_keys: bool = False  # whether `ids` holds the keys of `vep.py` in place of variant names
    declared_build: str | None = None  # of a file that gives positions

    @classmethod
    def from_entries(cls, entries: pd.DataFrame, human_codes: bool, origin: str) -> Sets:
        """Index the names in a reader's `entries`, whose `annotation`, `domain` and `weight` are optional."""
        blank = pd.Series("", entries.index)
        set_indices, names = pd.factorize(entries["set"])
        annotation_indices, annotations = pd.factorize(
            entries.get("annotation", blank).fillna("").replace("", UNANNOTATED)
        )
        domain_indices, domains = pd.factorize(entries.get("domain", blank).replace("", None))
        rows = pd.DataFrame(
            {"set": set_indices, "annotation": annotation_indices, "domain": domain_indices}, dtype=np.int32
        )
        rows["weight"] = entries["weight"].to_numpy() if "weight" in entries else 1.0
        ids = None
        if "id" in entries:
            id_array = get_id_array(entries)
            ids = VariantNames.from_names(id_array, human_codes)
            rows = (
                rows.assign(id=find_name_indices(ids, id_array))
                .query("id >= 0")
                .sort_values("id", kind="stable")
            )
        else:
            rows = rows.assign(**{name: entries[name].to_numpy() for name in ("chrom", "start", "end")})
            rows["chrom"] = rows["chrom"].map(merge_par_into_x)
        rows = rows[rows["weight"] > 0].reset_index(drop=True)
        return cls(list(names), rows, tuple(annotations), list(domains), "weight" in entries, ids, origin)

    @cached_property
    def _domains_by_set(self) -> dict[int, list[int]]:
        pairs = self.rows.loc[self.rows["domain"] >= 0, ["set", "domain"]].drop_duplicates()
        return pairs.groupby("set")["domain"].agg(sorted).to_dict()

    def get_domains(self, set_index: int) -> list[int]:
        return self._domains_by_set.get(set_index, [])

    def get_coordinates(self) -> Coordinates:
        if self.ids is None:
            return Coordinates.from_intervals(self.declared_build, self.rows)
        return Coordinates(self.declared_build, {})

    def match_names(self, variants: pa.Table) -> tuple[Indices, Indices]:
        """Return the pairs of an index in `ids` and a row of `variants` that it names."""
        assert self.ids is not None
        return self.ids.match_variants(vep.replace_ids_with_keys(variants) if self.has_vep_keys else variants)

    def find_members(self, variants: pa.Table) -> tuple[Indices, Indices]:
        """Return the pairs of an entry and a row of `variants` that it names or covers. Pairs may repeat."""
        if self.ids is not None:
            numbers, rows = self.match_names(variants)
            entry_names = self.rows["id"].to_numpy()
            matches, entries = _expand_ranges(
                entry_names.searchsorted(numbers), entry_names.searchsorted(numbers, "right")
            )
            return entries, rows[matches]
        chroms = variants["chrom"].to_numpy()
        positions = variants["pos"].to_numpy()
        pairs = [np.zeros((2, 0), np.intp)]
        for chrom in pd.unique(chroms):
            rows = np.flatnonzero(chroms == chrom)
            rows = rows[np.argsort(positions[rows], kind="stable")]
            intervals = self.rows[self.rows["chrom"] == merge_par_into_x(chrom)]
            sorted_positions = positions[rows]
            entries, inside = _expand_ranges(
                sorted_positions.searchsorted(intervals["start"]),
                sorted_positions.searchsorted(intervals["end"], "right"),
            )
            pairs.append(np.array([intervals.index[entries], rows[inside]]))
        entries, rows = np.hstack(pairs)
        return entries, rows


def get_id_array(entries: pd.DataFrame) -> pa.Array:
    return pa.Table.from_pandas(entries[["id"]])["id"].cast(pa.string()).combine_chunks()


def find_name_indices(names: VariantNames, ids: pa.Array) -> Indices:
    """Return the index in `names` of each of `ids`, or -1. Batches bound the memory for millions of IDs."""
    return np.concatenate(
        [
            names.find_indices(ids[start:][:_NAME_BATCH_SIZE])
            for start in range(0, len(ids) + 1, _NAME_BATCH_SIZE)
        ]
    )
