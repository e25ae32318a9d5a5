"""Pairing of time and event columns, censoring indicators, dates and negative times."""

import pandas as pd
import pytest

from svspark.errors import InputError
from tests.study.studies import build_study, build_study_from_columns, write_file

ENDPOINTS = {
    "stroke_age": "51|52|53",
    "gout_age": "61|62|63",
    "stent_age": "71|72|73",
    "HAD_GOUT": "0|1|0",
    "had_stent": "0|0|1",
    "had_stroke": "1|0|0",
    "from_stent": "31|32|33",
    "from_stroke": "11|12|13",
    "from_gout": "21|22|23",
}
EXPECTED = {
    "stroke_age": ([1, 0, 0], [11, 51]),
    "gout_age": ([0, 1, 0], [21, 61]),
    "stent_age": ([0, 0, 1], [31, 71]),
}


def summarize_traits(study):
    """Return the events, and the first sample's entry and exit, by trait name."""
    traits = map(study.trait, study.trait_names)
    return {trait.name: (trait.values.tolist(), trait.follow_up[:, 0].tolist()) for trait in traits}


@pytest.mark.parametrize(
    ("trait", "event", "entry"),
    [
        ("*_age", "had_*", "from_*"),
        ("stroke_age..stent_age", "had_gout..had_stroke", "from_stent..from_gout"),
        ("gout_age,stroke_age,stent_age", "had_*", "from_*"),
        ("*_age", "had_stent,had_gout,had_stroke", "from_*"),
        ("st*_age,gout_age", "had_st*,had_gout", "from_st*,from_gout"),
    ],
)
def test_patterns_and_ranges_pair_by_name(trait, event, entry, tmp_path):
    options = {"trait": trait.split(","), "event": event.split(","), "entry": entry.split(",")}
    assert summarize_traits(build_study_from_columns(tmp_path, ENDPOINTS, min_cases=1, **options)) == EXPECTED


def test_patterns_without_matching_names_are_refused(tmp_path):
    columns = {"t_gout": "1|2", "t_stroke": "3|4", "e_i64": "0|1", "e_m10": "1|0"}
    with pytest.raises(InputError, match=r"e_i64, e_m10\) cannot be paired by name"):
        build_study_from_columns(tmp_path, columns, trait=["t_*"], event=["e_*"])
    study = build_study_from_columns(
        tmp_path, columns, trait=["t_gout", "t_stroke"], event=["e_m10", "e_i64"]
    )
    assert study.trait("t_gout").values.tolist() == [1, 0]


@pytest.mark.parametrize("trait", [["gout_age"], ["gout_age"] * 2])
def test_one_time_column_serves_several_events(trait, tmp_path):
    study = build_study_from_columns(
        tmp_path,
        ENDPOINTS,
        trait=trait,
        event=["had_stent", "had_stroke"],
        entry=["from_stent", "from_stroke"],
    )
    assert summarize_traits(study) == {
        "gout_age_had_stent": ([0, 0, 1], [31, 61]),
        "gout_age_had_stroke": ([1, 0, 0], [11, 61]),
    }


def read_events(directory, name, cells, **options):
    columns = {"y": "1|2|3|4", name: cells, "d": "1|0|0|1"}
    return build_study_from_columns(directory, columns, event=[name], **options).trait("y").values.tolist()


@pytest.mark.parametrize(
    ("name", "cells", "options"),
    [
        ("CNSR", "0|1|0|2", {}),
        ("PFS.cnsr", "0|1|0|1", {}),
        ("Censored", "FALSE|TRUE|FALSE|TRUE", {}),
        ("isCensored", "no|yes|no|yes", {}),
        ("outcome", "relapse|Censored|relapse|Censored", {}),
        ("CNSR", "0|1|0|1", {"case_value": "0"}),
        ("censor", "0|1|0|1", {"case_value": "0"}),
        ("cens", "1|0|1|0", {"case_value": "1"}),
        ("censored", "1|0|1|0", {"case_value": "1"}),
        ("census_death", "1|0|1|0", {}),
    ],
)
def test_censoring_indicators(name, cells, options, tmp_path):
    assert read_events(tmp_path, name, cells, **options) == [1, 0, 1, 0]


