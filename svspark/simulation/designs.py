"""The study designs of Kang et al. (2014, 2017), and the grid of them that `power` simulates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from svspark.errors import InputError
from svspark.models.links import LINKS
from svspark.options.simulation import PowerOptions
from svspark.simulation.population import Population, Regression

_DEFAULT_INTERCEPTS = {"logit": -2.2, "probit": float(LINKS["probit"].quantile(0.1))}  # a risk of 10%
_DEFAULT_SECONDARY_PREVALENCE = 0.01
MAX_SETTINGS = 10_000


@dataclass(frozen=True)
class Setting:
    """One value of each `PowerOptions` parameter. The fields are the first columns of the power table."""

    design: str  # primary, continuous or binary
    truth: str
    cases: int
    controls: int
    maf: float
    effect: float
    prevalence: float | None = None
    variant_or: float | None = None
    trait_or: float | None = None
    mode: str = "additive"
    coding: str = "additive"


@cache
def build_population(setting: Setting) -> Population:
    """Return the generating model of `setting`, which has one ancestry and one variant."""
    frequency = np.array([[setting.maf]])
    effect = np.array([setting.effect])
    intercept = _DEFAULT_INTERCEPTS[setting.truth]
    if setting.design == "primary":  # Kang et al. 2014
        disease = Regression(intercept, effect, sex=0.5, age=0.5)
        population = Population(frequency, disease, truth=setting.truth, coding=setting.mode)
    else:  # Kang et al. 2017
        # An odds ratio becomes the effect that raises a probability of 0.5 to OR / (1 + OR).
        odds_ratios = np.array([setting.variant_or, setting.trait_or])
        variant_effect, trait_effect = LINKS[setting.truth].quantile(odds_ratios / (1 + odds_ratios))
        is_continuous = setting.design == "continuous"
        population = Population(
            frequency,
            disease=Regression(0, np.array([variant_effect])),
            continuous=Regression(1, effect),
            binary=Regression(intercept, effect),
            continuous_effect=trait_effect if is_continuous else 0.0,
            binary_effect=0.0 if is_continuous else trait_effect,
            truth=setting.truth,
            coding=setting.mode,
        )
    return population if setting.prevalence is None else population.with_prevalence(setting.prevalence)


def build_setting_grid(options: PowerOptions) -> list[Setting]:
    """Return the Cartesian product of the lists in `options`. Cases and controls are paired, not crossed."""
    try:
        group_sizes = np.broadcast_arrays(options.cases, options.controls or options.cases)
    except ValueError:
        raise InputError(
            f"--cases has {len(options.cases)} values and --controls has {len(options.controls)}. "
            "They must list equally many values, or one of them a single value."
        ) from None
    axes: dict[str, Sequence[Any]] = {
        "truth": options.truth,
        "size": np.column_stack(group_sizes).tolist(),
        "maf": options.maf,
        "effect": options.effect,
    }
    if options.design == "primary":
        axes["prevalence"] = options.prevalence or (None,)
    else:
        axes["prevalence"] = options.prevalence or (_DEFAULT_SECONDARY_PREVALENCE,)
        axes |= {"variant_or": options.variant_or, "trait_or": options.trait_or}
    setting_count = prod(map(len, axes.values())) * len(options.alpha)
    if setting_count > MAX_SETTINGS:
        raise InputError(
            f"The grid has {setting_count:,} settings, and the limit is {MAX_SETTINGS:,}. "
            "Shorten the lists of values."
        )
    settings = []
    for values in product(*axes.values()):
        parameters: dict[str, Any] = dict(zip(axes, values))
        parameters["cases"], parameters["controls"] = parameters.pop("size")
        settings.append(
            Setting(options.design, mode=options.mode, coding=options.coding or options.mode, **parameters)
        )
    return settings
