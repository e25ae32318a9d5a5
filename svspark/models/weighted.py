"""Inverse-probability weighting (IPW), which needs no model of the disease."""

from collections.abc import Sequence

from svspark.arrays import Array
from svspark.inference.likelihood import Likelihood, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series
from svspark.models.case_control import LOG_RATIO, compute_log_sampling_ratio


class Weighted(Likelihood):
    """The likelihood `trait` with each case weighted by 1/r, the sampling ratio that `prevalence` implies."""

    def __init__(self, trait: Likelihood, prevalence: float) -> None:
        self.trait = trait
        self.prevalence = prevalence
        self.linear_predictors = (*trait.linear_predictors, LOG_RATIO)

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        weight = 1.0 + (taylor.exp(-linear_predictors[-1]) - 1.0) * outcome[1]
        return self.trait.loglik(linear_predictors[:-1], outcome) * weight

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [*self.trait.compute_initial_intercepts(outcome), 0]

    def compute_known_predictors(self, means: Array) -> Array:
        return compute_log_sampling_ratio(means[1:2], self.prevalence)
