"""Samples are joined by ID, never by position."""

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.genotypes.source import Samples
from tests.study.studies import build_study, write_file

FAMILIES = Samples.from_ids(["1", "2", "1"], ["A", "A", "B"])


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_absent_and_ungenotyped_rows(seed, caplog):
    caplog.set_level("INFO")
    rng = np.random.default_rng(seed)
    genotyped, measured, covered = (rng.permutation(60)[:45] for _ in range(3))
    pheno = pd.DataFrame({"IID": measured, "y": measured / 2})
    covar = pd.DataFrame({"eid": covered, "x": 3 * covered})
    study = build_study(pheno, genotyped.astype(str), covar=covar)
    trait, both = study.trait("y"), np.isin(genotyped, measured)
    assert trait.rows.tolist() == np.flatnonzero(both & np.isin(genotyped, covered)).tolist()
    assert (trait.values == genotyped[trait.rows] / 2).all()
    assert (trait.covariates[:, 0] == 3 * genotyped[trait.rows]).all()
    absent = 45 - both.sum()
    assert study.join_counts["pheno"] == {
        "rows": 45,
        "matched": 45 - absent,
        "not_genotyped": absent,
        "absent": absent,
    }
    assert trait.dropped == {"not in --pheno": absent, "not in --covar": both.sum() - len(trait.rows)}
    assert f"{both.sum()} rows matched" in caplog.text


@pytest.mark.parametrize("header", ["IID", "#IID", "eid", "sample_id", "ID", "Sample ID"])
def test_usual_id_headers(header, tmp_path):
    path = write_file(tmp_path, f"{header}\ty\ttissue\nID1\t0\tx\nID2\t1\tsample\nID3\t1\tx\n")
    assert build_study(path, ["ID3", "ID2", "ID1"]).trait("y").values.tolist() == [1, 1, 0]


def test_id_column(tmp_path):
    path = write_file(tmp_path, "ID,barcode,y\na,b,0\nb,a,1\n")
    assert build_study(path, "ab", id_column="barcode").trait("y").values.tolist() == [1, 0]
    with pytest.raises(InputError, match=r"--id-column barcod.*Did you mean barcode"):
        build_study(path, "ab", id_column="barcod")


@pytest.mark.parametrize(
    ("samples", "table"),
    [
        (FAMILIES, "FID IID y\nB 1 30\nA 1 10\nB 2 99\nA 2 20"),
        (FAMILIES, "IID y\nB_1 30\nA_1 10\nA_2 20"),
        (["A_1", "A_2", "B_1"], "#FID IID y\nB 1 30\nA 1 10\nA 2 20"),
        (Samples.from_ids(["A_1", "A_2", "B_1"], ["0"] * 3), "FID IID y\nB 1 30\nA 1 10\nA 2 20"),
        (["a_a", "b_b", "c_c"], "IID y\nc 30\na 10\nb 20"),
        (Samples.from_ids(list("abc"), ["0"] * 3), "FID IID y\nc c 30\nF a 10\nF b 20"),
        (Samples.from_ids(list("abc"), ["F", "F", "c"]), "FID IID y\nc c 30\na a 10\nb b 20"),
    ],
)
def test_family_ids(samples, table, tmp_path):
    assert build_study(write_file(tmp_path, table), samples, type="continuous").trait(
        "y"
    ).values.tolist() == [
        10,
        20,
        30,
    ]


@pytest.mark.parametrize(
    ("samples", "table", "cause"),
    [
        ("ab", "IID y\na 0\nb 1\na 0", "more than once: 'a'"),
        (FAMILIES, "FID IID y\nA 1 0\nA 1 1", "more than once: 'A 1'"),
        (FAMILIES, "IID y\n1 0\n2 1", "'1' belongs to several families in the genotypes"),
        ("12", "FID IID y\nA 1 0\nB 1 1\nA 2 1", "'1' belongs to several families in .*pheno"),
        (["007", "008"], "IID y\n7 0\n8 1", "no sample ID in common.*'7', '8'.*'007', '008'"),
    ],
)
def test_ids_that_do_not_identify(samples, table, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        build_study(write_file(tmp_path, table), samples)


@pytest.mark.parametrize(
    "listing",
    [
        "ID1\nID2\n",
        "F ID1\nF ID2\nF ID1",
        "#FID\tIID\nF\tID2\nF\tID1\n",
        "\ufeffeid\r\nID1\r\n\r\nID2\r\n",
        "People to use this year\nID1\nID2\n",
        "F,ID1\nF,ID2",
        "F ID1 0 0 1 -9\nF ID2 0 0 2 -9\n",
        "F_ID1\nF_ID2",
    ],
)
def test_keep_and_remove(listing, tmp_path):
    ids, path = ["ID1", "ID2", "ID3", "ID4"], write_file(tmp_path, listing, "list.txt")
    pheno, samples = pd.DataFrame({"IID": ids, "y": [0, 1, 0, 1]}), Samples.from_ids(ids, list("FFGG"))
    for flag, rows in (("keep", [0, 1]), ("remove", [2, 3])):
        trait = build_study(pheno, samples, **{flag: path}).trait("y")
        assert (trait.rows.tolist(), trait.dropped) == (rows, {f"--{flag}": 2})


@pytest.mark.parametrize(
    ("flag", "listing", "cause"),
    [
        ("keep", "", "--keep .* lists no sample"),
        ("remove", "a\nb", r"left \(--remove: 2\)"),
        ("remove", "x", "in common"),
    ],
)
def test_lists_that_leave_or_name_no_one(flag, listing, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        build_study(
            pd.DataFrame({"IID": ["a", "b"], "y": [0, 1]}), "ab", **{flag: write_file(tmp_path, listing)}
        )


def test_an_empty_list_removes_no_one(tmp_path):
    study = build_study(pd.DataFrame({"IID": ["a", "b"], "y": [0, 1]}), "ab", remove=write_file(tmp_path, ""))
    assert study.trait("y").rows.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("samples", "header"),
    [
        (Samples.from_ids(list("231"), list("123")), "FID"),
        (Samples.from_ids(list("123")), "family_id"),
        (Samples.from_ids(list("abc"), list("123")), "ID"),
    ],
)
def test_a_table_with_only_the_family_id(samples, header, tmp_path):
    path = write_file(tmp_path, f"{header} y\n3 30\n1 10\n2 20")
    assert build_study(path, samples, type="continuous").trait("y").values.tolist() == [10, 20, 30]


def test_a_family_id_alone_must_be_unique(tmp_path):
    with pytest.raises(InputError, match="family 'A' has several members"):
        build_study(write_file(tmp_path, "FID y\nA 0\nB 1"), FAMILIES)


def test_an_index_of_ids_goes_with_a_column_of_families():
    table = pd.DataFrame({"FID": list("BAA"), "IID": list("112"), "y": [1, 0, 1]}).set_index("IID")
    assert build_study(table, FAMILIES).trait("y").values.tolist() == [0, 1, 1]
