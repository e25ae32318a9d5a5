"""Tails of statistics that combine several tests. P-values are natural logs.

A quadratic form is Σ (√μⱼ xⱼ + δⱼ η)², with the xⱼ and η standard normal. It is held as three rows: the
eigenvalues μ, how many times each occurs, and δ². The shared η is what lets SKAT-O condition on the burden.
With h(t) = Σ δ²t / (1 − 2μt), its cumulant generating function is −½ Σ log(1 − 2μt) + η²h given η, and
−½ Σ log(1 − 2μt) − ½ log(1 − 2h) over all η.
"""

import math

import numpy as np
from scipy.special import logsumexp

from svspark.arrays import Array
from svspark.jit import kernel

ANY_ETA = -1.0  # the value of `eta2` for a tail that is not conditional on it
_NEGLIGIBLE_FRACTION = 1e-6  # of a form's mean; the covariances are made in single precision


@kernel
def compute_log_upper_tail(z: float) -> float:
    """Return log P(Z > z) for a standard normal Z. Compiled code cannot call scipy's."""
    if z < 35:
        return math.log(math.erfc(z / math.sqrt(2)) / 2)
    return -z * z / 2 - math.log(z * math.sqrt(2 * math.pi)) - 1 / (z * z)


@kernel
def _compute_cgf_derivatives(t: float, form: Array, eta2: float) -> tuple[float, float, float]:
    """Return h, K′ and K″ at t. Past the generating function's pole, K′ is infinite."""
    k1 = k2 = h0 = h1 = h2 = 0.0
    is_past_pole = False
    for j in range(form.shape[1]):
        mu, count, delta2 = form[0, j], form[1, j], form[2, j]
        r = 1 / (1 - 2 * mu * t)
        is_past_pole |= r < 0
        k1, k2 = k1 + count * mu * r, k2 + 2 * count * (mu * r) ** 2
        h0, h1, h2 = h0 + delta2 * t * r, h1 + delta2 * r * r, h2 + 4 * delta2 * mu * r**3
    if is_past_pole or (eta2 == ANY_ETA and 2 * h0 >= 1):
        return h0, np.inf, np.inf
    if eta2 != ANY_ETA:
        return h0, k1 + eta2 * h1, k2 + eta2 * h2
    r = 1 / (1 - 2 * h0)
    return h0, k1 + h1 * r, k2 + h2 * r + 2 * (h1 * r) ** 2


@kernel
def compute_form_tail(x: float, form: Array, eta2: float) -> tuple[float, float]:
    """Return log P(`form` > `x`) given η² = `eta2`, by the saddlepoint (Kuonen 1999), and the hazard."""
    h, k1, k2 = _compute_cgf_derivatives(0.0, form, eta2)
    mean, sd = k1, math.sqrt(k2)
    if abs(x - mean) < 0.002 * sd:  # the formula is 0/0 at the mean
        x = mean + 0.002 * sd
    t, low, high = 0.0, -np.inf, np.inf
    for _ in range(200):
        if x <= 0 or t * sd < -1e6:  # x is at or below the smallest value that the form can take
            return 0.0, 1 / sd
        if abs(k1 - x) < 1e-7 * math.sqrt(k2) < np.inf:
            break
        low, high = (t, high) if k1 < x else (low, t)
        newton = t + k1 / k2 * (1 - k1 / x)  # on 1/K′, which is nearly straight
        t = newton if low < newton < high else (low + high) / 2
        h, k1, k2 = _compute_cgf_derivatives(t, form, eta2)
    k0 = -math.log1p(-2 * h) / 2 if eta2 == ANY_ETA else eta2 * h
    for j in range(form.shape[1]):
        k0 -= form[1, j] * math.log1p(-2 * form[0, j] * t) / 2
    w = math.copysign(math.sqrt(2 * (t * k1 - k0)), t)
    log_p = compute_log_upper_tail(w + math.log(t * math.sqrt(k2) / w) / w)
    return log_p, math.exp(-w * w / 2 - log_p) / math.sqrt(2 * math.pi * k2)


@kernel
def is_one_square(form: Array) -> bool:
    """Tell whether the form is a multiple of χ²₁, whose tail is known exactly."""
    eta_coefficient = form[2].sum()
    mean = (form[0] * form[1]).sum() + eta_coefficient
    return max(form[0].max(), eta_coefficient) > (1 - _NEGLIGIBLE_FRACTION) * mean


def compute_quadratic_form_log_p(value: float, form: Array) -> float:
    """Return log P(form > value). A single row stands for the eigenvalues of Σ μⱼχ²₁."""
    if form.ndim == 1:
        form = np.array([form, np.ones(len(form)), np.zeros(len(form))])
    if is_one_square(form):
        return math.log(2) + compute_log_upper_tail(math.sqrt(value / (form[0] @ form[1] + form[2].sum())))
    return compute_form_tail(float(value), form, ANY_ETA)[0]


def compute_cauchy_log_p(log_p: Array, weights: Array) -> float:
    """Return the Cauchy combination (Liu and Xie 2020) of `log_p`, which allows any dependence."""
    weights = weights / weights.sum()
    if log_p.min() < -30:  # the tangent of a p-value this small is 1/(πp)
        return float(-logsumexp(-log_p, b=weights))
    # A discrete test can give p = 1, whose tangent would outweigh all the others.
    statistic = weights @ (1 / np.tan(np.pi * np.exp(log_p).clip(0, 0.99)))
    return float(np.log(np.arctan2(1, statistic) / np.pi))
