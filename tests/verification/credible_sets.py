"""The coverage of 95% credible sets: `python -m tests.verification.credible_sets [STUDIES] [DESIGNS]`.

A study has 10,000 samples of two ancestries, and five continuous and five binary traits. Each trait has a
causal variant with a z of 8, 20 or 40 in each of five regions of tight LD, and in two of them a second one
with a z of 8. It is scanned with all calls, and with up to 10% missing by variant or by array.

DESIGNS is `cohort`, `secondary` or both, joined by a comma. The second samples 1:1 on a disease that each
trait causes, and on which another variant of each region acts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import svspark
from svspark.execution.spark import session
from svspark.reporting import sections
from tests.loci.studies import drop_calls, simulate_tight_ld, write_genotypes

SAMPLE_COUNT, REGION_SIZE, TRAITS_PER_KIND, PREVALENCE = 10_000, 16, 5, 0.2
REGION_Z = 8, 20, 40, 8, 20
SECOND_SIGNAL_REGIONS = 2, 4
Z_PER_EFFECT = {"continuous": 1.0, "binary": 0.76}  # over √n times the effect per SD, with 30% cases


def standardize(values):
    return (values - values.mean(-1, keepdims=True)) / values.std(-1, keepdims=True)


def pick_variants(rng, regions):
    return REGION_SIZE * np.array(regions) + rng.integers(REGION_SIZE, size=len(regions))


def simulate_study(rng, design):
    """Return the calls, the table, and each trait's causal variants."""
    size = SAMPLE_COUNT * (3 if design == "secondary" else 1)
    calls = np.vstack(
        [np.hstack([simulate_tight_ld(rng, REGION_SIZE, size // 2) for _ in "ab"]) for _ in REGION_Z]
    )
    ancestry, table, causal = np.arange(size) // (size // 2), {}, {}
    regions, z = [*range(len(REGION_Z)), *SECOND_SIGNAL_REGIONS], np.array([*REGION_Z, 8, 8])
    liability = 0.07 * standardize(calls[pick_variants(rng, regions[:5])]).sum(0) + rng.normal(size=size)
    for kind, z_per_effect in Z_PER_EFFECT.items():
        for name in (f"{kind}_{number}" for number in range(TRAITS_PER_KIND)):
            causal[name] = pick_variants(rng, regions)
            genetic = z / z_per_effect / np.sqrt(SAMPLE_COUNT) @ standardize(calls[causal[name]])
            trait = genetic + np.sqrt(1 - genetic.var()) * rng.normal(size=size)
            liability += rng.choice([-0.15, 0.15]) * trait
            trait += 0.3 * ancestry
            table[name] = trait if kind == "continuous" else 1 * (trait > np.quantile(trait, 0.7))
    disease = 1 * (liability > np.quantile(liability, 1 - PREVALENCE))
    sampled = np.arange(size)
    if design == "secondary":
        groups = (np.flatnonzero(disease == status) for status in (0, 1))
        sampled = np.concatenate([rng.choice(group, SAMPLE_COUNT // 2, replace=False) for group in groups])
    table = pd.DataFrame(table | {"ancestry": ancestry, "disease": disease})
    return calls[:, sampled], table.iloc[sampled], causal


def assess_study(seed, design, directory):
    """Yield a record for each credible set."""
    calls, table, causal = simulate_study(rng := np.random.default_rng(seed), design)
    regions, offsets = np.divmod(np.arange(len(calls)), REGION_SIZE)
    options = {"primary": "disease", "prevalence": PREVALENCE} if design == "secondary" else {}
    for pattern in "none", "variant", "array":
        observed = drop_calls(rng, calls, pattern)
        ids = write_genotypes(directory / "g", observed, 1 + 10**7 * regions + 1000 * offsets)
        result = svspark.scan(
            directory / "g.bed", table.assign(IID=ids), trait=list(causal), covariates="ancestry",
            structure="none", min_call_rate=0.85, out=directory / "out", overwrite=True, **options,
        )  # fmt: skip
        for (trait, *_), members in result.credible_sets().groupby(["trait", "locus", "signal"]):
            variants = members["id"].str[1:].astype(int)
            yield {
                "design": design,
                "kind": trait.partition("_")[0],
                "missing": pattern,
                "z": REGION_Z[regions[variants.iloc[0]]],
                "is_covered": variants.isin(causal[trait]).any(),
                "size": len(variants),
            }


def main(study_count=5, designs="cohort,secondary"):
    session._can_run_in_process, sections._draw_plots = (
        lambda *_: True,
        lambda *_: (),
    )  # plots would take most of the time
    with tempfile.TemporaryDirectory() as directory:
        sets = pd.DataFrame(
            record
            for design in designs.split(",")
            for seed in range(int(study_count))
            for record in assess_study(seed, design, Path(directory))
        )
    summary = sets.groupby(["design", "kind", "missing", "z"]).agg(
        sets=("size", "count"), coverage=("is_covered", "mean"), mean_size=("size", "mean")
    )
    print(summary.unstack().round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
