"""Time to an event, under proportional hazards (Cox 1972).

With Λ the baseline hazard that a sample accumulates while at risk, and δ its event,

    ℓ = δ (μ + log Λ) − Λ exp(μ),

as for a Poisson count. At the null fit's Λ, its score is that of the partial likelihood. The events of any
group are a Poisson process on the clock of their summed hazard, so the same count gives the score's tail.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import gammaln

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series
from svspark.models.family import MID_P_SCORE, Family, Record
from svspark.models.partial_likelihood import PartialLikelihoodRefit, RiskSets
from svspark.models.specification import Specification, build_design_matrix, make_convergence_error
from svspark.models.time_varying import add_time_effects
from svspark.options.association import ModelOptions
from svspark.study.design import Design
from svspark.study.trait import CompleteCases

LOG_HAZARD_RATIO = "log hazard ratio"
_MIN_HAZARD = 1e-12  # of a sample that is in no risk set
_MIN_LOG_MEAN = -7.0
_LOG_MEAN_STEP = 0.05
_RULE_COUNT = 280
_NODE_COUNT = 5  # of each rule; the rules lie on a grid of log means


def _build_poisson_rules() -> tuple[Array, Array]:
    """Return (points, rules) quadrature nodes of Poisson distributions, and their log constants.

    Each rule is the Gauss-Radau one with a node at 0, and matches its distribution's first eight moments. Its
    other nodes are the Gauss nodes of one plus the count. The constants replace −log count!.
    For a small mean they are 1, 2, 3 and 4.
    """
    log_mean = _MIN_LOG_MEAN + _LOG_MEAN_STEP * np.arange(_RULE_COUNT)[:, None]
    k = np.arange(_NODE_COUNT - 1)
    mean = np.exp(log_mean)
    recurrence = np.zeros((_RULE_COUNT, len(k), len(k)))
    recurrence[:, k, k] = 1 + k + mean
    recurrence[:, k[1:], k[:-1]] = np.sqrt(k[1:] * mean)
    points, vectors = np.linalg.eigh(recurrence)
    integers = np.arange(_NODE_COUNT)
    at_zero = 1 / np.exp(integers * log_mean - gammaln(integers + 1)).sum(1)
    counts = np.column_stack([0 * at_zero, points])
    constants = (
        np.log(np.column_stack([at_zero, vectors[:, 0] ** 2 * mean / points])) - counts * log_mean + mean
    )
    counts[0] = integers
    constants[0] = -gammaln(integers + 1)  # it serves every smaller mean
    return counts.T.copy(), constants.T.copy()


_POINTS, _CONSTANTS = _build_poisson_rules()


class Hazards(Likelihood):
    """The Poisson form of Cox's likelihood. The outcome is (wδ, log wΛ), for a sample of weight w."""

    information: Literal["observed", "expected"] = "expected"
    levels = 2
    linear_predictors = (LinearPredictor("trait", genetic=True, width=None, limit=24.0),)

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        log_mean = linear_predictors[0] + outcome[1]
        return log_mean * outcome[0] - taylor.exp(log_mean)

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        log_mean = linear_predictors[0] + outcome[1]
        rule = (
            ((np.nan_to_num(log_mean.value) - _MIN_LOG_MEAN) / _LOG_MEAN_STEP + 0.5)
            .clip(0, _RULE_COUNT - 1)
            .astype(np.intp)
        )
        log_p_zero = -taylor.exp(log_mean)
        return [
            log_mean * count[rule] + constant[rule] + log_p_zero
            for count, constant in zip(_POINTS, _CONSTANTS)
        ]

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [np.log(outcome[0].sum() / np.exp(outcome[1]).sum())]


class CoxNull(NamedTuple):
    """The Cox model without a variant."""

    risk_sets: RiskSets
    linear_predictor: Array  # each sample's log hazard ratio, apart from any time-varying effects
    log_baseline: Array  # log Λ, which includes those effects


def _fit_linear_predictor(cases: CompleteCases, risk_sets: RiskSets, covariates: Array, key: str) -> Array:
    """Return each sample's log hazard ratio, and cache the coefficients in `cases.null_fit_cache[key]`."""
    if key not in cases.null_fit_cache and len(covariates):
        start = np.array(cases.null_fit_cache.get("log hazard ratios", np.zeros(len(covariates))))
        if not (maximum := risk_sets.maximise(covariates, start)).converged[0]:
            raise make_convergence_error(cases.name)
        cases.null_fit_cache[key] = maximum.params[0].tolist()
    return np.array(cases.null_fit_cache.get(key, [])) @ covariates


def fit_cox_null(cases: CompleteCases, design: Design, weights: Array) -> CoxNull:
    """Fit the Cox model of `cases` on `design` with `weights`, and time-varying effects if needed."""
    assert cases.follow_up is not None
    constant = RiskSets(cases.follow_up, cases.values, weights)
    covariates = design.basis[1:]
    linear_predictor = _fit_linear_predictor(cases, constant, covariates, "log hazard ratios")
    if constant.estimate_between_set_fraction(linear_predictor) > 0.9:
        raise InputError(
            f"At each event of {cases.name}, the covariates single out the one who has it, or nobody else is "
            "at risk. Leave out any covariate that repeats the time, and check --entry."
        )
    if (
        risk_sets := add_time_effects(constant, linear_predictor, design, cases.null_fit_cache)
    ) is not constant:
        linear_predictor = _fit_linear_predictor(
            cases, risk_sets, covariates, "log hazard ratios given time effects"
        )
    baseline = np.maximum(
        risk_sets.compute_cumulative_hazard(linear_predictor), _MIN_HAZARD * np.exp(-linear_predictor)
    )
    return CoxNull(risk_sets, linear_predictor, np.log(baseline))


def compute_dispersion(event: Array, log_hazard: Array, weights: Array) -> float:
    """Return Σ(wM)² / Σwδ for the martingale residuals M, which is 1 for unit `weights` under the model."""
    return float(np.sum((weights * (event - np.exp(log_hazard))) ** 2) / (weights @ event))


def specify_hazards(cases: CompleteCases, design: Design, null: CoxNull, weights: Array) -> Specification:
    """Return the specification about the fit `null`, whose weights are proportional to `weights`."""
    outcome = np.array([cases.values * weights, null.log_baseline + np.log(weights)])
    refit = PartialLikelihoodRefit(null.risk_sets.take(slice(None), weights), null.linear_predictor)
    return Specification(Hazards(), design, outcome, LOG_HAZARD_RATIO, refit=refit)


class HazardsFamily(Family):
    kinds = ("time_to_event",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        design = build_design_matrix(cases)
        weights = np.ones(len(cases.values))
        null = fit_cox_null(cases, design, weights)
        # What misfit remains widens the score, so the weights are reduced to match.
        log_hazard = null.linear_predictor + null.log_baseline
        weights = weights / max(compute_dispersion(cases.values, log_hazard, weights), 1)
        return specify_hazards(cases, design, null, weights)

    def describe_test(self, kind: str, options: Record) -> str:
        return MID_P_SCORE

    def describe_model(self, kind: str, options: Record) -> str:
        entry = " and delayed entry" * bool(options["entry"])
        return f"Cox's proportional hazards regression, with Efron's treatment of ties{entry}"

    def get_methods_text(self, options: Record) -> list[str]:
        return ["Covariates had time-varying effects where proportional hazards would have biased the tests."]


FAMILY = HazardsFamily()
