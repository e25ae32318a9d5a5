"""What a rerun skips, and how often the genotypes are read. Tasks run here, where they are seen."""

import gc
import sys
import weakref
from collections import Counter
from itertools import count

import pandas as pd
import pytest

import svspark
from svspark.association import null_fits, trait_batch, trait_payloads
from svspark.association import pipeline as scan_pipeline
from svspark.commands import background, import_genotypes, polygenic, simulate
from svspark.commands.association import ScanContext
from svspark.execution.spark import session
from svspark.genotypes import store
from svspark.genotypes.selection import Selection
from svspark.io.storage import Location
from svspark.loci import pipeline as loci_pipeline
from svspark.polygenic_model import passes
from svspark.reporting import pipeline as report_pipeline
from tests.commands.runs import PART_COUNT, assert_close, assert_same_rows, read_sumstats, run

TRAITS = "disease,biomarker,symptom"
WORK = {
    "null fits": (null_fits, "fit_null"),
    "scan": (scan_pipeline, "checkpointed"),
    "loci": (loci_pipeline, "find_loci"),
    "plots": (report_pipeline, "_run_task"),
}


@pytest.fixture(autouse=True)
def without_spark(study):
    with session.run_in_process():
        yield


def spy_on(patch, owner, name, stop_at=None):
    """Return a list that takes each call's arguments. The call numbered `stop_at`, from 1, gets Ctrl-C."""
    calls, function, numbers = [], getattr(owner, name), count(1)

    def watched(*arguments):
        if next(numbers) == stop_at:
            raise KeyboardInterrupt
        calls.append(arguments)
        return function(*arguments)

    patch.setattr(owner, name, watched)
    return calls


def contents(folder):
    files = {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes().replace(bytes(folder), b"OUT") for name, file in files.items()}


