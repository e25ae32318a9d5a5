"""Type I error for times to an event, visits and interactions, and variants that act on the disease alone."""

from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np
from scipy.special import ndtr, ndtri

from svspark.association.variants.tester import VariantTester
from svspark.genotypes.matrices import Calls
from svspark.genotypes.values import from_values
from svspark.pvalues import log_p_to_z
from svspark.results.columns import Status
from tests.reference.outcomes import draw_follow_up, draw_visits
from tests.reference.traits import (
    create_trait_scanner,
    make_longitudinal_trait,
    make_time_to_event_trait,
    make_trait,
)
from tests.verification import nulls
from tests.verification.calibration import BANDS, COMMON_BAND, check_type_one_error, summarize_p_values
from tests.verification.findings import Finding, run_tasks

PREVALENCE = 0.05


@dataclass(frozen=True)
class Design:
    trait: str  # events, level, slope, or an interaction's: binary or continuous
    n: int = 4000
    outcome_fraction: float = 0.3  # of the population who have the event, or the binary trait
    sampled_on: str = ""  # disease or event
    cases: float = 0.4  # of a sample
    variation: str = ""
    draws: int = 60


DESIGNS = {
    "1% events": Design("events", 10_000, 0.01),
    "1% events, delayed entry, ties": Design("events", 10_000, 0.01, variation="entry"),
    "everyone has the event": Design("events", outcome_fraction=1),
    "30% events, delayed entry, ties": Design("events", variation="entry"),
    "1% events, sampled on them": Design("events", outcome_fraction=0.01, sampled_on="event", cases=0.2),
    "1% events, sampled on a disease": Design("events", 10_000, 0.01, "disease"),
    "60% events, sampled on a disease": Design("events", outcome_fraction=0.6, sampled_on="disease"),
    **{
        f"{kind}{effect}{', ' * bool(variation)}{variation}": Design(
            effect, sampled_on=on, variation=variation
        )
        for kind, on in (("", ""), ("secondary ", "disease"))
        for effect, variation in (("level", ""), ("slope", ""), ("slope", "heavy tails"))
    },
    "interaction, 1% cases": Design("binary", 10_000, 0.01),
    "interaction, continuous": Design("continuous"),
    "secondary interaction, continuous": Design("continuous", sampled_on="disease"),
    "secondary interaction, binary": Design("binary", outcome_fraction=0.1, sampled_on="disease"),
}
ON_THE_DISEASE = (
    "secondary level",
    "secondary slope",
    "60% events, sampled on a disease",
    "secondary interaction, continuous",
)


def _draw_population(design, rng, n):
    """The disease follows the level, the slope and the time to the event, and cases have fewer visits."""
    ancestry = np.arange(n) % 2
    sex = rng.integers(0, 2, n)
    age = rng.standard_normal(n)
    u = rng.standard_normal((2, n))
    mean = 0.3 * (ancestry + sex + age)
    environment = ancestry + rng.standard_normal(n)
    index = 0.5 * u[0] + 0.4 * u[1] + 0.2 * (sex + age + ancestry)
    liability = index + rng.standard_normal(n)
    index -= (threshold := np.quantile(liability, 1 - PREVALENCE))
    samples = {
        "ancestry": ancestry,
        "sex": sex,
        "age": age,
        "index": index,
        "disease": 1 * (liability > threshold),
    }
    if design.trait == "events":
        delayed = {"entry": True, "steps": 5} if design.variation else {}
        columns = draw_follow_up(rng, 2 * mean + 0.5 * u[0], design.outcome_fraction, **delayed)
        return samples | dict(zip(("entry", "exit", "event"), columns))
    if design.trait in ("level", "slope"):
        slope = 0.15 * (u[1] + 0.4 * u[0]) + 0.1 * mean
        if design.variation:  # one in twenty declines fast, and one ancestry's slopes vary more
            slope += 0.2 * ancestry * rng.standard_normal(n) - (
                rng.random(n) < 0.05
            ) * rng.standard_exponential(n)
        return samples | {"level": mean + u[0], "slope": slope}
    y = mean + 0.2 * environment**2 + 0.3 * environment * ancestry + u[0] * np.exp(0.15 * environment)
    if design.trait == "binary":
        y = mean + 0.2 * environment**2 + u[0]
        y = y > np.quantile(y, 1 - design.outcome_fraction)
    return samples | {"environment": environment, "y": y}


