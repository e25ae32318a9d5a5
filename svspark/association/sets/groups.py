"""From the chunks that hold some sets' variants to those sets' result rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa

from svspark.association.analysis import Analysis
from svspark.association.scanner import TraitScanner
from svspark.association.sets.common_variants import CONDITIONING_THRESHOLD, CommonVariantSearch
from svspark.association.sets.genes import compute_gene_rows
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.sets.sites import Sites
from svspark.association.sets.tester import NO_MEMBERS, Members, Row, SetTester
from svspark.genotypes.selection import Region
from svspark.genotypes.source import Chunk, Reader
from svspark.results.columns import SINGLETONS, set_stats
from svspark.study.sets.masks import Mask
from svspark.study.sets.membership import Sets

MAX_SET_VARIANTS = 20_000
_MAX_MERGED_CHUNKS = 8
_logistic_scanners: WeakKeyDictionary[TraitScanner, TraitScanner] = WeakKeyDictionary()

# The columns variant_index, annotation, domain and weight, with a row for each entry and rare variant.
Memberships = dict[str, np.ndarray]


@dataclass(frozen=True)
class SetDesign:
    """The sets, and the masks and cut-offs that give each set its rows."""

    load_sets: Callable[[], Sets]  # as the driver read them
    masks: tuple[Mask, ...]
    cutoffs: tuple[float, ...]  # ascending
    threshold: float
    common_variants: CommonVariantSearch | None  # None disables conditioning


@dataclass(frozen=True)
class SetGroup:
    """Neighbouring sets, and every chunk that holds a variant of theirs."""

    design: SetDesign
    sets: Mapping[int, tuple[int, ...]]  # each set's index, and the keys of its `chunks`
    chrom: str  # whose samples and covariates they are tested with
    chunks: Mapping[int, Chunk]  # by their index among the source's chunks

    def select_set(self, set_index: int) -> SetGroup:
        keys = self.sets[set_index]
        return replace(self, sets={set_index: keys}, chunks={key: self.chunks[key] for key in keys})


class _SetResult(NamedTuple):
    rows: list[Row]
    regions: list[Region]  # in which to search for common variants; none unless p_gene is small


def merge_set_groups(groups: Sequence[SetGroup]) -> list[SetGroup]:
    """Merge adjacent `groups`: a set at a chunk's end needs the next chunk, and batched fits are faster."""
    merged_groups: list[SetGroup] = []
    for group in groups:
        last = merged_groups[-1] if merged_groups else None
        chunks = {**last.chunks, **group.chunks} if last else {}
        if last and last.chrom == group.chrom and len(chunks) <= _MAX_MERGED_CHUNKS:
            merged_groups[-1] = replace(last, sets={**last.sets, **group.sets}, chunks=chunks)
        else:
            merged_groups.append(group)
    return merged_groups


def needs_logistic_model(kind: str, link: str) -> bool:
    """Tell whether a trait's effect per carrier comes from a second model, so as to be an odds ratio."""
    return kind in ("binary", "ordinal") and link != "logit"


def _get_carrier_analysis(scanner: TraitScanner, chrom: str) -> Analysis | None:
    """Return the model of the effect per carrier."""
    prepared = scanner.prepared
    if not needs_logistic_model(prepared.trait.kind, prepared.options.link):
        return scanner.analysis(chrom)
    if scanner not in _logistic_scanners:
        _logistic_scanners[scanner] = TraitScanner(
            replace(prepared, options=replace(prepared.options, link="logit"), null_fit_caches={})
        )
    return _logistic_scanners[scanner].analysis(chrom)


def _read_rare_variants(
    scanner: TraitScanner, analysis: Analysis, group: SetGroup, read: Reader
) -> tuple[RareVariants, Sites, dict[int, Memberships]] | None:
    """Return the rare variants of `group`, their sites and each set's memberships, or None without any."""
    design = group.design
    sets = design.load_sets()
    is_in_any_mask = np.any([mask.match_annotations(sets.annotations) for mask in design.masks], 0)
    entry_sets = sets.rows["set"].to_numpy()
    entry_annotations = sets.rows["annotation"].to_numpy()
    parts: list[RareVariants] = []
    site_tables = []
    pairs = []
    for block in (block for _, chunk in sorted(group.chunks.items()) for block in read(chunk)):
        entries, rows = sets.find_members(block.variants)
        is_needed = (
            np.isin(entry_sets[entries], list(group.sets)) & is_in_any_mask[entry_annotations[entries]]
        )
        entries = entries[is_needed]
        rows = rows[is_needed]
        needed_rows = np.unique(rows)
        if not len(needed_rows):
            continue
        variant_indices = np.full(len(block), -1)  # in the concatenated `parts`
        for chrom, on_chrom in scanner.split(block.variants["chrom"].to_numpy()[needed_rows]):
            genotypes = block.genotypes.take(_convert_to_slice(needed_rows[on_chrom]))
            rare = RareVariants.from_genotypes(analysis, scanner.groups(chrom), genotypes, design.cutoffs[-1])
            rare_rows = needed_rows[on_chrom][rare.rows]
            variant_indices[rare_rows] = sum(len(part.rows) for part in parts) + np.arange(len(rare_rows))
            parts.append(rare)
            site_tables.append(block.variants.take(rare_rows))
        pairs.append(np.array([entries, variant_indices[rows]])[:, variant_indices[rows] >= 0])
    if not parts:
        return None
    entries, variant_indices = np.hstack(pairs)
    memberships = _split_by_set(sets.rows.iloc[entries].assign(variant_index=variant_indices))
    return RareVariants.concatenate_parts(parts), Sites(pa.concat_tables(site_tables)), memberships


