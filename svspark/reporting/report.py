"""Writes a result's plots and pages, for a running scan or for `svspark report`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from svspark.io.storage import Location
from svspark.reporting.page import write_main_page, write_trait_page
from svspark.reporting.sections import ReportContext, ReportedTrait, Section, build_sections
from svspark.results.aggregation import TraitResult
from svspark.results.genes import Genes
from svspark.results.names import make_file_stems
from svspark.results.plot_files import check_plot_paths, list_owned_plots
from svspark.results.summary import Summary
from svspark.results.trait_summary import SummaryConfig

SectionBuilder = Callable[[Sequence[ReportedTrait]], list[Section]]


class Report(NamedTuple):
    summary: Summary  # completed with the corrected threshold, and each trait's counts and lambda
    tested_chromosomes: dict[str, list[str]]  # by trait


def _write_sections(context: ReportContext, traits: Sequence[ReportedTrait]) -> list[Section]:
    """Write the plots of `traits`, and their pages if they have any. Return their sections."""
    genes = context.read_genes()
    sections = build_sections(context, traits, genes)
    if context.has_trait_pages:
        return [write_trait_page(context, trait, section, genes) for trait, section in zip(traits, sections)]
    return list(sections)


def write_report(
    result_directory: Location,
    summary: Summary,
    results: Mapping[str, TraitResult],
    genes: Genes | None = None,
    map_sections: Callable[[SectionBuilder, Sequence[ReportedTrait]], list[Section]] = operator.call,
) -> Report:
    """Write `report.html` and `report_plots/` for the traits of `summary`, whose loci must have been written.

    `results` has an entry for each trait. `genes` replaces the genes stored in the result.
    `map_sections(build, traits)` returns `build(traits)`, and may divide `traits` among workers.
    """
    entries = summary["traits"]
    check_plot_paths(result_directory, entries, list_owned_plots(result_directory, summary))
    summary = summary.copy()
    if len(entries) > 1:
        summary["corrected_threshold"] = SummaryConfig.from_summary(summary).corrected_threshold
    shared_summary = summary.copy()
    shared_summary.update({"traits": {}, "failed_traits": {}, "skipped_traits": {}, "parts": {}})
    shared_summary["options"] = summary["options"] | {"trait": ()}
    context = ReportContext(result_directory, shared_summary, len(entries), genes)

    traits = [
        ReportedTrait(results[name], stem, entries[name]) for name, stem in make_file_stems(entries).items()
    ]
    sections = map_sections(partial(_write_sections, context), traits)
    summary["traits"] = {
        section["name"]: entries[section["name"]] | section["counts"] for section in sections
    }
    write_main_page(context, summary, sections)
    return Report(summary, {section["name"]: section["chroms"] for section in sections})
