"""Calibration of the dense mixed model: on GEMMA's real mouse panels, and for every trait model in a herd."""

import gzip
import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

import svspark
from svspark.genotypes.matrices import BYTE_CODES
from tests.population_structure.breeding import (
    Population,
    build_trait_arguments,
    select_samples,
    simulate_herd,
)
from tests.verification.findings import Finding, run_tasks

GEMMA_EXAMPLES = Path("/usr/share/doc/gemma/example")  # of Debian's gemma-doc
_CASE_FRACTIONS = {"continuous": None, "30% cases": 0.3}
_TRAIT_COUNTS = {"mouse_hs1940": 60, "BXD": 400}
_TRAITS_PER_TASK = 20


def read_panel(name):
    """Return the autosomal variants of `mouse_hs1940` or `BXD`."""
    if name == "BXD":  # coded 0, 0.5 and 1
        calls = pd.read_csv(GEMMA_EXAMPLES / "BXD_geno.txt.gz", header=None, index_col=0).iloc[:, 2:]
        sites = pd.read_csv(GEMMA_EXAMPLES / "BXD_snps.txt.gz", sep="\t", header=None, index_col=0, dtype=str)
        chroms = sites[2][calls.index]
        return Population((2 * calls[chroms != "X"]).to_numpy(np.uint8), chroms[chroms != "X"].to_numpy(int))
    chroms = pd.read_csv(GEMMA_EXAMPLES / f"{name}.bim.gz", sep="\t", header=None)[0].to_numpy()
    packed = np.frombuffer(
        gzip.decompress((GEMMA_EXAMPLES / f"{name}.bed.gz").read_bytes()), np.uint8, offset=3
    )
    return Population(np.array([2, 0, 1, 0], np.uint8)[BYTE_CODES[packed]].reshape(len(chroms), -1), chroms)


def apply_threshold(liabilities, case_fraction):
    if case_fraction is None:
        return liabilities
    return (liabilities > np.quantile(liabilities, 1 - case_fraction, axis=-1, keepdims=True)) * 1


def compute_structure(population, directory):
    """Return the keywords that give `svspark.fit` the structure of `population`."""
    structure = svspark.structure(
        population.write_bed(Path(directory) / "g.bed"), out=Path(directory) / "structure"
    )
    return {"structure": structure, "samples": population.sample_ids}


def _summarize_p_values(subject, p_values, tolerance=0.05):
    """`p_values` has an array for each independent trait."""
    means, p = [np.nanmean(stats.chi2.isf(p, 1)) for p in p_values], np.concatenate(p_values)
    chi2, se = np.mean(means), np.std(means, ddof=1) / np.sqrt(len(means))
    sizes = " / ".join(
        f"{np.sum(p < alpha) / np.isfinite(p).sum() / alpha:.2f}" for alpha in (1e-2, 1e-3, 1e-4)
    )
    measured = f"χ² {chi2:.3f} ± {se:.3f}; {sizes} α at 1e-2 / 1e-3 / 1e-4"
    if tolerance is None:  # the mid-p values of few carriers are discrete, and have a mean χ² under 1
        return Finding(
            subject,
            "at most 1.5 α at 1e-3",
            measured,
            np.sum(p < 1e-3) < stats.poisson.isf(0.01, 1.5e-3 * len(p)),
        )
    return Finding(subject, f"χ² 1 ± {tolerance}", measured, bool(abs(chi2 - 1) < max(tolerance, 3 * se)))


def _test_panel(name, case_fraction, seed):
    logging.disable(logging.INFO)
    panel = read_panel(name)
    traits = apply_threshold(
        panel.draw_liabilities(np.random.default_rng(seed), _TRAITS_PER_TASK), case_fraction
    )
    variants = np.flatnonzero(panel.is_null & (panel.maf > 0.01))[::5]
    with TemporaryDirectory() as directory:
        options = compute_structure(panel, directory)
        rows = svspark.fit(panel.codes[variants], traits.T, chrom=panel.chroms[variants], **options)
    return [group.to_numpy() for _, group in rows.groupby("trait").p]


def check_panels(scale, mapper):
    """Simulate traits from the odd chromosomes, and test the even ones."""
    for name, trait_count in _TRAIT_COUNTS.items():
        for kind, case_fraction in _CASE_FRACTIONS.items():
            seeds = range(int(np.ceil(scale * trait_count / _TRAITS_PER_TASK)))
            results = run_tasks([partial(_test_panel, name, case_fraction, seed) for seed in seeds], mapper)
            yield _summarize_p_values(f"{name}, {kind}", [p for result in results for p in result])


def _test_herd(seed):
    logging.disable(logging.INFO)
    rng, p_values = np.random.default_rng(seed), {}
    herd = simulate_herd(rng, 1000, 15, 16_000, chromosome_count=20, min_frequency=0.005)
    variants = np.flatnonzero(herd.is_null & (herd.maf > 0.003))
    with TemporaryDirectory() as directory:
        options = compute_structure(herd, directory)
        for model, (arguments, is_sampled) in build_trait_arguments(rng, herd).items():
            genotypes, arguments = (
                herd.codes[variants][:, is_sampled],
                select_samples(arguments | options, is_sampled),
            )
            for trait, rows in svspark.fit(genotypes, chrom=herd.chroms[variants], **arguments).groupby(
                "trait"
            ):
                name, is_common = model + trait.removeprefix("trait"), herd.maf[variants] >= 0.05
                p_values[name, "MAF ≥ 5%"], p_values[name, "rare"] = rows.p[is_common], rows.p[~is_common]
    return p_values


def check_models(scale, mapper):
    results = run_tasks([partial(_test_herd, seed) for seed in range(max(int(40 * scale), 2))], mapper)
    for model, band in results[0]:
        p_values = [result[model, band].to_numpy() for result in results]
        yield _summarize_p_values(f"{model}, {band}", p_values, None if band == "rare" else 0.05)
