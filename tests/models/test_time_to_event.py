"""Proportional hazards against R's coxph, and the tail against exact answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import svspark
from svspark.inference.series.taylor import Series, create_truncation
from svspark.models.families.hazards import Hazards
from svspark.pvalues import log_p_to_z
from tests.reference.outcomes import draw_follow_up, run_r_script

FREQUENCIES = np.array([0.3, 0.2, 0.01, 0.4, 0.004, 0.02, 0.1, 0.5, 0.25, 0.05])
EFFECTS = np.array([0.9, 0.15, 2.5, -0.4, 0, 0, 0, 0, 0.05, -0.2])
DESIGNS = {
    "rare events": {"n": 6000, "events": 0.03},
    "everyone has it": {"n": 1500, "events": 1},
    "heavy ties": {"n": 3000, "events": 0.7, "steps": 3},
    "delayed entry": {"n": 3000, "events": 0.4, "entry": True},
    "both, in a small study": {"n": 250, "events": 0.8, "entry": True, "steps": 8},
    "a large cohort": {"n": 12_000, "events": 0.5, "entry": True, "steps": 50},
}


def draw_cohort(seed, n, **design):
    """Two ancestries, of which one enters later. Some calls are missing, and more of them with an event."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(n) < 0.4, rng.standard_normal(n)])
    g = rng.binomial(2, FREQUENCIES[:, None] * (0.7 + 0.6 * x[:, 0])).astype(float)
    entry, exit_, event = draw_follow_up(rng, EFFECTS @ g + x @ [0.5, 0.7], **design)
    if design.get("entry"):
        entry, exit_ = (times + x[:, 0] * design.get("steps", 1) for times in (entry, exit_))
    g[1::2][rng.random((len(g) // 2, n)) < 0.02 + 0.07 * event] = np.nan
    columns = {"IID": np.arange(n), "entry": entry, "exit": exit_, "event": event, "a": x[:, 0], "b": x[:, 1]}
    return g, pd.DataFrame(columns)


def fit_table(g, table, **options):
    return svspark.fit(g, table.exit, table[["a", "b"]], event=table.event, entry=table.entry, **options)


@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_are_those_of_coxph(design, tmp_path):
    g, table = draw_cohort(1, **DESIGNS[design])
    result = fit_table(g, table).query("status == 'ok'")
    body = """fit <- coxph(Surv(entry, exit, event) ~ g + a + b, d)
        null <- update(fit, . ~ . - g, data = d[!is.na(d$g), ])
        wide <- max(1, sum(residuals(update(fit, . ~ . - g))^2) / sum(d$event))
        c(coef(fit)[1], sqrt(vcov(fit)[1, 1] * wide), sqrt(2 * (fit$loglik[2] - null$loglik[2]) / wide))"""
    beta, se, z = run_r_script("survival", tmp_path, table, g[result.index], body).T
    assert len(result) >= 7 and np.abs(beta / se).max() > 5
    assert np.abs((result.beta - beta) / se).max() < 0.05
    assert list(result.se) == pytest.approx(se, rel=0.03)
    assert list(log_p_to_z(np.log(result.p_lrt.clip(1e-300)))) == pytest.approx(z.clip(0, 37.07), abs=0.05)


def draw_case_control_study(primary, seed=2):
    """Return all of a disease's cases and as many controls, from a cohort in which 8% have the event."""
    g, table = draw_cohort(seed, 20_000, events=0.08 if primary == "event" else 0.4, entry=True, steps=20)
    rng = np.random.default_rng(seed)
    liability = table.event + np.nan_to_num(g[7]) + rng.standard_normal(len(table))
    table["disease"] = 1 * (liability > liability.quantile(0.92))
    case_fraction = table[primary].mean()
    is_sampled = (table[primary] == 1) | (rng.random(len(table)) < case_fraction / (1 - case_fraction))
    return (
        g[:, is_sampled],
        table[is_sampled].assign(IID=np.arange(is_sampled.sum())).reset_index(drop=True),
        case_fraction,
    )


@pytest.mark.parametrize("primary", ["event", "disease"])
def test_a_sampled_study_is_weighted_as_coxph_weights_it(primary, tmp_path):
    g, table, prevalence = draw_case_control_study(primary)
    result = fit_table(g, table, primary=table[primary], prevalence=prevalence)
    case_fraction = table[primary].mean()
    table["w"] = np.where(table[primary], prevalence / case_fraction, (1 - prevalence) / (1 - case_fraction))
    body = """fit <- coxph(Surv(entry, exit, event) ~ g + a + b, d, weights = w, robust = TRUE, id = IID)
        c(coef(fit)[1], sqrt(vcov(fit)[1, 1]))"""
    beta, se = run_r_script("survival", tmp_path, table, g, body).T
    assert set(result.status) == {"ok"} and np.abs((result.beta - beta) / se).max() < 0.05
    assert list(result.beta_ipw) == list(result.beta) and list(result.p_ipw) == list(result.p)
    common = FREQUENCIES >= 0.1  # a rare variant's robust standard error rests on a few residuals
    assert list(result.se[common]) == pytest.approx(se[common], rel=0.2)


@pytest.mark.parametrize("mean", [1e-9, 1e-3, 0.02, 0.7, 3.0, 12.0])
def test_the_cells_have_a_poisson_counts_moments(mean):
    """The highest are exact only on the grid of means, and these lie between its points."""
    cells = Hazards().compute_outcome_log_probabilities(
        [Series.variable(0, np.zeros(1), create_truncation([(0,)]))], (0, np.log([mean]))
    )
    probabilities, counts = np.array([(np.exp(cell.value), cell[0,] + mean) for cell in cells])[..., 0].T
    integers = np.arange(200.0)
    for power in range(9):
        assert probabilities @ counts**power == pytest.approx(
            poisson.pmf(integers, mean) @ integers**power, rel=1e-6 if power < 6 else 1e-4
        )


@pytest.mark.parametrize(("carriers", "events"), [(6, 2), (10, 4), (60, 5), (300, 14)])
def test_the_tail_is_the_poisson_mid_p(carriers, events):
    """1% have the event, and everyone else is censored after the last, so their hazard is known."""
    rng = np.random.default_rng(0)
    n = 20_000
    event = np.arange(n) < 200
    exit_ = np.where(event, rng.random(n), 1)
    g = np.zeros(n)
    g[200 - events : 200 - events + carriers] = 1
    times = np.sort(exit_[event])
    expected = sum(g @ (exit_ >= time) / (exit_ >= time).sum() for time in times)
    exact = 2 * (poisson.sf(events, expected) + poisson.pmf(events, expected) / 2)
    assert exact < 0.01 and -np.log10(exact) == pytest.approx(
        svspark.fit(g, exit_, event=event).mlog10p[0], abs=0.2
    )


def test_estimates_are_finite_if_no_carrier_or_every_carrier_has_the_event():
    _, table = draw_cohort(3, 2000, events=0.3)
    g = np.zeros((2, 2000))
    for row in range(2):
        g[row, np.flatnonzero(table.event == row)[:12]] = 1
    result = fit_table(g, table)
    assert list(result.status) == ["separated", "ok"] and -4 < result.beta[0] < 0 < result.beta[1] < 4
    assert list(result.af_cases > 0) == [False, True] and result.log_or.isna().all()
