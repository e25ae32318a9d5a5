"""Secondary traits in a study that sampled two bands of a continuous T, such as its tails.

T = η + γ₂y + τ·noise, and the upper band is sampled ρ times as often as the lower. With P and Q
the bands' probabilities given x,

    ℓ = log f(y | x) + log φ_τ(T − η − γ₂y) + [upper] log ρ − log(P + ρQ).

The outcome is (y, T, upper). The linear predictors are μ, η, γ₂, log τ, log ρ and, for a continuous y, log σ.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.inference.likelihood import Likelihood, LinearPredictor, Outcome, discretise_outcomes
from svspark.inference.series import taylor
from svspark.inference.series.taylor import Coefficient, Series
from svspark.models.families.binary import Binary
from svspark.models.family import MID_P_SCORE, Family, Record
from svspark.models.heteroscedasticity import estimate_log_sd
from svspark.models.links import LINKS
from svspark.models.normal import MEAN, compute_log_density
from svspark.models.primary_scale import apply_shape, find_shape
from svspark.models.specification import Specification, build_design_matrix, scaled, select_transform
from svspark.options.association import ModelOptions
from svspark.study import transforms
from svspark.study.design import Design
from svspark.study.trait import CompleteCases

Band = tuple[float, float]  # either end may be infinite
_PRIMARY_PREDICTORS = (
    LinearPredictor("primary", genetic=True, width=None),
    LinearPredictor("gamma2", limit=6.0, sd_power=1),
    *(LinearPredictor(name, limit=6.0) for name in ("log sd of primary", "log sampling ratio")),
)


def _compute_band_probability(band: Band, mean: Series, precision: Series) -> Series:
    """Return the probability of `band` under a normal distribution with `mean` and `precision` = 1 / SD."""
    low, high = band
    sign = np.where(low > mean.value, -1.0, 1.0)  # a difference of lower tails avoids cancellation
    end_cdfs: list[Coefficient] = [
        taylor.ndtr((end - mean) * precision * sign) if np.isfinite(end) else 1.0 * (end * sign > 0)
        for end in (low, high)
    ]
    return (end_cdfs[1] - end_cdfs[0]) * sign


class _ExtremesLikelihood(Likelihood):
    """Base class of the joint likelihoods of a secondary trait and T, conditional on sampling in `bands`."""

    def __init__(self, bands: tuple[Band, Band]) -> None:
        self.bands = bands

    @abstractmethod
    def _compute_trait_loglik(self, linear_predictors: Sequence[Series], y: Coefficient) -> Series:
        """Return log f(`y` | x)."""

    @abstractmethod
    def _compute_sampling_probability(self, linear_predictors: Sequence[Series]) -> Series:
        """Return P + ρQ, the relative probability of being sampled."""

    def _sum_band_probabilities(
        self, linear_predictors: Sequence[Series], mean: Series, precision: Series
    ) -> Series:
        """Return P + ρQ for a normal T with `mean` and `precision` = 1 / SD."""
        lower, upper = (_compute_band_probability(band, mean, precision) for band in self.bands)
        return lower + taylor.exp(linear_predictors[4]) * upper

    def _compute_unnormalised_loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        """Return the log-likelihood of `outcome` without the normalising term log(P + ρQ)."""
        eta, gamma2, log_tau, log_rho = linear_predictors[1:5]
        y, t, upper = outcome
        return (
            self._compute_trait_loglik(linear_predictors, y)
            + compute_log_density(t, eta + gamma2 * y, log_tau)
            + log_rho * upper
        )

    def loglik(self, linear_predictors: Sequence[Series], outcome: Outcome) -> Series:
        return self._compute_unnormalised_loglik(linear_predictors, outcome) - taylor.log(
            self._compute_sampling_probability(linear_predictors)
        )


class ExtremesContinuous(_ExtremesLikelihood):
    linear_predictors = (MEAN, *_PRIMARY_PREDICTORS, LinearPredictor("log sd", limit=6.0))

    def _compute_trait_loglik(self, linear_predictors: Sequence[Series], y: Coefficient) -> Series:
        return compute_log_density(y, linear_predictors[0], linear_predictors[5])

    def _compute_sampling_probability(self, linear_predictors: Sequence[Series]) -> Series:
        mu, eta, gamma2, log_tau, _, log_sd = linear_predictors
        variance = taylor.exp(log_tau * 2.0) + gamma2 * gamma2 * taylor.exp(log_sd * 2.0)
        return self._sum_band_probabilities(
            linear_predictors, eta + gamma2 * mu, taylor.power(variance, -0.5)
        )

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [outcome[0].mean(), 0, 0, 0, 0, 0]


class ExtremesBinary(_ExtremesLikelihood):
    levels = 2

    def __init__(self, bands: tuple[Band, Band], trait: Binary) -> None:
        super().__init__(bands)
        self.trait = trait
        self.linear_predictors = (*trait.linear_predictors, *_PRIMARY_PREDICTORS)

    def _compute_trait_loglik(self, linear_predictors: Sequence[Series], y: Coefficient) -> Series:
        return self.trait.loglik(linear_predictors[:1], (y,))

    def _compute_sampling_probability(self, linear_predictors: Sequence[Series]) -> Series:
        eta = linear_predictors[1]
        gamma2 = linear_predictors[2]
        precision = taylor.exp(-linear_predictors[3])
        absent, present = self.trait.compute_level_probabilities(linear_predictors[:1])
        without_trait, with_trait = (
            self._sum_band_probabilities(linear_predictors, mean, precision) for mean in (eta, eta + gamma2)
        )
        return absent * without_trait + present * with_trait

    def compute_outcome_log_probabilities(
        self, linear_predictors: Sequence[Series], outcome: Outcome
    ) -> list[Series]:
        """Discretise T: in each band and level of y, two points match its conditional mean and variance."""
        eta, gamma2, log_tau, log_rho = (u.value for u in linear_predictors[1:5])
        shift = Series.variable(0, 0.0, taylor.create_truncation([(0, 0)]))
        logliks = []
        weights = []
        for upper, band in enumerate(self.bands):
            # The derivatives of the band's log-probability in the mean give T's moments within it.
            log_band_probabilities = [
                taylor.log(
                    _compute_band_probability(band, shift + eta + gamma2 * y, 0.0 * shift + np.exp(-log_tau))
                )
                for y in (0, 1)
            ]
            for sign in (-1, 1):
                for y, (log_band, level) in enumerate(
                    zip(log_band_probabilities, self.trait.compute_level_probabilities(linear_predictors[:1]))
                ):
                    tau2 = np.exp(2 * log_tau)
                    band_sd = np.sqrt(np.abs(tau2 + 2 * tau2 * tau2 * log_band[0, 0]))
                    t = eta + gamma2 * y + tau2 * log_band[0,] + sign * band_sd
                    logliks.append(
                        self._compute_unnormalised_loglik(linear_predictors, (float(y), t, float(upper)))
                    )
                    weights.append(level.value * np.exp(log_band.value + upper * log_rho))
        return discretise_outcomes(logliks, weights)

    def compute_initial_intercepts(self, outcome: Array) -> list[float]:
        return [*self.trait.compute_initial_intercepts(outcome), 0, 0, 0, 0]


def parse_bands(tails: Sequence[str]) -> tuple[Band, Band]:
    """Parse `tails`, (LOW, HIGH) or (A:B, C:D), into the lower and the upper band."""
    try:
        lower, upper = ([float(end) for end in str(text).split(":")] for text in tails)
        a, b = [-np.inf, *lower][-2:]
        c, d = [*upper, np.inf][:2]
        if a < b <= c < d and max(len(lower), len(upper)) <= 2:
            return (a, b), (c, d)
    except ValueError:
        pass
    argument = ",".join(map(str, tails))
    raise InputError(f"--tails {argument} must be LOW,HIGH or two bands A:B,C:D, in increasing order.")


def _specify_continuous(
    model: Likelihood, cases: CompleteCases, options: ModelOptions, design: Design, rows: list[np.ndarray]
) -> Specification:
    """Specify a continuous trait, transformed given T, with a per-sample SD if that varies.

    `rows` are the outcome's other rows, of which the first is T.
    """
    weights = np.full(len(rows[0]), 1 / len(rows[0]))
    design_with_primary = np.vstack([design.basis, rows[0]])
    values = cases.values
    transform = select_transform(cases, options, design)
    if transform == "standardize":
        values = transforms.standardize(values, weights > 0)
    elif transform == "rank":
        values = transforms.rank_normal_given(values, design_with_primary)
    outcome = np.array([(values - values.mean()) / values.std(), *rows])
    log_sd = estimate_log_sd(model, design, outcome, weights, cases.null_fit_cache)
    if transform == "rank" and log_sd is not None:
        values = transforms.rank_normal_given(cases.values, design_with_primary, np.exp(log_sd))
    return scaled(model, values, weights, design, transform, log_sd)


class ExtremesFamily(Family):
    kinds = ("binary", "continuous")
    samplings = ("extremes",)

    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        assert cases.primary is not None
        design = build_design_matrix(cases)
        bands = np.array(parse_bands(options.tails))
        t = cases.primary
        lower, upper = ((low <= t) & (t <= high) for low, high in bands)
        outside_count = np.sum(~lower & ~upper)
        if outside_count:
            raise InputError(
                f"{outside_count:,} samples of {cases.name} have a --primary value outside --tails. "
                "Give the bounds that the study sampled by, or --remove them."
            )
        if upper.all() or not upper.any():
            raise InputError(
                f"{cases.name} has samples in only one of the --tails ({lower.sum():,} in the lower, "
                f"{upper.sum():,} in the upper), and a secondary trait needs both."
            )
        standardised = (t - t.mean()) / t.std()
        bands = (bands - t.mean()) / t.std()

        def build_design(primary: Array) -> Array:
            if cases.kind == "binary":
                return np.vstack([design.basis, cases.values])
            return np.vstack(
                [design.basis, transforms.rank_normal_given(cases.values, np.vstack([design.basis, primary]))]
            )

        if "primary shape" not in cases.null_fit_cache:
            cases.null_fit_cache["primary shape"] = find_shape(standardised, bands, upper, build_design)
        shape = cases.null_fit_cache["primary shape"]
        # Rescale to unit SD in the sample, which the limits of the linear predictors assume.
        transformed_sd = apply_shape(standardised, *shape).std()
        standardised = apply_shape(standardised, *shape) / transformed_sd
        lower_band, upper_band = map(tuple, (apply_shape(bands, *shape) / transformed_sd).tolist())
        if cases.kind == "binary":
            link = LINKS[options.link]
            specification = Specification(
                ExtremesBinary((lower_band, upper_band), Binary(link)), design, cases.values[None], link.unit
            )
        else:
            specification = _specify_continuous(
                ExtremesContinuous((lower_band, upper_band)), cases, options, design, [standardised, upper]
            )
        outcome = np.array([specification.outcome[0], standardised, upper])
        return replace(specification, outcome=outcome, effect_scale=(1.0, float(t.std())), has_gamma1=True)

    def describe_test(self, kind: str, options: Record) -> str:
        return MID_P_SCORE if kind == "binary" else "likelihood-ratio tests"

    def get_methods_text(self, options: Record) -> list[str]:
        primary = options["primary"]
        low, high = (str(end).replace(":", " to ") for end in options["tails"])
        low = low if " " in low else f"at most {low}"
        high = high if " " in high else f"at least {high}"
        return [
            f"The study sampled the extremes of {primary} ({low}, and {high}), so each trait was modelled "
            f"jointly with {primary}, conditional on that sampling and with the ratio of the two sampling "
            "rates estimated."
        ]


FAMILY = ExtremesFamily()