def test_a_censoring_indicator_without_censoring(tmp_path):
    assert read_events(tmp_path, "CNSR", "0|0|0|0") == [1] * 4
    with pytest.raises(InputError, match="marks no event"):
        read_events(tmp_path, "CNSR", "1|1|1|1")


@pytest.mark.parametrize("name", ["censor", "os_cens", "Censoring", "death_censored_failure", "alive"])
def test_names_of_either_polarity_are_refused(name, tmp_path):
    with pytest.raises(InputError, match=f"{name}' may mark the event or its absence"):
        read_events(tmp_path, name, "0|1|0|1")


def test_the_case_value_of_another_column_does_not_invert_a_censoring_indicator(tmp_path):
    with pytest.raises(InputError, match="would make censoring its event"):
        read_events(tmp_path, "CNSR", "0|1|0|1", primary="d", case_value="1")


def test_dates_become_days_since_entry(tmp_path, caplog):
    columns = {
        "y": "1948-03-01|1970-01-11|2001-02-03|2001-02-03",
        "start": "1948-02-01|1969-12-22|2001-02-02|NA",
        "e": "1|0|1|1",
    }
    with caplog.at_level("INFO", "svspark"):
        trait = build_study_from_columns(tmp_path, columns, event=["e"], entry=["start"]).trait("y")
    assert (trait.follow_up.tolist(), trait.dropped) == ([[0, 0, 0], [29, 20, 1]], {"missing start": 1})
    assert trait.time_scale == "days since start" and "time scale of days since start" in caplog.text


@pytest.mark.parametrize("date", ["9999-12-31", "0001-01-01", "1900-01-01", "2037-07-07", "2999-12-31"])
@pytest.mark.parametrize("is_typed", [False, True])
def test_placeholder_dates_are_refused_unless_declared(date, is_typed):
    dates = pd.Series(["2010-05-06", date, "2010-05-08", "2011-01-01"], dtype="M8[s]" if is_typed else str)
    table = pd.DataFrame({"IID": list("abcd"), "y": [0, 1, 1, 0], "seen": dates})
    with pytest.raises(InputError, match=f"row 2 .* placeholder date.*--missing {date}") as caught:
        build_study(table, "abcd", covariates=["seen"])
    assert date not in caught.value.redacted_message
    assert build_study(table, "abcd", covariates=["seen"], missing=[date]).trait("y").rows.tolist() == [
        0,
        2,
        3,
    ]
    assert len(build_study(table, "abcd", covariates=["seen"], missing=["seen=NA"]).trait("y").rows) == 4


def test_a_placeholder_date_in_another_format_is_refused(tmp_path):
    columns = {"y": "0|1|1", "seen": "25/03/2011|31/12/9999|26/03/2011"}
    with pytest.raises(InputError, match=r"'31/12/9999' in row 2 .* placeholder date"):
        build_study_from_columns(tmp_path, columns, covariates=["seen"])


def read_visit_times(directory, times):
    rows = [f"s{i} {time} {i + 0.37 * k}\n" for i in range(12) for k, time in enumerate(times)]
    study = build_study(
        write_file(directory, "IID t y\n" + "".join(rows)), [f"s{i}" for i in range(12)], time="t"
    )
    return study.trait("y_slope").visits.time[: len(times)].tolist()


@pytest.mark.parametrize("times", [[-1, 0, 1, 2, 3, 6], [-7, 1, 2, 3], [-12, -9, -6, 0], [-4.5, -2.5, -1]])
def test_negative_visit_times_are_values(times, tmp_path):
    assert read_visit_times(tmp_path, times) == times


def test_visit_dates_before_1970_are_values(tmp_path):
    assert read_visit_times(tmp_path, ["1969-01-01", "1969-12-23", "1970-01-01"]) == [-365, -9, 0]


def test_a_negative_code_among_ages_is_refused(tmp_path):
    with pytest.raises(InputError, match="looks like a code for missing"):
        read_visit_times(tmp_path, [-1, 50, 52, 54])
