"""The minimal form of an allele, and which of a record's IDs belongs to which ALT."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

SPANNING_DELETIONS = "*", "<*:DEL>"  # the second is GATK 3's spelling
_BASES = re.compile(r"[ACGTN]+", re.IGNORECASE)
# An ID that ends in a position, REF and ALT, such as chr1_1000_A_T or 1:1000:A:T.
_ALLELE_ID = re.compile(r"^.+[_:-](?P<pos>\d+)[_:-](?P<ref>[ACGTN]+)[_:/>-](?P<alt>[ACGTN]+|\*)$")


def _count_common_prefix(first: str, second: str) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first.upper(), second.upper())) if a != b)
    return next(differences, min(len(first), len(second)))


def trim_allele(pos: int, ref: str, alt: str) -> tuple[int, str, str]:
    """Remove the common suffix of `ref` and `alt`, then their common prefix, leaving a base in each.

    Symbolic alleles are returned unchanged. Indels are not left-aligned, which needs the reference genome.
    """
    if min(len(ref), len(alt)) < 2 or not _BASES.fullmatch(ref + alt):
        return pos, ref, alt
    if suffix_length := _count_common_prefix(ref[:0:-1], alt[:0:-1]):
        ref = ref[:-suffix_length]
        alt = alt[:-suffix_length]
    prefix_length = _count_common_prefix(ref[:-1], alt[:-1])
    return pos + prefix_length * (pos > 0), ref[prefix_length:], alt[prefix_length:]


def trim_alleles(variants: pa.Table) -> pa.Table:
    """Return `variants` with the columns pos, ref and alt in minimal form, and the others unchanged."""
    lengths = (pc.binary_length(variants[name]).fill_null(0).to_numpy() for name in ("ref", "alt"))
    may_be_padded = np.minimum(*lengths) > 1
    if not may_be_padded.any():
        return variants
    names = ["pos", "ref", "alt"]
    candidates = (column.to_pylist() for column in variants.select(names).filter(may_be_padded).columns)
    for name, values in zip(names, zip(*map(trim_allele, *candidates))):
        column = variants[name].combine_chunks()
        trimmed = pc.replace_with_mask(column, may_be_padded, pa.array(values, column.type))
        variants = variants.set_column(variants.schema.get_field_index(name), name, trimmed)
    return variants


def _parse_allele_id(name: str) -> tuple[int, str, str] | None:
    """Return the minimal allele that an ID spells, or None for an opaque ID such as an rsID."""
    match = _ALLELE_ID.fullmatch(name.upper())
    return trim_allele(int(match[1]), match[2], match[3]) if match else None


def _find_ids_of_allele(ids: Sequence[str], pos: int, ref: str, alt: str) -> list[str]:
    """Return the `ids` that spell this allele, at `pos` if any does. A liftover changes `pos` but not IDs."""
    allele = trim_allele(pos, ref.upper(), alt.upper())
    parsed = {name: spelled for name in ids if (spelled := _parse_allele_id(name))}
    exact = [name for name, spelled in parsed.items() if spelled == allele]
    return exact or [name for name, spelled in parsed.items() if spelled[1:] == allele[1:]]


def has_id_of_other_alt(variants: pa.Table) -> NDArray[np.bool_]:
    """Tell which rows have an ID that spells their position and REF, but another ALT.

    plink2 and bcftools name a multi-allelic record after its first ALT.
    """
    spelled = pc.extract_regex(pc.utf8_upper(variants["id"]), _ALLELE_ID.pattern)
    pos, ref, alt = (pc.utf8_upper(variants[name].cast(pa.string())) for name in ("pos", "ref", "alt"))
    conditions = (
        pc.equal(pc.struct_field(spelled, "pos"), pos),
        pc.equal(pc.struct_field(spelled, "ref"), ref),
        pc.not_equal(pc.struct_field(spelled, "alt"), alt),
        pc.match_substring_regex(alt, f"^{_BASES.pattern}$"),  # a .bim may have 0 for an unobserved ALT
    )
    return np.all([condition.fill_null(False) for condition in conditions], axis=0)


def select_row_ids(joined_ids: str, pos: int, ref: str, alt: str) -> list[str]:
    """Return the `;`-separated IDs that name one ALT. Splitting a record copies all its IDs to each row."""
    ids = joined_ids.split(";")
    if not (matching := _find_ids_of_allele(ids, pos, ref, alt)):
        return ids
    return [name for name in ids if name in matching or not _parse_allele_id(name)]


def assign_allele_ids(joined_ids: str, pos: int, ref: str, alts: Sequence[str]) -> list[str]:
    """Return the ID of each of a record's `alts`.

    Of several IDs, one that spells an ALT belongs to that ALT only. Otherwise, one ID for each ALT is taken
    in order, and any other number of IDs is shared by all.
    """
    if len(alts) < 2 or ";" not in joined_ids:
        return [joined_ids] * len(alts)
    ids = joined_ids.split(";")
    ids_by_alt = [_find_ids_of_allele(ids, pos, ref, alt) for alt in alts]
    if any(ids_by_alt):
        return [
            ";".join(name for name in ids if name in matching or not _parse_allele_id(name)) or "."
            for matching in ids_by_alt
        ]
    if len(ids) == sum(alt not in SPANNING_DELETIONS for alt in alts):
        remaining_ids = iter(ids)
        return ["." if alt in SPANNING_DELETIONS else next(remaining_ids) for alt in alts]
    return [joined_ids] * len(alts)
