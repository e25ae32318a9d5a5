"""Results are invariant to equivalent representations of the data."""

import numpy as np
import pandas as pd
import pytest

import svspark
from tests.reference.contract import assert_contract
from tests.reference.studies import make_study

STUDY = make_study(seed=5, n=900, variants=60)
MODEL_NAMES = ["binary", "linear", "tied", "ordinal", "secondary continuous", "secondary binary"]


def assert_results_match(a, b, tolerance=1e-4):
    assert list(a.status) == list(b.status) and a.p.notna().sum() > len(a) / 2
    assert np.nanmax(np.abs(a.beta.to_numpy() - b.beta.to_numpy()) / a.se.to_numpy()) < tolerance
    assert np.allclose(
        a[["mlog10p", "se", "mac"]], b[["mlog10p", "se", "mac"]], tolerance, tolerance, equal_nan=True
    )


@pytest.fixture(scope="module", params=MODEL_NAMES)
def reference_scan(request):
    arguments = STUDY.arguments(request.param)
    return arguments, svspark.fit(STUDY.genotypes, **arguments)


def test_partitioning(reference_scan):
    arguments, expected = reference_scan
    assert_results_match(
        expected,
        pd.concat([svspark.fit(part, **arguments) for part in np.split(STUDY.genotypes, [1, 8])]),
        1e-9,
    )


def test_sample_order(reference_scan):
    arguments, expected = reference_scan
    order = np.random.default_rng(0).permutation(900)
    shuffled = {
        name: value[order] if isinstance(value, np.ndarray) else value for name, value in arguments.items()
    }
    assert_results_match(expected, svspark.fit(STUDY.genotypes[:, order], **shuffled))


def test_swapping_alleles_negates_beta(reference_scan):
    arguments, expected = reference_scan
    flipped = svspark.fit(2 - STUDY.genotypes, **arguments)
    assert_results_match(expected, flipped.assign(beta=-flipped.beta))


def test_covariate_units_birth_year_and_its_square(reference_scan):
    arguments = reference_scan[0]
    x = STUDY.covariates
    year = 1950 + 8 * x[:, 2]
    standardised_result = svspark.fit(
        STUDY.genotypes, **arguments | {"covariates": np.column_stack([x, x[:, 2] ** 2])}
    )
    raw = np.column_stack([1e6 * x[:, 0], 1e-6 * x[:, 1], year, year**2])
    assert_results_match(standardised_result, svspark.fit(STUDY.genotypes, **arguments | {"covariates": raw}))


def test_redundant_covariates_are_dropped_by_name(reference_scan, caplog):
    arguments, expected = reference_scan
    x = STUDY.covariates
    table = pd.DataFrame(
        {"a": x[:, 0], "one": 1.0, "male": x[:, 1], "female": 1 - x[:, 1], "c": x[:, 2], "copy": 3 * x[:, 0]}
    )
    assert_results_match(expected, svspark.fit(STUDY.genotypes, **arguments | {"covariates": table}))
    assert "covariates one, female, copy" in caplog.text


def test_calls_beside_dosages_stay_hard_calls(reference_scan):
    arguments, expected = reference_scan
    result = svspark.fit(np.vstack([STUDY.genotypes, np.linspace(0, 2, 900)]), **arguments, min_info=0.99)
    assert list(result["info"].notna()) == [False] * len(expected) + [True]
    assert list(result.status) == [*expected.status, "low_info"]
    assert_contract(result[:-1], expected)


def test_dosages_next_to_whole_numbers_give_the_results_of_calls(reference_scan):
    arguments, expected = reference_scan
    result = svspark.fit(np.abs(STUDY.genotypes - 4e-5), **arguments, min_mac=4.5)
    assert list(result.status) == list(expected.status)
    assert_contract(result, expected)


def test_traits_with_different_missing_samples_match_separate_runs():
    male = STUDY.covariates[:, 1] == 1
    columns = STUDY.columns
    traits = pd.DataFrame(
        {
            "men": np.where(male, columns["binary"], np.nan),
            "women": np.where(male, np.nan, columns["continuous"]),
        }
    )
    joint_result = svspark.fit(STUDY.genotypes, traits, STUDY.covariates)
    for name, is_included in ("men", male), ("women", ~male):
        single_result = svspark.fit(
            STUDY.genotypes[:, is_included],
            traits[name][is_included],
            STUDY.covariates[is_included][:, [0, 2]],
        )
        assert_results_match(joint_result[joint_result.trait == name], single_result)
        assert list(single_result.n) == list((~np.isnan(STUDY.genotypes[:, is_included])).sum(1))
