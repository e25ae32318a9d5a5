"""Times to an event and visits, drawn without the product's simulator, and R's answers for them."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


def draw_follow_up(rng, log_ratio, events=0.5, entry=False, steps=0):
    """Return entry, exit and event. `events` is about the fraction with one; `steps` makes the times tie."""
    n = len(log_ratio)
    start = rng.uniform(0, 1, n) * entry
    end = start + rng.uniform(0.3, 1.5, n)
    ratio = np.exp(log_ratio)
    event_thresholds = rng.standard_exponential(n)
    if events == 1:
        end = np.full(n, np.inf)
        rate = 1.0
    else:  # the cumulative hazard is rate · t², and the event occurs when it reaches the threshold
        rate = np.quantile(event_thresholds / ratio / (end**2 - start**2), events)
    onset = np.sqrt(start**2 + event_thresholds / ratio / rate)
    exit_times = np.minimum(onset, end)
    if steps:
        start = np.floor(start * steps)
        exit_times = np.ceil(exit_times * steps)
    return start, exit_times, 1 * (onset <= end)


def draw_group_follow_up(rng, log_ratio, in_group, shape):
    """Return entry, exit and event, with a baseline hazard for `in_group` that `shape` names.

    `weibull` is the shape 0.8 against the others' 1.6, and `cure` is early events or, in 40%, none.
    """
    unit_times = rng.standard_exponential(len(in_group)) / np.exp(log_ratio)
    group_times = {
        "proportional": (unit_times / 1.5) ** (1 / 1.6),
        "weibull": unit_times ** (1 / 0.8),
        "cure": np.where(rng.random(len(in_group)) < 0.4, np.inf, unit_times / 4),
    }
    onset = np.where(in_group, group_times[shape], unit_times ** (1 / 1.6))
    censoring = rng.uniform(0, 4, len(in_group))
    return np.zeros(len(in_group)), np.minimum(onset, censoring), 1 * (onset < censoring)


def apply_dropout(rng, time, values):
    """Return (samples, visits) `time` and `values` with NaN after dropout, which follows the last value."""
    probabilities = expit(-1.6 - 1.2 * (values - values.mean(0))[:, :-1])
    is_missing = np.pad((rng.random(probabilities.shape) < probabilities).cumsum(1) > 0, ((0, 0), (1, 0)))
    return np.where(is_missing, np.nan, time), np.where(is_missing, np.nan, values)


def draw_visits(rng, level, slope, counts, noise=0.7):
    """Return times and values, (people, visits), at irregular times. A missing visit is NaN."""
    time = rng.uniform(0.3, 2.5, (len(level), counts.max())).cumsum(1)
    time -= time[:, :1] * (rng.random((len(level), 1)) < 0.7)
    values = level[:, None] + slope[:, None] * time + noise * rng.standard_normal(time.shape)
    is_missing = np.arange(counts.max()) >= counts[:, None]
    return np.where(is_missing, np.nan, time), np.where(is_missing, np.nan, values)


def build_visit_table(time, values, **sample_columns):
    """Return the table with a row for each visit."""
    sample_indices, visit = np.nonzero(~np.isnan(time))
    columns = {"IID": sample_indices, "t": time[sample_indices, visit], "y": values[sample_indices, visit]}
    return pd.DataFrame(columns | {name: np.asarray(x)[sample_indices] for name, x in sample_columns.items()})


def run_r_script(package, directory, table, genotypes, body):
    """Run `body` with the table as d and each variant as d$g, and return the numbers that it gives."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode
    ):
        pytest.skip(f"needs R's {package} package")
    table.to_csv(directory / "d.csv", index=False)
    pd.DataFrame(genotypes.T).to_csv(directory / "g.csv", index=False)
    script = f"""suppressMessages(library({package})); d <- read.csv("d.csv")
        for (g in read.csv("g.csv")) {{ d$g <- g[d$IID + 1]; cat(format({{{body}}}, digits = 12), "\\n") }}"""
    process = subprocess.run(["Rscript", "-e", script], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return np.array(process.stdout.split(), float).reshape(len(genotypes), -1)
