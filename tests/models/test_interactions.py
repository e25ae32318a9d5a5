"""Interactions of secondary traits, the main effect and joint test beside them, and gene by trait."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import svspark
from svspark.association.variants.mixture import Mixture
from svspark.genotypes.values import from_values
from svspark.models import heteroscedasticity
from svspark.study.design import build_spline_terms
from tests.reference import naive
from tests.reference.contract import assert_contract
from tests.reference.studies import PREVALENCE, make_study
from tests.reference.traits import create_trait_scanner, make_trait

STUDY = make_study(seed=7, n=700, variants=1, covariates=2)
E = STUDY.columns["environment"]
D = STUDY.columns["disease"]


@pytest.fixture(autouse=True)
def disable_heteroscedasticity(monkeypatch):
    monkeypatch.setattr(
        heteroscedasticity, "UNEVEN_VARIANCE_P", 0
    )  # the references' SD depends only on the environment


def draw_variant(y):
    """Draw genotypes whose frequency rises with the trait `y`, more steeply at high exposure."""
    log_odds_effect = 0.25 * (y - y.mean()) / y.std() * (0.5 + E / E.std())
    return np.random.default_rng(1).binomial(2, 1 / (1 + np.exp(0.8 - log_odds_effect))).astype(float)


def build_reference_model(name, g, y, with_product, is_homoscedastic=False):
    spline_basis = np.linalg.qr(np.column_stack([np.ones(len(E)), E, build_spline_terms(E)]))[0] * np.sqrt(
        len(E)
    )
    x = naive.build_design(g, STUDY.covariates)
    products = x * (E - E.mean())[:, None]
    x = np.column_stack([products[:, 0], x[:, 0], x[:, 1:], spline_basis[:, 1:], products[:, 2:]])[
        :, 1 - with_product :
    ]
    if name == "secondary interaction continuous":
        return naive.build_secondary_continuous_model(x, y, D, PREVALENCE, sd_design=spline_basis[:, 1:])
    if name == "secondary interaction binary":
        return naive.build_secondary_discrete_model(x, y, D, PREVALENCE)
    return (
        naive.build_normal_model(x, y, spline_basis[:, :0] if is_homoscedastic else spline_basis)
        if name == "interaction continuous"
        else naive.build_discrete_model(x, y)
    )


@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("sampling", ["", "secondary "])
def test_row_matches_naive_fits_with_and_without_the_interaction(sampling, kind, monkeypatch):
    monkeypatch.setattr(Mixture, "apply", lambda *_: None)  # the references are the joint models
    name = f"{sampling}interaction {kind}"
    arguments = STUDY.arguments(name)
    y = arguments["trait"].astype(float)
    g = draw_variant(y)
    result = svspark.fit(g, transform="none", **arguments)
    model = build_reference_model(name, g, y, True)
    row = result.iloc[0]
    best = naive.maximise_objective(model.loglik, model.gradient, model.start)
    se = np.sqrt(
        np.linalg.inv(
            model.compute_outcome_moments(best)[2]
            if model.uses_expected_information
            else model.compute_observed_information(best)
        ).diagonal()
    )
    assert row.p < 0.2
    assert [row.beta / se[0], row.beta_main / se[1]] == pytest.approx(best[:2] / se[:2], abs=0.02)
    assert row.se_main == pytest.approx(se[1], rel=0.01)
    if kind == "binary":
        assert_contract(
            result, pd.DataFrame([naive.fit_model(model, g)]).drop(columns="gamma1", errors="ignore")
        )
    else:  # the t test accounts for the few samples far from the mean environment
        assert se[0] * 0.8 < row.se < se[0] * 1.3
    marginal = naive.fit_model(build_reference_model(name, g, y, False), g)["p"]
    assert np.log10(row.p_marginal) == pytest.approx(np.log10(marginal), abs=0.03)
    joint = chi2.logsf(chi2.isf([row.p, marginal], 1).sum(), 2) / -np.log(10)
    assert [row.mlog10p_joint, -np.log10(row.p_joint)] == pytest.approx([joint] * 2, abs=0.03)


def test_the_weighted_columns_are_those_of_the_interaction():
    arguments = STUDY.arguments("secondary interaction continuous")
    g = np.random.default_rng(2).binomial(2, 0.4, len(E)).astype(float)
    y = arguments["trait"] + 0.3 * g  # a main effect, which the step must take into account
    row = svspark.fit(g, **arguments | {"trait": y}, transform="none").iloc[0]
    beta, se = naive.fit_ipw(
        build_reference_model("interaction continuous", g, y, True, is_homoscedastic=True), D, PREVALENCE
    )
    assert abs(row.beta_ipw - beta) < 0.002 * se and row.se_ipw == pytest.approx(se, rel=0.15)


def test_a_scan_without_an_interaction_leaves_its_columns_empty():
    row = svspark.fit(draw_variant(D), D).iloc[0]
    assert row[["beta_main", "se_main", "p_marginal", "p_joint", "mlog10p_joint"]].isna().all() and row.p > 0


def fit_gene_by_trait(kind, g, y, covariates, d, prevalence):
    scanner = create_trait_scanner(
        make_trait(kind, y, covariates, d), prevalence=prevalence, transform="none"
    )
    analysis = scanner.analysis("1")
    columns = analysis.with_gene_by_trait(from_values(np.atleast_2d(g)), scanner.groups("1"))
    return pd.DataFrame(columns).iloc[0], analysis.specification.scale


@pytest.mark.parametrize("kind", ["continuous", "binary", "ordinal"])
def test_gene_by_trait_fit_matches_the_naive_fit(kind):
    y = STUDY.columns[kind].astype(float)
    g = draw_variant(y)
    g[::25] = np.nan
    row, scale = fit_gene_by_trait(kind, g, y, STUDY.covariates, D, PREVALENCE)
    is_called = ~np.isnan(g)
    x = naive.build_design(g[is_called], STUDY.covariates[is_called])
    build_model = (
        naive.build_secondary_continuous_model
        if kind == "continuous"
        else naive.build_secondary_discrete_model
    )
    model = build_model(x, y[is_called], D[is_called], PREVALENCE, g=x[:, 0])
    best = naive.maximise_objective(model.loglik, model.gradient, model.start)
    se = np.sqrt(np.linalg.inv(model.compute_observed_information(best)).diagonal())[[0, -1]]
    assert np.array([row.beta_gxt, row.gamma3 / scale]) / se == pytest.approx(best[[0, -1]] / se, abs=0.01)
    assert [row.se_gxt, row.gamma3_se / scale] == pytest.approx(se, rel=0.005)
    assert np.log([row.p_gxt, row.p_gamma3]) == pytest.approx(
        chi2.logsf((best[[0, -1]] / se) ** 2, 1), abs=0.05
    )


def test_gene_by_trait_fit_removes_the_false_positive_from_that_term():
    rng = np.random.default_rng(3)
    n = 200_000
    g = rng.binomial(2, 0.3, n).astype(float)
    y = rng.standard_normal(n)
    d = 1.0 * ((0.3 + 0.2 * (g - 0.6)) * y + rng.standard_normal(n) > 2.15)
    is_sampled = (d == 1) | (rng.random(n) < d.mean())
    row, _ = fit_gene_by_trait(
        "continuous", g[is_sampled], y[is_sampled], np.zeros((is_sampled.sum(), 0)), d[is_sampled], d.mean()
    )
    assert (
        svspark.fit(g[is_sampled], y[is_sampled], primary=d[is_sampled], prevalence=d.mean()).p_sv[0] < 5e-8
    )
    assert row.p_gxt > 0.01 and row.p_gamma3 < 1e-8 and abs(row.gamma3 - 0.2) < 3 * row.gamma3_se


def test_gene_by_trait_is_empty_where_no_carrier_is_a_case():
    g = np.zeros(len(D))
    g[np.flatnonzero(D == 0)[:9]] = 1
    row, _ = fit_gene_by_trait("continuous", g, STUDY.columns["continuous"], STUDY.covariates, D, PREVALENCE)
    assert row.isna().all()
