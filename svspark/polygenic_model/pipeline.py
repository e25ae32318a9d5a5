"""Fits the polygenic models of traits whose null models are already fitted."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svspark.association.trait_payloads import TraitPayload
from svspark.execution.executor import Executor
from svspark.execution.scratch import Scratch
from svspark.genotypes.source import Chunk
from svspark.polygenic_model.folds import Folds
from svspark.polygenic_model.passes import ModelWriter, TrainingPass
from svspark.polygenic_model.storage import Fit
from svspark.polygenic_model.training import LD_SAMPLE_COUNT
from svspark.polygenic_model.windows import usable
from svspark.population_structure.markers import select_evenly
from svspark.study.design import Design

log = logging.getLogger(__name__)
_SAMPLED_CHUNK_COUNT = 8


def fit_polygenic(
    executor: Executor,
    scratch: Scratch,
    traits: Sequence[TraitPayload],
    chunks: Sequence[Chunk],
    write_model: ModelWriter,
) -> dict[str, Fit]:
    """Fit a polygenic model to each of `traits`, and return the fit statistics by trait name.

    `executor` makes one pass over `chunks` for all traits, and a second for those whose first score explains
    much variance. `scratch` stores intermediate arrays. Workers call `write_model` on each final model.
    """
    sample_count = _save_sample_arrays(scratch, traits)
    first_pass = TrainingPass(
        scratch, sample_count, _estimate_usable_variant_count(chunks), write_model, is_first=True
    )
    traits_by_index = dict(enumerate(traits))
    first_pass.prepare_targets(executor, traits_by_index)
    fits = first_pass.fit_traits(executor, traits_by_index, chunks)
    refit_traits = {
        index: trait for index, trait in enumerate(traits) if not first_pass.is_final(fits[index])
    }
    if refit_traits:
        fits |= replace(first_pass, is_first=False).fit_traits(executor, refit_traits, chunks)
    for index, fit in fits.items():
        outcome = "raises" if fit["used"] else "is left out, as it would not raise"
        log.info(
            "%s",
            f"{traits[index].name}: the polygenic score of {fit['n_variants']:,} variants has a held-out R² "
            f"of {fit['r2']:.3f}, and {outcome} the effective sample size ({fit['gain']:.3f} times)",
        )
    return {traits[index].name: fit for index, fit in fits.items()}


def _save_sample_arrays(scratch: Scratch, traits: Sequence[TraitPayload]) -> int:
    """Save the folds, and the LD subsample and its covariates, in `scratch`. Return the sample count."""
    # The trait with the most principal components supplies the covariates.
    trait = max(traits, key=lambda payload: payload.n_components or 0).open().trait
    samples = trait.samples
    sample_count = len(trait.values)
    folds = Folds.from_relatives(sample_count, samples.relatives)
    ld_indices = select_evenly(np.arange(sample_count), LD_SAMPLE_COUNT)
    # A placeholder trait that is observed only in the LD subsample selects that subsample's covariates.
    placeholder = np.full(sample_count, np.nan)
    placeholder[ld_indices] = 0
    covariates = replace(trait, kind="continuous", values=placeholder).complete_cases().covariates
    ld_design = Design.from_covariates(covariates, len(ld_indices)).basis / np.sqrt(len(ld_indices))
    scratch.put(
        "samples",
        fold_ordered_rows=samples.rows[folds.order],
        ld_rows=samples.rows[ld_indices],
        ld_basis=ld_design.astype(np.float32),
    )
    scratch.put("folds", **vars(folds))
    return sample_count


def _estimate_usable_variant_count(chunks: Sequence[Chunk]) -> float:
    """Extrapolate the usable variant count from a few of `chunks`. The priors need only an approximation."""
    sampled = [chunks[index] for index in select_evenly(np.arange(len(chunks)), _SAMPLED_CHUNK_COUNT)]
    usable_count = sum(len(usable(block)[1]) for chunk in sampled for block in chunk.read())
    sampled_size = sum(chunk.size for chunk in sampled)
    return max(usable_count, 1) * sum(chunk.size for chunk in chunks) / max(sampled_size, 1)
