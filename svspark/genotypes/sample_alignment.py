"""Merges the samples of several genotype files, and maps each file's columns to the merged order."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.matrices import MISSING_CALL, MISSING_DOSAGE, Calls, Genotypes, from_units, stack
from svspark.genotypes.source import GenotypeFile, Samples
from svspark.io.files import cache_per_process
from svspark.io.sample_ids import ABSENT, SampleIds, match_sample_ids

_TILE_CELLS = 1 << 20  # bounds what is unpacked at once


@cache_per_process(3)
def read_member_samples(member: GenotypeFile) -> Samples:
    """Return the samples of `member`; raise InputError if it has none, or a duplicate."""
    samples = member.read_samples()
    if not len(samples):
        raise InputError(f"{member.files[0]} holds no samples. Give a file with genotypes.")
    SampleIds.from_samples(samples, member.files[-1]).check_unique_ids()
    return samples


@cache_per_process(2)
def merge_sample_lists(*basis: GenotypeFile) -> Samples:
    """Return the samples of the first file of `basis`, followed by those that each further file adds."""
    if len(basis) == 1:
        return read_member_samples(basis[0])
    earlier_samples = merge_sample_lists(*basis[:-1])
    last_samples = read_member_samples(basis[-1])
    is_new = (
        match_sample_ids(
            SampleIds.from_samples(last_samples, basis[-1].files[0]),
            SampleIds.from_samples(earlier_samples, basis[0].files[0]),
        )
        == ABSENT
    )
    families = last_samples.iid if last_samples.fid is None else last_samples.fid
    fid = None if earlier_samples.fid is None else np.r_[earlier_samples.fid, families[is_new]]
    parents = [
        np.full((len(samples), 2), "0", object) if samples.parents is None else samples.parents
        for samples in (earlier_samples, last_samples)
    ]
    return replace(
        Samples.from_ids(np.r_[earlier_samples.iid, last_samples.iid[is_new]], fid),
        parents=np.r_[parents[0], parents[1][is_new]],
    )


@cache_per_process(2)
def find_member_columns(member: GenotypeFile, *basis: GenotypeFile) -> NDArray[np.intp] | None:
    """Return the column in `member` of each merged sample of `basis`, or ABSENT; None if they are equal."""
    merged_ids = SampleIds.from_samples(merge_sample_lists(*basis), basis[0].files[0])
    member_ids = SampleIds.from_samples(read_member_samples(member), member.files[0])
    if merged_ids.full_ids.equals(member_ids.full_ids):
        return None
    columns = match_sample_ids(merged_ids, member_ids)
    return None if np.array_equal(columns, np.arange(len(member_ids))) else columns


def reorder_samples(genotypes: Genotypes, columns: NDArray[np.intp] | None) -> Genotypes:
    """Return the `columns` of `genotypes`, with missing calls where a column is ABSENT. None keeps all."""
    if columns is None:
        return genotypes
    step = max(1, _TILE_CELLS // len(columns))
    absent = np.flatnonzero(columns == ABSENT)
    tiles: list[Genotypes] = []
    for start in range(0, len(genotypes), step):
        tile = genotypes.take(slice(start, start + step))
        if isinstance(tile, Calls):
            codes = tile.codes().take(columns, axis=1)
            codes[:, absent] = MISSING_CALL
            tiles.append(Calls.pack(codes))
        else:
            units = tile.units().take(columns, axis=1)
            units[:, absent] = MISSING_DOSAGE
            tiles.append(from_units(units))
    return stack(tiles)
