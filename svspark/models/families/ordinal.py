"""An ordinal trait: P(y ≤ j) = F(cⱼ − μ). The first cut is 0, and μ has an intercept instead."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series
from svspark.models.families.binary import Binary
from svspark.models.family import MID_P_SCORE, Family, Record
from svspark.models.heteroscedasticity import estimate_log_sd
from svspark.models.links import LINKS, Link
from svspark.models.specification import Specification, build_design_matrix, compute_sample_weights
from svspark.options.association import ModelOptions
from svspark.study.design import Design
from svspark.study.trait import CompleteCases


def select_by_level(choices: Sequence[Series | float], level: Coefficient) -> Series:
    """Return `choices[level]` for each sample, where `level` is a scalar or an array of integers."""
    selected: Coefficient = sum(choice * (1.0 * (level == j)) for j, choice in enumerate(choices))
    return selected


class Ordinal(Likelihood):
    """The cumulative-link likelihood of an outcome with the values 0 to `levels` − 1."""

    information = "expected"

    def __init__(self, link: Link, levels: int) -> None:
        self.link = link
        self.levels = levels
        cuts = (LinearPredictor(f"cut {j}", limit=link.limit / 4, sd_power=-1) for j in range(2, levels))
        self.linear_predictors = (
            LinearPredictor("trait", genetic=True, width=None, limit=link.limit, sd_power=-1),
            *cuts,
        )

    def _compute_probability(self, linear_predictors: Sequence[Series], level: Coefficient) -> Series:
        mu = linear_predictors[0]
        outer_cut = 5 * self.link.limit
        cuts: list[Series | float] = [-outer_cut, 0.0, *linear_predictors[1:], outer_cut]
        low = select_by_level(cuts[:-1], level) - mu
        high = select_by_level(cuts[1:], level) - mu
        sign = np.where(low.value > 0, -1.0, 1.0)  # a difference of lower tails avoids cancellation
        return (self.link.cdf(high * sign) - self.link.cdf(low * sign)) * sign

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return taylor.log(self._compute_probability(linear_predictors, outcome[0]) + 1e-150)

    def compute_level_probabilities(self, linear_predictors: Sequence[Series]) -> list[Series]:
        """Return the probability of each level at `linear_predictors`."""
        return [self._compute_probability(linear_predictors, level) for level in range(self.levels)]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        cuts = self.link.quantile([np.mean(outcome[0] <= j) for j in range(self.levels - 1)])
        return [-cuts[0], *(cuts[1:] - cuts[0])]


def create_discrete_likelihood(cases: CompleteCases, link: Link) -> Binary | Ordinal:
    """Return the single-trait likelihood of the binary or ordinal trait `cases` under `link`."""
    levels = int(cases.values.max()) + 1
    return Binary(link) if levels == 2 else Ordinal(link, levels)


def specify_discrete(cases: CompleteCases, options: ModelOptions, design: Design) -> Specification:
    """Specify the binary or ordinal trait `cases` on `design` under `options`, ignoring any primary trait.

    Only an ordinal trait gets a per-sample SD: a binary trait's mean determines its variance.
    """
    link = LINKS[options.link]
    outcome = cases.values[None]
    model = create_discrete_likelihood(cases, link)
    specification = Specification(model, design, outcome, link.unit)
    if model.levels == 2:
        return specification
    return replace(
        specification,
        log_sd=estimate_log_sd(
            model, design, outcome, compute_sample_weights(cases, options), cases.null_fit_cache
        ),
    )


class OrdinalFamily(Family):
    kinds = ("ordinal",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        return specify_discrete(cases, options, build_design_matrix(cases))

    def describe_test(self, kind: str, options: Record) -> str:
        return MID_P_SCORE


FAMILY = OrdinalFamily()
