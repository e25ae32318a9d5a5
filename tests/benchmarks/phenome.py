"""Twenty traits of each type for a cohort, and polygenic scores for them."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from svspark.genotypes import store
from svspark.genotypes.selection import Selection
from svspark.io.storage import Location
from svspark.polygenic_model import storage as model

TABLE_FILE = "twenty_traits.tsv"
TRAIT_COUNT = 20


def list_trait_names(stem):
    return [f"{stem}{k + 1}" for k in range(TRAIT_COUNT)]


def prepare_trait_table(cohort):
    """Write the trait table once, and return its path. Each incomplete trait lacks a different 5%."""
    cohort.get_genotype_path("bed")
    file = cohort.directory / TABLE_FILE
    if not file.exists():
        table = pd.read_table(cohort.directory / "pheno.tsv")
        rng = np.random.default_rng(1)
        mean = 0.01 * table["age"] + 0.2 * table["sex"]
        traits = {}
        for stem in "binary", "continuous", "incomplete_binary", "incomplete_continuous":
            for name in list_trait_names(stem):
                y = (mean + rng.standard_normal(len(table))).round(4)
                y = (y > y.quantile(0.9)).astype("Int8") if "binary" in stem else y
                traits[name] = y.where(rng.random(len(y)) > 0.05 * ("incomplete" in stem))
        table = pd.concat([table.drop(columns=list(traits), errors="ignore"), pd.DataFrame(traits)], axis=1)
        table.to_csv(file, sep="\t", index=False, na_rep="NA")
    return str(file)


def prepare_loco_options(cohort, traits):
    """Return the options of a scan with a random score for each trait.

    A real chromosome is long enough to amortize its null fit, so all but the first are merged.
    """
    source = store.Store(Location.from_path(cohort.get_genotype_path("store")))
    rng = np.random.default_rng(2)
    genotypes, scores = (
        Location.from_path(cohort.directory / name) for name in ("two-chromosomes", "scores")
    )
    samples = source.read_samples()
    parts = []
    for k, chunk in enumerate(source.chunks(Selection(), len(samples))):
        (block,) = chunk.read()
        chroms = pa.array(np.where(block.variants["chrom"].to_numpy() == "1", "1", "2"))
        relabelled = replace(block, variants=block.variants.set_column(0, "chrom", chroms))
        parts.append(store.write_part(genotypes, k, [relabelled]))
    store.finalize_store(genotypes, samples, parts)
    shutil.rmtree(str(scores), ignore_errors=True)
    fit = model.Fit(n_variants=0, unit="", r2=0, gain=1, used=True)
    model.write_record(scores, dict(zip(traits, traits)), dict.fromkeys(traits, fit))
    model.write_sample_ids(scores, samples, np.arange(len(samples)))
    for name in traits:
        loco = dict(zip("12", rng.standard_normal((2, len(samples)), np.float32)))
        model.write_scores(scores / model.get_trait_files(name)[0], loco)
    return {"genotypes": str(genotypes), "loco": str(scores)}
