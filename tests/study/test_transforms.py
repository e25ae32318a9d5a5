import numpy as np
import pytest
from scipy import stats

from svspark.models.case_control import compute_population_weights
from svspark.study import transforms
from svspark.study.design import Design

RNG = np.random.default_rng(0)
COVARIATES = np.column_stack([RNG.integers(40, 44, 500), RNG.integers(0, 2, 500)]).astype(float)
BASIS = Design.from_covariates(dict(zip("ab", COVARIATES.T)), 500).basis
CASES = 1.0 * (RNG.random(500) < 0.4)
ROUNDED = np.round(np.exp(RNG.standard_normal(500) / 3 + 0.2 * COVARIATES[:, 1]), 2)


def test_equal_weights_give_van_der_waerden_scores():
    scores = transforms.compute_normal_scores(ROUNDED, np.full(500, 1 / 500))
    assert scores == pytest.approx(stats.norm.ppf(stats.rankdata(ROUNDED) / 501))


def test_samples_alike_in_trait_and_covariates_stay_tied():
    scores = transforms.rank_residuals(ROUNDED, compute_population_weights(CASES, 0.05), BASIS, 1.0)
    assert len(np.unique(scores)) == len(np.unique(np.column_stack([ROUNDED, COVARIATES]), axis=0)) < 500


def test_weighted_ranks_are_population_quantiles():
    weights = compute_population_weights(CASES, 0.05)
    below = np.array([weights @ ((x > ROUNDED) + (x == ROUNDED) / 2) for x in ROUNDED])
    assert transforms.compute_normal_scores(ROUNDED, weights) == pytest.approx(
        stats.norm.ppf((500 * below + 0.5) / 501)
    )


def build_design(covariates):
    return Design.from_covariates(dict(zip("abc", covariates.T)), len(covariates))


def test_design_gives_coefficients_back_in_the_users_units():
    design = build_design(np.column_stack([COVARIATES, COVARIATES @ [1, 2]]))
    assert design.basis @ design.basis.T / 500 == pytest.approx(np.eye(3)) and design.dropped == ("c",)
    coefficients = design.basis @ (3 + COVARIATES @ [0.5, -2]) / 500
    assert design.to_covariate_coefficients(coefficients) == pytest.approx(
        {"(intercept)": 3, "a": 0.5, "b": -2}
    )


def test_skewed_noise_around_additive_covariates_ends_up_normal():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.integers(0, 2, 4000), rng.standard_normal(4000)])
    basis = build_design(x).basis
    weights = np.full(4000, 1 / 4000)
    transformed = transforms.rank_normal_given(x @ [2, 1] + np.exp(rng.standard_normal(4000)), basis)
    noise = transforms.compute_residuals(transformed, weights, basis)
    assert abs(stats.skew(noise)) < 0.03 and abs(stats.kurtosis(noise)) < 0.1
