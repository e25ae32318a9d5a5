"""Principal components of the markers, fitted on unrelated samples by a block Krylov method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from svspark.arrays import Array, Mask

N_COMPONENTS = 20
MIN_SAMPLES = 30
_VECTORS_PER_PASS = 32
_PASS_COUNT = 6
_MAX_EXCLUSION_ROUNDS = 3
_REGION_FRACTION = 0.01  # of the markers; a component with over half of its weight there is not ancestry

Floats = NDArray[np.float32]
# Multiplies (markers, vectors) by the marker covariance matrix of the unrelated samples.
Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Components:
    scores: Floats  # (components, samples), of variance 1
    strengths: tuple[float, ...]  # fraction of variance explained; 0 from the first noise component on

    @classmethod
    def none(cls, sample_count: int) -> Components:
        return cls(np.zeros((0, sample_count), np.float32), ())

    @property
    def n_real(self) -> int:
        return int(np.count_nonzero(self.strengths))

    def take(self, sample_indices: NDArray[np.intp], count: int | None = None) -> Components:
        """Return the first `count` components (by default all) of the samples at `sample_indices`."""
        return Components(self.scores[:count].take(sample_indices, 1), self.strengths[:count])


@dataclass(frozen=True)
class Axes:
    """The components as directions in marker space."""

    vectors: Array  # (markers, components), orthonormal
    eigenvalues: Array
    spikes: Array  # the population eigenvalues, without sampling noise
    strengths: Array

    def components(self, projections: Floats, unrelated: Mask, relationship: sparse.csr_array) -> Components:
        """Convert (samples, components) `projections` to scores that have one scale for all samples.

        The axes overfit the samples in the mask `unrelated`, so the projections of other samples are shrunk
        toward 0. This is corrected, except for the part that `relationship` predicts from unrelated samples.
        """
        scores = projections / np.sqrt(self.eigenvalues)
        predicted = relationship @ (scores * unrelated[:, None])
        scale_correction = np.where(self.strengths > 0, self.eigenvalues / self.spikes, 1)
        scores = np.where(unrelated[:, None], scores, predicted + (scores - predicted) * scale_correction)
        return Components(scores.T.astype(np.float32, order="C"), tuple(self.strengths.tolist()))


def fit_axes(product: Product, marker_count: int, sample_count: int) -> Axes:
    """Find the leading axes of the covariance `product`, for `marker_count` and `sample_count`.

    A region that dominates an axis, such as an inversion, is excluded, and the axes are refitted.
    """
    is_included = np.ones(marker_count, bool)
    for _ in range(_MAX_EXCLUSION_ROUNDS):
        axes = _run_block_krylov(product, is_included, sample_count)
        weights = axes.vectors[:, axes.strengths > 0] ** 2
        if not (is_in_region := _find_dominant_regions(weights)).any():
            break
        is_included &= ~is_in_region
    return axes


def _find_dominant_regions(weights: Array) -> Mask:
    """Mask the markers in regions that dominate a column of the (markers, components) `weights`."""
    width = max(int(_REGION_FRACTION * len(weights)), 10)
    window_weights = uniform_filter1d(weights, width, axis=0, mode="constant") * width
    # Several regions may load on one component, since their eigenvalues are similar.
    return (window_weights[:, (weights * (window_weights > 0.1)).sum(0) > 0.5] > 0.1).any(1)


def _run_block_krylov(product: Product, is_included: Mask, sample_count: int) -> Axes:
    start = (
        np.random.default_rng(0).standard_normal((len(is_included), _VECTORS_PER_PASS)) * is_included[:, None]
    )
    basis, images = np.zeros((2, len(is_included), 0))
    block = start
    for _ in range(_PASS_COUNT):
        for _ in range(2):  # the second pass removes the rounding error
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = np.hstack([basis, block])
        block = product(block * is_included[:, None]) * is_included[:, None]
        images = np.hstack([images, block])
    values, rotation = np.linalg.eigh((basis.T @ images + images.T @ basis) / 2)
    count = min(N_COMPONENTS, sample_count - 2)
    # The images are one power iteration ahead of the basis, and are exact for a low-rank matrix.
    vectors = np.linalg.qr(images @ rotation[:, : -count - 1 : -1])[0]
    vectors *= np.sign(vectors[np.abs(vectors).argmax(0), np.arange(count)])
    values = values[: -count - 1 : -1].clip(1e-9)
    return Axes(
        vectors,
        values,
        *_estimate_spikes(
            values,
            vectors,
            basis[:, :_VECTORS_PER_PASS],
            images[:, :_VECTORS_PER_PASS],
            is_included,
            sample_count,
        ),
    )


def _estimate_spikes(
    values: Array, vectors: Array, probes: Array, images: Array, is_included: Mask, sample_count: int
) -> tuple[Array, Array]:
    """Return the spike and the strength of each eigenvalue in `values`.

    Each is compared with the Marchenko-Pastur edge of the smaller eigenvalues (Patterson et al. 2006). The
    random `probes` and their `images` give the first two moments of those, whatever LD remains.
    """
    spikes = values.copy()
    strengths = np.zeros(len(values))
    m = int(is_included.sum())
    for k, value in enumerate(values):
        images = images - np.outer(vectors[:, k], vectors[:, k] @ images)
        mean = np.sum(probes * images) / _VECTORS_PER_PASS
        mean_square = np.sum(images**2) / _VECTORS_PER_PASS
        ratio = max(mean_square / mean**2 - 1, m / sample_count)
        if not value > mean * (1 + np.sqrt(ratio)) ** 2 * (1.03 + 3 / min(sample_count, m) ** (2 / 3)):
            break
        middle = (value / mean + 1 - ratio) / 2
        spikes[k] = mean * (middle + np.sqrt(middle**2 - value / mean))
        strengths[k] = (spikes[k] - mean) / m
    return spikes, strengths
