"""The bias that a secondary trait's joint model may have at each variant, and the IPW fit that has none."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from svspark.arrays import Array, Mask
from svspark.association.variants.mixture import Mixture
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.features import Features, MomentRequest
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.inference.cascade import CascadeFitter
from svspark.inference.expansion.one_step import OneStep
from svspark.inference.expansion.sums import INFORMATION_STEP, SCORE_STEP
from svspark.inference.null import NullFit
from svspark.inference.solvers import sandwich
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import invert

STATUS_ROW = 1  # of a secondary trait's outcome
_BIAS_MARGIN = 1.25  # over the bias of a variant that depends on case status alone


class Influence(NamedTuple):
    """Each sample's part in one model's estimate, per unit of its centred genotype: (studies, samples)."""

    values: Array
    information: Array  # with a mean of 1
    squared_scores: Array  # of the tested effect alone

    @classmethod
    def from_null_fit(cls, likelihood: ExactLikelihood, params: Array) -> Influence:
        """`params` has one row for each of the likelihood's studies, which are of equal size."""
        effects = range(len(likelihood.layout.genetic))
        scores = []
        curvatures = []
        for sample_slice, loglik in likelihood.iter_logliks(params, likelihood.get_truncation(2)):
            scores.append([sample_slice.broadcast_to_entries(loglik[a,]) for a in effects])
            pairs = product(effects, effects)
            curvatures.append(
                [
                    sample_slice.broadcast_to_entries(-(1 + (a == b)) * loglik[min(a, b), max(a, b)])
                    for a, b in pairs
                ]
            )
        score = np.hstack(scores).reshape(len(effects), len(params), -1)
        curvature = np.hstack(curvatures).reshape(len(effects), *score.shape)
        direction = invert(np.moveaxis(curvature.mean(3), 2, 0).copy())[:, 0]
        information = np.einsum("sa,sb,absn->sn", direction, direction, curvature) / direction[:, :1]
        return cls(np.einsum("sa,asn->sn", direction, score), information, score[0] ** 2)


def _compute_disease_residuals(design: Array, status: Array, environment: Array | None) -> Array:
    """Return the (directions, samples) along which a variant of the disease departs from its mean.

    They are uncorrelated with `design` and with each other, and have a variance of 1. With an `environment`,
    the second is that of an interaction on the disease.
    """
    directions: list[Array] = []
    for values in [status] if environment is None else [status, status * environment]:
        for basis in design, *(direction[None] for direction in directions):
            values = values - (basis @ values) @ basis / len(values)
        directions.append(values / max(values.std(), 1e-6))
    return np.array(directions)


def _smooth_within_strata(values: Array, design: Array, strata: list[Mask]) -> Array:
    """Return the regression of each row on `design` in each stratum, floored at a fifth of its mean."""
    smoothed = np.empty_like(values)
    for stratum in strata:
        basis = design[:, stratum]
        observed = values[:, stratum]
        fitted = np.linalg.lstsq(basis @ basis.T, basis @ observed.T)[0].T @ basis
        smoothed[:, stratum] = fitted.clip(observed.mean(1, keepdims=True) / 5)
    return smoothed


class _Moments(NamedTuple):
    """Means of the influences' products and of the informations, over samples in given proportions."""

    sv_variance: Array
    ipw_variance: Array
    covariance: Array
    sv_information: Array
    ipw_information: Array


