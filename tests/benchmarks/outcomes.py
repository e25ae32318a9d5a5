"""Event, visit and interaction models beside a binary scan: python -m tests.benchmarks.outcomes [CASE ...].

Times are CPU time for reading a BED file, testing it and writing its rows, once the trait's tables are
built. The environment variable REGENIE names that program's binary, for the case `regenie`.
"""

import os
import resource
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

from svspark.association.preparation import open_study
from svspark.association.scanner import PreparedTrait
from svspark.association.trait_batch import TraitBatch
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.values import merge_blocks
from svspark.io.storage import Location
from svspark.options.association import FilterOptions, ModelOptions
from svspark.options.inputs import ReadOptions, StudyOptions
from svspark.results.sumstats import write_part
from tests.benchmarks.measuring import (
    BENCHMARK_DIRECTORY,
    ONE_CORE,
    BenchmarkCohort,
    format_flags,
    time_command,
)

COHORT_DIRECTORY = BENCHMARK_DIRECTORY / "outcomes"
VARIANT_COUNT = 4400
PHENO = str(COHORT_DIRECTORY / "pheno.tsv")
SECONDARY = {"primary": "disease"}
EVENTS = {"trait": ["onset"], "event": ["event"], "entry": ["age"]}
VISITS = {"pheno": str(COHORT_DIRECTORY / "visits.tsv"), "covar": PHENO, "trait": ["score"], "time": "years"}
CASES = {
    "binary": {"trait": ["disease"]},
    "events": EVENTS,
    "longitudinal": VISITS,
    "secondary-binary": {"trait": ["symptom"], **SECONDARY},
    "secondary-events": EVENTS | SECONDARY,
    "secondary-longitudinal": VISITS | SECONDARY,
    "interaction-binary": {"trait": ["disease"], "interaction": "sex"},
    "interaction-continuous": {"trait": ["biomarker"], "interaction": "sex"},
    "secondary-interaction-continuous": {"trait": ["biomarker"], "interaction": "sex", **SECONDARY},
    "secondary-interaction-binary": {"trait": ["symptom"], "interaction": "sex", **SECONDARY},
}


def time_svspark(columns):
    """Return the milliseconds for each variant and trait, and the seconds that preparing a trait takes."""
    source = open_genotypes([str(COHORT_DIRECTORY / "genotypes.bed")], ReadOptions())
    timestamps = [time.process_time()]
    model = ModelOptions(prevalence=0.06 if "primary" in columns else None)
    options = StudyOptions(**{"pheno": PHENO, "covariates": BenchmarkCohort().covariates} | columns)
    study = open_study(options, model, source.samples)
    batch = TraitBatch(PreparedTrait(study.trait(name), model, FilterOptions()) for name in study.trait_names)
    for _ in range(3):
        blocks = (block for chunk in source.chunks(Selection()) for block in chunk.read())
        rows = (
            build_table()
            for block in merge_blocks(blocks)
            for _, build_table in batch.iter_result_tasks(block)
        )
        write_part(Location.from_path(COHORT_DIRECTORY / "rows.parquet"), rows)
        timestamps.append(time.process_time())
    first_seconds, *later_seconds = np.diff(timestamps) / len(study.trait_names)
    return min(later_seconds) / VARIANT_COUNT * 1000, first_seconds - min(later_seconds)


def time_regenie(*extra_arguments):
    """Return the milliseconds for each variant: a run of 1,010 minus a run of 10."""
    argv = ["--step", 2, "--t2e", "--ignore-pred", "--bed", COHORT_DIRECTORY / "genotypes", "--bsize", 400]
    argv += ["--phenoFile", PHENO, "--phenoColList", "onset", "--eventColList", "event", "--threads", 1]
    argv += [
        "--covarFile",
        PHENO,
        "--covarColList",
        ",".join(BenchmarkCohort().covariates),
        "--out",
        COHORT_DIRECTORY / "peer",
    ]
    times = []
    for count in 10, 1010:
        (COHORT_DIRECTORY / "extract.txt").write_text("\n".join(f"v{k + 1}" for k in range(count)))
        cpu_start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        time_command(
            *ONE_CORE,
            os.environ["REGENIE"],
            *argv,
            *extra_arguments,
            "--extract",
            COHORT_DIRECTORY / "extract.txt",
        )
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start)
    return times[1] - times[0]


if not (COHORT_DIRECTORY / "truth.tsv").exists():
    settings = {"samples": 100_000, "variants": VARIANT_COUNT, "case_fraction": 0.1, "causal": 0, "ld": 0}
    time_command(
        "svspark",
        "simulate",
        *format_flags(settings),
        "--outcomes",
        "--format",
        "bed",
        "--out",
        COHORT_DIRECTORY,
    )
print("| Case | ms a variant | Times the binary scan's | Preparation, s |\n|---|---|---|---|")
with threadpool_limits(1):
    binary_ms, _ = time_svspark(CASES["binary"])
    for name in sys.argv[1:] or CASES:
        if name == "regenie":
            for label, extra_arguments in ("score test", ()), ("Firth", ("--firth", "--approx")):
                elapsed_ms = time_regenie(*extra_arguments)
                print(f"| REGENIE, {label} | {elapsed_ms:.3g} | {elapsed_ms / binary_ms:.0f} | |", flush=True)
        else:
            elapsed_ms, preparation = time_svspark(CASES[name])
            print(
                f"| {name} | {elapsed_ms:.3f} | {elapsed_ms / binary_ms:.1f} | {preparation:.1f} |",
                flush=True,
            )
