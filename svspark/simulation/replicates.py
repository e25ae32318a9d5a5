"""A batch of simulated studies of one variant, tested with the same models and tester as a scan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from svspark.arrays import Array, Indexer, Mask
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Carriers
from svspark.association.variants.mixture import Mixture
from svspark.association.variants.shrinkage import STATUS_ROW, BiasModel, Influence, Shrinkage
from svspark.association.variants.tester import VariantTester
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.genotypes.kernels.hard_calls import Counts
from svspark.inference.cascade import CascadeFitter, Tolerance
from svspark.inference.estimates import Estimates
from svspark.inference.expansion.one_step import OneStep
from svspark.inference.solvers import sandwich
from svspark.inference.solvers.exact import ExactLikelihood
from svspark.inference.solvers.newton import Maximum, dot, invert
from svspark.inference.solvers.subsets import SampleSubsets
from svspark.models.families.retrospective import interpolate_onto_cells
from svspark.models.family import specify
from svspark.options.association import CODED_VALUES, ModelOptions
from svspark.pvalues import z_to_log_p
from svspark.results.columns import Status
from svspark.simulation.designs import Setting, build_population
from svspark.study.trait import CompleteCases, Kind

# The log p-value, beta and standard error of each study. Beta and se are NaN where the estimate diverges.
StudyResults = tuple[Array, Array, Array]

_MIN_POOLED_NULL_SAMPLES = 4000


@dataclass(frozen=True)
class _StudyGenotypes:
    """A substitute for a block of centred genotypes, in which each variant has a separate set of samples."""

    all_studies: SampleSubsets
    study_indices: NDArray[np.intp]  # the rows of `all_studies` that this block selects
    tally: GenotypeCounts
    reach: Array
    shared = True  # the tester need not batch passes over the genotypes, because there are none

    def __len__(self) -> int:
        return len(self.study_indices)

    def __getitem__(self, rows: Indexer) -> _StudyGenotypes:
        return _StudyGenotypes(self.all_studies, self.study_indices[rows], self.tally[rows], self.reach[rows])


class _StudyFitter(CascadeFitter):
    """Fits each study exactly, and caches the fits. No expansion applies, as the studies share no samples."""

    _cached_fits: Estimates | None = None

    def iter_likelihoods(self, genotypes: Any) -> Iterator[tuple[slice, ExactLikelihood]]:
        samples = genotypes.all_studies.take(genotypes.study_indices)
        yield slice(None), ExactLikelihood(self.null.model, self.layout, samples)

    def compute_initial_params(self, genotypes: Any) -> Array:
        return self.null.params.repeat(len(genotypes), 0)

    def fit_null_models(self, studies: _StudyGenotypes) -> tuple[ExactLikelihood, Maximum]:
        """Return the likelihood of `studies`, and each study's fit without genetic effects."""
        [(_, likelihood)] = self.iter_likelihoods(studies)
        return likelihood, likelihood.maximise(
            self.compute_initial_params(studies), self.layout.is_nuisance, None
        )

    def fit(self, genotypes: Any, tolerance: Tolerance) -> Estimates:
        if self._cached_fits is None:
            start = Estimates.create_pending(self.compute_initial_params(genotypes), len(self.layout.genetic))
            with np.errstate(all="ignore"):
                self._cached_fits = self._fit_all_samples(ExactLikelihood.fit, genotypes, start)
        return self._cached_fits[genotypes.study_indices]


