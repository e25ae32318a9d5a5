"""Cohorts for the benchmarks, and the timing of whole processes on one core."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from svspark.genotypes import store
from svspark.io.storage import Location

ROOT = Path(__file__).parents[2]
BENCHMARK_DIRECTORY = ROOT / "build" / "bench"
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
ONE_CORE = ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
REPEATS = 2  # the minimum time is reported, since other load can only increase it
CHROMOSOME_COUNT = 22  # of equal length; a short run scans one
COPIES = 4  # of each variant, where Spark's start-up or a few loci would outweigh the scan


def time_command(*command):
    """Run `command` and return its wall-clock seconds. Exit if it fails."""
    started = time.perf_counter()
    process = subprocess.run(list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")
    return time.perf_counter() - started


def time_fastest_run(*command):
    return min(time_command(*command) for _ in range(REPEATS))


def format_flags(options):
    """Convert the dictionary `options` to command-line arguments."""
    return [
        argument for name, value in options.items() for argument in ("--" + name.replace("_", "-"), value)
    ]


@dataclass(frozen=True)
class BenchmarkCohort:
    """The defaults are the baseline: 10% cases, 1% missing calls, and with age and sex, 12 covariates."""

    samples: int = 100_000
    variants: int = 44_000  # a multiple of 220, so that the chromosomes are equal
    panel: str = "array"
    case_fraction: float = 0.1
    prevalence: float = 0.06
    pcs: int = 10
    causal: int = 0
    signal: float = 6
    dosages: int = 0  # 0 for hard calls; otherwise, the higher it is, the fewer values are fractions
    redraw_pattern: str = ""  # "complete" for no missing calls, or see _redraw_genotypes
    is_realistic: bool = False  # with LD, hits and relatives, and the structure that an import estimates

    @property
    def directory(self):
        return BENCHMARK_DIRECTORY / "-".join(map(str, vars(self).values()))

    @property
    def covariates(self):
        return ["age", "sex", *(f"PC{k}" for k in range(1, self.pcs + 1))]

    def get_genotype_path(self, kind):
        """Return the path of the genotypes in the format `kind`, and create them on first use."""
        file_names = {"store": "store", "repeated": "repeated", "bed": "genotypes.bed", "vcf": "copy.vcf.gz"}
        path = self.directory / file_names.get(kind, f"copy.{kind}")
        if not (self.directory / "pheno.tsv").exists():
            self._simulate_files()
        if not path.exists():
            self._convert_genotypes(kind, path)
        return path

    @property
    def structure(self):
        """Return `--structure`. As in a biobank, it comes from the array variants of the same samples."""
        return (
            str(replace(self, panel="array").get_genotype_path("store") / "structure")
            if self.is_realistic
            else "none"
        )

    def get_plink_arguments(self, kind):
        """Return the plink2 arguments that read the genotypes in the format closest to `kind`."""
        if self.dosages and kind == "store":
            kind = "pgen"
        path = self.get_genotype_path(kind if kind in ("pgen", "bgen") else "bed")
        if path.suffix == ".bgen":
            return "--bgen", path, "ref-first", "--sample", path.with_suffix(".sample")
        return {".bed": "--bfile", ".pgen": "--pfile"}[path.suffix], path.with_suffix("")

    def _simulate_files(self):
        options = {
            name: value
            for name, value in vars(self).items()
            if name not in ("dosages", "redraw_pattern", "is_realistic")
        }
        options |= {"related": 0.3, "causal": 2, "signal": 8} if self.is_realistic else {"ld": 0}
        options |= {"missing": 0} if self.redraw_pattern == "complete" else {}
        time_command(
            "svspark",
            "simulate",
            *format_flags(options),
            "--format",
            "bed",
            "--out",
            self.directory,
            "--overwrite",
        )
        table = pd.read_csv(self.directory / "pheno.tsv", sep="\t")
        rng = np.random.default_rng(0)
        biomarker = table.biomarker
        sample_count = len(table)
        if self.redraw_pattern not in ("", "complete"):
            self._redraw_genotypes(table.disease.to_numpy(), rng)
        table["grade"] = np.searchsorted(biomarker.quantile([0.5, 0.8, 0.95]), biomarker)
        table["tied"] = biomarker.clip(biomarker.quantile(0.8))
        table["half"] = table.disease.where(rng.random(sample_count) < 0.5)
        table["half_symptom"] = table.symptom.where(table.half.notna())
        table["site"] = np.where(
            (table.disease == 0) & (rng.random(sample_count) < 0.02), "controls_only", "both"
        )
        primary = 0.4 * (biomarker - biomarker.mean()) + rng.standard_normal(sample_count)
        table["extreme"] = np.sign(primary) * np.sqrt(1 + primary * primary)
        for k in range(1, 4):
            table[f"binary{k}"] = rng.permutation(table.disease)
            table[f"continuous{k}"] = rng.standard_normal(sample_count).round(4)
        table.to_csv(self.directory / "pheno.tsv", sep="\t", index=False, na_rep="NA")
        variants = pd.read_csv(self.directory / "genotypes.bim", sep="\t", header=None, usecols=[1])
        genes = variants.rename(columns={1: "id"}).assign(set=np.arange(len(variants)) // 20)
        genes.to_csv(self.directory / "sets.tsv", sep="\t", index=False)

    def _redraw_genotypes(self, disease, rng):
        """Make the variants rare, or add missing calls in one of 20 batches, the controls or the cases."""
        bed = np.memmap(self.directory / "genotypes.bed", np.uint8, "r+", 3).reshape(self.variants, -1)
        batches = rng.integers(20, size=self.samples)
        shifts = np.arange(0, 8, 2, dtype=np.uint8)
        for row in bed:
            codes = (row[:, None] >> shifts & 3).ravel()
            uniform = rng.random(self.samples, np.float32)
            if self.redraw_pattern == "rare":
                maf = np.exp(rng.uniform(np.log(0.0003), np.log(0.02)))
                codes[codes != 1] = np.array([3, 2, 0], np.uint8)[rng.binomial(2, maf, (codes != 1).sum())]
            else:
                missing_rates = {
                    "batch": 0.9 * (batches == rng.integers(20)),
                    "controls": 0.05 * (1 - disease),
                    "cases": 0.2 * disease,
                }
                codes[uniform < missing_rates[self.redraw_pattern]] = 1
            row[:] = codes.reshape(-1, 4) @ (1 << shifts)
        bed.flush()

    def _convert_genotypes(self, kind, path):
        copy_prefix = self.directory / "copy"
        if kind == "store":
            structure = "find" if self.is_realistic and self.panel == "array" else "none"
            source_path = self.get_genotype_path("pgen" if self.dosages else "bed")
            time_command("svspark", "import", source_path, "--structure", structure, "--out", path)
        elif kind == "repeated":
            source = store.Store(Location.from_path(self.get_genotype_path("store")))
            shutil.copytree(
                self.get_genotype_path("store") / store.PARTS, path / store.PARTS, copy_function=os.link
            )
            parts = json.loads((self.get_genotype_path("store") / store.MANIFEST).read_bytes())["parts"]
            store.finalize_store(Location.from_path(path), source.read_samples(), parts * COPIES)
        elif kind == "pgen" and self.dosages:
            self._write_dosages(copy_prefix)
        elif kind == "pgen":
            time_command("plink2", *self.get_plink_arguments("bed"), "--make-pgen", "--out", copy_prefix)
        else:
            export_modifiers = {
                "bgen": ("bgen-1.2", "bits=8", "ref-first"),
                "vcf": ("vcf", "bgz"),
                "bcf": ("bcf",),
            }
            time_command(
                "plink2",
                *self.get_plink_arguments("pgen"),
                "--export",
                *export_modifiers[kind],
                "--out",
                copy_prefix,
            )
            if kind != "bgen":
                time_command("bcftools", "index", path)

    def _write_dosages(self, prefix):
        """Write dosages that resemble imputed ones: calls shrunk randomly towards the mean, in 8 bits."""
        import pgenlib
        from bed_reader import open_bed

        time_command(
            "plink2",
            *self.get_plink_arguments("bed"),
            "--make-just-pvar",
            "--make-just-psam",
            "--out",
            prefix,
        )
        bed = open_bed(self.get_genotype_path("bed"))
        rng = np.random.default_rng(0)
        with pgenlib.PgenWriter(
            bytes(prefix.with_suffix(".pgen")), self.samples, self.variants, False, dosage_present=True
        ) as writer:
            for start in range(0, self.variants, 110):
                values = np.ascontiguousarray(bed.read(np.s_[:, start : start + 110]).T)
                mean = np.nanmean(values, 1, keepdims=True)
                values = np.where(
                    np.isnan(values),
                    mean,
                    values + (mean - values) * rng.random(values.shape, np.float32) ** self.dosages,
                )
                writer.append_dosages_batch(np.round(values * 255) / np.float32(255))


_TIMING_SCRIPT = """
import json, shutil, sys, time, svspark
command, options, repeats, out = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
times = []
for selection in [{"chrom": "1"}] + [{"chrom": "1"}, {}] * repeats:  # the first run starts Spark
    shutil.rmtree(options["out"], ignore_errors=True)
    started = time.perf_counter()
    getattr(svspark, command)(**options, **selection)
    times.append(time.perf_counter() - started)
