"""The report and exports of a large result: python -m tests.benchmarks.report [--rows N] [--traits N]."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.compute as pc

import svspark
from svspark.results.aggregation import open_stored_results
from svspark.results.rows import open_validated_rows
from tests.results.fabricated import SyntheticResult, make_genome_rows

# The command reports its own peak, since a child's rusage starts from the size of its parent.
_CLI_SCRIPT = """
from svspark.cli import main
status = main()
print(open("/proc/self/status").read())
exit(status)
"""


def print_timing(label, action):
    """Print the wall-clock and CPU seconds of `action`, and any text that it returns."""
    wall_start = time.perf_counter()
    cpu_start = sum(os.times()[:4])
    note = action() or ""
    wall = time.perf_counter() - wall_start
    cpu = sum(os.times()[:4]) - cpu_start
    print(f"{label:<24}{wall:6.1f} s {cpu:6.1f} s CPU  {note}", flush=True)


def run_command(*argv):
    output = subprocess.run(
        [sys.executable, "-c", _CLI_SCRIPT, *map(str, argv)], capture_output=True, check=True
    )
    return f"{int(output.stdout.partition(b'VmHWM:')[2].split()[0]) / 1024:.0f} MB at the peak"


def run_benchmark(directory, row_count, trait_count, peak_count, formats):
    traits = {
        f"trait{i + 1}": make_genome_rows(f"trait{i + 1}", row_count // trait_count, peak_count, i)
        for i in range(trait_count)
    }
    print_timing("rows, loci and report", lambda: SyntheticResult(directory, traits).finish() and "")
    print_timing("svspark report", lambda: run_command("report", directory))
    print(f"report.html: {(directory / 'report.html').stat().st_size / 1e6:.2f} MB for {row_count:,} rows")
    result = svspark.Result(directory)
    rows_by_trait = open_validated_rows(result.folder, result.summary)
    trait_results = open_stored_results(result.folder, result.summary, rows_by_trait)
    for name in list(traits)[:3]:
        plotted_count = (trait_results[name].load_summary().points.to_array()["mlog10p"] > 4).sum()
        significant_count = sum(map(len, rows_by_trait[name].iter_row_groups(["p"], pc.field("p") < 1e-4)))
        print(f"{name}: {plotted_count:,} of the {significant_count:,} points with p < 1e-4 are drawn")
    for export_format in formats:
        argv = "export", directory, "--format", export_format, "--out", directory / "exports"
        print_timing(f"svspark export: {export_format}", lambda argv=argv: run_command(*argv))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of all the traits together")
    parser.add_argument("--traits", type=int, default=1)
    parser.add_argument("--peaks", type=int, default=300, help="for each trait")
    parser.add_argument("--formats", nargs="*", default=["ssf"])
    parser.add_argument("--keep", type=Path, help="write the result to this new directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_benchmark(
            arguments.keep or Path(scratch),
            arguments.rows,
            arguments.traits,
            arguments.peaks,
            arguments.formats,
        )


if __name__ == "__main__":
    main()
