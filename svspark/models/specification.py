"""The specification of one trait's model, and helpers that the families use to build it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svspark.arrays import Array, Mask
from svspark.errors import InputError
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import Likelihood
from svspark.inference.null import NotConvergedError, NullFit
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.models.case_control import CaseControl, compute_population_weights
from svspark.models.heteroscedasticity import Heteroscedastic, estimate_log_sd
from svspark.models.normal import Normal
from svspark.options.association import ModelOptions
from svspark.study import transforms
from svspark.study.design import Design
from svspark.study.trait import CompleteCases

MAX_COVARIATES = 200
_UNITS = {
    "rank": "SD of the rank-normalised trait",
    "standardize": "SD of the trait",
    "none": "the trait's own",
}


@dataclass(frozen=True)
class Specification:
    """The likelihood, data and tests of one trait, as its family defines them."""

    model: Likelihood
    design: Design
    outcome: Array  # (rows, samples), the trait first; a continuous one has been centred and scaled
    unit: str  # of beta
    centre: float = 0.0  # the trait is centre + scale · outcome[0]
    scale: Any = 1.0  # a number, or one for each of a stack of studies
    transform: str | None = None
    effect_scale: tuple[float, float] = (1.0, 1.0)  # further factors on beta and on gamma1
    log_sd: Array | None = None  # of each sample, if it varies; a continuous outcome is divided by the SD
    residual_covariance: sparse.csr_array | None = None  # if the family knows it; see models/mixed.py
    # The remaining fields select tests in addition to the likelihood's.
    wald: bool = False  # whether `p` is the Wald test
    has_gamma1: bool = False  # whether the second genetic effect is that on what the study was sampled on
    main_effect: int | None = None  # with an interaction, the main effect's index among the genetic effects
    environment: Array | None = None  # of that interaction, standardised
    marginal: Specification | None = None  # the same model without that interaction
    polish: Callable[[ExactLikelihood, Array], Array] | None = None  # refines a hit's estimates
    # Corrects in place the finite estimates for which `model` is not close enough to the true likelihood.
    refit: Callable[[NullFit, CentredGenotypes, Estimates, Mask], None] | None = None
    penalised: Likelihood | None = None  # for Firth's fit, if `model`'s cells do not give its information
    case_control: CaseControl | None = None
    weighted: Likelihood | None = None  # the IPW model, towards which `case_control` is shrunk
    by_cells: Callable[[Array, Array], Estimates] | None = (
        None  # replaces the fit; see `interpolate_onto_cells`
    )

    def with_spread(self) -> Specification:
        """Return the specification whose models read each sample's SD from the outcome's last row."""
        if self.log_sd is None:
            return self
        outcome = np.vstack([self.outcome, np.exp(self.log_sd)])
        return replace(
            self,
            model=Heteroscedastic(self.model),
            outcome=outcome,
            weighted=self.weighted and Heteroscedastic(self.weighted),
        )

    def fit_null(self, name: str, null_fit_cache: dict[str, Any]) -> NullFit:
        """Fit the null model of the trait `name`, using `null_fit_cache`. Raises InputError on failure."""
        try:
            null = NullFit.fit(self.model, self.design.basis, self.outcome, null_fit_cache)
        except NotConvergedError:
            raise make_convergence_error(name) from None
        if self.model.levels and abs(null.quadratic.value[0]) < 1e-3:
            raise InputError(f"The covariates predict {name} perfectly. Leave out those that repeat it.")
        return null


def make_convergence_error(name: str) -> InputError:
    """Return the error for the trait `name` whose null model does not converge."""
    return InputError(
        f"The model of {name} without a variant does not converge. Look for a covariate that "
        "nearly determines it, or for extreme outliers."
    )


def build_design_matrix(
    cases: CompleteCases,
    leading: dict[str, np.ndarray] | None = None,
    trailing: dict[str, np.ndarray] | None = None,
) -> Design:
    """Build the design from `leading`, the covariates of `cases`, and `trailing`."""
    sample_count = len(cases.values)
    covariate_count = len(cases.covariates)
    if covariate_count > MAX_COVARIATES:
        raise InputError(
            f"{cases.name} has {covariate_count:,} covariate columns and the limit is {MAX_COVARIATES}. "
            "A text covariate makes one for each of its values."
        )
    design = Design.from_covariates((leading or {}) | cases.covariates | (trailing or {}), sample_count)
    if sample_count < len(design.basis) + 2:
        raise InputError(
            f"{cases.name} has {sample_count} samples, too few for {covariate_count} covariates "
            "and a variant."
        )
    return design


def compute_sample_weights(cases: CompleteCases, options: ModelOptions) -> Array:
    """Return weights for `cases` that sum to 1 and undo any case-control sampling in `options`."""
    if cases.primary is None or options.prevalence is None:
        return np.full(len(cases.values), 1 / len(cases.values))
    return compute_population_weights(cases.primary, options.prevalence)


def continuous(
    model: Likelihood, cases: CompleteCases, options: ModelOptions, design: Design
) -> Specification:
    """Specify `model` on `design` for the continuous trait `cases`, transformed as `options` say."""
    values = cases.values
    weights = compute_sample_weights(cases, options)
    basis = design.basis
    transform = select_transform(cases, options, design)
    if transform == "standardize":
        is_control = np.ones(len(values), bool) if options.prevalence is None else cases.primary == 0
        values = transforms.standardize(values, np.asarray(is_control))
    elif transform == "rank":
        values = transforms.compute_normal_scores(values, weights)
    log_sd = None
    is_tied = transforms.is_heavily_tied(cases.values, weights)
    if options.method == "calibrated" and not is_tied:
        noise = transforms.compute_residuals(values, weights, basis)
        log_sd = estimate_log_sd(Normal(1), design, noise[None] / noise.std(), weights, cases.null_fit_cache)
    if transform == "rank" and len(basis) > 1 and not is_tied:
        values = transforms.rank_residuals(values, weights, basis, 1.0 if log_sd is None else np.exp(log_sd))
    return scaled(model, values, weights, design, transform, log_sd)


def select_transform(cases: CompleteCases, options: ModelOptions, design: Design) -> str:
    """Return the transform's name for `cases`. Raises InputError if `design` predicts the trait exactly."""
    noise = transforms.compute_residuals(cases.values, compute_sample_weights(cases, options), design.basis)
    if noise.std() < 1e-7 * cases.values.std():
        raise InputError(f"The covariates predict {cases.name} perfectly. Leave out those that repeat it.")
    return options.transform or ("rank" if options.method == "calibrated" else "standardize")


def scaled(
    model: Likelihood, values: Array, weights: Array, design: Design, transform: str, log_sd: Array | None
) -> Specification:
    """Specify `model` for `values`, centred and scaled to a weighted residual variance of 1."""
    sd = 1.0 if log_sd is None else np.exp(log_sd)
    noise = transforms.compute_residuals(values, weights / sd**2, design.basis) / sd
    centre = float(weights @ values)
    scale = float(np.sqrt(weights @ noise**2))
    outcome = (values - centre) / (scale * sd)
    return Specification(
        model, design, outcome[None], _UNITS[transform], centre, scale, transform, log_sd=log_sd
    )
