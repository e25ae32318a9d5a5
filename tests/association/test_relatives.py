"""Scans of families and of admixed people. `make verify` has the long checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import svspark
from svspark.association.preparation import with_components
from svspark.population_structure.components import Components
from tests.population_structure.cohorts import PREVALENCE, Cohort
from tests.reference.traits import create_trait_scanner, make_trait

FAMILIES = Cohort("nuclear", 1600)


def kinship_of(cohort):
    pairs = sparse.triu(cohort.relationship, 1).tocoo()
    return pd.DataFrame({"ID1": pairs.row, "ID2": pairs.col, "Kinship": pairs.data / 2})


def mean_chi2(p):
    return stats.chi2.isf(p.dropna(), 1).mean()


@pytest.fixture(scope="module")
def common():
    return FAMILIES.codes(np.random.default_rng(0), np.full(4000, 0.3))


@pytest.mark.parametrize("model", ["binary", "ordinal", "continuous", "secondary", "interaction", "dominant"])
def test_common_variants_are_inflated_without_the_kinship_and_not_with_it(model, common):
    disease, y, age = FAMILIES.through_probands(np.random.default_rng(1), 0.5)
    trait, options = {
        "binary": (y > 0.5, {}),
        "ordinal": (np.digitize(y, [0, 1]), {"type": "ordinal"}),
        "secondary": (y, {"primary": disease, "prevalence": PREVALENCE}),
        "interaction": (y, {"interaction": np.arange(1600) // 8 % 2}),  # which a family shares
        "dominant": (y > 0.5, {"coding": "dominant"}),
    }.get(model, (y, {}))
    plain, corrected = (
        svspark.fit(common, trait, age, kinship=k, **options) for k in (None, kinship_of(FAMILIES))
    )
    assert mean_chi2(plain["p"]) > 1.3
    for p in corrected["p"], corrected["p_wald"], corrected["p_ipw" if model == "secondary" else "p_lrt"]:
        assert mean_chi2(p) == pytest.approx(1, abs=0.1)  # the standard error is 0.022
    assert ((corrected["beta"] / corrected["se"]) ** 2).mean() == pytest.approx(1, abs=0.1)


def test_a_continuous_trait_gets_a_mixed_model_s_estimates(common):
    y, covariates = FAMILIES.liability(np.random.default_rng(2))
    y += 0.1 * common[:10].sum(0)
    ours = svspark.fit(common[:200], y, covariates, kinship=kinship_of(FAMILIES), transform="none")
    whitening = np.kron(np.eye(200), np.linalg.inv(np.linalg.cholesky(FAMILIES.covariance)))
    rows = np.vstack([np.ones(1600), covariates.T, y, common[:200]]) @ whitening.T
    trait, *variants = rows[3:] - rows[3:] @ np.linalg.pinv(rows[:3]) @ rows[:3]
    information = np.sum(np.square(variants), 1)
    beta, se = variants @ trait / information, trait.std() / np.sqrt(information)
    assert np.corrcoef(ours["beta"], beta)[0, 1] > 0.99
    assert ours["beta"][:10].mean() == pytest.approx(beta[:10].mean(), rel=0.04)
    assert ours["se"].mean() == pytest.approx(se.mean(), rel=0.04)


def test_a_rare_variant_counts_for_less_in_one_family_than_in_many():
    y, _ = FAMILIES.liability(np.random.default_rng(3))
    case, genotypes = y > np.quantile(y, 0.97), np.zeros((2, 1600))
    case[2:8] = True
    genotypes[0, 2:8] = 1
    genotypes[1, np.flatnonzero(case)[10::7][:6]] = 1
    plain, corrected = (
        svspark.fit(genotypes, case, kinship=k)["mlog10p"] for k in (None, kinship_of(FAMILIES))
    )
    assert plain[0] == pytest.approx(plain[1]) and corrected[1] == pytest.approx(plain[1], rel=0.02)
    assert corrected[0] < plain[0] - 4


@pytest.mark.parametrize("is_binary", [True, False])
def test_entering_everyone_twice_changes_little(is_binary):
    rng = np.random.default_rng(4)
    genotypes, y = rng.binomial(2, np.repeat([0.3, 0.02], 100)[:, None], (200, 800)), rng.standard_normal(800)
    trait = y > 1 if is_binary else y
    once = svspark.fit(genotypes, trait)
    twice = svspark.fit(genotypes.repeat(2, 1), trait.repeat(2), kinship=kinship_of(Cohort("twins", 1600)))
    alike = (once["test"] == twice["test"]) | (
        once["af"] > 0.1
    )  # a skewed score's tail is normal below z = 2
    np.testing.assert_allclose(twice["mlog10p"][alike], once["mlog10p"][alike], rtol=0.12, atol=0.05)


def test_a_component_is_added_unless_the_covariates_hold_it():
    cohort, rng = Cohort("unrelated", 2000, 0.1), np.random.default_rng(5)
    y, covariates = cohort.liability(rng)
    estimate = stats.zscore(cohort.ancestry) + 0.03 * rng.standard_normal(2000)
    components = Components(np.float32([estimate, rng.standard_normal(2000)]), (0.05, 1e-4))

    def needed(covariates):
        trait = make_trait("continuous", y, covariates)
        prepared = create_trait_scanner(
            replace(trait, samples=replace(trait.samples, components=components))
        ).prepared
        return with_components(prepared).trait.n_components or 0

    assert (needed(covariates), needed(np.column_stack([covariates, cohort.ancestry]))) == (1, 0)
