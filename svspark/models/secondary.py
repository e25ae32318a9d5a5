"""Common parts of the families for secondary traits in case-control studies: IPW, and the methods text."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from svspark.models.case_control import CaseControl
from svspark.models.family import Family, Record
from svspark.models.specification import Specification
from svspark.models.weighted import Weighted
from svspark.study.trait import CompleteCases


def specify_secondary(
    specification: Specification, joint_model: CaseControl, cases: CompleteCases
) -> Specification:
    """Extend a trait's `specification` with the disease status in `cases`, `joint_model` and an IPW model."""
    outcome = np.array([specification.outcome[0], cases.primary, *specification.outcome[1:]])
    weighted = Weighted(specification.model, joint_model.prevalence)
    return replace(
        specification,
        model=joint_model,
        outcome=outcome,
        has_gamma1=True,
        case_control=joint_model,
        weighted=weighted,
        refit=None,
    )


def describe_sampling(options: Record, likelihood: str) -> str:
    """Return the methods sentence for the case-control sampling in `options`, fitted by `likelihood`."""
    primary = options["primary"]
    citation = "Kang et al. 2017" if options["link"] == "probit" else "Lin and Zeng 2009"
    return (
        f"The study was sampled on {primary}, so each trait was analysed as a secondary trait, jointly "
        f"with a {options['link']} model of {primary} ({citation}), by {likelihood}. The population "
        f"prevalence was taken to be {options['prevalence']:g}."
    )


class SecondaryFamily(Family):
    """Base class of the families that shrink a joint model's estimate towards that of IPW."""

    samplings: ClassVar[tuple[str, ...]] = ("case-control",)

    def get_methods_text(self, options: Record) -> list[str]:
        return [
            describe_sampling(options, "a prospective likelihood corrected for the sampling of cases"),
            f"Each estimate was shrunk towards that of inverse-probability weighting by the bias that the "
            f"variant's effect on {options['primary']} could cause if the model of {options['primary']} were "
            "wrong, and that bias was added to its variance.",
        ]
