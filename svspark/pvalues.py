"""Conversions between z statistics and two-sided p-values, which are stored as logs to avoid underflow."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from svspark.arrays import Array


def z_to_log_p(z: Array) -> Array:
    """Return the natural log of the two-sided normal p-value of `z`."""
    return log_ndtr(-np.abs(z)) + np.log(2)


def log_p_to_z(log_p: Array) -> Array:
    """Return the |z| whose two-sided normal p-value has the natural log `log_p`."""
    return np.abs(ndtri_exp(log_p - np.log(2)))


def mlog10p_to_z(mlog10p: Array) -> Array:
    """Return the |z| whose two-sided normal p-value is 10^−`mlog10p`."""
    return log_p_to_z(-mlog10p * np.log(10))