@pytest.fixture(scope="module")
def undisturbed(study, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, session.run_in_process():
        calls = {stage: spy_on(patch, *place) for stage, place in WORK.items()}
        out = tmp_path_factory.mktemp("whole")
        assert len(svspark.scan(**study.build_options(out, trait=TRAITS, threshold=1e-8)).loci())
    return out, {stage: len(made) for stage, made in calls.items()}


@pytest.mark.parametrize(
    ("stop", "skipped"),
    [
        ((*WORK["null fits"], 3), {"null fits": 2}),
        ((*WORK["scan"], 2), {"null fits": 3, "scan": 1}),
        ((*WORK["plots"], 1), {"null fits": 3, "scan": 4, "loci": 1}),
        ((ScanContext, "check_tested_counts", 1), {"null fits": 3, "scan": 4, "loci": 1, "plots": 1}),
    ],
    ids=["in the null fits", "in the scan", "after the loci", "after the plots"],
)
def test_a_rerun_skips_the_finished_steps_of_every_stage(
    stop, skipped, study, undisturbed, tmp_path, monkeypatch
):
    options, (whole, steps) = study.build_options(tmp_path, trait=TRAITS, threshold=1e-8), undisturbed
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy_on(patch, *stop)
        svspark.scan(**options)
    calls = {stage: spy_on(monkeypatch, *place) for stage, place in WORK.items()}
    svspark.scan(**options)
    assert Counter(steps) - Counter({stage: len(made) for stage, made in calls.items()}) == skipped
    assert contents(tmp_path) == contents(whole)


def test_a_rerun_of_an_import_writes_no_part_again(study, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy_on(patch, import_genotypes, "check_genotypes_unchanged", 1)
        svspark.import_genotypes(study.store, out=tmp_path)
    calls = spy_on(monkeypatch, store, "write_part")
    svspark.import_genotypes(study.store, out=tmp_path)
    assert not calls and contents(tmp_path) == contents(study.store)


@pytest.mark.parametrize("form", ["store", "bed"])
def test_a_rerun_of_a_simulation_draws_no_part_again(form, tmp_path, monkeypatch):
    options = {"samples": 60, "variants": 70, "format": form}
    svspark.simulate(out=tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy_on(patch, simulate, "finalize_store", 1)
        svspark.simulate(out=tmp_path / "out", **options)
    calls = spy_on(monkeypatch, store, "write_part")
    svspark.simulate(out=tmp_path / "out", **options)
    assert not calls and contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    "owner", [passes.TrainingPass, ScanContext], ids=["in the polygenic model", "in the scan"]
)
def test_a_rerun_keeps_the_structure_and_the_scores_encrypted(
    owner, study_copy, cohort_samples, tmp_path, monkeypatch
):
    svspark.import_genotypes(study_copy.store, out=tmp_path / "bare", structure="none")
    options = study_copy.build_options(
        tmp_path / "out", genotypes=tmp_path / "bare", trait="biomarker", polygenic=True
    )
    svspark.scan(**options | {"out": tmp_path / "whole"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy_on(patch, owner, "fit_traits" if owner is passes.TrainingPass else "check_tested_counts", 1)
        svspark.scan(**options)
    saved = [data for name, data in contents(tmp_path / "out").items() if name.startswith("_unfinished")]
    assert any(len(data) > 4 * len(cohort_samples) for data in saved)
    assert not any(
        marker in data for data in saved for marker in (b"NUMPY", b"numpy", cohort_samples.iid[-1].encode())
    )

    structure_calls = spy_on(monkeypatch, background, "find_structure")
    polygenic_calls = spy_on(monkeypatch, polygenic, "fit_polygenic")
    svspark.scan(**options)
    assert not structure_calls and len(polygenic_calls) == (owner is passes.TrainingPass)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_run_stopped_before_any_rows_does_not_hold_up_another(study, tmp_path, monkeypatch):
    spy_on(monkeypatch, null_fits, "fit_null", 2)
    assert study.scan(tmp_path, trait=TRAITS) == 1
    assert list(svspark.scan(**study.build_options(tmp_path, trait="symptom")).summary["traits"]) == [
        "symptom"
    ]


KILLED_IN_THE_THIRD_PIECE = """
import os, sys
from svspark import cli
from svspark.association import trait_batch
from svspark.execution import checkpoints
from svspark.execution.spark import session
from svspark.association import trait_payloads

trait_payloads.BATCH_BYTES = 1
checkpoints.SECONDS = 0
pieces = iter([trait_batch._compute_rows] * 2 + [lambda *_: os.kill(os.getpid(), 9)])
trait_batch._compute_rows = lambda *arguments: next(pieces)(*arguments)
with session.run_in_process():
    cli.main(["scan", *sys.argv[1:]])
"""


@pytest.mark.parametrize("damaged", [False, True])
def test_a_kill_inside_a_part_resumes_from_its_checkpoints(damaged, study, tmp_path, monkeypatch):
    monkeypatch.setattr(trait_payloads, "BATCH_BYTES", 1)  # one task, with a piece for each trait
    svspark.scan(**study.build_options(tmp_path / "whole", trait=TRAITS))
    options = study.build_options(out := tmp_path / "out", trait=TRAITS)
    script = sys.executable, "-c", KILLED_IN_THE_THIRD_PIECE
    run(tmp_path / "log", *script, *study.build_argv(out, trait=TRAITS), status=-9)
    assert not list(out.glob("sumstats/*.parquet"))
    _, second = sorted(out.glob("_unfinished-summary/checkpoints/0/*"))
    if damaged:  # as by a power cut
        second.write_bytes(second.read_bytes()[:-20])
    calls = spy_on(monkeypatch, trait_batch, "_compute_rows")
    svspark.scan(**options)
    assert [scanner.prepared.trait.name for scanner, *_ in calls] == TRAITS.split(",")[2 - damaged :]
    assert_same_rows(out, read_sumstats(tmp_path / "whole"))
    assert contents(out).keys() == contents(tmp_path / "whole").keys()


def test_what_a_stopped_run_keeps_holds_nothing_of_one_person(study, tmp_path, monkeypatch):
    spy_on(monkeypatch, ScanContext, "check_tested_counts", 1)
    with pytest.raises(KeyboardInterrupt):
        svspark.scan(**study.build_options(tmp_path, trait=TRAITS))
    results = [file.read_bytes() for file in tmp_path.glob("_unfinished*/tasks/null-fits/[0-9]*")]
    assert len(results) == 3 and not any(b"covariates" in data for data in results)
    assert not any(b'"S1' in data for data in contents(tmp_path).values())
    assert not list(tmp_path.rglob("payload-*"))


@pytest.mark.parametrize("command", ["scan", "sets"])
def test_batches_that_take_turns_read_each_chunk_once(command, study, cohort_samples, tmp_path, monkeypatch):
    options = study.build_options(tmp_path / "together", trait=TRAITS)
    if command == "sets":  # whole chromosomes, so that some span two chunks
        table = pd.DataFrame({"set": range(1, 23), "chrom": range(1, 23), "start": 1, "end": 10**9})
        table.to_csv(tmp_path / "sets.csv", index=False)
        options |= {"sets": tmp_path / "sets.csv", "max_maf": 0.1}
    together = getattr(svspark, command)(**options).sumstats()
    monkeypatch.setattr(trait_payloads, "BATCH_BYTES", 1)
    chunks = store.Store(Location.from_path(study.store)).chunks(Selection(), len(cohort_samples))
    reads, batches = (
        spy_on(monkeypatch, type(chunks[0]), "read"),
        spy_on(monkeypatch, trait_payloads, "TraitBatch"),
    )
    in_turns = getattr(svspark, command)(**options | {"out": tmp_path / "in turns"}).sumstats()
    assert len(batches) == 3 and len(reads) == PART_COUNT == len({id(chunk) for (chunk,) in reads})
    assert set(together.dropna(subset="p")["trait"]) == set(TRAITS.split(","))
    assert_close(in_turns, together)


@pytest.mark.parametrize("stop_at", [None, 2])
def test_a_batchs_tables_go_before_the_next_load_and_when_the_run_ends(stop_at, study, tmp_path, monkeypatch):
    scanners, alive = [], []

    def load(traits):
        alive.append(sum(each() is not None for each in scanners))
        batch = trait_batch.TraitBatch(traits)
        scanners.extend(map(weakref.ref, batch.scanners))
        return batch

    def rows(*arguments, make=trait_batch._compute_rows):
        if len(scanners) == stop_at:
            raise KeyboardInterrupt
        return make(*arguments)

    monkeypatch.setattr(trait_payloads, "BATCH_BYTES", 1)
    monkeypatch.setattr(trait_payloads, "TraitBatch", load)
    monkeypatch.setattr(trait_batch, "_compute_rows", rows)
    assert study.scan(tmp_path, trait=TRAITS) == bool(stop_at)
    gc.collect()
    assert alive == [0] * (stop_at or 3) and not any(each() for each in scanners)
