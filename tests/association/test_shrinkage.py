"""A secondary trait's default estimate, between the joint model's and inverse-probability weighting's."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import chi2

import svspark
from tests.reference import naive
from tests.reference.outcomes import draw_visits
from tests.verification.disease_models import Design, draw_genotypes

# Unlike the designs of `make verify`, these have a common disease and fewer cases than controls.
SAMPLING = {"prevalence": 0.05, "case_count": 700, "control_count": 1300}


def draw_study(model, kind, variant_count, mac, disease_z, trait_z=0):
    design = Design(model, kind, **SAMPLING)
    rng = np.random.default_rng(1)
    rows = design.draw_samples(rng)
    frequencies = design.solve_frequencies(mac, disease_z, trait_z)[rows]
    return draw_genotypes(rng, frequencies, variant_count), design.get_arguments(rows)


def compute_mean_chi2(p):
    return chi2.isf(p, 1).mean()


def compute_influence(model, weights=1.0):
    """Return each sample's part in the estimate of parameter 0, at the fit without genetic effects."""
    weighted = naive.Model(
        lambda b, outcome: model.likelihood(b, outcome) ** weights, model.outcome, model.start
    )
    best = naive.maximise_objective(weighted.loglik, weighted.gradient, model.start)
    return np.linalg.inv(weighted.compute_observed_information(best))[0] @ weighted.compute_scores(
        best, model.outcome
    )


@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_weight_and_variance_follow_from_the_naive_influence_functions(kind):
    genotypes, arguments = draw_study("disease adds 1 SD", kind, 1, 1500, 9)
    row = svspark.fit(genotypes, transform="none", **arguments).iloc[0]

    # Each sample twice, with genotypes -1 and 1, gives the influence of a variant that has no effect at all.
    y, status, covariates = (np.repeat(arguments[name], 2, 0) for name in ("trait", "primary", "covariates"))
    signs = np.tile([-1.0, 1.0], len(y) // 2)
    x = naive.build_design(signs, covariates)
    prevalence = SAMPLING["prevalence"]
    weights = np.where(status, prevalence / status.sum(), (1 - prevalence) / (1 - status).sum()) * len(y)
    if kind == "continuous":
        joint = naive.build_secondary_continuous_model(x, y, status, prevalence)
        trait_model = naive.build_normal_model(x, y, x[:, :0])
    else:
        joint = naive.build_secondary_discrete_model(x, y, status, prevalence)
        trait_model = naive.build_discrete_model(x, y)
    sv = compute_influence(joint) * signs
    ipw = compute_influence(trait_model, weights) * signs
    sv, ipw = np.array([sv, ipw]) / np.linalg.norm(sv)
    residual = sm.OLS(status, sm.add_constant(covariates)).fit().resid
    disease_z = (
        sm.OLS(arguments["primary"], naive.build_design(genotypes[0], arguments["covariates"]))
        .fit()
        .tvalues[0]
    )
    squared_bias = (1.25 * (sv - ipw) @ residual / np.linalg.norm(residual)) ** 2 * (disease_z**2 - 1)
    weight = 1 / (1 + squared_bias / np.sum((sv - ipw) ** 2))
    variance = np.sum((weight * sv + (1 - weight) * ipw) ** 2) + weight**2 * squared_bias

    # The scan refines these by the variant's own fraction of cases, which is a little above the study's.
    assert 0.2 < weight < 0.8 and row.sv_weight == pytest.approx(weight, abs=0.06)
    assert row.se / row.se_sv == pytest.approx(np.sqrt(variance), rel=0.1)
    assert row.beta == pytest.approx(row.sv_weight * row.beta_sv + (1 - row.sv_weight) * row.beta_ipw)
    assert np.sqrt(chi2.isf(row.p, 1)) == pytest.approx(abs(row.beta / row.se), abs=0.1)


@pytest.mark.parametrize(("mac", "disease_z"), [(1200, 8), (60, 5)], ids=["common", "rare"])
@pytest.mark.parametrize("kind", ["continuous", "binary", "ordinal"])
def test_variants_of_a_disease_that_raises_the_trait_are_calibrated(kind, mac, disease_z):
    genotypes, arguments = draw_study("disease adds 2.5 SD", kind, 250, mac, disease_z)
    rows = svspark.fit(genotypes, **arguments)
    assert compute_mean_chi2(rows.p) < 1.25 < compute_mean_chi2(rows.p_sv)


def test_a_weak_trait_keeps_the_joint_models_power():
    genotypes, arguments = draw_study("logistic, weak", "continuous", 200, 1200, 0.5, trait_z=4)
    rows = svspark.fit(genotypes, **arguments)
    assert compute_mean_chi2(rows.p) == pytest.approx(compute_mean_chi2(rows.p_sv), rel=0.02)
    assert compute_mean_chi2(rows.p) > 1.3 * compute_mean_chi2(rows.p_ipw)


@pytest.mark.parametrize("model", ["tied", "longitudinal", "interaction"])
def test_every_secondary_model_allows_for_its_bias(model):
    """The disease is so rare that its variants have no effect on the trait in the population."""
    rng = np.random.default_rng(2)
    status = np.arange(3000) % 2
    y = 1.5 * status + rng.standard_normal(3000)
    environment = rng.standard_normal(3000)
    log_odds_ratio = 0.5 * environment if model == "interaction" else 0.5
    genotypes = draw_genotypes(rng, expit(-1 + log_odds_ratio * status), 150)
    arguments = {
        "tied": {"trait": np.maximum(y, 0), "type": "continuous"},
        "interaction": {"trait": y, "interaction": environment},
        "longitudinal": dict(
            zip(("time", "trait"), draw_visits(rng, y, 0.1 * environment, np.full(3000, 4)))
        ),
    }[model]
    rows = svspark.fit(genotypes, primary=status, prevalence=0.002, **arguments)
    rows = rows[~rows.trait.str.endswith("_slope")]
    assert compute_mean_chi2(rows.p_sv) > 2 and compute_mean_chi2(rows.p) < 1.3


def test_a_gene_by_trait_term_without_a_marginal_effect_on_the_disease_is_no_hit():
    rng = np.random.default_rng(3)
    status = np.arange(6000) % 2
    y = 0.3 * status + rng.standard_normal(6000)
    genotypes = draw_genotypes(rng, expit(-1 + 0.35 * status * (y - 0.3)), 40)
    rows = svspark.fit(genotypes, y, primary=status, prevalence=0.002)
    assert (rows.p_sv < 5e-8).all() and (rows.p > 1e-4).all()


def test_models_without_ipw_report_the_joint_fit():
    genotypes, arguments = draw_study("logistic, strong", "continuous", 3, 1200, 6)
    rows = svspark.fit(genotypes, method="published", **arguments | {"covariates": None})
    assert (rows.beta == rows.beta_sv).all() and (rows.se == rows.se_sv).all() and rows.sv_weight.isna().all()
