from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.source import Samples
from svspark.options.inputs import ReadOptions
from svspark.study.loco import open_loco
from tests.study.studies import build_study, write_file

PREDICTIONS = "FID_IID c_c a_a d_d \n01 3 1 NA \n23 -3 -1 NA \n"


def read_regenie(path, trait, samples):
    return open_loco(path)(trait, samples)[0]


def format_predictions(chromosomes):
    return "FID_IID a_a b_b \n" + "".join(f"{k + 1} 0.5 0.125 \n" for k in range(chromosomes))


def write_listing(directory, predictions=PREDICTIONS):
    write_file(directory, predictions, "fit_1.loco")
    return write_file(
        directory, "y /another/machine/fit_1.loco\nlost /another/machine/fit_2.loco\n", "fit_pred.list"
    )


@pytest.mark.parametrize("fid", [None, list("abcd")])
def test_predictions_follow_the_genotyped_samples(fid, tmp_path):
    scores = read_regenie(write_listing(tmp_path), "y", Samples.from_ids(list("abcd"), fid))
    row = np.float32([1, np.nan, 3, np.nan])
    np.testing.assert_equal(scores, {"1": row, "X": -row, "XY": -row})


def test_samples_without_a_prediction_are_dropped_and_counted(tmp_path):
    pheno = pd.DataFrame({"IID": list("abcd"), "y": [0, 1, 1, 0]})
    trait = build_study(pheno, "abcd", loco=write_listing(tmp_path)).trait("y")
    assert (trait.rows.tolist(), trait.dropped) == ([0, 2], {"no LOCO prediction": 2})


@pytest.mark.parametrize(
    ("trait", "predictions", "cause"),
    [
        ("z", PREDICTIONS, "no predictions for z"),
        ("lost", PREDICTIONS, "neither there nor beside"),
        ("y", PREDICTIONS[:-6], "truncated"),
        ("y", "a 1\n", "FID_IID"),
        ("y", "FID_IID a_a \n", "truncated"),
        ("y", "FID_IID a_a \n0 0.5 \n", "whole-genome"),
        ("y", "FID_IID a_a \n1 0.5 \n01 0.5 \n", "two lines"),
        ("y", format_predictions(1), "1 of 23 chromosomes.*truncated"),
        ("y", format_predictions(22), "22 of 23 chromosomes.*truncated"),
        ("y", format_predictions(21).replace(" \n", "\n"), "21 of 22 chromosomes.*truncated"),
        ("y", format_predictions(23)[:-3], "line 24.*truncated"),
        ("y", "FID_IID x_x\n1 0\n", "in common"),
    ],
)
def test_invalid_files_are_rejected(trait, predictions, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_regenie(write_listing(tmp_path, predictions), trait, Samples.from_ids(list("abcd")))


def test_regenies_own_files(public_data):
    samples = open_genotypes([str(public_data / "regenie/example.bed")], ReadOptions()).samples
    scores = read_regenie(str(public_data / "glow/regenie/fit_lin_out_3chr_pred.list"), "Y2", samples)
    table = pd.read_csv(public_data / "glow/regenie/fit_lin_out_3chr_2.loco", sep=r"\s+", index_col=0)
    np.testing.assert_array_equal(
        scores["3"], table.loc[3, samples.fid + "_" + samples.iid].astype("float32")
    )


def test_the_list_of_whole_genome_predictions_is_refused_before_any_trait(tmp_path):
    pheno = pd.DataFrame({"IID": list("ab"), "y": [0, 1]})
    with pytest.raises(InputError, match=r"whole-genome.*_pred\.list"):
        build_study(pheno, "ab", loco=write_file(tmp_path, "y /there/fit_1.prs.gz\n", "fit_prs.list"))


def test_the_step_1_log_allows_fewer_chromosomes(tmp_path):
    write_file(tmp_path, "Options in effect:\n  --step 1 \\\n  --nauto 19 \\\n", "fit.log")
    assert (
        len(read_regenie(write_listing(tmp_path, format_predictions(20)), "y", Samples.from_ids(list("ab"))))
        == 20
    )
    with pytest.raises(InputError, match="truncated"):
        read_regenie(write_listing(tmp_path, format_predictions(19)), "y", Samples.from_ids(list("ab")))


def test_a_dogs_chromosome_23_has_its_own_predictions(tmp_path):
    dogs = replace(Samples.from_ids(list("ab")), human_codes=False)
    assert list(read_regenie(write_listing(tmp_path, format_predictions(39)), "y", dogs)) == [
        str(k + 1) for k in range(39)
    ]


def write_predictions(directory, name, value):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    write_file(directory, f"FID_IID a_a \n7 {value} \n", name)


def read_prediction(path, trait):
    return read_regenie(path, trait, Samples.from_ids(["a"]))["7"].item()


@pytest.mark.parametrize(
    ("lines", "trait", "cause"),
    [
        ("ldl 1.loco\nhdl 1.loco\nldl 2.loco\n", "ldl", "lists 2 files for ldl"),
        ("LDL 1.loco\nldl 2.loco\n", "Ldl", "lists 2 files for Ldl"),
        ("ldl /old/lipids/1.loco\nbmi /old/size/1.loco\n", "bmi", "same file name.*size/1.loco"),
        ("ldl 1.loco\nbmi /old/size/1.loco\n", "bmi", "same file name"),
    ],
)
def test_ambiguous_lists_are_refused(lines, trait, cause, tmp_path):
    write_predictions(tmp_path, "1.loco", 1)
    write_predictions(tmp_path, "2.loco", 2)
    with pytest.raises(InputError, match=cause):
        read_prediction(write_file(tmp_path, lines, "all_pred.list"), trait)


def test_moved_files_with_one_name_are_found_by_directory(tmp_path):
    for value, name in enumerate(("1.loco", "lipids/1.loco", "size/1.loco", "2.loco")):
        write_predictions(tmp_path, name, value)
    lines = "ldl /old/lipids/1.loco\nLDL /old/size/1.loco\nhdl /old/2.loco\nhdl /old/2.loco\ntg /old/2.loco\n"
    path = write_file(tmp_path, lines, "all_pred.list")
    assert [read_prediction(path, trait) for trait in ("ldl", "LDL", "hdl", "tg")] == [1, 2, 3, 3]


def test_tables_and_lists_are_read_before_the_first_trait(tmp_path):
    write_file(tmp_path, "FID_IID a_a b_b c_c d_d \n7 1 2 3 4 \n", "1.loco")
    contents = {
        "pheno": "IID y\na 0\nb 1\nc 1\nd 0\n",
        "covar": "IID x\na 5\nb 6\nc 7\nd 8\n",
        "keep": "a\nb\nc\n",
        "remove": "b\n",
        "loco": "y 1.loco\n",
    }
    study = build_study(
        ids="abcd", **{flag: write_file(tmp_path, text, flag) for flag, text in contents.items()}
    )
    for flag in contents:
        (tmp_path / flag).unlink()
    assert study.trait("y").covariates.tolist() == [[5, 1], [7, 3]]
