"""A normal trait whose log SD is estimated with its mean, and may depend on the first covariates."""

from collections.abc import Sequence

import numpy as np

from svspark.arrays import Array
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series

# The identity link never saturates.
MEAN = LinearPredictor("trait", genetic=True, width=None, limit=1e4, sd_power=-1)


def compute_log_density(y: Coefficient, mean: Series, log_sd: Series) -> Series:
    """Return the normal log density of `y` with `mean` and `log_sd`, without the constant −½ log 2π."""
    residual = y - mean
    return residual * residual * (taylor.exp(log_sd * -2.0) * -0.5) - log_sd


class Normal(Likelihood):
    """y ~ N(μ, σ²), where log σ is linear in the first `sd_column_count` design columns."""

    def __init__(self, sd_column_count: int) -> None:
        self.linear_predictors = (MEAN, LinearPredictor("log sd", width=sd_column_count, limit=6.0))

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return compute_log_density(outcome[0], *linear_predictors)

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [outcome[0].mean(), np.log(outcome[0].std())]
