"""The base class of the secondary-trait models of a case-control study (Kang et al. 2017).

The outcome is (y, D). Cases are r times as likely to be sampled as controls, so

    ℓ = log P(y, D | x) + D log r − log(1 + (r − 1) π),    π = P(D = 1 | x).

The linear predictors are the trait's μ, the disease's η, those of the subclass, and last log r.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from svspark.arrays import Array, Mask
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome, ParameterLayout
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series
from svspark.models.links import Link

LOG_RATIO = LinearPredictor("log sampling ratio", known=True)


def compute_log_sampling_ratio(case_fraction: Array, prevalence: float) -> Array:
    """Return log r, for a study with `case_fraction` from a population with `prevalence`."""
    return np.log(case_fraction / (1 - case_fraction) * (1 - prevalence) / prevalence)


def compute_population_weights(is_case: Array, prevalence: float) -> Array:
    """Return weights that sum to 1 and give the samples with `is_case` = 1 the total `prevalence`."""
    return np.where(is_case == 1, prevalence / is_case.sum(), (1 - prevalence) / (1 - is_case).sum())


class CaseControl(Likelihood):
    """The joint likelihood of a secondary trait and the disease, conditional on the sampling."""

    def __init__(
        self,
        link: Link,
        prevalence: float,
        trait_predictor: LinearPredictor,
        other_predictors: Sequence[LinearPredictor],
    ) -> None:
        self.link = link
        self.prevalence = prevalence
        self.linear_predictors = (
            trait_predictor,
            LinearPredictor("disease", genetic=True, width=None, limit=link.limit),
            *other_predictors,
            LOG_RATIO,
        )

    @abstractmethod
    def compute_joint_loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        """Return log P(y, D | x) in the population, for `outcome` = (y, D) at `linear_predictors`."""

    @abstractmethod
    def compute_risk(self, linear_predictors: Sequence[Series]) -> Series:
        """Return π = P(D = 1 | x) at `linear_predictors`, with the trait integrated out."""

    def get_intercept(self, layout: ParameterLayout, params: Array, a: int) -> Array:
        """Return predictor `a`'s intercept from `params`, whose `layout` may have more genetic predictors."""
        return layout.get_intercept(params, a - len(self.linear_predictors))

    def compute_log_sampling_probability(self, linear_predictors: Sequence[Series]) -> Series:
        """Return log(1 + (r − 1) π), the log relative sampling probability, at `linear_predictors`."""
        return taylor.log(
            1.0 + (taylor.exp(linear_predictors[-1]) - 1.0) * self.compute_risk(linear_predictors)
        )

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return (
            self.compute_joint_loglik(linear_predictors, outcome)
            + linear_predictors[-1] * outcome[1]
            - self.compute_log_sampling_probability(linear_predictors)
        )

    def compute_known_predictors(self, means: Array) -> Array:
        return compute_log_sampling_ratio(means[1:2], self.prevalence)

    def is_saturated(self, means: Array, known: Array) -> Mask:
        # If cases are undersampled, the controls' likelihood may be highest at a risk above 0.
        return (means[1] == 0) & (known[0] > np.log(0.9))
