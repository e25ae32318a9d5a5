"""A report of more traits than one page can hold."""

import re
import traceback
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.execution import partitioning
from svspark.execution.spark import session
from svspark.loci import pipeline as loci_pipeline
from svspark.loci.shared_loci import assign_shared_loci
from svspark.reporting import pipeline, sections
from svspark.results import rows, sumstats
from tests.loci.studies import haplotype_calls, write_genotypes
from tests.reporting.test_report import read_report_text

MARKUP_NAME = "<b>身長 #1"
CAUSAL_VARIANTS = {"a": [20, 140], "b": [20], MARKUP_NAME: [22, 260], "null": []}


@pytest.fixture(autouse=True)
def lower_trait_limits(monkeypatch):
    monkeypatch.setattr(sections, "MAX_SECTIONS", 3)
    monkeypatch.setattr(sumstats, "MAX_TRAITS_PER_PART", 2)
    monkeypatch.setattr(session, "_can_run_in_process", lambda *_: True)  # so that tasks run in this process


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three regions of one chromosome, and seven diseases that are too rare to scan."""
    directory = tmp_path_factory.mktemp("phenome")
    rng = np.random.default_rng(7)
    calls = np.vstack([haplotype_calls(rng, 100, 1500) for _ in range(3)])
    phenotypes = pd.DataFrame(
        {name: 0.5 * calls[v].sum(0) + rng.normal(size=1500) for name, v in CAUSAL_VARIANTS.items()}
    )
    phenotypes = phenotypes.assign(**{f"rare{k}": 1 * (np.arange(1500) <= k) for k in range(7)})
    pos = 10**7 * (1 + np.arange(300) // 100) + 1000 * np.arange(300)
    return directory, phenotypes.assign(IID=write_genotypes(directory / "g", calls, pos))


def run_scan(study, out, **options):
    directory, phenotypes = study
    return svspark.scan(
        directory / "g.bed",
        phenotypes,
        trait=[*CAUSAL_VARIANTS, "rare*"],
        structure="none",
        out=out,
        **options,
    )


def test_the_report_summarizes_and_links_to_a_page_for_each_trait(study, tmp_path):
    result = run_scan(study, tmp_path)
    loci = result.loci()
    text = read_report_text(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert result.summary["corrected_threshold"] == 5e-8 / 4
    assert "3 of 4 traits have hits, with 5 loci in all" in text
    assert f"leaves {(loci.p < 5e-8 / 4).sum()} loci of 3 traits" in text
    assert "7 traits were not scanned" in text and all(
        f"rare{k} has {k + 1} samples" in text for k in range(7)
    )
    shared = loci[loci.shared_locus == 1].sort_values("p")
    assert (
        set(shared.trait) == {"a", "b", MARKUP_NAME}
        and set(shared.n_traits) == {3}
        and loci.n_traits.count() == 3
    )
    assert " , ".join(shared.trait) in text.partition("Shared loci")[2]

    links = {unquote(link) for link in re.findall(r'href="(report_plots/[^"]*)"', page)}
    assert len(links) == 4 and "<img" not in page and "<b>身" not in page
    trait_pages = [(tmp_path / link).read_text("utf-8") for link in links]
    assert all(
        "Manhattan plot" in html and "../report.html" in html and "<b>身" not in html for html in trait_pages
    )
    assert sum("Independent signals" in html for html in trait_pages) == 3

    run_scan(study, tmp_path, overwrite=True, threshold=1e-200, title="Again")
    assert re.search("Again.*No variant reached .* for any of the 4 traits", read_report_text(tmp_path))


def test_short_tasks_give_the_same_loci_and_are_not_repeated(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "_draw_plots", lambda *_: ())
    expected = run_scan(study, tmp_path / "expected")
    for module in partitioning, loci_pipeline:
        monkeypatch.setattr(module, "MAX_TASK_SECONDS", 1e-6)
    call_counts = {"find_loci": 0, "_run_task": 0}

    def interrupt_third_call(module, name):
        original = getattr(module, name)

        def count_call(*arguments):
            call_counts[name] += 1
            if call_counts[name] == 3:
                raise KeyboardInterrupt
            return original(*arguments)

        monkeypatch.setattr(module, name, count_call)

    interrupt_third_call(loci_pipeline, "find_loci")
    interrupt_third_call(pipeline, "_run_task")
    for _ in call_counts:
        with pytest.raises(KeyboardInterrupt):
            run_scan(study, tmp_path / "resumed")
    resumed = run_scan(study, tmp_path / "resumed")
    assert call_counts == {"find_loci": 5 + 1, "_run_task": 4 + 1}
    pd.testing.assert_frame_equal(resumed.loci(), expected.loci())
    pd.testing.assert_frame_equal(resumed.credible_sets(), expected.credible_sets())


def test_only_tasks_open_parts_and_only_those_of_their_traits(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "_draw_plots", lambda *_: ())
    monkeypatch.setattr(partitioning, "MAX_TASK_SECONDS", 1e-6)  # one trait in each task
    opened_parts = []
    parts_by_task = []
    open_part = rows.FooterCache.open_part
    run_task = pipeline._run_task

    def record_task(*arguments):
        opened_parts.clear()
        result = run_task(*arguments)
        parts_by_task.append(set(opened_parts))
        return result

    def record_part(self, part):
        assert any(frame.name == "run_tasks" for frame in traceback.extract_stack()), "The driver opened it."
        opened_parts.append(part)
        return open_part(self, part)

    monkeypatch.setattr(pipeline, "_run_task", record_task)
    monkeypatch.setattr(rows.FooterCache, "open_part", record_part)
    run_scan(study, tmp_path, threshold=1e-200)
    assert parts_by_task == [{"part-000000.parquet"}] * 2 + [{"part-000001.parquet"}] * 2


def test_shared_loci_do_not_chain():
    loci = pd.DataFrame(
        [
            ("a", "1", 1_000_000, 30),
            ("b", "1", 1_400_000, 20),
            ("c", "1", 1_800_000, 10),
            ("c", "1", 1_900_000, 9),
            *((trait, "2", 1_000_000, 8) for trait in "abc"),
        ],
        columns=["trait", "chrom", "pos", "mlog10p"],
    )
    shared = assign_shared_loci(loci, 500).fillna(0)
    assert list(shared.shared_locus) == [2, 2, 0, 0, 1, 1, 1] and list(shared.n_traits) == [
        2,
        2,
        0,
        0,
        3,
        3,
        3,
    ]
