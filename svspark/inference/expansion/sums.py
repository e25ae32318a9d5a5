"""The sums over samples that an expansion needs, and the table of features that they are computed from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from math import factorial

import numpy as np

from svspark.arrays import Array
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.features import Features, Indices, MomentRequest, row_length
from svspark.genotypes.kernels.fractional_dosages import ABSOLUTE_CUBE
from svspark.inference.likelihood import compute_lattice_gap, compute_sample_information
from svspark.inference.null import NullFit
from svspark.inference.series import taylor
from svspark.inference.series.polynomial import Polynomial, get_monomial_indices
from svspark.inference.series.taylor import (
    Monomial,
    Series,
    create_truncation,
    list_monomials,
    multiply_monomials,
)
from svspark.jit import kernel

Source = tuple[str | int, ...]  # a per-sample function of the predictors, such as ("information", a, b)
SumName = tuple[str | int, ...]  # identifies a planned sum, such as ("slope", c)
Feature = tuple[Source, Monomial]  # one Taylor coefficient of a source, times the design's first columns
LOGLIK: Source = ("loglik",)
_TAIL_SUMS = "cumulant", "skew", "gap"  # sums that only the saddlepoint tail needs
_CROSS_SUMS = "slope", "coupling", "products"  # sums between a genetic effect and a predictor's parameters
# Maximum quantization steps, as fractions of a feature's RMS; see docs/expansion.md.
SCORE_STEP = 0.0005
INFORMATION_STEP = 0.03
OTHER_STEP = 0.25


@dataclass(frozen=True)
class ExpansionOrder:
    """The truncation degrees and options of an expansion."""

    degree: int  # in the genetic effects alone
    cross_degree: int  # in the genetic effects, of the terms linear in the nuisance
    cumulants: int  # highest cumulant of the score in the saddlepoint tail
    allows_quantization: bool = False  # whether common variants' sums may use quantized features
    sandwich: bool = False  # whether products of scores are summed too, for a sandwich variance


@dataclass(frozen=True)
class _PlannedSum:
    """Σᵢ gᵢ^power · xᵢ[:width] · fᵢ(θ·gᵢ) as a polynomial in θ; f is `source` or its derivative."""

    source: Source
    power: int = 0
    degree: int = 0
    effects: Sequence[int] = ()  # the genetic effects that the polynomial depends on
    width: int = 1
    derivative_in: Monomial = ()  # the linear predictor by which `source` is differentiated, if any

    def iter_terms(self) -> Iterator[tuple[Monomial, Monomial, int]]:
        """Yield each term's monomial in θ, the source's coefficient that gives it, and the power of g."""
        for monomial in list_monomials(self.effects, self.degree):
            if power := self.power + len(monomial):  # power 0 is a term of the null fit
                yield monomial, multiply_monomials(monomial, self.derivative_in), power


def _plan_sums(null: NullFit, order: ExpansionOrder) -> dict[SumName, _PlannedSum]:
    """Return the sums that an expansion of `order` about `null` needs, by name."""
    model = null.model
    widths = null.layout.widths
    genetic = range(len(null.layout.genetic))
    plan: dict[SumName, _PlannedSum] = {LOGLIK: _PlannedSum(LOGLIK, 0, order.degree, genetic)}
    for c, width in enumerate(widths):
        plan["slope", c] = _PlannedSum(LOGLIK, 0, order.cross_degree, genetic, width, (c,))
    if order.sandwich:
        for a, (c, width) in product(genetic, enumerate(widths)):
            source: Source = ("square", min(a, c), max(a, c))
            plan["products", a, c] = _PlannedSum(source, 1, width=width)
            if c in genetic:
                plan["squares", a, c] = _PlannedSum(source, 2)
    if not model.has_enumerable_outcomes:
        return plan
    # For the score test alone, the information is needed only where θ₀ = 0.
    varying_effects = genetic if model.information == "expected" else genetic[1:]
    # With balanced outcomes, a shift changes the information at the estimate but not at θ = 0.
    drift_degree = int(model.information == "expected")
    estimated = [c for c, predictor in enumerate(model.linear_predictors) if not predictor.known]
    for a, b in combinations_with_replacement(genetic, 2):
        plan["information", a, b] = _PlannedSum(("information", a, b), 2, order.degree - 2, varying_effects)
        for c in estimated:
            if order.cross_degree > 1 and (c in varying_effects or c not in genetic):
                plan["drift", a, b, c] = _PlannedSum(
                    ("information", a, b), 2, drift_degree, varying_effects, widths[c], (c,)
                )
    for a in genetic:
        for c in estimated:
            source = ("information", min(a, c), max(a, c))
            plan["coupling", a, c] = _PlannedSum(
                source, 1, order.cross_degree - 1, varying_effects, widths[c]
            )
    if order.cumulants:
        plan |= {("cumulant", k): _PlannedSum(("cumulant", k), k) for k in range(2, order.cumulants + 1)}
        plan["skew",] = _PlannedSum(("cumulant", 3), 2, width=widths[0])
        plan["gap",] = _PlannedSum(("gap",), ABSOLUTE_CUBE)
    return plan


def _collect_feature_shapes(plan: dict[SumName, _PlannedSum]) -> dict[Feature, tuple[int, int]]:
    """Return (width, highest power of g) for each feature that `plan` needs."""
    shapes: dict[Feature, tuple[int, int]] = {}
    for planned in plan.values():
        for _, monomial, power in planned.iter_terms() if planned.width else ():
            width, max_power = shapes.get((planned.source, monomial), (0, 0))
            shapes[planned.source, monomial] = max(width, planned.width), max(max_power, power)
    return shapes


def estimate_table_bytes(null: NullFit, order: ExpansionOrder) -> int:
    """Estimate the size of SumTable(`null`, `order`): float32 design and factors, and int8 features."""
    widths = [width for width, _ in _collect_feature_shapes(_plan_sums(null, order)).values()]
    return null.n_samples * (
        4 * row_length(len(null.design) - 1, len(widths)) + order.allows_quantization * (sum(widths) + 16)
    )


def _iter_sources(
    null: NullFit, order: ExpansionOrder, monomials_by_source: dict[Source, set[Monomial]]
) -> Iterator[dict[Source, Series]]:
    """Yield each source in `monomials_by_source` as a series about `null`, for each slice of the samples."""
    model = null.model
    loglik_truncation = create_truncation(monomials_by_source[LOGLIK])
    constant = create_truncation([()])
    pairs = {
        source: (int(source[1]), int(source[2]))
        for source in monomials_by_source
        if source[0] == "information"
    }
    outcome_truncation = create_truncation(
        [
            (),
            *(
                multiply_monomials(m, (a,))
                for s, pair in pairs.items()
                for a in pair
                for m in monomials_by_source[s]
            ),
        ]
    )
    for sample_slice, linear_predictors in null.likelihood.iter_linear_predictors(
        null.params, loglik_truncation
    ):
        sources = {LOGLIK: model.loglik(linear_predictors, sample_slice.outcome_rows)}
        slope = sources[LOGLIK].terms
        sources |= {
            s: Series({(): slope[int(s[1]),] * slope[int(s[2]),]}, constant)
            for s in monomials_by_source
            if s[0] == "square"
        }
        if pairs:
            log_probabilities = model.compute_outcome_log_probabilities(
                [Series.variable(a, u.value, outcome_truncation) for a, u in enumerate(linear_predictors)],
                sample_slice.outcome_rows,
            )
            sources |= {
                s: compute_sample_information(
                    log_probabilities, *pair, create_truncation(monomials_by_source[s])
                )
                for s, pair in pairs.items()
            }
        if pairs and order.cumulants:
            t = Series.variable(0, 0.0, create_truncation([(0,) * order.cumulants]))
            scores = [
                sum(weight * log_probability[a,] for a, weight in enumerate(null.score_direction))
                for log_probability in log_probabilities
            ]
            tilted = [
                taylor.exp(t * score + log_probability.value)
                for score, log_probability in zip(scores, log_probabilities)
            ]
            cgf = taylor.log(sum(tilted[1:], tilted[0]))
            for k in range(2, order.cumulants + 1):
                sources["cumulant", k] = Series({(): cgf[(0,) * k] * factorial(k)}, constant)
            sources["gap",] = Series({(): compute_lattice_gap(log_probabilities, model.levels)}, constant)
        yield sources


@kernel
def _gather_moments(moments: Array, columns: Indices, factors: Array) -> Array:
    """Return moments[:, columns] * factors."""
    out = np.empty((len(moments), columns.size))
    flat_columns = columns.ravel()
    flat_factors = factors.ravel()
    for v in range(len(moments)):
        for k in range(len(flat_columns)):
            out[v, k] = moments[v, np.uint64(flat_columns[k])] * flat_factors[k]
    return out.reshape((len(moments), *columns.shape))


def _compute_quantization_steps(
    null: NullFit, name: SumName, planned: _PlannedSum, monomial: Monomial, power: int
) -> Array:
    """Return the maximum quantization step of each feature in one term of the sum `planned`."""
    if name[0] in _CROSS_SUMS:
        # Collinear nuisance parameters, as in a category without cases, magnify the errors.
        stop = null.layout.slices[int(name[-1])].stop
        inflation = np.abs(null.variances * null.quadratic.information[0].diagonal()).clip(1)
        return OTHER_STEP / np.sqrt(inflation[stop - planned.width : stop])
    step = INFORMATION_STEP if power == 2 and name[0] not in _TAIL_SUMS else OTHER_STEP
    return np.full(planned.width, SCORE_STEP if name == LOGLIK and len(monomial) == 1 else step)


class PlannedSums:
    """The sums of `plan` that one pass over the genotypes computes, as linear maps of the moments."""

    def __init__(
        self,
        null: NullFit,
        plan: dict[SumName, _PlannedSum],
        features: Features,
        columns: dict[Feature, list[int]],
        allows_quantization: bool,
    ) -> None:
        """`columns` gives each feature's columns in `features`."""
        self._plan = plan
        self._effect_count = len(null.layout.genetic)
        self._linear_maps = {}
        moment_numbers: dict[tuple[int, int], int] = {}  # by (column, power)
        max_steps = np.full(len(features) * ABSOLUTE_CUBE, np.inf)
        for name, planned in plan.items():
            monomial_indices = get_monomial_indices(self._effect_count, planned.degree)
            shape = len(monomial_indices), planned.width
            moment_indices = np.zeros(shape, np.intp)
            factors = np.zeros(shape)  # an absent term's factor is 0
            for monomial, source_monomial, power in planned.iter_terms():
                if feature_columns := columns.get((planned.source, source_monomial), [])[: planned.width]:
                    moment_indices[monomial_indices[monomial]] = term_moments = [
                        moment_numbers.setdefault((j, power), len(moment_numbers)) for j in feature_columns
                    ]
                    factors[monomial_indices[monomial]] = (
                        source_monomial.count(*planned.derivative_in) if planned.derivative_in else 1
                    )
                    np.minimum.at(
                        max_steps,
                        term_moments,
                        _compute_quantization_steps(null, name, planned, monomial, power),
                    )
            self._linear_maps[name] = moment_indices, factors
        column_numbers, powers = np.array(list(moment_numbers), np.intp).reshape(-1, 2).T.copy()
        self.request = MomentRequest(
            features,
            column_numbers,
            powers,
            max_steps[: len(moment_numbers)] if allows_quantization else None,
        )

    def compute_polynomials(
        self, genotypes: CentredGenotypes, use_quantized_features: bool
    ) -> dict[SumName, Polynomial]:
        """Return each sum over `genotypes` as a polynomial in θ; faster with `use_quantized_features`."""
        moments = genotypes.moments(self.request, use_quantized_features)
        return {
            name: Polynomial(
                _gather_moments(moments, *linear_map), self._effect_count, self._plan[name].degree
            )
            for name, linear_map in self._linear_maps.items()
        }


