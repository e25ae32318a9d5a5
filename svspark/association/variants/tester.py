"""The estimate, tests and status of each variant that passed the filters."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from svspark.arrays import Array, Indexer, Mask
from svspark.association.variants.dispersion import Dispersion
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Carriers
from svspark.association.variants.mixture import Mixture
from svspark.association.variants.relatives import Relatives
from svspark.association.variants.shrinkage import Shrinkage
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.sharing import Embedding, JointTables, Requests
from svspark.inference.cascade import LOOSE, SCREENING, STRICT, CascadeFitter
from svspark.inference.estimates import Estimates
from svspark.models.specification import Specification
from svspark.pvalues import log_p_to_z
from svspark.results.columns import Status, Test

STRICT_BELOW = np.log(1e-4)
_MIN_CONTROL_CARRIERS = 3  # below which a secondary trait's estimate rests on the disease model alone
_MIN_IPW_REFIT_CARRIERS = 20  # among the controls; with fewer, the full IPW fit's sandwich is unreliable


class VariantTester:
    def __init__(
        self, specification: Specification, fitter: CascadeFitter, relatives: Relatives | None = None
    ) -> None:
        self.specification = specification
        self.fitter = fitter
        self.null = fitter.null
        self.relatives = relatives
        self.is_loose = False  # whether only its estimates are reported, and outside the accuracy contract

    @property
    def first_sums(self) -> list[Requests]:
        """Return, for each model, what gives the sums that every variant needs."""
        shrinkage = self.shrinkage
        if shrinkage is None:
            return [self.fitter.get_initial_request]
        return [
            self.fitter.get_initial_request,
            shrinkage.ipw_fitter.get_one_step_request,
            shrinkage.get_request,
        ]

    @cached_property
    def shrinkage(self) -> Shrinkage | None:
        """Return what combines a secondary trait's joint model with inverse-probability weighting."""
        weighted = self.specification.weighted
        if weighted is None:
            return None
        return Shrinkage(self.null, self.fitter.create_for_model(weighted), self.specification.environment)

    @cached_property
    def _joint_tables(self) -> JointTables:
        identity = Embedding.identity(self.null.design)
        return JointTables(self.null.design, [(requests, identity) for requests in self.first_sums])

    def test(
        self,
        predictors: CentredGenotypes,
        carriers: Carriers,
        firth: bool = True,
        dispersion: Dispersion | None = None,
        is_typical: bool = True,
    ) -> AssociationResults:
        """Fit and test each variant in `predictors`, and refit those with p < 1e-4 at the STRICT tolerance.

        If `firth` is false, a separated variant keeps its divergent estimate; only its sign is valid.
        `dispersion` rescales the score variance of dosages. `is_typical` is true for additive coding without
        haploid samples, where a common variant takes the genome-wide inflation factor for relatedness.
        """
        if self.specification.weighted and not predictors.shared:
            predictors = replace(predictors, shared=predictors.shared_among(self._joint_tables))
        fit = self.fitter.fit(predictors, LOOSE if self.is_loose else SCREENING)
        n = predictors.tally.called
        effects = self._compute_results(fit, n, dispersion)
        if self.specification.main_effect is not None:
            # The main effect alone fits separated carriers perfectly, and leaves only rounding to test.
            rows = carriers.separated & (effects.status != Status.collinear)
            effects.status[rows] = Status.ok
            effects.test[rows] = Test.score
            effects.log_p[rows] = effects.log_p_lrt[rows] = 0
        mixture, hits = self._find_hits(effects, predictors, carriers)
        if hits.any():
            strict_fit = self.fitter.fit(predictors[hits], STRICT)
            if self.specification.polish:
                self._refine_estimates(predictors[hits], strict_fit, ~carriers.separated[hits])
            fit[hits] = strict_fit
            effects[hits] = self._compute_results(strict_fit, n[hits], dispersion and dispersion[hits])
        if firth and self.specification.refit:
            self.specification.refit(
                self.null, predictors, fit, (effects.status == Status.ok) & ~carriers.separated
            )
            effects = self._compute_results(fit, n, dispersion)

        if firth:
            self._mark_separated(effects, predictors, carriers)
        ipw_inflation = self._correct_for_relatedness(effects, predictors, fit, is_typical)
        if self.specification.has_gamma1:
            effects.copy_joint_fit()
        if mixture:
            self._shrink(
                effects,
                mixture,
                predictors,
                hits & (carriers.controls >= _MIN_IPW_REFIT_CARRIERS),
                ipw_inflation,
            )
        return self._finalise_results(effects, carriers)

    def test_by_cells(
        self, cells: Array, weights: Array, coded: CentredGenotypes, carriers: Carriers, firth: bool = True
    ) -> AssociationResults:
        """Test called samples that are given as weights (variants, genotypes, cells) on a few outcomes."""
        assert self.specification.by_cells is not None
        fit = self.specification.by_cells(cells, weights)
        effects = AssociationResults.from_fit(self.null.model, fit, coded.tally.called, wald=True)
        effects.add_disease_effect(fit.params[:, 1], fit.variance[:, 1])
        if firth:
            self._mark_separated(effects, coded, carriers)
        effects.copy_joint_fit()
        return self._finalise_results(effects, carriers)

    def _find_hits(
        self, effects: AssociationResults, predictors: CentredGenotypes, carriers: Carriers
    ) -> tuple[Mixture | None, Mask]:
        """Return a secondary trait's mixture, and the variants whose `p` or `p_sv` is under 1e-4."""
        is_eligible = (effects.status == Status.ok) & (not self.is_loose)
        if self.shrinkage is None:
            return None, is_eligible & (effects.log_p < STRICT_BELOW)
        with np.errstate(all="ignore"):
            mixture = self.shrinkage.compute_mixture(predictors, carriers.total, rough=True)
            hits = is_eligible & (np.fmin(effects.log_p, mixture.compute_log_p(effects)) < STRICT_BELOW)
            if hits.any():
                mixture[hits] = self.shrinkage.compute_mixture(
                    predictors[hits], carriers.total[hits], rough=False
                )
        return mixture, hits

    def _shrink(
        self, effects: AssociationResults, mixture: Mixture, predictors: CentredGenotypes, is_refitted: Mask,
        inflation: tuple[Array, Array] | None,
    ) -> None:  # fmt: skip
        assert self.shrinkage is not None
        with np.errstate(all="ignore"):
            if is_refitted.any():
                self.shrinkage.refit_ipw(mixture, predictors, is_refitted)
            if inflation:
                mixture.inflate(*inflation)
            mixture.add_disagreement(effects, is_refitted)
            mixture.apply(effects)

    def _compute_results(
        self, fit: Estimates, n_samples: np.ndarray, dispersion: Dispersion | None
    ) -> AssociationResults:
        effects = AssociationResults.from_fit(self.null.model, fit, n_samples, wald=self.specification.wald)
        self._add_main_effect(effects, slice(None), fit)
        if dispersion:
            effects.widen(dispersion, self.null.model)
        if self.specification.has_gamma1:
            effects.add_disease_effect(fit.params[:, self.null.layout.genetic[1]], fit.variance[:, 1])
        return effects

    def _add_main_effect(self, effects: AssociationResults, rows: Indexer, fit: Estimates) -> None:
        main = self.specification.main_effect
        if main is not None:
            effects.beta_main[rows] = fit.params[:, self.null.layout.genetic[main]] * self.specification.scale
            effects.se_main[rows] = np.sqrt(fit.variance[:, main]) * self.specification.scale

    def _correct_for_relatedness(
        self, effects: AssociationResults, predictors: CentredGenotypes, fit: Estimates, is_typical: bool
    ) -> tuple[Array, Array] | None:
        """Correct `effects`. For a secondary trait, return the inflation of IPW's and the joint variance."""
        if self.relatives is None:
            return None
        z = fit.score if self.null.model.has_enumerable_outcomes else log_p_to_z(effects.log_p)
        inflation = self.relatives.inflation(predictors, z, is_typical)
        common = self.relatives.common(self.null)
        effects.deflate(inflation.variance, inflation.tail)
        effects.gamma1_se *= np.sqrt(common[:2][-1])
        effects.se_main *= np.sqrt(common[self.specification.main_effect or 0])
        if self.shrinkage is None:
            return None
        ipw_common = self.relatives.common(self.shrinkage.ipw_fitter.null)[0]
        return inflation.variance * ipw_common / common[0], inflation.variance

    def _refine_estimates(self, predictors: CentredGenotypes, fit: Estimates, finite: Mask) -> None:
        assert self.specification.polish is not None
        rows = np.flatnonzero(finite & ~np.isnan(fit.error))
        for batch, likelihood in self.fitter.iter_likelihoods(predictors[rows]):
            fit.params[rows[batch]] = self.specification.polish(likelihood, fit.params[rows[batch]])

    def _mark_separated(
        self, effects: AssociationResults, predictors: CentredGenotypes, carriers: Carriers
    ) -> None:
        """Replace each divergent estimate in `effects` by Firth's, and set its status to `separated`."""
        if not self.null.model.levels:
            return
        # With the covariates' help, it can diverge although the carriers' outcomes differ.
        unbounded = effects.se * predictors.reach > self.null.layout.limits[0] / 2
        rows = np.flatnonzero((carriers.separated | unbounded) & (effects.status == Status.ok))
        if len(rows):
            fit = self._firth_fitter.fit_firth(predictors[rows])
            effects.beta[rows] = fit.params[:, 0]
            effects.se[rows] = np.sqrt(fit.variance[:, 0])
            self._add_main_effect(effects, rows, fit)
            effects.status[rows] = np.where(np.isnan(fit.error), Status.not_converged, Status.separated)
        effects.log_p_wald[rows] = np.nan
        if self.specification.wald:
            effects.log_p[rows] = 0

    @cached_property
    def _firth_fitter(self) -> CascadeFitter:
        model = self.specification.penalised
        return self.fitter.create_for_model(model) if model else self.fitter

    def _finalise_results(self, effects: AssociationResults, carriers: Carriers) -> AssociationResults:
        specification = self.specification
        if specification.case_control:
            has_few_controls = (carriers.controls < _MIN_CONTROL_CARRIERS) & (effects.status == Status.ok)
            effects.status[has_few_controls] = Status.few_controls
            effects.log_p_wald[has_few_controls & (not self.specification.wald)] = np.nan
            effects.gamma1[carriers.has_one_status] = effects.gamma1_se[carriers.has_one_status] = np.nan
        beta_scale, gamma1_scale = specification.effect_scale
        effects.rescale(specification.scale * beta_scale)
        for column in effects.gamma1, effects.gamma1_se:
            column *= gamma1_scale
        effects.blank_failures()
        return effects
