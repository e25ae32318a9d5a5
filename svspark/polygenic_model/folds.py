"""Cross-validation folds that keep families together."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from svspark.arrays import Array

N_FOLDS = 10
_FAMILY_THRESHOLDS = (
    0,
    0.18,
    0.35,
    0.7,
    np.inf,
)  # of the relationships that hold a family together, tried in turn


@dataclass(frozen=True)
class Folds:
    order: NDArray[np.intp]  # the people, fold after fold
    edges: NDArray[np.intp]

    @classmethod
    def from_relatives(cls, n_people: int, relatives: sparse.csr_array | None) -> Folds:
        """Where distant relatives join much of the cohort into one family, only closer ones count."""
        family = np.arange(n_people)
        for threshold in _FAMILY_THRESHOLDS if relatives is not None else ():
            _, family = connected_components(relatives > threshold, directed=False)  # type: ignore[operator]
            if np.bincount(family).max() <= max(n_people / N_FOLDS / 2, 1):
                break
        family = np.random.default_rng(0).permutation(n_people)[family]
        sizes = np.bincount(family)
        fold = ((sizes.cumsum() - sizes) * N_FOLDS // n_people)[family]
        order = np.argsort(fold, kind="stable")
        return cls(order, np.searchsorted(fold[order], np.arange(N_FOLDS + 1)))

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges)]

    def residuals(self, values: Array, design: Array, weights: Array) -> Array:
        """Return (rows, people) values less their weighted regression on the design within each fold.

        Each fold has its own weights, so it has its own share of whatever the covariates explain.
        """
        residuals = np.empty_like(values)
        for span in self.spans:
            fold_design, weighted = design[:, span], design[:, span] * weights[span]
            slopes = (
                values[:, span] @ weighted.T @ np.linalg.pinv(weighted @ fold_design.T, 1e-10, hermitian=True)
            )
            residuals[:, span] = values[:, span] - slopes @ fold_design
        return residuals
