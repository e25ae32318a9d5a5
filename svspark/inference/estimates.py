"""The record that every fitting method returns."""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array, Batch


@dataclass
class Estimates(Batch):
    """The full and null fits of a batch of variants, with their estimated approximation errors.

    Fields have the shape (variants,) unless a comment gives another.
    """

    params: Array  # (variants, parameters) at the maximum
    null_params: Array  # (variants, parameters) at the maximum with θ₀ = 0
    variance: Array  # (variants, genetic effects)
    log_likelihood_ratio: Array  # log-likelihood ratio of the two maxima
    null_loglik: Array
    score: Array  # standardised efficient score of θ₀; NaN unless the model's outcomes are enumerable
    score_log_p: Array
    error: Array  # estimated approximation error, in standard errors; NaN if the fit failed
    null_error: Array  # the same for the null fit and the score alone; NaN if they must still be computed
    tail_error: Array  # estimated error of score_log_p
    inflation: Array  # variance inflation factor of θ₀ from the other parameters

    @property
    def is_collinear(self) -> np.ndarray:
        return self.inflation > 1e8

    @classmethod
    def create_pending(cls, params: Array, effect_count: int) -> Estimates:
        """Return estimates that hold only the starting values `params` (variants, parameters).

        All other fields are NaN. `effect_count` is the number of genetic effects.
        """
        variant_count = len(params)
        nan_fields = [np.full(variant_count, np.nan) for _ in range(8)]
        return cls(params.copy(), params.copy(), np.full((variant_count, effect_count), np.nan), *nan_fields)
