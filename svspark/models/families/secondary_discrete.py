"""A binary or ordinal secondary trait: P(D = 1 | y) = F(η + α_y), with α₀ = 0. If binary, α₁ is γ₂."""

from collections.abc import Sequence

from svspark.arrays import Array
from svspark.inference.likelihood import LinearPredictor, Outcome
from svspark.inference.series.taylor import Series
from svspark.models.case_control import CaseControl
from svspark.models.families import ordinal
from svspark.models.families.binary import Binary
from svspark.models.families.ordinal import Ordinal, create_discrete_likelihood, select_by_level
from svspark.models.family import MID_P_SCORE, Record
from svspark.models.links import LINKS
from svspark.models.secondary import SecondaryFamily, specify_secondary
from svspark.models.specification import Specification
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases


class SecondaryDiscrete(CaseControl):
    """The joint likelihood of the binary or ordinal model `trait` and a disease with `prevalence`."""

    def __init__(self, trait: Binary | Ordinal, prevalence: float) -> None:
        self.trait = trait
        self.levels = trait.levels
        names = ["gamma2"] if trait.levels == 2 else [f"alpha {j}" for j in range(2, trait.levels + 1)]
        other_predictors = [
            *(LinearPredictor(name, limit=trait.link.limit) for name in names),
            *trait.linear_predictors[1:],
        ]
        super().__init__(trait.link, prevalence, trait.linear_predictors[0], other_predictors)

    def _split_predictors(
        self, linear_predictors: Sequence[Series]
    ) -> tuple[list[Series], Series, list[Series | float]]:
        """Return the trait model's linear predictors, η, and each level's α."""
        cuts = linear_predictors[self.levels + 1 : 2 * self.levels - 1]
        return (
            [linear_predictors[0], *cuts],
            linear_predictors[1],
            [0.0, *linear_predictors[2 : self.levels + 1]],
        )

    def compute_joint_loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        trait_predictors, eta, alphas = self._split_predictors(linear_predictors)
        y, is_case = outcome
        return self.trait.loglik(trait_predictors, (y,)) + self.link.log_cdf(
            (eta + select_by_level(alphas, y)) * (2 * is_case - 1)
        )

    def compute_risk(self, linear_predictors: Sequence[Series]) -> Series:
        trait_predictors, eta, alphas = self._split_predictors(linear_predictors)
        terms = [
            q * self.link.cdf(eta + alpha)
            for q, alpha in zip(self.trait.compute_level_probabilities(trait_predictors), alphas)
        ]
        return sum(terms[1:], terms[0])

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        trait_predictors, eta, alphas = self._split_predictors(linear_predictors)
        log_sampled = self.compute_log_sampling_probability(linear_predictors)
        levels = [
            (log_probability - log_sampled, eta + alpha)
            for log_probability, alpha in zip(
                self.trait.compute_outcome_log_probabilities(trait_predictors, outcome), alphas
            )
        ]
        controls = [log_probability + self.link.log_cdf(-liability) for log_probability, liability in levels]
        return controls + [
            log_probability + self.link.log_cdf(liability) + linear_predictors[-1]
            for log_probability, liability in levels
        ]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        mu, *cuts = self.trait.compute_initial_intercepts(outcome)
        return [mu, self.link.quantile(self.prevalence), *[0] * (self.levels - 1), *cuts, 0]


class SecondaryDiscreteFamily(SecondaryFamily):
    kinds = ("binary", "ordinal")

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        joint_model = SecondaryDiscrete(
            create_discrete_likelihood(cases, LINKS[options.link]), options.prevalence or 0
        )
        return specify_secondary(ordinal.FAMILY.specify(cases, options), joint_model, cases)

    def describe_test(self, kind: str, options: Record) -> str:
        return MID_P_SCORE


FAMILY = SecondaryDiscreteFamily()
