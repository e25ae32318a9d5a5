"""The traits that a worker scans together, sharing their passes over the genotypes."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from svspark.association.analysis import MAX_VARIANTS
from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.association.teams import Team, teams_of
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.quality import withhold_rare_strata
from svspark.genotypes.kernels.sharing import SharedSums
from svspark.genotypes.matrices import Genotypes
from svspark.genotypes.source import VariantBlock
from svspark.results.columns import Status, sumstats

SumsByScanner = dict[TraitScanner, SharedSums]


class TraitBatch:
    def __init__(self, traits: Iterable[PreparedTrait]) -> None:
        self.scanners = [TraitScanner(trait) for trait in traits]
        self._teams: dict[tuple[str, ...], list[Team]] = {}  # of one kind of chromosome at a time

    def _get_chromosome_kinds(self, chrom: str) -> tuple[str, ...]:
        """Return each trait's kind of `chrom`. Chromosomes of one kind use the same model."""
        return tuple(scanner.kind(chrom) for scanner in self.scanners)

    def _iter_segments(self, chroms: NDArray[np.object_]) -> Iterator[tuple[slice, str | None]]:
        """Yield slices of `chroms` in which no trait's model changes, each with one of its chromosomes.

        If the kinds of chromosome are interleaved, the slices are mixed, and their chromosome is None.
        """
        starts = np.flatnonzero(np.r_[True, chroms[1:] != chroms[:-1]])
        kinds = list(map(cache(self._get_chromosome_kinds), chroms[starts]))
        starts = starts[[True, *(previous != following for previous, following in pairwise(kinds))]]
        is_sorted = len(starts) == len(set(kinds))
        for start, stop in pairwise([*(starts if is_sorted else [0]), len(chroms)]):
            for first in range(start, stop, MAX_VARIANTS):
                yield slice(first, min(first + MAX_VARIANTS, stop)), chroms[start] if is_sorted else None

    def _compute_shared_sums(self, genotypes: Genotypes, chrom: str | None) -> SumsByScanner:
        """Return each grouped trait's shared sums of `genotypes`, or no sums if `chrom` is None."""
        if chrom is None or (kinds := self._get_chromosome_kinds(chrom)) not in self._teams:
            self._teams.clear()  # they reference the models that are about to be replaced
            if chrom is None:
                return {}
            self._teams[kinds] = list(teams_of(self.scanners, chrom))
        sums_by_team = [(team.members, team.sums(genotypes)) for team in self._teams[kinds]]
        return {member: sums for members, sums in sums_by_team for member in members}

    def iter_result_tasks(self, block: VariantBlock) -> Iterator[tuple[int, Callable[[], pa.Table]]]:
        """Yield (row count, function that computes the rows) for each segment of `block` and each trait."""
        chroms = block.variants["chrom"].to_numpy()
        statuses = np.select(
            [block.is_failed, block.is_excluded], [Status.failed_filter, Status.spanning_deletion], Status.ok
        )
        for segment, chrom in self._iter_segments(chroms) if len(block) else ():
            variants = block.variants[segment]
            genotypes = block.genotypes.take(segment)
            get_shared_sums = cache(
                partial(self._compute_shared_sums, genotypes, chrom)
            )  # a resumed task may skip the segment
            for scanner in self.scanners:
                yield (
                    len(variants),
                    partial(
                        _compute_rows,
                        scanner,
                        variants,
                        genotypes,
                        chroms[segment],
                        statuses[segment],
                        get_shared_sums,
                    ),
                )


def _compute_rows(
    scanner: TraitScanner, variants: pa.Table, genotypes: Genotypes, chroms: NDArray[np.object_],
    statuses: NDArray[np.integer], get_shared_sums: Callable[[], SumsByScanner],
) -> pa.Table:  # fmt: skip
    """Return one trait's rows. Where `statuses` is not `ok`, a row has that status and no estimates."""
    columns = scanner.scan(genotypes, chroms, get_shared_sums().get(scanner))
    prepared = scanner.prepared
    if (is_excluded := statuses != Status.ok).any():
        for name, values in AssociationResults.create_untested(statuses[is_excluded]).columns().items():
            columns[name][is_excluded] = values
    return sumstats(prepared.trait.name, variants, withhold_rare_strata(columns, prepared.filters))
