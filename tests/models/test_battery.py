"""Properties of every likelihood. A new model is covered by adding it to MODELS."""

import numpy as np
import pytest

import svspark
from svspark.association.variants.tester import VariantTester
from svspark.inference.series.taylor import create_truncation
from tests.reference.contract import assert_contract, full_fit, select_estimated_rows
from tests.reference.studies import MODELS, make_study


@pytest.fixture(scope="module", params=MODELS)
def null(request):
    """The model's null fit on a small study, captured from a scan."""
    study = make_study(seed=1, n=300, variants=1)
    null_fits = []
    with pytest.MonkeyPatch.context() as patch:
        original = VariantTester.__init__
        patch.setattr(
            VariantTester,
            "__init__",
            lambda self, *args: null_fits.append(args[1].null) or original(self, *args),
        )
        svspark.fit(np.arange(300) % 3, **study.arguments(request.param))
    return null_fits[0]


def test_derivatives_match_finite_differences(null):
    rng = np.random.default_rng(0)
    params = null.params + rng.normal(0, 0.03, null.params.shape)
    direction = rng.standard_normal(null.params.shape)
    below, quadratic, above = (
        null.likelihood.compute_quadratic(params + h * direction, include_known=True)
        for h in (-1e-5, 0, 1e-5)
    )
    assert (above.value - below.value) / 2e-5 == pytest.approx(quadratic.gradient @ direction[0], rel=1e-5)
    assert (below.gradient - above.gradient)[0] / 2e-5 == pytest.approx(
        quadratic.information[0] @ direction[0], rel=1e-4, abs=1e-4
    )


def test_outcome_probabilities_sum_to_one_and_scores_are_centred(null):
    if not null.model.has_enumerable_outcomes:
        assert not null.expected.any()
        return
    predictor_count = len(null.model.linear_predictors)
    sample_slice, linear_predictors = next(
        null.likelihood.iter_linear_predictors(
            null.params, create_truncation((a,) for a in range(predictor_count))
        )
    )
    log_probabilities = null.model.compute_outcome_log_probabilities(
        linear_predictors, sample_slice.outcome_rows
    )
    assert np.allclose(
        sum(np.exp(log_probability.value) for log_probability in log_probabilities), 1, atol=1e-10
    )
    for a in range(predictor_count):
        assert np.allclose(
            sum(np.exp(log_probability.value) * log_probability[a,] for log_probability in log_probabilities),
            0,
            atol=1e-10,
        )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "settings",
    [
        {"n": 500, "variants": 100},
        {"n": 10_000, "variants": 14, "cases": 0.02, "fst": 0.01, "dosages": True},
        {"n": 12_000, "variants": 16, "cases": 0.4, "fst": 0.002},
        {"n": 1500, "variants": 90, "cases": 0.2, "gaps": 0.4},
    ],
    ids=["calls", "dosages", "quantized", "missing_calls"],
)
def test_approximations_meet_the_accuracy_contract(name, settings):
    study = make_study(seed=11, **settings)
    result, full = (fit(study.genotypes, **study.arguments(name)) for fit in (svspark.fit, full_fit))
    assert list(result.status) == list(full.status)
    assert_contract(*select_estimated_rows(result, full))


SMALL = {"n": 300, "cases": 0.5, "fst": 0.001}
MEDIUM = {"n": 1000, "cases": 0.4, "fst": 0.002}
UNDERESTIMATED_ERROR_CASES = {  # description: (model, seed, study settings, variant index)
    "odd and even terms of the shift cancel": ("binary", 107, SMALL | {"variants": 4000}, 1520),
    "terms of the shift cancel in a hit": ("binary", 107, MEDIUM | {"variants": 2500, "cases": 0.3}, 1172),
    "carriers have leverage": ("interaction binary", 220, MEDIUM | {"variants": 1000}, 299),
    "a short step is not the final step": ("interaction continuous", 216, SMALL | {"variants": 2000}, 242),
    "the disease effect skews the score": ("secondary binary logit", 222, SMALL | {"variants": 2000}, 688),
    "a level has no controls": ("secondary ordinal", 402, SMALL | {"variants": 2000}, 954),
    "the sampling ratio moves": (
        "secondary continuous",
        8,
        {"n": 20_000, "variants": 30, "cases": 0.2, "fst": 0.01, "gaps": 0.4},
        10,
    ),
    "few cases move the intercept": (
        "logit",
        12,
        {"n": 20_000, "variants": 700, "cases": 0.02, "fst": 0.005},
        485,
    ),
    "the score is skewed in a hit": ("secondary binary logit", 217, MEDIUM | {"variants": 1000}, 72),
}


@pytest.mark.parametrize("case", UNDERESTIMATED_ERROR_CASES)
def test_variants_whose_error_is_easily_underestimated(case):
    name, seed, settings, row = UNDERESTIMATED_ERROR_CASES[case]
    study = make_study(seed, **settings)
    assert_contract(*(fit(study.genotypes[row], **study.arguments(name)) for fit in (svspark.fit, full_fit)))


@pytest.mark.parametrize("name", ["binary", "linear", "ordinal", "secondary binary", "hazards"])
def test_quantization_meets_the_contract_where_features_take_few_values(name):
    study = make_study(12, 12_000, 20, fst=0.002)
    for covariates in None, study.covariates[:, 1:2]:
        arguments = study.arguments(name) | {"covariates": covariates}
        assert_contract(
            *select_estimated_rows(*(fit(study.genotypes, **arguments) for fit in (svspark.fit, full_fit)))
        )
