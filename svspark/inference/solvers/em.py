"""The EM iteration of Kang et al. (2014) for a binary probit: Θ ← Θ + (ΣΦΦ′)⁻¹ · score."""

import numpy as np

from svspark.arrays import Array
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import dot, invert, multiply_vectors


def maximise_by_em(likelihood: ExactLikelihood, start: Array, max_iterations: int = 20_000) -> Array:
    """Iterate from `start` (variants, parameters) to the maximum of `likelihood`.

    A variant that has not converged after `max_iterations` gets NaN.
    """
    gram = np.zeros((*start.shape, start.shape[1]))
    likelihood.samples.add_information(likelihood.layout, 0, 0, 1.0, gram)
    inverse_gram = invert(gram)
    covariance = invert(likelihood.compute_expected_information(start))
    params = start.copy()
    active = np.arange(len(start))
    for _ in range(max_iterations):
        score = likelihood.take(active).compute_quadratic(params[active], degree=1).gradient
        params[active] += multiply_vectors(inverse_gram[active], score)
        # EM steps are short even far from the maximum, so convergence is judged in standard errors.
        active = active[dot(score, multiply_vectors(covariance[active], score)) > 1e-7]
        if not len(active):
            break
    params[active] = np.nan
    return params
