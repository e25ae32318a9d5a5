"""SKAT-O (Lee, Wu and Lin 2012): the best mixture of SKAT and the burden test, corrected for the choice.

The mixtures are Q_ρ = (1 − ρ) Q + ρ B², with Q the scores' sum of squares and B their sum. Let η be B over
its standard deviation. The smallest p-value gives each Q_ρ a critical value, so for a given η, some mixture
is as extreme if Q passes the lowest bound that these imply. SKAT-O's p is that chance, integrated over η.
Q's distribution given η is taken whole, where the paper matches its moments.
"""

import math

import numpy as np

from svspark.arrays import Array
from svspark.inference.tails.combining import (
    ANY_ETA,
    compute_form_tail,
    compute_log_upper_tail,
    is_one_square,
)
from svspark.jit import kernel

RHOS = np.array([0, 0.01, 0.04, 0.09, 0.16, 0.25, 0.5])  # and 1, which is the burden test
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


@kernel
def _build_mixture_form(form: Array, variance: float, rho: float) -> Array:
    """Return the form of Q_ρ, given the `form` of Q and the `variance` of B."""
    mixed = np.zeros((3, form.shape[1] + 1))
    for j in range(form.shape[1]):
        mixed[0, j], mixed[1, j], mixed[2, j] = (1 - rho) * form[0, j], form[1, j], (1 - rho) * form[2, j]
    mixed[2, -1] = rho * variance
    return mixed


@kernel
def _solve_critical_value(log_p: float, form: Array, x: float) -> float:
    """Return the value at which `form` has the tail `log_p`, by Newton's method from `x`."""
    for _ in range(50):
        tail, hazard = compute_form_tail(x, form, ANY_ETA)
        x = min(max(x + (tail - log_p) / hazard, x / 4), 16 * x)
        if abs(tail - log_p) < 0.003:
            break
    return x


@kernel
def compute_skat_o_log_p(sum_squares: float, eta: float, form: Array, variance: float) -> float:
    """Return log p, given the observed Q (`sum_squares`) and `eta`, Q's `form`, and B's `variance`."""
    min_log_p = math.log(2) + compute_log_upper_tail(abs(eta))
    if is_one_square(form):
        return min_log_p
    critical = (1 - RHOS) * sum_squares + RHOS * variance * eta * eta + 1e-12 * variance
    for k, rho in enumerate(RHOS):
        min_log_p = min(
            min_log_p, compute_form_tail(critical[k], _build_mixture_form(form, variance, rho), ANY_ETA)[0]
        )
    for k, rho in enumerate(RHOS):
        critical[k] = _solve_critical_value(min_log_p, _build_mixture_form(form, variance, rho), critical[k])
    max_eta = abs(eta)  # becomes the η beyond which the burden test alone is as extreme
    for _ in range(8):
        max_eta = max(max_eta, math.sqrt(max(-min_log_p - 1, 0)))
        tail = compute_log_upper_tail(max_eta)
        hazard = math.exp(-max_eta * max_eta / 2 - tail) / math.sqrt(2 * math.pi)
        max_eta += (math.log(2) + tail - min_log_p) / hazard

    p_ratio = 1.0  # p over the smallest p-value
    for node, weight in zip(_NODES, _WEIGHTS):
        eta2 = (max_eta * (node + 1) / 2) ** 2
        bound = np.inf
        for k, rho in enumerate(RHOS):
            bound = min(bound, (critical[k] - rho * variance * eta2) / (1 - rho))
        density = math.exp(compute_form_tail(bound, form, eta2)[0] - eta2 / 2 - min_log_p) / math.sqrt(
            2 * math.pi
        )
        p_ratio += weight * max_eta * density
    return min(min_log_p + math.log(min(p_ratio, len(RHOS) + 1)), 0.0)
