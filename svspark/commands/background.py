"""Locates, computes and loads the relatedness and principal components that the tests adjust for."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial

from svspark.association.option_checks import check_incompatible_options
from svspark.errors import InputError
from svspark.execution.executor import Executor
from svspark.execution.fingerprint import RunFingerprint, digest_genotypes, stat_files
from svspark.execution.output_directory import OutputDirectory
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource, Samples
from svspark.genotypes.store import MANIFEST, SAMPLES
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location
from svspark.options.association import AssociationOptions
from svspark.options.polygenic import PolygenicOptions
from svspark.options.structure import BackgroundOptions
from svspark.population_structure.pipeline import find_structure
from svspark.population_structure.storage import FILES, IN_STORE, RECORD, Structure
from svspark.study.background import Background
from svspark.version import __version__

log = logging.getLogger(__name__)


def find_structure_directory(
    options: BackgroundOptions, genotypes: Sequence[Location] = ()
) -> Location | None:
    """Return the --structure directory, else the one in the store if `genotypes` is one store, else None."""
    if options.structure:
        return None if options.declines_structure else Location.from_path(options.structure)
    if [file.name for file in genotypes] != [MANIFEST, SAMPLES]:
        return None
    manifest = genotypes[0]
    directory = genotypes[0].parent / IN_STORE
    if (directory / RECORD).exists():
        return directory
    with translate_read_errors(manifest):
        has_structure = json.loads(manifest.read_bytes()).get("has_structure")
    # An older manifest lacks the key, and then only the structure's other files show that it had one.
    if has_structure or any((directory / name).exists() for name in FILES):
        raise InputError(
            f"{manifest.parent} is damaged: {IN_STORE}/{RECORD} is missing. Restore it, import the genotypes "
            "again, or give --structure."
        )
    return None


def _find_structure(source: GenotypeSource, executor: Executor) -> Structure:
    log.info("Finding relatives and components. To do it only once, use `import` or `structure`.")
    return find_structure(executor, executor.create_scratch("structure"), source, Selection())


def _compute_structure(
    master: str | None, output: OutputDirectory, source: GenotypeSource, fingerprint: RunFingerprint
) -> Structure:
    """Compute the structure of `source`, and cache it in `output` for reruns.

    It is personal data, so the cache is encrypted with a key derived from the genotypes.
    """
    key = RunFingerprint(
        fingerprint.genotypes, {"version": __version__, "secret": digest_genotypes(source)}
    ).derive_key()
    return Executor.for_cache(master, output, key).run_pipeline("structure", partial(_find_structure, source))


def create_adjustment_loader(
    options: AssociationOptions | PolygenicOptions,
    source: GenotypeSource,
    out: OutputDirectory,
    fingerprint: RunFingerprint,
) -> Callable[[], Background]:
    """Return a function that loads the relatives and components, and add their source to `fingerprint`."""
    structure_directory = find_structure_directory(options, source.files)
    fingerprint.genotypes["the structure"] = (
        options.declines_structure,
        structure_directory and stat_files([structure_directory / RECORD]),
    )
    compute = partial(_compute_structure, options.master, out, source, fingerprint)
    return partial(load_adjustments, options, options.method, source.samples, structure_directory, compute)


def load_adjustments(
    options: BackgroundOptions,
    method: str,
    samples: Samples,
    structure_directory: Location | None,
    compute: Callable[[], Structure] | None = None,
) -> Background:
    """Return the adjustments for `samples`, from `structure_directory` or else by calling `compute`.

    If both are None, as when the caller has only a few variants, only --kinship applies.
    """
    dependent_options = {
        "--pcs": bool(options.pcs),
        "--min-sample-call-rate": options.min_sample_call_rate > 0,
    }
    source_options = {
        "--structure": bool(options.structure and structure_directory),
        "--kinship": options.kinship is not None,
    }
    check_incompatible_options(
        "--method published", method == "published", dependent_options | source_options
    )
    check_incompatible_options("--structure none", options.declines_structure, dependent_options)
    if not (structure_directory or compute) and any(dependent_options.values()):
        raise InputError("`pcs` and `min_sample_call_rate` need `structure`, the folder of that command.")
    is_declined = options.declines_structure or method == "published"
    structure = None
    if structure_directory and not is_declined:
        structure = Structure.read(structure_directory)
    elif compute and not is_declined:
        structure = compute()
    background = Background.from_options(structure, options, samples)
    if structure or source_options["--kinship"]:
        background.announce()
    return background
