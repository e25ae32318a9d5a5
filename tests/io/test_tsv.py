import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from svspark.io import sorting
from svspark.io.storage import Location
from svspark.io.tsv import write_tsv
from svspark.results.names import make_file_stems, make_printable, scientific


def test_a_table_reads_back_as_it_was(tmp_path):
    table = pd.DataFrame(
        {
            "odd\tname": ["a\tb", 'say "so"', "two\nlines", "größe", "-"],
            "x": [0.1 + 0.2, -1e-310, np.nan, 5e-324, 1e22],
            "n": [1, -2, 3, 4, 2**53 + 1],
        }
    )
    write_tsv(Location.from_path(tmp_path / "t.tsv"), table)
    read = pd.read_csv(tmp_path / "t.tsv", sep="\t")
    pd.testing.assert_frame_equal(read, table, check_exact=True)


def test_a_spreadsheet_runs_no_formula(tmp_path):
    write_tsv(
        Location.from_path(tmp_path / "t.tsv"), pd.DataFrame({"id": ["=1+1", "@a", "+a", "-a"], "beta": -1.5})
    )
    assert (tmp_path / "t.tsv").read_text() == "id\tbeta\n'=1+1\t-1.5\n'@a\t-1.5\n'+a\t-1.5\n'-a\t-1.5\n"


def test_file_names_are_plain_and_distinct():
    names = ["../../x", "x", "X", "x-2", "HDL (mg/dL)", "...", "größe", "a" * 300, "a" * 301]
    expected = ["x", "x-2", "X-3", "x-2-2", "HDL_mg_dL", "trait", "größe", "a" * 50, "a" * 50 + "-2"]
    assert list(make_file_stems(names).values()) == expected
    signed = ["CD4+ T", "CD4- T", "-HER2\N{MINUS SIGN}"]
    assert list(make_file_stems(signed).values()) == ["CD4+_T", "CD4-_T", "HER2-"]


def test_names_cannot_steer_a_terminal():
    assert make_printable("a\x1b[2J\nb") == "a?[2J?b"


@pytest.mark.parametrize(
    ("mlog10p", "expected"),
    [(0, ("1.0", 0)), (7.30103, ("5.0", -8)), (8.0001, ("1.0", -8)), (999.5, ("3.2", -1000))],
)
def test_p_values_are_spelt_from_their_logarithm(mlog10p, expected):
    assert scientific(mlog10p) == expected


@pytest.mark.parametrize("order", [np.sort, np.random.default_rng(0).permutation])
def test_sorting_on_disk_is_stable_and_holds_few_rows(tmp_path, monkeypatch, order):
    monkeypatch.setattr(sorting, "RUN_ROWS", 1000)
    monkeypatch.setattr(sorting, "BATCH_ROWS", 20)
    keys = order(np.random.default_rng(1).integers(0, 5000, 20_000))
    rows = pa.table({sorting.SORT_KEY: keys, "row": np.arange(len(keys))})
    tables = list(
        sorting.sort_tables(
            (rows[i : i + 300] for i in range(0, len(keys), 300)), Location.from_path(tmp_path)
        )
    )
    assert pa.concat_tables(tables)["row"].to_pylist() == np.argsort(keys, kind="stable").tolist()
    assert max(map(len, tables)) < 1500
    assert sum(len(each[sorting.SORT_KEY].unique()) for each in tables) == len(set(keys))
    assert not list(tmp_path.iterdir())
