"""`structure.html`: a cohort's sample checks, relatives and principal components."""

from base64 import b64encode

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX
from svspark.io.storage import Location
from svspark.population_structure.pairs import DEGREES
from svspark.population_structure.storage import Structure
from svspark.reporting import canvas
from svspark.reporting.page import render_template

_BLUE = "#2b4c7e"
_ORANGE = "#e08a2c"
_GREY = "#9aa3b0"
_RED = "#c8362f"
_PLOT_SIZE_INCHES = 3.0, 2.6


def _plot_scatter(table: pd.DataFrame, x: str, y: str) -> Axes:
    """Plot the column `y` of `table` against `x`, coloured by membership of the unrelated subset."""
    axes = canvas.new_axes(*_PLOT_SIZE_INCHES, x.replace("_", " "), y.replace("_", " "))
    for label, unrelated, colour in ("unrelated subset", 1, _BLUE), ("their relatives", 0, _ORANGE):
        points = table.loc[table["unrelated"] == unrelated, [x, y]]
        if len(points):
            # Points that coincide on the page are drawn once, which keeps every outlier.
            points = points[~(points / (points.max() - points.min() + 1e-9) * 400).round().duplicated()]
            canvas.dots(axes, points[x], points[y], colour, 1.8, label=label, alpha=0.7)
    canvas.legend(axes, 2)
    return axes


def _plot_histograms(x_label: str, y_label: str, groups: dict[str, tuple[np.ndarray, str]]) -> Axes:
    """Plot one histogram for each (values, colour) in `groups`, on shared bins."""
    axes = canvas.new_axes(*_PLOT_SIZE_INCHES, x_label, y_label)
    edges = np.histogram_bin_edges(np.hstack([values for values, _ in groups.values()]), 50)
    for name, (values, colour) in groups.items():
        if len(values):
            axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=colour, alpha=0.7, label=name)
    axes.set_yscale("symlog")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    canvas.legend(axes, len(groups))
    return axes


def _create_plots(structure: Structure, table: pd.DataFrame) -> dict[str, Axes]:
    """Return the plots that the cohort has data for, by their captions."""
    plots = {}
    components = structure.components
    for k in range(1, min(max(components.n_real, 1), 6) + 1, 2) if len(components.scores) else ():
        plots[f"Components {k} and {k + 1}."] = _plot_scatter(table, f"PC{k}", f"PC{k + 1}")
    pairs = structure.pairs
    if len(pairs):
        colours = _RED, _BLUE, _ORANGE, _GREY
        by_degree = {name: (pairs.kinship[pairs.degree == k], colours[k]) for k, name in enumerate(DEGREES)}
        plots["Related pairs, by degree."] = _plot_histograms("kinship", "pairs", by_degree)
    if table["heterozygosity"].notna().any():
        caption = "A low call rate with high heterozygosity suggests a contaminated sample."
        plots[caption] = _plot_scatter(table, "call_rate", "heterozygosity")
    x_table = table.dropna(subset="x_inbreeding")
    if len(x_table):
        sexes = {"female": (FEMALE, _ORANGE), "male": (MALE, _BLUE), "unknown": (UNKNOWN_SEX, _GREY)}
        values = x_table["x_inbreeding"].to_numpy()
        stated_sex = x_table["sex"].fillna(UNKNOWN_SEX).to_numpy()
        by_sex = {name: (values[stated_sex == code], colour) for name, (code, colour) in sexes.items()}
        plots["X by the stated sex. Males should lie near 1."] = _plot_histograms(
            "X inbreeding", "people", by_sex
        )
    return plots


def write_page(file: Location, structure: Structure) -> None:
    """Write the HTML report of `structure` to `file`."""
    table = structure.sample_table()
    with canvas.styled():
        plots = {
            caption: b64encode(canvas.png(axes)).decode()
            for caption, axes in _create_plots(structure, table).items()
        }
    render_template(
        "structure.html",
        file,
        basis=structure.basis,
        confounding=structure.confounding,
        is_dense=structure.markers is not None,
        n_samples=len(table),
        n_unrelated=int(table["unrelated"].sum()),
        n_poorly_called=int((table["call_rate"] < 0.95).sum()),
        n_sex_checked=int(table["sex_mismatch"].notna().sum()),
        n_mismatches=int(table["sex_mismatch"].sum()),
        pairs=structure.pairs.by_degree(),
        strengths=structure.components.strengths[: structure.components.n_real],
        plots=plots,
    )
