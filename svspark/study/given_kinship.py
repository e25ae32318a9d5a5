"""The pairs of --kinship among the genotyped samples, checked against the markers or the pedigree."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import linalg

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.genotypes.source import Samples
from svspark.io.sample_ids import ABSENT, SampleIds, match_required_ids, match_sample_ids
from svspark.population_structure.kinship_files import KinshipTable, read_kinship_tables
from svspark.population_structure.pairs import MAX_PAIRS, MIN_KINSHIP, Pairs
from svspark.population_structure.pedigree import pedigree_pairs
from svspark.population_structure.relationship import MatrixRelationship

log = logging.getLogger(__name__)
_MIN_CLOSE_KINSHIP = 2**-3.5  # the second degree, which no program's default threshold excludes
_MAX_KINSHIP = 0.75


def reindex_pairs(pairs: Pairs, rows: np.ndarray, listed_count: int) -> Pairs:
    """Index the pairs by genotyped sample. `rows` has each sample's index in the pairs' list, or ABSENT."""
    indices = np.full(listed_count + 1, ABSENT)
    indices[rows] = np.arange(len(rows))
    first = indices[pairs.first]
    second = indices[pairs.second]
    return Pairs(first, second, pairs.kinship)[(first != ABSENT) & (second != ABSENT)]


@dataclass(frozen=True)
class GivenKinship:
    entries: Pairs  # all distinct listed pairs of genotyped samples
    diagonal: Array  # each sample's kinship with itself, or NaN where it is not listed
    pairs: Pairs  # entries of at least MIN_KINSHIP, plus the restored pairs
    restored_count: int

    @classmethod
    def read(cls, sources: Any, samples: Samples, known_pairs: Pairs | None) -> GivenKinship:
        """Read the kinship tables `sources`, and index their pairs by `samples`.

        Omitted pairs are restored from the structure's `known_pairs`, or from the pedigree if that is None.
        """
        sample_ids = SampleIds.from_samples(samples)
        tables = read_kinship_tables(sources)
        entries = _match_tables(tables, sample_ids)
        diagonal = np.full(len(sample_ids), np.nan)
        self_pairs = entries[entries.first == entries.second]
        diagonal[self_pairs.first] = self_pairs.kinship
        # Inbred lines and coefficients of relationship have a diagonal of 1, which shows their scale.
        scale = (
            0.5 / self_pairs.kinship.mean()
            if len(self_pairs) and self_pairs.kinship.mean() > _MAX_KINSHIP
            else 1.0
        )
        entries = replace(entries, kinship=entries.kinship * scale).distinct()
        pairs = entries[entries.kinship >= MIN_KINSHIP]
        _check_limits(pairs, has_diagonal=len(self_pairs) > 0)
        restored = _find_omitted_pairs(pairs, known_pairs, tables, samples)
        return cls(entries, diagonal * scale, Pairs.join([pairs, restored]).distinct(), len(restored))

    def build_matrix(self) -> MatrixRelationship:
        """Return the nearest positive semi-definite matrix of relationships."""
        entries = Pairs.join([self.pairs, self.entries]).distinct()
        matrix = np.diag(2 * np.nan_to_num(self.diagonal, nan=0.5)).astype(np.float32)
        matrix[entries.first, entries.second] = matrix[entries.second, entries.first] = 2 * entries.kinship
        eigenvalues, eigenvectors = linalg.eigh(matrix, overwrite_a=True, driver="evd")
        # Adding to the diagonal changes no model. It may be up to 1 too low, if inbreeding was left out.
        eigenvectors *= np.sqrt((eigenvalues + np.clip(-eigenvalues[0], 0, 1)).clip(0))
        return MatrixRelationship(eigenvectors @ eigenvectors.T)


def _find_omitted_pairs(
    pairs: Pairs, known_pairs: Pairs | None, tables: list[KinshipTable], samples: Samples
) -> Pairs:
    """Return the `known_pairs` absent from `pairs` if any is of second degree or closer, else no pairs."""
    if known_pairs is None:
        with suppress(InputError):  # --kinship is the remedy for a pedigree with too many pairs
            known_pairs = pedigree_pairs(samples)
    if known_pairs is None:
        if all(table.omits_families for table in tables):
            _check_no_families(tables[0], SampleIds.from_samples(samples))
        return Pairs.join()
    omitted = known_pairs[~np.isin(known_pairs.keys, pairs.keys)]
    if not (close_count := np.count_nonzero(omitted.kinship >= _MIN_CLOSE_KINSHIP)):
        return Pairs.join()
    log.warning(
        "%s",
        f"--kinship lacks {close_count:,} pairs of the second degree or closer that the markers or the "
        f"pedigree show, so all {len(omitted):,} pairs that it lacks are added. Check its IDs, and that it "
        "has the pairs within families, which KING writes to the .kin file.",
    )
    return omitted


def _match_tables(tables: list[KinshipTable], sample_ids: SampleIds) -> Pairs:
    rows = [match_sample_ids(sample_ids, table.sample_ids) for table in tables]
    if all((table_rows == ABSENT).all() for table_rows in rows):
        # Matches by family ID, or raises the error that shows both files' IDs.
        rows = [
            (match_required_ids if len(table.sample_ids) else match_sample_ids)(sample_ids, table.sample_ids)
            for table in tables
        ]
    parts = []
    for table, table_rows in zip(tables, rows):
        table_ids = table.sample_ids
        matched_count = np.count_nonzero(table_rows != ABSENT)
        log.info(
            "%s: %d of the %d people listed are genotyped", table_ids.origin, matched_count, len(table_ids)
        )
        parts.append(reindex_pairs(table.pairs, table_rows, len(table_ids)))
    return Pairs.join(parts)


def _check_limits(pairs: Pairs, has_diagonal: bool) -> None:
    if len(pairs) > MAX_PAIRS:
        raise InputError(f"--kinship has {len(pairs):,} related pairs, and the limit is {MAX_PAIRS:,}.")
    if len(pairs) and not has_diagonal and pairs.kinship.max() > _MAX_KINSHIP:
        raise InputError(
            f"--kinship has a kinship of {pairs.kinship.max():g}, where duplicates have 0.5. "
            "If these are coefficients of relationship, or of inbred lines, halve them."
        )


def _check_no_families(table: KinshipTable, sample_ids: SampleIds) -> None:
    if sample_ids.has_families and pc.count_distinct(sample_ids.fid).as_py() < len(sample_ids):
        raise InputError(
            f"--kinship {table.sample_ids.origin} has no pairs within families, and some genotyped "
            "samples share an FID. Give KING's .kin file too."
        )
