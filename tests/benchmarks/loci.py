"""The CPU time of loci and fine-mapping: `python -m tests.benchmarks.loci DIRECTORY [CHROMOSOMES]`.

A chromosome has 23 regions of 2,000 variants of 100,000 samples, each with one to three signals for a binary
trait. The chromosomes link to one .bed, so DIRECTORY needs 1.2 GB and not 25.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import svspark
from svspark.commands.association import ScanContext
from svspark.execution.executor import Executor, _TaskRunner
from svspark.execution.spark import session
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.matrices import Calls, stack
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location
from tests.loci.studies import haplotype_calls

SAMPLE_COUNT = 100_000
VARIANTS_PER_LOCUS = 2000
COVARIATE_COUNT = 12
LOCI_PER_CHROMOSOME = 23  # about 500 loci on 22 autosomes


def write_study(directory):
    """Write the genotypes and phenotypes. Each locus is one set of calls with the samples rotated."""
    rng = np.random.default_rng(0)
    ids = [f"s{i}" for i in range(SAMPLE_COUNT)]
    base = stack(
        [Calls.pack(haplotype_calls(rng, 200, SAMPLE_COUNT, 0.99)) for _ in range(VARIANTS_PER_LOCUS // 200)]
    )
    liability = rng.normal(size=SAMPLE_COUNT)

    def iter_blocks():
        for k in range(LOCI_PER_CHROMOSOME):
            calls = Calls(np.roll(base.data, 47 * k, 1), SAMPLE_COUNT)
            for values in calls.take(rng.choice(VARIANTS_PER_LOCUS, 1 + k % 3)).values():
                liability[:] += (
                    rng.uniform(9, 18) * 1.5 / np.sqrt(SAMPLE_COUNT) * (values - values.mean()) / values.std()
                )
            pos = (k + 1) * 5_000_000 + 250 * np.arange(VARIANTS_PER_LOCUS)
            names = [f"v{k}_{v}" for v in range(VARIANTS_PER_LOCUS)]
            alleles = (["A"] * VARIANTS_PER_LOCUS, ["G"] * VARIANTS_PER_LOCUS)
            yield VariantBlock(build_variant_table(["1"] * VARIANTS_PER_LOCUS, pos, names, *alleles), calls)

    write_bed(Location.from_path(directory / "g"), Samples.from_ids(ids, ids), iter_blocks())
    covariates = pd.DataFrame(rng.normal(size=(SAMPLE_COUNT, COVARIATE_COUNT))).add_prefix("x")
    covariates.assign(IID=ids, y=1 * (liability + 0.3 * covariates["x0"] > 0.6)).to_parquet(
        directory / "phenotypes.parquet"
    )


def prepare_chromosome(directory, number):
    """Return a .bed that holds the study's genotypes as chromosome `number`."""
    bed = directory / f"chr{number}.bed"
    if not bed.exists():
        variants = pd.read_table(directory / "g.bim", header=None)
        variants[0] = number
        variants[1] = f"{number}_" + variants[1]
        variants.to_csv(bed.with_suffix(".bim"), sep="\t", header=False, index=False)
        for extension in ".fam", ".bed":
            bed.with_suffix(extension).hardlink_to(directory / f"g{extension}")
    return bed


def install_stage_timers():
    """Make this process do all the work of a scan, and print each stage's CPU time and peak memory."""
    original_run_stage = Executor._run_stage
    original_run_task = _TaskRunner._load_or_compute
    original_write_hits = ScanContext.write_hits
    task_seconds = []

    def time_task(runner, task):
        start = time.process_time()
        result = original_run_task(runner, task)
        task_seconds.append(time.process_time() - start)
        return result

    def time_stage(name, function, *args):
        task_seconds.clear()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
        start = time.process_time()
        result = function(*args)
        cpu_seconds = time.process_time() - start
        peak_mb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        tasks = f", in {len(task_seconds)} tasks of at most {max(task_seconds):.1f} s" if task_seconds else ""
        print(f"{name}: {cpu_seconds:.1f} s and {peak_mb:.0f} MB{tasks}", flush=True)
        return result

    Executor._run_stage = lambda self, stage, *args: time_stage(
        stage.name, original_run_stage, self, stage, *args
    )
    _TaskRunner._load_or_compute = time_task
    ScanContext.write_hits = lambda *arguments: time_stage("hits", original_write_hits, *arguments)
    session._can_run_in_process = lambda *_: True


def main(directory, chromosome_count=22):
    directory = Path(directory)
    directory.mkdir(exist_ok=True)
    if not (directory / "phenotypes.parquet").exists():
        write_study(directory)
    install_stage_timers()
    options = {
        "trait": "y",
        "covariates": f"x0..x{COVARIATE_COUNT - 1}",
        "structure": "none",
        "overwrite": True,
    }
    files = [prepare_chromosome(directory, k + 1) for k in range(int(chromosome_count))]
    result = svspark.scan(files, directory / "phenotypes.parquet", out=directory / "out", **options)
    print({name: result.summary["traits"]["y"][name] for name in ("n_loci", "n_signals", "fine_mapping")})


if __name__ == "__main__":
    main(*sys.argv[1:])
