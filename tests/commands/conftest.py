import shutil
from pathlib import Path

import pytest

import svspark
from svspark.execution.spark import jobs
from svspark.genotypes import store
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import VariantBlock
from svspark.io.storage import Location
from tests.commands.runs import PART_COUNT, Study, read_sumstats


@pytest.fixture(scope="session")
def cohort(spark, tmp_path_factory):
    """The shared cohort without ancestries, so that scans take the sparse path that `svspark.fit` does.

    It has too few independent markers for components, so ancestries would select the dense mixed model.
    """
    out = tmp_path_factory.mktemp("homogeneous")
    return Path(svspark.simulate(samples=2000, variants=1500, pcs=2, fst=0.0001, out=out))


@pytest.fixture(scope="session")
def cohort_samples(cohort):
    return store.Store(Location.from_path(cohort / "genotypes")).read_samples()


@pytest.fixture(scope="session")
def block(cohort, cohort_samples):
    """All the cohort's genotypes."""
    (chunk,) = store.Store(Location.from_path(cohort / "genotypes")).chunks(Selection(), len(cohort_samples))
    (variant_block,) = chunk.read()
    return variant_block


@pytest.fixture(scope="session")
def study(cohort, cohort_samples, block, tmp_path_factory):
    """The cohort in a store of several parts, so that a scan has several tasks. Tests must not modify it."""
    directory = Location.from_path(tmp_path_factory.mktemp("store"))
    part_size = -(-len(block) // PART_COUNT)
    row_slices = [slice(start, start + part_size) for start in range(0, len(block), part_size)]
    blocks = [VariantBlock(block.variants[rows], block.genotypes.take(rows)) for rows in row_slices]
    parts = [store.write_part(directory, index, [part_block]) for index, part_block in enumerate(blocks)]
    store.finalize_store(directory, cohort_samples, parts)
    svspark.structure(str(directory), out=str(directory / "structure"))  # as an import does
    store.finalize_store(directory, cohort_samples, parts, has_structure=True)
    return Study(tmp_path_factory.getbasetemp() / directory.name, cohort / "pheno.tsv")


@pytest.fixture
def study_copy(study, tmp_path):
    """A copy of the study that a test may modify."""
    return Study(
        shutil.copytree(study.store, tmp_path / "store"), shutil.copy(study.pheno, tmp_path / "p.tsv")
    )


@pytest.fixture(scope="session")
def completed_scan_directory(study, tmp_path_factory):
    """The output directory of the study's default scan, run without faults."""
    out = tmp_path_factory.mktemp("undisturbed")
    assert study.scan(out) == 0
    return out


@pytest.fixture(scope="session")
def expected(completed_scan_directory):
    return read_sumstats(completed_scan_directory)


@pytest.fixture
def progress_configs(monkeypatch):
    """The configuration of each progress display that the test shows."""
    configs = []
    show_progress = jobs.show_progress

    def record_config(config, get_finished_count):
        configs.append(config)
        return show_progress(config, get_finished_count)

    monkeypatch.setattr(jobs, "show_progress", record_config)
    return configs
