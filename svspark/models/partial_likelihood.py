"""Cox's partial likelihood, with delayed entry, weights, and Efron's treatment of ties.

A scan fixes the baseline hazard's shape at the null fit's, which makes the likelihood a sum over samples.
`PartialLikelihoodRefit` estimates it again for the variants whose estimate that could move.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from svspark.arrays import Array, Mask
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.inference.estimates import Estimates
from svspark.inference.null import NullFit
from svspark.inference.solvers.newton import Maximum, Quadratic, invert, maximise

_MAX_STEP = 2.0  # the longest step in a log hazard ratio
_TOLERANCE = 0.03  # in standard errors
_UNEXPLAINED_FRACTION = (
    0.002  # of a genotype's variance, which may lie between risk sets for reasons other than its effect
)


class TimeEffects(NamedTuple):
    """Log hazard ratios that are constant within intervals of time, and are added to the linear predictor."""

    edges: Array  # the last time of each interval but the final one
    coefficients: Array  # (intervals, covariates)
    covariates: Array  # (covariates, samples)


class RiskSets:
    """The samples at risk at each event: those that entered before it and had not exited."""

    def __init__(self, follow_up: Array, event: Array, weights: Array) -> None:
        """`follow_up` is (2, samples): entry and exit. `event` (0 or 1) and `weights` are (samples,)."""
        self.follow_up = follow_up
        self.event = event
        self.weights = weights
        self._event_samples = np.flatnonzero(event)
        times, self._time_indices, tie_counts = np.unique(
            follow_up[1, self._event_samples], return_inverse=True, return_counts=True
        )
        self._first, self._stop = np.searchsorted(times, follow_up, "right")
        # Efron's method: before the k-th of d tied events, k / d of each has left the risk set.
        self._event_time_indices = np.repeat(np.arange(len(times)), tie_counts)
        self._exited_fractions = (
            np.arange(tie_counts.sum()) - np.repeat(tie_counts.cumsum() - tie_counts, tie_counts)
        ) / np.repeat(tie_counts, tie_counts)
        self._event_weights = np.repeat(
            np.bincount(self._time_indices, weights[self._event_samples]) / tie_counts, tie_counts
        )
        self._times = times
        self._slot_count = len(times) + 1
        self._time_effects: TimeEffects | None = None
        self._edge_slots = np.empty(0, np.intp)
        self._at_entry = self._at_exit = self._drops = np.empty(0)  # set by `with_time_effects`

    def with_time_effects(self, effects: TimeEffects) -> RiskSets:
        """Return the same risk sets, in which `effects` multiply each sample's hazard."""
        varying = copy(self)
        samples = np.arange(len(self.event))
        edge_slots = np.searchsorted(self._times, effects.edges, "right")
        ratios = np.exp(effects.coefficients @ effects.covariates)
        at_exit = ratios[np.searchsorted(edge_slots, self._stop - 1, "right"), samples]
        at_entry = ratios[np.searchsorted(edge_slots, self._first, "right"), samples]
        is_crossed = (self._first < edge_slots[:, None]) & (edge_slots[:, None] < self._stop)
        varying._time_effects = effects
        varying._edge_slots = edge_slots
        # A sample's hazard ratio at its entry and exit, and the drop at each edge in between.
        varying._at_entry = np.where(self._first < self._stop, at_entry, at_exit)
        varying._at_exit = at_exit
        varying._drops = (ratios[:-1] - ratios[1:]) * is_crossed
        return varying

    def take(self, samples: np.ndarray | slice, weights: Array | None = None) -> RiskSets:
        """Return the risk sets of `samples`, with their present weights unless `weights` replaces them."""
        weights = self.weights[samples] if weights is None else weights
        subset = RiskSets(self.follow_up[:, samples], self.event[samples], weights)
        if (effects := self._time_effects) is None:
            return subset
        return subset.with_time_effects(effects._replace(covariates=effects.covariates[:, samples]))

    def _sum_over_risk_sets(self, values: Array) -> Array:
        """Return the sum of the per-sample `values` over the risk set of each event."""
        at_entry = at_exit = values
        if self._time_effects:
            at_entry = values * self._at_entry
            at_exit = values * self._at_exit
        changes = np.bincount(self._stop, at_exit, self._slot_count)
        changes -= np.bincount(self._first, at_entry, self._slot_count)
        if self._time_effects:
            np.add.at(changes, self._edge_slots, self._drops @ values)
        tied = np.bincount(self._time_indices, at_exit[self._event_samples])
        return (
            changes[:0:-1].cumsum()[::-1][self._event_time_indices]
            - self._exited_fractions * tied[self._event_time_indices]
        )

    def _sum_while_at_risk(self, steps: Array) -> Array:
        """Return, for each sample, the sum of the per-event `steps` while it is at risk."""
        cumulative = np.r_[0, np.bincount(self._event_time_indices, steps).cumsum()]
        to_exit = cumulative[self._stop]
        to_entry = cumulative[self._first]
        to_exit[self._event_samples] -= np.bincount(self._event_time_indices, steps * self._exited_fractions)[
            self._time_indices
        ]
        if not self._time_effects:
            return to_exit - to_entry
        crossings = cumulative[self._edge_slots] @ self._drops
        return to_exit * self._at_exit - to_entry * self._at_entry + crossings

    @property
    def event_times(self) -> Array:
        """The time of each event, in ascending order."""
        return self._times[self._event_time_indices]

    def compute_cumulative_hazard(self, linear_predictor: Array, factors: Array | float = 1.0) -> Array:
        """Return each sample's cumulative baseline hazard, given the log hazard ratios `linear_predictor`.

        `factors` multiply the hazard's increment at each of `event_times`.
        """
        return self._sum_while_at_risk(
            factors * self._event_weights / self._sum_over_risk_sets(self.weights * np.exp(linear_predictor))
        )

    def estimate_between_set_fraction(self, linear_predictor: Array) -> float:
        """Return the expected fraction of a null genotype's variance that lies between the risk sets."""
        risk = self.weights * np.exp(linear_predictor)
        return float(
            np.average(
                self._sum_over_risk_sets(risk**2) / self._sum_over_risk_sets(risk) ** 2,
                weights=self._event_weights,
            )
        )

    def _evaluate_loglik(self, params: Array, design: Array) -> Quadratic:
        """Return the partial log-likelihood at `params`, to second order in the rows of `design`."""
        linear_predictor = params @ design
        risk = self.weights * np.exp(linear_predictor)
        observed = self.weights * self.event
        totals = self._sum_over_risk_sets(risk)
        expected = risk * self._sum_while_at_risk(self._event_weights / totals)
        means = (
            np.array([self._sum_over_risk_sets(risk * column) for column in design]).reshape(-1, len(totals))
            / totals
        )
        information = (design * expected) @ design.T - (means * self._event_weights) @ means.T
        value = observed @ linear_predictor - self._event_weights @ np.log(totals)
        return Quadratic(np.array([value]), (design @ (observed - expected))[None], information[None])

    def expand_in_time(
        self, linear_predictor: Array, design: Array, edges: Array, time_basis: Array
    ) -> Quadratic:
        """Return the log-likelihood about `linear_predictor`, in `time_basis` × the rows of `design`.

        `time_basis` is (functions, intervals). The parameters are ordered by function, then by row.
        """
        risk = self.weights * np.exp(linear_predictor)
        observed = self.weights * self.event
        totals = self._sum_over_risk_sets(risk)
        at_events = time_basis[:, np.searchsorted(edges, self.event_times)]
        at_exits = time_basis[:, np.searchsorted(edges, self.follow_up[1])]
        means = np.array([self._sum_over_risk_sets(risk * column) for column in design]) / totals
        gradient = (at_exits * observed) @ design.T - (at_events * self._event_weights) @ means.T
        information = np.empty(gradient.shape * 2)
        for a, b in combinations_with_replacement(range(len(time_basis)), 2):
            steps = at_events[a] * at_events[b] * self._event_weights
            expected = risk * self._sum_while_at_risk(steps / totals)
            information[a, :, b] = information[b, :, a] = (design * expected) @ design.T - (
                means * steps
            ) @ means.T
        value = observed @ (
            linear_predictor + np.log(self._at_exit) if self._time_effects else linear_predictor
        )
        value -= self._event_weights @ np.log(totals)
        return Quadratic(
            np.array([value]), gradient.reshape(1, -1), information.reshape(1, gradient.size, -1)
        )

    def maximise(self, design: Array, start: Array, free: Mask | None = None) -> Maximum:
        """Fit the (columns, samples) `design`, without an intercept, from `start`. `free` defaults to all."""
        free = np.ones(len(design), bool) if free is None else free
        with np.errstate(all="ignore"):
            return maximise(
                lambda params, _: self._evaluate_loglik(params[0], design),
                start[None],
                free,
                _MAX_STEP,
                value_tolerance=1e-7,
            )


