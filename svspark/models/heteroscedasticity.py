"""Heteroscedasticity: a trait's residual SD depends on the covariates, as when one ancestry is noisier.

Each sample has its own σ, with log σ linear in the covariates. It is estimated once, under the null model,
and then held fixed. A continuous trait is divided by it beforehand, so each linear predictor of a model only
needs to be multiplied by the power of σ that it declares.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from svspark.arrays import Array, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import EffectTests, Likelihood, LinearPredictor, Outcome, ParameterLayout
from svspark.inference.null import compute_initial_params
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import Quadratic, invert, maximise
from svspark.inference.solvers.sandwich import sum_score_products
from svspark.inference.solvers.subsets import SampleSubsets
from svspark.study.design import Design

UNEVEN_VARIANCE_P = 1e-3  # the p-value below which σ is allowed to vary
_MAX_SD_SCORE = 15.0  # that of a residual of 4 SD, so that no single outlier decides `_test_pooled`
_PREDICTOR_BINS = 5
_PSEUDO_SAMPLES = 4.0  # of average σ, added to each category to stabilize the σ of a small one
_MAX_ABS_LOG_SD = np.log(5)  # bounds the σ of a sample with extreme covariates


def _scale_predictors(
    model: Likelihood, linear_predictors: Sequence[Series], sd: Coefficient, precision: Coefficient
) -> list[Series]:
    """Return `linear_predictors`, each multiplied by `sd`, 1 or `precision` (1 / sd), as `model` declares."""
    factors = {-1: precision, 0: 1.0, 1: sd}
    return [
        predictor * factors[declaration.sd_power]
        for predictor, declaration in zip(linear_predictors, model.linear_predictors)
    ]


class Heteroscedastic(Likelihood):
    """Wraps `model` for samples whose σ is known, and is the outcome's last row."""

    def __init__(self, model: Likelihood) -> None:
        self.model = model
        self.linear_predictors = model.linear_predictors
        self.levels = model.levels
        self.information = model.information
        self.error_multiplier = model.error_multiplier
        self.reported_test = model.reported_test

    @property
    def has_enumerable_outcomes(self) -> bool:
        return self.model.has_enumerable_outcomes

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return self.model.loglik(
            _scale_predictors(self.model, linear_predictors, outcome[-1], 1 / outcome[-1]), outcome[:-1]
        )

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        return self.model.compute_outcome_log_probabilities(
            _scale_predictors(self.model, linear_predictors, outcome[-1], 1 / outcome[-1]), outcome[:-1]
        )

    def compute_initial_intercepts(self, outcome: Array) -> Sequence[float]:
        return self.model.compute_initial_intercepts(outcome[:-1])

    def compute_known_predictors(self, means: Array) -> Array:
        return self.model.compute_known_predictors(means[:-1])

    def is_saturated(self, means: Array, known: Array) -> Mask:
        return self.model.is_saturated(means[:-1], known)

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        return self.model.compute_tests(fit, n_samples)


class _FreeLogSd(Likelihood):
    """Wraps `model` with log σ as a further linear predictor. The outcome's last row is the sample weight."""

    def __init__(self, model: Likelihood) -> None:
        self.model = model
        self.linear_predictors = (
            *model.linear_predictors,
            LinearPredictor("log spread", width=None, limit=3.0),
        )

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        *model_predictors, log_sd = linear_predictors
        scaled = _scale_predictors(
            self.model, model_predictors, taylor.exp(log_sd), precision := taylor.exp(-log_sd)
        )
        if self.model.levels:
            return self.model.loglik(scaled, outcome[:-1]) * outcome[-1]
        return (self.model.loglik(scaled, [precision * outcome[0], *outcome[1:-1]]) - log_sd) * outcome[-1]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [*self.model.compute_initial_intercepts(outcome[:-1]), 0]


def estimate_log_sd(
    model: Likelihood,
    design: Design,
    outcome: Array,
    weights: Array,
    null_fit_cache: dict[str, Any],
    key: str = "spread",
) -> Array | None:
    """Return each sample's log σ, with a weighted mean of 0, or None without evidence that it varies.

    `outcome` is (rows, samples), and `weights` sum to 1. The fitted slopes on `design` are cached in
    `null_fit_cache[key]`.
    """
    if key not in null_fit_cache:
        with np.errstate(all="ignore"):
            null_fit_cache[key] = (
                _fit_log_sd_slopes(_FreeLogSd(model), design, outcome, weights)
                if len(design.basis) > 1
                else []
            )
    if not null_fit_cache[key]:
        return None
    log_sd = np.array(null_fit_cache[key]) @ design.basis[1:]
    return (log_sd - weights @ log_sd).clip(-_MAX_ABS_LOG_SD, _MAX_ABS_LOG_SD)


