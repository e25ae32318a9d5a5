"""Stacks the priors' held-out scores, and estimates the power gain from the result as a covariate."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from svspark.arrays import Array


@dataclass(frozen=True)
class Residuals:
    """A trait's score and information per sample at its null fit. Both are 0 for excluded samples."""

    score: Array
    information: Array

    def mix(self, predictions: Array) -> Array:
        """Return the non-negative least-squares weights of the (priors, samples) `predictions`."""
        eigenvalues, eigenvectors = np.linalg.eigh((predictions * self.information) @ predictions.T)
        is_nonzero = eigenvalues > 1e-10 * eigenvalues.max()
        if not is_nonzero.any():
            return np.zeros(len(predictions))
        roots = np.sqrt(eigenvalues[is_nonzero])
        axes = eigenvectors[:, is_nonzero].T
        return nnls(axes * roots[:, None], axes @ (predictions @ self.score) / roots)[0]

    def r2(self, prediction: Array) -> float:
        """Return the information-weighted squared correlation of `prediction` with the score."""
        variance = prediction**2 @ self.information * np.sum(self.score**2) / self.information.sum()
        return float(
            (prediction @ self.score) ** 2 / (variance * np.count_nonzero(self.information) + 1e-300)
        )

    def _compute_z(self, tested: Array, score: Array) -> float:
        return float(tested @ score / np.sqrt(tested**2 @ self.information * (score @ score) + 1e-300))

    def gain(self, by_chromosome: Array) -> float:
        """Return the factor by which the LOCO score raises a causal variant's χ².

        `by_chromosome` holds the (chromosomes, samples) held-out scores, each a proxy for its chromosome's
        causal variants. The factor includes the loss from oversampling cases, which correlates risk alleles.
        """
        total = by_chromosome.sum(0)
        expected_z = []
        unadjusted_z = []
        adjusted_z = []
        for chrom_score in by_chromosome:
            loco_score = (total - chrom_score) / np.sqrt(
                (total - chrom_score) ** 2 @ self.information + 1e-300
            )
            residual = self.score - self.information * loco_score * (loco_score @ self.score)
            expected_z.append(np.sqrt(chrom_score**2 @ self.information))
            unadjusted_z.append(self._compute_z(chrom_score, self.score))
            adjusted_z.append(
                self._compute_z(
                    chrom_score - loco_score * (chrom_score * loco_score @ self.information), residual
                )
            )
        before, after = np.array([unadjusted_z, adjusted_z]) @ expected_z
        return float((after / before) ** 2) if min(before, after) > 0 else 1.0
