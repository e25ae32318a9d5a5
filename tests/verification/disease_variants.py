"""Variants that act on the disease alone must not be secondary-trait hits, though the model is wrong."""

from functools import partial
from itertools import product

import numpy as np
from scipy.special import expit

import svspark
from svspark.association.sets.rare_variants import RareVariants
from svspark.association.sets.tester import SetTester
from svspark.genotypes.matrices import Calls
from svspark.simulation.population import Individuals, Population, Regression
from tests.reference.traits import create_trait_scanner, make_trait
from tests.verification.calibration import MAX_ERROR_RATIO, check_type_one_error, summarize_p_values
from tests.verification.findings import Finding, run_tasks

PREVALENCE, GENOME_WIDE, EXOME_WIDE = 0.01, 5e-8, 2.5e-6


def _sample(seed, n, trait, frequencies, log_odds):
    """Logistic truth, which the probit model gets wrong, and a trait that raises the odds strongly."""
    rng, continuous = np.random.default_rng(seed), trait == "continuous"
    population = Population(
        frequencies[None],
        Regression(variants=log_odds),
        binary=Regression(-0.85),
        continuous_effect=np.log(2) * continuous,
        binary_effect=np.log(4) * (not continuous),
        truth="logit",
    ).with_prevalence(PREVALENCE)
    people = Individuals.concatenate([population.draw_samples(rng, n // 2, cases) for cases in (True, False)])
    return people.genotypes.T, getattr(people, trait), people.disease


def count_hits(seed, n, trait):
    """Among five variants: the hits of naive regression, of the joint model and of the default."""
    rng = np.random.default_rng([0, seed])
    genotypes, y, disease = _sample(
        seed, n, trait, rng.uniform(0.05, 0.5, 5), np.log(rng.uniform(1.3, 2.5, 5))
    )
    joint = svspark.fit(genotypes, y, primary=disease, prevalence=PREVALENCE)
    return np.sum(np.array([svspark.fit(genotypes, y).p, joint.p_sv, joint.p]) < GENOME_WIDE, axis=1)


def count_gene_hits(seed, n, trait):
    """For a gene of 40 rare risk variants: is it a hit naively, by the joint model's burden, by default?"""
    rng = np.random.default_rng([1, seed])
    frequencies = np.exp(rng.uniform(np.log(1 / n), np.log(3e-3), 40))
    genotypes, y, disease = _sample(seed, n, trait, frequencies, np.log(rng.uniform(3, 8, 40)))
    rows = []
    for primary, prevalence in (None, None), (disease, PREVALENCE):
        scanner = create_trait_scanner(make_trait(trait, y, np.zeros((n, 0)), primary), prevalence=prevalence)
        analysis, groups = scanner.analysis("1"), scanner.groups("1")
        variants = RareVariants.from_genotypes(analysis, groups, Calls.pack(genotypes), 0.05)
        rows += SetTester(analysis, groups, variants).test([np.arange(len(variants.rows))])
    smallest = min(rows[1][name] for name in ("p", "p_burden", "p_skat", "p_acatv"))
    return 1 * (np.array([rows[0]["p"], rows[1]["p_sv"], smallest]) < EXOME_WIDE)


def check(scale, mapper, n=200_000):
    for subject, counter, each in ("variants", count_hits, 5), ("genes", count_gene_hits, 1):
        for trait in "continuous", "binary":
            studies = max(int(20 * scale), 1)
            naive, joint, default = sum(
                run_tasks([partial(counter, seed, n, trait) for seed in range(studies)], mapper)
            )
            yield Finding(
                f"{trait} trait, {n:,} people, {studies * each} {subject}",
                "no hit by default",
                f"naive {naive}, joint {joint}, default {default}",
                bool(default == 0 and naive > studies * each / 2),
            )


def weighted_tally(seed, trait, gaps, n=3000, variants=3000):
    """Tally p_ipw, and sum z, where each variant acts weakly on a disease, and the trait strongly."""
    rng, codes, frequencies = np.random.default_rng([2, seed]), np.arange(3) - 0.5, np.array([9, 6, 1]) / 16
    x, y = rng.standard_normal((2, 200 * n))
    y = 0.3 * x + y if trait == "continuous" else 1.0 * (0.3 * x + y > 0.8)
    risks = expit(-4.5 + 0.3 * x + (1 if trait == "continuous" else 1.5) * y + 0.2 * codes[:, None])
    ill = rng.random(len(y)) < frequencies @ risks
    taken = np.r_[np.flatnonzero(ill)[: n // 2], np.flatnonzero(~ill)[: n // 2]]
    law = frequencies[:, None] * np.where(ill[taken], risks[:, taken], 1 - risks[:, taken])
    edges, uniform = (law / law.sum(0)).cumsum(0), rng.random((variants, n), np.float32)
    genotypes = 1.0 * (uniform > edges[0]) + (uniform > edges[1])
    genotypes[rng.random((variants, n), np.float32) < gaps * ill[taken]] = np.nan
    rows = svspark.fit(genotypes, y[taken], x[taken], primary=ill[taken], prevalence=float(ill.mean()))
    return np.array(
        [
            *summarize_p_values(rows.p_ipw.to_numpy()),
            *summarize_p_values(rows.p.to_numpy()),
            (rows.beta_ipw / rows.se_ipw).sum(),
        ]
    )


def check_weak(scale, mapper):
    for trait, gaps in product(("continuous", "binary"), (0, 0.15)):
        tasks = [partial(weighted_tally, seed, trait, gaps) for seed in range(max(int(20 * scale), 1))]
        totals, subject = sum(run_tasks(tasks, mapper)), f"{trait} trait, {gaps:.0%} of cases uncalled"
        yield check_type_one_error(f"{subject}: p_ipw", totals[:5], 1 / MAX_ERROR_RATIO, is_chi2=True)
        yield check_type_one_error(f"{subject}: p", totals[5:10])
        mean = totals[10] / totals[0]
        yield Finding(f"{subject}: mean z of beta_ipw", "within 0.1", f"{mean:.3f}", bool(abs(mean) < 0.1))