class _StudyShrinkage(Shrinkage):
    """Builds a separate bias model from each study's null fits. The studies have no covariates."""

    def compute_mixture(self, studies: Any, carrier_counts: Counts, rough: bool) -> Mixture:
        joint, joint_null = _StudyFitter(self.joint).fit_null_models(studies)
        ipw, ipw_null = _StudyFitter(self.ipw_fitter.null).fit_null_models(studies)
        covariance = invert(ipw_null.quadratic.information, ipw.layout.estimated)[:, 0]
        step = OneStep(
            beta=dot(covariance, ipw_null.quadratic.gradient),
            se=np.sqrt(sandwich.compute_variance(ipw, ipw_null, stratum_row=None)),
            inverse_information=covariance[:, 0],
            inflation=covariance[:, 0] * ipw_null.quadratic.information[:, 0, 0],
        )
        centred = joint.samples.design[0].reshape(len(studies), -1)
        status = joint.samples.outcome[STATUS_ROW, : centred.shape[1]]
        influences = (
            Influence.from_null_fit(joint, joint_null.params),
            Influence.from_null_fit(ipw, ipw_null.params),
        )
        model, terms = BiasModel.from_influences(
            *influences, status, np.ones((1, len(status))), None, joint.model.has_enumerable_outcomes
        )
        sums = np.array([(centred**power * feature).sum(1) for feature, power in terms])
        return model.compute_mixture(step, sums, studies.tally.sum_squares, carrier_counts)


