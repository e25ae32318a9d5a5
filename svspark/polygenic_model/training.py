"""Fits one window's effects for each fold on the other folds, and scores the held-out samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.polygenic_model.folds import Folds
from svspark.polygenic_model.sweeps import PRIORS, compute_posterior_means
from svspark.polygenic_model.windows import Window
from svspark.population_structure.components import Floats
from svspark.population_structure.markers import Frequencies
from svspark.population_structure.panels import Panel, transpose_to_samples

LD_SAMPLE_COUNT = 8192
_RIDGE = 0.02  # regularizes the LD matrix, whose smallest eigenvalues a subsample underestimates
_MIN_RESIDUAL_VARIANCE = 0.05  # fraction of a variant's variance that the covariates must leave


@dataclass(frozen=True)
class Training:
    """The inputs of one training pass for a batch of traits. Samples are ordered by fold."""

    folds: Folds
    people: NDArray[np.intp]  # indices of genotyped samples
    scores: Floats  # (samples, traits) at the null fit, 0 for excluded samples
    sizes: Array  # (folds, traits): the effective sample size
    inflation: Array  # of each trait's χ² by relatives
    ld_people: NDArray[np.intp]  # indices of genotyped samples
    ld_design: Floats  # (columns, LD samples), orthonormal
    n_variants: float  # approximate genome-wide count

    @cached_property
    def _training_sd(self) -> Array:
        """Return the (folds, traits) SD of a standardised variant's sum over the other folds."""
        squares = np.array([np.sum(self.scores[span] ** 2, 0, float) for span in self.folds.spans])
        return np.sqrt((squares.sum(0) - squares) * self.inflation) + 1e-30

    def _compute_ld(self, panel: Panel) -> tuple[Floats, Floats]:
        """Return the LD given the covariates, and the inverse of each variant's SD given them."""
        values = panel.standardised(self.ld_people)
        explained = self.ld_design @ values
        covariance = (values.T @ values - explained.T @ explained) / len(values)
        residual_variance = covariance.diagonal()
        scale = (residual_variance > _MIN_RESIDUAL_VARIANCE) / np.sqrt(
            residual_variance.clip(_MIN_RESIDUAL_VARIANCE)
        )
        ld = covariance * np.outer(scale, scale * np.float32(1 - _RIDGE))
        np.fill_diagonal(ld, 1)
        return ld, scale

    def add(self, window: Window, totals: Floats) -> Floats:
        """Add the window's held-out scores to the (samples, traits, priors) `totals`.

        Return the (variants, traits, priors) weights of its ALT alleles, as a mean over the folds.
        """
        calls = window.calls
        spans = self.folds.spans
        panel = Panel(transpose_to_samples(calls.data, calls.n_samples), Frequencies.of(calls).alt)
        ld, scale = self._compute_ld(panel)
        sums = np.stack([panel.sums(self.scores[span], self.people[span]) for span in spans], 1)
        z = ((sums.sum(1, keepdims=True) - sums) * scale[:, None, None] / self._training_sd).astype(
            np.float32
        )
        power = (self.sizes.sum(0) - self.sizes) / self.inflation / self.n_variants
        effects = compute_posterior_means(z.reshape(len(z), -1), ld, power.ravel()).reshape(
            *z.shape, len(PRIORS)
        )
        weights = np.zeros_like(effects)
        weights[window.core] = (effects * scale[:, None, None, None])[window.core]
        for fold, span in enumerate(spans):
            held_out = panel.project(weights[:, fold].reshape(len(z), -1), self.people[span])
            totals[span] += held_out.reshape(totals[span].shape)
        return (weights.mean(1) * panel.mean_and_scale[1][:, None, None])[window.core]
