"""The transform that makes the primary trait T of an extreme-phenotype study normal.

The joint model extrapolates from the sampled bands across the unsampled middle. If T is skewed or
heavy-tailed, that extrapolation is biased, and a variant that affects only T appears to affect the secondary
trait.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize
from scipy.special import chdtrc, ndtr

from svspark.arrays import Array, Mask
from svspark.errors import InputError

_P_THRESHOLD = 1e-3  # the p-value below which T is transformed
_MIN_LOG_LIKELIHOOD_RATIO = 0.002  # per sample; below it, a transform adds more error than it removes
_ITERATION_COUNT = 3
_MAX_KOLMOGOROV_DISTANCE = 0.1  # within a band; above it, the input is rejected
_MAX_SAMPLES = 40_000  # enough to estimate three parameters


def apply_shape(z: Array, skew: float, tails: float = 0, knee: float = 0) -> Array:
    """Apply a shifted log with `skew` to `z`, and then a sinh-arcsinh.

    Each step has slope 1 at z = 0, and is the identity if its parameters are 0. `tails` is the log of the
    power to which large |z| are raised, and `knee` the log of the inverse scale at which that power takes
    effect.
    """
    with np.errstate(all="ignore"):
        log_z = np.log1p(np.maximum(skew * z, -1)) / skew if skew else z
        return np.sinh(np.exp(tails) * np.arcsinh(np.exp(knee) * log_z)) / np.exp(tails + knee)


class _BandedNormal:
    """T given `predictor`: normal after a transform, and sampled in two `bands` at an estimated ratio.

    The parameters are the intercept, slope, log SD, log sampling ratio, skew, tails and knee.
    """

    def __init__(self, z: Array, bands: Array, upper: Mask, predictor: Array) -> None:
        self._z = z
        self._bands = bands
        self._upper = upper
        self._predictor = predictor

    def _standardise_values(self, params: Array) -> tuple[Array, Array]:
        """Return the samples' z scores at `params`, and the (bands, ends, samples) cdf at the band ends."""
        intercept, slope, log_sd, _, *shape = params
        mean = intercept + slope * self._predictor
        sd = np.exp(log_sd)
        band_ends = apply_shape(self._bands, *shape)[:, :, None]
        return (apply_shape(self._z, *shape) - mean) / sd, ndtr((band_ends - mean) / sd)

    def compute_cost(self, params: Array) -> float:
        """Return the mean negative log-likelihood at `params`."""
        deviates, end_cdfs = self._standardise_values(params)
        log_sd, log_ratio, skew, tails, knee = params[2:]
        lower, upper = end_cdfs[:, 1] - end_cdfs[:, 0]
        arcsinh_z = np.arcsinh(np.exp(knee) * apply_shape(self._z, skew))
        log_jacobian = np.log(np.cosh(np.exp(tails) * arcsinh_z) / np.cosh(arcsinh_z)) - np.log1p(
            skew * self._z
        )
        log_sampled = np.log(lower + np.exp(log_ratio) * upper + 1e-300)
        return float(np.mean(deviates**2 / 2 + log_sd - log_jacobian - log_ratio * self._upper + log_sampled))

    def fit(self, start: Array, free_count: int) -> tuple[Array, float]:
        """Return the parameters and total cost of the fit from `start` with `free_count` shape parameters.

        The bounds on the skew keep the logarithm's argument positive for every sample.
        """
        shape_bounds = [(-0.999 / self._z.max(), -0.999 / self._z.min()), (-3, 1), (-1, 4)]
        bounds = [
            (-5, 5),
            (-5, 5),
            (-6, 2),
            (-12, 12),
            *shape_bounds[:free_count],
            *[(0, 0)] * (3 - free_count),
        ]
        best = optimize.minimize(
            self.compute_cost, start, bounds=bounds, options={"ftol": 1e-11, "gtol": 1e-6}
        )
        return best.x, best.fun * len(self._z)

    def compute_distance(self, params: Array) -> float:
        """Return the largest Kolmogorov distance in a band at `params`, beyond chance and ties."""
        deviates, end_cdfs = self._standardise_values(params)
        low, high = np.where(self._upper, end_cdfs[1], end_cdfs[0])
        quantiles = (ndtr(deviates) - low) / (high - low + 1e-300)
        max_distance = 0.0
        for band in self._upper, ~self._upper:
            sorted_quantiles = np.sort(quantiles[band])
            max_ties = np.unique(self._z[band], return_counts=True)[1].max()
            gap = np.abs(
                sorted_quantiles - (np.arange(len(sorted_quantiles)) + 0.5) / len(sorted_quantiles)
            ).max()
            max_distance = max(
                max_distance, gap - 2 / np.sqrt(len(sorted_quantiles)) - max_ties / len(sorted_quantiles)
            )
        return max_distance


def find_shape(z: Array, bands: Array, is_upper: Mask, build_design: Callable[[Array], Array]) -> list[float]:
    """Return the (skew, tails, knee) of `apply_shape` that make `z` normal given y and x.

    `z` is the standardised T, `bands` is (2, 2), and `is_upper` marks the samples of the second band. The
    transform of y depends on that of T, so `build_design` maps a transformed T to the design rows of y and x.
    Raises InputError if no transform fits.
    """
    shape, distance = _fit_shape(z, bands, is_upper, build_design(z))
    for _ in range(_ITERATION_COUNT - 1 if any(shape) else 0):
        shape, distance = _fit_shape(z, bands, is_upper, build_design(apply_shape(z, *shape)))
    if distance > _MAX_KOLMOGOROV_DISTANCE:
        raise InputError(
            "The values of --primary within --tails are far from a normal trait's, even after the best "
            f"transform: the Kolmogorov distance is {distance:.2f} and the limit is "
            f"{_MAX_KOLMOGOROV_DISTANCE}. Check that --tails gives the bounds that the study sampled by."
        )
    return shape


def _fit_shape(z: Array, bands: Array, is_upper: Mask, design: Array) -> tuple[list[float], float]:
    """Return the simplest shape that likelihood-ratio tests support, and its Kolmogorov distance."""
    predictor = np.linalg.lstsq(design.T, z, rcond=None)[0] @ design
    subsample = np.lexsort([predictor, z])[:: -(-len(z) // _MAX_SAMPLES)]  # independent of the sample order
    subsample = np.union1d(subsample, [z.argmax()])
    model = _BandedNormal(z[subsample], bands, is_upper[subsample], predictor[subsample])
    best, cost = model.fit(np.array([0, 0.5, -0.5, 0, 0, 0, 0]), 0)
    for free_count in 1, 3:
        trial, trial_cost = model.fit(best, free_count)
        log_likelihood_ratio = cost - trial_cost
        df = free_count - np.count_nonzero(best[4:])
        if (
            log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO * len(subsample)
            and chdtrc(df, 2 * log_likelihood_ratio) < _P_THRESHOLD
        ):
            best = trial
            cost = trial_cost
    return best[4:].tolist(), model.compute_distance(best)
