"""Size and power of gene tests beside common causal variants. Run it with python -m."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import svspark
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.io.storage import Location

SAMPLE_COUNT, REGION_COUNT, GENE_SIZE, COMMON_COUNT, DRAW_COUNT = 12_000, 20, 24, 12, 10
HIT_THRESHOLD = 2.5e-6
# The z of the region's common causal variant, and that of the gene's burden.
SCENARIOS = {
    "null gene, common z 7": (7, 0),
    "null gene, common z 20": (20, 0),
    "causal gene alone": (0, 6),
    "causal gene, common z 12": (12, 6),
    "strong gene with common tags": (0, 16),
}


def draw_region(rng):
    """Return common, then rare genotypes. Most rare ones arose on the first of eight ancestral haplotypes."""
    ancestors = rng.choice(8, 2 * SAMPLE_COUNT, p=rng.dirichlet(np.full(8, 3)))
    patterns = np.array([rng.permutation(8) < rng.integers(1, 4) for _ in range(COMMON_COUNT)])
    patterns[0, 0] = True  # the causal allele is on that haplotype too
    common = patterns[:, ancestors] ^ (rng.random((COMMON_COUNT, len(ancestors))) < 0.01)
    rare = np.zeros((GENE_SIZE, len(ancestors)), bool)
    for row, count in zip(rare, np.exp(rng.uniform(0, np.log(220), GENE_SIZE)).astype(int)):
        ancestor = 0 if rng.random() < 0.6 else rng.choice(ancestors)
        row[rng.permutation(np.flatnonzero(ancestors == ancestor))[:count]] = True
    return np.vstack([common, rare]).reshape(-1, 2, SAMPLE_COUNT).sum(1, dtype=np.float32)


def run_draw(rng, directory):
    """Return the lead rows of one study, with two traits and 2% of the calls missing."""
    regions, scenarios = (
        [draw_region(rng) for _ in range(REGION_COUNT)],
        np.resize(list(SCENARIOS), REGION_COUNT),
    )
    genetic = np.zeros(SAMPLE_COUNT)
    for genotypes, scenario in zip(regions, scenarios):
        for predictor, z in zip((genotypes[0], genotypes[COMMON_COUNT:].sum(0)), SCENARIOS[scenario]):
            genetic += z * (predictor - predictor.mean()) / predictor.std() / np.sqrt(SAMPLE_COUNT)
    y = genetic + np.sqrt(1 - genetic.var()) * rng.normal(size=SAMPLE_COUNT)
    values, sample_ids = np.vstack(regions), [f"s{k}" for k in range(SAMPLE_COUNT)]
    values[rng.random(values.shape, np.float32) < 0.02] = np.nan
    region, offset = np.divmod(np.arange(len(values)), COMMON_COUNT + GENE_SIZE)
    ids, alleles = np.char.add("v", np.arange(len(values)).astype(str)), ["A"] * len(values)
    sites = build_variant_table(
        (region + 1).astype(str), 1 + 10_000 * offset, ids, alleles, ["C"] * len(values)
    )
    write_bed(
        Location.from_path(directory / "g"),
        Samples.from_ids(sample_ids),
        [VariantBlock(sites, from_values(values))],
    )
    pd.DataFrame({"set": region, "id": ids})[offset >= COMMON_COUNT].to_csv(
        directory / "sets.csv", index=False
    )
    pheno = pd.DataFrame({"IID": sample_ids, "continuous": y, "binary": 1 * (y > np.quantile(y, 0.7))})
    options = {"trait": "continuous,binary", "sets": directory / "sets.csv", "structure": "none"}
    result = svspark.sets(directory / "g.bed", pheno, **options, out=directory / "out", overwrite=True)
    rows = result.sumstats().query("lead")
    return rows.assign(scenario=scenarios[rows["set"].astype(int)])


def main():
    logging.getLogger("svspark").setLevel(logging.WARNING)
    rng = np.random.default_rng(6)
    with tempfile.TemporaryDirectory() as directory:
        rows = pd.concat([run_draw(rng, Path(directory)) for _ in range(DRAW_COUNT)])
    counts = {"genes": 1, "conditioned": rows.conditioned_on.notna()}
    for column in "p_gene_unconditioned", "p_gene":
        counts |= {f"{column} < {alpha:g}": rows[column] < alpha for alpha in (1e-3, HIT_THRESHOLD)}
    print(rows.assign(**counts).groupby(["scenario", "trait"])[list(counts)].sum().to_string())


if __name__ == "__main__":
    main()
