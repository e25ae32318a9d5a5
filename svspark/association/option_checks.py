"""Validation of option combinations, before any file is read."""

from svspark.errors import InputError
from svspark.models.families.extremes import parse_bands
from svspark.options.association import ModelOptions
from svspark.options.inputs import StudyOptions


def check_options(options: ModelOptions, primary: bool, interaction: bool, covariates: bool) -> None:
    """Raise InputError for `options` that are invalid whatever the data.

    `primary`, `interaction` and `covariates` are true if the run has such columns.
    """
    is_sampled = options.prevalence is not None or bool(options.tails)
    if primary and not is_sampled:
        raise InputError("--primary needs --prevalence, its frequency in the population, or --tails.")
    if options.tails and not primary:
        raise InputError("--tails needs --primary, the column that the study was sampled on.")
    if options.prevalence is not None and not 0 < options.prevalence < 1:
        raise InputError(f"--prevalence {options.prevalence:g} must be between 0 and 1; 6% is 0.06.")
    if options.tails:
        parse_bands(options.tails)

    is_published = options.method == "published"
    is_max3 = options.coding == "max3"
    check_incompatible_options(
        "--tails", bool(options.tails), {"--prevalence": options.prevalence is not None}
    )
    check_incompatible_options(
        "--prevalence without --primary",
        is_sampled and not primary,
        {"--interaction": interaction, "--method published": is_published},
    )
    check_incompatible_options(
        "--interaction", interaction, {"--tails": bool(options.tails), "--coding max3": is_max3}
    )
    check_incompatible_options(
        "--method published",
        is_published,
        {
            "--coding max3": is_max3,
            "--interaction": interaction,
            "--tails": bool(options.tails),
            "covariates, --condition or polygenic scores for a secondary trait": primary and covariates,
        },
    )


def check_time_options(study: StudyOptions, options: ModelOptions) -> None:
    """Raise InputError for options of `study` or the model that conflict with --event or --time."""
    if study.entry and not study.event:
        raise InputError("--entry needs --event, the column that tells events from censoring.")
    conflicts = {
        "--tails": bool(options.tails),
        "--interaction": bool(study.interaction),
        "--method published": options.method == "published",
    }
    check_incompatible_options(
        "--event", bool(study.event), conflicts | {"--time": bool(study.time), "--type": bool(study.type)}
    )
    is_discrete = any(not entry.lower().endswith("continuous") for entry in study.type)
    check_incompatible_options(
        "--time", bool(study.time), conflicts | {"a binary or ordinal --type": is_discrete}
    )
    check_incompatible_options(
        "--time with --primary", bool(study.time and study.primary), {"--link logit": options.link == "logit"}
    )


def check_incompatible_options(feature: str, is_used: bool, conflicts: dict[str, bool]) -> None:
    """Raise InputError if `feature` is used, and any option named in `conflicts` maps to true."""
    for option_name, is_conflicting in conflicts.items():
        if is_used and is_conflicting:
            raise InputError(f"{feature} is not supported with {option_name}. Leave one of them out.")
