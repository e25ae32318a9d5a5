"""A window's z-scores for fine-mapping, which must all be one linear function of the genotypes."""

import numpy as np
import pandas as pd

from svspark.arrays import Array
from svspark.pvalues import mlog10p_to_z

MIXTURE_COLUMNS = ["sv_weight", "beta_sv", "se_sv", "p_sv", "beta_ipw", "se_ipw"]  # of a secondary trait
_MIN_ASSOCIATED_Z = 3.89  # p = 1e-4
_MIN_WALD_ALLELES = 200  # minor alleles, below which IPW's Wald statistic is not normal
_MIN_EXACT_P = 1e-300


def _convert_deviates(mlog10p: pd.Series, beta: pd.Series, n: Array) -> Array:
    """Return √n · r, which is what LD carries between variants. A deviate has z² = −n log(1 − r²)."""
    deviates = mlog10p_to_z(mlog10p.to_numpy(float))
    return np.sqrt(-n * np.expm1(-(deviates**2) / n)) * np.sign(beta.fillna(0).to_numpy())


def _convert_wald(beta: pd.Series, se: pd.Series, n: Array) -> Array:
    """Return √n · r. A Wald statistic has z² = n r² / (1 − r²)."""
    wald = (beta / se).to_numpy(float)
    return wald / np.sqrt(1 + wald**2 / n)


def compute_z_scores(variants: pd.DataFrame) -> Array:
    """Return signed z-scores.

    A secondary trait's reported estimate weights the joint model and IPW differently for each variant, which
    would itself make signals. So the window takes the weights of its most biased associated variant.
    """
    n = variants["n"].to_numpy(float)
    reported = _convert_deviates(variants["mlog10p"], variants["beta"], n)
    if variants["sv_weight"].isna().all():
        return reported
    if variants["p_sv"].min() > _MIN_EXACT_P:
        joint = _convert_deviates(-np.log10(variants["p_sv"]), variants["beta_sv"], n)
    else:
        joint = _convert_wald(variants["beta_sv"], variants["se_sv"], n)
    weighted = _convert_wald(variants["beta_ipw"], variants["se_ipw"], n)
    minor_alleles = 2 * n * np.minimum(variants["af"], 1 - variants["af"]).to_numpy()
    is_common = (minor_alleles >= _MIN_WALD_ALLELES) & np.isfinite(joint + weighted)
    associated = variants[is_common & (np.maximum(np.abs(joint), np.abs(reported)) > _MIN_ASSOCIATED_Z)]
    if associated.empty:
        return reported
    sv_weight, se_sv, se_ipw, se = associated.loc[
        associated["sv_weight"].idxmin(), ["sv_weight", "se_sv", "se_ipw", "se"]
    ]
    return np.where(
        is_common, (sv_weight * se_sv * joint + (1 - sv_weight) * se_ipw * weighted) / se, reported
    )
