"""--overwrite replaces svspark's own output alone, and only by a complete one."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import svspark
from svspark import InputError, cli
from svspark.io.storage import Location
from svspark.results.plot_files import SIGNATURE, list_owned_plots
from tests.commands.runs import assert_same_rows, read_sumstats

SMALL = {"samples": 60, "variants": 70, "overwrite": True}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "_unfinished" not in str(file))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def plant(file, text="the user's own\n"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("scan", "summary.json"),
        ("scan", "hits.tsv"),
        ("scan", "sumstats/part-000000.parquet"),
        ("scan", "sumstats"),
        ("import", "manifest.json"),
        ("import", "samples.parquet"),
        ("import", "variants/chr1/annotations.txt"),
        ("simulate", "pheno.tsv"),
        ("simulate", "genotypes/chr1.bgen"),
        ("power", "power.png"),
        ("power", "power.tsv"),
    ],
)
def test_a_users_file_in_the_way_is_refused_and_kept(command, name, study, tmp_path, capsys):
    plant(tmp_path / name, '{"format_version": 1, "parts": []}')
    before = contents(tmp_path)
    words = {
        "scan": study.build_argv(tmp_path),
        "import": [study.store, "--out", tmp_path],
        "simulate": ["--samples", 60, "--variants", 70, "--out", tmp_path],
        "power": ["--replicates", 5, "--out", tmp_path / "power.tsv"],
    }
    assert cli.main([command, *map(str, words[command]), "--overwrite"]) == 2
    assert name in capsys.readouterr().err and contents(tmp_path) == before


def test_simulate_replaces_its_own_cohort_but_not_a_real_one_beside_it(tmp_path):
    svspark.simulate(format="bed", out=tmp_path, **SMALL)
    first = contents(tmp_path)
    svspark.simulate(seed=2, out=tmp_path, **SMALL)
    assert sorted(os.listdir(tmp_path)) == ["genotypes", "pheno.tsv", "truth.tsv"]
    svspark.simulate(format="bed", out=tmp_path, **SMALL)
    assert contents(tmp_path) == first

    plant(tmp_path / "genotypes.fam", "".join(f"f p{k} 0 0 1 2\n" for k in range(60)))
    real = {name: data for name, data in contents(tmp_path).items() if name[-3:] in ("bed", "fam")}
    with pytest.raises(InputError, match=r"genotypes\.bed, which svspark did not write"):
        svspark.simulate(format="bed", out=tmp_path, **SMALL)
    svspark.simulate(out=tmp_path, **SMALL)
    assert contents(tmp_path).items() > real.items()


def test_a_released_result_is_replaced_and_the_users_files_in_it_stay(study, expected, tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "results/format_1/scan", tmp_path / "out")
    own = "report_plots/figure2.png", "loci_data/notes.txt", "README"
    for name in (*own, "report_plots/biomarker.qq.png"):
        plant(out / name)
    assert study.scan(out, overwrite=True) == 0
    assert_same_rows(out, expected)
    assert all((out / name).exists() for name in own) and not list(out.glob("*/biomarker*"))


def test_a_failed_overwrite_keeps_the_old_output_and_resumes(
    study_copy, completed_scan_directory, tmp_path, capsys
):
    out, store = (
        shutil.copytree(completed_scan_directory, tmp_path / "out"),
        shutil.copytree(study_copy.store, tmp_path / "s"),
    )
    importing = ["import", str(study_copy.store), "--chrom", "2-22", "--out", str(store), "--overwrite"]
    before = contents(out), contents(store)
    with study_copy.corrupt_part(7):
        assert study_copy.scan(out, overwrite=True, link="logit") == cli.main(importing) == 2
    assert (contents(out), contents(store)) == before and len(svspark.Result(out).sumstats())
    assert study_copy.scan(out, link="logit") == 2
    capsys.readouterr()
    assert study_copy.scan(out, overwrite=True, link="logit") == cli.main(importing) == 0
    assert capsys.readouterr().err.count("Resuming") == 2
    assert svspark.Result(out).summary["options"]["link"] == "logit"
    assert contents(store) != before[1] and not [*out.glob("_*"), *store.glob("_*")]


def test_a_swap_that_is_cut_short_is_finished_by_the_next_run(
    study, completed_scan_directory, tmp_path, monkeypatch
):
    out, move = shutil.copytree(completed_scan_directory, tmp_path / "out"), Location.move_to

    def failing(file, target):
        if target.uri == str(out / "sumstats/part-000001.parquet"):
            raise KeyboardInterrupt
        move(file, target)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "move_to", failing)
        assert study.scan(out, overwrite=True, chrom="1-11") == 1
    with pytest.raises(ValueError, match="INCOMPLETE"):
        read_sumstats(out)
    assert study.scan(out) == 2
    assert (
        set(svspark.Result(out).sumstats().chrom)
        == set(read_sumstats(out).chrom)
        == set(map(str, range(1, 12)))
    )


def test_a_damaged_or_foreign_part_of_a_result_is_noticed(study, completed_scan_directory, tmp_path):
    out, name = shutil.copytree(completed_scan_directory, tmp_path / "out"), "sumstats/part-000002.parquet"
    intact = (out / name).read_bytes()
    for place in range(len(intact) // 5, len(intact) // 2, len(intact) // 11):
        (out / name).write_bytes(intact[:place] + bytes([intact[place] ^ 1]) + intact[place + 1 :])
        with pytest.raises(InputError, match=r"part-000002\.parquet.*damaged"):
            svspark.Result(out).sumstats()
    assert study.scan(tmp_path / "other", link="logit") == 0
    shutil.copy(tmp_path / "other" / name, out / name)
    with pytest.raises(InputError, match="another scan's"):
        svspark.export(out, format="tsv", out=tmp_path / "export")


@pytest.mark.parametrize("name", ["report_plots", "report_plots/CD8+.qq.pdf", "report_plots/cd8+.locus2.png"])
def test_a_foreign_plot_stops_a_scan_before_it_writes(name, cohort, tmp_path):
    table = pd.read_table(cohort / "pheno.tsv").rename(columns={"biomarker": "CD8+"})
    plant(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"holds {re.escape(name)}, which svspark did not write"):
        svspark.scan(cohort / "genotypes", table, trait="CD8+", out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_plot_that_the_user_replaced_is_kept(study, completed_scan_directory, tmp_path):
    out = shutil.copytree(completed_scan_directory, tmp_path / "out")
    plant(plot := next(out.glob("report_plots/*.qq.pdf")))
    before = contents(out)
    with pytest.raises(InputError, match=r"qq\.pdf, which svspark did not write"):
        svspark.report(out)
    assert study.scan(out, overwrite=True) == 2 and contents(out) == before
    plot.unlink()
    svspark.report(out)
    assert plot.read_bytes().startswith(b"%PDF")


def test_plots_of_a_released_result_are_recognised_by_their_old_names(tmp_path):
    expected = ["report_plots/CD4-2.qq.png", "report_plots/CD4.html"]
    for name in (*expected, "report_plots/CD4+.qq.png"):
        plant(tmp_path / name)
    result, traits = Location.from_path(tmp_path), {"CD4+": {}, "CD4-": {}}
    assert list_owned_plots(result, {"versions": {"svspark": "0.1.0"}, "traits": traits}) == expected
    assert list_owned_plots(result, {"versions": {"svspark": "0.3.0"}, "traits": traits}) == []


def test_trait_pages_carry_the_signature():
    assert SIGNATURE in (Path(svspark.__file__).parent / "reporting/templates/head.html").read_text()
