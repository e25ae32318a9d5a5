"""A population model of a disease and two secondary traits, with exact case-control sampling."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_ndtr, logsumexp

from svspark.arrays import Array, Batch, Mask
from svspark.models.links import LINKS
from svspark.options.association import CODED_VALUES

_MAX_GENOTYPES_PER_BATCH = 2_000_000


def compute_genotype_probabilities(frequency: Array) -> Array:
    """Return the (..., 3) Hardy-Weinberg probabilities of 0, 1 and 2 copies of an allele of `frequency`."""
    return np.stack([(1 - frequency) ** 2, 2 * frequency * (1 - frequency), frequency * frequency], -1)


@dataclass(frozen=True)
class Regression:
    """The coefficients of intercept + Σ variants·g + sex·x₁ + age·x₂ + ancestry·(ancestry index)."""

    intercept: float = 0.0
    variants: Array = field(default_factory=lambda: np.zeros(1))
    sex: float = 0.0
    age: float = 0.0
    ancestry: float = 0.0

    def add_scaled(self, other: Regression, weight: float) -> Regression:
        """Return the regression whose coefficients are `self + weight * other`."""
        return Regression(*(a + weight * b for a, b in zip(vars(self).values(), vars(other).values())))


@dataclass
class Individuals(Batch):
    """The covariates, causal genotypes and traits of simulated samples, with a row for each sample."""

    ancestry: np.ndarray  # the ancestry index; for an admixed sample, its mean weighted by ancestry fraction
    genotypes: NDArray[np.int8]  # (samples, causal variants)
    sex: Array  # 0 or 1
    age: Array  # standard normal in the population
    continuous: Array
    binary: Array
    disease: Array

    def __len__(self) -> int:
        return len(self.sex)

    @classmethod
    def concatenate(cls, batches: list[Individuals]) -> Individuals:
        """Concatenate the rows of `batches`."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(batch).values() for batch in batches))))


