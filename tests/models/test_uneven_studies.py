"""Studies that violate the basic models: unequal variance or dosage quality, rare exposures, skewed T."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import svspark
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.values import from_values
from svspark.inference.likelihood import Likelihood
from svspark.inference.solvers.newton import Quadratic
from svspark.models.case_control import CaseControl
from svspark.results.columns import Test as Kind
from tests.reference import naive
from tests.reference.contract import assert_contract, full_fit, select_estimated_rows
from tests.reference.studies import PREVALENCE, make_study
from tests.reference.traits import create_trait_scanner, make_trait
from tests.verification import nulls

N = 2000
STUDY = make_study(seed=30, n=N, variants=60, missing=0)
X = STUDY.covariates
DISEASE = STUDY.columns["disease"]
NOISE = np.random.default_rng(30).standard_normal(N)
HETEROSCEDASTIC = X @ [0.3, 0.3, 0.3] + np.exp(0.5 * X[:, 1]) * NOISE
GRADES = 1.0 * np.searchsorted([-0.7, 0.2, 1.1], HETEROSCEDASTIC)


def fit_sample_sds(kind, y, primary=None, **options):
    log_sd = (
        create_trait_scanner(make_trait(kind, y, X, primary), **options).analysis("").specification.log_sd
    )
    return None if log_sd is None else np.exp(log_sd)


@pytest.mark.parametrize(("kind", "y"), [("continuous", HETEROSCEDASTIC), ("ordinal", GRADES)])
def test_heteroscedasticity_is_detected_only_where_present(kind, y):
    assert np.polyfit(X[:, 1], np.log(fit_sample_sds(kind, y)), 1)[0] == pytest.approx(0.5, abs=0.12)
    assert fit_sample_sds(kind, 1.0 * STUDY.columns[kind]) is None


def test_heavy_tails_are_not_detected_as_heteroscedasticity():
    draws = np.random.default_rng(1).standard_t(4, (20, N))
    assert sum(fit_sample_sds("continuous", y, transform="none") is not None for y in draws) <= 1


def test_heteroscedastic_continuous_trait_matches_weighted_least_squares():
    weights = fit_sample_sds("continuous", HETEROSCEDASTIC, transform="none") ** -2
    for g, row in zip(
        STUDY.genotypes[:8:2],
        svspark.fit(STUDY.genotypes[:8:2], HETEROSCEDASTIC, X, transform="none").itertuples(),
    ):
        fit = sm.WLS(HETEROSCEDASTIC, naive.build_design(g, X), weights).fit()
        assert (row.beta, row.se) == pytest.approx((fit.params[0], fit.bse[0]), abs=1e-4 * row.se)
        assert np.log(row.p) == pytest.approx(np.log(fit.pvalues[0]), abs=1e-3)


def test_heteroscedastic_ordinal_trait_has_its_cuts_and_mean_scaled():
    sd = fit_sample_sds("ordinal", GRADES)
    genotypes = STUDY.genotypes[:6:2]
    reference_rows = []
    for g in genotypes:
        x = naive.build_design(g, X)
        model = naive.build_discrete_model(naive.build_design(g, X), GRADES)
        model.likelihood = lambda b, outcome, x=x: naive.select_by_level(
            naive.compute_level_probabilities(lambda u: naive.ndtr(u / sd), x @ b[:5], b[5:]), outcome[0]
        )
        reference_rows.append(naive.fit_model(model, g))
    assert_contract(svspark.fit(genotypes, GRADES, X, type="ordinal"), pd.DataFrame(reference_rows))


@pytest.mark.parametrize(
    "name",
    ["ordinal", "secondary continuous", "secondary ordinal", "tails continuous", "interaction continuous"],
)
def test_approximations_meet_the_contract_under_heteroscedasticity(name):
    arguments = STUDY.arguments(name) | {"trait": GRADES if "ordinal" in name else HETEROSCEDASTIC}
    genotypes = make_study(seed=30, n=N, variants=30, missing=0.02).genotypes
    assert_contract(
        *select_estimated_rows(svspark.fit(genotypes, **arguments), full_fit(genotypes, **arguments))
    )


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("covariates", [3, 20])
def test_called_sample_null_matches_the_exact_likelihood(dosages, covariates):
    study = make_study(seed=31, n=900, variants=9, covariates=covariates, gaps=0.3, dosages=dosages)
    trait = make_trait("ordinal", study.columns["ordinal"], study.covariates, study.columns["disease"])
    scanner = create_trait_scanner(trait, prevalence=PREVALENCE)
    block = from_values(study.genotypes)
    fitter = scanner.analysis("").tester.fitter
    samples = scanner.groups("").samples
    genotypes = CentredGenotypes.of(block, samples)
    non_genetic = fitter.layout.non_genetic
    called = fitter.null.select_samples(*genotypes.called())
    params = fitter.null.params.repeat(9, 0)
    called_null = fitter.expansion_point.compute_called_null(genotypes)
    expected_quadratic = called.compute_quadratic(params, include_known=True)

    def flatten_quadratic(quadratic):
        return np.r_[
            quadratic.value,
            quadratic.gradient[:, non_genetic].ravel(),
            quadratic.information[:, non_genetic][:, :, non_genetic].ravel(),
        ]

    assert flatten_quadratic(called_null.loglik) == pytest.approx(
        flatten_quadratic(expected_quadratic), abs=2e-3
    )
    informations = (
        Quadratic(expected_quadratic.value, expected_quadratic.gradient, x)
        for x in (called_null.expected, called.compute_expected_information(params))
    )
    assert flatten_quadratic(next(informations)) == pytest.approx(
        flatten_quadratic(next(informations)), abs=2e-3
    )


def test_variants_with_similar_missingness_get_an_additional_expansion_point():
    rng = np.random.default_rng(2)
    n = 12_000
    x = rng.standard_normal((n, 2))
    d = 1.0 * (rng.random(n) < 0.15)
    genotypes = rng.binomial(2, 0.3, (40, n)).astype(float)
    genotypes[rng.random((40, n)) < 0.4 * d] = np.nan
    scanner = create_trait_scanner(make_trait("binary", d, x))
    scanner.scan(from_values(genotypes), np.full(40, "1", object))
    assert len(scanner.analysis("").tester.fitter.expansion_point.additional_points) == 1
    assert_contract(svspark.fit(genotypes, d, x), full_fit(genotypes, trait=d, covariates=x))


@pytest.mark.parametrize("column", ["continuous", "binary"])
def test_every_row_has_the_weighted_estimate(column):
    study = make_study(seed=32, n=3000, variants=40, gaps=0.1)
    y = 1.0 * study.columns[column]
    d = study.columns["disease"]
    rows = svspark.fit(
        study.genotypes, y, study.covariates, primary=d, prevalence=PREVALENCE, transform="none"
    )
    assert list(rows.p_ipw.notna()) == list(rows.beta_ipw.notna()) == list(rows.p.notna())
    common = rows[(rows.mac > 600) & (rows.mlog10p < 1.5)][:4]
    assert len(common) == 4
    for row in common.itertuples():
        g = study.genotypes[row.Index]
        is_included = ~np.isnan(g)
        x = naive.build_design(g[is_included], study.covariates[is_included])
        trait_model = (
            naive.build_normal_model(x, y[is_included], x[:, :0])
            if column == "continuous"
            else naive.build_discrete_model(x, y[is_included])
        )
        beta, se = naive.fit_ipw(trait_model, d[is_included], PREVALENCE)
        # One step, with the null's residuals, differs from the full fit by terms in z / √(carriers).
        assert abs(row.beta_ipw - beta) < 0.15 * se and row.se_ipw == pytest.approx(se, rel=0.1)


@pytest.mark.parametrize(("case_info", "control_info"), [(0.95, 0.5), (0.5, 0.95), (0.7, 0.7)])
def test_dosages_imputed_unevenly_are_calibrated(case_info, control_info):
    rng = np.random.default_rng(3)
    d = 1.0 * (np.arange(3000) < 400)
    dosages = 0.6 + (rng.binomial(2, 0.3, (4000, 3000)) - 0.6) * np.sqrt(np.where(d, case_info, control_info))
    rows = svspark.fit(dosages, d)
    assert stats.chi2.isf(rows.p, 1).mean() == pytest.approx(1, abs=3 * np.sqrt(2 / 4000))
    assert (rows.beta / rows.se).var() == pytest.approx(1, abs=3 * np.sqrt(2 / 4000))


@pytest.mark.parametrize(("carriers", "affected"), [(6, 4), (20, 6), (200, 15)])
def test_the_tail_is_the_exact_doubled_mid_p(carriers, affected):
    g = np.zeros(20_000)
    distribution = stats.hypergeom(20_000, 200, carriers)
    g[:affected] = g[200 : 200 + carriers - affected] = 1
    exact = 2 * distribution.sf(affected) + distribution.pmf(affected)
    assert np.log(svspark.fit(g, np.arange(20_000) < 200).p[0]) == pytest.approx(np.log(exact), abs=0.2)


def test_ranking_the_residuals_keeps_beta_in_the_traits_sd():
    rng = np.random.default_rng(4)
    g = rng.binomial(2, 0.4, 30_000)
    x = rng.standard_normal(30_000)
    y = 0.2 * g + 0.9 * x + 0.4 * rng.standard_normal(30_000)
    row = svspark.fit(g, y, x).iloc[0]
    assert abs(row.beta - 0.2 / y.std()) < 3 * row.se


def test_interaction_with_a_rare_exposure_matches_a_t_test_of_the_exposed():
    rng = np.random.default_rng(5)
    exposed = np.arange(5000) < 12
    g = rng.binomial(2, 0.4, 5000)
    y = rng.standard_normal(5000)
    y[exposed] += 1.5 * g[exposed]
    exposed_fit = stats.linregress(g[exposed], y[exposed])
    row = svspark.fit(g, y, interaction=exposed, transform="none").iloc[0]
    assert np.log(row.p) == pytest.approx(np.log(exposed_fit.pvalue), abs=0.2) and row.se == pytest.approx(
        exposed_fit.stderr, rel=0.05
    )
    with pytest.raises(svspark.InputError, match="effective sample size of about 12,"):
        svspark.fit(g, y, rng.standard_normal((5000, 9)), interaction=exposed)


@pytest.mark.parametrize(
    "shape", [lambda t: -np.exp(-0.5 * t), lambda t: np.sinh(t)], ids=["left skew", "heavy tails"]
)
def test_non_normal_primary_trait_causes_no_false_positive(shape):
    rng = np.random.default_rng(6)
    g = rng.binomial(2, 0.3, (6, 60_000))
    y = rng.standard_normal(60_000)
    t = shape(0.3 * (g - 0.6).sum(0) + 0.6 * y + 0.6 * rng.standard_normal(60_000))
    low, high = np.quantile(t, [0.1, 0.9])
    is_included = (t < low) | (t > high)
    rows = svspark.fit(g[:, is_included], y[is_included], primary=t[is_included], tails=f"{low},{high}")
    assert (rows.gamma1 / rows.gamma1_se).min() > 15 and abs((rows.beta / rows.se).mean()) < 3 / np.sqrt(6)


def test_bands_that_do_not_match_the_sampling_are_rejected():
    rng = np.random.default_rng(7)
    t = np.r_[
        rng.normal(-3, 0.1, 900),
        rng.normal(-1.2, 0.05, 900),
        rng.normal(1.2, 0.05, 900),
        rng.normal(3, 0.1, 900),
    ]
    with pytest.raises(svspark.InputError, match="far from a normal trait's"):
        svspark.fit(rng.binomial(2, 0.3, 3600), rng.standard_normal(3600), primary=t, tails="-1,1")


def test_tied_trait_whose_variance_follows_its_mean_keeps_its_power():
    rng = np.random.default_rng(8)
    x = rng.standard_normal(6000)
    g = rng.binomial(2, 0.3, (30, 6000))
    y = np.maximum(0.7 * x + 0.07 * (g - 0.6).sum(0) + rng.standard_normal(6000) - 1, 0)
    rows = svspark.fit(g, y, x)
    assert rows.mlog10p.mean() == pytest.approx(-np.log10(rows.p_wald).mean(), rel=0.03)


def test_tied_secondary_trait_has_the_empirical_score_variance():
    design = nulls.Design("tied", 4000, sampling="case-control")
    rng = np.random.default_rng(5)
    scanner, _ = nulls.draw_null_study(design, rng, [np.zeros((1, 1000), np.uint8)] * 3)
    squares, _, expected = scanner.analysis("").null.sample_scores
    assert expected.sum() == pytest.approx(squares.sum(), rel=0.02)

    # The joint estimate is no more precise than IPW's, so not every difference may be taken as bias.
    y = scanner.analysis("").null.outcome[0]
    genotypes = rng.binomial(2, expit(-1 + 0.17 * (y > np.quantile(y, 0.8))), (300, 4000))
    rows = scanner.scan(from_values(1.0 * genotypes), np.full(300, "1", object))
    is_mostly_ipw = (rows["test"] == Kind.ipw)[rows["p_sv"] < 1e-3]
    assert len(is_mostly_ipw) >= 10 and is_mostly_ipw.mean() < 0.15


@pytest.mark.parametrize("column", ["continuous", "binary"])
@pytest.mark.parametrize("link", ["probit", "logit"])
def test_saturated_start_matches_newton_iterations_for_variants_without_a_case(column, link, monkeypatch):
    study = make_study(seed=33, n=3000, variants=1, cases=0.03)
    rng = np.random.default_rng(33)
    disease = study.columns["disease"]
    genotypes = 1.0 * rng.binomial(2, np.outer(np.geomspace(0.002, 0.03, 8), 1 - disease))
    genotypes[rng.random(genotypes.shape) < 0.01] = np.nan
    genotypes[::2] = 2 - genotypes[::2]
    arguments = {"trait": study.columns[column], "covariates": study.covariates, "primary": disease}
    result = svspark.fit(genotypes, prevalence=0.02, link=link, **arguments)
    monkeypatch.setattr(CaseControl, "is_saturated", Likelihood.is_saturated)
    assert_contract(result, full_fit(genotypes, prevalence=0.02, link=link, **arguments))


def test_standard_error_accounts_for_missing_calls_in_cases_of_a_balanced_study():
    rng = np.random.default_rng(4)
    d = 1.0 * (np.arange(400) < 200)
    x = rng.standard_normal((400, 2))
    genotypes = 1.0 * rng.binomial(2, 0.012, (300, 400))
    genotypes[rng.random(genotypes.shape) < 0.07 * d] = np.nan
    assert_contract(svspark.fit(genotypes, d, x), full_fit(genotypes, trait=d, covariates=x))


@pytest.mark.parametrize("model", ["binary", "logit", "secondary continuous"])
@pytest.mark.parametrize("absent", ["cases", "calls"])
def test_quantization_error_is_not_magnified_by_a_category_without_information(model, absent):
    study = make_study(3, 12_000, 30, fst=0.002)
    rng = np.random.default_rng(3)
    site = (rng.random(12_000) < 0.05) & ((study.columns["disease"] == 0) | (absent == "calls"))
    study.covariates[:, 2] = site
    if absent == "calls":
        study.genotypes[:, np.flatnonzero(site)[4:]] = np.nan
    result, full = (fit(study.genotypes, **study.arguments(model)) for fit in (svspark.fit, full_fit))
    assert_contract(*select_estimated_rows(result, full))