@dataclass(frozen=True)
class PartialLikelihoodRefit:
    """Replaces estimates under the null fit's baseline hazard by those of the partial likelihood."""

    risk_sets: RiskSets
    linear_predictor: Array  # each sample's log hazard ratio in the null fit

    @cached_property
    def _between_set_fraction(self) -> float:
        return self.risk_sets.estimate_between_set_fraction(self.linear_predictor)

    @cached_property
    def _depletion(self) -> float:
        """The mean square of the cumulative hazard at the samples' events."""
        hazard = self.risk_sets.compute_cumulative_hazard(self.linear_predictor) * np.exp(
            self.linear_predictor
        )
        weights = self.risk_sets.weights
        return float(weights @ hazard**3 / (weights @ hazard) / 3)

    def _estimate_errors(self, null: NullFit, genotypes: CentredGenotypes, fit: Estimates) -> Array:
        """Estimate each variant's error from fixing the baseline hazard's shape, in standard errors.

        The genotype's variance between risk sets is counted as information, and shrinks the estimate by its
        fraction. It arises by chance, and from the early exit of high-risk carriers. Calls that are missing
        by outcome shift the intercept, and the shape with it.
        """
        z = np.sqrt(2 * fit.log_likelihood_ratio)
        events = self.risk_sets.weights @ self.risk_sets.event
        depletion = np.minimum(self._depletion * np.exp(2 * np.abs(fit.params[:, 0]) * genotypes.reach), 2)
        intercept_error = np.abs(fit.null_params[:, 1] - null.params[0, 1]) * np.sqrt(self._depletion)
        return (
            z * (_UNEXPLAINED_FRACTION + 3 * self._between_set_fraction + depletion * z**2 / events)
            + intercept_error
        )

    def __call__(self, null: NullFit, genotypes: CentredGenotypes, fit: Estimates, finite: Mask) -> None:
        """Refit in place the rows of `fit` that are `finite` and whose estimated error is too large."""
        with np.errstate(all="ignore"):
            rows = np.flatnonzero(finite & (self._estimate_errors(null, genotypes, fit) > _TOLERANCE))
        for row in rows:
            samples, genotype, _ = genotypes[row : row + 1].called()
            risk_sets = self.risk_sets if len(samples) == null.n_samples else self.risk_sets.take(samples)
            design = null.design.take(samples, 1)
            is_hazard_ratio = np.arange(null.layout.size) != 1
            design[0] = genotype  # it replaces the intercept
            full_fit = risk_sets.maximise(design, fit.params[row, is_hazard_ratio])
            null_fit = risk_sets.maximise(
                design, fit.null_params[row, is_hazard_ratio], np.arange(len(design)) > 0
            )
            if full_fit.converged[0] and null_fit.converged[0]:
                fit.params[row, is_hazard_ratio] = full_fit.params[0]
                fit.variance[row] = invert(full_fit.quadratic.information)[0, 0, 0]
                fit.log_likelihood_ratio[row] = max(
                    full_fit.quadratic.value[0] - null_fit.quadratic.value[0], 0
                )
