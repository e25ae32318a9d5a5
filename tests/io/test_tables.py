"""Files as people save them give the clean file's result."""

import gzip
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.io.files import open_text
from svspark.io.storage import Location
from svspark.io.tables import text as text_tables
from tests.study.studies import build_study, write_file

IDS = ["007", "7", "1e5", "100000", "NA12878"]
FRAME = pd.DataFrame(
    {
        "IID": IDS,
        "y": [1.5, np.nan, -0.25, 1234.5, 3.0],
        "site": ["New York", "Köln", "Köln", "New York", "Köln"],
        "born": pd.to_datetime(["1970-01-02", "1950-05-06", "1969-12-31", "1970-01-14", "1970-02-01"]),
    }
)


def format_table(**options):
    return FRAME.to_csv(**({"index": False, "sep": "\t", "na_rep": "NA"} | options))


def serialize_table(method, **options):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer, index=False, **options)
    return buffer.getvalue()


def assert_clean(pheno):
    trait = build_study(pheno, IDS, covariates=("site", "born"), type="continuous").trait("y")
    assert trait.rows.tolist() == [0, 2, 3, 4]
    assert trait.values.tolist() == [1.5, -0.25, 1234.5, 3]
    assert trait.covariates.tolist() == [[1, 1], [0, -1], [1, 13], [0, 31]]


FILES = {
    "tabs.tsv": format_table(),
    "commas.csv": format_table(sep=",", na_rep=""),
    "semicolons.csv": format_table(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "decimal-commas.tsv": format_table(decimal=","),
    "thousands.csv": format_table(sep=";", decimal=",").replace("1234,5", "1.234,5"),
    "us.csv": format_table(sep=",", date_format="%m/%d/%Y").replace("1234.5", '"1,234.50"'),
    "month-names.tsv": format_table(date_format="%d %B %Y"),
    "stata.tsv": format_table(date_format="%d%b%Y"),
    "spaces.txt": format_table(sep=" "),
    "runs.txt": format_table(quoting=2).replace("\t", "   ").replace("\n", " \n  "),
    "tabs-and-spaces.txt": format_table(sep=" ").replace(" y ", "\ty\t"),
    "r-row-names.txt": format_table(sep=" ", index=True, index_label=False, quoting=2),
    "pandas-index.csv": format_table(sep=",", index=True),
    "windows.csv": "\ufeff" + format_table(sep=",", lineterminator="\r\n"),
    "windows-1252.csv": format_table(sep=";", decimal=",").encode("cp1252"),
    "unicode-text.txt": format_table(lineterminator="\r\n").encode("utf-16"),
    "unicode-text.txt.gz": gzip.compress(format_table().encode("utf-16")),
    "ukb.csv": format_table(sep=",").replace("IID", "participant.eid"),
    "spss.tsv": format_table(na_rep="#NULL!"),
    "stata-missing.tsv": format_table(na_rep=".r"),
    "stray-quotes.tsv": format_table().replace("Köln", 'Köln"', 1).replace("1e5", '1e5"'),
    "old-mac.tsv": format_table(lineterminator="\r"),
    "quotes.csv": format_table(sep=",", quoting=1),
    "empty-rows.csv": "\n" + format_table(sep=",").replace("\n", "\n\n,,,\n"),
    "title.csv": "Sample ID list, spring\n\n" + format_table(sep=","),
    "padded-title.csv": "ID,,,\n" + format_table(sep=","),
    "comments.tsv": "## made by hand\n#" + format_table() + "# the end",
    "upper-case.tsv": format_table().replace("IID\ty\tsite", "iid\tY\tSITE").replace("Köln", "KÖLN.", 2),
    "accents-apart.tsv": format_table().replace("ö", "o\u0308", 2),
    "joined.tsv": format_table().replace("1e5", format_table().splitlines()[0] + "\n1e5"),
    "table.tsv.gz": gzip.compress(format_table().encode()),
    "table.parquet": serialize_table("to_parquet"),
    "table.xlsx": serialize_table("to_excel", startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("batch", [20, 1 << 20])
def test_saved_files(name, batch, tmp_path, monkeypatch):
    monkeypatch.setattr(text_tables, "_BATCH_CHARACTERS", batch)
    assert_clean(write_file(tmp_path, FILES[name], name))


@pytest.mark.parametrize(
    "frame",
    [FRAME, FRAME.set_index("IID"), FRAME.astype(object), FRAME.astype({"site": "category", "y": "Float64"})],
)
def test_data_frames(frame):
    assert_clean(frame)


def test_numeric_ids_in_a_frame_with_gaps():
    frame = pd.DataFrame({"eid": [1000001, np.nan, 12], "y": [True, True, False]})
    assert build_study(frame, ["12", "1000001"]).trait("y").values.tolist() == [0, 1]


def test_a_cell_may_span_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(text_tables, "_BATCH_CHARACTERS", 3)
    path = write_file(tmp_path, 'IID,y,note\na,0,"one\ntwo"\nb,1,5\'10"\n')
    assert build_study(path, "ab").trait("y").values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.tsv", "", "is empty"),
        ("p.tsv", "IID\ty\n", "no rows"),
        ("p.tsv", "a\t0\nb\t1\n", "no sample ID column.*--id-column"),
        ("p.tsv", "ID\tsample_id\ty\n1\ta\t0\n", "several columns that may be the sample ID"),
        ("p.tsv", "IID\ty\ty\na\t0\t1\n", "2 columns named 'y'"),
        ("p.txt", "IID x y\na 1 0\nb 1\nc 2 1\n", "this row has 2: 'b 1'"),
        ("p.csv", 'IID,y,note\na,0,x\nb,1,"open\nc,1,x\n', "quotation mark that joins"),
        ("p.csv", 'IID,note,y\na,x,0\nb,x,1\nc,"open,1\n', "this row has 2"),
        ("p.tsv", "IID\ty\na\t0\n".encode("utf-16-le"), "NUL bytes"),
        ("p.tsv", 'IID\tnote\ty\na\t"ex\t0\nb\tok\t1\nc\t5\'11"\t1\n', "quotation mark that joins"),
        ("p.csv", 'IID,y,note\na,0,"ex\n\nb,1,6"\nc,1,x\n', "quotation mark that joins"),
        ("p.txt", 'IID y\n"a 0\nb" 1\nc 1\n', "quotation mark that joins"),
        ("p.tsv.gz", gzip.compress(format_table().encode())[:-12], "truncated"),
        ("p.xlsx", "IID,y", "cannot be read"),
        ("p.parquet", "IID,y", "cannot be read"),
        ("p.xls", "", "Save it as text"),
    ],
)
def test_files_that_cannot_be_read(name, content, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        build_study(write_file(tmp_path, content, name), "abc")


@pytest.mark.parametrize("name", ["1936", "21001-0.0", "a.b", "a/b", "<b>", "=x", "a..b"])
def test_any_column_name_is_usable(name, tmp_path):
    trait = build_study(write_file(tmp_path, f"IID\t{name}\na\t0\nb\t1\n"), "ab", name).trait(name)
    assert (trait.name, trait.values.tolist()) == (name, [0, 1])


def test_a_misspelt_name_gets_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"--covariates sitte.*Did you mean site\?"):
        build_study(FRAME, IDS, covariates=("sitte",))


@pytest.mark.parametrize(
    ("names", "expanded"), [("PC1..PC3", "PC1 PC2 PC3"), ("PC2..3", "PC2 PC3"), ("age..PC1", "age PC3 PC1")]
)
def test_ranges(names, expanded, tmp_path):
    path = write_file(tmp_path, "IID y age PC3 PC1 PC2\na 0 1 2 3 4\nb 1 2 3 4 5\n")
    assert build_study(path, "ab", covariates=(names,)).trait("y").covariate_names == tuple(expanded.split())


@pytest.mark.parametrize(
    ("name", "content"),
    [("c.fam", "0 a 0 0 1 2\n0 b 0 0 2 1\n"), ("c.sample", "ID_1 ID_2 PHENO1\n0 0 B\na a 1\nb b 0\n")],
)
def test_fam_and_sample_files_serve_as_tables(name, content, tmp_path):
    study = build_study(write_file(tmp_path, content, name), "ab", "PHENO1")
    assert (study.trait("PHENO1").values.tolist(), study.join_counts["pheno"]["rows"]) == ([1, 0], 2)


def test_a_spark_data_frame_is_collected():
    assert_clean(SimpleNamespace(toPandas=lambda: FRAME))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content", ["Ã©±¤\n", "# coding: cp1252\nµ²\n", "é€" * 300_000, "x" + "é€" * 300_000], ids=len
)
def test_unicode_is_never_read_as_something_else(content, encoding, tmp_path):
    with open_text(Location.from_path(write_file(tmp_path, content.encode(encoding)))) as file:
        assert (file.read() == content) is True


