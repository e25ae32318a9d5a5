"""The scores of relatives, against dense algebra and the multivariate normal distribution."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse, stats

from svspark.inference.relatives.carriers import tail_factor
from svspark.inference.relatives.correlation import RelatedPairs
from svspark.inference.relatives.precision import precision_of
from svspark.inference.relatives.scores import PossibleScores
from svspark.pvalues import z_to_log_p
from tests.population_structure.cohorts import Cohort


def binary_scores(risk):
    risk = np.asarray(risk)
    return PossibleScores(np.column_stack([1 - risk, risk]), np.column_stack([-risk, 1 - risk]), 1 + 0 * risk)


def off_diagonal(matrix):
    return sparse.csr_array(np.float32(matrix - np.diag(np.diag(matrix))))


@pytest.mark.parametrize(("risks", "rho"), [((0.01, 0.01), 0.3), ((0.02, 0.4), 0.6), ((0.01, 0.01), 0.85)])
def test_the_covariance_of_two_binary_scores_is_the_bivariate_normal_s(risks, rho):
    pairs = RelatedPairs(off_diagonal(np.full((2, 2), 0.5)), binary_scores(risks).hermite())
    both = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(stats.norm.ppf(risks))
    assert pairs.covariance(np.full(4, rho))[0, 1] == pytest.approx(both - np.prod(risks), rel=0.01)


@pytest.mark.parametrize("risk", [0.5, 0.05])
def test_the_liabilities_correlation_is_recovered_from_binary_scores(risk):
    cohort = Cohort("three generations", 40_000)
    score = (cohort.noise(np.random.default_rng(0)).ravel() > stats.norm.isf(risk)) - risk
    possible, relatives = (
        binary_scores(np.full(cohort.n, risk)),
        cohort.relationship - sparse.eye_array(cohort.n),
    )
    variance = possible.moment(2)
    mean, sd = RelatedPairs(relatives, possible.hermite()).estimate(
        score, variance, possible.moment(3) / variance, 1.3
    )
    assert (np.abs(mean - [0.55, 0.3, 0.125, 0.0625]) < 3 * sd)[1:].all() and sd[1:].max() < 0.03


def test_the_precision_is_exact_in_a_sibship_and_positive_for_impossible_correlations():
    sibship = 0.7 * np.eye(9) + 0.3
    np.testing.assert_allclose(
        precision_of(off_diagonal(sibship)).toarray(), np.linalg.inv(sibship), atol=1e-5
    )
    impossible = np.triu(0.9 * (np.random.default_rng(0).random((60, 60)) < 0.4), 1)
    assert np.linalg.eigvalsh(precision_of(off_diagonal(impossible + impossible.T)).toarray()).min() > 0


def exact_mid_p(sizes, risk, rho, cases):
    """Twice the upper mid-p of the cases among carriers in families of these sizes."""
    factor, weights = np.polynomial.hermite_e.hermegauss(120)
    given = stats.norm.cdf((stats.norm.ppf(risk) + np.sqrt(rho) * factor) / np.sqrt(1 - rho))
    total = np.ones(1)
    for size in sizes:
        total = np.convolve(
            total, stats.binom.pmf(np.arange(size + 1)[:, None], size, given) @ weights / weights.sum()
        )
    return 2 * (total[cases + 1 :].sum() + total[cases] / 2)


@pytest.mark.parametrize(
    ("sizes", "cases"), [((4, 1, 1), 4), ((5, 4, 3, 1, 1), 6), ((2,) * 20, 8), ((6,), 6), ((2, 2, 2), 6)]
)
def test_the_family_tail_is_near_the_exact_one(sizes, cases):
    for risk, rho in product([0.01, 0.05], [0.6, 0.9] if max(sizes) == 2 else [0.15, 0.3]):  # twins, or not
        n, sd = sum(sizes), np.sqrt(sum(sizes) * risk * (1 - risk))
        correlation = off_diagonal(
            sparse.block_diag([sparse.coo_array(np.full((k, k), rho)) for k in sizes]).toarray()
        )
        z, rest = np.array([(cases - n * risk) / sd]), np.full((2, 1), 1e-3)
        factor = tail_factor(
            z, sparse.csr_array(np.full((1, n), 1 / sd)), rest, binary_scores([risk] * n), correlation
        )
        independent = stats.norm.isf(exact_mid_p(sizes, risk, 0, cases) / 2)
        ratio = np.exp(z_to_log_p(independent / np.sqrt(factor))) / exact_mid_p(sizes, risk, rho, cases)
        assert 1 / 1.5 < ratio[0] < 1.5, (risk, rho)
