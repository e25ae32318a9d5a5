"""Gene tests on simulated exomes: `python -m tests.benchmarks.genes [speed] [memory]`.

REGENIE is timed too if the environment variable REGENIE names its binary.
"""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy import stats

from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.matrices import Calls
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location
from tests.benchmarks.measuring import BENCHMARK_DIRECTORY, ENVIRONMENT, ONE_CORE, format_flags

SAMPLE_COUNT = 100_000
CASE_FRACTION = 0.1
MISSING_RATE = 0.01
# The variant count of each gene on a chromosome.
GENE_SIZES = np.rint(stats.lognorm.ppf((np.arange(20) + 0.5) / 20, 0.7, scale=120)).astype(int)
ANNOTATIONS = {"lof": 0.08, "missense": 0.6, "synonymous": 0.32}
MASKS = "M1 lof\nM2 lof,missense\nM3 lof,missense,synonymous\n"
CUTOFFS = "0.0001,0.001,0.01"
COVARIATES = ["age", "sex", *(f"PC{k}" for k in range(1, 11))]


def draw_exome_counts(rng, size):
    """Return allele counts with a power-law tail: 40% are singletons, and 18% have over 10 alleles."""
    return np.minimum(rng.pareto(0.72, size) + 1, SAMPLE_COUNT // 2).astype(int)


def draw_uncollapsed_counts(rng, size):
    """Return allele counts too high to be collapsed, which are the worst case for a large set."""
    return np.exp(rng.uniform(np.log(12), np.log(1900), size)).astype(int)


def _draw_calls(rng, counts, missing_masks):
    data = missing_masks[rng.integers(len(missing_masks), size=len(counts))]
    data = np.array(
        [np.roll(row, shift) for row, shift in zip(data, rng.integers(SAMPLE_COUNT // 4, size=len(data)))]
    )
    for row, count in zip(data, counts):
        carriers, copies = np.unique(
            rng.choice(2 * SAMPLE_COUNT, count, replace=False) // 2, return_counts=True
        )
        np.bitwise_or.at(row, carriers // 4, (copies << 2 * (carriers % 4)).astype(np.uint8))
    return Calls(data, SAMPLE_COUNT)


def prepare_exomes(name, chromosome_count, gene_sizes, draw_counts):
    """Write the genotypes, traits and REGENIE's three files unless they exist. Return their directory."""
    directory = BENCHMARK_DIRECTORY / name
    rng = np.random.default_rng(0)
    ids = [f"p{k}" for k in range(SAMPLE_COUNT)]
    if (directory / "masks.txt").exists():
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    genes = [
        (str(chrom), f"G{chrom}_{k}")
        for chrom in range(1, chromosome_count + 1)
        for k, n in enumerate(gene_sizes)
        for _ in range(n)
    ]
    sites = pd.DataFrame(genes, columns=["chrom", "gene"]).assign(pos=np.arange(len(genes)) + 1)
    sites["id"] = sites.chrom + ":" + sites.pos.astype(str) + ":A:C"
    sites["annotation"] = rng.choice(list(ANNOTATIONS), len(sites), p=list(ANNOTATIONS.values()))
    missing_masks = Calls.pack(
        np.uint8(3) * (rng.random((200, SAMPLE_COUNT), np.float32) < MISSING_RATE)
    ).data
    blocks = (
        VariantBlock(
            build_variant_table(
                list(part.chrom), list(part.pos), list(part.id), *[[base] * len(part) for base in "AC"]
            ),
            _draw_calls(rng, draw_counts(rng, len(part)), missing_masks),
        )
        for _, part in sites.groupby(sites.index // 1000)
    )
    write_bed(Location.from_path(directory / "exomes"), Samples.from_ids(ids, ids), blocks)
    phenotypes = pd.DataFrame(rng.normal(size=(SAMPLE_COUNT, len(COVARIATES))).round(4), columns=COVARIATES)
    phenotypes["sex"] = 1 * (phenotypes.sex > 0)
    liability = 0.3 * (phenotypes.age + phenotypes.sex) + rng.normal(size=SAMPLE_COUNT)
    phenotypes["disease"] = 1 * (liability > liability.quantile(1 - CASE_FRACTION))
    phenotypes["biomarker"] = (0.3 * phenotypes.age + rng.normal(size=SAMPLE_COUNT)).round(4)
    phenotypes.set_index([pd.Index(ids, name=key) for key in ("FID", "IID")]).to_csv(
        directory / "pheno.tsv", sep="\t"
    )
    sites[["id", "gene", "annotation"]].to_csv(
        directory / "annotations.txt", sep=" ", header=False, index=False
    )
    set_list = sites.groupby("gene", sort=False).agg({"chrom": "first", "pos": "first", "id": ",".join})
    set_list.to_csv(directory / "sets.txt", sep=" ", header=False)
    (directory / "masks.txt").write_text(MASKS)
    return directory


def measure_process(*command):
    """Return a process's CPU seconds and its peak resident gigabytes, on one core."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, (*ONE_CORE, *command))), env=ENVIRONMENT, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def _build_options(directory, trait):
    return {
        "genotypes": str(directory / "exomes.bed"),
        "pheno": str(directory / "pheno.tsv"),
        "trait": trait,
        "covariates": ",".join(COVARIATES),
        "sets": str(directory / "annotations.txt"),
        "masks": str(directory / "masks.txt"),
        "max_maf": CUTOFFS,
        "out": str(directory / "out"),
    }


def measure_svspark(options):
    """Run the command's tasks in one process, as a Spark worker does, so that it alone is measured."""
    code = "import svspark\nfrom svspark.execution.spark import session\n"
    code += "session._can_run_in_process = lambda *_: True\n"
    return measure_process(sys.executable, "-c", code + f"svspark.sets(**{options!r}, overwrite=True)")


def measure_regenie(directory, trait, chromosome_count):
    """Measure REGENIE's fastest valid options: the saddlepoint, and SKAT-O and ACAT-V at one cut-off."""
    files = {"bed": "exomes", "phenoFile": "pheno.tsv", "covarFile": "pheno.tsv", "out": "regenie"}
    files |= {"anno_file": "annotations.txt", "set_list": "sets.txt", "mask_def": "masks.txt"}
    options = {name: directory / file for name, file in files.items()} | {
        "step": 2,
        "threads": 1,
        "bsize": 20,
    }
    options |= {"phenoCol": trait, "covarColList": ",".join(COVARIATES), "aaf_bins": CUTOFFS}
    options |= {
        "vc_tests": "skato,acatv",
        "vc_maxAAF": 0.01,
        "chrList": ",".join(map(str, range(1, chromosome_count + 1))),
    }
    model = ("--bt", "--spa") if trait == "disease" else ("--qt",)
    return measure_process(os.environ["REGENIE"], *format_flags(options), *model, "--ignore-pred")


def benchmark_speed():
    """Print the CPU time per gene. Subtracting a run of the first chromosome removes start-up."""
    directory = prepare_exomes("exomes", 22, GENE_SIZES, draw_exome_counts)
    print("| Trait | svspark, CPU ms a gene | REGENIE | Ratio |\n|---|---|---|---|")
    for trait in "disease", "biomarker":
        options = _build_options(directory, trait)
        short_seconds, full_seconds = (
            min(measure_svspark(options | {"chrom": chrom})[0] for _ in range(2)) for chrom in ("1", "1-22")
        )
        svspark_ms = 1000 * (full_seconds - short_seconds) / (21 * len(GENE_SIZES))
        regenie_ms = np.nan
        if "REGENIE" in os.environ:
            regenie_ms = (
                1000
                * (measure_regenie(directory, trait, 2)[0] - measure_regenie(directory, trait, 1)[0])
                / len(GENE_SIZES)
            )
        print(
            f"| {trait} | {svspark_ms:.1f} | {regenie_ms:.0f} | {regenie_ms / svspark_ms:.1f} |", flush=True
        )


def benchmark_memory():
    print("| 20,000 variants | CPU seconds | GB |\n|---|---|---|")
    for name, draw_counts in (
        ("exome_counts", draw_exome_counts),
        ("uncollapsed_counts", draw_uncollapsed_counts),
    ):
        options = _build_options(prepare_exomes(name, 1, [20_000], draw_counts), "disease")
        print("| {} | {:.0f} | {:.2f} |".format(name, *measure_svspark(options)), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("speed", "memory"):
        {"speed": benchmark_speed, "memory": benchmark_memory}[name]()
