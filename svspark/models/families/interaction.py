"""Gene-by-environment interaction: any model with μ + θ₀·g·E in place of μ, and a main effect of g.

For a secondary trait, the disease's predictor gets such a term too. Otherwise an interaction on the disease
would bias the one on the trait, as a main effect would.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svspark.arrays import Array, Mask
from svspark.errors import InputError
from svspark.inference.estimates import Estimates
from svspark.inference.likelihood import EffectTests, Likelihood, Outcome
from svspark.inference.series.taylor import Series, create_truncation
from svspark.models.families.linear import Linear, t_log_p
from svspark.models.families.ordinal import create_discrete_likelihood, specify_discrete
from svspark.models.families.secondary_continuous import SecondaryContinuous
from svspark.models.families.secondary_discrete import SecondaryDiscrete
from svspark.models.family import MID_P_SCORE, Record
from svspark.models.links import LINKS
from svspark.models.normal import Normal
from svspark.models.secondary import SecondaryFamily, specify_secondary
from svspark.models.specification import Specification, build_design_matrix, continuous
from svspark.models.weighted import Weighted
from svspark.options.association import ModelOptions
from svspark.study.design import Design, build_spline_terms
from svspark.study.trait import CompleteCases

_MIN_DF = 3


class _Exposure(NamedTuple):
    """The t test's parameters for a continuous trait. Samples far from the mean environment dominate them."""

    size: float  # effective sample size
    df: float  # `size` minus the degrees of freedom of the covariates and the variant
    variance_ratio: float  # weighted residual variance, over the variance that the model predicts


class Interaction(Likelihood):
    """The likelihood `trait` with interaction terms. The outcome's last row is the standardised environment.

    The genetic predictors are, in order: the tested interaction, any disease's main effect, the trait's main
    effect, and that disease's interaction.
    """

    error_multiplier = 4.0  # each carrier counts E² times

    def __init__(self, trait: Likelihood, exposure: _Exposure | None = None) -> None:
        self._exposure = exposure
        self.main_position = sum(predictor.genetic for predictor in trait.linear_predictors)
        self.trait = trait
        self.information = trait.information
        self.levels = trait.levels
        products = [
            replace(predictor, name="interaction", width=0)
            for predictor in trait.linear_predictors[: self.main_position]
        ]
        self.linear_predictors = tuple(self._arrange_predictors(products, trait.linear_predictors))

    def _arrange_predictors[T](self, products: Sequence[T], base: Sequence[T]) -> list[T]:
        """Merge the interaction terms' `products` and the base model's `base`, in predictor order."""
        return [
            products[0],
            *base[1 : self.main_position],
            base[0],
            *products[1:],
            *base[self.main_position :],
        ]

    def _combine_predictors(self, linear_predictors: Sequence[Series], outcome: Outcome) -> list[Series]:
        """Return the base model's predictors: each main term plus its interaction times the environment."""
        main = self.main_position
        pairs = zip(
            [linear_predictors[main], *linear_predictors[1:main]],
            [linear_predictors[0], *linear_predictors[main + 1 : 2 * main]],
        )
        return [
            *(main_term + product * outcome[-1] for main_term, product in pairs),
            *linear_predictors[2 * main :],
        ]

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return self.trait.loglik(self._combine_predictors(linear_predictors, outcome), outcome[:-1])

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        return self.trait.compute_outcome_log_probabilities(
            self._combine_predictors(linear_predictors, outcome), outcome[:-1]
        )

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return self._arrange_predictors(
            [0.0] * self.main_position, self.trait.compute_initial_intercepts(outcome[:-1])
        )

    def compute_known_predictors(self, means: Array) -> Array:
        return self.trait.compute_known_predictors(means[:-1])

    def is_saturated(self, means: Array, known: Array) -> Mask:
        return self.trait.is_saturated(means[:-1], known)

    def compute_tests(self, fit: Estimates, n_samples: np.ndarray) -> EffectTests:
        """Use t tests for a continuous trait, whose variance may depend on a few exposed samples."""
        if self._exposure is None:
            return super().compute_tests(fit, n_samples)
        size = self._exposure.size
        variance_ratio = self._exposure.variance_ratio
        df = np.full(len(n_samples), self._exposure.df)
        se = np.sqrt(fit.variance[:, 0] * variance_ratio * size / df)
        t = np.sqrt(df / variance_ratio * np.expm1(np.minimum(2 * fit.log_likelihood_ratio / size, 700)))
        return EffectTests(se, t_log_p(fit.params[:, 0] / se, df), t_log_p(t, df))