class SumTable:
    """The features of one `order` for one trait, with the sums that the fit and the tail take from them."""

    def __init__(self, null: NullFit, order: ExpansionOrder) -> None:
        self.null = null
        self.order = order
        plan = _plan_sums(null, order)
        shapes = _collect_feature_shapes(plan)
        monomials_by_source = {
            source: {m for feature_source, m in shapes if feature_source == source} for source, _ in shapes
        }
        for sample_slice, sources in zip(
            null.likelihood.samples.iter_slices(), _iter_sources(null, order, monomials_by_source)
        ):
            if sample_slice.span.start == 0:  # the same terms vanish in every slice
                nonzero_features = [(source, m) for source, m in shapes if m in sources[source].terms]
                # Features with equal powers are adjacent, to fill SIMD vectors; the tail's are last.
                nonzero_features.sort(key=lambda key: (key[0][0] in _TAIL_SUMS, shapes[key][1]))
                features = Features(null.design, [shapes[key][0] for key in nonzero_features])
            factors = [
                sample_slice.broadcast_to_entries(sources[source][monomial])
                for source, monomial in nonzero_features
            ]
            features.factors[sample_slice.span] = np.array(factors, np.float32).T
        columns = {feature: features.of_factor(k) for k, feature in enumerate(nonzero_features)}
        tail_plan = {name: plan.pop(name) for name in list(plan) if name[0] in _TAIL_SUMS}
        self.fit_sums = PlannedSums(null, plan, features, columns, order.allows_quantization)
        self.tail_sums = PlannedSums(null, tail_plan, features, columns, order.allows_quantization)
