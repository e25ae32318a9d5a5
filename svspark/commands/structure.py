"""`svspark structure`, which `import` runs too."""

import logging

from svspark.execution.executor import Executor
from svspark.execution.fingerprint import check_genotypes_unchanged, compute_fingerprint, list_input_files
from svspark.execution.output_directory import OutputDirectory, OutputLayout
from svspark.execution.spark.session import start_if_submitted
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.io.storage import Location
from svspark.options.structure import StructureOptions
from svspark.population_structure.pipeline import find_structure
from svspark.population_structure.storage import FILES, PAGE, list_owned_files
from svspark.reporting.structure_page import write_page

log = logging.getLogger(__name__)


def write_structure(executor: Executor, source: GenotypeSource, selection: Selection, out: Location) -> None:
    """Find the structure of the `selection` of `source`, and write its files to the directory `out`."""
    assert executor.store is not None
    structure = find_structure(executor, executor.create_scratch("structure"), source, selection)
    executor.store.fencing_token.check_valid()
    structure.write_record(out, complete=False)
    structure.write_tables(out)
    write_page(out / PAGE, structure)
    structure.write_record(out, complete=True)
    mismatch_count = structure.samples["sex_mismatch"].sum()
    log.info(
        "%s",
        f"Structure: {structure.basis['n_markers']:,} markers, {len(structure.pairs):,} related pairs, "
        f"{structure.components.n_real} components above the noise, {mismatch_count:,} sex mismatches",
    )
    if structure.markers:
        log.info("Relatedness runs through the whole cohort, so its scans will use a dense mixed model")


def run(options: StructureOptions) -> str:
    start_if_submitted(options.master)
    source = open_genotypes(options.genotypes, options)
    output = OutputDirectory(Location.from_path(options.out), OutputLayout(FILES, (), list_owned_files))
    with output.open_transaction(list_input_files(options, source), options.overwrite):
        selection = source.selection
        if not source.chunks(selection):
            raise selection.make_empty_selection_error()
        fingerprint = compute_fingerprint(options, source)
        output.begin_run(fingerprint)
        write_structure(Executor.for_output(options.master, output), source, selection, output.destination)
        check_genotypes_unchanged(fingerprint, options, source)
    log.info("Wrote %s", output.root / PAGE)
    return str(output.root)
