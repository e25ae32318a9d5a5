"""One trait's model, applied to blocks of genotypes."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from svspark.arrays import Array, Mask
from svspark.association.variants import quality
from svspark.association.variants.coding import compute_max3_log_p, recode
from svspark.association.variants.dense_tester import DenseTester
from svspark.association.variants.dispersion import (
    Dispersion,
    compute_score_fractions,
    estimate_dosage_dispersion,
)
from svspark.association.variants.effects import AssociationResults
from svspark.association.variants.groups import Groups
from svspark.association.variants.odds import OddsScale
from svspark.association.variants.relatives import Relatives
from svspark.association.variants.tester import VariantTester
from svspark.errors import InputError
from svspark.genotypes.kernels import moments
from svspark.genotypes.kernels.centred import CentredGenotypes
from svspark.genotypes.kernels.counts import GenotypeCounts
from svspark.genotypes.kernels.features import Features
from svspark.genotypes.kernels.sharing import SharedSums
from svspark.genotypes.matrices import Genotypes
from svspark.inference.cascade import CascadeFitter
from svspark.inference.null import NullFit
from svspark.inference.relatives.projections import ExactProjection, Projection
from svspark.models.case_control import compute_log_sampling_ratio
from svspark.models.families.retrospective import interpolate_onto_cells
from svspark.models.family import specify
from svspark.models.gene_by_trait import fit_gene_by_trait
from svspark.models.specification import Specification, compute_sample_weights
from svspark.options.association import FilterOptions, ModelOptions
from svspark.population_structure.components import Floats
from svspark.pvalues import z_to_log_p
from svspark.results.columns import GENE_BY_TRAIT, Columns, Status, Test
from svspark.study.trait import CompleteCases

MAX_VARIANTS = 4096  # variants fitted together; the sums of a larger block exceed the CPU cache


def _build_odds_scale(null: NullFit, cases: CompleteCases, options: ModelOptions) -> OddsScale:
    """Return the converter to odds ratios: in the population for a secondary trait, else in the sample."""
    log_ratio = 0.0
    if options.prevalence is not None and cases.primary is None:
        log_ratio = float(compute_log_sampling_ratio(np.asarray(cases.values.mean()), options.prevalence))
    return OddsScale(null, compute_sample_weights(cases, options), log_ratio)


def _with_nested_cache(cases: CompleteCases, name: str) -> CompleteCases:
    """Return a copy of `cases` whose null-fit cache is the entry `name` of the original's cache."""
    return replace(cases, null_fit_cache=cases.null_fit_cache.setdefault(name, {}))


def _build_tester(specification: Specification, null: NullFit, cases: CompleteCases) -> VariantTester:
    if cases.dense:
        return DenseTester(specification, CascadeFitter(null), cases.dense, cases.chrom)
    if cases.relatives is None:
        return VariantTester(specification, CascadeFitter(null))
    relatives = Relatives(null, cases.relatives, specification.residual_covariance)
    return VariantTester(specification, CascadeFitter(null), relatives)