@dataclass(frozen=True)
class BiasModel:
    """What the null fits say of any variant. The last axis runs over studies, of which a scan has one."""

    case_fraction: float
    moments: Array  # (controls and cases, fields of _Moments, studies)
    slopes: Array  # (directions, studies): the joint estimate's bias in SEs, per unit of the disease's z
    control_variance: Array  # of IPW's score
    has_enumerable_outcomes: bool

    @classmethod
    def from_influences(
        cls, sv: Influence, ipw: Influence, status: Array, design: Array, environment: Array | None,
        has_enumerable_outcomes: bool,
    ) -> tuple[BiasModel, list[tuple[Array, int]]]:  # fmt: skip
        """Return the model, and each feature that `compute_mixture` needs summed, with its power of g."""
        strata = [status == 0, status == 1]
        terms = sv.values**2, ipw.values**2, sv.values * ipw.values, sv.information, ipw.information
        moments = np.array([[term[:, stratum].mean(1) for term in terms] for stratum in strata])
        residuals = _compute_disease_residuals(design, status, environment)
        slopes = residuals @ (sv.values - ipw.values).T / len(status) / sv.values.std(1)
        ipw_variances = _smooth_within_strata(ipw.squared_scores, design, strata)
        model = cls(
            float(status.mean()),
            moments,
            slopes,
            ipw_variances[:, strata[0]].mean(1),
            has_enumerable_outcomes,
        )
        return model, [(status, 2), (ipw_variances, 2), *((residual, 1) for residual in residuals)]

    def _interpolate(self, case_fraction: Array | float) -> _Moments:
        return _Moments(*self.moments[0] * (1 - case_fraction) + self.moments[1] * case_fraction)

    def compute_mixture(
        self, step: OneStep, sums: Array, sum_squares: Array, carrier_counts: Counts
    ) -> Mixture:
        """Return each variant's mixture, given IPW's `step` and the (features, variants) `sums`."""
        case_fraction = (sums[0] / sum_squares).clip(0, 1)
        carrier_counts = carrier_counts.clip(1)

        # One more carrier among the controls stands for those that a sample may lack by chance, each of whom
        # would outweigh many cases in IPW.
        expected = self._interpolate(case_fraction * carrier_counts / (carrier_counts + 1))
        model_variance = sums[1] + self.control_variance * sum_squares / carrier_counts
        model_variance *= step.inverse_information**2 / step.inflation
        # The sandwich variance is too small on the short side of a skewed score, and the model's on the long
        # side. Weights of 1/3 and 2/3 give Bernstein's tail.
        stable_se = np.sqrt((np.nan_to_num(step.se**2) + 2 * model_variance) / 3)

        # The bias arises in the cases, so it grows with their fraction of the variant's information.
        smoothed = (case_fraction * carrier_counts + self.case_fraction) / (carrier_counts + 1)
        leverage = (smoothed / self.case_fraction / self._interpolate(smoothed).sv_information).clip(1)
        disease_chi2 = sums[2:] ** 2 * step.inflation / sum_squares
        squared_bias = (_BIAS_MARGIN * leverage) ** 2 * (self.slopes**2 * (disease_chi2 - 1).clip(0)).sum(0)

        dispersion = self._compute_dispersion(case_fraction)
        sv_sd, ipw_sd = np.sqrt([expected.sv_variance, expected.ipw_variance])
        return Mixture(
            ipw_beta=step.beta,
            ipw_se=step.se,
            stable_ipw_se=stable_se,
            ipw_z=step.beta / stable_se,
            se_ratio=ipw_sd / sv_sd * expected.sv_information / expected.ipw_information,
            correlation=expected.covariance / (sv_sd * ipw_sd),
            sv_dispersion=dispersion,
            squared_bias=squared_bias / dispersion,
        )

    def _compute_dispersion(self, case_fraction: Array) -> Array:
        """Allow for a continuous trait whose variance differs by case status, which the model pools."""
        if self.has_enumerable_outcomes:
            return np.ones(len(case_fraction))
        carriers = self._interpolate(case_fraction)
        all_samples = self._interpolate(self.case_fraction)
        return carriers.sv_variance / carriers.sv_information / all_samples.sv_variance


class Shrinkage:
    """One secondary trait's IPW model and bias model, applied to blocks of genotypes."""

    def __init__(self, joint: NullFit, ipw_fitter: CascadeFitter, environment: Array | None) -> None:
        self.joint = joint
        self.ipw_fitter = ipw_fitter
        self._environment = environment

    @cached_property
    def _model_and_request(self) -> tuple[BiasModel, MomentRequest]:
        joint = self.joint
        sv, ipw = (
            Influence.from_null_fit(null.likelihood, null.params) for null in (joint, self.ipw_fitter.null)
        )
        model, terms = BiasModel.from_influences(
            sv,
            ipw,
            joint.outcome[STATUS_ROW],
            joint.design,
            self._environment,
            joint.model.has_enumerable_outcomes,
        )
        factors, powers = map(list, zip(*terms))
        features = Features(joint.design, [1] * len(terms))
        features.factors[:] = np.vstack(factors).T
        steps = np.array([SCORE_STEP if power == 1 else INFORMATION_STEP for power in powers])
        return model, MomentRequest(features, np.arange(len(terms)), np.array(powers), steps)

    def get_request(self, over_missing_calls: bool) -> MomentRequest:
        """Return the sums that every variant needs. Over missing calls, those of the IPW fit suffice."""
        return (
            self.ipw_fitter.get_one_step_request(True) if over_missing_calls else self._model_and_request[1]
        )

    def compute_mixture(self, predictors: CentredGenotypes, carrier_counts: Counts, rough: bool) -> Mixture:
        """Return each variant's mixture. If `rough`, its sums may come from rounded features."""
        model, request = self._model_and_request
        step = self.ipw_fitter.fit_one_step(predictors, rough)
        sums = predictors.moments(request, rough).T
        return model.compute_mixture(step, sums, predictors.sum_squares, carrier_counts)

    def fit_ipw(self, predictors: CentredGenotypes) -> Array:
        """Return (2, variants): the full IPW fit's estimate and sandwich standard error, or NaN."""
        fitter = self.ipw_fitter
        parts = []
        start = fitter.compute_initial_params(predictors)
        bounds = fitter.layout.compute_bounds(predictors.reach)
        for batch, likelihood in fitter.iter_likelihoods(predictors):
            best = likelihood.maximise(start[batch], likelihood.layout.estimated, bounds[batch])
            se = np.sqrt(sandwich.compute_variance(likelihood, best, STATUS_ROW))
            parts.append(np.where(best.converged, [best.params[:, 0], se], np.nan))
        return np.hstack(parts)

    def refit_ipw(self, mixture: Mixture, predictors: CentredGenotypes, rows: Mask) -> None:
        """Replace the one-step estimates of `rows`, which are poor for a large effect, by the full fit's."""
        beta, se = self.fit_ipw(predictors[rows])
        subset = mixture[rows]
        is_fitted = np.isfinite(se)
        subset.ipw_beta[is_fitted] = beta[is_fitted]
        subset.ipw_se[is_fitted] = subset.stable_ipw_se[is_fitted] = se[is_fitted]
        mixture[rows] = subset
