"""The interface of a model family, and the choice of a trait's family from the modules in families/."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from svspark.errors import InputError, join_with_and
from svspark.models import families
from svspark.models.specification import Specification, compute_sample_weights
from svspark.options.association import ModelOptions
from svspark.study.trait import CompleteCases
from svspark.study.transforms import is_heavily_tied

Record = Mapping[str, Any]  # options by name, as in summary.json
MID_P_SCORE = "score tests with a mid-p saddlepoint tail"
SAMPLE_PROBIT = "probit (SD of the liability in this sample)"
_KIND_DESCRIPTIONS = {
    "ordinal": "An ordinal trait",
    "tied": "A continuous trait with over 5% of its samples at one value",
}


class Family(ABC):
    """A model family, for the traits that match `kinds`, `samplings`, `methods` and `interaction`."""

    kinds: ClassVar[tuple[str, ...]]  # trait kinds, including "tied" and "longitudinal"
    # Any of "cohort", "ascertained" (sampled on the trait), "case-control" and "extremes".
    samplings: ClassVar[tuple[str, ...]] = ("cohort",)
    methods: ClassVar[tuple[str, ...]] = ("calibrated",)
    interaction: ClassVar[bool] = False

    @abstractmethod
    def specify(self, cases: CompleteCases, options: ModelOptions) -> Specification:
        """Return the likelihood, design and tests for the trait `cases` under `options`."""

    @abstractmethod
    def describe_test(self, kind: str, options: Record) -> str:
        """Return the words after "P-values are from" in the report, for a `kind` of trait and `options`."""

    def specify_for_relatives(self, specification: Specification, cases: CompleteCases) -> Specification:
        """Return a variant of `specification` with more power for the related samples in `cases`.

        The tests of any specification are corrected for relatedness later.
        """
        return specification

    def describe_model(self, kind: str, options: Record) -> str:
        """Return the words after "modelled by" in the report, for a `kind` of trait and `options`."""
        link = "probit" if options["link"] == "probit" else "logistic"
        descriptions = {"binary": f"{link} regression", "ordinal": f"ordered {link} regression"}
        return descriptions.get(kind, "linear regression")

    def get_methods_text(self, options: Record) -> list[str]:
        """Return any additional sentences for the report's methods paragraph under `options`."""
        return []


@cache
def _load_families() -> list[Family]:
    """Import every module in families/, and return their `FAMILY` objects."""
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    return [pkgutil.resolve_name(f"{module.name}:FAMILY") for module in modules]


def _get_sampling_design(options: Record) -> str:
    """Return the sampling design that `options` imply, as a value of `Family.samplings`."""
    if options["prevalence"]:
        return "case-control" if options["primary"] else "ascertained"
    return "extremes" if options["tails"] else "cohort"


def select_family(name: str, kind: str, options: Record) -> Family:
    """Return the family for the trait `name` of `kind` under `options`; raise InputError if there is none."""
    kind = "longitudinal" if options.get("time") else kind  # an older summary lacks the option
    sampling = _get_sampling_design(options)
    if sampling == "ascertained" and kind != "binary":
        raise InputError(
            f"{name} is not binary, so --prevalence needs --primary, the column that the study was "
            "sampled on."
        )
    method = options["method"]
    interaction = bool(options["interaction"])
    for family in _load_families():
        is_match = kind in family.kinds and sampling in family.samplings and method in family.methods
        if is_match and family.interaction == interaction:
            return family
    flags = {
        "--tails": options["tails"],
        "--interaction": interaction,
        "--method published": method == "published",
    }
    given_flags = join_with_and(flag for flag, value in flags.items() if value)
    raise InputError(
        f"{_KIND_DESCRIPTIONS.get(kind, 'The trait')} ({name}) is not supported with {given_flags}. "
        "Remove one of those options, or that trait."
    )


def specify(cases: CompleteCases, options: ModelOptions) -> Specification:
    """Return the specification of the trait `cases` under `options`, from the matching family."""
    may_be_tied = cases.kind == "continuous" and options.method == "calibrated" and not cases.visits
    is_tied = may_be_tied and is_heavily_tied(cases.values, compute_sample_weights(cases, options))
    option_values = vars(options) | {
        "interaction": cases.environment is not None,
        "primary": cases.primary is not None,
        "time": cases.visits is not None,
    }
    family = select_family(cases.name, "tied" if is_tied else cases.kind, option_values)
    specification = family.specify(cases, options)
    if (cases.kind, options.link, _get_sampling_design(option_values)) == ("binary", "probit", "cohort"):
        # This unit depends on the fraction of cases.
        specification = replace(specification, unit=SAMPLE_PROBIT)
    if cases.relatives is not None:
        specification = family.specify_for_relatives(specification, cases)
    return specification.with_spread()