def test_a_fam_with_quoted_ids(tmp_path):
    path = write_file(tmp_path, '"F" "a" "0" "0" 1 2\n"F"\t"b"\t0\t0\t2\t1\n', "c.fam")
    assert build_study(path, "ab", "PHENO1").trait("PHENO1").values.tolist() == [1, 0]


@pytest.mark.parametrize("content", ["0 b 0.3 -4e-05\n0 a -0.1 0.2\n", "b\t0.3\t-4e-05\na\t-0.1\t0.2\n"])
def test_an_eigenvec_needs_no_header(content, tmp_path):
    pheno = pd.DataFrame({"IID": ["a", "b"], "y": [0, 1]})
    trait = build_study(pheno, "ab", covar=write_file(tmp_path, content, "plink.eigenvec")).trait("y")
    assert (trait.covariate_names, trait.covariates.tolist()) == (("PC1", "PC2"), [[-0.1, 0.2], [0.3, -4e-5]])


def test_names_that_were_split_at_their_commas(tmp_path):
    path = write_file(tmp_path, 'IID,"Ill, ever",a,b,"a,b","BMI, kg,m"\na,0,1,2,3,4\nb,1,2,3,4,5\n')
    study = build_study(path, "ab", ("ill", "ever"), covariates=("a", "b", "BMI", "kg", "m"))
    assert study.trait("Ill, ever").covariate_names == ("a", "b", "BMI, kg,m")


@pytest.mark.parametrize(("separator", "quote"), [("\t", ""), (",", '"'), (";", ""), (" ", '"')])
def test_lines_over_the_csv_modules_field_limit(separator, quote, tmp_path):
    names = ["eid", *(f"{20_000 + k}-0.0" for k in range(15_000))]
    rows = [names, *([sample, *["0.123456"] * 14_999, value] for sample, value in ("a1", "b0"))]
    content = "".join(separator.join(quote + cell + quote for cell in row) + "\n" for row in rows)
    assert build_study(write_file(tmp_path, content), "ba", names[-1]).trait(names[-1]).values.tolist() == [
        0,
        1,
    ]
