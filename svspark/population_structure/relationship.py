"""The genomic relationship matrix K of the dense mixed model, stored as markers or as a matrix.

K has a mean diagonal of 1 among the samples. A `chrom` argument names the chromosome that K leaves out.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Array, Mask
from svspark.population_structure.components import Floats
from svspark.population_structure.markers import Packed, select_evenly
from svspark.population_structure.panels import Panel, transpose_to_samples
from svspark.population_structure.vector_products import sum_over_markers, sum_over_samples

MAX_EXACT_SAMPLES = 5_000  # up to which K is formed and factorized
MAX_DENSE_SAMPLES = 100_000  # whose markers take 512 MB
_MIN_GROUP_FRACTION = 0.01  # of the markers; smaller contigs are left out together
_MAX_GROUP_FRACTION = 0.75  # a larger chromosome is not left out, since too few markers would remain
_MARKERS_PER_BLOCK = 2048
_SKETCH_RANK = 256
_SAMPLES_FOR_SCALE = 1024


def group_chromosomes(chroms: NDArray[np.str_]) -> dict[str, str]:
    """Map each chromosome of the markers `chroms` to the first of the group that it is left out with."""
    groups: dict[str, str] = {}
    first = ""
    fraction = 0.0
    for chrom, chrom_fraction in pd.Series(chroms).value_counts(normalize=True, sort=False).items():
        if chrom_fraction >= _MIN_GROUP_FRACTION:
            groups[str(chrom)] = str(chrom)
            continue
        if not first or fraction >= 5 * _MIN_GROUP_FRACTION:
            first = str(chrom)
            fraction = 0.0
        groups[str(chrom)] = first
        fraction = fraction + chrom_fraction
    return groups


@dataclass(frozen=True, eq=False)
class MarkerRelationship:
    """K = Z Z′ / c, for Z the standardized calls of the markers that are not left out."""

    panel: Panel
    chroms: NDArray[np.str_]  # of each marker

    def __len__(self) -> int:
        return len(self.panel.calls)

    @property
    def nbytes(self) -> int:
        """Estimate the memory of the calls and of the cached matrix or sketch."""
        return self.panel.calls.nbytes + 4 * len(self) * (len(self) if self.is_exact else _SKETCH_RANK)

    @property
    def is_exact(self) -> bool:
        return len(self) <= MAX_EXACT_SAMPLES

    @property
    def fingerprint(self) -> np.ndarray:
        return self.panel.calls

    def take(self, rows: NDArray[np.intp]) -> MarkerRelationship:
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, panel=Panel(self.panel.calls[rows], self.panel.frequency))

    @cached_property
    def _groups(self) -> tuple[dict[str, str], NDArray[np.str_]]:
        """Return the group of each chromosome that can be left out, and each marker's group."""
        groups = group_chromosomes(self.chroms)
        by_marker = np.array([groups[chrom] for chrom in self.chroms.tolist()])
        fractions = pd.Series(by_marker).value_counts(normalize=True)
        return {k: group for k, group in groups.items() if fractions[group] <= _MAX_GROUP_FRACTION}, by_marker

    def get_loco_key(self, chrom: str) -> str:
        """Return the chromosome that stands for those left out with `chrom`, or "" if none is left out."""
        return self._groups[0].get(chrom, "")

    def select_markers(self, chrom: str) -> Mask:
        return self._groups[1] != self.get_loco_key(chrom)

    def select_training_markers(self) -> Mask:
        """Select all but some markers that can stand for tested variants: a chromosome, or a last tenth."""
        if keys := list(self._groups[0].values()):
            return self.select_markers(max(keys, key=lambda key: np.count_nonzero(self._groups[1] == key)))
        return np.arange(len(self.chroms)) < 0.9 * len(self.chroms)

    @cached_property
    def _variances(self) -> Floats:
        """Return about the variance of each marker's standardized calls among these samples."""
        return self.panel.standardised(select_evenly(np.arange(len(self)), _SAMPLES_FOR_SCALE)).var(0)

    def _get_divisor(self, markers: Mask) -> float:
        return max(float(self._variances[markers].sum()), 1e-3)

    def multiply(self, values: Array, markers: Mask | None = None) -> Array:
        """Return K·values, for the K of `markers` or of all."""
        markers = self.select_markers("") if markers is None else markers
        sums = sum_over_samples(self.panel, values)
        return sum_over_markers(self.panel, sums * markers) / self._get_divisor(markers)

    def _compute_gram(self, markers: NDArray[np.intp]) -> Floats:
        def multiply_block(block: NDArray[np.intp]) -> Floats:
            calls = transpose_to_samples(self._calls_by_marker[block], len(self))
            values = Panel(calls, self.panel.frequency[block]).standardised(np.arange(len(self)))
            return values @ values.T

        return reduce(
            iadd, map(multiply_block, np.array_split(markers, -(-len(markers) // _MARKERS_PER_BLOCK)))
        )

    @cached_property
    def _calls_by_marker(self) -> Packed:
        return transpose_to_samples(self.panel.calls, len(self.chroms))

    @cached_property
    def _gram(self) -> Floats:
        return self._compute_gram(np.arange(len(self.chroms)))

    def compute_matrix(self, chrom: str) -> Floats:
        markers = self.select_markers(chrom)
        gram = self._gram - (0 if markers.all() else self._compute_gram(np.flatnonzero(~markers)))
        gram /= np.float32(self._get_divisor(markers))
        return gram

    @cached_property
    def _sketch(self) -> tuple[Floats, Floats]:
        """Return an orthonormal basis Q of about the leading eigenvectors of K, and Z′Q."""
        all_rows, shape = np.arange(len(self)), (len(self.chroms), min(_SKETCH_RANK, len(self.chroms)))
        start = np.random.default_rng(0).standard_normal(shape, np.float32)
        directions = np.linalg.qr(self.panel.product(start, all_rows))[0]
        basis = np.linalg.qr(self.panel.project(directions, all_rows))[0]
        return basis, self.panel.sums(basis, all_rows)

    def compute_low_rank_factor(self, markers: Mask) -> Floats:
        """Return F, such that F F′ is the projection of the K of `markers` on its leading directions."""
        basis, loadings = self._sketch
        values, vectors = np.linalg.eigh(loadings[markers].T @ loadings[markers] / self._get_divisor(markers))
        return basis @ (vectors * np.sqrt(values.clip(0)))


@dataclass(frozen=True, eq=False)
class MatrixRelationship:
    """A K that another program estimated, from which no chromosome can be left out."""

    matrix: Floats  # positive semi-definite

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes

    @property
    def fingerprint(self) -> np.ndarray:
        return self.matrix

    def take(self, rows: NDArray[np.intp]) -> MatrixRelationship:
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return MatrixRelationship(self.matrix[np.ix_(rows, rows)])

    def get_loco_key(self, chrom: str) -> str:
        return ""

    @cached_property
    def _divisor(self) -> float:
        return max(float(self.matrix.diagonal().mean() - self.matrix.mean()), 1e-3)

    def multiply(self, values: Array) -> Array:
        return (self.matrix @ values.astype(np.float32)).astype(float) / self._divisor

    def compute_matrix(self, chrom: str) -> Floats:
        return self.matrix / np.float32(self._divisor)


Relationship = MarkerRelationship | MatrixRelationship
