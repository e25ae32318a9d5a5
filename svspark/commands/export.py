"""`svspark export`: a sorted, compressed table for each trait."""

import gzip
import logging
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError, join_with_and, suggest_names
from svspark.genotypes.alleles import trim_alleles
from svspark.genotypes.chromosomes import MAX_AUTOSOMES
from svspark.io.sorting import SORT_KEY, sort_tables
from svspark.io.storage import Location
from svspark.io.tsv import write_rows
from svspark.options.scan import ExportOptions
from svspark.results import summary, sumstats
from svspark.results.columns import SUMSTATS
from svspark.results.exports import metadata
from svspark.results.exports.formats import FORMATS, SSF_CHROMOSOMES
from svspark.results.exports.markers import append_markers, find_repeated_ids
from svspark.results.exports.scales import Scale
from svspark.results.names import get_chromosome_sort_key, make_file_stems
from svspark.results.rows import TraitRows, open_validated_rows

log = logging.getLogger(__name__)


def run(options: ExportOptions) -> list[str]:
    result, output = Location.from_path(options.result), Location.from_path(options.out)
    scan_summary, form = summary.read(result), FORMATS[options.format]
    if (is_sets := scan_summary["command"] == "sets") and options.format != "tsv":
        raise InputError(
            f"{result} holds the results of `svspark sets`, and the format {options.format} is for single "
            "variants. Give --format tsv."
        )
    options = replace(options, genome_build=options.genome_build or scan_summary.get("genome_build"))
    stems, tags = make_file_stems(scan_summary["traits"]), metadata.list_model_tags(scan_summary["options"])
    for name in set(options.trait) - stems.keys():
        raise InputError(f"{result} has no trait {name}. {suggest_names(name, stems)}")
    files = {name: output / ".".join([stems[name], *tags, form.suffix]) for name in options.trait or stems}
    _check_output_paths(result, output, files, options.overwrite)

    rows = open_validated_rows(result, scan_summary)
    if options.format == "ssf":
        _require_human(result, {chrom for name in files for chrom in rows[name].read_chromosomes()})
    for name, file in files.items():
        trait = scan_summary["traits"][name]
        scale = (
            Scale.from_poolable_effect(scan_summary, name)
            if form.has_poolable_effect
            else Scale(trait["beta_unit"])
        )
        tagged = replace(scale, unit=" ".join([*tags, scale.unit]))
        metadata.mark_in_progress(file, name)
        count = (
            _write_sets(file, rows[name])
            if is_sets
            else _write_variants(file, rows[name], options.format, tagged)
        )
        metadata.write_metadata(file, scan_summary, name, options, scale.unit)
        omitted = sum(trait["status"].values()) - count
        omission_reason = f"; left out {omitted:,} ({form.omission_reason})" if omitted else ""
        written = f"{count:,} {'rows' if is_sets else 'variants'}{omission_reason}"
        log.info("%s: %s\n  %s", file, written, metadata.describe_beta(scan_summary, name, scale.unit))
    if options.format == "ssf" and (missing_flags := metadata.list_missing_flags(options)):
        log.warning(
            "Mandatory GWAS-SSF metadata is NR (not reported). Give %s.", join_with_and(missing_flags)
        )
    return list(map(str, files.values()))


def _check_output_paths(
    result: Location, output: Location, files: dict[str, Location], overwrite: bool
) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"--out {output} is a file. Name a folder.")
    if output.is_within(result / sumstats.DIRECTORY):
        raise InputError(f"--out {output} would spoil the result's Parquet folder. Name another.")
    for name, file in files.items():
        for existing in filter(Location.exists, (file, metadata.get_metadata_path(file))):
            if not metadata.is_svspark_export(file):
                raise InputError(f"{existing} exists, and is not an export of svspark. Name another --out.")
            if (previous_trait := metadata.read_trait_name(file)) not in (name, None):
                raise InputError(
                    f"{file} is the export of the trait {previous_trait}, and {name} has the same file name. "
                    "Name another --out, or delete the file and its side file."
                )
            if not overwrite:
                raise InputError(f"{existing} already exists. Name another --out, or give --overwrite.")


def _require_human(result: Location, chroms: set[str]) -> None:
    if extra_autosomes := [
        int(chrom) for chrom in chroms if chrom.isdecimal() and 22 < int(chrom) <= MAX_AUTOSOMES
    ]:
        raise InputError(
            f"{result} has the autosome {min(extra_autosomes)}, and GWAS-SSF holds human chromosomes only. "
            "Choose another --format."
        )


def _rank_chromosomes(rows: TraitRows) -> dict[str, int]:
    return {
        chrom: rank for rank, chrom in enumerate(sorted(rows.read_chromosomes(), key=get_chromosome_sort_key))
    }


def _compute_sort_keys(
    ranks: dict[str, int], chroms: pa.ChunkedArray, positions: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Return integers that order variants by the `ranks` of their chromosomes, then by position."""
    starts = pa.array([rank << 40 for rank in ranks.values()], pa.int64())
    return pc.add(starts.take(pc.index_in(chroms, pa.array(ranks.keys(), pa.string()))), positions)


def _write_sets(file: Location, rows: TraitRows) -> int:
    """A set's rows stay together, at its first variant. Sets without any come last."""
    ranks = _rank_chromosomes(rows)

    def append_sort_key(group: pa.Table) -> pa.Table:
        sort_keys = (
            _compute_sort_keys(ranks, group["chrom"], group["start"]).fill_null(len(ranks) << 40).to_pandas()
        )
        return group.append_column(
            SORT_KEY, pa.array(sort_keys.groupby(group["set"].to_numpy()).transform("min"))
        )

    return _write_table(
        file,
        rows.schema.names,
        sort_tables(map(append_sort_key, rows.iter_row_groups()), file.parent),
        FORMATS["tsv"].missing,
    )


def _write_variants(file: Location, rows: TraitRows, format_name: str, scale: Scale) -> int:
    form = FORMATS[format_name]
    ranks = SSF_CHROMOSOMES if format_name == "ssf" else _rank_chromosomes(rows)  # in GWAS-SSF, XY is X
    groups = rows.iter_row_groups(form.columns_read, None if form.has_markers else form.where)
    if format_name != "tsv":  # before sorting, since trimming can change `pos`
        groups = map(trim_alleles, groups)
    keyed = (
        group.append_column(SORT_KEY, _compute_sort_keys(ranks, group["chrom"], group["pos"]))
        for group in groups
    )
    repeated = find_repeated_ids(rows.iter_row_groups(["id"]) if form.has_markers else ())

    def convert(table: pa.Table) -> pa.Table:
        if form.has_markers:  # untested rows count, so that no filter changes a marker
            table = append_markers(table, repeated).filter(form.where & pc.field("by_id").is_valid())
        return form.convert(table, scale)

    names = convert(SUMSTATS.empty_table()).column_names
    return _write_table(file, names, map(convert, sort_tables(keyed, file.parent)), form.missing)


def _write_table(file: Location, names: list[str], tables: Iterable[pa.Table], missing: str) -> int:
    # Compression takes most of the time, hence its low level.
    with file.create() as raw, gzip.GzipFile("", "wb", 3, raw, mtime=0) as output:
        return write_rows(output, names, tables, missing)
