"""Families and admixed people by gene dropping, with traits that no variant affects."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from svspark.execution.executor import Executor
from svspark.execution.scratch import Scratch
from svspark.genotypes.matrices import Calls
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.io.storage import Location
from svspark.population_structure.pipeline import find_structure

# Each member's parents, or None for a founder, or the member that it is a copy of; then how many are hidden.
PEDIGREES = {
    "unrelated": ([None], 0),
    "twins": ([None, 0], 0),
    "sib pairs": ([None, None, (0, 1), (0, 1)], 2),
    "nuclear": ([None, None, *[(0, 1)] * 6], 0),
    "three generations": ([None] * 4 + [(0, 1), (0, 1), (2, 4), (2, 4), (3, 5), (3, 5)], 0),
}
H2, HOUSEHOLD, PREVALENCE = 0.5, 0.05, 0.05


@dataclass(frozen=True)
class Cohort:
    """Family after family. With an `fst`, each family has its own mix of two ancestries."""

    pedigree: str
    n: int
    fst: float = 0.0
    seed: int = 0

    @cached_property
    def _relationship(self):
        members, hidden = PEDIGREES[self.pedigree]
        matrix = np.eye(len(members))
        for k, parents in enumerate(members):
            if parents is not None:
                matrix[k, :k] = matrix[:k, k] = matrix[np.atleast_1d(parents), :k].mean(0)
        return matrix[hidden:, hidden:]

    @property
    def size(self):
        return len(self._relationship)

    @property
    def relationship(self):
        return sparse.kron(sparse.eye_array(self.n // self.size), self._relationship, "csr")

    @property
    def covariance(self):
        """That of one family's noise."""
        shared = H2 * self._relationship + HOUSEHOLD * (self._relationship >= 0.5)
        return shared + (1 - H2 - HOUSEHOLD) * np.eye(self.size)

    @cached_property
    def ancestry(self):
        return np.random.default_rng(self.seed).beta(0.6, 0.6, self.n // self.size).repeat(self.size)

    def codes(self, rng, frequency):
        """Return (variants, people) genotypes."""
        (members, hidden), mix = PEDIGREES[self.pedigree], self.ancestry[:: self.size].astype(np.float32)
        shape = frequency * (1 - self.fst) / max(self.fst, 1e-9)
        first, second = np.float32(rng.beta(shape, shape * (1 / frequency - 1), (2, len(frequency))))
        chance, drawn = np.outer(first, 1 - mix) + np.outer(second, mix), []
        for parents in members:
            if parents is None:
                drawn.append(rng.random((2, *chance.shape), np.float32) < chance)
            elif isinstance(parents, int):
                drawn.append(drawn[parents])
            else:
                drawn.append(
                    np.array([np.where(rng.integers(0, 2, chance.shape, bool), *drawn[p]) for p in parents])
                )
        return np.stack([pair.sum(0, np.uint8) for pair in drawn[hidden:]], 2).reshape(len(frequency), self.n)

    def calls(self, rng, frequency):
        parts = [
            Calls.pack(self.codes(rng, some)).data
            for some in np.array_split(frequency, 1 + len(frequency) // 200)
        ]
        return Calls(np.concatenate(parts), self.n)

    def noise(self, rng, families=None):
        count = self.n // self.size if families is None else families
        return rng.standard_normal((count, self.size)) @ np.linalg.cholesky(self.covariance).T

    def liability(self, rng):
        """Return a trait and two covariates. Its ancestry is no covariate."""
        covariates = np.column_stack([rng.integers(0, 2, self.n), rng.standard_normal(self.n)])
        mean = covariates @ [0.2, 0.2] + 0.6 * (self.fst > 0) * (self.ancestry - 0.5)
        return mean + self.noise(rng).ravel(), covariates

    def through_probands(self, rng, share):
        """Return a disease, a trait that raises its risk, and age. This share of probands are cases."""
        count = self.n // self.size
        shift = 0.6 * (self.fst > 0) * (self.ancestry.reshape(count, -1) - 0.5)
        chance = share * np.exp(shift[:, 0]) / np.exp(shift[:, 0]).mean() if share < 1 else 1
        wanted, left = rng.random(count) < chance, np.arange(count)
        age, y, ill = np.empty((3, count, self.size))
        while len(left):
            age[left] = rng.standard_normal((len(left), self.size))
            y[left] = 0.2 * age[left] + shift[left] + self.noise(rng, len(left))
            risk = 0.3 * y[left] + 0.2 * age[left] + self.noise(rng, len(left))
            ill[left] = risk > -1.08 * ndtri(PREVALENCE)
            left = left[ill[left, -1] != wanted[left]]
        return ill.ravel(), y.ravel(), age.reshape(-1, 1)


@dataclass(frozen=True)
class InMemory:
    """A genotype source of one chunk."""

    calls: Calls
    chroms: object = "1"
    sex: object = None

    @property
    def samples(self):
        return Samples.from_ids(np.arange(self.calls.n_samples).astype(str), sex=self.sex)

    @property
    def size(self):
        return len(self.calls)

    def chunks(self, selection):
        return [self]

    def read(self):
        places, alleles = np.arange(1, self.size + 1), ["A"] * self.size
        chroms = np.broadcast_to(self.chroms, self.size).tolist()
        yield VariantBlock(
            build_variant_table(chroms, places + 10**7, places.astype(str), alleles, alleles), self.calls
        )


def structure_of(source):
    with TemporaryDirectory() as folder:
        return find_structure(Executor(None), Scratch(Location.from_path(Path(folder))), source, Selection())
