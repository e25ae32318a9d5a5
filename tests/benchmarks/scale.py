"""Memory and time at biobank sizes: python -m tests.benchmarks.scale [CASE ...] [--keep DIRECTORY].

Each case prints its figures beside their bounds. Memory is that of whole `svspark scan` commands in
local mode. Linux only.
"""

import argparse
import ctypes
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from threadpoolctl import threadpool_limits

from svspark.association.preparation import open_study
from svspark.association.scanner import PreparedTrait
from svspark.association.trait_batch import TraitBatch
from svspark.genotypes import store
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.values import merge_blocks
from svspark.io.storage import Location
from svspark.options.scan import ScanOptions
from svspark.parsing import parse_options
from svspark.results import sumstats
from tests.benchmarks.measuring import format_flags

SVSPARK = sys.executable, "-m", "svspark"
COVARIATES = "--covariates", "age,sex,PC1..PC18"
DISTINCT_VARIANT_COUNT = 2680  # variants; enough that one chance hit does not dominate the time
STAGES = "null-fits", "scan", "loci", "plots"
IN_CLOSE_NOWRITE = 0x10
IN_OPEN = 0x20
MAX_WORKER_MB = 1500
MAX_MEMORY_RATIO = 1.25  # for ten times the variants


@dataclass(frozen=True)
class ResourceUsage:
    wall: float
    cpu: float  # seconds, of every process
    driver_cpu: float
    peak: dict  # MB resident, of the driver, the JVM and the largest Python worker
    stages: dict  # the CPU seconds of each Python worker in each stage, descending
    opened: Counter  # how often the stage that scans opened each part of the store

    def __str__(self):
        return ", ".join(f"{role} {self.peak[role]:,.0f} MB" for role in ("driver", "JVM", "worker"))


@contextmanager
def _watch_opened_files(directory):
    """Yield a function that lists the files in `directory` that were opened since its last call."""
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init1(os.O_NONBLOCK)
    # inotify merges consecutive equal events, so closes are watched too.
    assert libc.inotify_add_watch(watch, os.fsencode(directory), IN_OPEN | IN_CLOSE_NOWRITE) > 0

    def iter_opened_names():
        with suppress(BlockingIOError):
            events = os.read(watch, 1 << 20)
            while events:
                _, mask, _, size = struct.unpack_from("iIII", events)
                name = events[16 : 16 + size].rstrip(b"\0")
                events = events[16 + size :]
                if name and mask & IN_OPEN:
                    yield name.decode()

    try:
        yield iter_opened_names
    finally:
        os.close(watch)


def _get_current_stage(output_directory):
    tasks_directory = Path(output_directory, "_unfinished-summary", "tasks")
    return next((name for name in reversed(STAGES) if (tasks_directory / name).exists()), None)


def measure_scan(genotypes, pheno, *extra_arguments, cores=None):
    """Run `svspark scan`, pinned to `cores` if given, and return its resource usage."""
    pinned = ("taskset", "-c", ",".join(map(str, cores))) if cores else ()
    with (
        tempfile.TemporaryDirectory() as output_directory,
        tempfile.TemporaryFile("w+") as log,
        _watch_opened_files(f"{genotypes}/{store.PARTS}") as iter_opened_names,
    ):
        argv = (
            *pinned,
            *SVSPARK,
            "scan",
            "--genotypes",
            genotypes,
            "--pheno",
            pheno,
            *extra_arguments,
            "--out",
            output_directory,
        )
        argv += "--structure", "none"  # it is estimated once for a cohort
        argv += "--master", "local[*]"  # so that the short scans have workers too
        start = time.perf_counter()
        cpu = {}
        peak = {}
        stages = defaultdict(Counter)
        opened = Counter()
        driver = psutil.Popen(list(map(str, argv)), stdout=log, stderr=log)
        while driver.poll() is None:
            stage = _get_current_stage(output_directory)
            names = list(iter_opened_names())
            opened.update(names if stage == "scan" else ())
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess, OSError, IndexError):  # it has just ended
                    previous_cpu = cpu.get(process.pid, 0)
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    role = "driver" if process is driver else "JVM" if process.name() == "java" else "worker"
                    peak[role] = max(peak.get(role, 0), int(status.split("VmHWM:")[1].split()[0]) * 1.024e-3)
                    stages[stage][process.pid] += (cpu[process.pid] - previous_cpu) * (role == "worker")
            time.sleep(0.2)
        log.seek(0)
        assert driver.returncode == 0, log.read()
    worker_seconds = {stage: sorted(by_pid.values(), reverse=True) for stage, by_pid in stages.items()}
    return ResourceUsage(
        time.perf_counter() - start, sum(cpu.values()), cpu[driver.pid], peak, worker_seconds, opened
    )


def prepare_cohort(directory, sample_count, variants):
    output_directory = directory / f"cohort-{sample_count}-{variants}"
    if not (output_directory / "truth.tsv").exists():
        settings = (
            f"--samples {sample_count} --variants {variants} --ld 0 --causal 0 --pcs 18 --case-fraction 0.1"
        )
        subprocess.run([*SVSPARK, "simulate", *settings.split(), "--out", output_directory], check=True)
    return output_directory


