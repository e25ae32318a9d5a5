"""The accuracy contract, as a comparison of two result tables."""

from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

import svspark
from svspark.inference.cascade import STRICT, Tolerance


def full_fit(genotypes, **arguments):
    """Run svspark.fit on `genotypes` with every approximation disabled, so that all fits are exact."""
    with (
        mock.patch.object(Tolerance, "is_met_by", lambda _, fit, error: np.zeros(len(error), bool)),
        mock.patch("svspark.association.variants.tester.SCREENING", STRICT),
    ):
        return svspark.fit(genotypes, **arguments)


def _p_to_z(p):
    return -ndtri_exp(np.log(np.clip(p, 1e-300, 1)) - np.log(2))


def select_joint_fit(result):
    """Return `result` with a secondary trait's `beta`, `se` and `p` replaced by the joint model's."""
    return result.assign(**{name: result[f"{name}_sv"].fillna(result[name]) for name in ("beta", "se", "p")})


def compute_tolerance_fractions(result, truth):
    """Return each row's errors in `result` as fractions of the contract's tolerance, against `truth`.

    A `truth` without `beta_sv` is a single likelihood's fit, so a secondary trait's joint columns are
    compared with it. Rows near the refit threshold may or may not have been refitted, and are omitted.
    """
    result = result.reset_index(drop=True)
    truth = truth.reset_index(drop=True)
    trigger = np.fmin(result.p_sv, result.p)
    strict = trigger < 0.9e-4
    if "beta_sv" not in truth:
        result = select_joint_fit(result)
    errors = {
        "beta": (result.beta - truth.beta) / truth.se / np.where(strict, 0.001, 0.02),
        "se": (result.se / truth.se - 1) / np.where(strict, 0.001, 0.01),
    }
    if "beta_sv" in truth:
        errors["beta_sv"] = (result.beta_sv - truth.beta_sv) / truth.se_sv / np.where(strict, 0.001, 0.02)
        errors["se_sv"] = (result.se_sv / truth.se_sv - 1) / np.where(strict, 0.001, 0.01)
    if "gamma1" in truth:
        errors["gamma1"] = (result.gamma1 - truth.gamma1) / result.gamma1_se / np.where(strict, 0.001, 0.02)
    for name in truth.columns.intersection(["p_wald", "p_lrt"]):
        errors[name] = (_p_to_z(result[name]) - _p_to_z(truth[name])) / np.where(strict, 0.002, 0.02)
    for name in truth.columns.intersection(["p", "p_sv"]):
        actual, expected = (-np.log10(table[name].clip(1e-300)) for table in (result, truth))
        allowed = 0.02 + np.where(strict, 0.001, 0.01) * expected
        errors[name] = ((actual - expected) / allowed).where((expected > 2) | (actual > 2), 0)
    compared = (result.status == "ok") & ~trigger.between(0.9e-4, 1.1e-4)
    return pd.DataFrame(errors).abs()[compared]


def assert_contract(result, truth):
    fractions = compute_tolerance_fractions(result, truth)
    assert fractions[["beta", "se", "p"]].notna().all(axis=None) and len(fractions)
    assert fractions.max().max() <= 1, fractions[(fractions > 1).any(axis=1)]


def select_estimated_rows(result, truth):
    """Return the rows of both tables for which `truth` has an estimate."""
    return result[truth.beta.notna()], truth[truth.beta.notna()]
