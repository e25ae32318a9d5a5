"""What `scan` and `sets` share: opening the inputs and the result directory, and closing the result."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from svspark.association import conditioning, preparation
from svspark.association.null_fits import fit_null_models
from svspark.association.option_checks import check_incompatible_options
from svspark.association.trait_payloads import TraitPayload, TraitPayloads, clear_decrypted_data
from svspark.commands.background import create_adjustment_loader
from svspark.commands.polygenic import add_scores
from svspark.errors import InputError, join_with_and
from svspark.execution.executor import Executor
from svspark.execution.fingerprint import (
    check_genotypes_unchanged,
    compute_fingerprint,
    digest_genotypes,
    list_input_files,
    stat_files,
)
from svspark.execution.output_directory import EmptySelectionError, OutputDirectory, OutputLayout, write_json
from svspark.execution.spark.session import start_if_submitted, start_in_background
from svspark.genotypes.coordinates import Coordinates
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Chunk, GenotypeSource
from svspark.io.storage import Location
from svspark.loci import tables
from svspark.options.association import AssociationOptions
from svspark.reporting.report import Report
from svspark.results import summary, sumstats
from svspark.results.aggregation import ScanResults
from svspark.results.genes import Genes
from svspark.results.hits import HITS_TSV, write_hits_tsv
from svspark.results.names import PLOTS, REPORT
from svspark.results.plot_files import check_plot_paths, list_owned_plots
from svspark.results.trait_summary import SummaryConfig

log = logging.getLogger(__name__)
_FILTER_FLAGS = {
    "low_call_rate": "--min-call-rate",
    "low_mac": "--min-mac",
    "low_maf": "--min-maf",
    "low_info": "--min-info",
    "hwe": "--min-hwe",
}
_STATUS_MESSAGES = {
    "heterozygous_males": "variants of X or Y were not tested, as many males are heterozygous. Check the "
    "sexes, that males are coded 0 or 2, and that the pseudo-autosomal regions are XY.",
    "failed_filter": "variants were not tested, as they failed FILTER. To test them, give --accept-filter.",
    "too_large": "sets have too many variants to test. Split them.",
    "not_converged": "rows have no result, as their model did not converge.",
}
_MIN_FILTERED_FOR_ERROR = 100  # a small region may well hold no variant that passes
_LOCI = (tables.LOCI_TSV, *tables.FILES)
_PART = re.compile(rf"{sumstats.DIRECTORY}/part-\d{{6}}\.parquet")


def _list_result_files(result: Location) -> list[str]:
    """Return the files in `result` that its summary, finished or not, shows to be svspark's."""
    try:
        record = summary.read(result, finished=False)
    except InputError:
        return []
    parts = (
        f"{sumstats.DIRECTORY}/{name}" for name in (result / sumstats.DIRECTORY).list_files_recursively()
    )
    named = [summary.SUMMARY, HITS_TSV, REPORT, sumstats.INCOMPLETE, *_LOCI * (record["command"] == "scan")]
    return [*named, *list_owned_plots(result, record), *filter(_PART.fullmatch, parts)]


RESULT = OutputLayout(
    (summary.SUMMARY, HITS_TSV, REPORT, *_LOCI),
    (sumstats.DIRECTORY,),
    _list_result_files,
    sumstats.INCOMPLETE,
)