@dataclass(frozen=True)
class Population:
    """The generating model P(disease) = F(disease + continuous_effect·y₁ + binary_effect·y₂).

    The secondary traits are y₁ = continuous + N(0, 1) and y₂, with P(y₂ = 1) = F(binary).
    The liability is the disease's linear predictor without its intercept and its term in y₂.
    """

    frequencies: Array  # (ancestries, causal variants); the ancestries are equally common
    disease: Regression
    continuous: Regression = field(default_factory=Regression)
    binary: Regression = field(default_factory=Regression)
    continuous_effect: float = 0.0
    binary_effect: float = 0.0
    truth: str = "probit"  # the link, whose inverse is F
    coding: str = "additive"

    def _compute_log_cdf(self, linear_predictor: Array) -> Array:
        return log_ndtr(linear_predictor) if self.truth == "probit" else log_expit(linear_predictor)

    @cached_property
    def _total_effects(self) -> Regression:
        """The direct effects on the disease plus the indirect effects through y₁."""
        return self.disease.add_scaled(self.continuous, self.continuous_effect)

    def _compute_tilted_distribution(self, tilt: float) -> tuple[Array, Array, float]:
        """Multiply the population's density by exp(`tilt` · liability).

        Return P(ancestry), P(genotype | ancestry) of shape (ancestries, causal variants, 3), and the log of
        the normalizing constant.
        """
        effects = self._total_effects
        ancestry_count = len(self.frequencies)
        weights = compute_genotype_probabilities(self.frequencies)
        weights = weights * np.exp(tilt * effects.variants[:, None] * CODED_VALUES[self.coding])
        log_ancestry_weights = (
            np.log(weights.sum(2)).sum(1)
            + tilt * effects.ancestry * np.arange(ancestry_count)
            - np.log(ancestry_count)
        )
        ancestry_term = logsumexp(log_ancestry_weights)
        normal_term = tilt**2 * (effects.age**2 + self.continuous_effect**2) / 2
        sex_term = np.log((1 + np.exp(tilt * effects.sex)) / 2)
        return (
            np.exp(log_ancestry_weights - ancestry_term),
            weights / weights.sum(2, keepdims=True),
            float(ancestry_term + normal_term + sex_term),
        )

    def _draw_tilted_samples(
        self, rng: np.random.Generator, count: int, tilt: float
    ) -> tuple[Individuals, Array, Array]:
        """Return `count` samples from the tilted density, their liabilities and their disease predictors."""
        effects = self._total_effects
        ancestry_probabilities, genotype_probabilities, _ = self._compute_tilted_distribution(tilt)
        ancestry = np.searchsorted(np.cumsum(ancestry_probabilities)[:-1], rng.random(count))
        cdf = np.cumsum(genotype_probabilities, 2)
        uniform = rng.random((count, cdf.shape[1]))
        genotypes = (uniform > cdf[ancestry, :, 0]).astype(np.int8) + (uniform > cdf[ancestry, :, 1])
        sex = 1.0 * (rng.random(count) * (1 + np.exp(-tilt * effects.sex)) < 1)
        age = rng.standard_normal(count) + tilt * effects.age
        noise = rng.standard_normal(count) + tilt * self.continuous_effect
        samples, predictor = self.compute_traits(ancestry, genotypes, sex, age, noise, rng.random(count))
        return samples, predictor - self.binary_effect * samples.binary - effects.intercept, predictor

    def compute_traits(
        self,
        ancestry: np.ndarray,
        genotypes: np.ndarray,
        sex: Array,
        age: Array,
        continuous_noise: Array,
        binary_uniform: Array,
    ) -> tuple[Individuals, Array]:
        """Return samples with their secondary traits, and the linear predictor of their disease.

        `ancestry`, `genotypes`, `sex` and `age` are as in `Individuals`. `continuous_noise` is the residual
        of y₁, and `binary_uniform` is the U(0, 1) variate that determines y₂. The caller sets `disease`.
        """
        coded_genotypes = np.take(CODED_VALUES[self.coding], genotypes)

        def compute_predictor(model: Regression) -> Array:
            genetic = coded_genotypes @ np.broadcast_to(model.variants, coded_genotypes.shape[1])
            return model.intercept + genetic + model.sex * sex + model.age * age + model.ancestry * ancestry

        binary = self.compute_binary_outcome(compute_predictor(self.binary), binary_uniform).astype(float)
        continuous = compute_predictor(self.continuous) + continuous_noise
        disease_predictor = (
            compute_predictor(self._total_effects)
            + self.continuous_effect * continuous_noise
            + self.binary_effect * binary
        )
        samples = Individuals(ancestry, genotypes, sex, age, continuous, binary, np.zeros_like(binary))
        return samples, disease_predictor

    def compute_binary_outcome(self, linear_predictor: Array, uniform: Array) -> Mask:
        """Return where `uniform` < F(`linear_predictor`)."""
        return LINKS[self.truth].quantile(uniform) < linear_predictor

    @cached_property
    def _envelope(self) -> tuple[float, float]:
        """The tilt and log c of the bound P(disease) ≤ c·exp(tilt · liability) that rejects fewest draws."""
        liabilities = np.linspace(-60, 60, 12001)
        tilts = np.linspace(0, 6 if self.truth == "probit" else 1, 61)
        log_risk = self._compute_log_cdf(
            liabilities + self._total_effects.intercept + max(self.binary_effect, 0)
        )
        log_bounds = np.array([np.max(log_risk - tilt * liabilities) for tilt in tilts]) + 1e-4
        best = np.argmin(log_bounds + [self._compute_tilted_distribution(tilt)[2] for tilt in tilts])
        return float(tilts[best]), float(log_bounds[best])

    def with_prevalence(self, prevalence: float) -> Population:
        """Return a copy whose disease intercept gives `prevalence`, with a relative error of about 0.2%.

        The prevalence is estimated by importance sampling, in three rounds of increasing size.
        """
        population = self
        rng = np.random.default_rng(0)
        max_count = 20 * _MAX_GENOTYPES_PER_BATCH // self.frequencies.shape[1]
        for count in (2_000, 20_000, 400_000):
            tilt = population._envelope[0]
            _, liability, predictor = population._draw_tilted_samples(rng, min(count, max_count), tilt)
            log_normalizer = population._compute_tilted_distribution(tilt)[2]
            log_weights = log_normalizer - tilt * liability - np.log(len(predictor))
            shift = 0.0
            for _ in range(30):  # Newton's method; the log prevalence is concave in `shift`
                log_prevalence, perturbed = (
                    logsumexp(log_weights + self._compute_log_cdf(predictor + shift + h)) for h in (0, 1e-5)
                )
                difference = max(perturbed - log_prevalence, 1e-12)
                step = np.clip((np.log(prevalence) - log_prevalence) * 1e-5 / difference, -3, 3)
                shift += step
                if abs(step) < 1e-6:
                    break
            disease = replace(population.disease, intercept=population.disease.intercept + shift)
            population = replace(population, disease=disease)
        return population

    def draw_samples(self, rng: np.random.Generator, count: int, is_case: bool) -> Individuals:
        """Draw `count` cases, or controls if `is_case` is false, by rejection sampling with `rng`.

        Cases are proposed from the tilted density, so a rare disease costs no more than a common one.
        """
        tilt, log_bound = self._envelope if is_case else (0.0, 0.0)
        batches = []
        accepted_count = proposed_count = 0
        while accepted_count < count:
            batch_size = min(
                int((count - accepted_count) * (proposed_count + 1) / (accepted_count + 1) * 1.03) + 20,
                _MAX_GENOTYPES_PER_BATCH // self.frequencies.shape[1],
            )
            proposals, liability, predictor = self._draw_tilted_samples(rng, batch_size, tilt)
            log_probability = self._compute_log_cdf(predictor if is_case else -predictor)
            log_acceptance = log_probability - tilt * liability - log_bound
            batches.append(proposals[np.flatnonzero(-rng.standard_exponential(batch_size) < log_acceptance)])
            accepted_count += len(batches[-1])
            proposed_count += batch_size
        samples = Individuals.concatenate(batches)[:count]
        samples.disease[:] = is_case
        return samples
