"""The dense mixed model beside GEMMA, and in a large herd: python -m tests.benchmarks.dense [gemma] [herd].

Times are CPU seconds of whole commands on one core. `gemma` needs Debian's gemma and gemma-doc. Linux only.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from scipy import stats

import svspark
from tests.benchmarks.measuring import ENVIRONMENT, ONE_CORE
from tests.population_structure.breeding import simulate_herd
from tests.verification.dense import apply_threshold, compute_structure, read_panel


def measure_cpu_seconds(*command):
    """Include Spark's workers, which nobody waits for, by polling the process tree."""
    arguments, seconds_by_process = list(map(str, (*ONE_CORE, *command))), {}
    process = psutil.Popen(arguments, env=ENVIRONMENT, stdout=DEVNULL, stderr=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in process, *process.children(recursive=True):
                seconds_by_process[member.pid] = sum(member.cpu_times()[:2])
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed with status {process.returncode}")
    return sum(seconds_by_process.values())


def measure_scan(population, trait, directory, *flags):
    pd.DataFrame({"IID": population.sample_ids, "y": trait}).to_csv(directory / "y.csv", index=False)
    inputs = "--genotypes", directory / "g.bed", "--pheno", directory / "y.csv", "--trait", "y"
    return measure_cpu_seconds("svspark", "scan", *inputs, "--out", directory / "out", "--overwrite", *flags)


def measure_gemma(trait, directory, *flags):
    np.savetxt(directory / "y.txt", trait)
    inputs = "-bfile", directory / "g", "-p", directory / "y.txt", "-outdir", directory
    return measure_cpu_seconds("gemma", *inputs, *flags)


def compare_with_gemma(directory):
    """Time both from the .bed to the results, and compare their tests of 20 causal variants of each trait."""
    for name, trait_count in ("mouse_hs1940", 3), ("BXD", 20):
        panel, rng = read_panel(name), np.random.default_rng(0)
        (panel_directory := directory / name).mkdir()
        options, trait = compute_structure(panel, panel_directory), panel.draw_liabilities(rng, 1)[0]
        mixed_model = "-k", panel_directory / "result.cXX.txt", "-lmm"
        gemma = measure_gemma(trait, panel_directory, "-gk") + measure_gemma(
            trait, panel_directory, *mixed_model
        )
        scan = min(
            measure_scan(panel, trait, panel_directory) for _ in range(2)
        )  # the first may compile kernels
        print(f"{name}: svspark scan {scan:.1f} s, GEMMA -gk and -lmm {gemma:.1f} s", flush=True)
        for case_fraction in None, 0.3:
            p_values = []
            for _ in range(trait_count):
                causal = np.sort(
                    rng.choice(np.flatnonzero(~panel.is_null & (panel.maf > 0.05)), 20, replace=False)
                )
                trait = apply_threshold(panel.draw_liability(rng, causal), case_fraction)
                (panel_directory / "causal.txt").write_text("".join(f"v{index}\n" for index in causal))
                measure_gemma(trait, panel_directory, *mixed_model, "-snps", panel_directory / "causal.txt")
                rows = svspark.fit(panel.codes[causal], trait, chrom=panel.chroms[causal], **options)
                p_values.append([rows.p, pd.read_csv(panel_directory / "result.assoc.txt", sep="\t").p_wald])
            for program, p in zip(("svspark", "GEMMA"), np.concatenate(p_values, 1)):
                print(
                    f"  {'binary' if case_fraction else 'continuous'}, {program}: mean χ² "
                    f"{stats.chi2.isf(p, 1).mean():.1f}, power {np.mean(p < 1e-5):.3f} at 1e-5",
                    flush=True,
                )


def scan_large_herd(directory):
    """Find the structure of 50,000 animals of 30 sires, and scan a continuous and a binary trait."""
    rng = np.random.default_rng(0)
    herd = simulate_herd(rng, 50_000, 30, 20_160, chromosome_count=30)
    structure = directory / "structure"
    cpu = measure_cpu_seconds(
        "svspark", "structure", "--genotypes", herd.write_bed(directory / "g.bed"), "--out", structure
    )
    print(f"structure: {cpu:.0f} s", flush=True)
    for case_fraction in None, 0.3:
        trait = apply_threshold(herd.draw_liabilities(rng, 1, 2000)[0], case_fraction)
        cpu, result = (
            measure_scan(herd, trait, directory, "--structure", structure),
            svspark.Result(directory / "out"),
        )
        p = result.sumstats("y").query("chrom.astype('int') % 2 == 0").p.dropna()
        print(
            f"scan, {'binary' if case_fraction else 'continuous'}: {cpu:.0f} s; even chromosomes have χ² "
            f"{stats.chi2.isf(p, 1).mean():.3f}, and {(p < 1e-3).sum()} of {len(p):,} tests under 1e-3; "
            f"null_chi2 {result.summary['structure']['null_chi2']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    cases = {"gemma": compare_with_gemma, "herd": scan_large_herd}
    for case in sys.argv[1:] or cases:
        with TemporaryDirectory() as temporary_directory:
            cases[case](Path(temporary_directory))
