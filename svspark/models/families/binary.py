"""A binary trait (Kang et al. 2014): P(y = 1) = F(μ)."""

from collections.abc import Sequence
from dataclasses import replace

from svspark.arrays import Array
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome
from svspark.inference.series.taylor import Series
from svspark.inference.solvers import em
from svspark.models.family import MID_P_SCORE, Family, Record
from svspark.models.links import LINKS, Link
from svspark.models.specification import Specification, build_design_matrix
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases


class Binary(Likelihood):
    """The Bernoulli likelihood of a 0/1 outcome under `link`."""

    information = "expected"
    levels = 2

    def __init__(self, link: Link) -> None:
        self.link = link
        self.linear_predictors = (LinearPredictor("trait", genetic=True, width=None, limit=link.limit),)

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return self.link.log_cdf(linear_predictors[0] * (2 * outcome[0] - 1))

    def compute_level_probabilities(self, linear_predictors: Sequence[Series]) -> list[Series]:
        """Return the probability of each level at `linear_predictors`."""
        case_probability = self.link.cdf(linear_predictors[0])
        return [1.0 - case_probability, case_probability]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [self.link.quantile(outcome[0].mean())]


class BinaryFamily(Family):
    kinds = ("binary",)
    methods = ("calibrated", "published")

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        link = LINKS[options.link]
        is_published = options.method == "published"
        specification = Specification(
            Binary(link), build_design_matrix(cases), cases.values[None], link.unit, wald=is_published
        )
        # EM has the same maximum as Newton's method but takes hundreds of steps, so it starts there.
        return (
            replace(specification, polish=em.maximise_by_em)
            if is_published and options.link == "probit"
            else specification
        )

    def describe_test(self, kind: str, options: Record) -> str:
        return "Wald tests" if options["method"] == "published" else MID_P_SCORE

    def describe_model(self, kind: str, options: Record) -> str:
        citation = " (Kang et al. 2014)" if options["link"] == "probit" else ""
        return super().describe_model(kind, options) + citation


FAMILY = BinaryFamily()
