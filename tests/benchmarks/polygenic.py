"""The polygenic model beside REGENIE's step 1: python -m tests.benchmarks.polygenic [CASE ...].

The environment variable REGENIE names its binary. Times are CPU seconds. Cohorts are kept in build/bench.
"""

import os
import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from bed_reader import open_bed
from scipy.special import ndtri

import svspark
from svspark.genotypes import store
from svspark.genotypes.selection import Selection
from svspark.io.storage import Location
from tests.benchmarks.measuring import BENCHMARK_DIRECTORY, ENVIRONMENT, ONE_CORE, format_flags, time_command

ARCHITECTURES = {"sparse": (110, 0.5), "middling": (1100, 0.5), "dense": (8000, 0.5), "weak": (440, 0.15)}
COVARIATES = ["age", "sex", "PC1", "PC2"]
# One process without Spark, so that its CPU time and memory are the model's own.
_IN_PROCESS_SCRIPT = """
import resource, sys
from svspark import cli
from svspark.execution.spark import session
session._MAX_IN_PROCESS_CHUNKS = 10**9
assert cli.main(sys.argv[1:]) == 0
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)
"""


def measure_process(*command):
    """Run `command` on one core, and return its CPU seconds and its standard output."""
    cpu_start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    process = subprocess.run(
        list(map(str, [*ONE_CORE, *command])), env=ENVIRONMENT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start, process.stdout


def prepare_cohort(sample_count, variant_count, kind="bed"):
    directory = BENCHMARK_DIRECTORY / f"polygenic-{sample_count}-{variant_count}-{kind}"
    if not (directory / "truth.tsv").exists():
        options = {
            "samples": sample_count,
            "variants": variant_count,
            "polygenic": variant_count // 20,
            "format": kind,
        }
        time_command(
            "svspark", "simulate", *format_flags(options), "--causal", 0, "--pcs", 2, "--out", directory
        )
    return directory


def measure_svspark(genotypes, pheno, traits, output_path, *extra_arguments):
    argv = [
        "--genotypes",
        genotypes,
        "--pheno",
        pheno,
        "--trait",
        ",".join(traits),
        "--out",
        output_path,
        *extra_arguments,
    ]
    argv += ["--covariates", ",".join(COVARIATES), "--structure", "none", "--overwrite"]
    return measure_process(sys.executable, "-c", _IN_PROCESS_SCRIPT, "polygenic", *argv)


def measure_regenie(genotypes, pheno, traits, output_path, *extra_arguments):
    argv = ["--bed", genotypes.with_suffix(""), "--phenoFile", pheno, "--phenoColList", ",".join(traits)]
    argv += [
        "--covarFile",
        pheno,
        "--covarColList",
        ",".join(COVARIATES),
        "--out",
        output_path,
        *extra_arguments,
    ]
    return measure_process(os.environ["REGENIE"], "--step", 1, "--bsize", 1000, "--threads", 1, *argv)


def benchmark_gains():
    """Compare χ² − 1 at the causal variants in svspark's test, with each program's scores and without."""
    directory = prepare_cohort(20_000, 22_000)
    rng = np.random.default_rng(0)
    table = pd.read_table(directory / "pheno.tsv")
    bed = open_bed(directory / "genotypes.bed")
    causal = {}

    def draw_trait(name, count, h2):
        causal[name] = np.sort(rng.choice(bed.sid_count, count, replace=False))
        genetic_value = 0
        for indices in np.array_split(causal[name], 1 + count // 500):
            calls = bed.read(np.s_[:, indices])
            standardized = np.nan_to_num((calls - np.nanmean(calls, 0)) / np.nanstd(calls, 0))
            genetic_value += standardized @ rng.standard_normal(len(indices))
        return np.sqrt(h2) * genetic_value / genetic_value.std() + np.sqrt(1 - h2) * rng.standard_normal(
            len(table)
        )

    for name, architecture in ARCHITECTURES.items():
        table[name] = draw_trait(name, *architecture)
    table["binary"] = 1 * (draw_trait("binary", 440, 0.5) > ndtri(0.7))
    y = draw_trait("secondary", 440, 0.5)
    table["disease"] = 1 * (0.3 * y + 0.954 * rng.standard_normal(len(y)) > ndtri(0.8))
    table["secondary"] = np.where((table["disease"] == 1) | (rng.random(len(y)) < 0.6), y, np.nan)
    pheno = directory / "traits.tsv"
    table.to_csv(pheno, sep="\t", index=False, na_rep="NA")

    genotypes = directory / "genotypes.bed"
    secondary_options = {"primary": "disease", "prevalence": 0.2}
    runs = [
        (list(ARCHITECTURES), {}, ["--qt"]),
        (["binary"], {}, ["--bt"]),
        (["secondary"], secondary_options, ["--qt"]),
    ]
    for traits, options, regenie_flags in runs:
        prediction_list = directory / f"regenie-{traits[0]}_pred.list"
        if not prediction_list.exists():
            measure_regenie(genotypes, pheno, traits, directory / f"regenie-{traits[0]}", *regenie_flags)
        measure_svspark(genotypes, pheno, traits, directory / "model", *format_flags(options))
        for name in traits:
            (directory / "causal.txt").write_text("\n".join(bed.sid[causal[name]]))
            settings = {"covariates": COVARIATES, "structure": "none", "threshold": 1e-300, "overwrite": True}
            settings |= {
                "trait": name,
                "extract": directory / "causal.txt",
                "out": directory / "scan",
            } | options
            results = (
                svspark.scan(genotypes, pheno, loco=loco, **settings)
                for loco in (None, prediction_list, directory / "model")
            )
            rows = [(result.sumstats(), result.summary["traits"][name]["polygenic"]) for result in results]
            unadjusted, *adjusted = (
                ((sumstats["beta"] / sumstats["se"]) ** 2).mean() - 1 for sumstats, _ in rows
            )
            print(
                f"{name}: REGENIE {adjusted[0] / unadjusted:.3f}, svspark {adjusted[1] / unadjusted:.3f}; "
                f"{rows[2][1]}",
                flush=True,
            )


def benchmark_speed():
    """Print the time per variant, from a run of all chromosomes minus a run of two."""
    directory = prepare_cohort(100_000, 22_000)
    rng = np.random.default_rng(0)
    table = pd.read_table(directory / "pheno.tsv")
    traits = [f"y{k}" for k in range(10)]
    table = table.assign(**{name: table["biomarker"] + rng.standard_normal(len(table)) for name in traits})
    pheno = directory / "traits.tsv"
    table.to_csv(pheno, sep="\t", index=False)
    for selected_traits in traits[:1], traits:
        arguments = directory / "genotypes.bed", pheno, selected_traits, directory / "timed"
        regenie_seconds = []
        short_seconds, long_seconds = (
            measure_svspark(*arguments, "--chrom", chroms)[0] for chroms in ("1-2", "1-22")
        )
        for count in 1000, 3000:
            (directory / "extract.txt").write_text("\n".join(f"v{k + 1}" for k in range(count)))
            regenie_seconds.append(
                measure_regenie(*arguments, "--qt", "--extract", directory / "extract.txt")[0]
            )
        svspark_ms = (long_seconds - short_seconds) / 20
        regenie_ms = (regenie_seconds[1] - regenie_seconds[0]) / 2
        print(
            f"{len(selected_traits)} traits: {svspark_ms:.2f} ms a variant, REGENIE {regenie_ms:.1f}: "
            f"{regenie_ms / svspark_ms:.0f} times",
            flush=True,
        )


def benchmark_growth():
    """Repeat one part on each chromosome, since simulating a variant takes far longer than fitting it."""
    for sample_count, variant_count in (100_000, 50_000), (500_000, 50_000), (500_000, 500_000):
        directory = prepare_cohort(sample_count, 260, "store")
        parts = []
        source = store.Store(Location.from_path(directory / "genotypes"))
        output_path = Location.from_path(directory / "repeated")
        (block,) = source.chunks(Selection(), sample_count)[0].read()
        for k in range(22):
            sites = block.variants.set_column(0, "chrom", pa.repeat(str(k + 1), len(block)))
            parts += [store.write_part(output_path, k, [replace(block, variants=sites)])] * round(
                variant_count / 22 / len(block)
            )
        store.finalize_store(output_path, source.read_samples(), parts)
        elapsed, peak_mb = measure_svspark(
            output_path, directory / "pheno.tsv", ["biomarker"], directory / "model"
        )
        print(
            f"{sample_count:,} samples, {len(parts) * len(block):,} variants: "
            f"{elapsed:.0f} s, {int(peak_mb)} MB",
            flush=True,
        )


CASES = {"gains": benchmark_gains, "speed": benchmark_speed, "growth": benchmark_growth}
for name in sys.argv[1:] or CASES:
    print(f"\n## {name}", flush=True)
    CASES[name]()
