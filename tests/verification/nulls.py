"""Null studies: fixed genotypes, and independently drawn traits."""

from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
from scipy.special import expit, logit

from svspark.genotypes.matrices import Calls
from svspark.genotypes.values import from_values
from svspark.simulation.population import Individuals, Population, Regression
from tests.reference.traits import create_trait_scanner, make_trait

VARIANT_COUNT = 12_000
PREVALENCE = 0.02
TAILS = (-1.0, 1.0)


@dataclass(frozen=True)
class Design:
    """A null study. Its two halves are two ancestries, and the second has the higher prevalence."""

    trait: str  # a key of TRAITS
    n: int
    cases: float = 0.5
    sampling: str = "cohort"  # or case-control, for a secondary trait, or tails
    missing: str = ""  # "controls", "cases", or "ancestry" for one ancestry's cases
    interaction: bool = False
    # "noisy ancestry", "noisy batch", "slope by ancestry", "few exposed", "skewed T" or "dosages"
    violation: str = ""
    options: dict = field(default_factory=dict, hash=False)


# Trait -> (its type, the function that derives it from a normal latent variable).
TRAITS = {
    "disease": ("binary", None),
    "normal": ("continuous", lambda y: y),
    "skewed": ("continuous", np.exp),
    "tied": ("continuous", lambda y: np.maximum(y - np.quantile(y, 0.8), 0)),
    "binary": ("binary", lambda y: y > np.quantile(y, 0.9)),
    "even binary": ("binary", lambda y: y > np.median(y)),
    "even ordinal": ("ordinal", lambda y: np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y)),
    "skewed ordinal": ("ordinal", lambda y: np.searchsorted(np.quantile(y, [0.9, 0.96, 0.99]), y)),
}


@lru_cache(2)
def draw_genotypes(sample_count, min_allele_count, max_allele_count, seed):
    """Return packed calls with log-uniform allele counts, and packed masks of 9% and 50% of the calls."""
    rng = np.random.default_rng(seed)
    overall = np.exp(rng.uniform(np.log(min_allele_count), np.log(max_allele_count), VARIANT_COUNT)) / (
        2 * sample_count
    )
    frequency = expit(logit(overall) + np.outer([-1, 1], rng.normal(0, 0.4, VARIANT_COUNT))).astype(
        np.float32
    )
    batches = []
    for batch_frequency in np.array_split(frequency, 1 + sample_count // 200, axis=1):
        uniform = rng.random((batch_frequency.shape[1], sample_count), np.float32)
        q = batch_frequency.T.repeat(sample_count // 2, 1)
        calls = (uniform < q * (2 - q)).astype(np.uint8) + (uniform < q * q)
        noise = rng.integers(0, 100, calls.shape, np.uint8)
        batches.append(
            [
                Calls.pack(codes).data
                for codes in (calls, np.uint8(3) * (noise < 9), np.uint8(3) * (noise < 50))
            ]
        )
    return [np.concatenate(arrays) for arrays in zip(*batches)]


@cache
def _build_population(ancestry, prevalence):
    disease = Regression(sex=0.3, age=0.3)
    y = Regression(0.3 * ancestry, sex=0.3, age=0.3)
    population = Population(np.array([[0.5]]), disease, y, continuous_effect=0.3)
    return population.with_prevalence(prevalence * (0.7 + 0.6 * ancestry))


def _draw_samples(design, rng):
    halves = []
    for ancestry in range(2):
        population = _build_population(ancestry, PREVALENCE)
        cases = round(design.n / 2 * design.cases * (0.7 + 0.6 * ancestry))
        groups = [
            population.draw_samples(rng, cases, True),
            population.draw_samples(rng, design.n // 2 - cases, False),
        ]
        halves.append(Individuals.concatenate(groups)[rng.permutation(design.n // 2)])
    return Individuals.concatenate(halves)


def _draw_from_tails(rng, mean, sd):
    """Return a trait with each sample's `mean` and `sd`, and the primary trait whose tails were sampled."""
    y = np.empty(len(mean))
    t = np.empty(len(mean))
    pending = np.arange(len(mean))
    while len(pending):
        y[pending] = mean[pending] + sd[pending] * rng.standard_normal(len(pending))
        t[pending] = 0.4 * y[pending] + 0.9 * rng.standard_normal(len(pending))
        pending = pending[
            (TAILS[0] < t[pending]) & ((t[pending] < TAILS[1]) | (rng.random(len(pending)) < 0.4))
        ]
    return y, t


def draw_null_study(design, rng, block):
    """Draw a trait of `design`. Return its scanner, and the calls of `block` with its missing calls."""
    samples = _draw_samples(design, rng)
    ancestry = np.repeat([0.0, 1.0], design.n // 2)
    covariates = np.column_stack([samples.sex, samples.age, ancestry])
    options = dict(design.options)
    y = samples.continuous
    primary = None
    sd = np.ones(design.n)
    if design.violation.startswith("noisy"):  # the second ancestry, or a batch that is a fifth of it
        is_noisy = ancestry * (np.arange(design.n) % 5 == 0 if design.violation == "noisy batch" else 1)
        covariates = np.column_stack([covariates, is_noisy])
        sd = 1 + 0.6 * is_noisy
    mean = covariates[:, :3] @ [0.3, 0.3, 0.3]
    if design.sampling == "case-control":
        primary = samples.disease
        options["prevalence"] = PREVALENCE
        y = mean + (y - mean) * sd
    else:
        y = mean + sd * rng.standard_normal(design.n)
    if design.sampling == "tails":
        y, primary = _draw_from_tails(rng, mean, sd)
        transform_primary = np.exp if design.violation == "skewed T" else np.array
        primary = transform_primary(primary)
        options["tails"] = tuple(map(str, transform_primary(TAILS)))
    if design.interaction:
        # The exposure has a quadratic effect, scales the noise, and differs between the ancestries.
        environment = ancestry + rng.standard_normal(design.n)
        if design.violation == "few exposed":
            environment = 1.0 * (rng.permutation(design.n) < 16)
        y = mean + (y - mean) * np.exp(0.2 * environment) + 0.3 * environment**2
        y += 0.4 * environment * ancestry * (design.violation == "slope by ancestry")
        covariates = np.column_stack([covariates, environment])
    kind, transform_latent = TRAITS[design.trait]
    values = samples.disease if transform_latent is None else transform_latent(y).astype(float)
    if design.trait == "skewed":  # so that no transform of the trait alone makes it normal
        values += 2 * samples.sex + samples.age
    scanner = create_trait_scanner(
        make_trait(kind, values, covariates, primary, interaction=design.interaction), **options
    )

    calls, mask_9_percent, mask_50_percent = block
    if design.missing:
        cases = samples.disease == 1
        is_affected = {"controls": ~cases, "cases": cases, "ancestry": cases & (ancestry == 0)}[
            design.missing
        ]
        missing_mask = np.roll(
            mask_9_percent if design.missing == "controls" else mask_50_percent,
            rng.integers(VARIANT_COUNT),
            0,
        )
        calls = calls | (missing_mask & Calls.pack(3 * is_affected[None].astype(np.uint8)).data)
    if design.violation != "dosages":
        return scanner, Calls(calls, design.n)
    values = Calls(calls, design.n).values()  # 30% of the controls' calls become the mean
    is_imputed = (rng.random(values.shape, np.float32) < 0.3) & (samples.disease == 0)
    means = values.reshape(VARIANT_COUNT, 2, -1).mean(2).repeat(design.n // 2, 1)
    return scanner, from_values(np.where(is_imputed, means, values))
