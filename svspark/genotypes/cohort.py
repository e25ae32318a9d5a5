"""Combines genotype files into one cohort, aligning samples by ID and labelling pseudo-autosomal variants."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import (
    PAR_IN_ANY_BUILD,
    Ranges,
    are_human_codes,
    is_within_spans,
    may_be_par,
    merge_ranges,
    normalize_chromosome,
)
from svspark.genotypes.formats.ploidy import RecordsPloidy, infer_sex_from_ploidy
from svspark.genotypes.overlaps import check_distinct_variants
from svspark.genotypes.sample_alignment import (
    find_member_columns,
    merge_sample_lists,
    read_member_samples,
    reorder_samples,
)
from svspark.genotypes.selection import Selection
from svspark.genotypes.site_filters import ScreenedChunk, SiteFilter
from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX, Chunk, GenotypeFile, VariantBlock
from svspark.genotypes.store import Store
from svspark.io.sample_ids import ABSENT
from svspark.io.storage import Location

log = logging.getLogger(__name__)
_MIN_SHARED_FRACTION = (
    0.9  # the default --min-call-rate: a file with fewer of the samples has no variant to test
)


class Cohort:
    """The GenotypeSource of all formats. Samples are in the order of the first file with the most."""

    def __init__(
        self, members: Sequence[GenotypeFile], selection: Selection, accepted_filters: Sequence[str] = ()
    ) -> None:
        """Align the samples of `members`; raise InputError if two of them hold a variant of `selection`.

        `accepted_filters` are the FILTER values to treat as PASS.
        """
        self._members = members
        self.selection = selection
        self._site_filter = SiteFilter(frozenset(";".join(accepted_filters).lower().split(";")))
        self._sample_counts = {member: len(read_member_samples(member)) for member in members}
        self._extents = {member: member.read_extent() for member in members}
        self.human_codes = not any(
            extent.has_more_autosomes for extent in self._extents.values()
        ) and are_human_codes(name for extent in self._extents.values() for name in extent.ranges)
        if not self.human_codes:
            log.info("The genotypes have more than 22 autosomes, so 23 to 26 are autosomes too.")
        self._basis: tuple[GenotypeFile, ...] = (max(members, key=self._sample_counts.__getitem__),)
        self._reordered: set[GenotypeFile] = set()
        self._align_samples()
        check_distinct_variants(
            self._extents, selection.with_human_codes(self.human_codes), self._plan_member_chunks
        )

    @property
    def files(self) -> list[Location]:
        return [file for member in self._members for file in member.files]

    @property
    def ranges(self) -> Ranges:
        return merge_ranges(extent.ranges for extent in self._extents.values())

    @property
    def genome_build(self) -> str | None:
        builds = {extent.genome_build for extent in self._extents.values()} - {None}
        return builds.pop() if len(builds) == 1 else None

    def chunks(self, selection: Selection) -> list[Chunk]:
        """Return the chunks of `selection` in every file, with samples in the cohort's order."""
        selection = selection.with_human_codes(self.human_codes)
        chunks = [
            CohortChunk(chunk, member, self._basis if member in self._reordered else (), self.human_codes)
            for member in self._members
            for chunk in self._plan_member_chunks(member, selection)
        ]
        return [ScreenedChunk(chunk, self._site_filter, selection.keeps_excluded) for chunk in chunks]

    def _plan_member_chunks(self, member: GenotypeFile, selection: Selection) -> Sequence[Chunk]:
        return member.chunks(selection, self._sample_counts[member])

    def _align_samples(self) -> None:
        """Set `samples` to the union of the files' samples, with each one's sex from any file that has it."""
        samples = merge_sample_lists(*self._basis)
        sex_evidence = np.zeros((2, 3, len(samples)), bool)  # stated or shown by ploidy, sex, sample
        absent_by_member = {}
        for member in self._members:
            columns = find_member_columns(member, *self._basis)
            if columns is None:
                columns = np.arange(len(samples))
            else:
                self._reordered.add(member)
            present_rows = np.flatnonzero(columns != ABSENT)
            if len(present_rows) < self._sample_counts[member] and member not in self._basis:
                self._check_sample_overlap(member)
                self._basis += (member,)
                return self._align_samples()
            if len(present_rows) < len(samples):
                absent_by_member[member] = columns == ABSENT
            # Often only the file of X knows the sexes.
            for evidence, sexes in zip(
                sex_evidence, (read_member_samples(member).sex, _get_sample_sexes(member, self.human_codes))
            ):
                evidence[sexes[columns[present_rows]], present_rows] = True
        male, female = np.where(sex_evidence[0, [MALE, FEMALE]].any(axis=0), *sex_evidence[:, [MALE, FEMALE]])
        if conflict_count := (male & female).sum():
            log.warning(
                "The genotype files disagree on the sex of %s samples, so it is unknown.", conflict_count
            )
        sex = np.where(male == female, UNKNOWN_SEX, np.where(male, MALE, FEMALE)).astype(np.int8)
        self.samples = replace(samples, sex=sex, human_codes=self.human_codes)
        for member, absent in absent_by_member.items():
            self._report_absent_samples(member, absent)

    def _check_sample_overlap(self, member: GenotypeFile) -> None:
        """Raise InputError if the largest file lacks too many of the samples of `member`."""
        columns = find_member_columns(self._basis[0], member)
        largest = self._basis[0]
        assert columns is not None
        if (columns != ABSENT).mean() < _MIN_SHARED_FRACTION:
            raise _make_overlap_error(
                largest, member.files[0], read_member_samples(member).iid[columns == ABSENT]
            )

    def _report_absent_samples(self, member: GenotypeFile, absent: NDArray[np.bool_]) -> None:
        """Log the samples that `member` lacks (the mask `absent`), or raise InputError if too many."""
        chroms = {normalize_chromosome(name, self.human_codes) for name in self._extents[member].ranges}
        if 1 - absent.mean() < _MIN_SHARED_FRACTION and not chroms <= {"X", "XY", "Y", "MT"}:
            raise _make_overlap_error(member, "the other files", self.samples.iid[absent])
        absent_among_tested = absent[self.samples.sex == MALE] if chroms == {"Y"} else absent
        message = f"{member.files[0]} lacks {absent.sum():,} of the {len(absent):,} samples."
        message += " Their calls are missing there."
        if len(absent_among_tested) - absent_among_tested.sum() < _MIN_SHARED_FRACTION * len(
            absent_among_tested
        ):
            log.warning("%s To test its variants, lower --min-call-rate or scan it by itself.", message)
        else:
            log.info("%s", message)


