"""A continuous secondary trait: y ~ N(μ, σ²) and P(D = 1 | y) = F(η + γ₂y)."""

from collections.abc import Sequence

import numpy as np

from svspark.arrays import Array
from svspark.inference.likelihood import LinearPredictor, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series
from svspark.models.case_control import CaseControl
from svspark.models.families import linear
from svspark.models.family import Record
from svspark.models.links import LINKS, Link
from svspark.models.normal import MEAN, compute_log_density
from svspark.models.secondary import SecondaryFamily, specify_secondary
from svspark.models.specification import Specification
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases


class SecondaryContinuous(CaseControl):
    """The joint likelihood of a normal trait and the disease. log σ has `sd_column_count` design columns."""

    def __init__(self, link: Link, prevalence: float, sd_column_count: int = 1) -> None:
        other_predictors = [
            LinearPredictor("gamma2", limit=6.0, sd_power=1),
            LinearPredictor("log sd", width=sd_column_count, limit=6.0),
        ]
        super().__init__(link, prevalence, MEAN, other_predictors)

    def compute_joint_loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        mu, eta, gamma2, log_sd = linear_predictors[:4]
        y, is_case = outcome
        return compute_log_density(y, mu, log_sd) + self.link.log_cdf((eta + gamma2 * y) * (2 * is_case - 1))

    def compute_risk(self, linear_predictors: Sequence[Series]) -> Series:
        mu, eta, gamma2, log_sd = linear_predictors[:4]
        return self.link.compute_marginal_cdf(eta + gamma2 * mu, gamma2 * taylor.exp(log_sd))

    def compute_stratum_probabilities(self, linear_predictors: Sequence[Series]) -> list[Coefficient]:
        """Return the probabilities that a sample is a control and a case, at `linear_predictors`."""
        risk = self.compute_risk(linear_predictors).value
        case_weight = np.exp(linear_predictors[-1].value) * risk
        return [(1 - risk) / (1 - risk + case_weight), case_weight / (1 - risk + case_weight)]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [0, self.link.quantile(self.prevalence), 0, 0, 0]


class SecondaryContinuousFamily(SecondaryFamily):
    kinds = ("continuous",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        joint_model = SecondaryContinuous(LINKS[options.link], options.prevalence or 0)
        return specify_secondary(linear.FAMILY.specify(cases, options), joint_model, cases)

    def describe_test(self, kind: str, options: Record) -> str:
        return "likelihood-ratio tests"


FAMILY = SecondaryContinuousFamily()
