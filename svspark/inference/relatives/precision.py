"""A sparse approximation to the inverse of a correlation matrix, at a bounded cost per sample."""

import numpy as np
from scipy import sparse

from svspark.inference.solvers.newton import dot, invert, multiply_vectors

_MAX_NEIGHBOURS = 16
_MIN_RESIDUAL_VARIANCE = 0.05  # an indefinite correlation matrix could make it negative
_ENTRIES_PER_BATCH = 1 << 20


def precision_of(correlation: sparse.csr_array) -> sparse.csr_array:
    """Regress each sample on its closest relatives among those before it (Vecchia 1988).

    `correlation` has no diagonal. The result is positive definite even if the correlations are not.
    """
    n = correlation.shape[0]
    lower_triangle = sparse.tril(correlation, format="coo")
    order = np.lexsort((-lower_triangle.data, lower_triangle.row))
    neighbours = lower_triangle.col[order]
    correlations = lower_triangle.data[order].astype(float)
    counts = np.bincount(lower_triangle.row, minlength=n)
    starts = np.cumsum(counts) - counts
    neighbour_counts = counts.clip(0, _MAX_NEIGHBOURS)
    residual_variance = np.ones(n)
    slopes = np.zeros(len(order))
    for size in np.unique(neighbour_counts[neighbour_counts > 0]):
        group_indices = np.flatnonzero(neighbour_counts == size)
        for sample_indices in np.array_split(
            group_indices, 1 + len(group_indices) * size**2 // _ENTRIES_PER_BATCH
        ):
            entries = starts[sample_indices, None] + np.arange(size)
            rows, columns = np.broadcast_arrays(neighbours[entries][:, :, None], neighbours[entries][:, None])
            neighbour_correlation = correlation[rows.ravel(), columns.ravel()].reshape(rows.shape) + np.eye(
                size
            )
            regression = multiply_vectors(invert(neighbour_correlation), correlations[entries])
            explained = np.abs(dot(regression, correlations[entries]))
            regression *= np.minimum((1 - _MIN_RESIDUAL_VARIANCE) / explained, 1)[:, None]
            slopes[entries] = regression
            error_variance = (
                1
                - 2 * dot(regression, correlations[entries])
                + dot(regression, multiply_vectors(neighbour_correlation, regression))
            )
            residual_variance[sample_indices] = error_variance.clip(_MIN_RESIDUAL_VARIANCE)
    innovations = sparse.eye_array(n) - sparse.csr_array(
        (slopes, (lower_triangle.row[order], neighbours)), (n, n)
    )
    return (innovations.T @ sparse.diags_array(1 / residual_variance) @ innovations).tocsr()
