"""The plot of a power table."""

import io

import pandas as pd
from matplotlib.figure import Figure

# In order of preference for the x axis.
_PARAMETERS = ("effect", "cases", "controls", "maf", "variant_or", "trait_or", "prevalence", "alpha", "truth")
_MAX_PANELS = 24


def render_power_plot(table: pd.DataFrame) -> bytes:
    """Return a PNG of power against the first parameter that varies in `table`.

    Each combination of the other varying parameters gets a panel. If no numeric parameter varies, the panels
    are bar charts.
    """
    panel_columns = [name for name in _PARAMETERS if table[name].nunique() > 1]
    if "cases" in panel_columns and "controls" in panel_columns:  # the grid pairs their values
        panel_columns.remove("controls")
    x_column = panel_columns.pop(0) if panel_columns and panel_columns[0] != "truth" else None
    all_panels = list(table.groupby(panel_columns, sort=False)) if panel_columns else [((), table)]
    panels = all_panels[:_MAX_PANELS]
    column_count = min(len(panels), 3)
    row_count = -(-len(panels) // column_count)
    figure = Figure(figsize=(4.5 * column_count + 2, 3.6 * row_count + 0.4), layout="constrained")
    colours = {test: f"C{index}" for index, test in enumerate(table["test"].unique())}
    for panel_number, (panel_values, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        for (link, test), series in panel.groupby(["link", "test"], sort=False):
            label = f"{test}, {link}"
            if x_column is None:
                axes.barh(label, series["power"], xerr=1.96 * series["mc_error"], color=colours[test])
            else:
                series = series.sort_values(x_column)
                axes.errorbar(
                    series[x_column],
                    series["power"],
                    1.96 * series["mc_error"],
                    fmt="o-" if link == "probit" else "s--",
                    c=colours[test],
                    ms=4,
                    label=label,
                )
        measure = "power" if panel["effect"].any() else "type I error"
        axes.set(xlabel=x_column or measure, ylabel=measure if x_column else "")
        panel_title = ", ".join(f"{name} {value}" for name, value in zip(panel_columns, panel_values))
        axes.set_title(panel_title, fontsize=10)
        if x_column is None:
            axes.invert_yaxis()
        elif panel[x_column].min() > 0 and panel[x_column].max() > 30 * panel[x_column].min():
            axes.set_xscale("log")
    if x_column:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    title = f"{table['replicates'].iat[0]:,} studies a setting, with 95% intervals"
    if len(panels) < len(all_panels):
        title += f"; first {len(panels)} of {len(all_panels)} panels"
    figure.suptitle(title, fontsize=10)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()
