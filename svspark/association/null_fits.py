"""Fits each trait's model without a variant."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from svspark.association.preparation import fit_null, log_null_fit, with_components
from svspark.association.trait_payloads import TraitPayload, TraitPayloads
from svspark.errors import InputError
from svspark.execution import worker_cache
from svspark.execution.executor import CHUNK_SECONDS, Executor, Stage
from svspark.results.summary import TraitEntry

log = logging.getLogger(__name__)


class FittedTraits(NamedTuple):
    payloads: TraitPayloads  # the fitted traits with their null fits, and the causes of the others' failures
    entries: dict[str, TraitEntry]  # for the summary, by the trait's name

    def log_results(self) -> None:
        """Log what each null fit has settled, and each trait that is left out."""
        for name, entry in self.entries.items():
            log_null_fit(name, entry)
        for name, error in self.payloads.failed.items():
            log.error("%s is left out: %s", name, error)


def _fit_trait(trait: TraitPayload) -> dict[str, Any] | str:
    """Return what `fit_null` does, or the message of its InputError, which names no sample."""
    worker_cache.clear_cache()
    try:
        return fit_null(with_components(trait.open()))
    except InputError as error:
        return error.redacted_message or str(error)


def fit_null_models(
    executor: Executor, payloads: TraitPayloads, require_all: bool = False, stage_name: str = "null-fits"
) -> FittedTraits:
    """Fit the traits of `payloads`. Raise InputError if none can be, or with `require_all` if one cannot."""
    traits = payloads.traits
    # A single trait need not wait for Spark.
    stage = Stage(stage_name, "Fitting", "null models", CHUNK_SECONDS * len(traits) if len(traits) > 1 else 0)
    fitted = replace(payloads, traits=[], failed=dict(payloads.failed))
    entries = {}
    for trait, result in zip(traits, executor.map_tasks(stage, _fit_trait, traits)):
        if isinstance(result, str):
            fitted.failed[trait.name] = InputError(result)
        else:
            entries[trait.name] = result.pop("entry")
            fitted.traits.append(replace(trait, **result))
    if not entries or (fitted.failed and require_all):
        raise fitted.create_error()
    return FittedTraits(fitted, entries)
