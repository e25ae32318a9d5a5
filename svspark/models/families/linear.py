"""A continuous trait by least squares, with the t test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from svspark.arrays import Array
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import EffectTests, Likelihood, Outcome
from svspark.inference.series.taylor import Coefficient, Series
from svspark.models.family import Family, Record
from svspark.models.mixed import decorrelated
from svspark.models.normal import MEAN
from svspark.models.specification import Specification, build_design_matrix, continuous
from svspark.options.association import ModelOptions
from svspark.pvalues import z_to_log_p
from svspark.study.trait import CompleteCases


def t_log_p(t: Array, df: Array) -> Array:
    """Return the two-sided log p of `t` with `df` degrees of freedom.

    Below log p = −600, it uses the leading terms of the incomplete beta function to avoid underflow.
    """
    a = df / 2
    x = df / (df + t * t)
    with np.errstate(all="ignore"):
        log_p = np.log(2 * special.stdtr(df, -np.abs(t)))
        asymptotic = a * np.log(x) + np.log1p(-x) / 2 - np.log(a) - special.betaln(a, 0.5)
        return np.where(log_p > -600, log_p, asymptotic - np.log1p(-x * (a + 0.5) / (a + 1)))


class Linear(Likelihood):
    """ℓ = −½(y − μ)², so the expansion is exact. The variance is estimated afterwards, from the residuals."""

    linear_predictors = (MEAN,)
    reported_test = "t"

    def __init__(self, n_columns: int) -> None:
        self.n_columns = n_columns

    def loglik(self, index: Sequence[Series], outcome: Outcome) -> Series:
        residual = outcome[0] - index[0]
        return residual * residual * -0.5

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [outcome[0].mean()]

    def compute_stratum_probabilities(self, index: Sequence[Series]) -> list[Coefficient]:
        """Return the probability of each stratum that the study sampled; here there is one."""
        return [1.0]

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        df = n_samples - self.n_columns - 1.0
        rss = -2 * np.minimum(fit.null_loglik + fit.log_likelihood_ratio, 1e-15 * fit.null_loglik)
        se = np.sqrt(fit.variance[:, 0] * rss / df)
        lrt = z_to_log_p(np.sqrt(n_samples * np.log1p(2 * fit.log_likelihood_ratio / rss)))
        return EffectTests(se, t_log_p(fit.params[:, 0] / se, df), lrt)


class LinearFamily(Family):
    kinds, methods = ("continuous",), ("calibrated", "published")

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        design = build_design_matrix(cases)
        own = continuous(Linear(len(design.basis)), cases, options, design)
        return replace(own, wald=options.method == "published")

    def specify_for_relatives(self, own: Specification, cases: CompleteCases) -> Specification:
        return decorrelated(own, cases)

    def describe_test(self, kind: str, options: Record) -> str:
        return "Wald tests" if options["method"] == "published" else "t tests"


FAMILY = LinearFamily()
