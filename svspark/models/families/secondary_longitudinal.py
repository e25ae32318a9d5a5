"""A longitudinal secondary trait: the disease's liability is jointly normal with the level and the slope.

A sample's two observations (see longitudinal.py) have correlations k₁ and k₂ with the liability. They follow
from the observations' loadings, and from the liability's covariances with u and v. With residuals r,

    P(D = 1 | visits) = Φ((η + k₁r₁ + k₂r₂) / √(1 − k₁² − k₂²)),    π = Φ(η).

So η holds the variant's whole effect on the disease, and the number and times of the visits may depend on D.
"""

from collections.abc import Sequence

from svspark.arrays import Array
from svspark.inference.likelihood import LinearPredictor, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series
from svspark.models.case_control import CaseControl
from svspark.models.families import longitudinal
from svspark.models.family import Record
from svspark.models.links import LINKS
from svspark.models.normal import MEAN
from svspark.models.secondary import SecondaryFamily, specify_secondary
from svspark.models.specification import Specification
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases


class SecondaryLongitudinal(CaseControl):
    """The SD of y₁ is free, since the variance components come from a weighted fit, which is noisier."""

    def __init__(self, prevalence: float) -> None:
        covariances = [LinearPredictor(name, limit=1.5) for name in ("covariance", "other covariance")]
        trait_predictors = [longitudinal.OTHER, *covariances, LinearPredictor("log sd", limit=6.0)]
        super().__init__(LINKS["probit"], prevalence, MEAN, trait_predictors)

    def compute_joint_loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        (tested, eta, other, with_tested, with_other, log_sd) = linear_predictors[:6]
        (a, b, _, c) = outcome[-4:]
        first, second = longitudinal.compute_observation_residuals(tested, other, outcome)
        first = first * taylor.exp(-log_sd)
        k1 = with_tested * a + with_other * b
        k2 = with_other * c
        liability = (eta + k1 * first + k2 * second) * taylor.power(1.0 - k1 * k1 - k2 * k2, -0.5)
        density = (first * first + second * second) * -0.5 - log_sd
        return density + self.link.log_cdf(liability * (2 * outcome[1] - 1))

    def compute_risk(self, linear_predictors: Sequence[Series]) -> Series:
        return self.link.cdf(linear_predictors[1])

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [0, self.link.quantile(self.prevalence), 0, 0, 0, 0, 0]


class SecondaryLongitudinalFamily(SecondaryFamily):
    kinds = ("longitudinal",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        joint = SecondaryLongitudinal(options.prevalence or 0)
        return specify_secondary(longitudinal.FAMILY.specify(cases, options), joint, cases)

    def describe_test(self, kind: str, options: Record) -> str:
        return "likelihood-ratio tests"

    def describe_model(self, kind: str, options: Record) -> str:
        return longitudinal.FAMILY.describe_model(kind, options)

    def get_methods_text(self, options: Record) -> list[str]:
        return longitudinal.FAMILY.get_methods_text(options) + super().get_methods_text(options)


FAMILY = SecondaryLongitudinalFamily()
