"""A locus's plot: its p-values, and below them its inclusion probabilities and genes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svspark.reporting.canvas import Heights, dots, legend, stacked_axes
from svspark.reporting.plots import HIT_COLOUR, P_LABEL, draw_labels, draw_threshold_line, set_position_axis
from svspark.results.genes import Genes
from svspark.results.names import get_variant_name, make_printable

MIN_REGIONAL_POINTS = 3  # fewer show nothing of a region
_LD = {
    "r² < 0.2": "#2b4c7e",
    "0.2–0.4": "#7cc4ea",
    "0.4–0.6": "#3aa655",
    "0.6–0.8": "#f0a030",
    "0.8–1": HIT_COLOUR,
}
_SIGNALS = ("#7b2d9e", "#009e73", "#e69f00", "#0072b2", "#cc79a7")
_GREY, _GENE = "#c4c9d1", "#2b4c7e"
_WIDTH, _GENE_ROWS = 3.5, 4
_LETTER_WIDTH = 0.017  # about the width of one of a gene's name, as a share of the plot's


def regional(region: pd.DataFrame, lead: dict[str, Any], threshold: float, genes: Genes) -> Axes:
    """Return the top panel, whose figure holds them all."""
    has_pips, has_genes = bool(region["pip"].notna().any()), bool(len(genes.table))
    panels = stacked_axes(_WIDTH, [1.6, *[0.55] * has_pips, *[0.62] * has_genes])
    radius = np.abs(region["pos"] - lead["pos"]).max()
    set_position_axis(panels[-1], lead["chrom"], max(0, lead["pos"] - radius), lead["pos"] + radius)
    _draw_p_values(panels[0], region, lead, threshold)
    if has_pips:
        _draw_inclusion(panels[1], region)
    if has_genes:
        _draw_gene_track(
            panels[-1], genes.find_overlapping_genes(lead["chrom"], *panels[-1].get_xlim()), lead["pos"]
        )
    return panels[0]


def _draw_p_values(axes: Axes, region: pd.DataFrame, lead: dict[str, Any], threshold: float) -> None:
    heights = Heights(region["mlog10p"].max())
    x, y, r2 = region["pos"].to_numpy(), heights(region["mlog10p"].to_numpy()), region["r2"].to_numpy()
    dots(axes, x[np.isnan(r2)], y[np.isnan(r2)], _GREY, 2.5)
    for level, (label, colour) in enumerate(_LD.items()):
        in_level = np.minimum(r2 * len(_LD), len(_LD) - 1) // 1 == level
        dots(axes, x[in_level], y[in_level], colour, 3.8 if level else 2.8, label=label)
    top = heights(lead["mlog10p"])
    dots(axes, [lead["pos"]], [top], "#7b2d9e", 5, marker="D")
    draw_threshold_line(axes, heights(-np.log10(threshold)))
    heights.apply(axes, 1.16)
    axes.set_ylabel(heights.label(P_LABEL))
    draw_labels(axes, [(lead["pos"], top, get_variant_name(lead))], x, y)
    legend(axes, len(_LD))


def _draw_inclusion(axes: Axes, region: pd.DataFrame) -> None:
    """Each credible set has a colour of its own."""
    non_members = region[region["signal"].isna()]
    dots(axes, non_members["pos"], non_members["pip"], _GREY, 2)
    for number, (_, members) in enumerate(region.groupby("signal")):
        dots(axes, members["pos"], members["pip"], _SIGNALS[number % len(_SIGNALS)], 3.6)
    axes.set(ylim=(0, 1.05), yticks=[0, 0.5, 1], yticklabels=["0", "0.5", "1"], ylabel="PIP")


def _draw_gene_track(axes: Axes, genes: pd.DataFrame, centre: int) -> None:
    """Draw the genes in rows. Where there are too many, those nearest the centre have the room."""
    left, right = axes.get_xlim()
    rows: list[list[tuple[float, float]]] = [[] for _ in range(_GENE_ROWS)]
    distances, omitted_count = np.maximum(genes["start"] - centre, centre - genes["end"]), 0
    for name, start, end, strand in genes.iloc[np.argsort(distances)][
        ["name", "start", "end", "strand"]
    ].values:
        text = {"+": "{}→", "-": "←{}"}.get(strand, "{}").format(make_printable(name, 16))
        start, end, half = max(start, left), min(end, right), _LETTER_WIDTH * (right - left) * len(text) / 2
        middle = np.clip((start + end) / 2, left + half, right - half)
        first, last = min(start, middle - half), max(end, middle + half)
        free_rows = (
            k for k, intervals in enumerate(rows) if all(last < a or b < first for a, b in intervals)
        )
        if (row := next(free_rows, None)) is None:
            omitted_count += 1
            continue
        rows[row].append((first, last))
        axes.plot([start, end], [row + 0.8] * 2, color=_GENE, linewidth=1.6, solid_capstyle="projecting")
        axes.text(middle, row + 0.68, text, ha="center", va="bottom", fontsize=5, style="italic")
    if omitted_count or genes.empty:
        note = f"{omitted_count} not shown" if omitted_count else "No genes here"
        axes.text(1, 1, note, transform=axes.transAxes, ha="right", va="bottom", fontsize=5, color="#5b6575")
    axes.set(ylim=(_GENE_ROWS + 0.1, 0), yticks=[], ylabel="Genes")
    axes.spines["left"].set_visible(False)
