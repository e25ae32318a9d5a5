"""The parameter values about which likelihoods are expanded, each with its cached tables.

The null fit is the first expansion point. If missingness depends on the outcome, the called samples of many
variants have a similar null fit that is too distant for that expansion, and it becomes an additional point.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Indexer, Mask
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.features import MomentRequest
from svspark.inference.expansion.called_sample_null import CalledSampleNull, MissingCallTable
from svspark.inference.expansion.curvature import Curvature
from svspark.inference.expansion.profile import Expansion
from svspark.inference.expansion.sums import ExpansionOrder, SumTable
from svspark.inference.null import NullFit

_MIN_NEW_POINT_DISTANCE = 1.5  # in standard errors of the nuisance; random missingness rarely exceeds it
# The high order's range in a large cohort; applies once a new point would evict tables.
_MIN_EVICTING_POINT_DISTANCE = 4.5
_MIN_VARIANTS_PER_POINT = 16  # their exact fits cost about as much as building one point's tables
_MAX_MEDIAN_VARIANTS = 64  # variants whose median null fit defines a new point
_MAX_ADDITIONAL_POINTS = 10  # per trait, in addition to the null fit
_MAX_CACHE_BYTES = 250 << 20  # for the additional points' tables, over all the traits in a process


class ExpansionPoint:
    """A Taylor expansion point, whose tables are built on first use."""

    def __init__(self, null: NullFit, one_step_params: Array) -> None:
        """Expand about `null`. One Newton step takes this point's variants near `one_step_params`."""
        self.null = null
        self.one_step_params = one_step_params
        self.additional_points: list[ExpansionPoint] = []  # only the trait's null fit has any
        self._tables: dict[ExpansionOrder, SumTable] = {}

    def evict_tables(self, required_bytes: int) -> None:
        """Free other points' tables until `required_bytes` fit in the cache.

        Access is cyclic, so the most recently used are evicted first.
        """
        _cached_bytes.pop(self, None)
        while _cached_bytes and sum(_cached_bytes.values()) + required_bytes > _MAX_CACHE_BYTES:
            other, _ = _cached_bytes.popitem()
            other._tables.clear()
            vars(other).pop("_missing_call_table", None)
        _cached_bytes[self] = required_bytes

    def get_table(self, order: ExpansionOrder) -> SumTable:
        """Return the table for `order`, building it if it is not cached."""
        if order not in self._tables:
            self._tables[order] = SumTable(self.null, order)
        return self._tables[order]

    @cached_property
    def _missing_call_table(self) -> MissingCallTable:
        return MissingCallTable(self.null, self._complete_null)

    @cached_property
    def _complete_null(self) -> CalledSampleNull:
        """The called-sample null of a variant without missing calls."""
        return CalledSampleNull.from_quadratic(
            self.null, self.null.quadratic, self.null.expected, self.null.get_params_with_known()
        )

    def get_request(self, order: ExpansionOrder, over_missing_calls: bool) -> MomentRequest:
        """Return the request for the moments of `order`, or for the first-order sums `over_missing_calls`."""
        if over_missing_calls:
            return self._missing_call_table.first_order_request
        return self.get_table(order).fit_sums.request

    def compute_called_null(
        self, genotypes: CentredGenotypes, reuse_full_information: bool = False
    ) -> CalledSampleNull:
        """Return the null over the called samples of `genotypes`; faster with `reuse_full_information`."""
        if not genotypes.n_missing.any():
            return self._complete_null
        return self._missing_call_table.compute_called_null(genotypes, reuse_full_information)

    def build_expansion(
        self,
        order: ExpansionOrder,
        genotypes: CentredGenotypes,
        called_null: CalledSampleNull,
        use_quantized_features: bool,
    ) -> Expansion:
        """Return the expansion of `order` about `called_null` for `genotypes`; see `Expansion`."""
        return Expansion(self.get_table(order), genotypes, called_null, use_quantized_features)


@dataclass
class AssignedVariants:
    """Variants and the expansion point that they are assigned to."""

    expansion_point: ExpansionPoint
    genotypes: CentredGenotypes
    known_params: Array  # the null fit's parameters, with each variant's known predictors
    _called_null: CalledSampleNull | None = None

    def __len__(self) -> int:
        return len(self.genotypes)

    def __getitem__(self, variants: Indexer) -> AssignedVariants:
        genotypes = self.genotypes[variants]
        if genotypes is self.genotypes:
            return self
        return AssignedVariants(
            self.expansion_point,
            genotypes,
            self.known_params[variants],
            self._called_null and self._called_null[variants],
        )

    @property
    def called_null(self) -> CalledSampleNull:
        """The exact called-sample null, computed on first use."""
        self._called_null = self._called_null or self.expansion_point.compute_called_null(self.genotypes)
        return self._called_null


