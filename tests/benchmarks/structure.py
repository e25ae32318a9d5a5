"""`structure` beside plink2, and what relatives cost a scan: python -m tests.benchmarks.structure [CASE ...].

Times are CPU seconds of one process. Cohorts are kept in build/bench. Linux only.
"""

import resource
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import svspark
from svspark.execution.executor import Executor
from svspark.execution.scratch import Scratch
from svspark.execution.spark.session import run_in_process
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.matrices import LOW_BITS, Calls, stack
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions
from svspark.population_structure.pipeline import find_structure
from svspark.population_structure.storage import Structure
from tests.benchmarks.measuring import BENCHMARK_DIRECTORY, ENVIRONMENT, format_flags, time_command
from tests.reference.traits import create_trait_scanner, make_trait


def cohort(samples, variants, **options):
    options = {"samples": samples, "variants": variants, "related": 0.3, "ld": 0, "format": "bed"} | options
    folder = BENCHMARK_DIRECTORY / "-".join(["structure", *map(str, options.values())])
    if not (folder / "truth.tsv").exists():
        time_command(
            "svspark",
            "simulate",
            *format_flags(options),
            "--case-fraction",
            0.1,
            "--causal",
            0,
            "--out",
            folder,
        )
    return folder


def opened(file):
    return open_genotypes([str(file)], ReadOptions())


def ours(source):
    """Return the structure, and the seconds of each stage and of the rest, which it prints."""
    stages = Counter()

    class TimedExecutor(Executor):
        def map_tasks(self, stage, *arguments):
            started = time.process_time()
            results = super().map_tasks(stage, *arguments)
            stages[stage.verb] += time.process_time() - started
            return results

    with TemporaryDirectory(dir=BENCHMARK_DIRECTORY) as folder, run_in_process():
        started = time.process_time()
        structure = find_structure(
            TimedExecutor(None), Scratch(Location.from_path(folder)), source, Selection()
        )
        stages["The driver"] = time.process_time() - started - stages.total()
    print(
        f"svspark: {stages.total():.1f} s;",
        ", ".join(f"{verb} {value:.1f}" for verb, value in stages.items()),
    )
    print(
        f"{structure.basis}; {structure.pairs.by_degree()}; {structure.components.n_real} components",
        flush=True,
    )
    return structure, stages


