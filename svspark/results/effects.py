"""Chooses the effect that tables show with its 95% interval: an odds or hazard ratio where there is one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from svspark.results.columns import ODDS
from svspark.results.exports.scales import LOG_ODDS

ODDS_RATIO = "odds ratio"
HAZARD_RATIO = "hazard ratio"
RATIOS = ODDS_RATIO, HAZARD_RATIO


class Effect(NamedTuple):
    """The result columns of an effect and its standard error."""

    ratio: str | None  # one of RATIOS, if the effect is shown exponentiated
    column: str
    se: str


def choose_effect(summary: Mapping[str, Any], trait_name: str) -> Effect:
    """Return the effect to show for the variants, or the sets' carriers, of a trait in `summary`."""
    entry = summary["traits"][trait_name]
    is_format_1 = summary["format_version"] == 1
    hazard_ratio = HAZARD_RATIO if entry["type"] == "time_to_event" else None
    if summary["command"] == "sets" and not is_format_1:
        is_discrete = entry["type"] in ("binary", "ordinal")
        return Effect(ODDS_RATIO if is_discrete else hazard_ratio, "beta_carrier", "se_carrier")
    if entry["beta_unit"].startswith(LOG_ODDS):
        return Effect(ODDS_RATIO, "beta", "se")
    if entry["type"] == "binary" and not is_format_1:
        return Effect(ODDS_RATIO, *ODDS)
    return Effect(hazard_ratio, "beta", "se")