open(out, "w").write(json.dumps(times[1:]))
"""


def time_svspark(cohort, interface, command, options):
    """Return the milliseconds per variant of `command` on one core, and the seconds of a short run.

    The time per variant is from a run of all chromosomes minus the short run, of one chromosome.
    """
    # Without a master, the short run might be small enough to skip Spark's start-up.
    options = options | {"out": str(cohort.directory / "out"), "master": "local[*]"}
    variants = cohort.variants
    if (interface != "Python" or cohort.is_realistic) and options.get("genotypes") == str(
        cohort.get_genotype_path("store")
    ):
        options["genotypes"] = str(cohort.get_genotype_path("repeated"))
        variants *= COPIES
    if interface == "Python":
        name = {"import": "import_genotypes"}.get(command, command)
        times_file = cohort.directory / "times.json"
        time_command(
            *ONE_CORE, sys.executable, "-c", _TIMING_SCRIPT, name, json.dumps(options), REPEATS, times_file
        )
        times = json.loads(times_file.read_text())
    else:
        launcher = ["svspark", command]
        if interface == "spark-submit":
            launcher = [
                "spark-submit",
                "--properties-file",
                ROOT / "conf/local.conf",
                ROOT / f"jobs/{command}.py",
            ]
        files = [options.pop("files")] if "files" in options else []
        argv = [*ONE_CORE, *launcher, *files, *format_flags(options)]
        times = []
        for selection in [("--chrom", 1), ()] * REPEATS:
            shutil.rmtree(options["out"], ignore_errors=True)  # replacing it would slow only the short run
            times.append(time_command(*argv, *selection))
    short_seconds = min(times[::2])
    long_seconds = min(times[1::2])
    return (long_seconds - short_seconds) / (variants * (1 - 1 / CHROMOSOME_COUNT)) * 1000, short_seconds
