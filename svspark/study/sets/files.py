"""Detects the format of --sets, and reads it together with any --set-list."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from svspark.errors import InputError, join_with_and
from svspark.genotypes import genes
from svspark.genotypes.variant_names import VariantNames
from svspark.io.files import get_uncompressed_name, require_file
from svspark.io.storage import Location
from svspark.study.sets import peers, vep
from svspark.study.sets.membership import Sets, find_name_indices, get_id_array
from svspark.study.sets.table import EXPECTED_COLUMNS, find_table, read_table
from svspark.study.sets.weights import NO_WEIGHTS

log = logging.getLogger(__name__)
_NOT_TEXT = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".zip")
_TABLE, _GENE_FILE = "a table of sets", "a file of genes"


def read_sets(
    file: Location, human_codes: bool, set_list: Location | None = None, weight_column: str | None = None
) -> Sets:
    """Read the sets of `file`, restricted to any `set_list`. Errors name the detected format."""
    paths = [require_file(path) for path in (file, set_list) if path]
    versions = list(map(_get_version, paths))
    if weight_column and weight_column.lower() == NO_WEIGHTS:
        weight_column = NO_WEIGHTS
    format_name, read_entries = _detect_format(file, human_codes, bool(set_list), weight_column)
    origin = f"{file} (read as {format_name})"
    if weight_column not in (None, NO_WEIGHTS) and format_name not in (_TABLE, peers.ANNOTATION_FILE):
        raise InputError(f"--weight-column {weight_column} does not apply to {origin}. Leave it out.")
    try:
        entries = read_entries()
    except InputError as error:
        raise InputError(f"{error} The file was read as {format_name}.") from error
    if entries.empty:
        raise InputError(f"{origin} holds no set. Check the file.")
    is_vep = format_name == vep.FORMAT_NAME
    if set_list:
        if is_vep or "id" not in entries:
            raise InputError(f"--set-list names variants, and {origin} gives positions. Leave one out.")
        entries = _annotate_set_list(set_list, entries, origin, human_codes)
    build = genes.read_declared_build(file) if is_vep or format_name == _GENE_FILE else None
    for path, version in zip(paths, versions):  # detection and parsing open a file separately
        if _get_version(path) != version:
            raise InputError(f"{path} changed while it was being read. Run the command again.")
    return replace(Sets.from_entries(entries, human_codes, origin), has_vep_keys=is_vep, declared_build=build)


def _get_version(file: Location) -> tuple[int, int]:
    info = file.get_info()
    return info.size, info.mtime_ns


def _detect_format(
    file: Location, human_codes: bool, has_set_list: bool, weight_column: str | None
) -> tuple[str, Callable[[], pd.DataFrame]]:
    """Return the format's name, and a function that reads the file's entries."""
    name = get_uncompressed_name(file)
    is_text = not (name.endswith(_NOT_TEXT) or file.is_dir())
    if not name.endswith(genes.FEATURE_ENDINGS):
        if is_text and not name.endswith(genes.BED_ENDING) and (layout := vep.find_layout(file)):
            return vep.FORMAT_NAME, partial(vep.read_table, file, layout, human_codes)
        if table := find_table(file):
            return _TABLE, partial(read_table, table, human_codes, weight_column)
    if name.endswith((*genes.FEATURE_ENDINGS, genes.BED_ENDING)):
        return _GENE_FILE, lambda: genes.read_genes(file, human_codes).rename(columns={"name": "set"})
    readers = {
        peers.GROUP_FILE: partial(peers.read_groups, file, weight_column),
        peers.SET_LIST: partial(peers.read_set_list, file),
        peers.ANNOTATION_FILE: partial(peers.read_annotations, file, weight_column),
    }
    if is_text and (format_name := peers.detect_format(file, has_set_list)):
        return format_name, readers[format_name]
    raise InputError(
        f"{file} is not a table of sets. {EXPECTED_COLUMNS} Or give VEP's table, REGENIE's annotation file "
        "or set list, SAIGE's group file, or genes in a .gtf, .gff3 or .bed file."
    )


def _annotate_set_list(
    set_list: Location, entries: pd.DataFrame, origin: str, human_codes: bool
) -> pd.DataFrame:
    """Return the variants of `set_list`, with what `entries` says of each in its set."""
    listed = peers.read_set_list(set_list)
    names = VariantNames.from_names(get_id_array(listed), human_codes)
    listed, entries = (
        table.assign(number=find_name_indices(names, get_id_array(table))) for table in (listed, entries)
    )
    joined = listed.merge(entries.drop(columns="id"), "left", ["set", "number"], indicator=True)
    is_annotated = (joined["_merge"] == "both").groupby(joined["set"], sort=False).any()
    if not is_annotated.all():
        unmatched = is_annotated.index[~is_annotated]
        message = (
            f"--set-list {set_list}: {len(unmatched):,} of {len(is_annotated):,} sets, such as "
            f"{join_with_and(unmatched[:3])}, have no annotated variant in {origin}. "
            f"{_explain_mismatch(listed[listed['set'].isin(unmatched)], entries)}"
        )
        if not is_annotated.any():
            raise InputError(message)
        log.warning("%s", message)
    return joined.fillna({"weight": 0})


def _explain_mismatch(unmatched: pd.DataFrame, entries: pd.DataFrame) -> str:
    """Return a sentence that tells whether the two files differ in their set names or their variant names."""
    shared = unmatched.merge(entries, on="number", suffixes=("", "_annotated"))
    if len(shared):
        row = shared.iloc[0]
        return (
            f"That file puts {row['id']} in {row['set_annotated']}, not in {row['set']}. "
            "Name each set alike in both."
        )
    return (
        f"That file lacks their variants, such as {unmatched['id'].iat[0]}. Name each variant alike in both."
    )