def _compute_effective_size(
    cases: CompleteCases, basis: Array, sd_column_count: int, weights: Array
) -> tuple[Array, float, float]:
    """Return each sample's fraction of the interaction's information, the effective size, and the df.

    `basis` is the design (columns, samples), of which the first `sd_column_count` rows model the SD. Raises
    InputError if the df is below _MIN_DF.
    """
    assert cases.environment is not None
    fractions = weights * (cases.environment - np.average(cases.environment, weights=weights)) ** 2
    fractions /= fractions.sum()
    leverage = weights * np.einsum("jn,jn->n", basis, np.linalg.pinv((basis * weights) @ basis.T) @ basis)
    size = len(fractions) / np.sum((basis[:sd_column_count] @ fractions) ** 2)
    df = size * (1 - fractions @ leverage) - 1
    if df < _MIN_DF:
        raise InputError(
            f"The interaction in {cases.name} has an effective sample size of about {size:.0f}, which leaves "
            f"{df:.1f} degrees of freedom after the covariates; the minimum is {_MIN_DF}. "
            "Remove some covariates."
        )
    return fractions, float(size), float(df)


def _compute_exposure(base: Specification, cases: CompleteCases, sd_column_count: int) -> _Exposure:
    """Return the cached exposure of `cases`, with the inverse-variance weights of `base`'s null fit."""
    if "exposure" not in cases.null_fit_cache:
        null = base.with_spread().fit_null(cases.name, {})
        logliks = [
            loglik for _, loglik in null.likelihood.iter_logliks(null.params, create_truncation([(0, 0)]))
        ]
        scores, weights = np.hstack([[loglik[0,], -2 * loglik[0, 0]] for loglik in logliks])
        fractions, size, df = _compute_effective_size(cases, null.design, sd_column_count, weights)
        cases.null_fit_cache["exposure"] = [size, df, float(fractions @ (scores**2 / weights))]
    return _Exposure(*cases.null_fit_cache["exposure"])


def _specify_without_interaction(
    cases: CompleteCases, options: ModelOptions, design: Design, sd_column_count: int
) -> Specification:
    """Specify the trait without the interaction term.

    The first `sd_column_count` columns of `design` are the intercept and the environment's spline.
    """
    link = LINKS[options.link]
    prevalence = options.prevalence or 0
    if cases.kind != "continuous":
        specification = specify_discrete(cases, options, design)
        if cases.primary is None:
            return specification
        return specify_secondary(
            specification, SecondaryDiscrete(create_discrete_likelihood(cases, link), prevalence), cases
        )
    # Raises before a fit can fail.
    _compute_effective_size(cases, design.basis, sd_column_count, np.ones(len(cases.values)))
    specification = continuous(Normal(sd_column_count), cases, options, design)
    # log_sd includes the spline, and refitting that would overfit outliers.
    if specification.log_sd is not None:
        specification = replace(specification, model=Normal(1))
        sd_column_count = 1
    if cases.primary is None:
        return specification
    # IPW's sandwich variance needs no model of the SD, and least squares converges in one step.
    specification = replace(specification, model=Linear(len(design.basis)))
    return specify_secondary(specification, SecondaryContinuous(link, prevalence, sd_column_count), cases)


class InteractionFamily(SecondaryFamily):
    """Adjusts for a spline in the environment and for its products with the covariates.

    Without them, a non-linear or covariate-dependent effect of the environment would appear as an
    interaction.
    """

    kinds = ("binary", "ordinal", "continuous")
    interaction = True
    samplings = ("cohort", "case-control")

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        environment = cases.environment
        assert environment is not None
        environment_name = next(name for name, x in cases.covariates.items() if (x == environment).all())
        spline_columns = {
            f"(environment {j})": x for j, x in enumerate([environment, *build_spline_terms(environment).T])
        }
        centred = environment - environment.mean()
        products = {
            f"(environment × {name})": centred * (x - x.mean())
            for name, x in cases.covariates.items()
            if name != environment_name
        }
        design = build_design_matrix(cases, spline_columns, products)
        design = replace(
            design,
            dropped=tuple(
                name for name in design.dropped if name not in (*spline_columns, *products, environment_name)
            ),
        )
        sd_column_count = 1 + len(spline_columns.keys() & design.names)
        base = _specify_without_interaction(cases, options, design, sd_column_count)
        model = Interaction(
            base.model,
            _compute_exposure(base, cases, sd_column_count) if cases.kind == "continuous" else None,
        )
        weighted = None
        if isinstance(base.weighted, Weighted):
            weighted = Weighted(Interaction(base.weighted.trait), base.weighted.prevalence)
        standardised = centred / environment.std()
        return replace(
            base,
            model=model,
            weighted=weighted,
            outcome=np.vstack([base.outcome, standardised]),
            unit=f"{base.unit}, per unit of the environment",
            effect_scale=(1 / float(environment.std()), 1.0),
            main_effect=model.main_position,
            environment=standardised,
            marginal=base.with_spread(),
        )

    def describe_test(self, kind: str, options: Record) -> str:
        return "likelihood-ratio tests" if kind == "continuous" else MID_P_SCORE

    def get_methods_text(self, options: Record) -> list[str]:
        return [
            f"The effect tested was the interaction of the genotype with {options['interaction']}, adjusted "
            f"for the main effects of both; that of {options['interaction']} was free to be non-linear.",
            "The joint test added the squared normal deviates of the interaction and of the genotype's "
            "marginal effect.",
            *(super().get_methods_text(options) if options["primary"] else []),
        ]


FAMILY = InteractionFamily()
