"""Variant tests under a dense mixed model, for cohorts with pervasive relatedness."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from svspark.arrays import Array
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.mixture import Mixture
from svspark.association.variants.shrinkage import Shrinkage
from svspark.association.variants.tester import VariantTester
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.inference.cascade import CascadeFitter
from svspark.inference.estimates import Estimates
from svspark.inference.expansion.one_step import OneStep
from svspark.inference.null import NullFit
from svspark.inference.relatives.dense import DenseMixedModel, OneStepEstimates
from svspark.inference.relatives.scores import PossibleScores, observed_scores
from svspark.inference.tails.saddlepoint import MIN_SADDLEPOINT_Z
from svspark.models.families.linear import t_log_p
from svspark.models.specification import Specification
from svspark.population_structure.relationship import Relationship
from svspark.pvalues import z_to_log_p
from svspark.results.columns import Status, Test

_INFLATION_CACHE_KEY = "dense inflation"


def _build_model(
    null: NullFit, relationship: Relationship, chrom: str, name: str, scores: Array, information: Array,
    is_normal: bool = False, possible_scores: PossibleScores | None = None,
) -> DenseMixedModel:  # fmt: skip
    estimates = null.null_fit_cache.setdefault(f"dense model of {name}", [])
    return DenseMixedModel(
        relationship, chrom, null.design, scores, information, estimates, is_normal, possible_scores
    )


class _DenseShrinkage(Shrinkage):
    """Shrinkage that takes the IPW estimate and the disease's z from separate mixed models."""

    def __init__(
        self, joint: NullFit, ipw_fitter: CascadeFitter, environment: Array | None,
        build_model: Callable[..., DenseMixedModel],
    ) -> None:  # fmt: skip
        super().__init__(joint, ipw_fitter, environment)
        self._build_model = build_model

    @cached_property
    def mixed_models(self) -> list[DenseMixedModel]:
        """Return the model of IPW's score, and then that of each residual of the disease."""
        scores = observed_scores(self.ipw_fitter.null)
        request = self._model_and_request[1]
        residuals = request.features.factors[:, request.powers == 1].T.astype(float)
        return [
            self._build_model("IPW", scores.values[0], scores.information),
            *(self._build_model(f"disease {k}", x, np.ones(len(x))) for k, x in enumerate(residuals)),
        ]

    def compute_mixture(self, predictors: CentredGenotypes, carrier_counts: Counts, rough: bool) -> Mixture:
        model, request = self._model_and_request
        step = self.ipw_fitter.fit_one_step(predictors, rough)
        sums = predictors.moments(request, rough).T
        ipw, *disease = (mixed_model.estimate_effects(predictors) for mixed_model in self.mixed_models)
        se_ratio = ipw.se / ipw.independent_se
        step = OneStep(ipw.beta, step.se * se_ratio, step.inverse_information * se_ratio, step.inflation)
        score_sd = np.sqrt(predictors.sum_squares / step.inflation)
        sums[request.powers == 1] = [estimates.z * score_sd for estimates in disease]
        return model.compute_mixture(step, sums, predictors.sum_squares, carrier_counts)

    def fit_ipw(self, predictors: CentredGenotypes) -> Array:
        estimates = self.mixed_models[0].estimate_effects(predictors)
        return np.array(estimates.rescale(*super().fit_ipw(predictors)))


class DenseTester(VariantTester):
    def __init__(
        self, specification: Specification, fitter: CascadeFitter, relationship: Relationship, chrom: str
    ) -> None:
        """`relationship` covers the analysed samples; the markers of `chrom` are excluded from it (LOCO)."""
        super().__init__(specification, fitter)
        self.relationship = relationship
        self._build_model = partial(_build_model, self.null, relationship, chrom)
        self._is_normal = self.null.model.reported_test == "t" and not self.null.model.has_enumerable_outcomes

    @cached_property
    def mixed_model(self) -> DenseMixedModel:
        scores = observed_scores(self.null)
        possible_scores = (
            PossibleScores.from_null_fit(self.null) if self.null.model.has_enumerable_outcomes else None
        )
        information = possible_scores.moment(2) if possible_scores else scores.information
        return self._build_model("trait", scores.values[0], information, self._is_normal, possible_scores)

    @cached_property
    def shrinkage(self) -> Shrinkage | None:
        if (weighted := self.specification.weighted) is None:
            return None
        ipw_fitter = self.fitter.create_for_model(weighted)
        environment = self.specification.environment
        return _DenseShrinkage(self.null, ipw_fitter, environment, self._build_model)

    def estimate_bytes(self) -> int:
        """Estimate the memory of the relationship, and of each model, which is about as large."""
        return self.relationship.nbytes * (4 if self.specification.weighted else 2)

    def compute_inflation(self) -> Array:
        """Return s′Ks / s′s for each genetic effect, which corrects an estimate that is not refitted."""
        if _INFLATION_CACHE_KEY not in self.null.null_fit_cache:
            scores = observed_scores(self.null).values
            scores = scores - scores.mean(1, keepdims=True)
            self.null.null_fit_cache[_INFLATION_CACHE_KEY] = [
                float(s @ self.relationship.multiply(s) / (s @ s)) for s in scores
            ]
        return np.array(self.null.null_fit_cache[_INFLATION_CACHE_KEY]).clip(1)

    def _correct_for_relatedness(
        self, effects: AssociationResults, predictors: CentredGenotypes, fit: Estimates, is_typical: bool
    ) -> None:
        with np.errstate(all="ignore"):
            estimates = self.mixed_model.estimate_effects(predictors)
            if self._is_normal:
                self._apply_t_test(effects, estimates)
            else:
                self._apply_score_test(effects, estimates, predictors)
        effects.status[np.isnan(effects.log_p) & (effects.status >= Status.separated)] = Status.not_converged
        inflation = self.compute_inflation()
        effects.gamma1_se *= np.sqrt(inflation[:2][-1])
        effects.se_main *= np.sqrt(inflation[self.specification.main_effect or 0])

    def _apply_t_test(self, effects: AssociationResults, estimates: OneStepEstimates) -> None:
        """Write t tests to `effects`, with the residual variance re-estimated given the variant."""
        df = self.mixed_model.degrees_of_freedom
        unexplained = (1 - estimates.z**2 / df).clip(1e-6)
        effects.beta = estimates.beta
        effects.se = estimates.se * np.sqrt(unexplained * df / (df - 1))
        effects.log_p[:] = effects.log_p_wald[:] = t_log_p(effects.beta / effects.se, np.array(df - 1.0))
        effects.log_p_lrt[:] = z_to_log_p(np.sqrt(-df * np.log(unexplained)))

    def _apply_score_test(
        self, effects: AssociationResults, estimates: OneStepEstimates, predictors: CentredGenotypes
    ) -> None:
        effects.beta, effects.se = estimates.rescale(effects.beta, effects.se)
        effects.log_p[:] = z_to_log_p(estimates.z)
        effects.test[:] = Test.score
        if (
            self.null.model.has_enumerable_outcomes
            and (in_tail := np.abs(estimates.z) >= MIN_SADDLEPOINT_Z).any()
        ):
            tails = self.mixed_model.compute_saddlepoint_log_p(predictors[in_tail], estimates.z[in_tail])
            effects.log_p[in_tail] = tails
            effects.test[in_tail] = Test.spa
        has_wald_test = ~np.isnan(effects.log_p_wald)
        effects.log_p_wald[has_wald_test] = z_to_log_p(effects.beta / effects.se)[has_wald_test]
        effects.log_p_lrt[:] = np.nan  # working residuals have no likelihood
