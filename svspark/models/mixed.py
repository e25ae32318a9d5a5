"""Approximates a sparse linear mixed model by least squares on a transformed continuous trait.

With V the covariance of the residuals r, a mixed model's score is g′V⁻¹r. So the trait's residuals are
replaced by V⁻¹r, scaled so that a typical variant's effect keeps its size (Svishcheva et al. 2012).
"""

from dataclasses import replace

import numpy as np

from svspark.inference.relatives.correlation import RelatedPairs
from svspark.inference.relatives.precision import precision_of
from svspark.inference.relatives.scores import ObservedScores
from svspark.models.specification import Specification
from svspark.population_structure.pairs import is_heavily_related
from svspark.study import transforms
from svspark.study.trait import CompleteCases

_MAX_CORRELATION = 0.95  # bounds the weight of a genotyping error in a pair of duplicates
_MIN_INFLATION = 0.35


def decorrelated(linear: Specification, cases: CompleteCases) -> Specification:
    """Return `linear` with its residuals r replaced by the scaled V⁻¹r, or unchanged if V is unstable."""
    assert cases.relatives is not None
    ones = np.ones(len(cases.values))
    sd = ones if linear.log_sd is None else np.exp(linear.log_sd)
    residuals = transforms.compute_residuals(linear.outcome[0] * sd, 1 / sd**2, linear.design.basis) / sd
    pairs = RelatedPairs(cases.relatives, ones[:, None])
    if "residual correlation" not in cases.null_fit_cache:
        standardized = residuals / residuals.std()
        inflation = ObservedScores(standardized[None], ones).inflation(cases.relatives)[0]
        cases.null_fit_cache["residual correlation"] = pairs.estimate(
            standardized, ones, 0 * ones, inflation
        )[0].tolist()
    precision = precision_of(
        pairs.correlation(np.minimum(cases.null_fit_cache["residual correlation"], _MAX_CORRELATION))
    )
    attenuation = (precision.trace() + precision.multiply(cases.relatives).sum()) / len(ones)
    weighted = precision @ residuals
    # Thresholding a dense matrix makes V nearly singular; its least accurate directions then dominate V⁻¹r.
    weighted_inflation = ObservedScores(weighted[None], ones).inflation(cases.relatives)[0]
    if weighted_inflation < _MIN_INFLATION and is_heavily_related(cases.relatives):
        return linear
    outcome = linear.outcome[0] - residuals + weighted / attenuation
    # V⁻¹ is the covariance of V⁻¹r. It is given relative to the variance that the regression will estimate.
    return replace(
        linear, outcome=outcome[None], residual_covariance=precision * residuals.var() / weighted.var()
    )