class ReplicateBatch:
    """`study_count` simulated studies of `setting`. Arrays are (studies, samples), with the cases first."""

    def __init__(self, setting: Setting, study_count: int, rng: np.random.Generator) -> None:
        population = build_population(setting)
        cases = population.draw_samples(rng, study_count * setting.cases, True)
        controls = population.draw_samples(rng, study_count * setting.controls, False)

        def stack_field(name: str) -> np.ndarray:
            return np.hstack([getattr(group, name).reshape(study_count, -1) for group in (cases, controls)])

        self.setting = setting
        self.allele_counts = stack_field("genotypes")
        self.coded_genotypes = np.take(CODED_VALUES[setting.coding], self.allele_counts)
        self.disease = stack_field("disease")
        self.trait_values = self.disease if setting.design == "primary" else stack_field(setting.design)
        self.covariates = {name: stack_field(name) for name in ("sex", "age") if setting.design == "primary"}

    def iter_tests(self, link: Any) -> Iterator[tuple[str, Callable[[], StudyResults]]]:
        """Yield the name of each test of the design, and a function that runs it with `link`."""
        is_secondary = self.setting.design != "primary"
        ordinary = ModelOptions(link=link, coding=cast(Any, self.setting.coding))
        untransformed = replace(ordinary, transform="none")
        default = replace(ordinary, prevalence=self.setting.prevalence) if is_secondary else ordinary
        get_default_effects = cache(partial(self._test_studies, default))

        def run_wald_test(*args: Any, **kwargs: Any) -> StudyResults:
            return _extract_results(self._test_studies(*args, **kwargs), "log_p_wald")

        yield "calibrated", lambda: _extract_results(get_default_effects(), "log_p")
        if is_secondary:
            yield "wald", partial(run_wald_test, replace(default, method="published", transform="none"))
        else:
            yield "wald", lambda: _extract_results(get_default_effects(), "log_p_wald")
        yield "lrt", lambda: _extract_results(get_default_effects(), "log_p_lrt")
        if is_secondary:
            controls = slice(self.setting.cases, None)
            yield "naive", partial(run_wald_test, untransformed)
            yield "adjusted", partial(run_wald_test, untransformed, {"disease": self.disease})
            yield "controls_only", partial(run_wald_test, untransformed, sample_slice=controls)
            yield "ipw", partial(run_wald_test, replace(default, transform="none"), use_ipw=True)

    def _test_studies(
        self,
        options: ModelOptions,
        extra_covariates: dict[str, Array] | None = None,
        sample_slice: slice = slice(None),
        use_ipw: bool = False,
    ) -> AssociationResults:
        """Specify each study's model from `options` as a scan does, and test all studies in one batch.

        Only the samples in `sample_slice` are used. A study with a constant column is left untested.
        """
        kind: Kind = "continuous" if self.setting.design == "continuous" else "binary"
        y = self.trait_values[:, sample_slice]
        disease = self.disease[:, sample_slice]
        genotypes = self.coded_genotypes[:, sample_slice]
        covariates = self.covariates | (extra_covariates or {})
        covariates = {name: values[:, sample_slice] for name, values in covariates.items()}
        columns = y, genotypes, *covariates.values()
        is_testable: Mask = np.all([np.ptp(values, axis=1) > 0 for values in columns], 0)
        all_effects = AssociationResults.create_untested(np.full(len(y), Status.monomorphic))
        if not is_testable.any():
            return all_effects

        models = []
        for study in np.flatnonzero(is_testable):
            study_covariates = {name: values[study] for name, values in covariates.items()}
            primary = disease[study] if options.prevalence else None
            # The generating model is homoscedastic, so the cached value skips the variance model's search.
            trait = CompleteCases(
                "the trait", kind, y[study], study_covariates, primary, null_fit_cache={"spread": []}
            )
            models.append(specify(trait, options))
        genotypes = genotypes[is_testable]
        y = y[is_testable]
        disease = disease[is_testable]
        study_count, sample_count = y.shape
        centred = genotypes - genotypes.mean(1, keepdims=True)
        designs = np.stack([model.design.basis for model in models], 1)
        outcomes = np.stack([model.outcome for model in models], 1)
        all_studies = SampleSubsets.stack(centred, designs, outcomes)
        code_counts = np.stack([(genotypes == code).sum(1) for code in range(4)], 1)
        counts = GenotypeCounts(code_counts, code_counts, genotypes.sum(1), (genotypes * genotypes).sum(1))
        studies: Any = _StudyGenotypes(all_studies, np.arange(study_count), counts, np.abs(centred).max(1))
        is_carrier = genotypes != code_counts.argmax(1)[:, None]
        is_binary = kind == "binary"
        group_masks = True, is_binary & (y == 0), is_binary & (y == 1), disease == 0
        carriers = Carriers(*((is_carrier & mask).sum(1) for mask in group_masks))

        # The studies are identically distributed, so a pooled null fit of the first few initializes all fits.
        pooled_samples = slice(sample_count * -(-_MIN_POOLED_NULL_SAMPLES // sample_count))
        specification = replace(
            models[0],
            design=replace(models[0].design, basis=all_studies.design[1:, pooled_samples]),
            outcome=all_studies.outcome[:, pooled_samples],
            scale=np.array([model.scale for model in models]),
        )
        tester = VariantTester(specification, _StudyFitter(specification.fit_null("the trait", {})))
        if tester.shrinkage:
            tester.shrinkage = _StudyShrinkage(tester.null, tester.shrinkage.ipw_fitter, None)
        if use_ipw:
            assert tester.shrinkage is not None
            effects = AssociationResults.create_untested(np.full(study_count, Status.ok))
            with np.errstate(all="ignore"):
                effects.beta, effects.se = tester.shrinkage.fit_ipw(studies) * specification.scale
            effects.log_p_wald = z_to_log_p(effects.beta / effects.se)
        elif specification.by_cells:
            # Sum the weights into a (studies, genotypes, cells) contingency table.
            cells, cell_indices, weights = interpolate_onto_cells(*all_studies.outcome)
            cell_count = cells.shape[1]
            rows = (studies.study_indices[:, None] * 3 + self.allele_counts[is_testable]).ravel()
            flat_indices = (rows * cell_count + cell_indices).ravel()
            table = np.bincount(flat_indices, weights.ravel(), study_count * 3 * cell_count).astype(float)
            effects = tester.test_by_cells(
                cells, table.reshape(study_count, 3, -1), studies, carriers, firth=False
            )
        else:
            effects = tester.test(studies, carriers, firth=False)
        effects.status[carriers.separated & (effects.status > Status.separated)] = Status.separated
        all_effects[is_testable] = effects
        return all_effects


def _extract_results(effects: AssociationResults, log_p_field: str) -> StudyResults:
    """Return `log_p_field`, beta and se. An untested study has p = 1, as has a separated one under Wald."""
    is_finite = effects.status > Status.separated
    has_p_value = is_finite | ((effects.status == Status.separated) & (log_p_field != "log_p_wald"))
    log_p = np.nan_to_num(np.where(has_p_value, getattr(effects, log_p_field), 0))
    return log_p, np.where(is_finite, effects.beta, np.nan), np.where(is_finite, effects.se, np.nan)