@dataclass
class ScanContext:
    """The opened inputs and output of a run, and its summary so far."""

    executor: Executor
    output: OutputDirectory
    source: GenotypeSource
    selection: Selection
    chunks: list[Chunk]
    payloads: TraitPayloads
    record: summary.Summary

    def fit_null_models(self) -> list[TraitPayload]:
        """Return the traits that could be fitted, and add their entries to the summary."""
        fitted = fit_null_models(self.executor, self.payloads)
        fitted.log_results()
        self.payloads = fitted.payloads
        self.record["traits"] = fitted.entries
        return fitted.payloads.traits

    def write_hits(self, results: ScanResults) -> list[TraitPayload]:
        """Write hits.tsv from the `results` of the test stage, and return the traits that have any."""
        result, record, failed = self.output.destination, self.record, self.payloads.failed
        record["failed_traits"] = {
            name: error.redacted_message or str(error) for name, error in failed.items()
        }
        record["skipped_traits"] = self.payloads.skipped
        record["versions"]["spark"], record["parts"] = self.executor.spark_version, results.part_digests
        write_json(result / summary.SUMMARY, record)  # it identifies the later plots as svspark's
        hits_files = [trait.hits_file for trait in results.traits.values() if trait.hits_file]
        write_hits_tsv(result, SummaryConfig.from_summary(record), hits_files)
        for name, entry in record["traits"].items():
            entry["n_hits"] = results.traits[name].hit_count
        return [payload for payload in self.payloads.traits if results.traits[payload.name].hit_count]

    def check_tested_counts(self, report: Report) -> None:
        """Warn of untested rows that the user can fix, and raise InputError if the filters left nothing."""
        self.record.update(report.summary)
        traits, messages = self.record["traits"], []
        for name, entry in traits.items():
            counts = entry["status"]
            filtered = [
                f"{flag} removed {counts[key]:,}" for key, flag in _FILTER_FLAGS.items() if key in counts
            ]
            if filtered and not entry["n_tested"]:
                messages.append(f"{name}: nothing was tested, as {join_with_and(filtered)}.")
            messages += [
                f"{name}: {counts[key]:,} {text}" for key, text in _STATUS_MESSAGES.items() if key in counts
            ]
            if "X" in report.tested_chromosomes[name] and not entry["n_sex_known"]:
                messages.append(
                    f"{name}: X is tested as an autosome, since no sex is known. Give --sex-column."
                )
        removed = min(sum(entry["status"].get(key, 0) for key in _FILTER_FLAGS) for entry in traits.values())
        if removed >= _MIN_FILTERED_FOR_ERROR and not any(entry["n_tested"] for entry in traits.values()):
            raise EmptySelectionError(f"{messages[0]} Relax the filters.")
        for message in messages:
            log.warning("%s", message)


@contextmanager
def open_scan_context(
    command: str,
    options: AssociationOptions,
    narrow: Callable[[GenotypeSource, Selection], Selection] | None = None,
    genes: Genes | None = None,
) -> Iterator[ScanContext]:
    """Open the inputs of `command` and lock its output. Leaving without an error completes the result.

    `narrow` restricts the selected variants, and `genes` are checked against the genotypes.
    """
    options = replace(options, condition=conditioning.expand_names(options.condition))
    check_incompatible_options("--polygenic", options.polygenic, {"--loco": bool(options.loco)})
    preparation.check(options, options, bool(options.condition or options.loco or options.polygenic))
    start_if_submitted(options.master)
    source = open_genotypes(options.genotypes, options)
    if genes:
        genes.check_against(Coordinates.from_source(source))
    # A scan gives failed records and `*` alleles a row with a status; sets leave them out.
    selection = replace(source.selection, keeps_excluded=command == "scan")
    output, inputs = (
        OutputDirectory(Location.from_path(options.out), RESULT),
        list_input_files(options, source),
    )
    with output.open_transaction(inputs, options.overwrite):
        fingerprint = compute_fingerprint(options, source)
        conditions = conditioning.read_genotypes(source, options.condition, options.coding)
        chunks = source.chunks(narrow(source, selection) if narrow else selection)
        if not (chunks or narrow):
            raise selection.make_empty_selection_error()
        background = create_adjustment_loader(options, source, output, fingerprint)
        study = preparation.open_study(options, options, source.samples, background, conditions, options.loco)
        check_plot_paths(output.root, study.trait_names, _list_result_files(output.root))
        start_in_background(options.master, len(chunks) * len(study.trait_names))
        payloads = TraitPayloads.from_study(study, options, options, output.work_directory)
        fingerprint.analysis.update(payloads.digests)
        fingerprint.genotypes["the division into chunks"] = len(chunks)
        if options.polygenic:  # its scores tell of the genotypes, so the key must rest on those too
            fingerprint.genotypes["the first genotypes"] = digest_genotypes(source)
        output.begin_run(fingerprint)
        executor = Executor.for_output(options.master, output)

        record = summary.begin(command, options, stat_files(inputs))
        record["samples"], marker = study.join_counts, output.destination / sumstats.INCOMPLETE
        record["genome_build"] = source.genome_build
        record["structure"] = study.background.record
        del study  # its tables can be large
        if not (output.destination / summary.SUMMARY).exists():
            write_json(output.destination / summary.SUMMARY, record)
        marker.write_bytes(b"This scan has not finished.\n")
        try:
            if options.polygenic:
                payloads = add_scores(executor, source, payloads)
            yield ScanContext(executor, output, source, selection, chunks, payloads, record)
        finally:
            clear_decrypted_data()
        check_genotypes_unchanged(fingerprint, options, source)
        output.fencing_token.check_valid()
        for name in (PLOTS, tables.FOLDER):
            (output.destination / name).remove_temporary_files()
        marker.remove()
        write_json(output.destination / summary.SUMMARY, record | {"complete": True})
