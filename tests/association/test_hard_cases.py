"""Edge cases of variants and studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import svspark
from svspark import InputError
from tests.reference import naive
from tests.reference.contract import assert_contract, select_joint_fit
from tests.reference.studies import PREVALENCE, make_study

STUDY = make_study(seed=9, n=1000, variants=40, missing=0)
DISEASE = STUDY.columns["disease"]
Y = STUDY.columns["continuous"]


def make_genotypes(*carrier_indices):
    return np.isin(np.arange(1000), np.concatenate(carrier_indices)).astype(float)


@pytest.mark.parametrize("name", ["binary", "logit", "secondary continuous"])
@pytest.mark.parametrize("label", ["A", "Z"], ids=["reference level", "other level"])
def test_category_holding_only_cases_agrees_with_the_limit(name, label):
    """In the limit, the category's samples carry no information on the disease."""
    in_category = (DISEASE == 1) & (np.arange(1000) % 10 == 0)
    covariates = pd.DataFrame(STUDY.covariates).assign(country=np.where(in_category, label, "M"))
    arguments = STUDY.arguments(name) | {"transform": "none"}
    genotypes = STUDY.genotypes[::2]
    result = svspark.fit(genotypes, **arguments | {"covariates": covariates})
    if name == "secondary continuous":
        x = naive.build_design(genotypes[0], np.column_stack([STUDY.covariates, in_category]))
        assert_contract(
            result[:1],
            pd.DataFrame(
                [
                    naive.fit_model(
                        naive.build_secondary_continuous_model(x, Y, DISEASE, PREVALENCE), genotypes[0]
                    )
                ]
            ),
        )
        assert set(result.status) == {"ok"}
        return
    subset_arguments = {
        key: value[~in_category] if isinstance(value, np.ndarray) else value
        for key, value in arguments.items()
    }
    assert_contract(result, svspark.fit(genotypes[:, ~in_category], **subset_arguments))


@pytest.mark.parametrize("name", ["binary", "linear", "ordinal", "secondary continuous", "secondary binary"])
def test_a_variant_among_the_covariates_is_collinear(name):
    rare = make_genotypes(np.arange(0, 1000, 50))
    genotypes = np.array([STUDY.genotypes[0], 2 - STUDY.genotypes[0], rare, STUDY.genotypes[2]])
    covariates = np.column_stack([STUDY.covariates, STUDY.genotypes[0], rare])
    result = svspark.fit(genotypes, **STUDY.arguments(name) | {"covariates": covariates})
    assert list(result.status) == ["collinear"] * 3 + ["ok"] and result[["beta", "p"]][:3].isna().all(
        axis=None
    )


@pytest.mark.parametrize("kind", ["binary", "continuous", "secondary"])
def test_z_of_50_is_finite(kind):
    rng = np.random.default_rng(1)
    n = 100_000
    g = rng.binomial(2, 0.5, n)
    y = (0.283 if kind == "binary" else 0.2236) * (g - 1) + rng.standard_normal(n)
    extra = {"primary": rng.random(n) < 0.3, "prevalence": 0.1} if kind == "secondary" else {}
    row = svspark.fit(g, y > 0 if kind == "binary" else y, **extra).iloc[0]
    z = row.beta / row.se
    assert row.status == "ok" and row.p == 0 and z == pytest.approx(50, abs=3)
    assert row.mlog10p == pytest.approx(-stats.norm.logsf(z) / np.log(10), rel=0.02)


def test_missing_calls_in_one_ancestrys_cases_cause_no_false_positive():
    rng = np.random.default_rng(2)
    n = 40_000
    ancestry = rng.random(n) < 0.5
    d = rng.random(n) < 0.3
    g = rng.binomial(2, np.where(ancestry, 0.7, 0.1)).astype(float)
    is_missing = ancestry & d & (rng.random(n) < 0.5)
    imputed = svspark.fit(np.where(is_missing, g[~is_missing].mean(), g), d, ancestry)
    result = svspark.fit(np.where(is_missing, np.nan, g), d, ancestry)
    complete = svspark.fit(g[~is_missing], d[~is_missing], ancestry[~is_missing])
    assert imputed.p[0] < 1e-15 and result.p[0] > 0.01 and result.n[0] == n - is_missing.sum()
    assert abs(result.beta[0] - complete.beta[0]) < 0.001 * complete.se[0]


def test_status_precedence():
    rng = np.random.default_rng(3)
    common = rng.binomial(2, 0.3, 1000).astype(float)
    cases = np.flatnonzero(DISEASE == 1)
    controls = np.flatnonzero(DISEASE == 0)
    genotypes_by_status = {
        "monomorphic": np.where(np.arange(1000) < 500, np.nan, 0),
        "low_call_rate": np.where(np.arange(1000) < 101, np.nan, make_genotypes([500])),
        "low_mac": 2 - make_genotypes(cases[:4]),
        "low_maf": make_genotypes(cases[:3], controls[:2]),
        "low_info": 0.6 + 0.2 * (common - 0.6),
        "hwe": 2.0 * (common > 0),
        "separated": make_genotypes(cases[:6]),
        "ok": np.where(np.arange(1000) < 100, np.nan, common),
    }
    result = svspark.fit(
        np.array(list(genotypes_by_status.values())), DISEASE, min_maf=0.003, min_info=0.3, min_hwe=1e-10
    )
    assert list(result.status) == list(genotypes_by_status)
    assert list(result.p.notna()) == list(result.test.notna()) == [False] * 6 + [True] * 2
    assert (
        svspark.fit(np.array([np.full(1000, np.nan), np.ones(1000)]), DISEASE).status.tolist()
        == ["monomorphic"] * 2
    )


