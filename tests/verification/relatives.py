"""Type I error and power among relatives and admixed people, with the structure that the markers give."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from scipy.stats import chi2

from svspark.association.preparation import with_components
from svspark.association.scanner import TraitScanner
from svspark.genotypes.matrices import Calls
from svspark.results.columns import Status
from tests.population_structure.cohorts import PREVALENCE, Cohort, InMemory, structure_of
from tests.reference.traits import create_trait_scanner, make_trait
from tests.verification import genes
from tests.verification.calibration import check_type_one_error, summarize_p_values
from tests.verification.findings import Finding, run_tasks

N, MARKERS, VARIANTS = 6000, 12_000, 12_000
# Each cohort, and the share of its probands who are cases if it was sampled through them.
COHORTS = {
    "sib pairs": (Cohort("sib pairs", N), None),
    "nuclear": (Cohort("nuclear", N), None),
    "three generations": (Cohort("three generations", N), None),
    "through a case": (Cohort("nuclear", N), 1.0),
    "admixed": (Cohort("unrelated", N, 0.1), None),
    "admixed families": (Cohort("three generations", N, 0.1), None),
    "twins": (Cohort("twins", N), None),
}
# The quantiles that cut the liability into levels.
TRAITS = {
    "1% cases": [0.99],
    "10% cases": [0.9],
    "50% cases": [0.5],
    "ordinal": [0.7, 0.9, 0.98],
    "continuous": None,
    "secondary continuous": None,
    "secondary binary": [0.85],
}
GENE_DESIGNS = (
    ("nuclear", "continuous"),
    ("three generations", "1% cases"),
    ("through a case", "10% cases"),
    ("sib pairs", "secondary continuous"),
    ("admixed families", "ordinal"),
)
BANDS = {"MAC 5-20": (0, 20), "MAC 21-200": (20, 200), "MAC 201-600": (200, 600), "MAF ≥ 5%": (600, N)}


@lru_cache(1)
def background(cohort):
    rng = np.random.default_rng(1)
    structure = structure_of(InMemory(cohort.calls(rng, rng.uniform(0.1, 0.9, MARKERS))))
    relatives, components = structure.pairs.relationship(cohort.n), structure.components
    real = components.take(np.arange(cohort.n), components.n_real) if components.n_real else None
    return {"relatives": relatives if relatives.nnz else None, "components": real}


@lru_cache(1)
def null_variants(cohort, seed, lowest=5, highest=N):
    rng = np.random.default_rng([2, seed])
    return cohort.calls(rng, np.exp(rng.uniform(np.log(lowest), np.log(highest), VARIANTS)) / (2 * cohort.n))


def scanner_in(cohort, trait, **options):
    prepared = create_trait_scanner(
        replace(trait, samples=replace(trait.samples, **background(cohort))), **options
    ).prepared
    return TraitScanner(with_components(prepared))


def draw(cohort, probands, name, rng):
    cuts, is_secondary = TRAITS[name], name.startswith("secondary")
    if probands or is_secondary:
        disease, y, covariates = cohort.through_probands(rng, probands or 0.5)
    else:
        y, covariates = cohort.liability(rng)
    values = y if cuts is None else np.searchsorted(np.quantile(y, cuts), y)
    if probands and name == "10% cases":  # the disease itself
        values = disease
    kind = "continuous" if cuts is None else "binary" if len(cuts) == 1 else "ordinal"
    trait = make_trait(kind, values, covariates, disease if is_secondary else None)
    return scanner_in(cohort, trait, prevalence=PREVALENCE if is_secondary else None)


def _task(cohort, probands, draws, seed):
    """Return each trait's tallies by band, and its common variants' p-values."""
    rng, calls, totals = np.random.default_rng([3, seed]), null_variants(cohort, seed), {}
    for name in TRAITS:
        tallies, common = 0, []
        for _ in range(max(draws // 4, 1) if name.startswith("secondary") else draws):
            columns = draw(cohort, probands, name, rng).scan(calls, np.full(len(calls), "1", object))
            p, mac = np.where(columns["status"] == Status.not_converged, 1, columns["p"]), columns["mac"]
            tallies += np.array(
                [summarize_p_values(p[(mac > low) & (mac <= high)]) for low, high in BANDS.values()]
            )
            common.append(p[mac > 600])
        totals[name] = tallies, np.concatenate(common)
    return totals


def check_size(scale, mapper, labels=COHORTS):
    pooled, tasks = dict.fromkeys(BANDS, 0), max(round(8 * scale), 1)
    for label in labels:
        parts = run_tasks([partial(_task, *COHORTS[label], 8, seed) for seed in range(tasks)], mapper)
        for name in TRAITS:
            p = np.concatenate([part[name][1] for part in parts])
            inflation, error = chi2.isf(np.nanmedian(p), 1) / chi2.median(1), 2.33 / np.sqrt(len(p))
            passed = abs(inflation - 1) < 0.03 + 3.1 * error
            yield Finding(f"{label}, {name}: λ", "within 3%", f"{inflation:.3f} ± {error:.3f}", bool(passed))
            for band, tally in zip(BANDS, sum(part[name][0] for part in parts)):
                pooled[band] += tally
                yield check_type_one_error(f"{label}, {name}: {band}", tally, is_chi2=band == "MAF ≥ 5%")
    yield from (check_type_one_error(f"all: {band}", tally) for band, tally in pooled.items())


def efficiency(cohort, draws):
    """Return the scan's non-centrality over that of the mixed model that knows the covariance."""
    rng, ours, exact = np.random.default_rng(4), [], []
    whitening = np.linalg.inv(np.linalg.cholesky(cohort.covariance))
    for _ in range(draws):
        calls, (y, covariates) = cohort.calls(rng, np.full(20, 0.3)), cohort.liability(rng)
        y = y + 0.05 * (genotypes := calls.values()).sum(0)
        z = scanner_in(cohort, make_trait("continuous", y, covariates)).scan(
            calls, np.full(len(calls), "1", object)
        )
        rows = np.vstack([np.ones(cohort.n), covariates.T, y, genotypes])
        rows = (rows.reshape(len(rows), -1, cohort.size) @ whitening.T).reshape(rows.shape)
        trait, *variants = rows[3:] - rows[3:] @ np.linalg.pinv(rows[:3]) @ rows[:3]
        exact.append(variants @ trait / np.linalg.norm(variants, axis=1) / trait.std())
        ours.append(z["beta"] / z["se"])
    return (np.mean(ours) / np.mean(exact)) ** 2


