"""Columns of times and events, and tables with a row for each visit."""

import numpy as np
import pytest

from svspark.association.preparation import check
from svspark.errors import InputError
from svspark.options.association import ModelOptions
from svspark.options.inputs import StudyOptions
from svspark.study.phenome import TooFewCases
from tests.study.studies import build_study, build_study_from_columns, write_file

RECORDS = {"y": "5|6|7|8|9", "e": "1|0|1|0|1", "start": "1|2|3|4|5"}
VISITS = """IID t y age sex d
b 2 1.5 52 NA 1
a 0 2.5 40 F 0
b 0 3.5 50 M 1
x 0 9.5 70 F 0
a 1 NA 41 NA 0
a 3 4.5 43 NA 0
c NA 5.5 60 F 0
"""


def build_event_trait(directory, entry=("start",), case_value=None, **columns):
    return build_study_from_columns(
        directory, RECORDS | columns, event=["e"], entry=entry, case_value=case_value
    ).trait("y")


def test_a_time_to_an_event_leaves_out_gaps_and_those_never_at_risk(tmp_path):
    trait = build_event_trait(tmp_path, y="5|NA|3|8|9", e="2|1|2|1|NA")
    assert trait.kind == "time_to_event" and trait.values.tolist() == [1, 0]
    assert trait.follow_up.tolist() == [[1, 4], [5, 8]]
    assert trait.dropped == {"missing y": 1, "missing e": 1, "no time at risk": 1}


def test_everyone_may_have_the_event_and_one_at_time_0(tmp_path):
    trait = build_event_trait(tmp_path, (), y="0|1|2|3|4", e="1|1|1|1|1")
    assert trait.values.tolist() == [1] * 5 and (trait.follow_up[0] < 0).all()


def test_words_and_dates_are_read(tmp_path):
    dates = {"y": "|".join(f"2020-01-1{k}" for k in range(5)), "start": "|".join(["2020-01-01"] * 5)}
    trait = build_event_trait(tmp_path, case_value="dead", e="dead|alive|alive|dead|dead", **dates)
    assert trait.values.tolist() == [1, 0, 0, 1, 1] and np.diff(trait.follow_up, axis=0).tolist() == [
        [9, 10, 11, 12, 13]
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"y": "5|6|2.5|8|9"},
            r"'y' holds '2.5' in row 3 \(sample s2\), which is before that row's start, '3'",
        ),
        ({"y": "5|-1|7|8|9"}, r"'y' holds '-1' in row 2 \(sample s1\), which is a negative time"),
        ({"start": "1|2|3|-4|5"}, r"'start' holds '-4' in row 4 .* negative time"),
        ({"y": "early|late|late|early|late"}, "row 1 .* no time"),
        ({"y": "|".join(f"2020-01-1{k}" for k in range(5))}, "'y' holds dates, so --trait and --entry"),
        ({"y": "|".join(f"2020-01-1{k}" for k in range(5)), "entry": ()}, "must both be dates"),
        ({"e": "0|1|2|0|1"}, "competing event as censoring"),
        ({"e": "0|0|0|0|0"}, "marks no event"),
    ],
)
def test_impossible_records_are_refused_by_row(tmp_path, columns, message):
    with pytest.raises(InputError, match=message) as caught:
        build_event_trait(tmp_path, **columns)
    assert not any(private in caught.value.redacted_message for private in ("sample s", "'2.5'", "'3'", "'-"))


def test_several_times_pair_with_their_events_and_use_one_entry(tmp_path):
    columns = RECORDS | {"y2": "9|8|7|6|6", "e2": "0|0|0|1|1"}
    study = build_study_from_columns(
        tmp_path, columns, trait=("y*",), event=["e*"], entry=["start"], min_cases=3
    )
    assert study.trait_names == ("y", "y2") and study.trait("y").values.tolist() == [1, 0, 1, 0, 1]
    with pytest.raises(TooFewCases, match="y2 has 2 events"):
        study.trait("y2")
    with pytest.raises(InputError, match="--event names 1 column for 2"):
        build_study_from_columns(tmp_path, columns, trait=("y", "y2"), event=["e"])


def build_visit_study(directory, text=VISITS, **options):
    return build_study(write_file(directory, text), "abcd", time="t", **options)


def test_visits_are_gathered_by_person_in_any_order(tmp_path):
    study = build_visit_study(tmp_path, covariates=["age", "sex"], primary="d")
    trait = study.trait("y_slope")
    assert study.trait_names == ("y_level", "y_slope") and trait.visits.effect == "slope"
    visits = zip(
        trait.visits.person, trait.visits.time, trait.visits.values, trait.visits.covariates["age"].numbers
    )
    assert sorted(visits) == [(0, 0, 2.5, 40), (0, 3, 4.5, 43), (1, 0, 3.5, 50), (1, 2, 1.5, 52)]
    assert trait.covariates.tolist() == [[40, 0], [50, 1]] and trait.primary.tolist() == [0, 1]
    assert list(trait.visits.covariates) == ["age"]
    assert trait.dropped == {"not in --pheno": 1, "no visit with y": 1}


def test_covariates_may_come_from_a_table_of_people_or_the_same_one(tmp_path):
    sample_table = write_file(tmp_path, "IID pc\nb 0.5\na 0.25\n", "covar.txt")
    assert build_visit_study(tmp_path, covar=sample_table).trait("y_level").covariates.tolist() == [
        [0.25],
        [0.5],
    ]
    single_table = build_visit_study(tmp_path, covar=str(tmp_path / "pheno.txt")).trait("y_level")
    assert single_table.covariate_names == ("age", "sex=M", "d")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b 2.0 7 52 M 1", r"holds '2.0' in row 8 \(sample b\), as row 1 does for the same person"),
        ("b 4 7 54 M 0", r"'d' holds '0' in row 8 \(sample b\), unlike row 3 for the same person"),
    ],
)
def test_impossible_visits_are_refused_by_row(tmp_path, row, message):
    with pytest.raises(InputError, match=message) as caught:
        build_visit_study(tmp_path, VISITS + row, primary="d")
    assert "sample b" not in caught.value.redacted_message


def test_a_binary_trait_has_no_slope(tmp_path):
    with pytest.raises(InputError, match="'d' is binary"):
        build_visit_study(tmp_path, trait="d").trait("d_level")


@pytest.mark.parametrize(
    ("study", "model", "message"),
    [
        ({"entry": ["a"]}, {}, "--entry needs --event"),
        ({"event": ["e"], "time": "t"}, {}, "--event is not supported with --time"),
        ({"event": ["e"], "interaction": "x"}, {}, "--event is not supported with --interaction"),
        ({"time": "t"}, {"method": "published"}, "--time is not supported with --method published"),
        ({"time": "t", "type": ["ordinal"]}, {}, "binary or ordinal --type"),
        ({"time": "t", "primary": "d"}, {"prevalence": 0.1, "link": "logit"}, "--link logit"),
        (
            {"interaction": "x", "primary": "d"},
            {"tails": ["1", "2"]},
            "--interaction is not supported with --tails",
        ),
    ],
)
def test_incompatible_options_are_named(study, model, message):
    with pytest.raises(InputError, match=message):
        check(StudyOptions("unread", trait=["y"], **study), ModelOptions(**model))
