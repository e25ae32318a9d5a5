"""Selects the number of principal components to add to a trait's covariates."""

import numpy as np

from svspark.arrays import Array
from svspark.association.analysis import Analysis
from svspark.inference.null import NullFit
from svspark.inference.relatives.scores import observed_scores
from svspark.models.heteroscedasticity import UNEVEN_VARIANCE_P, compute_contrast_p_values
from svspark.population_structure.components import Components

_MAX_INFLATION = 0.01  # change in a null variant's mean χ²
_MIN_RESIDUAL_FRACTION = 1e-6  # of a component's variance; below it, the covariates span the component
# Keys of `null_fit_cache` that are present if the null fit has a variance model.
_VARIANCE_MODEL_KEYS = {"spread", "time-varying covariates"}


def _regress_out_covariates(null: NullFit, components: Components, information: Array) -> Array:
    """Return the (components, samples) residuals on `null`'s design, weighted by `information`."""
    weighted = null.design * information
    values = components.scores.astype(float)
    inverse = np.linalg.pinv(weighted @ null.design.T, hermitian=True)
    return values - (values @ weighted.T) @ inverse @ null.design


def count_mean_components(null: NullFit, components: Components) -> int:
    """Return the fewest leading `components` whose omitted remainder barely inflates the tests.

    A component that holds a fraction f of a variant's variance, and has the statistic χ² against the trait,
    makes the variant's mean χ² 1 + f (χ² − 1). The part of f that the covariates explain does not count.
    """
    scores = observed_scores(null)
    residuals = _regress_out_covariates(null, components, scores.information)
    chi2 = ((scores.values @ residuals.T) ** 2 / (scores.values**2 @ residuals.T**2 + 1e-300)).max(0)
    variance_fractions = (
        np.array(components.strengths) * (residuals**2 @ scores.information) / scores.information.sum()
    )
    return int(np.sum(np.cumsum((variance_fractions * chi2.clip(1))[::-1]) > _MAX_INFLATION))


def count_variance_components(analysis: Analysis, components: Components) -> int:
    """Return the fewest leading components that include all along which the trait's variance changes.

    A variant that is private to a group has the mean χ² Σs² / Σi over that group, with s the scores and i
    their information. So each component is tested against s² − i. `analysis` must already have the
    components that the mean needs, whose effects would otherwise count as variance.
    """
    if _VARIANCE_MODEL_KEYS.isdisjoint(analysis.null.null_fit_cache):
        return 0
    null = (analysis.marginal or analysis).null  # an interaction's scores would give the test less power
    scores = observed_scores(null)
    information = scores.information
    residuals = _regress_out_covariates(null, components, information)
    candidates = np.flatnonzero(residuals.var(1) > _MIN_RESIDUAL_FRACTION)
    squares = scores.values[0] ** 2
    excess = squares - information * squares.sum() / information.sum()
    scale = information.clip(1e-3 * information.mean())
    p_values = compute_contrast_p_values(residuals[candidates], excess / scale, scale)
    return int(candidates[len(candidates) * p_values < UNEVEN_VARIANCE_P].max(initial=-1)) + 1
