"""The interface that a model implements, and the layout of its parameter vector.

A sample's log-likelihood depends on the parameters only through a few linear predictors uₐ = θₐ·g + x′δₐ. The
genotype g enters the leading predictors; θ₀ is the effect under test.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from svspark.arrays import Array, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series, Truncation
from svspark.pvalues import z_to_log_p

Outcome = Sequence[Coefficient]  # one row per observed variable, such as (trait, case status)


@dataclass(frozen=True)
class LinearPredictor:
    """The definition of one linear predictor uₐ = θₐ·g + x′δₐ."""

    name: str
    genetic: bool = False  # whether the predictor has the term θₐ·g
    width: int | None = 1  # number of leading design columns in x: 1 is the intercept, None is all
    limit: float = 12.0  # a shift that saturates the link; it bounds an effect that diverges
    known: bool = False  # whether `Likelihood.compute_known_predictors` sets it; such predictors come last
    sd_power: int = 0  # in a heteroscedastic model, the predictor is multiplied by this power of the SD


class EffectTests(NamedTuple):
    """The standard error of θ₀, and the natural-log p-values of the Wald and likelihood-ratio tests."""

    se: Array
    wald: Array
    lrt: Array


class Likelihood(ABC):
    """A per-sample log-likelihood in series arithmetic. The subclasses are in `svspark.models`."""

    linear_predictors: tuple[LinearPredictor, ...]
    information: Literal["observed", "expected"] = "observed"  # the source of the standard error
    error_multiplier: float = 1.0  # scales estimated approximation errors, if few samples have high weight
    levels: int = 0  # number of levels of a discrete trait, else 0
    reported_test: Literal["lrt", "t"] = "lrt"  # the test reported as `p` if the outcomes are not enumerable

    @abstractmethod
    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        """Return each sample's log-likelihood of `outcome`, as a series in `linear_predictors`."""

    @abstractmethod
    def compute_initial_intercepts(self, outcome: Array) -> Sequence[float]:
        """Return a starting intercept for each linear predictor, given `outcome` (rows, samples)."""

    def compute_known_predictors(self, means: Array) -> Array:
        """Return the known predictors (predictors, sample sets), given the outcome `means` (rows, sets)."""
        return means[:0]

    def is_saturated(self, means: Array, known: Array) -> Mask:
        """Return a mask of the sample sets whose likelihood is highest with the second predictor at −∞.

        `means` (rows, sets) are the outcome's means and `known` (predictors, sets) the known predictors. The
        mask only chooses a starting value, which saves Newton iterations.
        """
        return np.zeros(means.shape[1], bool)

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        """Return the standard error and tests of θ₀ in `fit`. `n_samples` counts each variant's calls."""
        se = np.sqrt(fit.variance[:, 0])
        return EffectTests(
            se, z_to_log_p(fit.params[:, 0] / se), z_to_log_p(np.sqrt(2 * fit.log_likelihood_ratio))
        )

    @property
    def has_enumerable_outcomes(self) -> bool:
        """Whether the possible outcomes can be listed, so that `p` is the saddlepoint score test."""
        return self.levels > 0

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        """Return each sample's log-probability of each possible outcome, at `linear_predictors`.

        The first `levels` outcomes differ only in the trait. An implementation may read only the rows of
        `outcome` that the model conditions on.
        """
        return [self.loglik(linear_predictors, (float(level),)) for level in range(self.levels)]


def compute_sample_information(
    log_probabilities: Sequence[Series], a: int, b: int, truncation: Truncation
) -> Series:
    """Return each sample's E[∂ₐℓ ∂ᵦℓ] as a series with the monomials of `truncation`.

    `log_probabilities` has one series per possible outcome, each with one more degree than `truncation` in
    the linear predictors `a` and `b`.
    """
    total = Series({}, truncation)
    for log_probability in log_probabilities:
        if (a,) in log_probability.terms and (b,) in log_probability.terms:
            probability = taylor.exp(log_probability.truncate_to(truncation))
            score_a = log_probability.differentiate_by(a, truncation)
            score_b = log_probability.differentiate_by(b, truncation)
            total = total + probability * score_a * score_b
    return total