def plink2(folder, *words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [
        "plink2",
        "--bfile",
        folder / "genotypes",
        "--threads",
        "1",
        "--out",
        folder / "plink2",
        *words,
    ]
    subprocess.run(command, env=ENVIRONMENT, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def kinship():
    folder = cohort(12_000, 50_000, family="three-generations", admixed=0.3, fst=0.05)
    structure, stages = ours(opened(folder / "genotypes.bed"))
    taken, theirs = stages.total(), plink2(folder, "--make-king-table", "--king-table-filter", "0.06")
    expected, found = (
        {frozenset(pair) for pair in zip(table["IID1"], table["IID2"])}
        for table in (pd.read_table(folder / "plink2.kin0"), structure.pair_table())
    )
    print(f"plink2: {theirs:.1f} s, {theirs / taken:.1f} times as long")
    print(f"Found {len(expected & found):,} of its {len(expected):,} pairs above 0.06")


def components():
    folder = cohort(100_000, 22_000, admixed=0.3)
    structure, stages = ours(opened(folder / "genotypes.bed"))
    taken = stages.total() - stages["Screening pairs"] - stages["Estimating kinship"]
    theirs = plink2(folder, "--pca", "approx", "20")
    expected = pd.read_table(folder / "plink2.eigenvec")[["PC1", "PC2"]]
    first, second = (
        np.linalg.qr(x - x.mean(0))[0] for x in (expected.to_numpy(), structure.components.scores[:2].T)
    )
    print(f"plink2: {theirs:.1f} s, {theirs / taken:.1f} times as long")
    print(f"Canonical correlations: {np.linalg.svd(first.T @ second, compute_uv=False)}")


@dataclass(frozen=True)
class RandomBits:
    """A source of 500,000 people, of whom 30% are in pairs of siblings. `simulate` would take far longer."""

    seed: int = 0
    size: int = 256

    @cached_property
    def samples(self):
        return Samples.from_ids(np.arange(500_000).astype(str))

    def chunks(self, selection):
        return [] if selection.chroms else [RandomBits(seed) for seed in range(86)]

    def read(self):
        rng, related = np.random.default_rng(self.seed), 75_000 // 32
        bits = rng.integers(2**64, size=(2, 3, self.size, 500_000 // 32), dtype=np.uint64)
        alleles = bits[:, 0] & (bits[:, 1] | bits[:, 2]) & LOW_BITS  # a frequency of 3/8
        shared = rng.integers(2**64, size=(2, self.size, related), dtype=np.uint64)
        alleles[..., -related:] = alleles[..., :related] & shared | alleles[..., -related:] & ~shared
        names = ["1"] * self.size
        sites = build_variant_table(names, np.arange(self.size), names, names, names)
        yield VariantBlock(sites, Calls(alleles.sum(0).view(np.uint8), 500_000))


def biobank():
    ours(RandomBits())
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")


def scans():
    """Time the tests of genotypes in memory. The panels' cohorts have the same people."""
    given = cohort(100_000, 22_000, admixed=0.3)
    if not (given / "structure").exists():
        svspark.structure(given / "genotypes.bed", out=given / "structure")
    table = pd.read_table(given / "pheno.tsv")
    covariates = table[["age", "sex", *(f"PC{k}" for k in range(1, 11))]].to_numpy()
    relatives = Structure.read(Location.from_path(given / "structure")).pairs.relationship(len(table))
    traits = {
        "binary": (make_trait("binary", table["disease"].to_numpy(), covariates), None),
        "continuous": (make_trait("continuous", table["biomarker"].to_numpy(), covariates), None),
        "secondary binary": (
            make_trait("binary", table["symptom"].to_numpy(), covariates, table["disease"].to_numpy()),
            0.06,
        ),
    }
    for panel in "array", "sequence":
        file = cohort(100_000, 2680, admixed=0.3, panel=panel) / "genotypes.bed"
        chunks = opened(file).chunks(Selection())
        calls = stack([block.genotypes for chunk in chunks for block in chunk.read()])
        for label, (trait, prevalence) in traits.items():
            related = replace(trait, samples=replace(trait.samples, relatives=relatives))
            scanners, times = (
                [create_trait_scanner(each, prevalence=prevalence) for each in (trait, related)],
                [],
            )
            for scanner in scanners * 4:  # in turn, as the machine's speed drifts
                started = time.process_time()
                scanner.scan(calls, np.full(len(calls), "1", object))
                times.append((time.process_time() - started) / len(calls) * 1000)
            plain, corrected = min(times[::2]), min(times[1::2])
            print(f"{panel}, {label}: {plain:.3f} ms, and {corrected / plain:.2f} times that corrected")


def one_family():
    """Each of 100,000 people is related to the 50 on either side, which is as many pairs as may be kept."""
    n, rng, steps = 100_000, np.random.default_rng(0), np.r_[-50:0, 1:51]
    relatives = sparse.diags_array(0.5 * (1 - np.abs(steps) / 51), offsets=steps, shape=(n, n), format="csr")
    y = np.convolve(rng.standard_normal(n + 50), np.ones(51), "valid") / 14 + rng.standard_normal(n)
    frequencies = np.exp(rng.uniform(np.log(1e-4), np.log(0.5), 1000))
    calls = stack([Calls.pack(rng.binomial(2, frequency, (1, n))) for frequency in frequencies])
    for kind, values in ("continuous", y), ("binary", y > np.quantile(y, 0.9)):
        trait, clock = make_trait(kind, values, rng.standard_normal((n, 12))), [time.process_time()]
        scanner = create_trait_scanner(replace(trait, samples=replace(trait.samples, relatives=relatives)))
        for _ in range(2):
            scanner.scan(calls, np.full(len(calls), "1", object))
            clock.append(time.process_time())
        first, second = np.diff(clock)
        print(
            f"{kind}: {first - second:.0f} s to prepare, then {second / len(calls) * 1000:.2f} ms a variant"
        )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")


CASES = {case.__name__: case for case in (kinship, components, scans, one_family, biobank)}
with threadpool_limits(1):
    for name in sys.argv[1:] or CASES:
        print(f"\n## {name}", flush=True)
        CASES[name]()
