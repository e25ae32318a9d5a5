"""A trait measured at visits: the variant's effect on its level or on its slope, with the other free.

A mixed model, fitted once, reduces each sample to two independent observations with a variance of 1,

    y₁ ~ N(a u + b v, 1),    y₂ ~ N(c v, 1),

with u the tested linear predictor and v the other. v is shifted by a multiple of u so that b averages 0,
which leaves a common variant's test to y₁ alone. A sample with one visit has c = 0. With the variances fixed,
the estimate is the mixed model's own, as in GALLOP (Sikorska et al. 2018).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import EffectTests, Likelihood, Outcome
from svspark.inference.series.taylor import Series
from svspark.models.families.linear import t_log_p
from svspark.models.family import Family, Record
from svspark.models.heteroscedasticity import estimate_log_sd
from svspark.models.normal import MEAN, Normal
from svspark.models.random_slopes import LineStatistics, VarianceComponentRefit, fit_lines
from svspark.models.specification import Specification, build_design_matrix, compute_sample_weights
from svspark.models.time_curve import add_time_curve
from svspark.options.association import ModelOptions
from svspark.pvalues import z_to_log_p
from svspark.study import transforms
from svspark.study.design import Design
from svspark.study.trait import CompleteCases

OTHER = replace(MEAN, name="other")
_MAX_BANDS = 5
_MIN_BAND_SAMPLES = 400  # effective samples
_MAX_SKEW = 0.5  # that ties may leave in normal scores


def compute_observation_residuals(tested: Series, other: Series, outcome: Outcome) -> tuple[Series, Series]:
    """Return the residuals of y₁ and y₂ at u = `tested`, v = `other`. `outcome` is (y₁, ..., a, b, y₂, c)."""
    a, b, second, c = outcome[-4:]
    return outcome[0] - tested * a - other * b, second - other * c


class LevelAndSlope(Likelihood):
    """The normal likelihood of y₁ and y₂, for a design with `n_columns` columns."""

    linear_predictors = (MEAN, OTHER)
    reported_test = "t"

    def __init__(self, n_columns: int) -> None:
        self.n_columns = n_columns

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        first, second = compute_observation_residuals(linear_predictors[0], linear_predictors[1], outcome)
        return (first * first + second * second) * -0.5

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [0, 0]

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        """Return the tests with the variant's explained variance removed, as in a mixed model's refit."""
        df = n_samples - self.n_columns - 1.0
        residual_sum = np.maximum(n_samples - 2 * fit.log_likelihood_ratio, 0.05 * n_samples)
        se = np.sqrt(fit.variance[:, 0] * residual_sum / df)
        lrt = np.sqrt(n_samples * np.log1p(2 * fit.log_likelihood_ratio / residual_sum))
        return EffectTests(se, t_log_p(fit.params[:, 0] / se, df), z_to_log_p(lrt))


def _choose_time_origin(time: Array) -> float:
    """Return the time of the level: 0 if it is within an SD of the range of `time`, else the rounded mean."""
    if max(time.min(), -time.max()) <= time.std():
        return 0.0
    return float(np.round(time.mean(), -int(np.floor(np.log10(time.std())))))


def _reduce_to_observations(lines: LineStatistics, weights: Array) -> tuple[Array, Array, Array, float]:
    """Reduce `lines`, which have the tested effect first, to two unit-variance observations per sample.

    Return their residuals (2, samples), their loadings (2, 2, samples), the linear predictors u and v (2,
    samples), and u's unit. The predictors are scaled to a mean information of 1 under `weights`.
    """
    mean_information = lines.information @ weights
    rotation = np.array(
        [[1, 0], [-mean_information[0, 1] / mean_information[1, 1], 1]]
    )  # from (u, v) to the level and slope
    rotation /= np.sqrt(np.diag(rotation.T @ mean_information @ rotation))
    score = rotation.T @ lines.score
    information = np.einsum("ba,bcn,cd->adn", rotation, lines.information, rotation)
    a = np.sqrt(information[0, 0].clip(1e-12))
    b = information[0, 1] / a
    first = score[0] / a
    c = np.sqrt((information[1, 1] - b * b).clip(1e-12))
    has_two = c > 1e-4
    noise = np.array([first, has_two * (score[1] - b * first) / c])
    return (
        noise,
        np.array([[a, b], [0 * a, has_two * c]]),
        np.linalg.solve(rotation, lines.mean),
        float(rotation[0, 0]),
    )


def _estimate_residual_sd(
    cases: CompleteCases, design: Design, noise: Array, weights: Array, key: str
) -> Array:
    """Return the SD of each of `noise` given `design`, scaled to keep their variance. `key` caches it."""
    rms = np.sqrt(np.average(noise**2, weights=weights))
    log_sd = estimate_log_sd(
        Normal(1), design, noise[None] / rms, weights / weights.sum(), cases.null_fit_cache, key
    )
    sd = np.ones(len(noise)) if log_sd is None else np.exp(log_sd)
    return sd * np.sqrt(np.average((noise / sd) ** 2, weights=weights / sd**2)) / rms


def _rank_within_bands(name: str, noise: Array, information: Array, weights: Array) -> Array:
    """Return the normal scores of the residuals `noise`, rescaled to their variance.

    They are ranked within bands of `information`, since few visits show mostly the noise's distribution and
    many the random effects'. Each band keeps its mean, as cases may have fewer visits.
    """
    count = int(np.clip(weights.sum() ** 2 / (weights @ weights) / _MIN_BAND_SAMPLES, 1, _MAX_BANDS))
    edges = np.quantile(information, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    band = np.searchsorted(edges * (1 + 1e-9), information)
    information_weights = weights * information
    means, scores = np.zeros((2, len(noise)))
    for rows in (band == k for k in np.unique(band)):
        band_weights = information_weights[rows] / information_weights[rows].sum()
        ranks = transforms.compute_normal_scores(noise[rows].round(9), band_weights)
        means[rows] = band_weights @ noise[rows]
        scores[rows] = ranks / (np.sqrt(band_weights @ ranks**2) or 1)
    if not abs(np.average(scores**3, weights=information_weights)) < _MAX_SKEW:
        raise InputError(
            f"Too many people have the very same visits of {name} for any transform to make it normal. "
            "Scan one value for each person, without --time."
        )
    return means + scores * np.sqrt(np.average((noise - means) ** 2, weights=information_weights))


class LongitudinalFamily(Family):
    kinds = ("longitudinal",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        visits = cases.visits
        design = build_design_matrix(cases)
        weights = compute_sample_weights(cases, options)
        assert visits is not None
        time_sd = visits.time.std() or 1.0
        transform = options.transform or "rank"
        origin = _choose_time_origin(visits.time) if np.ptp(visits.time) else 0.0
        centre = float(visits.values.mean())
        trait_sd = float(visits.values.std())
        standardised = replace(
            visits, time=(visits.time - origin) / time_sd, values=(visits.values - centre) / trait_sd
        )
        standardised = add_time_curve(cases.name, standardised, design.basis, weights, cases.null_fit_cache)
        lines = fit_lines(cases.name, standardised, design.basis, weights, cases.null_fit_cache)
        if is_slope := visits.effect == "slope":
            lines = LineStatistics(lines.mean[::-1], lines.score[::-1], lines.information[::-1, ::-1])
        noise, loadings, linear_predictors, scale = _reduce_to_observations(lines, weights)
        # A sample's weight in the variance model is its information about that linear predictor.
        for k, key in enumerate(("spread", "other spread")):
            is_observed = loadings[k, k] > 0
            sd = _estimate_residual_sd(cases, design, noise[k], weights * loadings[k, k] ** 2, key)
            noise[k] = noise[k] / sd
            loadings[k] = loadings[k] / sd
            if transform == "rank":
                noise[k, is_observed] = _rank_within_bands(
                    cases.name, noise[k, is_observed], loadings[k, k, is_observed] ** 2, weights[is_observed]
                )
        first, second = noise + np.einsum("abn,bn->an", loadings, linear_predictors)
        is_plain = transform != "rank" and not (
            cases.null_fit_cache["spread"] or cases.null_fit_cache["other spread"]
        )
        unit = "the trait's own" if transform == "none" else "SD of the trait"
        return Specification(
            LevelAndSlope(len(design.basis)),
            design,
            np.array([first, *loadings[0], second, loadings[1, 1]]),
            f"{unit}, per unit of time" if is_slope else f"{unit}, at time {origin:.10g}",
            scale=scale * (trait_sd if transform == "none" else 1) / float(time_sd if is_slope else 1),
            transform=None if transform == "rank" else transform,  # the ranks are of residuals, not of visits
            refit=VarianceComponentRefit(cases.name, standardised, scale) if is_plain else None,
        )

    def describe_test(self, kind: str, options: Record) -> str:
        return "t tests"

    def describe_model(self, kind: str, options: Record) -> str:
        return f"a linear mixed model with a random level and a random slope on {options['time']}"

    def get_methods_text(self, options: Record) -> list[str]:
        ranks = " Each person's residual level and slope were rank-normalised."
        return [
            "The genotype and every covariate acted on both the level and the slope, and the variance "
            "components were those of the model without a variant. The mean included a cubic spline in time "
            "where a straight line was rejected." + ranks * (options["transform"] in (None, "rank"))
        ]


FAMILY = LongitudinalFamily()
