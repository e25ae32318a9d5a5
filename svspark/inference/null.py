"""The fit of a trait without a genotype, and the derived quantities that the approximations use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Offsets
from svspark.genotypes.kernels.centred import Members
from svspark.inference.likelihood import Likelihood, ParameterLayout, compute_sample_information
from svspark.inference.series.taylor import create_truncation
from svspark.inference.solvers import firth
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import Quadratic, invert
from svspark.inference.solvers.subsets import SampleSubsets


class NotConvergedError(ArithmeticError):
    """Newton's method did not converge on the null model."""


@dataclass(frozen=True)
class NullFit:
    """A model fitted to all of a trait's samples, with the genetic effects fixed at 0."""

    # The likelihood of a pseudo-variant with genotype 1 in every sample, which makes its sums unweighted.
    likelihood: ExactLikelihood
    params: Array  # (1, parameters)
    quadratic: Quadratic  # the log-likelihood to second order about `params`
    null_fit_cache: dict[str, Any]  # small results by name, reused by later fits of the same data

    @classmethod
    def fit(cls, model: Likelihood, design: Array, outcome: Array, null_fit_cache: dict[str, Any]) -> NullFit:
        """Fit `model` to `outcome` (rows, samples), or reuse the parameters in `null_fit_cache`.

        `design` is (columns, samples) and orthonormal, with the intercept first. Raises `NotConvergedError`.
        """
        all_samples = SampleSubsets.stack(np.ones((1, design.shape[1])), design[:, None], outcome[:, None])
        return cls._from_samples(model, all_samples, null_fit_cache)

    def create_for_model(self, model: Likelihood) -> NullFit:
        """Return the null fit of another `model` to the same data."""
        return self._from_samples(
            model, self.likelihood.samples, self.null_fit_cache.setdefault("other model", {})
        )

    @classmethod
    def _from_samples(
        cls, model: Likelihood, all_samples: SampleSubsets, null_fit_cache: dict[str, Any]
    ) -> NullFit:
        layout = ParameterLayout(model, len(all_samples.design) - 1)
        likelihood = ExactLikelihood(model, layout, all_samples)
        if "params" not in null_fit_cache:
            start = compute_initial_params(model, layout, all_samples.outcome)[None]
            with np.errstate(all="ignore"):
                best = likelihood.maximise(start, layout.is_nuisance, None, precision=1e-5)
            if not best.converged[0]:
                raise NotConvergedError
            null_fit_cache["params"] = best.params.tolist()
        params = np.array(null_fit_cache["params"])
        if "at" not in null_fit_cache:
            null_fit_cache["at"] = likelihood.compute_quadratic(params, include_known=True)
        return cls(likelihood, params, null_fit_cache["at"], null_fit_cache)

    def refit_on_subset(self, subset: Members, start: Array) -> NullFit:
        """Return the null fit of the samples in `subset`, from `start`, evaluated on all samples.

        The result is not a maximum for all samples. If the fit fails, it has this fit's parameters.
        """
        best = self.select_samples(*subset).maximise(
            start[None], self.layout.is_nuisance, None, precision=1e-3
        )
        return self.evaluate_at(best.params[0] if best.converged[0] else self.params[0])

    def evaluate_at(self, params: Array) -> NullFit:
        """Return a NullFit of all samples at `params` (parameters,), without maximising."""
        return self._from_samples(self.model, self.likelihood.samples, {"params": [params.tolist()]})

    def get_params_with_known(self) -> Array:
        """Return a copy of the parameters, with the known predictors computed from all samples."""
        params = self.params.copy()
        params[:, self.layout.known] = self.model.compute_known_predictors(
            self.outcome.mean(1, keepdims=True)
        ).T
        return params

    @property
    def model(self) -> Likelihood:
        return self.likelihood.model

    @property
    def layout(self) -> ParameterLayout:
        return self.likelihood.layout

    @property
    def design(self) -> Array:
        return self.likelihood.samples.design[1:]

    @property
    def outcome(self) -> Array:
        return self.likelihood.samples.outcome

    @property
    def n_samples(self) -> int:
        return int(self.outcome.shape[1])

    def select_samples(
        self, sample_indices: NDArray[np.integer], genotype: Array, offsets: Offsets
    ) -> ExactLikelihood:
        """Return the likelihood of a different subset of the samples for each variant.

        Variant v has the entries `offsets[v]:offsets[v + 1]` of `sample_indices` and the centred `genotype`.
        """
        design = self.likelihood.samples.design.take(sample_indices, 1)
        design[0] = genotype
        subsets = SampleSubsets(design, self.outcome.take(sample_indices, 1), offsets)
        return ExactLikelihood(self.model, self.layout, subsets)

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the cache entry `name`, calling `compute` to create it if it is absent."""
        if name not in self.null_fit_cache:
            self.null_fit_cache[name] = compute()
        return self.null_fit_cache[name]

    @property
    def expected(self) -> Array:
        """The (1, parameters, parameters) expected information; zero unless the outcomes are enumerable."""
        if not self.model.has_enumerable_outcomes:
            return 0 * self.quadratic.information
        return self.get_or_compute(
            "expected", lambda: self.likelihood.compute_expected_information(self.params)
        )

    @cached_property
    def variances(self) -> Array:
        """Each nuisance parameter's variance without the genetic effects, and 0 for other parameters."""
        return np.abs(invert(self.quadratic.information, self.layout.is_nuisance[None])[0].diagonal())

    @cached_property
    def design_by_sample(self) -> NDArray[np.float32]:
        """The design as (samples, columns), in single precision."""
        return self.design.T.astype(np.float32, order="C")

    @cached_property
    def sample_information(self) -> Array:
        """Each sample's information on the tested predictor: expected if available, else observed."""
        slice_values = []
        for sample_slice, linear_predictors in self.likelihood.iter_linear_predictors(
            self.params, create_truncation([(0, 0)])
        ):
            if self.model.has_enumerable_outcomes:
                information = compute_sample_information(
                    self.model.compute_outcome_log_probabilities(
                        linear_predictors, sample_slice.outcome_rows
                    ),
                    0,
                    0,
                    create_truncation([()]),
                ).value
            else:
                information = -2 * self.model.loglik(linear_predictors, sample_slice.outcome_rows)[0, 0]
            slice_values.append(sample_slice.broadcast_to_entries(information))
        return np.concatenate(slice_values).clip(0)

    @cached_property
    def sample_scores(self) -> Array:
        """The (3, samples) squared score, observed and expected information, along `score_direction`."""
        squares = []
        observed = []
        expected = []
        direction = self.score_direction
        for sample_slice, loglik in self.likelihood.iter_logliks(
            self.params, self.likelihood.get_truncation(2)
        ):
            pairs = combinations_with_replacement(range(len(direction)), 2)
            observed.append(
                sample_slice.broadcast_to_entries(
                    sum(-2 * loglik[a, b] * direction[a] * direction[b] for a, b in pairs)
                )
            )
            squares.append(sum(weight * loglik[a,] for a, weight in enumerate(direction)) ** 2)
            weights = self.likelihood.compute_expected_weights(sample_slice, self.params).items()
            terms = (
                x * direction[a] * direction[b] * (2 - (a == b))
                for (a, b), x in weights
                if b < len(direction)
            )
            expected.append(sample_slice.broadcast_to_entries(sum(terms)))
        return np.array([np.concatenate(slice_values) for slice_values in (squares, observed, expected)])

    @property
    def firth_gradient(self) -> Array:
        """The gradient of Firth's penalty at the null fit."""
        return self.get_or_compute(
            "firth", lambda: firth.compute_penalty(self.likelihood, self.params, self.layout.is_nuisance)
        ).gradient[0]

    @cached_property
    def score_direction(self) -> Array:
        """The weights of the genetic effects' scores in a typical variant's efficient score for θ₀."""
        block = self.expected[0][np.ix_(self.layout.genetic, self.layout.genetic)]
        row = invert(block[None])[0, 0]
        return row / row[0]


def compute_initial_params(model: Likelihood, layout: ParameterLayout, outcome: Array) -> Array:
    """Return parameters in `layout` that are 0, except for `model`'s starting intercepts for `outcome`."""
    params = np.zeros(layout.size)
    for predictor, width, start, value in zip(
        model.linear_predictors, layout.widths, layout.starts, model.compute_initial_intercepts(outcome)
    ):
        if width:
            params[start + predictor.genetic] = value
    params[layout.known] = model.compute_known_predictors(outcome.mean(1, keepdims=True))[:, 0]
    return params
