"""Simulated families and admixed samples. Each sample's marginal distribution is that of `Population`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from svspark.arrays import Array, Mask
from svspark.simulation.population import Individuals, Population

FOUNDER = -1  # the parent index of a member whose parents are outside the pedigree
_HOUSEHOLD_COVARIANCE = 0.05  # the non-genetic covariance of a trait's noise between first-degree relatives
_MAX_SAMPLES_PER_BATCH = 500_000


@dataclass(frozen=True)
class Pedigree:
    """The structure of a family. Parents precede their children, and the last member is the proband."""

    parents: tuple[tuple[int, int], ...]  # each member's father and mother index, or FOUNDER twice
    unobserved_count: int = 0  # the number of leading members who are not in the study

    @property
    def observed_count(self) -> int:
        return len(self.parents) - self.unobserved_count

    @cached_property
    def relationship(self) -> Array:
        """Twice the kinship matrix of all members."""
        matrix = np.eye(len(self.parents))
        for child, parents in enumerate(self.parents):
            if FOUNDER not in parents:
                matrix[child, :child] = matrix[:child, child] = matrix[parents, :child].mean(0)
        return matrix

    def flatten_observed(self, values: np.ndarray) -> np.ndarray:
        """Reshape (members, families, ...) `values` to (observed samples, ...), ordered by family."""
        return values[self.unobserved_count :].swapaxes(0, 1).reshape(-1, *values.shape[2:])

    def transmit_alleles(self, rng: np.random.Generator, genotypes: NDArray[np.uint8]) -> None:
        """Overwrite the children's `genotypes` with alleles that `rng` draws from their parents'.

        `genotypes` has shape (members, families, blocks, variants). One draw serves a whole block, which
        preserves its LD.
        """
        for child, parents in enumerate(self.parents):
            if FOUNDER not in parents:
                random_bits = rng.integers(0, 2, (2, *genotypes.shape[1:-1], 1), np.uint8)
                genotypes[child] = ((genotypes[list(parents)] + random_bits) >> 1).sum(0, np.uint8)


_FOUNDER_PAIR = ((FOUNDER, FOUNDER),) * 2
SINGLETON_PEDIGREE = Pedigree(_FOUNDER_PAIR[:1])
PEDIGREES = {
    "sibs": Pedigree(_FOUNDER_PAIR + ((0, 1),) * 2, unobserved_count=2),
    "nuclear": Pedigree(_FOUNDER_PAIR + ((0, 1),) * 4),
    "three-generations": Pedigree(_FOUNDER_PAIR * 2 + ((0, 1),) * 2 + ((2, 4),) * 2 + ((5, 3),) * 2),
}


@dataclass(frozen=True)
class FamilyBatch:
    """Simulated families with one pedigree. The `members` axis includes the unobserved members."""

    pedigree: Pedigree
    ancestry_fractions: Array  # (members, families, ancestries)
    individuals: Individuals  # the observed members, ordered by family
    causal_genotypes: NDArray[np.uint8]  # (members, families, causal variants)

    def select_families(self, mask: Mask) -> FamilyBatch:
        """Return the families for which `mask` is true."""
        rows = np.arange(len(self.individuals)).reshape(-1, self.pedigree.observed_count)[mask].ravel()
        return FamilyBatch(
            self.pedigree,
            self.ancestry_fractions[:, mask],
            self.individuals[rows],
            self.causal_genotypes[:, mask],
        )

    def __len__(self) -> int:
        return int(self.ancestry_fractions.shape[1])


def _draw_families(
    rng: np.random.Generator,
    population: Population,
    pedigree: Pedigree,
    family_count: int,
    h2: float,
    admixed_fraction: float,
) -> FamilyBatch:
    """Draw families without ascertainment. The founders of a family that is not admixed have one ancestry."""
    member_count = len(pedigree.parents)
    ancestry_count = len(population.frequencies)
    family_ancestry = rng.integers(ancestry_count, size=family_count)
    fractions = np.eye(ancestry_count)[family_ancestry][None].repeat(member_count, 0)
    is_admixed = rng.random(family_count) < admixed_fraction
    # Founders' fractions are Dirichlet around a family mean, so spouses have similar ancestry.
    family_means = rng.dirichlet(np.ones(ancestry_count), is_admixed.sum())
    weights = rng.standard_gamma(20 * family_means + 0.01, (member_count, *family_means.shape)) + 1e-12
    fractions[:, is_admixed] = weights / weights.sum(2, keepdims=True)
    genotypes = rng.binomial(2, (fractions @ population.frequencies).clip(0, 1)).astype(np.uint8)
    pedigree.transmit_alleles(rng, genotypes[..., None])
    sex = rng.integers(2, size=(member_count, family_count)).astype(float)
    for child, (father, mother) in enumerate(pedigree.parents):
        if father != FOUNDER:
            fractions[child] = (fractions[father] + fractions[mother]) / 2
            sex[father] = 1
            sex[mother] = 0

    covariance = h2 * pedigree.relationship + _HOUSEHOLD_COVARIANCE * (pedigree.relationship >= 0.5)
    np.fill_diagonal(covariance, 1)
    noise = np.linalg.cholesky(covariance) @ rng.standard_normal((3, member_count, family_count))
    continuous_noise, binary_noise, disease_noise = map(pedigree.flatten_observed, noise)
    individuals, disease_predictor = population.compute_traits(
        ancestry=pedigree.flatten_observed(fractions) @ np.arange(ancestry_count),
        genotypes=pedigree.flatten_observed(genotypes),
        sex=pedigree.flatten_observed(sex),
        age=rng.standard_normal(len(disease_noise)),
        continuous_noise=continuous_noise,
        binary_uniform=ndtr(binary_noise),
    )
    individuals.disease[:] = population.compute_binary_outcome(disease_predictor, ndtr(disease_noise))
    return FamilyBatch(pedigree, fractions, individuals, genotypes)


def draw_ascertained_families(
    rng: np.random.Generator,
    population: Population,
    pedigree: Pedigree,
    case_count: int,
    control_count: int,
    h2: float,
    admixed_fraction: float,
) -> FamilyBatch:
    """Draw `case_count` families whose proband is a case and `control_count` whose proband is a control.

    Families with `pedigree` are drawn from `population` by rejection sampling with `rng`. `h2` is the
    heritability of each trait's noise, and `admixed_fraction` is the probability that a family is admixed.
    """
    batches = []
    remaining_counts = np.array([control_count, case_count])  # indexed by the proband's status
    batch_size = 64
    max_batch_size = _MAX_SAMPLES_PER_BATCH // len(pedigree.parents)
    while remaining_counts.any():
        batch_size = min(max(2 * batch_size, remaining_counts.sum()), max_batch_size)
        proposals = _draw_families(rng, population, pedigree, batch_size, h2, admixed_fraction)
        status = proposals.individuals.disease.reshape(-1, pedigree.observed_count)[:, -1].astype(int)
        is_accepted = np.where(status, status.cumsum(), (1 - status).cumsum()) <= remaining_counts[status]
        batches.append(proposals.select_families(is_accepted))
        remaining_counts -= np.bincount(status[is_accepted], minlength=2)
    return FamilyBatch(
        pedigree,
        np.concatenate([batch.ancestry_fractions for batch in batches], 1),
        Individuals.concatenate([batch.individuals for batch in batches]),
        np.concatenate([batch.causal_genotypes for batch in batches], 1),
    )