# Table sizes of the additional points, least recently used first.
_cached_bytes: WeakKeyDictionary[ExpansionPoint, int] = WeakKeyDictionary()


def _find_cluster(
    compute_distances: Callable[[Array], Array], one_step_params: Array, min_distances: Array, row: int
) -> tuple[Array, Mask]:
    """Return the median of the variants near variant `row`, and a mask of those that it would serve.

    `one_step_params` is (variants, parameters), and `min_distances` is each variant's distance to the nearest
    existing point. The mask marks the variants whose distance the median would at least halve.
    """
    median_params = np.median(one_step_params[compute_distances(one_step_params[row]) < min_distances], 0)
    return median_params, compute_distances(median_params) < min_distances / 2


def _move_to_median(initial_fit: NullFit, genotypes: CentredGenotypes) -> NullFit:
    """Move `initial_fit` to the median null fit of `genotypes`, which is √2 times closer to each of them."""
    called_null = ExpansionPoint(initial_fit, initial_fit.params[0]).compute_called_null(genotypes)
    fits = called_null.compute_one_step_params(initial_fit)
    median_params = np.median(fits, 0)
    return initial_fit.evaluate_at(median_params) if np.isfinite(median_params).all() else initial_fit


def assign_to_nearest_points(
    null_point: ExpansionPoint,
    curvature: Curvature,
    genotypes: CentredGenotypes,
    called_null: CalledSampleNull,
    table_bytes: int,
) -> dict[ExpansionPoint, NDArray[np.intp]]:
    """Return the rows of `genotypes` that are nearest to each expansion point, adding points as needed.

    `called_null` is evaluated at `null_point`, `curvature` defines the distance, and `table_bytes` is the
    size of one point's tables. A new point is appended to `null_point.additional_points` if enough variants
    are distant from all existing ones.
    """
    null = null_point.null
    rows = np.arange(len(genotypes))
    additional_points = null_point.additional_points
    one_step_params = np.nan_to_num(
        np.broadcast_to(called_null.compute_one_step_params(null), (len(rows), null.layout.size))
    )

    def compute_distances(params: Array) -> Array:
        return curvature.compute_distance(one_step_params - params)

    while len(additional_points) < _MAX_ADDITIONAL_POINTS:
        min_distances = np.array(
            [compute_distances(point.one_step_params) for point in (null_point, *additional_points)]
        ).min(0)
        fits_in_cache = (len(additional_points) + 1) * table_bytes <= _MAX_CACHE_BYTES
        threshold = _MIN_NEW_POINT_DISTANCE if fits_in_cache else _MIN_EVICTING_POINT_DISTANCE
        is_distant = min_distances > threshold
        if is_distant.sum() < _MIN_VARIANTS_PER_POINT:
            break
        # Cluster about a sample of the distant variants, and prefer the cluster with the largest distances.
        candidates = (
            _find_cluster(compute_distances, one_step_params, min_distances, row)
            for row in rows[is_distant][:: max(1, is_distant.sum() // 16)]
        )
        clusters = [
            (params, is_member)
            for params, is_member in candidates
            if (is_member & is_distant).sum() >= _MIN_VARIANTS_PER_POINT
        ]
        if not clusters:
            break
        params, is_member = max(clusters, key=lambda cluster: np.sum(min_distances[cluster[1]] ** 4))
        rows_by_distance = np.argsort(np.where(is_member, compute_distances(params), np.inf))
        member_rows = np.sort(rows_by_distance[: min(is_member.sum(), _MAX_MEDIAN_VARIANTS)])
        row = member_rows[np.argmin(compute_distances(params)[member_rows])]
        variant_fit = null.refit_on_subset(genotypes[rows == row].called(), one_step_params[row])
        median_fit = _move_to_median(variant_fit, genotypes[member_rows])
        additional_points.append(ExpansionPoint(median_fit, np.median(one_step_params[member_rows], 0)))
    points = [null_point, *additional_points]
    point_numbers = np.argmin([compute_distances(point.one_step_params) for point in points], 0)
    return {points[k]: rows[point_numbers == k] for k in np.unique(point_numbers)}
