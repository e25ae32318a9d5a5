"""Writes `report.html` and the traits' pages, each a self-contained file."""

import math
from typing import Any
from urllib.parse import quote

import jinja2

from svspark.io.storage import Location
from svspark.reporting import methods
from svspark.reporting.concerns import concerns, unscanned_traits
from svspark.reporting.sections import ReportContext, ReportedTrait, Section
from svspark.reporting.sharing import read_shared_loci
from svspark.results.columns import cutoff_name
from svspark.results.effects import choose_effect
from svspark.results.genes import Genes
from svspark.results.names import PLOTS, REPORT, get_variant_name, interval, make_file_stems, scientific
from svspark.results.rows import BY_GENE, get_headline
from svspark.results.summary import Summary

_STATUS_DESCRIPTIONS = {
    "failed_filter": "Failed FILTER",
    "spanning_deletion": "ALT only repeats an upstream deletion",
    "ok": "Tested",
    "separated": "Tested; all carriers share one outcome",
    "few_controls": "Tested; under 3 carriers are controls",
    "no_variants": "No variant in the mask and under the cut-off",
    "monomorphic": "No variation",
    "low_call_rate": "Call rate too low",
    "low_mac": "Too few minor alleles",
    "low_maf": "Frequency too low",
    "low_info": "Imputation info too low",
    "heterozygous_males": "Many males are heterozygous",
    "too_large": "Too many variants to test together",
    "hwe": "Out of Hardy-Weinberg equilibrium",
    "collinear": "Determined by the covariates",
    "not_converged": "The fit did not converge",
}


def _format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "count": "{:,}".format,
    "mlog10": lambda p: -math.log10(p),
    "scientific": scientific,
    "get_variant_name": get_variant_name,
    "cutoff_name": cutoff_name,
    "interval": interval,
    "counted": _format_count,
}


def render_template(template: str, page: Location, **variables: Any) -> None:
    """Render the file `template` of `templates/` with `variables`, and write it to `page`."""
    with page.create() as file:
        for text in _templates.get_template(template).generate(**variables):
            file.write(text.encode(errors="replace"))  # a path may hold bytes that are not UTF-8


def write_main_page(context: ReportContext, summary: Summary, sections: list[Section]) -> None:
    """Write `report.html` from the whole `summary` and the `sections` of all its traits."""
    genes = context.read_genes()
    links = {
        name: f"{PLOTS}/{quote(stem)}.html" if context.has_trait_pages else f"#trait-{number}"
        for number, (name, stem) in enumerate(make_file_stems(summary["traits"]).items(), 1)
    }
    default_title = sections[0]["name"] if len(sections) == 1 else f"{len(sections):,} traits"
    _write_page(
        context.result_directory / REPORT,
        summary,
        sections,
        genes,
        title=summary["options"].get("title") or default_title,
        links=links,
        sharing=read_shared_loci(context.result_directory, summary, genes),
        has_sections=not context.has_trait_pages,
        report=None,
    )


def write_trait_page(context: ReportContext, trait: ReportedTrait, section: Section, genes: Genes) -> Section:
    """Write `section` as a page in `report_plots/`, and return it reduced to what `report.html` shows."""
    summary = context.summary.copy()
    summary["traits"] = {trait.result.name: trait.entry | section["counts"]}
    _write_page(
        context.result_directory / PLOTS / f"{trait.file_stem}.html",
        summary,
        [section],
        genes,
        title=trait.result.name,
        links={},
        sharing=None,
        has_sections=True,
        report=f"../{REPORT}",
    )
    return section | {"best": section["best"][:1], "signals": [], "shrunk": [], "images": {}}


def _write_page(
    page: Location, summary: Summary, sections: list[Section], genes: Genes, **variables: Any
) -> None:
    """Render `page.html` with `variables` and with those that derive from the other parameters."""
    sections = [
        section
        | {"trait": summary["traits"][section["name"]], "effect": choose_effect(summary, section["name"])}
        for section in sections
    ]
    render_template(
        "page.html",
        page,
        concerns=concerns(summary, sections, set(genes.table["chrom"].unique())),
        unscanned=unscanned_traits(summary),
        summary=summary,
        options=summary["options"],
        corrected=summary.get("corrected_threshold"),
        is_sets=summary["command"] == "sets",
        by_gene=get_headline(summary["command"], summary["format_version"]) is BY_GENE,
        sections=sections,
        methods=methods.paragraph(summary),
        statuses=_STATUS_DESCRIPTIONS,
        plots=PLOTS,
        **variables,
    )