def _convert_to_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Return consecutive `rows` as a slice, which indexes without a copy, and others unchanged."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def _split_by_set(pairs: pd.DataFrame) -> dict[int, Memberships]:
    """Split `pairs` by set, sorted by variant. A repeated variant's largest weight is first."""
    pairs = pairs.sort_values(["set", "variant_index", "weight"], ascending=[True, True, False])
    columns = {name: pairs[name].to_numpy() for name in ("variant_index", "annotation", "domain", "weight")}
    set_indices, starts = np.unique(pairs["set"], return_index=True)
    spans = map(slice, starts, [*starts[1:], None])
    return {
        set_index: {name: column[span] for name, column in columns.items()}
        for set_index, span in zip(set_indices.tolist(), spans)
    }


def _iter_masked_members(
    sets: Sets, design: SetDesign, set_index: int, memberships: Memberships | None,
    variants: RareVariants | None,
) -> Iterator[tuple[Row, Members]]:  # fmt: skip
    """Yield the label and the variants of each of a set's rows: by domain, mask and cut-off."""
    for domain in (*sets.get_domains(set_index), None):
        for mask in design.masks:
            mask_name = mask.name if domain is None else f"{sets.domains[domain]}.{mask.name}"
            members = NO_MEMBERS
            if memberships:
                in_mask = mask.match_annotations(sets.annotations)[memberships["annotation"]]
                if domain is not None:
                    in_mask &= memberships["domain"] == domain
                indices, first = np.unique(memberships["variant_index"][in_mask], return_index=True)
                members = Members(
                    indices, memberships["weight"][in_mask][first] if sets.is_weighted else None
                )
            for cutoff in design.cutoffs:
                label = {"set": sets.names[set_index], "mask": mask_name, "max_maf": cutoff}
                yield label, _apply_cutoff(variants, members, cutoff) if variants else members


def _apply_cutoff(variants: RareVariants, members: Members, cutoff: float) -> Members:
    if cutoff == SINGLETONS:
        return members.select_variants(np.floor(variants.mac[members.indices] + 0.5) == 1)
    return members.select_variants(variants.maf[members.indices] <= cutoff)


def _test_sets(scanner: TraitScanner, group: SetGroup, read: Reader) -> list[_SetResult]:
    """Return the result of each set of `group` under the model of `scanner`."""
    design = group.design
    sets = design.load_sets()
    trait = scanner.prepared.trait
    analysis = scanner.analysis(group.chrom)
    constants = {
        "trait": trait.name,
        "n": analysis.null.n_samples if analysis else int(trait.analysed().sum()),
    }
    inputs = _read_rare_variants(scanner, analysis, group, read) if analysis else None
    results = []
    if not (analysis and inputs):
        constants |= {"n_variants": 0, "mac": 0, "status": "no_variants" if analysis else "not_converged"}
        for set_index in group.sets:
            labels = [label for label, _ in _iter_masked_members(sets, design, set_index, None, None)]
            rows = [constants | label | {"lead": index == 0} for index, label in enumerate(labels)]
            results.append(_SetResult(rows, []))
        return results

    variants, sites, memberships = inputs
    masked_sets = [
        list(_iter_masked_members(sets, design, set_index, memberships.get(set_index), variants))
        for set_index in group.sets
    ]
    genes = [
        [members if len(members.indices) <= MAX_SET_VARIANTS else NO_MEMBERS for _, members in masked_set]
        for masked_set in masked_sets
    ]
    carrier_analysis = _get_carrier_analysis(scanner, group.chrom)
    tester = SetTester(analysis, scanner.groups(group.chrom), variants, carrier_analysis)
    statistics_by_set = compute_gene_rows(tester, genes, design.threshold, sites.names)
    for set_index, masked_set, statistics in zip(group.sets, masked_sets, statistics_by_set):
        rows = []
        for (label, (indices, _)), row in zip(masked_set, statistics):
            if len(indices) > MAX_SET_VARIANTS:
                row = {name: value for name, value in row.items() if "carriers" not in name}
                row |= {"status": "too_large", "n_variants": len(indices), "mac": variants.mac[indices].sum()}
            rows.append(constants | label | sites.describe_variants(indices) | row)
        regions = []
        if design.common_variants and statistics[0]["p_gene"] < max(design.threshold, CONDITIONING_THRESHOLD):
            variant_indices = memberships[set_index]["variant_index"]
            regions = sites.find_regions(variant_indices, design.common_variants.window_bp)
        results.append(_SetResult(rows, regions))
    return results


def scan_sets(scanner: TraitScanner, group: SetGroup, read: Reader) -> pa.Table:
    """Return a result row for each of the group's sets, masks and cut-offs.

    A set with a small p_gene is tested again, given any significant common variants near it.
    """
    all_rows = []
    search = group.design.common_variants
    for set_index, (rows, regions) in zip(group.sets, _test_sets(scanner, group, read)):
        columns = {"p_gene_unconditioned": rows[0].get("p_gene")}
        if search and regions:
            conditioned, names = search.condition_model(scanner, group.chrom, regions)
            if names:
                [(rows, _)] = _test_sets(conditioned, group.select_set(set_index), read)
                columns["conditioned_on"] = ",".join(names)
        all_rows += [row | columns for row in rows]
    return set_stats(all_rows)
