"""`svspark simulate`: draw a cohort from a seed, and write its genotypes and tables."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from svspark.commands.import_genotypes import list_store_files
from svspark.commands.store_parts import write_store_parts
from svspark.errors import InputError
from svspark.execution.executor import Executor
from svspark.execution.fingerprint import compute_fingerprint
from svspark.execution.output_directory import OutputDirectory, OutputLayout
from svspark.genotypes.formats.bed import BedFile, write_bed
from svspark.genotypes.matrices import Dosages
from svspark.genotypes.selection import Selection
from svspark.genotypes.store import PARTS, Store, finalize_store
from svspark.io.files import translate_read_errors
from svspark.io.storage import Location
from svspark.io.tsv import write_tsv
from svspark.options import extract_options
from svspark.options.simulation import CohortOptions, SimulateOptions
from svspark.simulation.cohort import SimulatedCohort

log = logging.getLogger(__name__)
_TRUTH_FILE = "truth.tsv"
_PHENO_FILE = "pheno.tsv"
_VISITS_FILE = "visits.tsv"
_GENOTYPES_NAME = "genotypes"
_PLINK_FILES = tuple(f"{_GENOTYPES_NAME}.{extension}" for extension in ("bed", "bim", "fam"))
# The first bytes of each text file that this command writes.
_FILE_PREFIX_PATTERNS = {
    _TRUTH_FILE: rb"trait\tchrom\tpos\tid\tref\talt\taf\teffect\n",
    _PHENO_FILE: rb"FID\tIID\tdisease\tbiomarker\tsymptom\tage\tsex(\tPC\d+)*(\tonset\tevent)?\nS1\tS1\t",
    _VISITS_FILE: rb"FID\tIID\tyears\tscore\nS1\tS1\t",
    f"{_GENOTYPES_NAME}.bim": rb"1\tv1\t0\t10000\tG\tA\n",
    f"{_GENOTYPES_NAME}.fam": rb"S1\tS1\t0\t0\t[12]\t-9\nS2\tS2\t",
}


def _iter_simulated_files(directory: Location) -> Iterator[str]:
    """Yield the files in `directory` whose contents are simulated. Real data may have the same names."""

    def has_simulated_prefix(name: str) -> bool:
        with suppress(InputError), translate_read_errors(directory / name), (directory / name).open() as file:
            return bool(re.match(_FILE_PREFIX_PATTERNS[name], file.read(4096)))
        return False

    text_files = list(filter(has_simulated_prefix, _FILE_PREFIX_PATTERNS))
    yield from text_files
    bed = BedFile(*(directory / name for name in _PLINK_FILES))
    with suppress(InputError):
        if {bed.bim.name, bed.fam.name} <= set(text_files) and bed.chunks(
            Selection(), len(bed.read_samples())
        ):
            yield bed.bed.name
    with suppress(InputError):
        if list(Store(directory / _GENOTYPES_NAME).read_samples().iid[:2]) == ["S1", "S2"]:
            yield from (f"{_GENOTYPES_NAME}/{name}" for name in list_store_files(directory / _GENOTYPES_NAME))


def run(options: SimulateOptions) -> str:
    """Write the cohort that `options` determine, and return the output directory."""
    cohort = SimulatedCohort(extract_options(options, CohortOptions))
    plink_files = _PLINK_FILES if options.format == "bed" else ()
    store_directories = (_GENOTYPES_NAME,) if options.format == "store" else ()
    table_files = (_TRUTH_FILE, _PHENO_FILE, _VISITS_FILE) if options.outcomes else (_TRUTH_FILE, _PHENO_FILE)
    directory = OutputDirectory(
        Location.from_path(options.out),
        OutputLayout((*table_files, *plink_files), store_directories, _iter_simulated_files),
    )
    with directory.open_transaction([], options.overwrite):
        directory.begin_run(compute_fingerprint(options, None))
        executor = Executor.for_output(options.master, directory)
        store = (
            directory.destination if options.format == "store" else directory.resume_directory
        ) / _GENOTYPES_NAME
        parts = write_store_parts(executor, cohort.chunks(), store, directory.fencing_token)
        finalize_store(store, cohort.samples, parts)
        (store / PARTS).remove_temporary_files()
        chunks = Store(store).chunks(Selection(), options.samples)
        if options.polygenic:
            cohort.add_polygenic_effects(
                Dosages.from_genotypes(block.genotypes).calls for chunk in chunks for block in chunk.read()
            )
        if options.format == "bed":  # one file cannot be written in parallel
            blocks = (block for chunk in chunks for block in chunk.read())
            write_bed(directory.destination / _GENOTYPES_NAME, cohort.samples, blocks)
        write_tsv(directory.destination / _PHENO_FILE, cohort.build_phenotype_table())
        if options.outcomes:
            write_tsv(directory.destination / _VISITS_FILE, cohort.build_visit_table())
        write_tsv(directory.destination / _TRUTH_FILE, cohort.build_truth_table())
    log.info(
        "%s", f"Simulated {options.samples:,} samples and {options.variants:,} variants in {directory.root}"
    )
    return str(directory.root)