def draw_study(design, rng):
    """Return a scanner, and its samples, of whom the first half are one ancestry."""
    prevalence = design.outcome_fraction if design.sampled_on == "event" else PREVALENCE
    samples = _draw_population(
        design, rng, int(design.n * (2 * design.cases / prevalence if design.sampled_on else 1))
    )
    status = samples[design.sampled_on or "disease"]
    priority = rng.standard_exponential(len(status))
    if design.sampled_on:  # cases are a fixed number of times as likely to be drawn
        priority = rng.random(len(status)) / np.where(
            status, design.cases / prevalence, (1 - design.cases) / (1 - prevalence)
        )
    rows = np.concatenate([k + 2 * np.sort(np.argsort(priority[k::2])[: design.n // 2]) for k in range(2)])
    samples = {name: x[rows] for name, x in samples.items()}
    covariates = np.column_stack(
        [samples[name] for name in ("sex", "age", "ancestry", "environment") if name in samples]
    )
    shared_arguments = covariates, samples.get(design.sampled_on)
    if design.trait == "events":
        trait = make_time_to_event_trait(
            samples["entry"], samples["exit"], samples["event"], *shared_arguments
        )
    elif design.trait in ("level", "slope"):
        counts = rng.integers(1, np.where(samples["disease"], 4, 8))
        trait = make_longitudinal_trait(
            design.trait, *draw_visits(rng, samples["level"], samples["slope"], counts), *shared_arguments
        )
    else:
        trait = make_trait(design.trait, samples["y"], *shared_arguments, interaction=True)
    return create_trait_scanner(trait, prevalence=prevalence if design.sampled_on else None), samples


def _scan_calls(scanner, calls):
    """Firth's and the logistic estimates are left out. They take most of the time, and change no p-value."""
    scanner.analysis("1").logistic = None
    with mock.patch.object(VariantTester, "_mark_separated"):
        return scanner.scan(calls, np.full(len(calls), "1", object))


def _run_null_draw(design, seed):
    scanner, _ = draw_study(design, np.random.default_rng([4, seed]))
    columns = _scan_calls(
        scanner, Calls(nulls.draw_genotypes(design.n, 5, design.n, seed // 16)[0], design.n)
    )
    mac = columns["mac"]
    maf = np.minimum(columns["af"], 1 - columns["af"])
    bands = (mac > 0, mac <= 20, (mac > 20) & (mac <= 200), maf >= 0.05)
    failed = columns["status"] == Status.not_converged
    tallies = [
        [summarize_p_values(np.where(failed, 1, columns[name])[band]) for band in bands]
        for name in _list_p_columns(design)
    ]
    return np.array(tallies), failed.mean()


def _list_p_columns(design):
    return ("p", "p_joint") if design.trait in ("binary", "continuous") else ("p",)


def check(scale, mapper, labels=()):
    """As in calibration.py, only common variants are gated from below."""
    for label in labels or DESIGNS:
        design = DESIGNS[label]
        tasks = [partial(_run_null_draw, design, seed) for seed in range(max(round(design.draws * scale), 1))]
        tallies, failed = zip(*run_tasks(tasks, mapper))
        for name, totals in zip(_list_p_columns(design), sum(tallies)):
            for band, tally in zip(BANDS, totals):
                yield check_type_one_error(f"{label}: {name}, {band}", tally, (band == COMMON_BAND) / 3)
        yield Finding(
            f"{label}: not converged", "under 0.5%", f"{np.mean(failed):.3%}", np.mean(failed) < 0.005
        )


def draw_disease_variants(rng, samples, count, effect, frequency=0.3):
    """Return variants that each act on the disease alone, and on it in proportion to any environment too."""
    effect = effect * (1 + samples.get("environment", np.zeros(1)) / 2)
    g = np.arange(3)[:, None]
    sign = 2 * samples["disease"] - 1
    index = samples["index"] * np.sqrt(1 + effect**2 * 2 * frequency * (1 - frequency))
    probabilities = ndtr(sign * (index + effect * (g - 2 * frequency)))
    probabilities *= np.array([[(1 - frequency) ** 2], [2 * frequency * (1 - frequency)], [frequency**2]])
    edges = (probabilities / probabilities.sum(0)).cumsum(0)
    uniform = rng.random((count, len(sign)))
    return 1.0 * (uniform > edges[0]) + (uniform > edges[1])


def _run_disease_draw(design, seed):
    """Return the deviates of the variants on the trait, with the sampling allowed for and ignored."""
    scanner, samples = draw_study(design, rng := np.random.default_rng([5, seed]))
    calls = from_values(draw_disease_variants(rng, samples, 100, 0.25))
    trait = scanner.prepared.trait
    plain = create_trait_scanner(replace(trait, samples=replace(trait.samples, primary=None)))
    columns = [_scan_calls(item, calls) for item in (scanner, plain)]
    return [np.sign(item["beta"]) * log_p_to_z(np.log(item["p"])) for item in columns]


def check_disease_variants(scale, mapper):
    for label in ON_THE_DISEASE:
        tasks = [
            partial(_run_disease_draw, DESIGNS[label], seed) for seed in range(max(round(30 * scale), 2))
        ]
        z, ignored = np.hstack(run_tasks(tasks, mapper))
        rejection_rate = np.mean(np.abs(z) > -ndtri(0.005))
        measured = (
            f"mean z {z.mean():.2f} ({ignored.mean():.2f} if ignored); {rejection_rate / 0.01:.2f} α at 0.01"
        )
        measured += f"; largest |z| {np.abs(z).max():.1f}"
        passed = rejection_rate < 0.015 + 3.1 * np.sqrt(0.015 / len(z)) and np.abs(z).max() < -ndtri(2.5e-8)
        yield Finding(f"{label}, {len(z):,} variants of the disease", "1.5 α; no hit", measured, bool(passed))
