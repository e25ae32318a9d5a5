"""Readers of the kinship that other programs estimated: tables of pairs, and sparse matrices."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.io import mmread

from svspark.errors import InputError
from svspark.io.files import get_uncompressed_name, open_bytes, require_file, translate_read_errors
from svspark.io.sample_ids import SampleIds
from svspark.io.storage import Location
from svspark.io.tables.layout import NoIdColumn, normalise_column_name
from svspark.io.tables.missing import MissingCodes
from svspark.io.tables.table import Table, open_table
from svspark.io.tables.text import TextTable
from svspark.population_structure.pairs import Pairs

log = logging.getLogger(__name__)
# The ID columns of KING and GENESIS, of plink2, and of Hail with flattened and with nested keys.
_ID_COLUMNS = ("ID1", "ID2"), ("IID1", "IID2"), ("i.s", "j.s"), ("i", "j")
_KINSHIP_PER_UNIT = {"kinship": 1.0, "kin": 1.0, "propibd": 0.5}  # by column, in order of preference
_EXPECTED_COLUMNS = (
    "the columns ID1, ID2 and Kinship (KING, plink2), ID1, ID2 and PropIBD (KING's .seg), "
    "ID1, ID2 and kin (GENESIS), or i.s, j.s and kin (Hail)"
)
_KING_SUFFIX = re.compile(r"\.kin(0?)(?=(\.(gz|bgz|zst|bz2))?$)")
_HAIL_KEY = r'^\{"+s"+:"+(.*?)"+\}$'


@dataclass(frozen=True)
class KinshipTable:
    """The entries of one file, which may include unrelated pairs and each sample paired with itself."""

    sample_ids: SampleIds
    pairs: Pairs  # indices into `people`
    omits_families: bool = False  # true of KING's .kin0, which has only the pairs of different families


def read_kinship_tables(sources: Any) -> list[KinshipTable]:
    """Read a path or DataFrame, or a sequence of them, and the other file of a KING .kin and .kin0 pair."""
    if not isinstance(sources, list | tuple):
        sources = [sources]
    elif not (sources and all(isinstance(source, str) and source for source in sources)):
        raise InputError("--kinship must be one or more paths, or one DataFrame.")
    return [_read_source(source) for source in [*sources, *_find_king_siblings(sources)]]


def _find_king_siblings(sources: Sequence[Any]) -> Iterator[str]:
    files = [Location.from_path(source) for source in sources if isinstance(source, str)]
    for file in files:
        name = _KING_SUFFIX.sub(lambda suffix: ".kin" if suffix[1] else ".kin0", file.name)
        if (sibling := file.parent / name) not in files and sibling.exists():
            log.info("--kinship: also reading %s, as KING splits its pairs between the two files", sibling)
            yield str(sibling)


def _read_source(source: Any) -> KinshipTable:
    name = get_uncompressed_name(Location.from_path(source)) if isinstance(source, str) else ""
    if name.endswith(".grm.sp"):
        return _read_gcta(Location.from_path(source))
    if name.endswith(".mtx"):
        return _read_saige(Location.from_path(source))
    return _read_pair_table(source, name.endswith(".kin0"))


def _read_id_file(matrix: Location, suffix: str, new_suffix: str, program: str) -> SampleIds:
    """Read the IDs of the rows of `matrix`, from the file that has `new_suffix` in place of `suffix`."""
    file = matrix.parent / (matrix.name[: get_uncompressed_name(matrix).rindex(suffix)] + new_suffix)
    require_file(file, f"{program} writes it beside the matrix.")
    sample_ids, _ = open_table(file, None, "kinship", is_list=True).load([])
    sample_ids.check_unique_ids()
    return sample_ids


def _read_gcta(file: Location) -> KinshipTable:
    layout = (text := TextTable(require_file(file))).detect_layout(None, is_list=True)
    sample_ids = _read_id_file(file, ".sp", ".id", "GCTA")
    try:
        first, second, relationship = (
            column.cast(pa.float64()).to_numpy() for column in text.read(layout, [0, 1, 2])
        )
    except IndexError, pa.ArrowInvalid:
        raise InputError(f"{file} should have two row numbers and a relationship on each line.") from None
    if not np.isin([first, second], np.arange(len(sample_ids))).all():
        raise InputError(
            f"{file} has row numbers beyond the {len(sample_ids):,} IDs of {sample_ids.origin}, "
            "counted from 0."
        )
    return KinshipTable(sample_ids, Pairs(first.astype(np.int32), second.astype(np.int32), relationship / 2))


def _read_saige(file: Location) -> KinshipTable:
    with (
        translate_read_errors(file, "It must be in MatrixMarket coordinate format."),
        open_bytes(file) as stream,
    ):
        matrix = mmread(stream, spmatrix=False)
    sample_ids = _read_id_file(file, ".mtx", ".mtx.sampleIDs.txt", "SAIGE")
    if isinstance(matrix, np.ndarray) or matrix.shape != (len(sample_ids), len(sample_ids)):
        raise InputError(
            f"{file} must be a MatrixMarket coordinate matrix with a row and a column for each of the "
            f"{len(sample_ids):,} IDs of {sample_ids.origin}. Its shape is {matrix.shape}."
        )
    return KinshipTable(sample_ids, Pairs(matrix.row, matrix.col, matrix.data / 2))


def _open_pair_table(source: Any) -> tuple[Table, str]:
    """Return the table, whose `iid` is the first ID column, and the name of the second ID column."""
    for first, second in _ID_COLUMNS:
        with suppress(NoIdColumn):
            if (table := open_table(source, first, "kinship")).is_named(first):
                return table, second
    raise InputError(f"--kinship needs {_EXPECTED_COLUMNS}, or the suffix .grm.sp (GCTA) or .mtx (SAIGE).")


def _read_pair_table(source: Any, is_kin0: bool) -> KinshipTable:
    table, second_id = _open_pair_table(source)
    indices = {normalise_column_name(name): index for index, name in enumerate(table.names)}
    value_key = next((key for key in _KINSHIP_PER_UNIT if key in indices), None)
    if value_key is None or normalise_column_name(second_id) not in indices:
        raise InputError(f"--kinship {table.origin} needs {_EXPECTED_COLUMNS}.")
    name = table.names[indices[value_key]]
    # KING's table of pairs within families has one FID for both samples.
    (first, columns), (second, _) = (
        replace(table, iid=iid, fid=indices.get(fid, indices.get("fid"))).load([name])
        for iid, fid in ((table.iid, "fid1"), (indices[normalise_column_name(second_id)], "fid2"))
    )
    if len(first) != len(second) or (first.fid is None) != (second.fid is None):
        raise InputError(f"--kinship {table.origin} names only one person of a pair. Check its IDs.")
    # KING-robust divides by a count of heterozygotes, so a sample without any has -inf or nan.
    column = replace(columns[name], missing=MissingCodes(("-inf", "-nan")))
    if (values := column.parse_values()).labels:
        raise InputError(f"{column} should hold numbers, not {values.labels[0]!r}.")
    encoded = pc.dictionary_encode(pa.concat_arrays([first.full_ids, second.full_ids]))
    ids = pc.split_pattern(pc.replace_substring_regex(encoded.dictionary, _HAIL_KEY, r"\1"), "\t")
    fid = None if first.fid is None else pc.list_element(ids, 0)
    sample_ids = SampleIds(table.origin, pc.list_element(ids, int(fid is not None)), fid)
    rows = encoded.indices.to_numpy()
    kinship = np.nan_to_num(values.numbers) * _KINSHIP_PER_UNIT[value_key]
    pairs = Pairs(rows[: len(first)], rows[len(first) :], kinship)
    # plink2's .kin0, whose columns are IID1 and IID2, has the pairs within families too.
    return KinshipTable(sample_ids, pairs, omits_families=is_kin0 and second_id == "ID2" and fid is not None)
