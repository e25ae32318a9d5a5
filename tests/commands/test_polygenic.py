"""`polygenic`, and scans that use its scores."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed, to_bed

import svspark
from svspark.errors import InputError
from svspark.polygenic_model import storage as files
from svspark.polygenic_model.passes import TrainingPass
from tests.commands.runs import read_sumstats

STUDY = {"covariates": "age,sex,PC1,PC2", "structure": "none"}


@pytest.fixture(scope="module")
def cohort(spark, tmp_path_factory):
    """A folder with polygenic traits, one without heritability, and their `model`."""
    out = tmp_path_factory.mktemp("polygenic")
    svspark.simulate(samples=3000, variants=2200, polygenic=40, causal=0, pcs=2, format="bed", out=out)
    table = pd.read_table(out / "pheno.tsv")
    table["noise"] = np.random.default_rng(0).standard_normal(len(table))
    table.loc[::10, "disease"] = np.nan
    table.to_csv(out / "pheno.tsv", sep="\t", index=False)
    svspark.polygenic(
        out / "genotypes.bed", out / "pheno.tsv", trait="biomarker,disease,noise", out=out / "model", **STUDY
    )
    return out


def fits_in(folder):
    return json.loads((Path(folder) / "polygenic.json").read_text())["traits"]


def scan(cohort, out, **options):
    options = STUDY | {"trait": "biomarker", "chrom": "1-3", "threshold": 1e-300} | options
    return svspark.scan(cohort / "genotypes.bed", cohort / "pheno.tsv", out=out, **options)


def test_simulated_effects_add_up_to_the_heritability_and_ld_decays(cohort):
    bed, truth = (
        open_bed(cohort / "genotypes.bed"),
        pd.read_table(cohort / "truth.tsv").query("trait == 'biomarker'"),
    )
    calls = pd.DataFrame(bed.read(), columns=bed.sid)
    genetic = calls[truth["id"]].fillna(calls.mean()) @ truth["effect"].to_numpy()
    assert np.polyfit(genetic, pd.read_table(cohort / "pheno.tsv")["biomarker"], 1)[0] == pytest.approx(
        1, abs=0.08
    )
    assert genetic.var() == pytest.approx(0.5, rel=0.01)
    ld = calls.iloc[:, :200].corr().to_numpy()
    assert 0.9 > np.diag(ld, 1).mean() > 1.3 * np.diag(ld, 4).mean() > 2 * np.diag(ld, 12).mean() > 0.2
    assert abs(ld[99, 100]) < 0.08  # the next chromosome


def test_the_scores_gain_what_is_reported_and_leave_the_effects_alone(cohort, tmp_path):
    fits, truth = fits_in(cohort / "model"), pd.read_table(cohort / "truth.tsv").query("trait == 'biomarker'")
    assert 0.38 < fits["biomarker"]["r2"] < 0.52 and fits["disease"]["used"] and fits["noise"]["r2"] < 0.003
    truth["id"].to_csv(tmp_path / "causal", index=False, header=False)
    plain, adjusted = (
        scan(cohort, tmp_path / str(k), loco=loco, chrom="1-22", extract=tmp_path / "causal").sumstats()
        for k, loco in enumerate([None, cohort / "model"])
    )
    assert ((plain["se"] / adjusted["se"]) ** 2).mean() == pytest.approx(fits["biomarker"]["gain"], rel=0.12)
    assert adjusted["beta"] @ plain["beta"] / (plain["beta"] @ plain["beta"]) == pytest.approx(1, abs=0.08)


def test_one_command_gives_the_rows_of_two_and_keeps_no_scores(cohort, tmp_path):
    one, two = (
        scan(cohort, tmp_path / name, trait="biomarker,disease,noise", **options)
        for name, options in (("one", {"polygenic": True}), ("two", {"loco": cohort / "model"}))
    )
    pd.testing.assert_frame_equal(read_sumstats(one.folder), read_sumstats(two.folder), atol=1e-4)
    assert {path.name for path in (tmp_path / "one").iterdir()} == {
        path.name for path in (tmp_path / "two").iterdir()
    }
    assert one.summary["traits"]["disease"]["beta_unit"].endswith("given the polygenic score")
    assert "effective sample size" in (tmp_path / "one/report.html").read_text()


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_plink2_applies_the_weights(cohort, tmp_path):
    score = ["--score", cohort / "model/weights/biomarker.txt.gz", "1", "4", "6", "header", "cols=+scoresums"]
    command = ["plink2", "--bfile", cohort / "genotypes", *score, "--out", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    theirs = pd.read_table(tmp_path / "out.sscore")["SCORE1_SUM"]
    held_out = pd.read_parquet(cohort / "model/scores/biomarker.parquet").sum(axis=1) / 21
    assert theirs.corr(held_out) > 0.95 and np.polyfit(held_out, theirs, 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"trait": "biomarker,symptom", "primary": "disease", "prevalence": 0.2},
        {"trait": "biomarker", "interaction": "sex"},
    ],
)
def test_other_models_are_served(options, cohort, tmp_path):
    svspark.polygenic(cohort / "genotypes.bed", cohort / "pheno.tsv", out=tmp_path, **STUDY | options)
    assert all(fit["used"] and fit["gain"] > 1.1 for fit in fits_in(tmp_path).values())


def test_real_ld_duplicated_variants_and_one_huge_effect_leave_it_stable(public_data, tmp_path):
    bed, rng = open_bed(public_data / "ordinalgwas/hapmap3.bed"), np.random.default_rng(1)
    # Offspring of new parents in each stretch keep the LD, and make a cohort large enough to fit.
    real = np.nan_to_num(bed.read()[:, np.isin(bed.chromosome, ["20", "21", "22"])]).astype(np.int8)
    stretches = [
        ((stretch[rng.integers(len(real), size=(2, 3000))] + rng.integers(0, 2, (2, 3000, 1))) // 2).sum(0)
        for stretch in np.array_split(real, 12, axis=1)
    ]
    calls = np.hstack(stretches).repeat(3, 1)
    calls[:, :5], huge = 0, calls[:, 3 * calls[:, ::3].var(0).argmax()]
    chroms = bed.chromosome[np.isin(bed.chromosome, ["20", "21", "22"])].repeat(3)
    to_bed(tmp_path / "x.bed", calls.astype(np.int8), {"chromosome": chroms})
    y = 3 * (huge - huge.mean()) / huge.std() + rng.standard_normal(3000)
    table = pd.DataFrame({"IID": [f"iid{k + 1}" for k in range(3000)], "y": y})
    svspark.polygenic(
        tmp_path / "x.bed", table, trait="y", transform="none", structure="none", out=tmp_path / "m"
    )
    weights = pd.read_table(tmp_path / "m/weights/y.txt.gz")["effect_weight"]
    assert 0.85 < fits_in(tmp_path / "m")["y"]["r2"] < 0.91 and weights.abs().max() < 3.2 / huge.std()


@pytest.mark.parametrize("missing", [0, 0.5])
def test_one_chromosome_or_no_usable_variant_gives_a_score_that_is_left_out(missing, cohort, tmp_path):
    calls = open_bed(cohort / "genotypes.bed").read(np.s_[:, :100])
    calls[np.random.default_rng(2).random(calls.shape) < missing] = np.nan
    to_bed(
        tmp_path / "x.bed", calls, {"iid": open_bed(cohort / "genotypes.bed").iid, "chromosome": ["1"] * 100}
    )
    svspark.polygenic(
        tmp_path / "x.bed", cohort / "pheno.tsv", trait="biomarker", out=tmp_path / "m", **STUDY
    )
    entry = scan(cohort, tmp_path / "scan", loco=tmp_path / "m").summary["traits"]["biomarker"]
    assert "(LOCO)" not in entry["covariates"] and not entry["polygenic"]["used"]


def test_it_resumes_without_training_again(cohort, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def run():
        svspark.polygenic(
            cohort / "genotypes.bed", cohort / "pheno.tsv", trait="biomarker", out=tmp_path, **STUDY
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_scores", interrupt)
        run()
    with pytest.raises(InputError, match="unfinished"):
        scan(cohort, tmp_path.parent / "early", loco=tmp_path)
    monkeypatch.setattr(TrainingPass, "_train_partition", interrupt)
    run()
    assert fits_in(tmp_path)["biomarker"]["r2"] == pytest.approx(
        fits_in(cohort / "model")["biomarker"]["r2"], abs=1e-4
    )


def test_what_cannot_be_meant_is_refused(cohort, tmp_path):
    for options, message in [
        ({"loco": cohort / "model", "polygenic": True}, "--polygenic is not supported with --loco"),
        ({"loco": cohort / "model", "trait": "symptom"}, "no polygenic model of symptom"),
        ({"loco": cohort}, "no readable polygenic.json"),
    ]:
        with pytest.raises(InputError, match=message):
            scan(cohort, tmp_path, **options)
