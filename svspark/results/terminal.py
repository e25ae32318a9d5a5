"""Formats the tables that `scan` and `sets` print when they finish."""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from svspark.io.storage import Location
from svspark.loci import tables as loci_tables
from svspark.results import sumstats
from svspark.results.columns import cutoff_name
from svspark.results.effects import RATIOS, Effect, choose_effect
from svspark.results.hits import HITS_TSV
from svspark.results.names import PLOTS, REPORT, get_variant_name, interval, make_printable, scientific
from svspark.results.rows import Headline, get_headline, iter_matching_rows, open_validated_rows
from svspark.results.summary import Summary, TraitEntry

_MAX_HITS = 10
_MAX_TRAITS = 30
_EMPTY_CELL = "-"
Cells = dict[str, str]  # one row of a printed table, by column heading


def _format_table(rows: Sequence[Cells], text_column_count: int) -> str:
    """Align the first `text_column_count` columns of `rows` to the left, and the others to the right."""
    lines = [list(rows[0]), *([make_printable(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    specs = [f"{'<' if index < text_column_count else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, specs)) for line in lines)


def _format_number(value: float | None, spec: str = ",") -> str:
    return _EMPTY_CELL if value is None else format(value, spec)


def _format_ratio(effect: float | None, se: float | None) -> str:
    """Return exp(`effect`) with its 95% interval."""
    if effect is None or se is None:
        return _EMPTY_CELL
    return "{:#.3g} ({:#.3g}-{:#.3g})".format(*interval(effect, se, as_ratio=True))


def _drop_empty_columns(rows: list[Cells]) -> list[Cells]:
    headings = [heading for heading in rows[0] if any(row[heading] != _EMPTY_CELL for row in rows)]
    return [{heading: row[heading] for heading in headings} for row in rows]


def _format_trait_cells(name: str, entry: TraitEntry, is_sets: bool) -> Cells:
    headline_count = entry.get("n_sets", sum(entry["status"].values()))
    return {
        "trait": name,
        "type": entry["type"],
        "samples": _format_number(entry["n"]),
        "cases": _format_number(entry["n_cases"]),
        "sets" if is_sets else "variants": _format_number(headline_count),
        "tested": _format_number(entry["n_tested"]),
        **({} if is_sets else {"lambda": _format_number(entry["lambda_gc"], ".3f")}),
        "hits": _format_number(entry["n_hits"]),
        **({} if is_sets else {"loci": _format_number(entry["n_loci"])}),
    }


def _format_hit_cells(row: dict[str, Any], headline: Headline, effect: Effect) -> Cells:
    """Return the cells of `row`, which is a set's result or a locus."""
    estimates = {name: _format_number(row[name], "#.3g") for name in ("beta", "se")}
    if "set" in row:
        description = {
            "set": row["set"],
            "position": f"{row['chrom']}:{row['start']}",
            "mask": row["mask"] or "all",
            "max_maf": cutoff_name(row["max_maf"]),
        }
        if row["lead"]:  # null in format 1
            estimates = {"carriers": _format_number(row["n_carriers"])}
            estimates |= {name: _format_number(row[name], "#.3g") for name in ("beta_carrier", "se_carrier")}
    else:
        description = {
            "lead": get_variant_name(row),
            "position": f"{row['chrom']}:{row['pos']}",
            "alt": make_printable(str(row["alt"]), 10),
            "af": _format_number(row["af"], "#.3g"),
            "gene": row["nearest_gene"] or _EMPTY_CELL,
        }
        text = _format_ratio(row[effect.column], row[effect.se])
        estimates |= {f"{ratio} (95% CI)": text if ratio == effect.ratio else _EMPTY_CELL for ratio in RATIOS}
    p_value = "{}e{:+03}".format(*scientific(row[headline.mlog10p]))
    return {"trait": row["trait"], **description, **estimates, headline.p: p_value}


def _read_top_hits(result_directory: Location, summary: Summary, headline: Headline) -> list[dict[str, Any]]:
    """Return the best _MAX_HITS loci, or sets under the threshold, of all traits."""
    if summary["command"] == "sets":
        rows_by_trait = open_validated_rows(result_directory, summary)
        readers = [rows for name, rows in rows_by_trait.items() if summary["traits"][name]["n_hits"]]
        tables = iter_matching_rows(readers, headline.build_hit_filter(summary["options"]["threshold"]))
    else:
        is_top = pc.field("locus") <= _MAX_HITS
        version = summary["format_version"]
        tables = iter([loci_tables.read(result_directory, loci_tables.LOCI_FILE, version, is_top)])
    top_hits: list[dict[str, Any]] = []
    for table in filter(len, tables):
        top_hits += table.sort_by([(headline.mlog10p, "descending")])[:_MAX_HITS].to_pylist()
        top_hits = sorted(top_hits, key=lambda row: -row[headline.mlog10p])[:_MAX_HITS]
    return top_hits


def format_result(result_directory: Location, summary: Summary) -> str:
    """Return the tables of traits and top hits of a finished result, and the names of its files."""
    traits = summary["traits"]
    threshold = summary["options"]["threshold"]
    is_sets = summary["command"] == "sets"
    headline = get_headline(summary["command"], summary["format_version"])

    names = list(traits)
    if len(traits) > _MAX_TRAITS:
        names = sorted(traits, key=lambda name: -traits[name]["n_hits"])[:_MAX_TRAITS]
    blocks = [_format_table([_format_trait_cells(name, traits[name], is_sets) for name in names], 2)]
    if len(names) < len(traits):
        blocks[0] += f"\nThese have the most hits. The report has all {len(traits):,} traits."

    if unscanned := list(map(make_printable, summary["failed_traits"] | summary.get("skipped_traits", {}))):
        blocks.append(f"Not scanned: {', '.join(unscanned[:_MAX_TRAITS])}")
        if len(unscanned) > _MAX_TRAITS:
            blocks[-1] += f", and {len(unscanned) - _MAX_TRAITS:,} more"

    if top_hits := _read_top_hits(result_directory, summary, headline):
        title = f"Top {'sets' if is_sets else 'loci'} (p < {threshold:g})"
        if corrected := summary.get("corrected_threshold"):
            title += f"; corrected for {len(traits):,} traits, the threshold is {corrected:.2g}"
        rows = [_format_hit_cells(row, headline, choose_effect(summary, row["trait"])) for row in top_hits]
        blocks.append(f"{title}\n{_format_table(_drop_empty_columns(rows), 3)}")
    elif not any(entry["n_hits"] for entry in traits.values()):
        blocks.append(f"No {'set' if is_sets else 'variant'} has p < {threshold:g}.")

    files = [HITS_TSV] if is_sets else [HITS_TSV, loci_tables.LOCI_TSV]
    if any(entry.get("n_signals") for entry in traits.values()):
        files.append(loci_tables.CREDIBLE_TSV)
    files += [f"{sumstats.DIRECTORY}/", f"{PLOTS}/"]
    blocks.append(f"Report: {result_directory / REPORT}\nBeside it: {', '.join(files)}")
    return "\n\n".join(blocks)
