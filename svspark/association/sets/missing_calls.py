"""The expected minor alleles at the missing calls in a sum of variants.

The covariates predict each missing call, so that missingness in one ancestry's cases causes no association.
The predictions would make a sparse sum dense, so they are added only to sums whose score they would move.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from svspark.arrays import Array, Mask, Offsets
from svspark.association.analysis import Analysis
from svspark.association.variants.dispersion import Dispersion
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.null import NullFit
from svspark.jit import kernel

Floats = NDArray[np.float32]
NEGLIGIBLE_SHIFT = 0.02  # of a score, in standard errors
_TILE_SAMPLES = 8192  # samples whose design stays in the cache
_VARIANCE_TERMS = 3  # the first columns of the samples' terms
_terms_by_analysis: WeakKeyDictionary[Analysis, Floats] = WeakKeyDictionary()


def _compute_sample_terms(null: NullFit) -> Floats:
    """Return (samples, terms): the expected information, two excesses over it, and the scores.

    The excesses are those of the squared score and of the observed information. There is a score for each
    genetic effect, scaled to a variance of 1.
    """
    variances = np.zeros((_VARIANCE_TERMS, null.n_samples))
    if null.model.has_enumerable_outcomes:
        *observed, expected = null.sample_scores
        variances[:] = expected, *(expected - row * expected.sum() / row.sum() for row in observed)
    pieces = null.likelihood.iter_logliks(null.params, null.likelihood.get_truncation(1))
    effects = range(len(null.layout.genetic))
    scores = np.hstack(
        [[piece.broadcast_to_entries(loglik[a,]) for a in effects] for piece, loglik in pieces]
    )
    return np.vstack([variances, scores / scores.std(1, keepdims=True)]).T.astype(np.float32, order="C")


@kernel
def predict_alleles(coefficients: Floats, design: Floats, variant: int, sample: int) -> float:
    """Return the minor allele count of `sample` at `variant` that the covariates in `design` predict."""
    total = np.float32(0)
    v = np.uint64(variant)
    i = np.uint64(sample)
    for j in range(design.shape[1]):
        total += coefficients[v, j] * design[i, j]
    return float(total)


@kernel
def _sum_predicted_terms(
    samples: NDArray[np.int32], offsets: Offsets, coefficients: Floats, design: Floats, terms: Floats
) -> Array:
    """Return (variants, terms): the sum of `terms` times the predicted alleles, over the missing calls.

    Each variant's `samples` are nearly sorted, so all variants process one tile of samples at a time.
    """
    sums = np.zeros((len(coefficients), terms.shape[1]))
    next_entry = offsets[:-1].copy()
    for tile_end in range(_TILE_SAMPLES, len(design) + _TILE_SAMPLES, _TILE_SAMPLES):
        for v in range(len(sums)):
            k = next_entry[v]
            last = offsets[v + 1]
            while k < last and samples[np.uint64(k)] < tile_end:
                i = np.uint64(samples[np.uint64(k)])
                k += 1
                alleles = predict_alleles(coefficients, design, v, i)
                for j in range(terms.shape[1]):
                    sums[v, j] += alleles * terms[i, j]
            next_entry[v] = k
    return sums


@dataclass(frozen=True)
class MissingCalls:
    samples: NDArray[np.int32]  # those without a call, variant after variant
    counts: NDArray[np.intp]  # of each variant
    coefficients: Floats  # (variants, design columns), which predict a call
    predicted_sums: Array  # (variants, terms): the samples' terms, summed over the predicted alleles
    called_information: Array  # the expected information, summed over the called alleles

    @classmethod
    def from_genotypes(
        cls, analysis: Analysis, predictors: CentredGenotypes, alleles: sparse.csr_array
    ) -> MissingCalls:
        if analysis not in _terms_by_analysis:
            _terms_by_analysis[analysis] = _compute_sample_terms(analysis.null)
        design = analysis.null.design_by_sample
        terms = _terms_by_analysis[analysis]
        samples, _, offsets = predictors.missing()
        coefficients = ((alleles @ design) / predictors.tally.called[:, None]).astype(np.float32)
        missing_samples = samples.astype(np.int32)
        predicted_sums = _sum_predicted_terms(missing_samples, offsets, coefficients, design, terms)
        return cls(
            missing_samples,
            np.diff(offsets),
            coefficients,
            predicted_sums,
            (alleles @ terms)[:, 0].astype(float),
        )

    @classmethod
    def concatenate_parts(cls, parts: Sequence[MissingCalls]) -> MissingCalls:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))

    def needs_imputation(self, weight_matrix: sparse.csr_array, mac: Array) -> Mask:
        """Tell which sums' scores the predictions would move. `weight_matrix` is (sums, variants)."""
        shifts = np.abs(weight_matrix @ self.predicted_sums[:, _VARIANCE_TERMS:]).max(1)
        return shifts > NEGLIGIBLE_SHIFT * np.sqrt(weight_matrix.power(2) @ mac)

    def compute_dispersion(self, weight_matrix: sparse.csr_array) -> Dispersion | None:
        """Return each sum's variance factors, for missing calls whose scores differ from the model's."""
        if not (len(self.samples) and self.called_information.any()):
            return None
        squared_weights = weight_matrix.power(2)
        predicted_sums = squared_weights @ self.predicted_sums[:, 1:_VARIANCE_TERMS]
        called_information = squared_weights @ self.called_information
        variance, curvature = (1 + predicted_sums.T / (called_information + 1e-300)).clip(0.2)
        return Dispersion(variance, curvature, np.zeros(len(called_information)))
