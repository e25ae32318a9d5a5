"""`svspark power`: estimate power or type I error over a grid of settings."""

import logging
import operator
import posixpath

import pandas as pd

from svspark.errors import InputError
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.io.storage import Location
from svspark.io.tsv import write_tsv
from svspark.options.simulation import PowerOptions
from svspark.simulation import power, power_plot
from svspark.simulation.designs import build_setting_grid

log = logging.getLogger(__name__)


def run(options: PowerOptions) -> pd.DataFrame:
    """Write the power table of `options` and its plot, and return the table."""
    settings = list(dict.fromkeys(build_setting_grid(options)))
    table_file = Location.from_path(options.out)
    plot_file = Location(posixpath.splitext(table_file.uri)[0] + ".png")
    if table_file.is_dir() or table_file == plot_file:
        raise InputError(f"--out {table_file} must name the table to write, such as power.tsv.")
    is_power_table = table_file.exists() and table_file.read_bytes().startswith(b"design\ttruth\tcases\t")
    for file in filter(Location.exists, (table_file, plot_file)):
        if not is_power_table:
            raise InputError(
                f"{file} is not from `svspark power`, and is not replaced. Specify another --out."
            )
        if not options.overwrite:
            raise InputError(f"{file} already exists. Specify another --out, or give --overwrite.")
    default_links = ("probit", "logit") if options.design == "primary" else ("probit",)
    links = tuple(dict.fromkeys(options.link)) or default_links
    tasks = power.plan_tasks(settings, options.replicates, options.seed, options.alpha, links)
    stage = Stage("power", "Simulating", "studies", len(tasks) * CHUNK_SECONDS)
    sizes = [task.replicate_count for task in tasks]
    results = Executor(options.master).map_tasks(stage, operator.call, tasks, sizes)
    table = power.build_power_table(tasks, results)
    write_tsv(table_file, table)
    plot_file.write_bytes(power_plot.render_power_plot(table))
    setting_columns = table.columns[: table.columns.get_loc("link")]
    varying_columns = [name for name in setting_columns if table[name].nunique() > 1]
    summary = table[[*varying_columns, "link", "test", "power", "mc_error"]].round(4)
    log.info("%s", summary.to_string(index=False, max_rows=60))
    log.info("Wrote %s and %s", table_file, plot_file.name)
    return table
