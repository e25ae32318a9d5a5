"""How users name variants: by the ID, by its `;`-separated parts, or as chrom:pos:ref:alt, padded or not."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.genotypes.alleles import has_id_of_other_alt, select_row_ids, trim_allele
from svspark.genotypes.chromosomes import normalize_chromosomes
from svspark.io.files import cache_per_process, open_text, translate_read_errors
from svspark.io.payload import Payload
from svspark.io.storage import Location

_SITE_NAME = r"^[^:]+:\d+:[^:]+:[^:]+$"
_MAY_BE_PADDED = r"^[^:]+:\d+:[^:]{2,}:[^:]{2,}$"


def format_site_names(variants: pa.Table) -> pa.ChunkedArray:
    """Return each variant's chrom:pos:ref:alt."""
    parts = (variants[name].cast(pa.string()) for name in ("chrom", "pos", "ref", "alt"))
    return pc.binary_join_element_wise(*parts, ":")


def _trim_site_name(name: str) -> str:
    chrom, pos, ref, alt = name.split(":")
    return ":".join(map(str, (chrom, *trim_allele(int(pos), ref, alt))))


def _make_keys(names: pa.Array, human_codes: bool) -> pa.Array:
    """Return a key for each of `names` that ignores letter case, chromosome spelling and allele padding."""
    is_site = pc.match_substring_regex(names, _SITE_NAME)
    if is_site.true_count:
        may_be_padded = pc.match_substring_regex(names, _MAY_BE_PADDED)
        trimmed = pa.array(map(_trim_site_name, names.filter(may_be_padded).to_pylist()), names.type)
        names = pc.replace_with_mask(names, may_be_padded, trimmed)
        chrom_and_rest = pc.split_pattern(names.filter(is_site), ":", max_splits=1)
        chroms = pc.replace_substring_regex(
            normalize_chromosomes(pc.list_element(chrom_and_rest, 0), human_codes), "^XY$", "X"
        )
        names = pc.replace_with_mask(
            names, is_site, pc.binary_join_element_wise(chroms, pc.list_element(chrom_and_rest, 1), ":")
        )
    return pc.utf8_lower(names).cast(pa.large_string())


def _list_variant_names(variants: pa.Table) -> tuple[pa.Array, NDArray[np.intp]]:
    """Return every name of `variants`, and the index of the row that each name belongs to."""
    ids = variants["id"].combine_chunks().fill_null(".")
    rows = np.arange(len(variants))
    joined_id_rows = np.flatnonzero(pc.match_substring(ids, ";"))
    columns = variants.select(["id", "pos", "ref", "alt"]).take(joined_id_rows).to_pydict().values()
    parts = pa.array(map(select_row_ids, *columns), pa.list_(pa.string()))
    ids = pc.if_else(has_id_of_other_alt(variants), ".", ids)
    names = pa.concat_arrays(
        [ids, format_site_names(variants).combine_chunks().fill_null("."), parts.flatten()]
    )
    return names, np.concatenate([rows, rows, joined_id_rows[pc.list_parent_indices(parts).to_numpy()]])


def hash_strings(keys: pa.Array) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each string in `keys`."""
    return pd.util.hash_array(keys.to_numpy(zero_copy_only=False), categorize=False)


@dataclass(frozen=True)
class VariantNames:
    """A set of variant names, each with an index. It takes several times less memory than a Python set."""

    hashes: NDArray[np.uint64]  # ascending
    keys: pa.Array  # in the same order
    human_codes: bool  # that of the genotypes

    @classmethod
    def from_names(cls, names: pa.Array, human_codes: bool = True) -> Self:
        """Index the distinct `names`, leaving out the empty string and `.`, which means no ID."""
        keys = pc.unique(_make_keys(names, human_codes))
        keys = keys.filter(pc.invert(pc.is_in(keys, pa.array(["", "."], keys.type))))
        hashes = np.concatenate(
            [hash_strings(keys[start:][: 1 << 18]) for start in range(0, len(keys) + 1, 1 << 18)]
        )
        order = np.argsort(hashes)
        return cls(hashes[order], keys.take(order), human_codes)

    def __len__(self) -> int:
        return len(self.keys)

    def find_indices(self, names: pa.Array) -> NDArray[np.intp]:
        """Return the index of each of `names`, or -1 for a name that is not in the set."""
        if not len(self):
            return np.full(len(names), -1)
        keys = _make_keys(names, self.human_codes)
        candidates = np.searchsorted(self.hashes, hash_strings(keys)).clip(max=len(self) - 1)
        return np.where(pc.equal(self.keys.take(candidates), keys), candidates, -1)

    def match_variants(self, variants: pa.Table) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return (name indices, row indices) of all matches with `variants`. Pairs may repeat."""
        names, rows = _list_variant_names(variants)
        numbers = self.find_indices(names)
        return numbers[numbers >= 0], rows[numbers >= 0]

    def mask_variants(self, variants: pa.Table) -> NDArray[np.bool_]:
        """Return the mask of `variants` that any name matches."""
        return np.bincount(self.match_variants(variants)[1], minlength=len(variants)) > 0


def read_names(file: Location) -> pa.Array:
    """Return every word of `file`. A header or an extra column only adds names that match nothing."""
    batches = [pa.array([], pa.string())]
    with translate_read_errors(file), open_text(file) as text:
        while lines := "".join(text.readlines(1 << 22)):
            words = lines.replace('"', " ").split()
            # An ID may itself hold a comma or semicolon, so the whole word counts as well as its parts.
            words += [part for word in words if "," in word or ";" in word for part in re.split("[,;]", word)]
            batches.append(pa.array(words, pa.string()))
    return pa.concat_arrays(batches)


@dataclass(frozen=True)
class VariantList:
    """The names of --extract or --exclude, as the driver read them. Workers never open the file."""

    path: str
    names: Payload

    def __str__(self) -> str:
        return self.path

    def get_names(self, human_codes: bool) -> VariantNames:
        """Return the names as an index, which each process builds once."""
        return _index_names(self.names, human_codes)


@lru_cache(2)
def _index_names(names: Payload, human_codes: bool) -> VariantNames:
    return VariantNames.from_names(names.load(), human_codes)


@cache_per_process(2)
def read_variant_list(file: Location) -> VariantList:
    """Read `file`, or return the cached list if its size and modification time are unchanged."""
    return VariantList(str(file), Payload.from_value(read_names(file)))
