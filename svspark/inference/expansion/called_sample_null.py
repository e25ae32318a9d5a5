"""The null log-likelihood over each variant's called samples: that of all, minus that of the missing."""

from dataclasses import dataclass, replace

import numpy as np

from svspark.arrays import Array, Indexer, Mask
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.features import Features, MomentRequest
from svspark.inference.null import NullFit
from svspark.inference.series.taylor import Coefficient, Monomial, Series
from svspark.inference.solvers.newton import Quadratic, invert, multiply_vectors
from svspark.inference.solvers.subsets import SampleSubsets

_MAX_INFORMATION_ERROR = 0.2  # above this relative error, all samples' information is not reused
_RIDGE = 1e-6  # relative; exceeds the rounding error, so a category without calls stays positive definite


def _take_block(matrices: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """Return the given `rows` and `columns` of each of `matrices`."""
    return matrices.take(rows, 1).take(columns, 2)


def _select_variants(values: Array, variants: Indexer) -> Array:
    """Index `values` by `variants`, unless it has a single entry that applies to all variants."""
    return values if len(values) == 1 else values[variants]


@dataclass(frozen=True)
class CalledSampleNull:
    """The null log-likelihood, gradient and information over each variant's called samples.

    Each array has one entry per variant, or one for all. Entries for genetic parameters are undefined.
    """

    loglik: Quadratic  # at the null fit
    expected: Array  # the expected information
    covariance: Array  # of the nuisance parameters, from the observed information
    expected_covariance: Array
    known_params: Array  # the null fit's parameters, with known predictors from the called samples
    information_error: Array  # relative; 0 unless all samples' information is reused

    @classmethod
    def from_quadratic(
        cls, null: NullFit, loglik: Quadratic, expected: Array, known_params: Array
    ) -> CalledSampleNull:
        """Add the nuisance covariances in `null`'s layout to `loglik`, `expected` and `known_params`."""
        nuisance = null.layout.nuisance
        covariance = invert(_take_block(loglik.information, nuisance, nuisance))
        expected_covariance = (
            invert(_take_block(expected, nuisance, nuisance))
            if null.model.has_enumerable_outcomes
            else covariance
        )
        return cls(loglik, expected, covariance, expected_covariance, known_params, np.zeros(1))

    def __getitem__(self, variants: Indexer) -> CalledSampleNull:
        loglik, *arrays = vars(self).values()
        loglik_fields = (_select_variants(array, variants) for array in vars(loglik).values())
        return CalledSampleNull(
            Quadratic(*loglik_fields), *(_select_variants(array, variants) for array in arrays)
        )

    @property
    def is_accurate(self) -> Mask:
        """Whether each variant's information is accurate enough for an expansion to be tried."""
        return self.information_error <= _MAX_INFORMATION_ERROR

    def compute_one_step_params(self, null: NullFit) -> Array:
        """Return the parameters after one Newton step from `null` towards the called samples' null fit."""
        nuisance = null.layout.nuisance
        params = self.known_params.copy()
        params[:, nuisance] += multiply_vectors(
            self.covariance, self.loglik.shift_origin(params - null.params).gradient[:, nuisance]
        )
        return params


class MissingCallTable:
    """Each sample's term in the null log-likelihood, gradient and information, to sum over missing calls."""

    def __init__(self, null: NullFit, complete_null: CalledSampleNull) -> None:
        self._null = null
        self._complete_null = complete_null
        layout = null.layout
        likelihood = null.likelihood
        nonempty_predictors = {a for a, width in enumerate(layout.widths) if width}
        for sample_slice, loglik in likelihood.iter_logliks(
            null.params, likelihood.get_truncation(2, include_known=True)
        ):
            # Keys are (quantity, the linear predictors whose design columns multiply the factor).
            factors: dict[tuple[str, Monomial], Coefficient] = {}
            factors["leverage", ()] = self._compute_leverage(sample_slice, loglik)
            factors |= {("loglik", m): x for m, x in loglik.terms.items()}
            factors |= {
                (f"outcome {k}", ()): x for k, x in enumerate(sample_slice.outcome_rows) if len(layout.known)
            }
            if null.model.has_enumerable_outcomes:
                factors |= {
                    ("expected", m): x
                    for m, x in likelihood.compute_expected_weights(sample_slice, null.params).items()
                }
            if sample_slice.span.start == 0:
                keys = sorted(
                    (key for key in factors if set(key[1]) <= nonempty_predictors),
                    key=lambda key: len(key[1]),
                )
                shapes = [sorted([1, 1, *(layout.widths[a] for a in m)]) for _, m in keys]
                self._features = Features(null.design, [s[-1] for s in shapes], [s[-2] for s in shapes])
            self._features.factors[sample_slice.span] = np.array(
                [sample_slice.broadcast_to_entries(factors[k]) for k in keys], np.float32
            ).T
        self._build_index_maps(keys)

    def _compute_leverage(self, sample_slice: SampleSubsets, loglik: Series) -> Coefficient:
        """Return each sample's fraction of the information, averaged over the nuisance parameters."""
        layout = self._null.layout
        total = 0.0
        columns = [sample_slice.design[1 : 1 + width, sample_slice.span] for width in layout.widths]
        ends = np.cumsum([0, *layout.widths])  # offsets within the nuisance parameters
        for a, b in self._null.likelihood.pairs:
            if ends[b + 1] <= len(layout.nuisance):
                covariance = self._complete_null.covariance[0, ends[a] : ends[a + 1], ends[b] : ends[b + 1]]
                total = total - 2 * loglik[a, b] * (columns[a] * (covariance @ columns[b])).sum(0)
        return total / len(layout.nuisance)

    def _build_index_maps(self, keys: list[tuple[str, Monomial]]) -> None:
        """Map each sum to its entries in two matrices, whose last rows hold the gradient and the value."""
        layout = self._null.layout
        size = self._null.layout.size
        spans = [slice(span.stop - width, span.stop) for span, width in zip(layout.slices, layout.widths)]
        self._sum_indices = {name: np.zeros((size + 1, size + 1), np.intp) for name in ("loglik", "expected")}
        # The sign is 0 for an entry that has no sum.
        self._signs = {name: np.zeros((size + 1, size + 1)) for name in self._sum_indices}
        self._outcome_columns = [k for k, (name, _) in enumerate(keys) if name.startswith("outcome")]
        for (name, predictor_numbers), columns_of_sums in zip(keys, self._features.outer):
            if name in self._sum_indices:
                predictor_spans = [spans[a] for a in sorted(predictor_numbers, key=layout.widths.__getitem__)]
                narrow, wide = [slice(size, None), slice(size, None), *predictor_spans][-2:]
                is_curvature = name == "loglik" and len(predictor_numbers) == 2
                for rows, columns, sum_indices in (
                    (narrow, wide, columns_of_sums),
                    (wide, narrow, columns_of_sums.T),
                ):
                    self._sum_indices[name][rows, columns] = sum_indices
                    self._signs[name][rows, columns] = -1 - (narrow == wide) if is_curvature else 1
        for signs in self._signs.values():
            signs[np.diag_indices(size)] *= 1 - _RIDGE
        first_order_count = max(len(keys), self._sum_indices["loglik"][-1].max() + 1)
        self.first_order_request = MomentRequest.of_uncalled(self._features, first_order_count)
        self._full_request = MomentRequest.of_uncalled(self._features, len(self._features))

    def compute_called_null(
        self, genotypes: CentredGenotypes, reuse_full_information: bool
    ) -> CalledSampleNull:
        """Return the null of all samples minus the terms of the missing calls in `genotypes`.

        `reuse_full_information` skips the subtraction from the information matrices, which is far faster.
        """
        null = self._null
        known_params = self._null.params.repeat(len(genotypes), 0)
        sums = genotypes.moments(self.first_order_request if reuse_full_information else self._full_request)

        def gather_sums(name: str, *entries: int | slice) -> Array:
            """Return the missing calls' part of the `entries` of the matrix `name`."""
            return sums.take(self._sum_indices[name][entries], 1) * self._signs[name][entries]

        if self._outcome_columns:
            totals = null.outcome.sum(1) - sums[:, self._outcome_columns]
            known_params[:, null.layout.known] = null.model.compute_known_predictors(
                totals.T / genotypes.tally.called
            ).T
        inner = slice(-1)
        value = null.quadratic.value - gather_sums("loglik", -1, -1)
        gradient = null.quadratic.gradient - gather_sums("loglik", -1, inner)
        if reuse_full_information:
            # The mean leverage of the missing calls is unusual if they dominate a parameter's information.
            missing_fraction = genotypes.n_missing / null.n_samples
            error = 2 * missing_fraction + len(null.layout.nuisance) * np.abs(sums[:, 0] - missing_fraction)
            loglik = Quadratic(value, gradient, null.quadratic.information)
            return replace(
                self._complete_null, loglik=loglik, known_params=known_params, information_error=error
            )
        loglik = Quadratic(value, gradient, null.quadratic.information - gather_sums("loglik", inner, inner))
        expected = (
            null.expected - gather_sums("expected", inner, inner)
            if null.model.has_enumerable_outcomes
            else null.expected
        )
        return CalledSampleNull.from_quadratic(null, loglik, expected, known_params)
