import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtr

from svspark import InputError
from svspark.options.simulation import CohortOptions
from svspark.parsing import parse_options
from svspark.simulation.cohort import SimulatedCohort
from svspark.simulation.population import Population, Regression


@pytest.mark.parametrize("truth", ["probit", "logit"])
@pytest.mark.parametrize("coding", ["additive", "dominant", "recessive"])
def test_rejection_sampling_matches_a_simulated_population(truth, coding):
    frequencies = np.array([[0.2], [0.5]])
    rng = np.random.default_rng(0)
    count = 600_000
    model = Population(
        frequencies, Regression(0, np.array([0.5]), 0.3, 0.4, 0.2), Regression(1, np.array([0.3]), age=0.2),
        Regression(-1, np.array([0.4])), continuous_effect=0.3, binary_effect=-0.5, truth=truth,
        coding=coding,
    ).with_prevalence(0.05)  # fmt: skip
    cdf = {"probit": ndtr, "logit": expit}[truth]
    ancestry, sex = rng.integers(0, 2, (2, count))
    age = rng.standard_normal(count)
    genotypes = rng.binomial(2, frequencies[ancestry, 0])
    coded = {"additive": genotypes, "dominant": genotypes > 0, "recessive": genotypes > 1}[coding]
    continuous = 1 + 0.3 * coded + 0.2 * age + rng.standard_normal(count)
    binary = rng.random(count) < cdf(-1 + 0.4 * coded)
    predictor = model.disease.intercept + 0.5 * coded + 0.3 * sex + 0.4 * age + 0.2 * ancestry
    disease = rng.random(count) < cdf(predictor + 0.3 * continuous - 0.5 * binary)
    assert disease.mean() == pytest.approx(0.05, abs=0.0012)
    for is_case in True, False:
        samples = model.draw_samples(rng, 30_000, is_case)
        for actual, expected in (
            (samples.genotypes[:, 0], genotypes),
            (samples.ancestry, ancestry),
            (samples.sex, sex),
            (samples.age, age),
            (samples.continuous, continuous),
            (samples.binary, binary),
            (samples.genotypes[:, 0] * samples.continuous, genotypes * continuous),
        ):
            assert stats.ttest_ind(1.0 * actual, 1.0 * expected[disease == is_case]).pvalue > 1e-4


def test_a_very_rare_disease_has_the_specified_odds_ratio():
    model = Population(np.array([[0.3]]), Regression(variants=np.log([2.0])), truth="logit")
    model = model.with_prevalence(1e-8)
    assert model.disease.intercept == pytest.approx(np.log(1e-8 / 1.3**2), abs=0.005)
    cases = model.draw_samples(np.random.default_rng(0), 50_000, True)
    assert cases.genotypes.mean() / 2 == pytest.approx(0.6 / 1.3, abs=0.006)


def test_cohort_has_the_requested_ld_fst_and_missing_rate():
    options = CohortOptions(samples=4000, variants=605, ld=0.8, fst=0.05, missing=0.03, case_fraction=0.25)
    cohort = SimulatedCohort(options)
    values = cohort.draw_block(0, 605).genotypes.values()
    phenotypes = cohort.build_phenotype_table()
    assert values.shape == (605, 4000) and phenotypes.disease.sum() == 1000
    assert np.isnan(values).mean() == pytest.approx(0.03, abs=0.001)
    assert np.array_equal(
        values, SimulatedCohort(options).draw_block(0, 605).genotypes.values(), equal_nan=True
    )

    first_ancestry = values[:600, phenotypes.PC1 < -1]
    correlations = np.corrcoef(np.nan_to_num(first_ancestry - np.nanmean(first_ancestry, 1, keepdims=True)))
    assert np.nanmean(correlations[5::10, 6::10].diagonal()) == pytest.approx(0.8 * 0.97, abs=0.02)
    assert abs(np.nanmean(correlations[9:-1:10, 10::10].diagonal())) < 0.02
    frequencies = np.array([np.nanmean(values[:, cohort.individuals.ancestry == k], 1) / 2 for k in range(3)])
    fst = frequencies.var(0, ddof=1).sum() / (frequencies.mean(0) * (1 - frequencies.mean(0))).sum()
    assert fst == pytest.approx(0.05, rel=0.35)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"samples": 10**9}, "--samples"), ({"variants": 30}, "--causal"), ({"prevalence": 6}, "--prevalence")],
)
def test_invalid_cohort_options_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        SimulatedCohort(parse_options(CohortOptions, {"samples": 100, "variants": 100} | overrides))
