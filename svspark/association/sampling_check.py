"""Looks for a sign that a trait's hits come from case-control sampling that the scan was not told of.

The sampling cannot be inferred. But such a hit acts on a binary column that is related to the trait, and
more strongly than on the trait, since the trait only inherits that association.
"""

import numpy as np

from svspark.arrays import Array

_MIN_RELATION_Z = 4.0
_MAX_CORRELATION = 0.9  # above it, the column is the trait itself or a recoding of it
_MAX_RELATED_COLUMNS = 5


def _correlate(values: Array, columns: Array) -> Array:
    """Return the correlation of `values` with each row of `columns`, whose NaNs count as the row's mean."""
    centred = np.nan_to_num(columns - np.nanmean(columns, 1, keepdims=True))
    norms = np.linalg.norm(centred, axis=1) * np.linalg.norm(values - values.mean())
    return centred @ (values - values.mean()).astype(centred.dtype) / norms.clip(1e-12)


def compute_partial_z(status: Array, predictors: Array, covariates: Array) -> Array:
    """Return each predictor's score statistic for `status`, given `covariates`, or 0 if they determine it.

    Samples are in columns. Those without a `status` are left out, and a missing predictor is its mean.
    """
    is_known = ~np.isnan(status)
    status, predictors, covariates = status[is_known], predictors[:, is_known], covariates[:, is_known]
    design = np.vstack([np.ones(len(status)), covariates]).T
    centred = np.nan_to_num(predictors - np.nanmean(predictors, 1, keepdims=True))
    values = np.vstack([status, centred]).T
    residuals = (values - design @ np.linalg.lstsq(design, values)[0]).T
    if residuals[0].var() <= 1e-6 * status.var():
        return np.zeros(len(predictors))
    return np.sqrt(len(status)) * _correlate(residuals[0], residuals[1:])


def select_related_columns(values: Array, columns: Array, covariates: Array) -> list[int]:
    """Return the indices of the few binary `columns` that are most related to a trait's `values`."""
    varies = np.flatnonzero((columns == 0).any(1) & (columns == 1).any(1))
    # A covariate, such as ancestry or batch, differs in allele frequency without any sampling on it.
    design = np.vstack([np.ones(len(values)), covariates]).T
    values = values - design @ np.linalg.lstsq(design, values)[0]
    strength = np.abs(_correlate(values, columns[varies]))
    order = np.argsort(-strength)
    strongest = varies[order[strength[order] < _MAX_CORRELATION][:_MAX_RELATED_COLUMNS]]
    return [
        index
        for index in strongest.tolist()
        if abs(compute_partial_z(columns[index].astype(float), values[None], covariates)[0]) > _MIN_RELATION_Z
    ]
