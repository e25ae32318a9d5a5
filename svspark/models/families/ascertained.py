"""A disease of known prevalence, in a study sampled on it. Cases are r times as likely to be sampled, so

    ℓ = log F(±μ) + D log r − log(1 + (r − 1) F(μ)),

and μ is the liability in the population, independent of the study's fraction of cases.
"""

from collections.abc import Sequence

from svspark.arrays import Array
from svspark.inference.likelihood import Likelihood, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series
from svspark.models.case_control import LOG_RATIO, compute_log_sampling_ratio
from svspark.models.families.binary import Binary
from svspark.models.family import MID_P_SCORE, Family, Record
from svspark.models.links import LINKS, Link
from svspark.models.specification import Specification, build_design_matrix
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases

POPULATION_PROBIT = "probit (SD of the liability in the population)"


class Ascertained(Likelihood):
    """The likelihood of a binary trait with `link` and `prevalence`, conditional on case-control sampling."""

    information = "expected"
    levels = 2

    def __init__(self, link: Link, prevalence: float) -> None:
        self.link = link
        self.prevalence = prevalence
        self._population_model = Binary(link)
        self.linear_predictors = (*self._population_model.linear_predictors, LOG_RATIO)

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        mu, log_ratio = linear_predictors
        log_sampled = taylor.log(1.0 + (taylor.exp(log_ratio) - 1.0) * self.link.cdf(mu))
        return self._population_model.loglik([mu], outcome) + log_ratio * outcome[0] - log_sampled

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [self.link.quantile(self.prevalence), 0]

    def compute_known_predictors(self, means: Array) -> Array:
        return compute_log_sampling_ratio(means[:1], self.prevalence)


class AscertainedFamily(Family):
    kinds = ("binary",)
    samplings = ("ascertained",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        link = LINKS[options.link]
        unit = POPULATION_PROBIT if options.link == "probit" else link.unit
        model = Ascertained(link, options.prevalence or 0)
        return Specification(model, build_design_matrix(cases), cases.values[None], unit)

    def describe_test(self, kind: str, options: Record) -> str:
        return MID_P_SCORE

    def get_methods_text(self, options: Record) -> list[str]:
        return [
            "The likelihood was conditional on the sampling of cases and controls, from a population with a "
            f"prevalence of {options['prevalence']:g}."
        ]


FAMILY = AscertainedFamily()
