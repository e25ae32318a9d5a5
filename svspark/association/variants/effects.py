"""A block of variants' estimates and tests, as they are reported."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Batch, Indexer
from svspark.association.variants.dispersion import Dispersion
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import Likelihood
from svspark.inference.tails.saddlepoint import MIN_SADDLEPOINT_Z
from svspark.pvalues import log_p_to_z, z_to_log_p
from svspark.results.columns import Status, Test


@dataclass
class AssociationResults(Batch):
    """The status, estimates and natural-log p-values of a batch of variants. NaN is a missing value."""

    status: NDArray[np.int8]
    test: NDArray[np.int8]
    beta: Array
    se: Array
    log_p: Array
    log_p_wald: Array
    log_p_lrt: Array
    gamma1: Array
    gamma1_se: Array
    log_p_sv: Array
    beta_ipw: Array
    se_ipw: Array
    log_p_ipw: Array
    log_or: Array
    log_or_se: Array
    beta_main: Array
    se_main: Array
    log_p_marginal: Array
    log_p_joint: Array
    beta_sv: Array
    se_sv: Array
    sv_weight: Array

    @classmethod
    def create_untested(cls, status: NDArray[np.integer]) -> AssociationResults:
        """Return results that have only `status`, with NaN in every estimate."""
        codes = status.astype(np.int8), np.zeros(len(status), np.int8)
        return cls(*codes, *np.full((len(fields(cls)) - len(codes), len(status)), np.nan))

    @classmethod
    def from_fit(
        cls, model: Likelihood, fit: Estimates, n_samples: np.ndarray, wald: bool
    ) -> AssociationResults:
        """Return `model`'s results for `fit`, on `n_samples` calls each. `wald` makes `p` the Wald test."""
        effects = cls.create_untested(np.full(len(fit.log_likelihood_ratio), Status.ok))
        with np.errstate(all="ignore"):
            effects.se, effects.log_p_wald, effects.log_p_lrt = model.compute_tests(fit, n_samples)
        effects.beta = fit.params[:, 0].copy()
        if wald or (model.reported_test == "t" and not model.has_enumerable_outcomes):
            effects.log_p[:] = effects.log_p_wald
            effects.test[:] = Test.t if model.reported_test == "t" else Test.wald
        elif model.has_enumerable_outcomes:
            effects.log_p[:] = fit.score_log_p
            effects.test[:] = np.where(np.abs(fit.score) < MIN_SADDLEPOINT_Z, Test.score, Test.spa)
        else:
            effects.log_p[:] = effects.log_p_lrt
            effects.test[:] = Test.lrt
        effects.status[np.isnan(fit.error) | np.isnan(effects.log_p)] = Status.not_converged
        effects.status[fit.is_collinear] = Status.collinear
        return effects

    def add_disease_effect(self, gamma1: Array, variance: Array) -> None:
        self.gamma1[:] = gamma1
        self.gamma1_se[:] = np.sqrt(variance)

    def copy_joint_fit(self) -> None:
        """Keep a secondary trait's `beta`, `se` and `log_p` in the columns of the joint model."""
        self.beta_sv[:] = self.beta
        self.se_sv[:] = self.se
        self.log_p_sv[:] = self.log_p

    def rescale(self, factor: Array | float) -> None:
        """Multiply every estimate of the tested effect, and its standard error, by `factor`."""
        for column in self.beta, self.se, self.beta_ipw, self.se_ipw, self.beta_sv, self.se_sv:
            column *= factor

    def add_weighted(self, rows: Indexer, beta: Array, se: Array) -> None:
        with np.errstate(all="ignore"):
            self.beta_ipw[rows] = beta
            self.se_ipw[rows] = se
            self.log_p_ipw[rows] = z_to_log_p(beta / se)

    def add_joint_test(self, marginal: AssociationResults) -> None:
        """Join an interaction's test to that of the variant in the model without it.

        The interaction's score is taken given the main effect, so the two are independent. Their calibrated
        deviates keep the tails and corrections of each, which a likelihood ratio would not.
        """
        self.log_p_marginal = np.where(self.status >= Status.separated, marginal.log_p, np.nan)
        self.log_p_joint = -(log_p_to_z(self.log_p) ** 2 + log_p_to_z(marginal.log_p) ** 2) / 2

    def widen(self, dispersion: Dispersion, model: Likelihood) -> None:
        """Correct the standard errors and p-values of `model` for the score's `dispersion`."""
        lrt_factor = dispersion.variance / dispersion.curvature
        wald_factor = lrt_factor / dispersion.curvature if model.information == "expected" else lrt_factor
        self.se *= np.sqrt(wald_factor)
        self.se_main *= np.sqrt(wald_factor)
        for log_p, factor in (
            (self.log_p, dispersion.variance),
            (self.log_p_wald, wald_factor),
            (self.log_p_lrt, lrt_factor),
        ):
            log_p[:] = dispersion.correct_log_p(log_p, factor)

    def deflate(self, variance: Array, tail: Array) -> None:
        """Correct for the inflation factors of the score's `variance`, and of the tests' χ² in the `tail`."""
        self.se *= np.sqrt(variance)
        for log_p in self.log_p, self.log_p_lrt:
            log_p[:] = z_to_log_p(log_p_to_z(log_p) / np.sqrt(tail))
        self.log_p_wald[:] = z_to_log_p(log_p_to_z(self.log_p_wald) / np.sqrt(variance))

    def columns(self) -> dict[str, np.ndarray]:
        """Return the result columns. A field whose name contains `log_p` becomes a p-value column."""
        logs = {name.removeprefix("log_"): values for name, values in vars(self).items() if "log_p" in name}
        other_columns = {name: values for name, values in vars(self).items() if "log_p" not in name}
        return (
            other_columns
            | {name: np.exp(values) for name, values in logs.items()}
            | {"mlog10p": 0 - self.log_p / np.log(10), "mlog10p_joint": 0 - self.log_p_joint / np.log(10)}
        )

    def blank_failures(self) -> None:
        failed = self.status < Status.separated
        self[failed] = AssociationResults.create_untested(self.status[failed])