class Analysis:
    """A trait's fitted null model, with the variant tester and any auxiliary interaction models."""

    def __init__(
        self,
        cases: CompleteCases,
        options: ModelOptions,
        filters: FilterOptions,
        given: Specification | None = None,
    ) -> None:
        """Fit the null model, or restore it from `cases.null_fit_cache`.

        `given` is the specification of an auxiliary (marginal or logistic) model of an interaction scan. If
        it is set, no further auxiliary models are built.
        """
        self.coding = options.coding
        self.filters = filters
        specification = given or specify(cases, options)
        self.null = specification.fit_null(cases.name, cases.null_fit_cache)
        # Reuse the null fit's design matrix, so that only one copy stays in memory.
        self.specification = replace(
            specification, design=replace(specification.design, basis=self.null.design), marginal=None
        )
        self.tester = _build_tester(self.specification, self.null, cases)
        self.by_cells = bool(specification.by_cells)
        self._firth = True
        self._group_scores: dict[int, Array] = {}  # keyed by id(groups); the groups outlive this object
        self._is_binary = cases.kind == "binary" and not given
        self._odds = None
        self._is_weighted = cases.follow_up is not None and cases.primary is not None
        self.logistic: Analysis | None = None
        self.marginal: Analysis | None = None
        if specification.marginal and not given:
            self.marginal = Analysis(
                _with_nested_cache(cases, "marginal"), options, filters, specification.marginal
            )
            self.marginal._firth = False  # its estimates are not reported
        if self._is_binary and options.link == "probit":
            if cases.environment is None:
                self._odds = _build_odds_scale(self.null, cases, options)
            else:  # an interaction effect cannot be converted between links, so both models are fitted
                logistic_cases = _with_nested_cache(cases, "logistic")
                logit_options = replace(options, link="logit")
                self.logistic = Analysis(
                    logistic_cases, logit_options, filters, specify(logistic_cases, logit_options)
                )
                self.logistic.tester.is_loose = True

    @cached_property
    def _cell_interpolation(self) -> tuple[Array, Features]:
        cells, cell_indices, weights = interpolate_onto_cells(*self.null.outcome)
        features = Features(np.ones((1, self.null.n_samples)), [1] * cells.shape[1])
        np.add.at(features.factors, (np.arange(self.null.n_samples), cell_indices), weights)
        return cells, features

    @property
    def projection(self) -> Projection | None:
        """Return the covariance of the samples' scores under the dense mixed model, if that is used."""
        return self.tester.mixed_model.projection if isinstance(self.tester, DenseTester) else None

    @property
    def whitening(self) -> Floats | None:
        """Return A, if an exact dense model gives the scores of the genotypes G the covariance GA (GA)′."""
        return self.projection.whitening if isinstance(self.projection, ExactProjection) else None

    def compute_inflation(self) -> float | None:
        """Return the factor by which any relatives inflate a common variant's χ² for independent samples."""
        if isinstance(self.tester, DenseTester):
            return float(self.tester.compute_inflation()[0])
        return float(self.tester.relatives.common(self.null)[0]) if self.tester.relatives else None

    @property
    def can_share_sums(self) -> bool:
        """Whether the test needs one set of moments per variant, and these dominate its cost."""
        return self.coding != "max3" and not self.by_cells and self.tester.fitter.has_low_order

    def scan(self, genotypes: Genotypes, groups: Groups, shared: SharedSums | None) -> Columns:
        """Return the result columns of `genotypes`, whose variants all use the sample `groups`.

        `shared` holds the moments that were computed jointly for several traits, if any.
        """
        genotype_counts = groups.samples.tally(genotypes)
        columns = quality.compute_variant_statistics(genotype_counts, groups, genotypes.fractional)
        test_arguments = (
            genotypes,
            groups,
            genotype_counts,
            quality.apply_variant_filters(columns, genotype_counts, groups, self.filters),
        )
        effects = self._test(*test_arguments, shared)
        if self.logistic:
            logistic = self.logistic._test(*test_arguments)
            tested = effects.status >= Status.separated
            effects.log_or[tested] = logistic.beta[tested]
            effects.log_or_se[tested] = logistic.se[tested]
        if self._is_weighted:  # exports read a secondary trait's weighted fit from these columns
            effects.beta_ipw = effects.beta
            effects.se_ipw = effects.se
            effects.log_p_ipw = effects.log_p
        if self.marginal:
            effects.add_joint_test(self.marginal._test(*test_arguments))
        return columns | effects.columns()

    def _test(
        self, genotypes: Genotypes, groups: Groups, genotype_counts: GenotypeCounts, status: np.ndarray,
        shared: SharedSums | None = None,
    ) -> AssociationResults:  # fmt: skip
        effects = AssociationResults.create_untested(status)
        for start in range(0, len(genotypes), MAX_VARIANTS):
            block = slice(start, start + MAX_VARIANTS)
            block_arguments = genotypes.take(block), groups, genotype_counts[block], status[block]
            if self.coding == "max3":
                effects[block] = self._test_max3(*block_arguments)
            else:
                effects[block], _ = self._test_coded(*block_arguments, self.coding, shared and shared[block])
        return effects

    def with_gene_by_trait(self, genotypes: Genotypes, groups: Groups) -> Columns:
        """Return a secondary trait's estimates when the disease's model has a gene-by-trait term."""
        coded = recode(genotypes, "additive" if self.coding == "max3" else self.coding)
        predictors = CentredGenotypes.of(coded, groups.samples)
        (beta, se), (gamma3, gamma3_se) = fit_gene_by_trait(self.null, predictors)
        inflation = self.compute_inflation() or 1.0
        se = se * np.sqrt(inflation)
        gamma3_se = gamma3_se * np.sqrt(inflation)
        scale = self.specification.scale * self.specification.effect_scale[0]
        p, p_gamma3 = np.exp(z_to_log_p(np.array([beta / se, gamma3 / gamma3_se])))
        return dict(zip(GENE_BY_TRAIT, (beta * scale, se * scale, p, gamma3, gamma3_se, p_gamma3)))

    def _estimate_dispersion(
        self, genotype_counts: GenotypeCounts, groups: Groups, fractional: Mask
    ) -> Dispersion | None:
        if not (fractional.any() and self.null.model.has_enumerable_outcomes) or self.specification.wald:
            return None
        if id(groups) not in self._group_scores:
            self._group_scores[id(groups)] = compute_score_fractions(self.null, groups)
        return estimate_dosage_dispersion(genotype_counts, groups, self._group_scores[id(groups)], fractional)

    def _test_max3(
        self, genotypes: Genotypes, groups: Groups, genotype_counts: GenotypeCounts, status: np.ndarray
    ) -> AssociationResults:
        codings = ("dominant", "additive", "recessive")
        results, sums_of_squares = zip(
            *(self._test_coded(genotypes, groups, genotype_counts, status, coding) for coding in codings)
        )
        effects = results[1]
        tested = effects.status >= Status.separated
        effects.log_p[tested] = compute_max3_log_p(
            np.array([result.log_p for result in results]), sums_of_squares
        )[tested]
        effects.test[tested] = Test.max3
        return effects

    def _test_coded(
        self, genotypes: Genotypes, groups: Groups, counts: GenotypeCounts, status: np.ndarray, coding: str,
        shared: SharedSums | None = None,
    ) -> tuple[AssociationResults, Array]:  # fmt: skip
        """Return the results under `coding`, and the coded genotypes' sums of squares."""
        coded = recode(genotypes, coding)
        genotype_counts = counts if coded is genotypes else groups.samples.tally(coded)
        carriers = groups.count_carriers(genotype_counts)
        predictors = CentredGenotypes.of(coded, groups.samples, genotype_counts, shared)
        if coding != "additive":
            is_low_mac: Mask = (carriers.total < self.filters.min_mac) | ~quality.is_polymorphic(
                predictors.tally
            )
            status = np.where(is_low_mac, np.minimum(status, Status.low_mac), status)
        effects = AssociationResults.create_untested(status)
        tested = status == Status.ok
        if tested.any() and self.by_cells:
            if genotypes.fractional[tested].any():
                raise InputError(
                    "--method published needs hard calls for a secondary trait. Use the default method."
                )
            cells, features = self._cell_interpolation
            weights = moments.by_call(
                CentredGenotypes.of(genotypes, groups.samples, counts)[tested], features
            )
            effects[tested] = self.tester.test_by_cells(cells, weights, predictors[tested], carriers[tested])
        elif tested.any():
            dispersion = self._estimate_dispersion(counts[tested], groups, genotypes.fractional[tested])
            is_typical = coding == "additive" and not groups.haploid.any()
            effects[tested] = self.tester.test(
                predictors[tested], carriers[tested], self._firth, dispersion, is_typical
            )
        with np.errstate(all="ignore"):
            if self._odds:
                effects.log_or, effects.log_or_se = self._odds.convert(effects.beta, effects.se, predictors)
            elif self._is_binary and not self.logistic:
                effects.log_or = effects.beta.copy()
                effects.log_or_se = effects.se.copy()
            return effects, predictors.sum_squares
