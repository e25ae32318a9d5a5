"""Draws the Manhattan and QQ plots, and the elements that the regional plots share with them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv

from svspark.arrays import Array
from svspark.reporting.canvas import Heights, dots, legend, new_axes
from svspark.results.names import get_chromosome_sort_key, make_printable
from svspark.results.plot_points import BIN_COUNT, BIN_WIDTH, get_histogram_bins
from svspark.results.trait_summary import TraitSummary

Label = tuple[str, int, float, str]  # chromosome, position, -log10 p and text
HIT_COLOUR = "#c8362f"
P_LABEL = "−log₁₀ p"
_CHROMOSOME_COLOURS = ("#2b4c7e", "#8fb1d6")
_BAND_COLOURS = ("#2b4c7e", "#e69f00", "#009e73", "#cc79a7")
_SHRUNK_COLOUR = "#e69f00"
_LINE_COLOUR = "#6b7280"
_MAX_LABELS = 10


def draw_manhattan_plot(summary: TraitSummary, labels: Sequence[Label]) -> Axes:
    """Plot the points of `summary`, which must have one, with its thresholds and as many `labels` as fit."""
    config = summary.config
    points = summary.points.to_array()
    threshold_mlog10p = -np.log10(config.threshold)
    corrected_mlog10p = -np.log10(config.corrected_threshold)
    y_scale = Heights(max(points["mlog10p"].max(), corrected_mlog10p, 3))
    axes = new_axes(7.2, 2.9, "Chromosome", y_scale.label(P_LABEL))
    offsets = _set_genome_axis(axes, summary.points.extents)

    chromosomes = summary.points.by_chromosome
    point_counts = list(map(len, chromosomes.values()))
    parities = {chrom: index % 2 for index, chrom in enumerate(offsets)}
    colour_indices = np.repeat([parities[chrom] for chrom in chromosomes], point_counts)
    x = points["pos"] + np.repeat([offsets[chrom] for chrom in chromosomes], point_counts)
    y = y_scale(points["mlog10p"])
    is_hit = points["mlog10p"] > threshold_mlog10p
    size = 2.2 if summary.tested_count > 2000 else 3.2
    for index, colour in enumerate(_CHROMOSOME_COLOURS):
        selected = ~is_hit & (colour_indices == index)
        dots(axes, x[selected], y[selected], colour, size)
    dots(axes, x[is_hit], y[is_hit], HIT_COLOUR, size + 0.6)
    is_shrunk = points["is_shrunk"]
    if is_shrunk.any():
        label = "Mostly inverse-probability weighted"
        dots(axes, x[is_shrunk], y[is_shrunk], _SHRUNK_COLOUR, 4, marker="v", label=label)
        legend(axes, 1)

    draw_threshold_line(axes, y_scale(threshold_mlog10p))
    if config.corrected_threshold < config.threshold:
        axes.axhline(y_scale(corrected_mlog10p), color=_LINE_COLOUR, linewidth=0.6, linestyle=":")
    y_scale.apply(axes, 1.14)
    plot_labels = [(pos + offsets[chrom], y_scale(mlog10p), text) for chrom, pos, mlog10p, text in labels]
    draw_labels(axes, plot_labels, x[is_hit], y[is_hit])
    return axes


def draw_threshold_line(axes: Axes, y: float) -> None:
    """Draw the dashed line of the significance threshold at the data coordinate `y`."""
    axes.axhline(y, color=_LINE_COLOUR, linewidth=0.6, linestyle=(0, (4, 3)))


def _set_genome_axis(axes: Axes, extents: dict[str, tuple[int, int]]) -> dict[str, float]:
    """Lay the chromosomes of `extents` along the x axis, and return x - position for each, left to right."""
    if len(extents) == 1:
        [(chrom, (first_position, last_position))] = extents.items()
        set_position_axis(axes, chrom, first_position, last_position)
        return {chrom: 0}
    chromosomes = sorted(extents, key=get_chromosome_sort_key)
    starts, ends = np.array([extents[chrom] for chrom in chromosomes], float).T
    widths = ends - starts + max((ends - starts).sum(), 1) / 250
    centres = widths.cumsum() - widths / 2
    total_width = widths.sum()
    ticks = {}
    last_label_end = -np.inf
    for chrom, centre in zip(chromosomes, centres):
        text = make_printable(chrom, 12)
        half_width = total_width * (0.0047 * len(text) + 0.002)
        if centre - half_width > last_label_end:
            ticks[centre] = text
            last_label_end = centre + half_width
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(-total_width / 150, total_width * (1 + 1 / 150))
    return dict(zip(chromosomes, centres - (starts + ends) / 2))


def set_position_axis(axes: Axes, chrom: str, start: float, end: float) -> None:
    """Make the x axis show the positions from `start` to `end` on `chrom`, in Mb or bp."""
    margin = max((end - start) / 50, 1)
    unit, unit_name = (1e6, "Mb") if end > 1e6 and end - start > 2e4 else (1, "bp")
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(start - margin, end + margin)
    ticks = [tick for tick in ticks if start <= tick <= end]
    axes.set_xticks(ticks, [f"{tick / unit:,.10g}" for tick in ticks])
    axes.set_xlim(start - margin, end + margin)
    axes.set_xlabel(f"Position on chromosome {make_printable(chrom, 20)} ({unit_name})")


def draw_labels(
    axes: Axes, labels: Sequence[tuple[float, float, str]], points_x: np.ndarray, points_y: np.ndarray
) -> None:
    """Draw up to _MAX_LABELS of `labels`, which are (x, y, text) in data coordinates and in priority order.

    A label is skipped if it would cover an earlier label, or a point at (`points_x`, `points_y`).
    """
    left, right = axes.get_xlim()
    top = axes.get_ylim()[1]
    width_inches = axes.bbox.width / axes.figure.dpi
    # From here on, coordinates are fractions of the axes.
    points_x = (points_x - left) / (right - left)
    points_y = points_y / top
    boxes: list[tuple[float, float, float]] = []  # the x, y and half width of each drawn label
    for data_x, data_y, name in labels:
        text = make_printable(name, 24)
        half_width = 0.029 * len(text) / width_inches
        x = np.clip((data_x - left) / (right - left), half_width, 1 - half_width)
        y = data_y / top + 0.025
        covers_point = ((np.abs(points_x - x) < half_width) & (np.abs(points_y - y - 0.02) < 0.035)).any()
        covers_label = any(
            abs(x - box_x) <= half_width + box_half_width and abs(y - box_y) <= 0.06
            for box_x, box_y, box_half_width in boxes
        )
        if not (covers_point or covers_label):
            axes.text(x, y, text, transform=axes.transAxes, ha="center", va="bottom", fontsize=6)
            boxes.append((x, y, half_width))
        if len(boxes) == _MAX_LABELS:
            break


def compute_qq_points(summary: TraitSummary, band: int) -> tuple[Array, Array]:
    """Return expected and observed -log10 p in `band`: each point of the tail, then one per histogram bin."""
    points = summary.points.to_array()
    counts = summary.histogram[band].astype(np.int64)
    is_tail = (get_histogram_bins(points["mlog10p"]) == BIN_COUNT) & (points["band"] == band)
    tail = -np.sort(-points["mlog10p"][is_tail])
    bins = np.flatnonzero(counts[:BIN_COUNT])[::-1]
    ranks = np.r_[np.arange(len(tail)) + 0.5, len(tail) + counts[bins].cumsum() - counts[bins] / 2]
    return -np.log10(ranks / counts.sum()), np.r_[tail, (bins + 0.5) * BIN_WIDTH]


def draw_qq_plot(summary: TraitSummary, lambda_gc: float | None) -> Axes:
    """Plot a curve for each band of `summary`, and the 95% null range of the band with the most points."""
    counts = summary.histogram.sum(1, np.int64)
    max_expected = np.log10(2 * counts.max())
    ranks = np.geomspace(1, counts.max(), 100)
    lower, upper = -np.log10(betaincinv(ranks, counts.max() + 1 - ranks, np.array([[0.975], [0.025]])))
    y_scale = Heights(max(summary.points.to_array()["mlog10p"].max(), upper[0]))
    axes = new_axes(2.9, 2.9, f"Expected {P_LABEL}", y_scale.label(f"Observed {P_LABEL}"))
    axes.fill_between(-np.log10((ranks - 0.5) / counts.max()), lower, upper, color="#e5e7eb", linewidth=0)
    axes.plot([0, max_expected], [0, max_expected], color=_LINE_COLOUR, linewidth=0.6)
    for band in np.flatnonzero(counts).tolist():
        expected, observed = compute_qq_points(summary, band)
        label = f"{summary.config.band_labels[band]} ({counts[band]:,})"
        dots(axes, expected, y_scale(observed), _BAND_COLOURS[band % len(_BAND_COLOURS)], 2.4, label=label)
    legend(axes, 2)
    if lambda_gc is not None:
        axes.text(0.04, 0.92, f"λ = {lambda_gc:.3f}", transform=axes.transAxes)
    axes.set_xticks(np.arange(max_expected * 1.04, step=1 if max_expected > 1 else 0.25))
    axes.set_xlim(0, max_expected * 1.04)
    y_scale.apply(axes, 1.14)
    return axes