def test_published_gives_a_separated_variant_p_of_one():
    g = make_genotypes(np.flatnonzero(STUDY.columns["binary"] == 1)[:30])
    for extra in {}, {"primary": DISEASE, "prevalence": PREVALENCE}:
        default, published = (
            select_joint_fit(svspark.fit(g, STUDY.columns["binary"], method=m, **extra)).iloc[0]
            for m in ("calibrated", "published")
        )
        assert default.status == published.status == "separated" and default.p < 1e-10 and published.p == 1
        assert published.beta == pytest.approx(default.beta) and np.isnan(published.p_wald)


def test_separated_variants_have_an_interaction_p_of_one():
    controls = np.flatnonzero(DISEASE == 0)
    genotypes = np.array([make_genotypes(controls[k : 9 * k]) for k in range(1, 12)])
    result = svspark.fit(genotypes, **STUDY.arguments("interaction binary"))
    assert set(result.status) == {"separated"} and set(result.p) == {1}


def test_carriers_of_one_status_leave_gamma1_empty():
    cases = np.flatnonzero(DISEASE == 1)
    controls = np.flatnonzero(DISEASE == 0)
    genotypes = np.array(
        [make_genotypes(cases[:9]), make_genotypes(controls[:9]), make_genotypes(cases[:7], controls[:2])]
    )
    result = svspark.fit(genotypes, transform="none", **STUDY.arguments("secondary continuous"))
    assert list(result.status) == ["few_controls", "ok", "few_controls"]
    assert list(result.gamma1.notna()) == [False, False, True] and list(result.p_wald.notna()) == [
        False,
        True,
        False,
    ]
    for g, row in zip(genotypes, select_joint_fit(result).itertuples()):
        expected = naive.fit_model(
            naive.build_secondary_continuous_model(
                naive.build_design(g, STUDY.covariates), Y, DISEASE, PREVALENCE
            ),
            g,
        )
        assert abs(row.beta - expected["beta"]) < 0.02 * row.se and np.log(row.p) == pytest.approx(
            np.log(expected["p"]), abs=0.02
        )


def test_heavy_ties_use_the_empirical_residual_distribution():
    """Four of five carriers are among the 8% with a nonzero value. The t test's p is far too small."""
    rng = np.random.default_rng(4)
    y = np.where(np.arange(1000) < 80, rng.exponential(size=1000), 0)
    row = svspark.fit(make_genotypes([0, 1, 2, 3, 500]), y).iloc[0]
    scores = stats.norm.ppf(stats.rankdata(y) / 1001)
    simulated_sums = scores[rng.integers(0, 1000, (3_000_000, 5))].sum(1)
    truth = 2 * np.mean(simulated_sums >= scores[[0, 1, 2, 3, 500]].sum())
    assert (
        row.test == "spa"
        and np.log(row.p) == pytest.approx(np.log(truth), abs=0.5)
        and row.p_wald < truth / 100
    )


SECONDARY = {"primary": DISEASE, "prevalence": 0.1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"primary": DISEASE}, "--primary needs --prevalence"),
        ({"prevalence": 0.1}, "--prevalence needs --primary"),
        (SECONDARY | {"prevalence": 6}, "6% is 0.06"),
        (
            SECONDARY | {"method": "published", "covariates": STUDY.covariates},
            "published is not supported with covariates",
        ),
        (SECONDARY | {"method": "published", "genotypes": np.linspace(0, 2, 1000)}, "needs hard calls"),
        (
            {"primary": Y[::-1], "tails": "0,0", "interaction": DISEASE},
            "--interaction.* --tails|--tails.* --interaction",
        ),
        (SECONDARY | {"trait": np.where(DISEASE, Y, np.nan)}, "only in the cases"),
        (SECONDARY | {"tails": "0,1"}, "--tails is not supported with --prevalence"),
        ({"primary": Y[::-1], "tails": "-1,1"}, "outside --tails"),
        ({"primary": Y[::-1], "tails": "1,-1"}, "in increasing order"),
        ({"primary": Y[::-1], "tails": "-99,-98"}, "only one of the --tails"),
        ({"primary": Y[::-1], "tails": "0,0", "trait": STUDY.columns["tied"]}, "at one value .* --tails"),
        ({"coding": "max3", "method": "published"}, "published is not supported with --coding max3"),
        (
            {"trait": STUDY.columns["ordinal"], "type": "ordinal", "method": "published"},
            "ordinal trait .* published",
        ),
        ({"covariates": 2 * Y + 1}, "predict trait perfectly"),
        ({"trait": Y > 0, "covariates": Y}, "predict trait perfectly|does not converge"),
        ({"covariates": np.random.default_rng(0).random((1000, 201))}, "the limit is 200"),
        ({"min_call_rate": 90}, "--min-call-rate must be a number from 0 to 1"),
        ({"trait": Y[:999]}, "999 rows"),
        ({"genotypes": 3 * STUDY.genotypes}, "from 0 to 2"),
    ],
)
def test_input_errors_name_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        svspark.fit(**{"genotypes": STUDY.genotypes, "trait": Y} | arguments)
