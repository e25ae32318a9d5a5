"""Time to an event in a study that was sampled on a disease, which may be the event itself.

Each sample's Cox likelihood is weighted by the inverse of its sampling probability. The weights are
scaled so that the information equals the score's variance. No Poisson count describes that score, so its
tail comes from the null fit's own scores, as the sum of two parts:

- a score less its stratum's mean, drawn from the sample's stratum, whose weight it has;
- the mean of a stratum that is drawn afresh, since being a case may itself be most of the outcome.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array, Mask
from svspark.inference.likelihood import Outcome
from svspark.inference.null import NotConvergedError, NullFit
from svspark.inference.series.taylor import Series
from svspark.models.families.hazards import (
    Hazards,
    HazardsFamily,
    compute_dispersion,
    fit_cox_null,
    specify_hazards,
)
from svspark.models.families.tied import compute_quadrature
from svspark.models.family import Record
from svspark.models.specification import Specification, build_design_matrix, compute_sample_weights
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases

_NODE_COUNT = 3  # for those with an event, and as many for those without
_MAX_BANDS = 8
_MIN_BAND_SAMPLES = 40
_MIN_SAMPLES_PER_COVARIATE = 4  # effective samples, like `_MIN_BAND_SAMPLES`


class WeightedHazards(Hazards):
    """Weighted hazards with an empirical score distribution.

    The outcome ends in the null fit's μ and the sample's group. `scores` and `probabilities` are (cells,
    groups), and the first two cells differ by one event.
    """

    information = "observed"

    def __init__(self, scores: Array, probabilities: Array) -> None:
        self._scores = scores
        self._log_probabilities = np.log(probabilities + 1e-300)

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        """Return cells whose scores' variance is proportional to the hazard."""
        group = outcome[3].astype(np.intp)
        shift = (linear_predictors[0] - linear_predictors[0].value) * np.exp(
            (linear_predictors[0].value - outcome[2]) / 2
        )
        return [
            shift * score[group] + log_p[group] for score, log_p in zip(self._scores, self._log_probabilities)
        ]


def _assign_variance_bands(scores: Array, basis: Array) -> np.ndarray:
    """Return each sample's band of the variance of `scores`, as predicted by the design `basis`."""
    squares = scores**2 / np.mean(scores**2)
    effective_count = squares.sum() ** 2 / (squares @ squares)
    count = min(
        int(effective_count / max(_MIN_BAND_SAMPLES, _MIN_SAMPLES_PER_COVARIATE * len(basis))), _MAX_BANDS
    )
    try:
        fit = NullFit.fit(Hazards(), basis, np.array([squares, 0 * squares]), {}) if count > 1 else None
    except NotConvergedError:
        fit = None
    if fit is None:
        return np.zeros(len(scores), np.intp)
    variance = np.exp(fit.params[0, 1:] @ basis)
    edges = np.quantile(variance, np.arange(1, count) / count, weights=variance, method="inverted_cdf")
    return np.unique(np.searchsorted(edges * (1 + 1e-9), variance), return_inverse=True)[1]


def _build_group_quadrature(scores: Array, event: Mask) -> Array:
    """Return (2, points): quadrature nodes and probabilities for a group's centred `scores`, by `event`.

    The minimum and maximum are nodes themselves, so that no observed score lies outside the support.
    """
    points = np.zeros((2, 2 * _NODE_COUNT + 2))
    if len(scores) < 2:
        points[1, 0] = 1
        return points
    centred = scores - scores.mean()
    extremes = np.argsort(scores)[[0, -1]]
    points[0, -2:] = centred[extremes]
    points[1, -2:] = 1 / len(scores)
    for status in range(2):
        if len(status_scores := np.delete(centred, extremes)[np.delete(event, extremes) == status]):
            nodes = np.array(
                sorted(compute_quadrature(status_scores, _NODE_COUNT), key=lambda node: -node[1])
            ).T
            points[:, status : 2 * nodes.shape[1] : 2] = nodes * [[1], [len(status_scores) / len(scores)]]
    # An outcome that the group lacks takes the other's value, so that the two are no step apart.
    is_absent = points[1, :2] == 0
    points[0, :2] = np.where(is_absent, points[0, 1::-1], points[0, :2])
    return points


def _build_score_distributions(scores: Array, event: Mask, group: np.ndarray) -> tuple[Array, Array]:
    """Return the `scores` and `probabilities` of `WeightedHazards`. `group` is 2 × band + case status."""
    size = 2 * (group.max() // 2 + 1)
    counts = np.bincount(group, minlength=size).reshape(-1, 2)
    means = np.bincount(group, scores, size).reshape(-1, 2) / counts.clip(1)
    fractions = counts / counts.sum(1, keepdims=True)
    means -= (fractions * means).sum(1, keepdims=True)
    values = []
    probabilities = []
    for k in range(size):
        nodes, node_probabilities = _build_group_quadrature(scores[group == k], event[group == k])
        lower = means[k // 2].argmin()
        strata = np.r_[np.arange(len(nodes)) + lower, np.arange(len(nodes)) + lower + 1] % 2
        values.append(np.tile(nodes, 2) + means[k // 2, strata])
        probabilities.append(np.tile(node_probabilities, 2) * fractions[k // 2, strata])
    return np.array(values).T.copy(), np.array(probabilities).T.copy()


class WeightedHazardsFamily(HazardsFamily):
    samplings = ("case-control",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        assert cases.primary is not None
        design = build_design_matrix(cases)
        weights = compute_sample_weights(cases, options) * len(cases.values)
        _, linear_predictor, log_baseline = null = fit_cox_null(cases, design, weights)
        weights = weights / compute_dispersion(cases.values, linear_predictor + log_baseline, weights)
        scores = weights * (cases.values - np.exp(linear_predictor + log_baseline))
        group = 2 * _assign_variance_bands(scores, design.basis) + cases.primary.astype(np.intp)
        model = WeightedHazards(*_build_score_distributions(scores, cases.values == 1, group))
        specification = specify_hazards(cases, design, null, weights)
        return replace(
            specification,
            model=model,
            outcome=np.vstack([specification.outcome, linear_predictor, group]),
            penalised=specification.model,
        )

    def describe_test(self, kind: str, options: Record) -> str:
        return "score tests with an empirical saddlepoint tail"

    def get_methods_text(self, options: Record) -> list[str]:
        return [
            *super().get_methods_text(options),
            f"The study was sampled on {options['primary']}, so each person was weighted by the inverse of "
            f"their chance of being sampled. The population prevalence was taken to be "
            f"{options['prevalence']:g}.",
        ]


FAMILY = WeightedHazardsFamily()
