"""What the values of a column mean."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.genotypes.source import Samples
from tests.study.studies import build_study, build_study_from_columns, write_file


@pytest.fixture
def study(tmp_path):
    return partial(build_study_from_columns, tmp_path)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ("0|1|NA|1", {}),
        ("1|2|-9|2", {}),
        ("1.0|2.0|-9.0|2.0", {}),
        ("control|case|.|Case", {}),
        ("FALSE|TRUE||TRUE", {}),
        ("no|yes|-9|YES", {}),
        ("1|2|0|2", {"case_value": "2"}),
        ("1|0|NaN|0", {"case_value": "0"}),
        ("well|ill|n/a|ill", {"case_value": "Ill"}),
    ],
)
def test_status_codings_give_one_result(cells, options, study, caplog):
    caplog.set_level("INFO")
    trait = study({"y": cells}, **options).trait("y")
    assert (trait.kind, trait.rows.tolist(), trait.values.tolist()) == ("binary", [0, 1, 3], [0, 1, 1])
    assert trait.dropped == {"missing y": 1}
    assert f"{cells.split('|')[1].removesuffix('.0')} is the case" in caplog.text
    assert "missing" in caplog.text


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ("0|1|2|1", {}, "ambiguous.*--case-value 2"),
        ("0|1|2|1", {"case_value": "1"}, "ambiguous"),
        ("well|ill|ill|well", {}, "--case-value"),
        ("0|1|0|1", {"case_value": "yes"}, "--case-value yes is not a status"),
        ("1|2|3|4", {}, "--type ordinal or --type continuous"),
        ("1|2|3|4", {"type": "binary"}, "has 4"),
        ("low|mid|high|low", {"type": "ordinal"}, "no order"),
        ("1|1|1|NA", {}, "only the value 1"),
        ("NA|NA||.", {}, "no values"),
        ("1.5|high|2.5|3", {}, r"'high' in row 2 \(sample s1\)"),
        ("1.5|2|inf|3", {}, "row 3.*not a finite number"),
        ("-12.5|-9|3|-4", {"type": "continuous"}, "row 2.*among real values"),
    ],
)
def test_traits_that_are_refused(cells, options, cause, study):
    with pytest.raises(InputError, match=cause):
        study({"y": cells}, **options).trait("y")


def test_minus_nine_far_below_the_values_is_missing(study):
    assert study({"y": "-2.5|-9|0.3|1.9"}, type="continuous").trait("y").rows.tolist() == [0, 2, 3]


def test_types(study):
    assert study({"y": "|".join(map(str, range(11)))}).trait("y").kind == "continuous"
    trait = study({"y": "10|2|5|7", "x": "1|2|NA|3"}, type="ordinal", covariates=("x",)).trait("y")
    assert (trait.values.tolist(), trait.levels) == ([2, 0, 1], ("2", "7", "10"))


def test_text_codes_and_dates_become_numbers(study):
    columns = {
        "y": "0|1|1|0",
        "site": "b|a|None|b",
        "batch": "10|2|2|x",
        "seen": "1970-01-03|1970-1-1|1970-01-01T12:00|1971/01/01",
    }
    trait = study(columns, covariates=("site", "batch", "seen"), categorical=("batch",)).trait("y")
    assert trait.covariate_names == ("site=b", "site=None", "batch=2", "batch=x", "seen")
    assert trait.covariates.T.tolist() == [
        [1, 0, 0, 1],
        [0, 0, 1, 0],
        [0, 1, 1, 0],
        [0, 0, 0, 1],
        [2, 0, 0.5, 365],
    ]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("41|52|fifty|63", "'fifty' in row 3.*among numbers"),
        ("41|unknown|unknown|unknown|52|unknown", "'unknown' in row 2"),
        ("1,234|2,500|999|1,000", "decimals or thousands"),
        ("01/02/2020|03/04/2020|05/05/2020|01/01/2021", "day or the month"),
        ("25/03/68|26/03/68|27/03/68|28/03/68", "century"),
        ("2020-01-01|2020-02-30|2020-03-01|2020-03-02", "'2020-02-30' in row 2.*among dates"),
        ("|".join(f"name{i}" for i in range(502)), "502 categories"),
    ],
    ids=lambda value: value[:20],
)
def test_covariates_that_are_refused(cells, cause, study):
    with pytest.raises(InputError, match=cause):
        study({"y": "|".join("01" * (len(cells.split("|")) // 2)), "x": cells}, covariates=("x",))


def test_points_mark_thousands_beside_decimal_commas(tmp_path):
    path = write_file(tmp_path, "IID;y;income\na;0,5;950\nb;1,5;12.500\n")
    trait = build_study(path, "ab", covariates=("income",), type="continuous").trait("y")
    assert trait.covariates.tolist() == [[950], [12500]]


def test_each_trait_equals_its_own_run_and_fails_alone(study):
    columns = {
        "men": "0|1|NA|NA",
        "women": "NA|NA|1|0",
        "bad": "1|x|2|3",
        "sex": "M|M|F|F",
        "site": "a|b|b|c",
    }
    together = study(columns, trait=("men", "bad", "women"), covariates=("sex", "site"))
    for name, names in (("men", ("sex=M", "site=b")), ("women", ("sex=F", "site=c"))):
        trait, alone = (
            together.trait(name),
            study(columns, trait=name, covariates=("sex", "site")).trait(name),
        )
        np.testing.assert_equal(vars(trait), vars(alone))
        assert trait.covariate_names == names
    with pytest.raises(InputError, match="'bad'"):
        together.trait("bad")


def test_secondary_traits(study):
    columns = {"y": "0|1|1|0|1", "cased": "0|1|NA|NA|1", "cad": "2|2|1|1|NA", "ldl": "3|9|4|1|2"}
    secondary = study(columns, trait=("y", "cased"), primary="cad")
    assert secondary.trait("y").primary.tolist() == [1, 1, 0, 0]
    with pytest.raises(InputError, match="only in the cases of cad"):
        secondary.trait("cased")
    assert study(columns, primary="ldl", tails=("2", "4")).trait("y").primary.tolist() == [3, 9, 4, 1, 2]


def test_the_interaction_column_joins_the_covariates(study):
    columns = {"y": "0|1|1|0", "smoker": "no|yes|no|yes", "site": "a|b|c|a"}
    for covariates in ((), ("SMOKER",)):
        trait = study(columns, interaction="smoker", covariates=covariates).trait("y")
        assert trait.covariate_names == ("smoker=yes",)
        assert trait.environment.tolist() == trait.covariates[:, 0].tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="3 categories"):
        study(columns, interaction="site").trait("y")


def test_covar_alone_uses_its_other_columns():
    table = pd.DataFrame({"FID": [1, 2], "IID": ["a", "b"], "y": [0, 1], "age": [3, 4], "PC1": [1, 0]})
    assert build_study(table, "ab", covar=table).trait("y").covariate_names == ("age", "PC1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariates": ("y",)}, "both a trait"),
        ({"primary": "y", "tails": (0, 1)}, "both a trait"),
        ({"categorical": ("x",)}, "not a covariate"),
        ({"primary": "x", "covariates": ("x",)}, "in the model already"),
        ({"sex_column": "x"}, "either may be male"),
    ],
)
def test_options_that_conflict(options, cause, study):
    with pytest.raises(InputError, match=cause):
        study({"y": "0|1|1|0", "x": "0|0|1|1"}, **options).trait("y")


def test_a_sex_column_overrides_the_genotype_files():
    table = pd.DataFrame({"IID": list("abc"), "y": [0, 1, 1], "gender": ["Female", None, "m"]})
    samples = Samples.from_ids(list("abc"), sex=[1, 2, 0])
    assert build_study(table, samples).trait("y").sex.tolist() == [1, 2, 0]
    assert build_study(table, samples, sex_column="gender").trait("y").sex.tolist() == [2, 2, 1]


def test_a_pandas_category_of_numbers_gives_indicators():
    table = pd.DataFrame({"IID": list("abc"), "y": [0, 1, 1], "batch": pd.Categorical([10, 2, 7])})
    assert build_study(table, "abc", covariates=("batch",)).trait("y").covariate_names == (
        "batch=7",
        "batch=10",
    )


@pytest.mark.parametrize(
    "cells",
    [
        "41 years|52 years|63 years|1 year",
        "70kg|81.5kg|64kg|unknown",
        "$1,200|$950|$13,000|$70",
        "12%|15%|9%|12%",
        "24.1 kg/m2|31 kg/m2|22.7 kg/m2|25 kg/m2",
        "5'11|6'1|5'4|5'7",
        "'1.5'|'2.5'|'3'|'4'",
        "Mar-20|Apr-20|May-21|Jun-21",
        "2020-03|2020-04|2021-01|2021-02",
        "25 März 2020|3 Mai 2020|9 Okt 2021|1 Dez 2021",
        "2020年3月5日|2020年4月5日|2021年3月9日|2021年1月2日",
        "08:30|09:15|13:00|08:30",
        "20200325|20191231|20200101|20200102",
    ],
)
def test_quantities_and_dates_that_are_not_read_are_refused(cells, study):
    columns = {"y": "0|1|1|0", "x": cells}
    with pytest.raises(InputError, match=r"row 1.*look like.*--categorical"):
        study(columns, covariates=("x",))
    categories = study(columns, covariates=("x",), categorical=("x",)).trait("y").covariate_names
    assert len(categories) == len(set(cells.split("|"))) - 1


@pytest.mark.parametrize(
    "cells",
    [
        "batch1|batch2|batch3|batch4",
        "40-49|50-59|60-69|70+",
        "1950-1959|1960-1969|1970-1979|1980-1989",
        "1 never|2 former|3 current|4 other",
        "1a|2a|3a|3b",
        "4th|5th|6th|7th",
        "v1.1|v1.2|v2.0|Marburg 2",
    ],
)
def test_categories_may_hold_digits(cells, study):
    assert len(study({"y": "0|1|1|0", "x": cells}, covariates=("x",)).trait("y").covariate_names) == 3


@pytest.mark.parametrize(("mark", "cells"), [(";", "1.234 2.500"), (";", "95 12.500"), ("\t", "950 1.200")])
def test_points_that_may_mark_thousands_are_refused(mark, cells, tmp_path):
    path = write_file(tmp_path, "IID y\na {}\nb {}\n".format(*cells.split()).replace(" ", mark))
    with pytest.raises(InputError, match="decimals or thousands"):
        build_study(path, "ab", type="continuous").trait("y")


@pytest.mark.parametrize(
    "table", ["IID;y\na;1.234\nb;2.5", "IID;y;x\na;1.234;0.5\nb;2.500;1", "IID,y\na,1.234\nb,2.500"]
)
def test_points_that_mark_decimals(table, tmp_path):
    assert build_study(write_file(tmp_path, table), "ab", type="continuous").trait("y").values.tolist() == [
        1.234,
        2.5,
    ]


def test_the_earliest_dates_are_no_codes(study):
    columns = {"y": "0|1|1|0", "born": "1969-12-23|1969-12-31|1970-01-02|1970-01-03"}
    trait = study(columns, covariates=("born",), missing=("-1",)).trait("y")
    assert trait.covariates[:, 0].tolist() == [-9, -1, 1, 2]


def test_a_sample_files_types_count(tmp_path):
    rows = "a a 0 1 5 1 0\nb b 0 2 6 2 1\nc c 0 3 8 4 1\n"
    path = write_file(tmp_path, f"ID_1 ID_2 missing site age y ill\n0 0 0 D C P B\n{rows}", "c.sample")
    study = build_study(path, "abc", ("y", "ill"), covar=path)
    assert study.trait("y").covariate_names == ("site=2", "site=3", "age")
    assert (study.trait("y").kind, study.trait("ill").kind) == ("continuous", "binary")
    untyped = write_file(tmp_path, f"ID_1 ID_2 missing site age y ill\n{rows}", "d.sample")
    assert build_study(untyped, "abc", "ill").trait("ill").values.tolist() == [0, 1, 1]


@pytest.mark.parametrize("saved", [False, True])
def test_an_ordered_category_is_ordinal_in_its_own_order(saved, tmp_path):
    order = ["none", "mild", "unseen", "bad", "refused"]
    pain = pd.Categorical(["bad", "none", "refused", "mild", None], order, ordered=True)
    table = pd.DataFrame({"IID": list("abcde"), "y": pain, "batch": pd.Categorical([7, 2, 2, 10, 2])})
    table.to_parquet(path := tmp_path / "p.parquet")
    trait = build_study(path if saved else table, "abcde", missing=("Refused",), covariates=("batch",)).trait(
        "y"
    )
    assert (trait.kind, trait.levels, trait.values.tolist()) == (
        "ordinal",
        ("none", "mild", "bad"),
        [2, 0, 1],
    )
    assert trait.covariate_names == ("batch=7", "batch=10")


def test_intervals_are_ordered():
    table = pd.DataFrame({"IID": list("abc"), "y": pd.cut([150, 5, 50], [0, 9, 100, 200])})
    assert build_study(table, "abc").trait("y").values.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("name", "cells", "sex"),
    [
        ("sex", "1|2|2|1", [1, 2, 2, 1]),
        ("Gender", "F|M|other|f", [2, 1, 0, 2]),
        ("genetic_sex", "Male|Female|Male|Male", [1, 2, 1, 1]),
        ("sex", "0|1|1|0", [0] * 4),
        ("sex", "0|1|0|2", [0] * 4),
        ("sex", "1|1|1|1", [0] * 4),
        ("sex", "H|M|H|M", [0] * 4),
        ("sex_partners", "1|2|2|1", [0] * 4),
    ],
)
def test_sex_from_a_covariate(name, cells, sex, study):
    assert study({"y": "0|1|1|0", name: cells}, covariates=(name,)).sex.tolist() == sex


@pytest.mark.parametrize(("stated", "sex"), [([1, 2, 2, 0], [1, 2, 2, 2]), ([2, 1, 0, 0], [2, 1, 0, 0])])
def test_a_sex_covariate_fills_the_gaps_of_genotype_files_that_agree_with_it(stated, sex):
    table = pd.DataFrame({"IID": list("abcd"), "y": [0, 1, 1, 0], "sex": [1, 2, 1, 2]})
    assert (
        build_study(table, Samples.from_ids(list("abcd"), sex=stated), covariates=("sex",)).sex.tolist()
        == sex
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"covar": pd.DataFrame({"IID": ["s0"], "PC1": [1]}), "covariates": ("x",)},
            "--covar .* not used.*PC1",
        ),
        ({"covar": pd.DataFrame({"IID": ["s0"]})}, "--covar .* not used"),
        ({"case_value": "1", "type": "ordinal"}, "--case-value does nothing"),
        ({"sex_column": "empty"}, "nobody's sex"),
        ({"missing": ("x=99",)}, "uses no column x"),
    ],
)
def test_inputs_that_do_nothing_are_refused(options, cause, study):
    with pytest.raises(InputError, match=cause):
        study({"y": "0|1", "x": "3|4", "empty": "NA|0"}, **options)


def test_the_covariates_are_logged(study, caplog):
    caplog.set_level("INFO")
    study({"y": "0|1", "age": "3|4", "site": "a|b"}, covariates=("age", "site"))
    assert "Covariates: age, site (2 categories)" in caplog.text
