"""Matching of two lists of sample IDs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from svspark.genotypes.source import Samples

ABSENT = -1


@dataclass(frozen=True)
class SampleIds:
    """Sample IDs as text, with `origin`, the name that messages give to their file."""

    origin: str
    iid: pa.Array
    fid: pa.Array | None = None
    only_families: bool = False  # true if `iid` holds family IDs because the table has no other ID

    @classmethod
    def from_samples(cls, samples: Samples, origin: object = "the genotypes") -> SampleIds:
        """Return the IDs of the genotyped `samples`."""
        fid = None if samples.fid is None else pa.array(samples.fid, pa.string())
        return cls(str(origin), pa.array(samples.iid, pa.string()), fid)

    def __len__(self) -> int:
        return len(self.iid)

    @cached_property
    def full_ids(self) -> pa.Array:
        """The FID and IID joined by a tab, or the IID alone if there is no FID."""
        return self.iid if self.fid is None else pc.binary_join_element_wise(self.fid, self.iid, "\t")

    @cached_property
    def repeated_iids(self) -> pa.Array:
        return _find_repeated(self.iid)

    @cached_property
    def has_families(self) -> bool:
        """Whether the FID is informative: present, and neither all zero nor a copy of the IID."""
        if self.fid is None:
            return False
        return not (self.fid.equals(self.iid) or pc.all(pc.is_in(self.fid, pa.array(["0", ""]))).as_py())

    def build_joined_ids(self) -> list[pa.Array]:
        """Return each form of FID_IID that another tool may have written for these samples."""
        families = [self.iid, "0"] if self.fid is None else [self.fid]
        return [pc.binary_join_element_wise(family, self.iid, "_") for family in families]

    def format_examples(self) -> str:
        """Return the first three IDs, quoted for a message."""
        return _quote_ids(self.full_ids)

    def check_unique_ids(self) -> None:
        """Raise InputError if a sample is listed more than once."""
        if len(self.repeated_iids) and len(repeated := _find_repeated(self.full_ids)):
            raise InputError(
                t"{self.origin} lists the same sample more than once: {_quote_ids(repeated):private}. "
                t"Keep one entry for each, or give them different IDs."
            )


def match_sample_ids(sample_ids: SampleIds, target_ids: SampleIds) -> NDArray[np.intp]:
    """Return the index in `target_ids` of each of `sample_ids`, or ABSENT.

    The ID form with the most matches is used. Raise InputError if a matching IID is ambiguous without its
    FID.
    """
    best_match = None
    for sample_keys, target_keys in _iter_key_pairs(sample_ids, target_ids):
        indices = pc.index_in(sample_keys, target_keys)
        if best_match is None or indices.null_count < best_match[0].null_count:
            best_match = indices, sample_keys, target_keys
        if 2 * (len(indices) - indices.null_count) > min(len(sample_ids), len(target_ids)):
            break
    assert best_match is not None
    indices, sample_keys, target_keys = best_match
    for side, other_side, ids, other_ids in (
        (sample_ids, target_ids, sample_keys, target_keys),
        (target_ids, sample_ids, target_keys, sample_keys),
    ):
        ambiguous_iids = side.repeated_iids if ids is side.iid and side.fid is not None else ids[:0]
        if len(ambiguous_iids) and len(shared := ambiguous_iids.filter(pc.is_in(ambiguous_iids, other_ids))):
            raise InputError(
                t"The IID {_quote_ids(shared):private} belongs to several families in {side.origin}, and "
                t"{other_side.origin} has no FID to tell them apart. Give both an FID and an IID."
            )
    return np.asarray(indices.fill_null(ABSENT), np.intp)


def match_required_ids(sample_ids: SampleIds, target_ids: SampleIds) -> NDArray[np.intp]:
    """Return the indices of `sample_ids` in `target_ids` by sample ID, or failing that by family ID.

    Unmatched samples get ABSENT. Raise InputError if no sample matches.
    """
    rows = np.full(len(sample_ids), ABSENT, np.intp)
    if not (target_ids.only_families and sample_ids.has_families):
        rows = match_sample_ids(sample_ids, target_ids)
    if (rows == ABSENT).all() and sample_ids.has_families and target_ids.fid is None:
        rows = _match_families(sample_ids, target_ids)
    if (rows == ABSENT).all():
        raise InputError(
            t"{target_ids.origin} has no sample ID in common with {sample_ids.origin}. Its IDs look like "
            t"{target_ids.format_examples():private}, and theirs like "
            t"{sample_ids.format_examples():private}. IDs are compared as text; "
            t"make them agree, or name the right column with --id-column."
        )
    return rows


def _match_families(sample_ids: SampleIds, target_ids: SampleIds) -> NDArray[np.intp]:
    """Return the index in `target_ids` of each FID of `sample_ids`. A matching FID must be unique."""
    families = _find_repeated(sample_ids.fid)
    if len(shared := families.filter(pc.is_in(families, target_ids.iid))):
        raise InputError(
            t"{target_ids.origin} has only family IDs, and the family {_quote_ids(shared):private} has "
            t"several members in {sample_ids.origin}. Give it an IID column."
        )
    indices = pc.index_in(sample_ids.fid, target_ids.iid)
    if indices.null_count < len(indices):
        log.info("%s is joined on the family ID", target_ids.origin)
    return np.asarray(indices.fill_null(ABSENT), np.intp)


def _iter_key_pairs(sample_ids: SampleIds, target_ids: SampleIds) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Yield (keys of `sample_ids`, keys of `target_ids`) for each ID form, the plainest first."""
    both_have_fid = sample_ids.fid is not None and target_ids.fid is not None
    if both_have_fid and (
        (sample_ids.has_families and target_ids.has_families)
        or len(sample_ids.repeated_iids)
        or len(target_ids.repeated_iids)
    ):
        yield sample_ids.full_ids, target_ids.full_ids
    else:
        yield sample_ids.iid, target_ids.iid
    if not sample_ids.has_families:
        yield from ((sample_ids.iid, joined) for joined in target_ids.build_joined_ids())
    if not target_ids.has_families:
        yield from ((joined, target_ids.iid) for joined in sample_ids.build_joined_ids())


def _find_repeated(ids: pa.Array) -> pa.Array:
    """Return the values that occur more than once in `ids`."""
    counts = pc.value_counts(ids)
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def _quote_ids(ids: pa.Array) -> str:
    """Return the first three of `ids`, quoted for a message."""
    quoted = ", ".join(repr(text.replace("\t", " ")) for text in ids[:3].to_pylist())
    return quoted + (", ..." if len(ids) > 3 else "")
