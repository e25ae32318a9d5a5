"""Prepares a scan: opens the study, fits each trait's null model and builds its summary entry."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from svspark.arrays import Array
from svspark.association.analysis import MAX_VARIANTS, Analysis
from svspark.association.ancestry import count_mean_components, count_variance_components
from svspark.association.option_checks import check_options, check_time_options
from svspark.association.scanner import PreparedTrait
from svspark.association.variants.dense_tester import DenseTester
from svspark.errors import InputError
from svspark.genotypes.source import Samples
from svspark.options.association import ModelOptions
from svspark.options.inputs import StudyOptions
from svspark.results.summary import TraitEntry
from svspark.study.assembly import Study
from svspark.study.background import Background
from svspark.study.trait import Trait

log = logging.getLogger(__name__)
_SHARED_SUMS_BYTES = 8 * 80 * MAX_VARIANTS  # up to about 80 float64 sums per trait and variant


def check(options: StudyOptions, model: ModelOptions, more_covariates: bool = False) -> None:
    """Raise InputError for incompatible options, without reading any file.

    `more_covariates` is true if conditioning variants or LOCO scores add covariates.
    """
    covariates = bool(options.covariates) or options.covar is not None or more_covariates
    check_options(model, bool(options.primary), bool(options.interaction), covariates)
    check_time_options(options, model)


def open_study(
    options: StudyOptions,
    model: ModelOptions,
    samples: Samples,
    load_adjustments: Callable[[], Background] = Background,
    conditions: dict[str, Array] | None = None,
    loco: str | None = None,
) -> Study:
    check(options, model, bool(conditions or loco))
    study = Study(
        options, samples, "continuous" if model.tails else "binary", conditions or {}, load_adjustments, loco
    )
    if model.prevalence is not None and not options.primary and len(study.trait_names) > 1:
        raise InputError(
            "With several traits, --prevalence needs --primary, the column that the study was sampled on. "
            "For each disease's own prevalence, scan them one at a time."
        )
    return study


def with_components(prepared: PreparedTrait) -> PreparedTrait:
    """Return `prepared` with its number of principal components selected, unless that is already set."""
    trait = prepared.trait
    components = prepared.trait.samples.components
    if trait.n_components is not None or components is None:
        return prepared
    if trait.samples.dense and trait.kind in ("binary", "ordinal"):  # these have no variance model
        return prepared
    components = components.take(np.flatnonzero(trait.analysed()))
    analysis = prepared.fit()
    with_mean = prepared
    if mean_count := count_mean_components(analysis.null, components):
        with_mean, analysis = _refit_with_components(prepared, mean_count)
    variance_count = count_variance_components(analysis, components)
    # The dense model corrects the mean by itself. In a cross, components are blocks of LD, and do harm.
    if trait.samples.dense and not (variance_count or analysis.null.null_fit_cache.get("spread")):
        return prepared
    return _refit_with_components(prepared, variance_count)[0] if variance_count > mean_count else with_mean


def _refit_with_components(prepared: PreparedTrait, count: int) -> tuple[PreparedTrait, Analysis]:
    prepared = replace(prepared, trait=replace(prepared.trait, n_components=count), null_fit_caches={})
    try:
        return prepared, prepared.fit()
    except InputError as error:
        raise InputError(
            f"{prepared.trait.name} needs {count} principal components, and cannot be fitted with them, as "
            "when cases and controls differ in ancestry or batch throughout. Match them, or give --pcs."
        ) from error


def fit_null(prepared: PreparedTrait) -> dict[str, Any]:
    """Fit the null model; return its cache, component count, memory estimate and summary entry as JSON."""
    trait = prepared.trait
    analysis = prepared.fit()
    entry = _build_trait_entry(trait, analysis)
    null_fit_cache = {
        name: value for name, value in analysis.null.null_fit_cache.items() if isinstance(value, list)
    }
    return {
        "null_fit_cache": null_fit_cache,
        "n_components": trait.n_components,
        "working_bytes": _estimate_working_bytes(trait, analysis),
        "entry": entry,
    }


def log_null_fit(name: str, entry: TraitEntry) -> None:
    """Log the components, relatedness correction and dropped covariates of the trait `name`."""
    if count := entry["n_components"]:
        log.info("%s: added the first %d principal components as covariates", name, count)
    if (heritability := entry["null_fit"].get("dense_heritability")) is not None:
        log.info("%s: the relationship matrix explains %.2f of the residual variance", name, heritability)
    elif related := entry["n_related"]:
        log.info("%s: corrected for the %d samples who have relatives among the others", name, related)
    if dropped := entry["dropped_covariates"]:
        log.warning("%s: dropped the constant or redundant covariates %s", name, ", ".join(dropped))


def _estimate_working_bytes(trait: Trait, analysis: Analysis) -> int:
    """Estimate a worker's memory use, in bytes, while it scans `trait`."""
    sample_count = analysis.null.n_samples
    relatives = analysis.tester.relatives
    bytes_per_sample = {
        "the outcome and the groups": 80,
        "the design, and two copies in single precision": (8 + 4 + 4) * len(analysis.null.design),
        "the scores": 4 * len(trait.loco),
        "its part of the tables that traits share": 64,
        "the weighted model's tables": 670 if analysis.specification.weighted else 0,
        "the risk sets": 0 if trait.follow_up is None else 150,
        "the visits": 60 + 24 * len(trait.visits.time) // sample_count if trait.visits else 0,
        "the relatives": 100 + 32 * relatives.relationship.nnz // sample_count if relatives else 0,
        "the dense model": analysis.tester.estimate_bytes() // sample_count
        if isinstance(analysis.tester, DenseTester)
        else 0,
    }
    model_bytes = sample_count * sum(bytes_per_sample.values()) + analysis.tester.fitter.table_bytes
    model_count = 1 + bool(analysis.logistic) + bool(analysis.marginal)
    return model_count * model_bytes + 8 * trait.samples.n_genotyped + _SHARED_SUMS_BYTES


