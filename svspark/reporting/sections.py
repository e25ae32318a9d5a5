"""Builds each trait's section of the report: its counts, its best rows and its plots."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes

from svspark.io.storage import Location
from svspark.loci import tables as loci_tables
from svspark.reporting import canvas, plots
from svspark.reporting.regional import MIN_REGIONAL_POINTS, regional
from svspark.results.aggregation import TraitResult, open_trait_rows
from svspark.results.disease_slope import estimate_disease_slope
from svspark.results.genes import NEAR_GENES, Genes
from svspark.results.names import PLOTS, get_variant_name
from svspark.results.rows import Headline
from svspark.results.summary import Summary, TraitEntry
from svspark.results.trait_summary import MAX_BEST_ROWS, Row, TraitSummary

Section = dict[str, Any]  # the template variable `section`
MAX_SECTIONS = 50  # with more traits, each has a page in `report_plots/` instead
# With more traits than this, images and tables are compact so that the page stays small.
_MAX_FULL_SIZE_TRAITS = 8
_MAX_COMPACT_ROWS = 15


class ReportedTrait(NamedTuple):
    """The inputs of one trait's section."""

    result: TraitResult
    file_stem: str  # of its plots and its page
    entry: TraitEntry  # from the summary, which may still lack the section's counts


class _TraitLoci(NamedTuple):
    """Rows of the three tables in `loci_data/`."""

    loci: pa.Table
    credible_sets: pa.Table
    regions: pa.Table


@dataclass(frozen=True)
class ReportContext:
    """The inputs that all sections of a report share."""

    result_directory: Location
    summary: Summary  # without the entries that grow with the number of traits or parts
    trait_count: int
    genes_override: Genes | None = None  # replaces the genes stored in the result

    @property
    def is_sets(self) -> bool:
        return self.summary["command"] == "sets"

    @property
    def has_trait_pages(self) -> bool:
        """Whether each trait has a separate page instead of a section in `report.html`."""
        return self.trait_count > MAX_SECTIONS

    def read_genes(self) -> Genes:
        """Return the genes by which variants are named. Sets have none."""
        if self.genes_override or self.is_sets:
            return self.genes_override or Genes()
        version = self.summary["format_version"]
        return Genes(loci_tables.read(self.result_directory, loci_tables.GENES_FILE, version).to_pandas())


def build_sections(
    context: ReportContext, traits: Sequence[ReportedTrait], genes: Genes
) -> Iterator[Section]:
    """Yield the section of each of `traits`, and write its plots. The loci must have been written."""
    all_loci = _read_loci(context, [trait.result.name for trait in traits if trait.entry.get("n_loci")])
    for trait in traits:
        is_trait = pc.field("trait") == trait.result.name
        yield _build_section(
            context, trait, _TraitLoci(*(table.filter(is_trait) for table in all_loci)), genes
        )


def _read_loci(context: ReportContext, trait_names: list[str]) -> _TraitLoci:
    files = loci_tables.LOCI_FILE, loci_tables.CREDIBLE_FILE, loci_tables.REGIONS_FILE
    if not trait_names:
        return _TraitLoci(*(loci_tables.SCHEMAS[file].empty_table() for file in files))
    version = context.summary["format_version"]
    selected = pc.field("trait").isin(trait_names)
    return _TraitLoci(
        *(loci_tables.read(context.result_directory, file, version, selected) for file in files)
    )


def _build_section(context: ReportContext, trait: ReportedTrait, tables: _TraitLoci, genes: Genes) -> Section:
    summary = trait.result.load_summary()
    headline = summary.config.headline
    is_compact = context.trait_count > _MAX_FULL_SIZE_TRAITS
    max_rows = _MAX_COMPACT_ROWS if is_compact and not context.has_trait_pages else MAX_BEST_ROWS
    best_rows = tables.loci[:max_rows].to_pylist() or _use_headline_p(summary.best_rows[:max_rows], headline)
    if not context.is_sets:
        best_rows = _add_nearest_genes(best_rows, genes)
    lambda_gc = summary.compute_lambda_gc(open_trait_rows(context.result_directory, summary))

    images = {}
    if best_rows:
        with canvas.styled():
            for kind, axes in _draw_plots(summary, lambda_gc, best_rows, tables, genes):
                path = context.result_directory / PLOTS / f"{trait.file_stem}.{kind}"
                images[kind] = b64encode(canvas.save(axes, path, is_compact)).decode()

    counts: TraitEntry = {
        "status": dict(summary.status_counts.most_common()),
        "n_tested": summary.tested_count,
        "lambda_gc": lambda_gc,
        "disease_slope": estimate_disease_slope(summary.slope_sums) if trait.entry["secondary"] else None,
    }
    if context.is_sets:
        counts["n_sets"] = summary.headline_count
        corrected_count = summary.corrected_hit_count
    else:
        corrected_count = len(tables.loci.filter(pc.field("p") < summary.config.corrected_threshold))
    return {
        "name": trait.result.name,
        "counts": counts,
        "chroms": list(summary.points.extents),
        "n_tested": summary.tested_count,
        "has_loci": bool(len(tables.loci)),
        "n_corrected": corrected_count,  # the loci, or sets, under the corrected threshold
        "best": best_rows,
        "signals": _add_nearest_genes(_get_signal_rows(tables.credible_sets, max_rows), genes),
        "n_shrunk": summary.shrunk_count,
        "shrunk": _use_headline_p(summary.shrunk_rows, headline),
        "images": images,
    }


def _use_headline_p(rows: list[Row], headline: Headline) -> list[Row]:
    """Return `rows` with `p` and `mlog10p` taken from the columns of `headline`."""
    return [row | {"p": row[headline.p], "mlog10p": row[headline.mlog10p]} for row in rows]


def _add_nearest_genes(rows: list[Row], genes: Genes) -> list[Row]:
    return [
        row | dict(zip(NEAR_GENES.names, genes.find_nearest_gene(row["chrom"], row["pos"]))) for row in rows
    ]


def _get_signal_rows(credible_sets: pa.Table, max_rows: int) -> list[Row]:
    """Return the top variant of each of the first `max_rows` credible sets, with the set's `span` in bp."""
    members = credible_sets.select(["locus", "signal", "pos"]).to_pandas().reset_index()
    signals = members.groupby(["locus", "signal"]).agg(
        row=("index", "first"), start=("pos", "min"), end=("pos", "max")
    )[:max_rows]
    top_variants = credible_sets.take(signals["row"].to_numpy()).to_pylist()
    spans = (signals["end"] - signals["start"]).tolist()
    return [row | {"span": span} for row, span in zip(top_variants, spans)]


def _draw_plots(
    summary: TraitSummary, lambda_gc: float | None, best_rows: list[Row], tables: _TraitLoci, genes: Genes
) -> Iterator[tuple[str, Axes]]:
    """Yield each of a trait's plots with its kind, which is a part of its file name."""
    threshold = summary.config.threshold
    labels = [
        (row["chrom"], row["start"], row["mlog10p"], row["set"])
        if "set" in row
        else (row["chrom"], row["pos"], row["mlog10p"], row["nearest_gene"] or get_variant_name(row))
        for row in best_rows
        if row["p"] < threshold
    ]
    yield "manhattan", plots.draw_manhattan_plot(summary, labels)
    yield "qq", plots.draw_qq_plot(summary, lambda_gc)
    for locus_number, region in tables.regions.to_pandas().groupby("locus"):
        if len(region) >= MIN_REGIONAL_POINTS:
            [lead] = tables.loci.slice(locus_number - 1, 1).to_pylist()
            yield f"locus{locus_number}", regional(region, lead, threshold, genes)
