"""One pass over the genotypes for several models.

They share the search for each variant's carriers and the loading of their covariates. A model's features are
zero for the samples that it leaves out, and its covariates are mixtures of the joint ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from svspark.arrays import Array, Indexer, Mask
from svspark.genotypes.kernels.features import Features, Indices, MomentRequest

Requests = Callable[[bool], MomentRequest]  # a model's moments, or if given True, its sums over the uncalled
_UNEXPLAINED = 1e-10  # of a column's variance, from which it is no mixture of the joint ones
_LARGEST_SHARE = 30  # in a mixture; a larger one would magnify the rounding of the sums


@dataclass(frozen=True)
class Embedding:
    """How a model's samples and design lie within the joint ones."""

    rows: Indices | slice
    mixtures: Array  # (its columns, joint columns)
    own: dict[int, Array]  # its columns that are no mixtures, such as a polygenic score

    @classmethod
    def of(cls, design: Array, joint: Array, rows: Indices) -> Embedding:
        """Both designs are orthonormal on their own samples, with the intercept first."""
        part = joint.take(rows, 1)
        overlap, gram = design @ part.T / len(rows), part @ part.T / len(rows)
        mixtures = overlap @ np.linalg.pinv(gram, 1e-10, hermitian=True)
        is_own = (1 - (mixtures * overlap).sum(1) > _UNEXPLAINED) | (np.abs(mixtures).max(1) > _LARGEST_SHARE)
        mixtures[0] = np.eye(len(joint))[0]
        return cls(rows, mixtures.round(9), {j: design[j] for j in range(1, len(design)) if is_own[j]})

    @classmethod
    def identity(cls, design: Array) -> Embedding:
        return cls(slice(None), np.eye(len(design)), {})


class JointTable:
    """Several models' features side by side. Equal factors, such as linear models' weights, are kept once."""

    def __init__(self, design: Array, parts: Sequence[tuple[MomentRequest, Embedding]]) -> None:
        self._n_samples = design.shape[1]
        self._factors: dict[bytes, int] = {}  # each one's number, by its values
        self._sums: dict[tuple[int, int, int], int] = {}  # each one's number, by factor, column and power
        self._leeway: dict[int, float] = defaultdict(lambda: np.inf)  # of each sum
        self._recipes = {part: self._add(part, embedding) for part, embedding in parts}
        factors, columns, powers = np.array(list(self._sums)).T
        widths = [int(columns[factors == k].max()) + 1 for k in range(len(self._factors))]
        features = Features(design, widths)
        while self._factors:
            values, k = self._factors.popitem()
            features.factors[:, k] = np.frombuffer(values, np.float32)
        numbers = [features.of_factor(k)[j] for k, j in zip(factors, columns)]
        may_round = all(part.leeway is not None for part, _ in parts)
        leeway = np.array([self._leeway[n] for n in range(len(numbers))]) if may_round else None
        self.wanted = MomentRequest(features, np.array(numbers), powers.copy(), leeway)

    def _add(self, part: MomentRequest, embedding: Embedding) -> tuple[Indices, Array | None]:
        """Return the joint sums that a part needs, and the matrix, if any, that turns them into its own."""

        @cache
        def factor(k: int, own_column: int) -> int:
            values = np.zeros(self._n_samples, np.float32)
            values[embedding.rows] = part.features.factors[:, k] * embedding.own.get(own_column, 1)
            return self._factors.setdefault(values.tobytes(), len(self._factors))

        recipe: dict[int, Array] = defaultdict(lambda: np.zeros(len(part.columns)))
        places = part.features.places()
        for n, (feature, power) in enumerate(zip(part.columns, part.powers)):
            k, j = places[feature]
            joint, shares = (
                (factor(k, j), [1]) if j in embedding.own else (factor(k, 0), embedding.mixtures[j])
            )
            for column in np.flatnonzero(shares).tolist():
                number = self._sums.setdefault((joint, column, power), len(self._sums))
                recipe[number][n] = shares[column]
                if part.leeway is not None:
                    own = part.leeway[n] / max(abs(shares[column]), 1)
                    self._leeway[number] = min(self._leeway[number], own)
        matrix = np.array(list(recipe.values()))
        return np.array(list(recipe)), None if np.array_equal(matrix, np.eye(len(matrix))) else matrix

    def __contains__(self, part: MomentRequest) -> bool:
        return part in self._recipes

    def own_sums(self, part: MomentRequest, sums: Array, rows: Indices) -> Array:
        """Return one part's sums for some variants, given everyone's."""
        columns, matrix = self._recipes[part]
        picked = sums[rows[:, None], columns]
        return picked if matrix is None else picked @ matrix


@dataclass
class JointTables:
    """One table for the moments, and one for the sums over missing calls. Each is built when first needed."""

    design: Array
    models: Sequence[tuple[Requests, Embedding]]
    _built: dict[bool, JointTable] = field(default_factory=dict)

    def __getitem__(self, of_uncalled: bool) -> JointTable:
        if of_uncalled not in self._built:
            parts = [(requests(of_uncalled), embedding) for requests, embedding in self.models]
            self._built[of_uncalled] = JointTable(self.design, parts)
        return self._built[of_uncalled]


@dataclass(frozen=True)
class SharedSums:
    """The sums of some of a block's variants. The first model to need a variant's makes them for all."""

    tables: JointTables
    make: Callable[[Indices, MomentRequest], Array]  # for variants of the block, over the joint samples
    mean: Array  # of each of these variants in those samples, at which the moments are centred
    suits_rounding: Mask  # in those samples
    rows: Indices  # these variants in the block
    n_variants: int  # in the block
    _made: dict[bool, tuple[Array, Mask]] = field(default_factory=dict)

    def __getitem__(self, variants: Indexer) -> SharedSums:
        return replace(
            self,
            mean=self.mean[variants],
            suits_rounding=self.suits_rounding[variants],
            rows=self.rows[variants],
        )

    @property
    def is_exact(self) -> Mask:
        """Tell whose moments do not come from rounded features."""
        return ~self.suits_rounding | (self.tables[False].wanted.leeway is None)

    def holds(self, wanted: MomentRequest) -> bool:
        return wanted in self.tables[wanted.is_of_uncalled]

    def get(self, wanted: MomentRequest) -> Array:
        table = self.tables[kind := wanted.is_of_uncalled]
        if kind not in self._made:
            shape = self.n_variants, len(table.wanted.columns)
            self._made[kind] = np.empty(shape), np.zeros(self.n_variants, bool)
        sums, is_made = self._made[kind]
        if len(new := self.rows[~is_made[self.rows]]):
            sums[new], is_made[new] = self.make(new, table.wanted), True
        return table.own_sums(wanted, sums, self.rows)
