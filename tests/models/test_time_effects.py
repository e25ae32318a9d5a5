"""Baseline hazards that differ between groups, and curved trajectories with dropout."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import svspark
from svspark.models.families.hazards import fit_cox_null
from svspark.models.family import specify
from svspark.models.partial_likelihood import RiskSets, TimeEffects
from svspark.models.specification import build_design_matrix
from svspark.options.association import ModelOptions
from tests.reference.outcomes import apply_dropout, draw_follow_up, draw_group_follow_up, run_r_script
from tests.reference.traits import make_longitudinal_trait, make_time_to_event_trait


def test_time_effects_equal_coxph_on_split_episodes(tmp_path):
    """The data have ties, delayed entry and weights, and the fit uses a subset of the samples."""
    rng, sample_count = np.random.default_rng(0), 400
    covariate, genotype = rng.normal(size=sample_count), rng.binomial(2, 0.3, sample_count)
    entry, exit_, event = draw_follow_up(rng, 0.5 * genotype, 0.7, entry=True, steps=8)
    weights, samples = rng.uniform(0.5, 2, sample_count), np.arange(30, sample_count)
    effects = TimeEffects(np.array([5.0, 8, 11]), np.array([[0.8], [0.1], [-0.5], [0.4]]), covariate[None])
    risk_sets = RiskSets(np.array([entry, exit_]), event, weights).with_time_effects(effects).take(samples)
    fit = risk_sets.maximise(genotype[None, samples].astype(float), np.zeros(1))
    columns = {"IID": np.arange(sample_count), "entry": entry, "exit": exit_, "event": event}
    table = pd.DataFrame(columns | {"x": covariate, "w": weights}).iloc[samples]
    body = """s <- survSplit(Surv(entry, exit, event) ~ ., d, cut = c(5, 8, 11), episode = "k")
        s$o <- c(0.8, 0.1, -0.5, 0.4)[s$k] * s$x
        fit <- coxph(Surv(entry, exit, event) ~ g + offset(o), s, weights = w, robust = FALSE)
        c(coef(fit), vcov(fit))"""
    expected = run_r_script("survival", tmp_path, table, genotype[None], body)[0]
    assert [fit.params[0, 0], 1 / fit.quadratic.information[0, 0, 0]] == pytest.approx(expected, rel=1e-3)


def build_hazard_cases(shape, sample_count=6000):
    """Return cases whose covariates are a risk factor, a group's indicator and noise, and that indicator."""
    rng = np.random.default_rng(1)
    in_group, (age, noise) = rng.random(sample_count) < 0.15, rng.normal(size=(2, sample_count))
    times = draw_group_follow_up(rng, 0.4 * age, in_group, shape)
    return make_time_to_event_trait(
        *times, np.column_stack([age, in_group, noise])
    ).complete_cases(), in_group


@pytest.mark.parametrize("shape", ["weibull", "cure"])
def test_residuals_have_the_models_variance_in_each_group(shape):
    cases, in_group = build_hazard_cases(shape)
    null = fit_cox_null(cases, build_design_matrix(cases), np.ones(len(in_group)))
    hazard = np.exp(null.linear_predictor + null.log_baseline)
    ratios = [((cases.values - hazard) ** 2 @ group) / (hazard @ group) for group in (in_group, ~in_group)]
    assert cases.null_fit_cache["time-varying covariates"][0] == "x1" and ratios == pytest.approx(
        [1, 1], abs=0.08
    )


def test_proportional_hazards_get_no_time_effects():
    cases, _ = build_hazard_cases("proportional")
    specify(cases, ModelOptions())
    assert cases.null_fit_cache["time-varying covariates"] == []


@pytest.mark.parametrize("is_secondary", [False, True])
def test_variants_private_to_a_group_are_calibrated(is_secondary):
    cases, in_group = build_hazard_cases("weibull", 3000)
    rng, covariates = np.random.default_rng(2), cases.covariates
    options = {"primary": rng.random(3000) < 0.3, "prevalence": 0.1} if is_secondary else {}
    genotypes = rng.binomial(2, np.repeat([0.3, 0.02], 750)[:, None] * in_group)
    rows = svspark.fit(genotypes, cases.follow_up[1], covariates, event=cases.values, **options)
    assert (rows.p < 0.05).to_numpy().reshape(2, -1).mean(1) == pytest.approx([0.05, 0.05], abs=0.025)


def build_trajectories(mean_function, sample_count=6000):
    """Return times, values, sex, and 300 variants that act on the level alone, each with a z of about 8."""
    rng = np.random.default_rng(3)
    time = rng.uniform(0.5, 1.5, (sample_count, 6)).cumsum(1)
    time -= time[:, :1]
    (level, slope), sex = rng.normal(size=(2, sample_count, 1)), rng.integers(0, 2, (sample_count, 1))
    values = level + 0.1 * slope * time + mean_function(time, sex) + 0.5 * rng.normal(size=time.shape)
    genotypes = rng.binomial(2, expit(0.2 * level.T - 0.8), (300, sample_count))
    return *apply_dropout(rng, time, values), sex, genotypes


CURVES = {
    "late decline": lambda time, sex: -0.5 * (time - 2.5).clip(0),
    "practice effect": lambda time, sex: 0.6 * (time > 0),
    "curved in one sex": lambda time, sex: -0.12 * sex * time**2,
}


@pytest.mark.parametrize("curve", CURVES)
def test_level_variants_get_no_slope(curve):
    time, values, sex, genotypes = build_trajectories(CURVES[curve])
    rows = svspark.fit(genotypes, values, sex, time=time)
    z = (rows.beta / rows.se).groupby(rows.trait).mean()
    assert z["trait_level"] > 6 and abs(z["trait_slope"]) < 0.35


@pytest.mark.parametrize("kind", ["hazards", "visits"])
def test_a_stored_null_fit_cache_restores_the_model(kind):
    """A worker receives only the cache's lists, as JSON."""
    if kind == "hazards":
        cases, _ = build_hazard_cases("cure")
    else:
        time, values, sex, _ = build_trajectories(CURVES["curved in one sex"], 2000)
        cases = make_longitudinal_trait("slope", time, values, sex).complete_cases()
    expected = specify(cases, ModelOptions()).outcome
    stored = json.dumps(
        {key: value for key, value in cases.null_fit_cache.items() if isinstance(value, list)}
    )
    np.testing.assert_array_equal(
        specify(replace(cases, null_fit_cache=json.loads(stored)), ModelOptions()).outcome, expected
    )