def _fit_log_sd_slopes(model: _FreeLogSd, design: Design, outcome: Array, weights: Array) -> list[float]:
    """Return the slopes of log σ on `design.basis[1:]`, or [] if no test finds them or the fit fails."""
    basis = design.basis
    layout = ParameterLayout(model, len(design.basis))
    rows = np.vstack([outcome, weights / (weights @ weights)])  # they add up to the effective sample size
    all_samples = SampleSubsets.stack(np.ones((1, basis.shape[1])), basis[:, None], rows[:, None])
    likelihood = ExactLikelihood(model, layout, all_samples)
    parameter_indices = np.arange(layout.size)
    nuisance = (parameter_indices > 0) & (parameter_indices < layout.starts[-1])
    slopes = parameter_indices > layout.starts[-1]
    nuisance[layout.genetic] = False
    constant_fit = likelihood.maximise(
        compute_initial_params(model, layout, rows)[None], nuisance, None, 1e-2
    )
    if not constant_fit.converged[0]:
        return []
    if not (
        _test_with_sandwich(likelihood, constant_fit.params, constant_fit.quadratic, nuisance, slopes, design)
        < UNEVEN_VARIANCE_P
        or _test_pooled(likelihood, constant_fit.params, weights, design, bool(model.model.levels))
        < UNEVEN_VARIANCE_P
    ):
        return []

    # The pseudo-samples are distributed by leverage, so that every category gets the same number.
    prior = np.zeros((1, layout.size, layout.size))
    leverage = np.einsum("jn,jn->n", basis, basis) / basis.shape[1]
    prior[0][np.ix_(slopes, slopes)] = 2 * _PSEUDO_SAMPLES * (basis[1:] * leverage) @ basis[1:].T

    def compute_penalised(params: Array, _: object) -> Quadratic:
        return likelihood.compute_quadratic(params) + Quadratic(np.zeros(1), 0 * params, prior).shift_origin(
            params
        )

    penalised_fit = maximise(
        compute_penalised, constant_fit.params, nuisance | slopes, layout.max_steps, precision=1e-4
    )
    return penalised_fit.params[0, slopes].tolist() if penalised_fit.converged[0] else []


def _test_with_sandwich(
    likelihood: ExactLikelihood,
    params: Array,
    at: Quadratic,
    nuisance: np.ndarray,
    slopes: np.ndarray,
    design: Design,
) -> float:
    """Return the p-value of a constant σ, over all covariates or for any one, with a sandwich variance.

    `params` and `at` are the fit with constant σ. The masks `nuisance` and `slopes` select its free
    parameters and the tested ones.
    """
    information = at.information[0]
    efficient = (np.eye(len(nuisance)) - information @ invert(at.information, nuisance)[0])[slopes]
    variance = efficient @ sum_score_products(likelihood, params) @ efficient.T
    score = efficient @ at.gradient[0]
    joint_p = chdtrc(len(score), score @ np.linalg.pinv(variance, hermitian=True) @ score)
    covariate_loadings = np.linalg.inv(design.transform_matrix)[
        1:, 1:
    ]  # the covariates, as mixes of the basis
    max_chi2 = np.max(
        (covariate_loadings @ score) ** 2
        / np.einsum("jk,kl,jl->j", covariate_loadings, variance, covariate_loadings)
    )
    return float(min(joint_p, len(score) * chdtrc(1, max_chi2)))


def _test_pooled(
    likelihood: ExactLikelihood, params: Array, weights: Array, design: Design, is_discrete: bool
) -> float:
    """Return the Bonferroni p-value of the covariate that best predicts the samples' scores of log σ.

    `_test_with_sandwich` estimates a group's variance from that group, so it has little power in a small one.
    """
    layout = likelihood.layout
    last_index = len(likelihood.model.linear_predictors) - 1
    logliks = likelihood.iter_logliks(params, likelihood.get_truncation(1))
    weighted = np.hstack(
        [[piece.broadcast_to_entries(loglik[a,]) for a in (0, last_index)] for piece, loglik in logliks]
    )
    mean_scores, scores = weighted * (weights @ weights) / np.where(weights > 0, weights, np.inf)
    scores = scores.clip(-_MAX_SD_SCORE, _MAX_SD_SCORE)
    scores -= weights @ scores
    if is_discrete:
        # Fitting the mean on the same covariates removes its part of a discrete trait's scores.
        scores -= mean_scores * (weights @ (scores * mean_scores)) / (weights @ mean_scores**2)
    # A discrete trait's scores vary more at some values of its linear predictor than at others.
    predictor = params[0, layout.slices[0]][-len(design.basis) :] @ design.basis
    edges = np.quantile(predictor, np.arange(1, _PREDICTOR_BINS) / _PREDICTOR_BINS)
    bins = np.searchsorted(edges, predictor)
    sd = (
        np.sqrt(np.bincount(bins, weights * scores**2) / np.bincount(bins, weights).clip(1e-300))[bins] + 1e-9
    )
    covariates = np.linalg.inv(design.transform_matrix)[1:, 1:] @ design.basis[1:]
    covariates -= (covariates @ weights)[:, None]
    p_values = compute_contrast_p_values(covariates, scores / sd, weights * sd)
    return float(len(p_values) * p_values.min())


def compute_contrast_p_values(contrasts: Array, excess: Array, scale: Array) -> Array:
    """Return a two-sided p-value for each row of Σ contrasts · scale · excess, whose null mean is 0.

    The moments of `excess` are pooled over the samples. It is skewed like a square, so the long tail is
    that of the χ² with the same skewness.
    """
    terms = contrasts * scale
    weighted_excess = excess * scale
    variance = np.einsum("kn,kn->k", terms, terms) * np.sum(weighted_excess**2) / np.sum(scale**2)
    third_moment = (
        np.einsum("kn,kn,kn->k", terms, terms, terms) * np.sum(weighted_excess**3) / np.sum(scale**3)
    )
    z = terms @ excess / np.sqrt(variance)
    skewness = (np.sign(z) * third_moment / variance**1.5).clip(1e-3)
    df = 8 / skewness**2
    return 2 * np.maximum(chdtrc(df, df + np.abs(z) * np.sqrt(2 * df)), ndtr(-np.abs(z)))
