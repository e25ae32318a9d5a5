"""The correlations of a region's z-scores: the cohort's LD, adjusted as the model was.

With G the centred genotypes, X the design and W each sample's information, the scores' covariance is
GWG′ − GWX (X′WX)⁻¹ X′WG′. Relatives inflate a region's variances and covariances alike, and so drop out.
Under the dense mixed model it is GPG′, where P also projects out the polygenic effects.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svspark.arrays import Array, Mask
from svspark.association.analysis import Analysis
from svspark.genotypes.kernels.counts import AnalysedSamples
from svspark.loci.region_genotypes import Floats, RegionGenotypes, Rows, pad_sample_count


@dataclass(frozen=True)
class Adjustment:
    """The samples' score covariance, diag(weights) + sign · factor · factor′, over all genotyped samples."""

    weights: Floats  # 0 for those who are not analysed
    factor: Floats  # (samples, rank), such as WX (X′WX)^-½
    sign: int

    @classmethod
    def from_analysis(cls, analysis: Analysis, samples: AnalysedSamples) -> Adjustment:
        factor: np.ndarray
        sign = -1
        if analysis.whitening is not None:
            weights, factor, sign = np.zeros(len(samples.rows)), np.asarray(analysis.whitening), 1
        elif analysis.projection:
            identity = sparse.eye_array(len(samples.rows), format="csr")
            diagonal, factor = analysis.projection.factor_covariance(identity)
            weights = diagonal.diagonal()
        else:
            null = analysis.null
            weights = null.sample_information / null.sample_information.mean()
            values, vectors = np.linalg.eigh((null.design * weights) @ null.design.T)
            is_nonzero = values > 1e-12 * values.max()
            factor = (null.design * weights).T @ (vectors[:, is_nonzero] / np.sqrt(values[is_nonzero]))
        size = pad_sample_count(samples.n_genotyped)
        adjustment = cls(np.zeros(size, np.float32), np.zeros((size, factor.shape[1]), np.float32), sign)
        adjustment.weights[samples.rows] = weights
        adjustment.factor[samples.rows] = factor
        return adjustment


class Correlation:
    """The matrix R, which is used without being formed."""

    def __init__(self, genotypes: RegionGenotypes, adjustment: Adjustment) -> None:
        self.genotypes, self._adjustment, self._weights = genotypes, adjustment, adjustment.weights
        self._explained, self._scales = self._project(genotypes)

    def _project(self, genotypes: RegionGenotypes) -> tuple[Array, Array]:
        """Return each variant's coordinates on the covariates, and 1 / the norm of its residual."""
        covariates = self._adjustment.factor
        explained = np.zeros((len(genotypes.means), covariates.shape[1]))
        total = np.zeros(len(genotypes.means))
        for samples, tile in genotypes.iter_tiles():
            explained += tile @ covariates[samples]
            total += np.square(tile, out=tile) @ self._weights[samples]
        residual = total + self._adjustment.sign * np.einsum("ij,ij->i", explained, explained)
        # Of a variant that the covariates all but determine, only rounding is left.
        is_usable = residual > 1e-4 * total
        return explained, is_usable / np.sqrt(np.where(is_usable, residual, 1))

    @property
    def is_usable(self) -> Mask:
        return self._scales > 0

    def override_rows(self, rows: Rows, imputed: RegionGenotypes) -> None:
        """Replace the genotypes of the ascending `rows`."""
        self.genotypes = self.genotypes.with_override(rows, imputed)
        self._explained[rows], self._scales[rows] = self._project(imputed)

    def multiply(self, vectors: Array) -> Array:
        """Return R · vectors."""
        scaled = vectors * self._scales[:, None]
        across, product = scaled.T.astype(np.float32, order="C"), np.zeros(scaled.shape)
        for samples, tile in self.genotypes.iter_tiles():
            product += tile @ (across @ tile * self._weights[samples]).T
        product += self._adjustment.sign * (self._explained @ (self._explained.T @ scaled))
        return product * self._scales[:, None]

    def compute_submatrix(self, rows: Rows) -> Array:
        """Return the correlations of a few variants."""
        covariance = self._adjustment.sign * (self._explained[rows] @ self._explained[rows].T)
        for samples, tile in self.genotypes.take(rows).iter_tiles():
            tile *= np.sqrt(self._weights[samples])
            covariance += tile @ tile.T
        return covariance * self._scales[rows] * self._scales[rows, None]
