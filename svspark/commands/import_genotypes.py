"""`svspark import`: each chunk of the source becomes one part of the store."""

import json
import logging
import re
from dataclasses import replace

from svspark.association.variant_lists import check_variant_lists
from svspark.commands.store_parts import write_store_parts
from svspark.commands.structure import write_structure
from svspark.errors import InputError
from svspark.execution.executor import Executor
from svspark.execution.fingerprint import check_genotypes_unchanged, compute_fingerprint, list_input_files
from svspark.execution.output_directory import EmptySelectionError, OutputDirectory, OutputLayout
from svspark.execution.spark.session import start_if_submitted
from svspark.genotypes import store
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location
from svspark.options.inputs import ImportOptions
from svspark.population_structure.storage import FILES, IN_STORE, list_owned_files

log = logging.getLogger(__name__)
_PART_NAME = re.compile(rf"{store.PARTS}/part-\d{{6}}\.parquet")


def list_store_files(directory: Location) -> list[str]:
    """Return the files that svspark wrote in `directory`: those of its manifest, and of its structure."""
    try:
        with translate_read_errors(directory):
            manifest = json.loads((directory / store.MANIFEST).read_bytes())
        parts = filter(_PART_NAME.fullmatch, [part["file"] for part in manifest["parts"]])
        owned_files = [store.MANIFEST, store.SAMPLES, *parts] if manifest["n_samples"] else []
    except InputError, KeyError, TypeError:
        owned_files = []
    return owned_files + [f"{IN_STORE}/{name}" for name in list_owned_files(directory / IN_STORE)]


STORE = OutputLayout(
    (store.MANIFEST, store.SAMPLES, *(f"{IN_STORE}/{name}" for name in FILES)),
    (store.PARTS,),
    list_store_files,
)


def run(options: ImportOptions) -> str:
    """Import `options.files` into the store `options.out`, and return the store's path."""
    start_if_submitted(options.master)
    source = open_genotypes(options.files, options)
    selection = replace(source.selection, keeps_excluded=True)
    output = OutputDirectory(Location.from_path(options.out), STORE)
    with output.open_transaction(list_input_files(options, source), options.overwrite):
        fingerprint = compute_fingerprint(options, source)
        chunks = source.chunks(selection)
        fingerprint.genotypes["the division into chunks"] = len(chunks)
        output.begin_run(fingerprint)
        executor = Executor.for_output(options.master, output)
        check_variant_lists(executor, source, selection)
        parts = write_store_parts(executor, chunks, output.destination, output.fencing_token)
        if not (variant_count := sum(part["count"] for part in parts)):
            raise EmptySelectionError(str(selection.make_empty_selection_error()))
        if options.structure == "find":
            # The parts are quicker to read than most sources, but a selection may lack the markers.
            marker_source = (
                store.Parts(output.destination, source.samples, parts) if selection.is_everything else source
            )
            write_structure(executor, marker_source, Selection(), output.destination / IN_STORE)
        check_genotypes_unchanged(fingerprint, options, source)
        store.finalize_store(
            output.destination, source.samples, parts, options.structure == "find", source.genome_build
        )
    if failed_count := store.count_failed_rows(parts):
        log.info("%s", f"{failed_count:,} variants failed FILTER, and are used only with --accept-filter.")
    log.info(
        "%s", f"Imported {variant_count:,} variants of {len(source.samples):,} samples into {output.root}"
    )
    return str(output.root)
