"""`summary.json`: what was run, on what, and how it came out."""

import platform
from dataclasses import fields
from importlib.metadata import version
from typing import Any, TypedDict, cast

from svspark.io.records import read_record
from svspark.io.storage import Location
from svspark.results.columns import FORMAT_VERSION
from svspark.version import __version__

SUMMARY = "summary.json"


class TraitEntry(TypedDict, total=False):
    """What the summary holds of a trait. docs/results.md describes each key."""

    type: str
    secondary: bool
    n: int
    n_cases: int | None
    n_sex_known: int
    levels: dict[str, int]
    n_visits: int | None
    dropped: dict[str, int]
    covariates: list[str]
    dropped_covariates: list[str]
    transform: str | None
    heavily_tied: bool
    spread: dict[str, float] | None
    primary_shape: list[float] | None
    n_components: int
    n_related: int
    inflation_by_relatives: float | None
    mixed_model: bool
    polygenic: dict[str, Any] | None
    beta_unit: str
    null_fit: dict[str, Any]
    # The stages after the null fit add the rest.
    n_hits: int
    n_loci: int
    n_signals: int
    fine_mapping: dict[str, int]
    status: dict[str, int]
    n_tested: int
    n_sets: int
    lambda_gc: float | None
    disease_slope: dict[str, float] | None
    possible_primary: dict[str, Any]  # a binary column that the study may have been sampled on


class Summary(TypedDict, total=False):
    format_version: int
    complete: bool
    command: str
    versions: dict[str, str | None]
    options: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    samples: dict[str, Any]
    structure: dict[str, Any]
    variants: dict[str, dict[str, int]]
    traits: dict[str, TraitEntry]
    failed_traits: dict[str, str]
    corrected_threshold: float
    skipped_traits: dict[str, str]
    parts: dict[str, str]
    masks: dict[str, list[str]]
    set_weights: str
    genome_build: str | None  # as the genotype files declare it
    clumping: dict[str, float]
    refit_prevalences: dict[str, float]


def begin(command: str, options: Any, inputs: dict[str, Any]) -> Summary:
    """Return the summary of a run that has not finished."""
    values = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "config"}
    values["master"] = options.master and options.master.partition(";")[0]  # a Connect URL may end in a token
    plain = (str, int, float, tuple, type(None))
    versions = {"svspark": __version__, "python": platform.python_version(), "spark": None}
    return {
        "format_version": FORMAT_VERSION,
        "complete": False,
        "command": command,
        "versions": versions
        | {name: version(name) for name in ("numpy", "scipy", "numba", "pandas", "pyarrow")},
        "options": {
            name: value if isinstance(value, plain) else "(in memory)" for name, value in values.items()
        },
        "inputs": inputs,
        "traits": {},
        "failed_traits": {},
    }


def read(result: Location, finished: bool = True) -> Summary:
    """Read the summary of a run, which must have finished unless that is waived."""
    return cast(Summary, read_record(result / SUMMARY, "scan", FORMAT_VERSION, finished))
