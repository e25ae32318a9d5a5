"""Imputes missing calls by regression on the best few variants in LD that are called in the same sample."""

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.jit import kernel
from svspark.loci.region_genotypes import BYTE_UNIT, MISSING_BYTE, Bytes

_MAX_CANDIDATES, _MAX_PREDICTORS = 16, 4  # for one missing call
_TILE_SAMPLES = 4096


def _compute_moments(dosages: Bytes) -> tuple[Array, Array, Array]:
    """Return each row's mean and SD, and each pair's correlation in the samples where both are called.

    Scaling by the pair's own samples keeps the error of r proportional to 1 − r², which strong LD needs.
    """
    counts = np.array([np.count_nonzero(row != MISSING_BYTE) for row in dosages]).clip(1)
    means = (dosages.sum(1) - MISSING_BYTE * (dosages.shape[1] - counts)) / counts
    products, squares = np.zeros((2, len(dosages), len(dosages)))
    for start in range(0, dosages.shape[1], _TILE_SAMPLES):
        tile = dosages[:, start : start + _TILE_SAMPLES]
        is_called = (tile != MISSING_BYTE).astype(np.float32)
        centred = (tile - means[:, None].astype(np.float32)) * is_called
        products += centred @ centred.T
        squares += np.square(centred) @ is_called.T
    correlation = products / np.sqrt(squares * squares.T).clip(1e-9)
    return means, np.sqrt(squares.diagonal() / counts).clip(1e-9), correlation


@kernel
def _impute_row(
    dosages: Bytes, target: int, order: NDArray[np.intp], means: Array, sds: Array, correlation: Array,
    min_variance: float, out: Bytes,
) -> None:  # fmt: skip
    """Forward selection for each missing call, as a pivoted Cholesky factorisation of `correlation`."""
    candidates, factor = np.empty(_MAX_CANDIDATES, np.intp), np.empty((_MAX_PREDICTORS, _MAX_CANDIDATES))
    # Of each candidate, given the predictors so far: its value, variance and covariance with the target.
    values, variances, covariances = np.empty((3, _MAX_CANDIDATES))
    for sample in range(len(out)):
        if out[sample] != MISSING_BYTE:
            continue
        count = 0
        for row in order:
            if dosages[row, sample] != MISSING_BYTE:
                candidates[count], values[count] = row, (dosages[row, sample] - means[row]) / sds[row]
                variances[count], covariances[count] = 1.0, correlation[target, row]
                count += 1
                if count == _MAX_CANDIDATES:
                    break
        prediction, residual_variance = 0.0, 1.0
        for step in range(_MAX_PREDICTORS):
            best, best_gain = -1, min_variance * max(residual_variance, min_variance)
            for k in range(count):
                if variances[k] > min_variance and covariances[k] ** 2 > best_gain * variances[k]:
                    best, best_gain = k, covariances[k] ** 2 / variances[k]
            if best < 0:
                break
            sd = np.sqrt(variances[best])
            value, slope = values[best] / sd, covariances[best] / sd
            prediction += slope * value
            residual_variance -= best_gain
            if residual_variance <= 0:
                break
            for k in range(count):
                covariance = correlation[candidates[best], candidates[k]]
                for previous in range(step):
                    covariance -= factor[previous, best] * factor[previous, k]
                factor[step, k] = loading = covariance / sd
                values[k] -= loading * value
                variances[k] -= loading**2
                covariances[k] -= loading * slope
        out[sample] = int(min(max(means[target] + sds[target] * prediction, 0), 2 * BYTE_UNIT) + 0.5)


def impute_dosages(dosages: Bytes, target_count: int) -> Bytes:
    """Return the first `target_count` rows of (variants, samples) `dosages` without MISSING_BYTE.

    Predictors are chosen for each sample, because a genotyping array can lack all of a variant's best ones.
    """
    means, sds, correlation = _compute_moments(dosages)
    min_variance = min(10 / dosages.shape[1], 0.05)  # a smaller partial variance or gain is sampling noise
    imputed = dosages[:target_count].copy()
    for target, row in enumerate(imputed):
        order = np.argsort(-np.abs(correlation[target]), kind="stable")
        _impute_row(dosages, target, order, means, sds, correlation, min_variance, row)
    return imputed