def prepare_repeated_store(directory, sample_count, copies, distinct_count=DISTINCT_VARIANT_COUNT):
    """Write a store that lists the same parts `copies` times. Return it, its phenotypes and its length.

    Simulating a variant takes far longer than testing it.
    """
    cohort = prepare_cohort(directory, sample_count, distinct_count)
    source = store.Store(Location.from_path(cohort / "genotypes"))
    output_directory = Location.from_path(cohort / f"repeated-{copies}")
    parts = []
    chunks = source.chunks(Selection(), sample_count)
    for k, chunk in enumerate(chunks):
        (block,) = chunk.read()
        variants = block.variants.set_column(0, "chrom", pa.repeat(str(1 + 2 * k // len(chunks)), len(block)))
        parts.append(store.write_part(output_directory, k, [replace(block, variants=variants)]))
    store.finalize_store(output_directory, source.read_samples(), parts * copies)
    return output_directory, cohort / "pheno.tsv", distinct_count * copies


def time_per_variant(directory, cores):
    """Return wall-clock milliseconds per variant, from a long scan of 100,000 samples minus a short one."""
    (*short, short_count), (*long, long_count) = (
        prepare_repeated_store(directory, 100_000, copies) for copies in (2, 98)
    )
    # The first scan may have kernels to compile.
    _, base, full = (
        measure_scan(*files, *COVARIATES, "--trait", "disease", cores=cores) for files in (short, short, long)
    )
    return 1e3 * (full.wall - base.wall) / (long_count - short_count)


def print_verdict(text, is_met):
    print(f"{'ok  ' if is_met else 'MISS'} {text}", flush=True)
    return is_met


def create_scan_timer(cohort, trait, genotype_count):
    """Return a function that scans about `genotype_count` genotypes and returns CPU ms per variant."""
    values = {"genotypes": cohort / "genotypes", "pheno": cohort / "pheno.tsv", "out": cohort}
    options = parse_options(ScanOptions, values | trait | {"covariates": COVARIATES[1]})
    source = open_genotypes(options.genotypes, options)
    study = open_study(options, options, source.samples)
    batch = TraitBatch(PreparedTrait(study.trait(name), options, options) for name in study.trait_names)
    copies = round(genotype_count / len(source.samples) / DISTINCT_VARIANT_COUNT)
    chunks = source.chunks(Selection()) * copies
    part = Location.from_path(cohort / "part.parquet")

    def time_scan():
        start = time.process_time()
        with threadpool_limits(1):
            blocks = merge_blocks(block for chunk in chunks for block in chunk.read())
            sumstats.write_part(
                part, (build_table() for block in blocks for _, build_table in batch.iter_result_tasks(block))
            )
        return 1e3 * (time.process_time() - start) / (DISTINCT_VARIANT_COUNT * copies)

    return time_scan


def benchmark_samples(directory):
    """100,000 against 500,000 samples, with 20 covariates."""
    secondary = {"primary": "disease", "prevalence": 0.06}
    counts = (100_000, 500_000)
    for name, extra_arguments in ("disease", {}), ("biomarker", secondary), ("symptom", secondary):
        trait = {"trait": name} | extra_arguments
        # The sizes alternate, because a shared machine's speed drifts. The first round builds the tables.
        timers = [
            create_scan_timer(prepare_cohort(directory, count, DISTINCT_VARIANT_COUNT), trait, 1.3e9)
            for count in counts
        ]
        small, large = np.median([[time_scan() for time_scan in timers] for _ in range(4)][1:], 0)
        times = f"{small:.3f} and {large:.3f} CPU ms a variant at 100,000 and 500,000 samples"
        yield print_verdict(f"{name}: {times}, {large / small:.1f} times (at most 6)", large <= 6 * small)
        usage = measure_scan(
            *prepare_repeated_store(directory, counts[1], 2)[:2], *COVARIATES, *format_flags(trait)
        )
        yield print_verdict(f"{name} at 500,000: {usage}", usage.peak["worker"] <= MAX_WORKER_MB)


def benchmark_variants(directory):
    """1 million against 10 million variants of 500 samples."""
    cohorts = [prepare_cohort(directory, 500, count) for count in (1_000_000, 10_000_000)]
    small, large = (
        measure_scan(cohort / "genotypes", cohort / "pheno.tsv", "--trait", "biomarker") for cohort in cohorts
    )
    is_bounded = all(large.peak[role] <= MAX_MEMORY_RATIO * small.peak[role] for role in ("driver", "worker"))
    yield print_verdict(f"1 million variants: {small}; 10 million: {large}", is_bounded)


def _write_null_traits(directory, pheno, count, loco, covariates=COVARIATES):
    """Write null traits, alternately binary and continuous, and return their table and flags."""
    table = pd.read_csv(pheno, sep="\t")
    rng = np.random.default_rng(1)
    values = rng.standard_normal((count, len(table))).round(3)
    traits = {f"t{k + 1}": row if k % 2 else (row > 1.28).astype(np.int8) for k, row in enumerate(values)}
    table.join(pd.DataFrame(traits)).to_parquet(directory / "traits.parquet")
    argv = ["--trait", f"t1..t{count}", *covariates]
    if loco:
        predictions = pd.DataFrame(rng.standard_normal((22, len(table))).round(4), index=range(1, 23))
        predictions.columns = table["FID"] + "_" + table["IID"]
        predictions.to_csv(directory / "all.loco", sep=" ", index_label="FID_IID")
        (directory / "pred.list").write_text("".join(f"{name} all.loco\n" for name in traits))
        argv += ["--loco", directory / "pred.list"]
    return directory / "traits.parquet", *argv


def _benchmark_hundred_traits(directory, loco):
    genotypes, pheno, _ = prepare_repeated_store(directory, 100_000, 1)
    usage = measure_scan(genotypes, *_write_null_traits(directory, pheno, 100, loco))
    is_bounded = max(usage.peak["driver"], usage.peak["worker"]) <= MAX_WORKER_MB
    yield print_verdict(
        f"100 traits{' with LOCO' if loco else ''}: {usage}, {usage.cpu:.0f} CPU s", is_bounded
    )


def benchmark_traits(directory):
    """50 binary and 50 continuous traits of 100,000 samples."""
    return _benchmark_hundred_traits(directory, False)


def benchmark_loco(directory):
    """The same, with predictions for 22 chromosomes."""
    return _benchmark_hundred_traits(directory, True)


def _benchmark_thirty_traits(directory, loco):
    genotypes, pheno, _ = prepare_repeated_store(directory, 500_000, 1, 1072)
    # At this threshold most traits have a locus by chance.
    usage = measure_scan(genotypes, *_write_null_traits(directory, pheno, 30, loco), "--threshold", 2e-3)
    text = f"30 traits{' with LOCO' if loco else ''}: {usage}, {usage.wall:.0f} s, {usage.cpu:.0f} CPU s"
    yield print_verdict(text, usage.peak["worker"] <= MAX_WORKER_MB)
    reads = [usage.opened[part.name] for part in (genotypes / store.PARTS).list_children()]
    yield print_verdict(f"the scan's reads of each chunk: {reads}", set(reads) == {1})
    for stage in STAGES:
        worker_seconds = usage.stages[stage][: len(os.sched_getaffinity(0))]
        text = f"{stage}: {', '.join(f'{value:.0f}' for value in worker_seconds)} CPU s in the workers"
        yield print_verdict(text, min(worker_seconds) >= max(worker_seconds) / 2 > 0)


def benchmark_biobank(directory):
    """15 binary and 15 continuous traits of 500,000 samples: memory, reads, and load balance."""
    return _benchmark_thirty_traits(directory, False)


def benchmark_biobank_loco(directory):
    """The same, with predictions for 22 chromosomes."""
    return _benchmark_thirty_traits(directory, True)


def benchmark_phenome(directory):
    """100 against 1,000 traits of 500,000 samples, with 12 covariates. It takes about a CPU hour."""
    genotypes, pheno, _ = prepare_repeated_store(directory, 500_000, 1, 268)
    usages = []
    for count in 100, 1000:
        usage = measure_scan(
            genotypes,
            *_write_null_traits(directory, pheno, count, False, ("--covariates", "age,sex,PC1..PC10")),
        )
        text = (
            f"{count:,} traits: {usage}; {usage.cpu:.0f} CPU s, of which the driver's {usage.driver_cpu:.0f}"
        )
        yield print_verdict(text, usage.peak["worker"] <= MAX_WORKER_MB)
        usages.append(np.array([usage.driver_cpu, usage.peak["driver"]]))
    time_ratio, memory_ratio = usages[1] / usages[0]
    text = f"the driver's time grew {time_ratio:.1f} times and its memory {memory_ratio:.1f} (at most 10)"
    yield print_verdict(text, max(time_ratio, memory_ratio) <= 10)


def benchmark_cores(directory):
    """One core against two, in wall-clock time, so it needs an idle machine."""
    available_cores = sorted(os.sched_getaffinity(0))
    one_core_ms, two_core_ms = (time_per_variant(directory, available_cores[:count]) for count in (1, 2))
    text = f"{one_core_ms:.3f} ms a variant on one core and {two_core_ms:.3f} on two"
    text += f", {one_core_ms / two_core_ms:.2f} times (at least 1.7)"
    yield print_verdict(text, one_core_ms >= 1.7 * two_core_ms)


def main():
    cases = {
        "samples": benchmark_samples,
        "variants": benchmark_variants,
        "traits": benchmark_traits,
        "loco": benchmark_loco,
        "biobank": benchmark_biobank,
        "biobank_loco": benchmark_biobank_loco,
        "phenome": benchmark_phenome,
        "cores": benchmark_cores,
    }
    listing = "\n".join(f"  {name:<14}{case.__doc__}" for name, case in cases.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="all by default")
    parser.add_argument("--keep", type=Path, help="keep the cohorts in this directory, and reuse them")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch)).resolve()
        met = [is_met for name in arguments.cases or cases for is_met in cases[name](directory)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
