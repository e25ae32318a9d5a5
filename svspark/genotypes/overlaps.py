"""Detects variants that several genotype files hold, which would be tested twice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.alleles import trim_alleles
from svspark.genotypes.chromosomes import Extent, merge_ranges, normalize_chromosome
from svspark.genotypes.selection import Region, Selection
from svspark.genotypes.source import Chunk, GenotypeFile
from svspark.genotypes.variant_names import format_site_names, hash_strings


def check_distinct_variants(
    extents: Mapping[GenotypeFile, Extent],
    selection: Selection,
    plan_chunks: Callable[[GenotypeFile, Selection], Sequence[Chunk]],
) -> None:
    """Raise InputError if two files hold the same variant of `selection`.

    Sites are read only where the files' `extents` overlap. `plan_chunks(file, selection)` returns a file's
    chunks.
    """
    for chrom, shared in _find_shared_regions(extents, selection.human_codes).items():
        keys_by_member: dict[GenotypeFile, NDArray[np.uint64]] = {}
        for member, regions in shared.items():
            if not selection.may_include_ranges(
                merge_ranges({chrom: (first, last)} for _, first, last in regions)
            ):
                continue
            key_arrays = [np.zeros(0, np.uint64)]
            for sites in _read_sites(plan_chunks(member, replace(selection, regions=regions)), selection):
                key_arrays.append(keys := hash_strings(_make_variant_keys(trim_alleles(sites))))
                for other, other_keys in keys_by_member.items():
                    if (
                        is_repeated := other_keys[
                            np.searchsorted(other_keys, keys).clip(max=len(other_keys) - 1)
                        ]
                        == keys
                    ).any():
                        raise InputError(
                            f"{other.files[0]} and {member.files[0]} both hold the variant "
                            f"{format_site_names(sites)[is_repeated.argmax()]}, which would be tested twice. "
                            "Name one of the two, or leave what they share out with --exclude."
                        )
            if len(keys := np.concatenate(key_arrays)):
                keys_by_member[member] = np.sort(keys)


def _read_sites(chunks: Sequence[Chunk], selection: Selection) -> Iterator[pa.Table]:
    """Yield the variants of `chunks` that `selection` includes."""
    for chunk in chunks:
        for sites in chunk.sites():
            yield from selection.filter_variants(sites)


def _find_shared_regions(
    extents: Mapping[GenotypeFile, Extent], human_codes: bool
) -> dict[str, dict[GenotypeFile, list[Region]]]:
    """Return, by chromosome and file, the regions of `extents` that another file may cover too."""
    spans = defaultdict(list)
    for member, extent in extents.items():
        canonical_spans = (
            (normalize_chromosome(name, human_codes), span) for name, span in extent.ranges.items()
        )
        for chrom, span in merge_ranges(
            {"X" if name == "XY" else name: span} for name, span in canonical_spans
        ).items():
            spans[chrom].append((*span, member))
    shared: dict[str, dict[GenotypeFile, list[Region]]] = defaultdict(lambda: defaultdict(list))
    for chrom, on_chrom in spans.items():
        on_chrom.sort(key=lambda span: span[0])
        for index, (_, end, member) in enumerate(on_chrom):
            for first, last, other in on_chrom[index + 1 :]:
                if first > end:
                    break
                for file in (member, other):
                    shared[chrom][file].append((chrom, first, min(end, last)))
    return shared


def _make_variant_keys(sites: pa.Table) -> pa.Array:
    """Return a key for each of `sites`, on one chromosome, that is equal for a variant in any format."""
    ref = pc.utf8_upper(sites["ref"])
    alt = pc.utf8_upper(sites["alt"])
    alleles = pc.binary_join_element_wise(ref, alt, ":")
    # PLINK 1 may swap a SNP's alleles. Swapping an indel's gives another variant.
    swap = pc.and_(pc.equal(pc.utf8_length(ref), pc.utf8_length(alt)), pc.greater(ref, alt))
    alleles = pc.if_else(swap, pc.binary_join_element_wise(alt, ref, ":"), alleles)
    # Without a position or bases, only the ID tells variants apart.
    has_bases = pc.and_(pc.greater(sites["pos"], 0), pc.match_substring_regex(alleles, "^[ACGT]+:[ACGT]+$"))
    parts = sites["pos"].cast(pa.string()), alleles, pc.if_else(has_bases, "", sites["id"])
    return pc.binary_join_element_wise(*parts, ":").combine_chunks()