def discretise_outcomes(logliks: Sequence[Series], probabilities: Sequence[Coefficient]) -> list[Series]:
    """Return log-probabilities of discrete outcomes that approximate a continuous distribution.

    Their values are the logs of the normalised `probabilities`, and their first derivatives are the centred
    scores of `logliks`. Both arguments have one entry per outcome.
    """
    unnormalised = [loglik - loglik.value + np.log(p + 1e-300) for loglik, p in zip(logliks, probabilities)]
    log_total = taylor.log(sum(map(taylor.exp, unnormalised[1:]), taylor.exp(unnormalised[0])))
    return [term - log_total for term in unnormalised]


def compute_lattice_gap(log_probabilities: Sequence[Series], levels: int) -> Coefficient:
    """Return the mean change in a sample's per-allele score between adjacent levels of the trait.

    The first `levels` of `log_probabilities` belong to the trait's levels. The result is 0 if `levels` is 0.
    """
    if not levels:
        return 0.0
    return np.abs(log_probabilities[levels - 1][0,] - log_probabilities[0][0,]) / (levels - 1)


class ParameterLayout:
    """The layout of the parameter vector: for each linear predictor, θₐ if it is genetic, and then δₐ.

    `genetic`, `non_genetic`, `nuisance` and `known` are arrays of parameter indices. `estimated`, `untested`
    (estimated, except θ₀) and `is_nuisance` are masks. `widths`, `starts`, `slices` and `design_rows` have
    one entry per predictor.
    """

    def __init__(self, model: Likelihood, column_count: int) -> None:
        self.widths = [
            column_count if predictor.width is None else predictor.width
            for predictor in model.linear_predictors
        ]
        sizes = [predictor.genetic + width for predictor, width in zip(model.linear_predictors, self.widths)]
        self.starts = [int(start) for start in np.cumsum([0, *sizes[:-1]])]
        self.size = sum(sizes)
        # Row 0 of a design is the genotype and row 1 the intercept.
        self.design_rows = [
            (1 - predictor.genetic, 1 + width)
            for predictor, width in zip(model.linear_predictors, self.widths)
        ]
        self.slices = [slice(start, start + size) for start, size in zip(self.starts, sizes)]
        self.genetic = np.array(
            [start for start, predictor in zip(self.starts, model.linear_predictors) if predictor.genetic]
        )
        self.limits = np.repeat([predictor.limit for predictor in model.linear_predictors], sizes)
        self.max_steps = self.limits / 6  # the largest change in one Newton iteration
        self.estimated = np.repeat([not predictor.known for predictor in model.linear_predictors], sizes)
        self.untested = self.estimated & (np.arange(self.size) > 0)
        # Nuisance parameters, then known ones.
        self.non_genetic = np.setdiff1d(np.arange(self.size), self.genetic)
        self.nuisance = self.non_genetic[self.estimated[self.non_genetic]]
        self.is_nuisance = np.isin(np.arange(self.size), self.nuisance)
        self.known = self.non_genetic[len(self.nuisance) :]

    def get_intercept(self, params: Array, a: int) -> Array:
        """Return the intercept of linear predictor `a` from `params` (..., parameters)."""
        return params[..., self.slices[a].stop - self.widths[a]]

    def compute_bounds(self, max_abs_genotype: Array) -> Array:
        """Return (variants, parameters) bounds on |parameter|, given each centred `max_abs_genotype`."""
        bounds = np.full((len(max_abs_genotype), self.size), np.inf)
        bounds[:, self.genetic] = self.limits[self.genetic] / max_abs_genotype[:, None]
        return bounds