def _build_trait_entry(trait: Trait, analysis: Analysis) -> TraitEntry:
    specification = analysis.specification
    null = analysis.null
    analysed = trait.analysed()
    values = trait.values[analysed]
    primary = trait.primary
    relatives = analysis.tester.relatives
    layout = null.layout
    design = specification.design
    log_sd_slopes = null.null_fit_cache.get("spread") or None
    coefficients: dict[str, Any] = {}
    for predictor, param_slice, width in zip(null.model.linear_predictors, layout.slices, layout.widths):
        if width:
            by_covariate = design.to_covariate_coefficients(null.params[0, param_slice][predictor.genetic :])
            coefficients[predictor.name] = (
                by_covariate if predictor.width != 1 else next(iter(by_covariate.values()))
            )
    case_status = values if trait.kind in ("binary", "time_to_event") and primary is None else None
    if primary is not None and (specification.case_control or trait.follow_up is not None):
        case_status = primary[analysed]
    level_counts = (
        np.unique(values, return_counts=True)[1] if trait.follow_up is None else np.bincount(values == 1)
    )
    has_curved_mean = any(null.null_fit_cache.get("curved mean", ())) or null.null_fit_cache.get(
        "curvature by covariates"
    )
    related_count = int(np.count_nonzero(np.diff(relatives.relationship.indptr))) if relatives else 0
    dense_tester = analysis.tester if isinstance(analysis.tester, DenseTester) else None
    # A covariate that explains liability increases the other effects on the liability scale.
    unit_suffix = ", given the polygenic score" if trait.loco and trait.levels else ""
    time_varying_names = null.null_fit_cache.get("time-varying covariates")
    return {
        "type": trait.kind,
        "secondary": primary is not None,
        "n": null.n_samples,
        "n_cases": None if case_status is None else int(case_status.sum()),
        "n_sex_known": int(np.count_nonzero(trait.samples.sex[analysed])),
        "levels": dict(zip(trait.levels, level_counts.tolist())),
        "n_visits": int(analysed[trait.visits.person].sum()) if trait.visits else None,
        "dropped": trait.dropped,
        "covariates": list(design.names[1:]),
        "dropped_covariates": list(design.dropped),
        "transform": specification.transform,
        "heavily_tied": trait.kind == "continuous" and null.model.has_enumerable_outcomes,
        "n_components": trait.n_components or 0,
        "n_related": null.n_samples if dense_tester else related_count,
        "inflation_by_relatives": analysis.compute_inflation(),
        "mixed_model": specification.residual_covariance is not None or dense_tester is not None,
        "spread": log_sd_slopes and design.to_covariate_coefficients(np.r_[0, log_sd_slopes]),
        "primary_shape": null.null_fit_cache.get("primary shape"),
        "polygenic": trait.polygenic and dict(trait.polygenic),
        "beta_unit": specification.unit + unit_suffix,
        "null_fit": {
            "log_likelihood": float(null.quadratic.value[0]),
            "trait_centre": specification.centre,
            "trait_scale": specification.scale,
            "coefficients": coefficients,
            **({"time_varying_covariates": time_varying_names} if time_varying_names else {}),
            **({"curved_mean": True} if has_curved_mean else {}),
            **({"dense_heritability": dense_tester.mixed_model.heritability} if dense_tester else {}),
            **({"time_scale": trait.time_scale} if trait.time_scale else {}),
        },
    }
