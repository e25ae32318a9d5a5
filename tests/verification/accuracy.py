"""The accuracy contract from 300 to 100,000 samples: the approximations against the full fit."""

from functools import partial

import svspark
from tests.reference import refits
from tests.reference.contract import compute_tolerance_fractions, full_fit, select_estimated_rows
from tests.reference.studies import MODELS, make_study
from tests.verification.findings import Finding, run_tasks

# (sample count, variant count, the study's other parameters)
STUDIES = [
    (500, 1500, {"cases": 0.5}),
    (500, 600, {"cases": 0.1, "dosages": True}),
    (3000, 600, {"cases": 0.05, "covariates": 12, "fst": 0.01}),
    (20_000, 150, {"cases": 0.01}),
    (20_000, 100, {"cases": 0.3, "dosages": True, "fst": 0.02}),
    (100_000, 40, {"cases": 0.1, "covariates": 6, "fst": 0.01}),
    (100_000, 40, {"cases": 0.01, "fst": 0.15}),
    # With little structure, many variants are near the tolerance, which exposes an underestimated error.
    (300, 4000, {"cases": 0.5, "fst": 0.001}),
    (20_000, 120, {"cases": 0.2, "fst": 0.01, "gaps": 0.4}),
    (2000, 400, {"cases": 0.2, "fst": 0.05, "gaps": 0.4}),
    (1000, 2000, {"cases": 0.4, "fst": 0.002}),
]


def measure_max_errors(model, seed, sample_count, variant_count, settings):
    """Return the row count, the largest error / tolerance against the full fit and against the naive model
    (first 12 variants), and the number of statuses that differ from the full fit's."""
    study = make_study(seed, sample_count, variant_count, **settings)
    arguments = study.arguments(model)
    result = svspark.fit(study.genotypes, **arguments)
    full_result = full_fit(study.genotypes, **arguments)
    relative_errors = compute_tolerance_fractions(*select_estimated_rows(result, full_result))
    naive_error = 0.0
    if model in refits.SUPPORTED_MODELS and sample_count <= 3000 and not settings.get("dosages"):
        subset_result = svspark.fit(study.genotypes[:12], transform="none", **arguments)
        naive_error = compute_tolerance_fractions(
            *select_estimated_rows(subset_result, refits.refit(subset_result, study.genotypes, **arguments))
        ).max(axis=None)
    return (
        len(relative_errors),
        relative_errors.max().max(),
        naive_error,
        (result.status != full_result.status).sum(),
    )


def check(scale, mapper):
    for model in MODELS:
        tasks = [
            partial(
                measure_max_errors, model, seed, sample_count, max(int(variant_count * scale), 8), settings
            )
            for seed, (sample_count, variant_count, settings) in enumerate(STUDIES)
        ]
        row_counts, full_fit_errors, naive_errors, status_mismatch_counts = zip(*run_tasks(tasks, mapper))
        measured = f"{max(full_fit_errors):.2f}"
        if model in refits.SUPPORTED_MODELS:
            measured += f"; against the plain model {max(naive_errors):.2f}"
        if sum(status_mismatch_counts):
            measured += f"; {sum(status_mismatch_counts)} statuses differ"
        passed = max(*full_fit_errors, *naive_errors) <= 1 and not sum(status_mismatch_counts)
        yield Finding(
            f"{model}, {sum(row_counts):,} rows", "worst error ≤ 1 tolerance", measured, bool(passed)
        )
