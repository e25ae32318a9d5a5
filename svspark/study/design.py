"""The covariates as an orthonormal basis, so that their units and correlations cannot affect a fit."""

from dataclasses import dataclass

import numpy as np

from svspark.arrays import Array

INTERCEPT = "(intercept)"
_MIN_RESIDUAL_FRACTION = 1e-8  # of a covariate's SD, after regression on the earlier ones


@dataclass(frozen=True)
class Design:
    """An orthonormal basis of the covariates, and the matrix that produces it from them."""

    basis: Array  # (columns, samples): the intercept, then columns of mean 0 and variance 1
    names: tuple[str, ...]
    dropped: tuple[str, ...]  # constant, or a combination of earlier covariates
    transform_matrix: Array  # basis = transform_matrix @ (1, the kept covariates)

    @classmethod
    def from_covariates(cls, covariates: dict[str, np.ndarray], n: int) -> Design:
        """Orthonormalise an intercept and `covariates`, each of length `n`, by Gram-Schmidt in their order.

        A covariate that is constant or a linear combination of earlier ones is dropped.
        """
        covariate_count = len(covariates)
        basis = np.ones((covariate_count + 1, n))
        transform_matrix = np.eye(covariate_count + 1)
        retained_indices = [0]
        for j, column in enumerate((np.asarray(x, float) for x in covariates.values()), 1):
            basis_size = len(retained_indices)
            row = np.eye(covariate_count + 1)[j]
            sd = column.std() if np.ptp(column) else np.inf
            for _ in range(2):  # the second pass removes what rounding left of the first
                projection = basis[:basis_size] @ column / n
                column = column - projection @ basis[:basis_size]
                row = row - projection @ transform_matrix[:basis_size]
            if (residual_sd := np.sqrt(column @ column / n)) > _MIN_RESIDUAL_FRACTION * sd:
                basis[basis_size] = column / residual_sd
                transform_matrix[basis_size] = row / residual_sd
                retained_indices.append(j)
        labels = (INTERCEPT, *covariates)
        dropped = tuple(label for j, label in enumerate(labels) if j not in retained_indices)
        return cls(
            basis[: len(retained_indices)],
            tuple(labels[j] for j in retained_indices),
            dropped,
            transform_matrix[: len(retained_indices)][:, retained_indices],
        )

    def to_covariate_coefficients(self, coefficients: Array) -> dict[str, float]:
        """Convert `coefficients` of the leading basis columns to coefficients of the covariates, by name."""
        width = len(coefficients)
        return dict(zip(self.names, (coefficients @ self.transform_matrix[:width, :width]).tolist()))


def build_spline_terms(values: Array) -> Array:
    """Return (samples, 5) cubic spline columns of `values`, without the linear term.

    The columns are constant beyond the extreme quantiles, so that no single sample determines a coefficient.
    """
    tail_fraction = min(max(0.002, 10 / len(values)), 0.1)
    z = (values - values.mean()) / values.std()
    z = z.clip(*np.quantile(z, [tail_fraction, 1 - tail_fraction]))
    knots = np.quantile(z, [0.2, 0.5, 0.8])
    return np.column_stack([z**2, z**3, *(np.maximum(z - knot, 0) ** 3 for knot in knots)])
