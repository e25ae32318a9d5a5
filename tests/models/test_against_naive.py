"""Every model's scan against its naive reference implementation, within the accuracy contract."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import svspark
from svspark.models import heteroscedasticity, primary_scale
from svspark.study.design import build_spline_terms
from tests.reference import naive
from tests.reference.contract import assert_contract, select_joint_fit
from tests.reference.studies import MODELS, PREVALENCE, TAILS, make_study


@cache
def get_study():
    return make_study(seed=7, n=700, variants=150, missing=0.02)


def build_reference_model(name, g, is_included):
    column, options = MODELS[name]
    columns = {key: np.asarray(values[is_included], float) for key, values in get_study().columns.items()}
    x = naive.build_design(g, get_study().covariates[is_included])
    y = columns[column]
    link = options.get("link", "probit")
    if name.startswith("secondary"):
        build_model = (
            naive.build_secondary_continuous_model
            if column == "continuous"
            else naive.build_secondary_discrete_model
        )
        return build_model(x, y, columns["disease"], PREVALENCE, link)
    if name.startswith("tails"):
        return naive.build_extremes_model(x, y, columns["extreme"], [(-np.inf, TAILS[0]), (TAILS[1], np.inf)])
    if name.startswith("interaction"):
        environment = get_study().columns["environment"]
        spline_basis = np.column_stack(
            [np.ones(len(environment)), environment, build_spline_terms(environment)]
        )[is_included]
        spline_basis = np.linalg.qr(spline_basis)[0] * np.sqrt(len(spline_basis))
        products = x * (columns["environment"] - environment.mean())[:, None]
        x = np.column_stack([products[:, 0], x[:, 0], x[:, 2:], spline_basis, products[:, 2:]])
        return (
            naive.build_normal_model(x, y, spline_basis)
            if column == "continuous"
            else naive.build_discrete_model(x, y)
        )
    return naive.build_discrete_model(x, y, link)


def select_representative_rows(result):
    """Return the rows of the rarest and the most significant variant, one near p = 0.002, and the first."""
    ok = result[(result.status == "ok") & (result.gamma1.notna() | result.p_sv.isna())]
    return sorted({ok.mac.idxmin(), ok.p.idxmin(), (ok.mlog10p - 2.7).abs().idxmin(), ok.index[0]})


# These have other references.
EXCLUDED_MODELS = "linear", "tied", "secondary interaction", "hazards", "longitudinal"


@pytest.mark.parametrize(
    "name", [name for name in MODELS if not any(word in name for word in EXCLUDED_MODELS)]
)
def test_scan_meets_the_accuracy_contract(name, monkeypatch):
    monkeypatch.setattr(primary_scale, "_P_THRESHOLD", 0)  # the reference does not transform T
    result = svspark.fit(get_study().genotypes, transform="none", **get_study().arguments(name))
    rows = select_representative_rows(result)
    reference_rows = []
    for row in rows:
        g = get_study().genotypes[row]
        is_included = ~np.isnan(g)
        g = g[is_included]
        reference_rows.append(naive.fit_model(build_reference_model(name, g, is_included), g))
    if name == "interaction continuous":
        reference_rows = [
            naive.convert_to_t_tests(
                reference_row,
                get_study().columns["continuous"],
                get_study().columns["environment"],
                get_study().covariates,
            )
            for reference_row in reference_rows
        ]
    assert_contract(result.loc[rows], pd.DataFrame(reference_rows))


@pytest.mark.parametrize("name", ["tied", "secondary tied"])
def test_tied_traits_use_the_empirical_residual_distribution(name, monkeypatch):
    monkeypatch.setattr(
        heteroscedasticity, "UNEVEN_VARIANCE_P", 0
    )  # the reference has one distribution for all residuals
    small_study = make_study(seed=8, n=400, variants=150, missing=0)
    result = svspark.fit(small_study.genotypes, transform="none", **small_study.arguments(name))
    y = small_study.columns["tied"]
    d = small_study.columns["disease"] * (name != "tied")
    weights = np.where(d, PREVALENCE / max(d.sum(), 1), (1 - PREVALENCE) / (1 - d).sum())
    residuals = sm.WLS(y, sm.add_constant(small_study.covariates), weights).fit().resid
    for row in select_representative_rows(result[result.test == "spa"]):
        x = naive.build_design(small_study.genotypes[row], small_study.covariates)
        if name == "tied":
            model = replace(
                naive.build_normal_model(x, y, x[:, :0]), case_probability=lambda _: np.zeros(400)
            )
        else:
            model = naive.build_secondary_continuous_model(x, y, d, PREVALENCE)
        expected = -np.log10(naive.compute_tied_p(model, x, residuals, d))
        assert -np.log10(select_joint_fit(result).p[row]) == pytest.approx(
            expected, abs=0.02 + 0.001 * expected
        )


@pytest.mark.parametrize("name", ["binary", "logit", "ordinal", "secondary binary"])
def test_separated_variants_get_firths_estimate(name):
    arguments = get_study().arguments(name)
    g = np.zeros(700)
    g[np.flatnonzero(arguments["trait"] == 0)[:7]] = 1
    row = select_joint_fit(svspark.fit(g, **arguments)).iloc[0]
    beta, se = naive.fit_firth(build_reference_model(name, g, slice(None)))
    assert row.status == "separated" and np.isnan(row.p_wald) and 0 < row.p < 1
    assert abs(row.beta - beta) < 0.01 * se and row.se == pytest.approx(se, rel=0.005)


@pytest.mark.parametrize("coding", ["additive", "dominant"])
@pytest.mark.parametrize("column", ["continuous", "binary"])
def test_published_secondary_fit_is_the_retrospective_likelihood(column, coding):
    genotypes = get_study().genotypes[[2, 4]]
    y, d = (get_study().columns[name] for name in (column, "disease"))
    result = svspark.fit(genotypes, y, primary=d, prevalence=PREVALENCE, method="published", coding=coding)
    if column == "continuous":
        y = (y - y[d == 0].mean()) / y.std(ddof=1)
    coded = {"additive": (0, 1, 2), "dominant": (0, 1, 1)}[coding]
    reference_rows = []
    for g in genotypes:
        called = ~np.isnan(g)
        reference_rows.append(
            naive.fit_model(
                naive.build_retrospective_model(
                    g[called].astype(int), y[called], d[called], PREVALENCE, coded
                ),
                g,
            )
        )
    assert_contract(result, pd.DataFrame(reference_rows).assign(p=lambda table: table.p_wald))
    assert list(result.n) == list((~np.isnan(genotypes)).sum(1)) and set(result.test) == {"wald"}


@pytest.mark.parametrize("name", ["secondary continuous", "secondary binary", "secondary ordinal"])
def test_a_hit_has_the_full_weighted_fit(name):
    """The disease depends on the product of trait and genotype, which the model omits."""
    rng = np.random.default_rng(0)
    arguments = get_study().arguments(name)
    y = arguments["trait"].astype(float)
    d = arguments["primary"]
    g = rng.binomial(2, np.where(d == 1, 0.1 + 0.7 * (y > y[d == 1].mean()), 0.25)).astype(float)
    row = svspark.fit(g, transform="none", **arguments).iloc[0]
    x = naive.build_design(g, get_study().covariates)
    trait_model = (
        naive.build_normal_model(x, y, np.zeros((700, 0)))
        if name.endswith("continuous")
        else naive.build_discrete_model(x, y)
    )
    beta, se = naive.fit_ipw(trait_model, d, PREVALENCE)
    assert row.test == "ipw" and row.p > row.p_sv and row.p_sv < 1e-4
    assert abs(row.beta_ipw - beta) < 0.001 * se and row.se_ipw == pytest.approx(se, rel=0.001)


def test_two_band_model_removes_the_bias_of_ordinary_regression():
    """Percentiles 1 to 7 and 85 to 95, as in the 2017 paper. The variant acts on T strongly."""
    rng = np.random.default_rng(5)
    bands = [(-2.33, -1.48), (1.04, 1.64)]
    g = rng.binomial(2, 0.3, 20_000).astype(float)
    y = 0.1 * g + rng.standard_normal(len(g))
    t = 0.5 * (g - 0.6) + 0.5 * y + 0.8 * rng.standard_normal(len(g))
    is_included = ((t >= -2.33) & (t <= -1.48)) | ((t >= 1.04) & (t <= 1.64))
    g = g[is_included]
    y = y[is_included]
    t = t[is_included]
    result = svspark.fit(g, y, primary=t, tails="-2.33:-1.48,1.04:1.64", transform="none")
    assert_contract(
        result,
        pd.DataFrame(
            [
                naive.fit_model(
                    naive.build_extremes_model(naive.build_design(g, np.zeros((len(g), 0))), y, t, bands), g
                )
            ]
        ),
    )
    assert (
        abs(result.beta[0] - 0.1) < 3 * result.se[0] and abs(result.gamma1[0] - 0.5) < 3 * result.gamma1_se[0]
    )
    assert svspark.fit(g, y, transform="none").beta[0] > 0.1 + 6 * result.se[0]
