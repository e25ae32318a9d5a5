"""PIPs against susieR's, with all calls: `python -m tests.verification.susier [STUDIES] [SCALE]`.

A study has twelve regions, with one to three signals each. Its two ancestries differ in their frequencies
and in the traits. The case-control sample's regions also hold a variant that acts on the disease alone.
SCALE multiplies the effects. susieR is given the same z-scores, and LD that is adjusted by least squares.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import svspark
from svspark.execution.spark import session
from svspark.loci import finding
from svspark.loci.z_scores import compute_z_scores
from svspark.reporting import sections
from tests.loci.studies import haplotype_calls, residual_correlations, susie_rss, write_genotypes

POPULATION, N, PER_REGION, N_REGIONS, PREVALENCE = 20_000, 6000, 80, 12, 0.15
DESIGNS = {"primary": {}, "secondary": {"primary": "disease", "prevalence": PREVALENCE}}


def population(rng, scale):
    """Return the calls, the people, and each region's causal variants."""
    regions = [
        np.hstack([haplotype_calls(rng, PER_REGION, POPULATION // 2, 0.99) for _ in "ab"])
        for _ in range(N_REGIONS)
    ]
    calls, ancestry = np.vstack(regions), np.arange(POPULATION) // (POPULATION // 2)
    causal = [k * PER_REGION + rng.choice(PER_REGION, 1 + k % 3, replace=False) for k in range(N_REGIONS)]
    every = np.concatenate(causal)
    effects = scale * rng.choice([-1, 1], len(every)) * rng.uniform(0.15, 0.4, len(every))
    trait = effects @ calls[every] + 0.5 * ancestry + rng.normal(size=POPULATION)
    of_disease = PER_REGION * np.arange(N_REGIONS) + rng.integers(PER_REGION, size=N_REGIONS)
    liability = 0.3 * trait + 0.1 * calls[of_disease].sum(0) + rng.normal(size=POPULATION)
    people = {
        "ancestry": ancestry,
        "continuous": trait,
        "binary": 1 * (trait > np.quantile(trait, 0.7)),
        "disease": 1 * (liability > np.quantile(liability, 1 - PREVALENCE)),
    }
    return calls, pd.DataFrame(people), causal


def differences(folder, result, calls, ancestry):
    """Yield the trait of each region, and the largest difference of its PIPs from susieR's."""
    pips, values = (
        pd.read_parquet(f"{result.folder}/loci_data/regions.parquet"),
        np.where(calls == 3, np.nan, calls),
    )
    rows = result.sumstats().assign(variant=lambda rows: rows.id.str[1:].astype(int)).dropna(subset="p")
    rows = rows.merge(pips[["trait", "id", "pip"]].dropna(subset="pip").drop_duplicates(["trait", "id"]))
    regions, inputs = [own for _, own in rows.groupby(["trait", rows.variant // PER_REGION])], []
    for own in regions:
        r = compute_z_scores(own) / np.sqrt(N)  # susieR takes t statistics
        inputs.append(
            (
                r * np.sqrt((N - 2) / (1 - r**2)),
                residual_correlations(values[own.variant], ancestry, np.ones(N)),
            )
        )
    for own, (theirs, _) in zip(regions, susie_rss(folder, inputs, N)):
        yield own.trait.iloc[0], np.abs(own.pip - theirs).max()


def count(seed, scale, folder, counts, gaps):
    calls, people, causal = population(rng := np.random.default_rng(seed), scale)
    chroms, pos = np.divmod(np.arange(len(calls)), 6 * PER_REGION)
    pos = (pos // PER_REGION + 1) * 10**7 + 1000 * (pos % PER_REGION)
    order = rng.permutation(POPULATION)
    for design, options in DESIGNS.items():
        chosen = (order[np.argsort(-people.disease[order].to_numpy(), kind="stable")] if options else order)[
            :N
        ]
        ids = write_genotypes(folder / "g", calls[:, chosen], pos, (chroms + 1).astype(str))
        result = svspark.scan(
            folder / "g.bed", people.iloc[chosen].assign(IID=ids), trait="continuous,binary",
            covariates="ancestry", structure="none", out=folder / f"{design}{seed}", **options,
        )  # fmt: skip
        for (trait, *_), members in result.credible_sets().groupby(["trait", "locus", "signal"]):
            variants = members.id.str[1:].astype(int)
            truth = causal[variants.iloc[0] // PER_REGION]
            counts[design, trait, len(truth), "sets"] += 1
            counts[design, trait, len(truth), "hold"] += int(variants.isin(truth).any())
        counts[design, "either", 0, "failed"] += int((result.loci().fine_mapping == "failed").sum())
        ancestry = people.ancestry.iloc[chosen].to_numpy()
        gaps += [(design, *each) for each in differences(folder, result, calls[:, chosen], ancestry)]


def main(n_studies=10, scale=1):
    # The plots would take most of the time.
    session._can_run_in_process, sections._draw_plots = lambda *_: True, lambda *_: ()
    finding._MAX_PLOTS_PER_TRAIT = N_REGIONS  # a region's PIPs are kept only if it is to be plotted
    counts, gaps = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(n_studies)):
            count(seed, float(scale), Path(folder), counts, gaps)
    table = pd.Series(counts).sort_index().unstack()
    print(table.assign(coverage=table["hold"] / table["sets"]))
    by_trait = pd.DataFrame(gaps, columns=["design", "trait", "gap"]).groupby(["design", "trait"])["gap"]
    print(
        "A region's largest difference from susieR's PIPs:", by_trait.describe([0.99]).to_string(), sep="\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
