"""Small cohorts with LD, and outside answers, for the tests of loci."""

import subprocess

import numpy as np

from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.matrices import Calls
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location

_SUSIE_RSS = """
for (stem in commandArgs(TRUE)) {
    z <- scan(paste0(stem, ".z"), quiet = TRUE)
    fit <- susieR::susie_rss(z, as.matrix(read.table(paste0(stem, ".r"))), n = %d)
    pip <- 1 - apply(1 - fit$alpha[fit$lbf >= 3, , drop = FALSE], 2, prod)
    writeLines(format(pip), paste0(stem, ".pip"))
    writeLines(vapply(fit$sets$cs, function(set) paste(set - 1, collapse = " "), ""), paste0(stem, ".sets"))
}"""


def haplotype_calls(rng, n_variants, n_people, rho=0.97):
    """Calls whose LD fades along the chromosome, at frequencies of 0.1 to 0.5."""
    latent = rng.standard_normal((n_variants, 2, n_people), np.float32)
    for v in range(1, n_variants):
        latent[v] = rho * latent[v - 1] + np.sqrt(1 - rho**2) * latent[v]
    cuts = 0.64 + 0.64 * np.sin(np.arange(n_variants) / 9 + rng.uniform(0, 7))
    return (latent > cuts[:, None, None]).sum(1, np.int8)


def simulate_tight_ld(rng, variant_count, sample_count):
    """Return calls whose neighbours' r² ranges from about 0.8 to 1, as in a sequenced haplotype block."""
    latent = rng.standard_normal((variant_count, 2, sample_count), np.float32)
    for index, innovation in enumerate(np.exp(rng.uniform(np.log(2e-4), np.log(0.2), variant_count - 1)), 1):
        latent[index] = np.sqrt(1 - innovation**2) * latent[index - 1] + innovation * latent[index]
    return (latent > rng.uniform(0, 1.3)).sum(1, np.int8)


def drop_calls(rng, calls, pattern, max_rate=0.1):
    """Return `calls` with up to `max_rate` of each variant's missing (3), at random or in blocks of samples.

    Under "array", two arrays have `max_rate` / 2 of the samples each, and lack a random half of the variants.
    """
    variant_count, sample_count = calls.shape
    is_missing = np.zeros(calls.shape, bool)
    if pattern == "variant":
        is_missing = rng.random(calls.shape, np.float32) < rng.uniform(0, max_rate, (variant_count, 1))
    for block in rng.permutation(sample_count)[: int(max_rate * sample_count)].reshape(2, -1):
        is_missing[np.ix_(rng.random(variant_count) < 0.5 * (pattern == "array"), block)] = True
    return np.where(is_missing, 3, calls)


def write_genotypes(stem, calls, positions, chroms="1"):
    """Write a .bed whose variants are v0, v1 and so on, and return the people's IDs."""
    ids, size = [f"s{i}" for i in range(calls.shape[1])], len(calls)
    names = [f"v{v}" for v in range(size)]
    variants = build_variant_table(
        np.broadcast_to(chroms, size).tolist(), positions, names, ["A"] * size, ["G"] * size
    )
    write_bed(
        Location.from_path(stem), Samples.from_ids(ids, ids), [VariantBlock(variants, Calls.pack(calls))]
    )
    return ids


def residual_correlations(values, covariates, weights):
    """The slow twin: regress every variant on the covariates, by weighted least squares."""
    centred = np.nan_to_num(values - np.nanmean(values, 1, keepdims=True)).T * np.sqrt(weights)[:, None]
    design = np.column_stack([np.ones(len(weights)), covariates]) * np.sqrt(weights)[:, None]
    left = centred - design @ np.linalg.lstsq(design, centred)[0]
    return left.T @ left / np.outer(*[np.linalg.norm(left, axis=0)] * 2)


def susie_rss(folder, regions, n):
    """Yield susieR's inclusion probabilities and sets for each pair of t statistics and correlations.

    As in svspark, only effects with a log Bayes factor of 3 or more count towards a probability.
    """
    stems = list(map(str, range(len(regions))))
    for stem, (z, r) in zip(stems, regions):
        np.savetxt(folder / f"{stem}.z", z)
        np.savetxt(folder / f"{stem}.r", r)
    subprocess.run(["Rscript", "-e", _SUSIE_RSS % n, *stems], check=True, cwd=folder, capture_output=True)
    for stem in stems:
        lines = (folder / f"{stem}.sets").read_text().splitlines()
        yield np.loadtxt(folder / f"{stem}.pip"), [list(map(int, line.split())) for line in lines]
