"""A continuous trait with heavy ties, which no transform makes normal.

The fit is the normal model's. The score test uses the empirical distribution of the null residuals,
separately for controls and cases in a case-control study, scaled by each sample's SD in that stratum. The SD
does not weight the fit: here it mostly follows the mean, and so is largest where the effects are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array, Mask
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import EffectTests, Likelihood, Outcome, discretise_outcomes
from svspark.inference.series.taylor import Coefficient, Series
from svspark.models.families import linear, secondary_continuous
from svspark.models.family import Record
from svspark.models.heteroscedasticity import estimate_log_sd
from svspark.models.normal import Normal
from svspark.models.secondary import SecondaryFamily
from svspark.models.specification import Specification, compute_sample_weights
from svspark.options.association import ModelOptions
from svspark.study import transforms
from svspark.study.trait import CompleteCases

_NODE_COUNT = 8  # of the quadrature for a stratum's residuals
_MAX_BANDS = 20  # of the fitted SD


def compute_quadrature(values: Array, node_count: int = _NODE_COUNT) -> list[tuple[float, float]]:
    """Return the (point, probability) pairs of a Gaussian quadrature for `values` (Golub-Welsch).

    The `node_count` points match the first 2·node_count − 1 moments. There are fewer if there are fewer
    distinct values.
    """
    basis = [np.full(len(values), len(values) ** -0.5)]
    while len(basis) < node_count:
        next_vector = values * basis[-1]
        for basis_vector in basis + basis:
            next_vector -= (basis_vector @ next_vector) * basis_vector
        length = np.linalg.norm(next_vector)
        if length < 1e-7:  # as many points as distinct values
            break
        basis.append(next_vector / length)
    points, vectors = np.linalg.eigh((np.array(basis) * values) @ np.array(basis).T)
    return list(zip(points.tolist(), (vectors[0] ** 2).tolist()))


class Tied(Likelihood):
    """The likelihood `normal`, with empirical residual distributions for the score test.

    `compute_stratum_probabilities` gives each sample's probability of each sampling stratum, and `residuals`
    has each stratum's standardised null residuals. The outcome's last rows are the SD that each sample would
    have in each stratum.
    """

    has_enumerable_outcomes = True

    def __init__(
        self,
        normal: Likelihood,
        compute_stratum_probabilities: Callable[[Sequence[Series]], list[Coefficient]],
        residuals: Sequence[Array],
    ) -> None:
        self.normal = normal
        self._compute_stratum_probabilities = compute_stratum_probabilities
        self.linear_predictors = normal.linear_predictors
        self.reported_test = normal.reported_test
        self._stratum_count = len(residuals)
        self.points = [
            (k, *point) for k, values in enumerate(residuals) for point in compute_quadrature(values)
        ]

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        stratum_probabilities = self._compute_stratum_probabilities(linear_predictors)
        sds = outcome[-self._stratum_count :]
        logliks = [
            self.normal.loglik(linear_predictors, (linear_predictors[0].value + residual * sds[k], float(k)))
            for k, residual, _ in self.points
        ]
        return discretise_outcomes(
            logliks, [stratum_probabilities[k] * probability for k, _, probability in self.points]
        )

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return self.normal.loglik(linear_predictors, outcome[: -self._stratum_count])

    def compute_initial_intercepts(self, outcome: Array) -> Sequence[float]:
        return self.normal.compute_initial_intercepts(outcome)

    def compute_known_predictors(self, means: Array) -> Array:
        return self.normal.compute_known_predictors(means)

    def is_saturated(self, means: Array, known: Array) -> Mask:
        return self.normal.is_saturated(means, known)

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        return self.normal.compute_tests(fit, n_samples)


def _estimate_sd_by_band(noise: Array, log_sd: Array | None, stratum: Mask) -> Array:
    """Return for every sample the SD of `noise` among the samples of `stratum` in its band of `log_sd`.

    The true log SD is far from linear here, and depends on the covariates much less in cases than in
    controls.
    """
    if log_sd is None:
        return np.ones(len(noise))
    quantiles = np.linspace(0, 1, min(_MAX_BANDS, 2 + int(stratum.sum()) // 400), endpoint=False)[1:]
    edges = np.unique(np.quantile(log_sd[stratum], quantiles, method="lower")) + 1e-9
    band = np.searchsorted(edges[edges < log_sd[stratum].max()], log_sd)
    mean_squares = np.bincount(band[stratum], noise[stratum] ** 2) / np.bincount(band[stratum])
    return np.sqrt(mean_squares).clip(0.2)[band]


class TiedFamily(SecondaryFamily):
    kinds = ("tied",)
    samplings = ("cohort", "case-control")

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        normal = (linear if cases.primary is None else secondary_continuous).FAMILY.specify(cases, options)
        weights = compute_sample_weights(cases, options)
        noise = transforms.compute_residuals(normal.outcome[0], weights, normal.design.basis)
        log_sd = estimate_log_sd(Normal(1), normal.design, noise[None], weights, cases.null_fit_cache)
        strata = (
            [np.ones(len(noise), bool)] if cases.primary is None else [cases.primary == 0, cases.primary == 1]
        )
        sds = [_estimate_sd_by_band(noise, log_sd, stratum) for stratum in strata]
        residuals = [(noise / sd)[stratum] for sd, stratum in zip(sds, strata)]
        assert isinstance(normal.model, linear.Linear | secondary_continuous.SecondaryContinuous)
        return replace(
            normal,
            model=Tied(normal.model, normal.model.compute_stratum_probabilities, residuals),
            outcome=np.vstack([normal.outcome, *sds]),
        )

    def describe_test(self, kind: str, options: Record) -> str:
        return "score tests with an empirical saddlepoint tail"

    def get_methods_text(self, options: Record) -> list[str]:
        return super().get_methods_text(options) if options["primary"] else []


FAMILY = TiedFamily()
