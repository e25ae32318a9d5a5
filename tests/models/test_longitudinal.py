"""Levels and slopes against R's lmer, and against the truth in a study that was sampled on a disease."""

import numpy as np
import pytest
from scipy.special import log_ndtr, ndtr, ndtri

import svspark
from svspark.genotypes.source import Samples
from svspark.genotypes.values import from_values
from svspark.options.inputs import StudyOptions
from svspark.study.assembly import Study
from tests.reference import naive
from tests.reference.outcomes import build_visit_table, draw_visits, run_r_script
from tests.reference.traits import create_trait_scanner

FREQUENCIES = np.array([0.3, 0.2, 0.01, 0.4, 0.02, 0.1])
ON_LEVEL = np.array([0.6, 0, 1, 0.1, 0, 0])
ON_SLOPE = np.array([0, 0.2, -0.3, 0.03, 0, 0])
DESIGNS = {
    "one to six visits": {"n": 1500, "max_visits": 6},
    "a small study": {"n": 200, "max_visits": 4},
    "slopes that do not vary": {"n": 600, "max_visits": 5, "slopes": 0},
}


def draw_cohort(seed, n, max_visits, slopes=0.2):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(n) < 0.4, rng.standard_normal(n)])
    u = rng.standard_normal((2, n))
    g = rng.binomial(2, FREQUENCIES[:, None] * (0.7 + 0.6 * x[:, 0])).astype(float)
    level = 5 + ON_LEVEL @ g + x @ [0.5, 0.3] + u[0]
    slope = ON_SLOPE @ g + x @ [0.1, -0.1] + slopes * (0.4 * u[0] + u[1]) - 0.3
    g[1::2][rng.random((len(g) // 2, n)) < 0.03] = np.nan
    return g, x, *draw_visits(rng, level, slope, rng.integers(1, max_visits + 1, n))


@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_are_those_of_lmer(design, tmp_path):
    g, x, time, y = draw_cohort(1, **DESIGNS[design])
    result = svspark.fit(g, y, x, time=time, transform="none", min_mac=1)
    body = """fit <- suppressMessages(lmer(y ~ (g + a + b) * t + (t | IID), d))
        coef(summary(fit))[c("g", "g:t"), 1:2]"""
    answers = run_r_script("lme4", tmp_path, build_visit_table(time, y, a=x[:, 0], b=x[:, 1]), g, body)
    beta = answers[:, :2].T.ravel()
    se = answers[:, 2:].T.ravel()
    assert list(result.trait.unique()) == ["trait_level", "trait_slope"] and set(result.status) == {"ok"}
    assert np.abs((result.beta - beta) / se).max() < 0.05
    assert list(result.se) == pytest.approx(se, rel=0.08)


def test_the_default_transform_keeps_a_normal_traits_estimates():
    g, x, time, y = draw_cohort(2, 3000, 5)
    ranked, plain = (svspark.fit(g, y, x, time=time, transform=item) for item in (None, "standardize"))
    assert np.abs((ranked.beta - plain.beta) / plain.se).max() < 0.3 and (plain.p < 1e-20).sum() >= 2


def test_visits_far_from_time_0_have_their_level_at_the_mean_time():
    g, x, time, y = draw_cohort(3, 500, 4)
    middle = np.round(np.nanmean(time))
    by_age, plain = (svspark.fit(g[:2], y, x, time=time + start, transform="none") for start in (60, 0))
    assert list(by_age.beta[2:]) == pytest.approx(list(plain.beta[2:]), abs=1e-4)
    assert list(by_age.beta[:2]) == pytest.approx(
        plain.beta[:2].values + middle * plain.beta[2:].values, abs=1e-3
    )


def test_a_covariate_that_changes_between_visits_is_lmers(tmp_path):
    g, x, time, y = draw_cohort(4, 800, 5)
    rng = np.random.default_rng(4)
    table = build_visit_table(time, y, a=x[:, 0], b=x[:, 1])
    table["drug"] = 1 * (rng.random(len(table)) < 0.2 + 0.1 * table.t)
    table["y"] -= 0.8 * table.drug
    table["first"] = table.groupby("IID").drug.transform("first")
    options = StudyOptions(
        table.sample(frac=1, random_state=0), trait=["y"], time="t", covariates=["a", "b", "drug"]
    )
    study = Study(options, Samples.from_ids(np.arange(800).astype(str)), "binary", {})
    rows = [
        create_trait_scanner(study.trait(name), transform="none").scan(
            from_values(g[:2]), np.full(2, "1", object)
        )
        for name in study.trait_names
    ]
    body = """fit <- lmer(y ~ (g + a + b + first) * t + drug + (t | IID), d)
        coef(summary(fit))[c("g", "g:t"), 1:2]"""
    answers = run_r_script("lme4", tmp_path, table, g[:2], body).T
    assert np.abs((np.array([item["beta"] for item in rows]) - answers[:2]) / answers[2:]).max() < 0.05


def draw_case_control_study(seed, n, on_disease):
    """Variant 0 acts on the level and slope, and the others on the disease alone. Cases have fewer visits."""
    rng = np.random.default_rng(seed)
    g = rng.binomial(2, 0.3, (1 + len(on_disease), 10 * n)).astype(float)
    u = rng.standard_normal((2, 10 * n))
    level = 0.2 * g[0] + u[0]
    slope = 0.05 * g[0] + 0.2 * u[1]
    liability = 0.6 * level + 2.5 * slope + on_disease @ g[1:] + rng.standard_normal(10 * n)
    d = 1 * (liability > np.quantile(liability, 0.95))
    is_sampled = (d == 1) | (rng.random(10 * n) < 1 / 19)
    time, y = draw_visits(
        rng, level[is_sampled], slope[is_sampled], rng.integers(1, np.where(d[is_sampled], 4, 7))
    )
    return g[:, is_sampled], y, time, d[is_sampled]


def test_a_secondary_trait_has_the_populations_effects_and_none_of_the_diseases():
    g, y, time, d = draw_case_control_study(5, 12_000, np.array([0.4, -0.4]))
    result = svspark.fit(g, y, time=time, primary=d, prevalence=0.05, transform="none")
    ignored = svspark.fit(g, y, time=time)
    assert np.abs((result.beta - [0.2, 0, 0, 0.05, 0, 0]) / result.se).max() < 3
    assert result.p[[0, 3]].max() < 5e-8 and ignored.p[[1, 2]].max() < 1e-3
    assert (result.se[result.test == "lrt"] < 0.95 * result.se_ipw[result.test == "lrt"]).all()


def test_a_secondary_fit_is_that_of_the_visits_joint_normal_likelihood():
    """The reference works on each person's whole covariance matrix, and frees every variance component."""
    g, y, time, d = draw_case_control_study(6, 600, np.zeros(0))
    g = g[0]
    seen = ~np.isnan(time)
    ratio = d.mean() / (1 - d.mean()) * 19
    z = np.stack([seen, np.nan_to_num(time)], 2)

    def loglik(b):
        root = np.array([[b[6], 0], [b[7], b[8]]])
        covariance = z @ root @ root.T @ z.mT + np.where(seen, b[9] ** 2, 1)[:, None] * np.eye(seen.shape[1])
        residual = np.nan_to_num(y) - (z @ (b[:2] * g[:, None] + b[2:4])[..., None])[..., 0]
        right_sides = np.stack([residual, z @ b[10:]], 2)
        eta = b[4] * g + b[5]
        (squares, shift), (_, explained) = (
            right_sides.mT @ np.linalg.solve(covariance, right_sides)
        ).transpose(1, 2, 0)
        disease = log_ndtr((2 * d - 1) * (eta + shift) / np.sqrt(1 - explained))
        density = -(squares + np.linalg.slogdet(covariance)[1]) / 2
        return np.sum(density + disease - np.log1p((ratio - 1) * ndtr(eta)))

    best = naive.maximise_objective(
        loglik, None, np.array([0, 0, 0, 0, 0, ndtri(0.05), 1, 0, 0.2, 0.7, 0.4, 0.05])
    )
    result = svspark.fit(g, y, time=time, primary=d, prevalence=0.05, transform="none")
    assert set(result.test) == {"lrt"} and np.abs((result.beta - best[:2]) / result.se).max() < 0.15