def _make_overlap_error(
    member: GenotypeFile, other_files: object, absent_ids: NDArray[np.object_]
) -> InputError:
    """Return the error for a `member` that lacks the samples `absent_ids` of `other_files`."""
    return InputError(
        f"{member.files[0]} lacks {len(absent_ids):,} of the samples in {other_files}, "
        f"such as {absent_ids[0]!r}. "
        f"Files read together must share {_MIN_SHARED_FRACTION:.0%} of their samples; scan these separately."
    )


@dataclass(frozen=True)
class CohortChunk:
    """A chunk of one file, whose blocks get the cohort's sample order and PAR labels."""

    inner: Chunk
    member: GenotypeFile
    basis: tuple[GenotypeFile, ...]  # the files that define the sample order; empty if `member` has it
    human_codes: bool

    @property
    def size(self) -> int:
        return self.inner.size

    def sites(self) -> Iterator[pa.Table]:
        return self.inner.sites()

    def read(self) -> Iterator[VariantBlock]:
        for block in self.inner.read():
            if not isinstance(self.member, Store) and may_be_par(block.variants).any():
                block = label_par(block, _get_sample_sexes(self.member, self.human_codes) == MALE)
            if self.basis:
                block = replace(
                    block,
                    genotypes=reorder_samples(block.genotypes, find_member_columns(self.member, *self.basis)),
                )
            yield block


def label_par(block: VariantBlock, is_male: NDArray[np.bool_]) -> VariantBlock:
    """Return `block` with XY as the chromosome of those variants at the ends of X where males are diploid.

    `is_male` has one entry for each sample. Diploid males are heterozygous more often than homozygous for the
    minor allele, and haploid males less often. That decides the regions in which the genome builds differ; a
    tie is decided by position.
    """
    is_par = may_be_par(block.variants)
    is_par_in_both_builds = is_within_spans(block.variants["pos"].to_numpy(), PAR_IN_ANY_BUILD)
    for row in np.flatnonzero(is_par):
        calls = np.rint(block.genotypes.take(slice(row, row + 1)).values()[0, is_male])
        heterozygote_excess = (calls == 1).sum() - min((calls == 0).sum(), (calls == 2).sum())
        is_par[row] = heterozygote_excess > 0 if heterozygote_excess else is_par_in_both_builds[row]
    chrom = pc.if_else(is_par, "XY", block.variants["chrom"])
    return replace(block, variants=block.variants.set_column(0, "chrom", chrom))


def _get_sample_sexes(member: GenotypeFile, human_codes: bool) -> NDArray[np.int8]:
    """Return each sample's sex as `member` states it, or else as its ploidy on X implies."""
    stated = read_member_samples(member).sex
    if not isinstance(member, RecordsPloidy) or (stated != UNKNOWN_SEX).all():
        return stated
    return np.where(stated == UNKNOWN_SEX, infer_sex_from_ploidy(member, len(stated), human_codes), stated)
