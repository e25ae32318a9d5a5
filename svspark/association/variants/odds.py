"""The log odds ratio that corresponds to a probit effect, without a second fit.

Shifting every sample's liability by δ gives as many cases as shifting its log odds by some h(δ), which the
null fit determines. A logistic fit matches the number of cases at each genotype, so its slope is that of h
across the genotypes. For a small effect this is β Σφ(η) / Σm(1 − m), with m = Φ(η).
"""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_expit, log_ndtr, logsumexp

from svspark.arrays import Array
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.null import NullFit

_BIN_COUNT = 100  # of the samples' liabilities
_SHIFTS = np.linspace(-8, 8, 81)  # of the liability
_LOG_ODDS_SHIFTS = np.sinh(np.linspace(-5.5, 5.5, 111))
_PSEUDOCOUNT = 1e-3  # added to each genotype's count, because dosages may vary within one genotype


def _compute_log_fractions(log_odds: Array, weights: Array) -> tuple[Array, Array]:
    """Return the log fractions of cases and of controls, for each row of `log_odds` under `weights`."""
    return logsumexp(log_expit(log_odds), 1, weights), logsumexp(log_expit(-log_odds), 1, weights)


class OddsScale:
    """Converts the probit effects of one trait to log odds ratios."""

    def __init__(self, null: NullFit, weights: Array, log_ratio: float) -> None:
        """Tabulate h from the probit fit `null`.

        `weights` sum to 1, and reweight the samples to the population that the odds refer to. `log_ratio` is
        the offset that case-control sampling adds to the log odds.
        """
        liability = null.params[0, null.layout.slices[0]][1:] @ null.design[: null.layout.widths[0]]
        bins = ((liability - liability.min()) * _BIN_COUNT / (np.ptp(liability) + 1e-9)).astype(np.intp)
        bin_weights = np.bincount(bins, weights)
        totals = np.bincount(bins, weights * liability)
        is_occupied = bin_weights > 0
        bin_weights = bin_weights[is_occupied]
        levels = totals[is_occupied] / bin_weights

        def compute_log_odds(eta: Array) -> Array:
            return log_ndtr(eta) - log_ndtr(-eta) + log_ratio

        cases, controls = _compute_log_fractions(compute_log_odds(levels + _SHIFTS[:, None]), bin_weights)
        logistic = np.subtract(
            *_compute_log_fractions(compute_log_odds(levels) + _LOG_ODDS_SHIFTS[:, None], bin_weights)
        )
        # The spline needs increasing values; rounding breaks that if the covariates nearly determine the
        # trait.
        is_increasing = np.r_[True, np.diff(np.maximum.accumulate(logistic)) > 1e-9]
        inverse_logistic = CubicSpline(logistic[is_increasing], _LOG_ODDS_SHIFTS[is_increasing])
        self._shift = CubicSpline(
            _SHIFTS, inverse_logistic(np.clip(cases - controls, *logistic[is_increasing][[0, -1]]))
        )
        self._information = np.exp(cases + controls)

    def convert(self, beta: Array, se: Array, genotypes: CentredGenotypes) -> tuple[Array, Array]:
        """Return log odds ratios and delta-method standard errors for `genotypes`' probit `beta` and `se`."""
        centred = np.arange(3.0)[:, None] - genotypes.mean
        shifts = np.clip(beta * centred, _SHIFTS[0], _SHIFTS[-1])
        counts = genotypes.tally.counts[:, :3].T + _PSEUDOCOUNT
        weights = counts * np.interp(shifts, _SHIFTS, self._information)
        contrast = weights * (centred - (weights * centred).sum(0) / weights.sum(0))
        contrast /= (contrast * centred).sum(0)
        slope = (contrast * centred * self._shift(shifts, 1)).sum(0)
        return (contrast * self._shift(shifts)).sum(0), se * np.abs(slope)