def check_power(scale, mapper):
    labels = "sib pairs", "nuclear", "three generations", "twins"
    tasks = [partial(efficiency, COHORTS[label][0], max(round(40 * scale), 2)) for label in labels]
    for label, share in zip(labels, run_tasks(tasks, mapper)):
        yield Finding(f"{label}: non-centrality over a mixed model's", "≥ 0.9", f"{share:.3f}", share >= 0.9)


def _gene_task(cohort, probands, name, seed):
    """Variants in LD are copies of the first of their run in some families, which keeps them inherited."""
    rng, calls = np.random.default_rng([5, seed]), null_variants(cohort, seed // 8, 2, N / 50)
    runs = calls.data.reshape(-1, genes.HAPLOTYPE, calls.data.shape[1]).copy()
    for k, share in enumerate((0.5, 0.9, 1), 1):
        copied = Calls.pack(3 * (rng.random(cohort.n // cohort.size) < share).repeat(cohort.size)[None]).data
        runs[:, k] = runs[:, k] & ~copied | runs[:, 0] & copied
    return genes.count_gene_rejections(
        rng, draw(cohort, probands, name, rng), Calls(runs.reshape(calls.data.shape), cohort.n)
    )


def check_genes(scale, mapper):
    for label, name in GENE_DESIGNS:
        tasks = [
            partial(_gene_task, *COHORTS[label], name, seed) for seed in range(max(round(40 * scale), 1))
        ]
        for column, tally in zip(("p_gene", "p_skato"), sum(run_tasks(tasks, mapper))):
            yield check_type_one_error(f"{label}, {name}: {column}", tally)
