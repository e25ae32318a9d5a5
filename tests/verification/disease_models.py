"""Case-control studies of a secondary trait under disease models that the joint model gets right or wrong.

Phenotypes are drawn from a finite population. Genotypes are drawn given the phenotypes, so that one study
serves for thousands of variants with a chosen disease z and a chosen effect on the trait in the population.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq, fsolve
from scipy.special import expit, logit, ndtri

MODELS = (
    "logistic, weak",
    "logistic, strong",
    "probit, strong",
    "treatment lowers it",
    "disease adds 1 SD",
    "disease adds 2.5 SD",
    "follows severity",
)
_STRATUM_SIZE = 20_000
_LEVEL_QUANTILES = {"binary": [0.85], "ordinal": [0.4, 0.75, 0.93]}


@dataclass(frozen=True)
class Population:
    """Controls come first, and `weights` give the cases their prevalence."""

    covariates: np.ndarray  # (samples, 2)
    trait: np.ndarray
    status: np.ndarray
    weights: np.ndarray
    risk: np.ndarray  # of the disease, given all that precedes it, under a logistic model
    liability_noise: np.ndarray | None  # under a threshold model
    trait_residual: np.ndarray  # of the trait's normal scores on the covariates, with a variance of 1

    def compute_log_likelihood_ratio(self, disease_effect):
        """Return that of each sample's phenotypes with and without one risk allele."""
        if self.liability_noise is not None:
            return disease_effect * self.liability_noise - disease_effect**2 / 2
        return disease_effect * self.status - np.log1p(self.risk * np.expm1(disease_effect))


@cache
def make_population(model, kind, prevalence):
    rng, size = np.random.default_rng(MODELS.index(model)), int(1.1 * _STRATUM_SIZE / prevalence)
    covariates = np.column_stack([rng.standard_normal(size), rng.random(size) < 0.5])
    noise, other_noise = rng.standard_normal((2, size))
    trait, background = covariates @ [0.3, 0.3] + noise, covariates @ [0.3, -0.3]
    if is_threshold_model := model in ("probit, strong", "follows severity"):
        liability = background / 2 + 0.6 * (model == "probit, strong") * noise + other_noise
        severity = liability - np.quantile(liability, 1 - prevalence)
        risk = status = severity > 0
        trait += 2.5 * (model == "follows severity") * severity * status
    else:
        slope = {"logistic, weak": 0.15, "logistic, strong": 0.9, "treatment lowers it": 0.4}.get(model, 0)
        log_odds = background + slope * noise
        risk = expit(log_odds + brentq(lambda a: expit(a + log_odds[:100_000]).mean() - prevalence, -12, 2))
        status = rng.random(size) < risk
        shifts = {
            "disease adds 1 SD": 1,
            "disease adds 2.5 SD": 2.5,
            "treatment lowers it": -1.5 * (other_noise > 0),
        }
        trait += shifts.get(model, 0) * status
    if kind != "continuous":
        trait = np.searchsorted(np.quantile(trait, _LEVEL_QUANTILES[kind]), trait).astype(float)

    rows = np.concatenate([np.flatnonzero(status == is_case)[:_STRATUM_SIZE] for is_case in (False, True)])
    covariates, trait, status = covariates[rows], trait[rows], status[rows] * 1.0
    weights = np.where(status, prevalence, 1 - prevalence) / _STRATUM_SIZE
    _, level = np.unique(trait, return_inverse=True)
    masses = np.bincount(level, weights)
    scores, design = ndtri(masses.cumsum() - masses / 2)[level], np.c_[np.ones(len(rows)), covariates]
    residual = scores - design @ np.linalg.solve(design.T * weights @ design, design.T * weights @ scores)
    residual /= np.sqrt(weights @ residual**2)
    noise = other_noise[rows] if is_threshold_model else None
    return Population(covariates, trait, status, weights, risk[rows], noise, residual)


@dataclass(frozen=True)
class Design:
    model: str
    kind: str
    prevalence: float = 0.02
    case_count: int = 2000
    control_count: int = 2000

    @property
    def population(self):
        return make_population(self.model, self.kind, self.prevalence)

    @cache  # noqa: B019  (designs are few, and live as long as the process)
    def solve_frequencies(self, mac, disease_z, trait_z=0):
        """Return each population member's allele frequency, for a variant with these expected statistics.

        `trait_z` is the population effect over IPW's standard error. At 0, a direct effect on the trait
        cancels the one through the disease, so a test against zero is a test about the true effect.
        """
        population, sizes = self.population, np.array([self.control_count, self.case_count])

        def get_frequencies(params):
            ratio = population.compute_log_likelihood_ratio(params[1])
            return expit(params[0] + ratio + params[2] * population.trait_residual)

        def compute_errors(params):
            frequencies = get_frequencies(params)
            by_status = frequencies.reshape(2, -1).mean(1)
            pooled, in_population = by_status @ sizes / sizes.sum(), population.weights @ frequencies
            z = np.diff(by_status)[0] / np.sqrt(pooled * (1 - pooled) / 2 * (1 / sizes).sum())
            covariance = population.weights @ (frequencies * population.trait_residual)
            effect_z = covariance * np.sqrt(2 * sizes[0] / (in_population * (1 - in_population)))
            return [np.log(2 * pooled * sizes.sum() / mac), z - disease_z, effect_z - trait_z]

        params = fsolve(compute_errors, [logit(mac / 2 / sizes.sum()), 0.1, 0.01])
        assert np.abs(compute_errors(params)).max() < 1e-4, (self, mac, disease_z, trait_z)
        return get_frequencies(params).astype(np.float32)

    def draw_samples(self, rng):
        """Return a study's rows in the population."""
        controls = rng.choice(_STRATUM_SIZE, self.control_count)
        return np.r_[controls, _STRATUM_SIZE + rng.choice(_STRATUM_SIZE, self.case_count)]

    def get_arguments(self, rows):
        """Return the arguments of svspark.fit after the genotypes."""
        population = self.population
        return {
            "trait": population.trait[rows],
            "covariates": population.covariates[rows],
            "primary": population.status[rows],
            "prevalence": self.prevalence,
            "type": self.kind,
        }


def draw_genotypes(rng, frequencies, variant_count):
    uniform = rng.random((variant_count, len(frequencies)), np.float32)
    return (uniform > (1 - frequencies) ** 2).astype(np.int8) + (uniform > 1 - frequencies**2)
