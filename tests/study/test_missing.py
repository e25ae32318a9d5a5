"""Codes for missing values are declared or refused, and real values are left alone."""

import numpy as np
import pandas as pd
import pytest

from svspark.errors import InputError
from svspark.io.tables.missing import find_suspected_codes
from tests.study.studies import build_study, build_study_from_columns

REAL = {
    "normal": lambda rng, n: rng.normal(170, 8, n),
    "zero-inflated": lambda rng, n: rng.normal(50, 5, n) * (rng.random(n) < 0.3),
    "logged zeros": lambda rng, n: np.log10(0.001 + rng.lognormal(0, 1, n) * (rng.random(n) < 0.7)),
    "detection limit": lambda rng, n: np.where((x := rng.normal(16, 3, n)) < 14, 7, x),
    "floor at -1": lambda rng, n: np.maximum(rng.normal(size=n), -1),
    "signs": lambda rng, n: rng.choice([-1, 1], n),
    "signs and zero": lambda rng, n: rng.choice([-1, 0, 1], n),
    "contrasts": lambda rng, n: rng.choice([-3, -1, 1, 3], n),
    "centred scale": lambda rng, n: rng.integers(-1, 4, n),
    "odd scale": lambda rng, n: rng.choice([1, 3, 5, 7, 9], n),
    "doses": lambda rng, n: rng.choice([0, 1, 3, 9], n),
    "counts": lambda rng, n: rng.poisson(2, n),
    "spread counts": lambda rng, n: rng.negative_binomial(0.3, 0.2, n),
    "changes": lambda rng, n: rng.normal(10, 4, n).round(),
    "heavy tail": lambda rng, n: (10 * rng.pareto(1, n)).round(),
    "top-coded age": lambda rng, n: np.minimum(rng.normal(75, 12, n).round(), 99),
    "top-coded tail": lambda rng, n: np.minimum(rng.lognormal(5, 1.5, n).round(), 999),
    "clusters": lambda rng, n: (rng.choice([0, 0.3], n, p=[0.95, 0.05]) + rng.normal(0, 0.003, n)).round(2),
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("n", [30, 400, 20_000])
def test_real_values_are_not_suspected(name, n):
    for seed in range(20):
        assert find_suspected_codes(1.0 * REAL[name](np.random.default_rng(seed), n)) == []


@pytest.mark.parametrize(
    ("real", "codes", "count"),
    [
        (REAL["normal"], [-999, 9999], 2),
        (REAL["normal"], [99.9], 10),
        (REAL["normal"], [-1], 2),
        (REAL["signs and zero"], [-99], 3),
        (REAL["heavy tail"], [-999], 5),
        (REAL["zero-inflated"], [-3, -1], 10),
        (REAL["counts"], [-1], 20),
        (REAL["counts"], [77, 99], 4),
        (lambda rng, n: rng.integers(20, 81, n), [99], 8),
        (lambda rng, n: rng.lognormal(5, 1, n), [9998, 9999], 20),
        (lambda rng, n: rng.integers(0, 2, n), [-3, -1], 10),
        (lambda rng, n: rng.integers(0, 3, n), [-3], 5),
        (lambda rng, n: rng.integers(1, 5, n), [-1], 5),
        (lambda rng, n: rng.integers(1, 3, n), [7, 9], 3),
        (lambda rng, n: rng.integers(1, 6, n), [9], 10),
    ],
)
def test_codes_are_found(real, codes, count):
    assert find_suspected_codes(np.r_[real(np.random.default_rng(0), 400), codes * count, np.nan]) == codes


TABLE = pd.DataFrame(
    {"IID": list("abcdefgh"), "y": [0, 1] * 4, "x": [3, 4, 5, 6, 3, 4, 999, 999], "z": [999, 990] * 4}
)


@pytest.mark.parametrize(
    "role",
    [{"trait": "x"}, {"covariates": ("x",)}, {"interaction": "x"}, {"primary": "x", "tails": ("4", "5")}],
)
def test_a_code_is_rejected_until_it_is_declared_missing_or_real(role):
    def rows(*missing):
        study = build_study(TABLE, "abcdefgh", type="continuous", missing=missing, **role)
        return len(study.trait(study.trait_names[0]).rows)

    with pytest.raises(InputError, match=r"row 7.*--missing 999\..*--missing x=NA"):
        rows("-1")
    assert (rows("999.0"), rows("X=999"), rows("x=NA")) == (6, 6, 8)


def test_a_column_can_override_the_global_codes():
    study = build_study(TABLE, "abcdefgh", covariates=("x", "z"), missing=("999", "z=NA"))
    assert study.trait("y").dropped == {"missing x": 2}


def test_codes_may_be_words_or_single_precision(tmp_path):
    columns = {"y": "ill|well|Don't know|ill|well", "x": "1|2|3|REFUSED|-9", "site": "a|b|a|b|a"}
    options = {"covariates": ("x",), "case_value": "ill"}
    study = build_study_from_columns(tmp_path, columns, missing=("don't know", "refused"), **options)
    assert study.trait("y").rows.tolist() == [0, 1]
    table = pd.DataFrame({"IID": list("abc"), "y": np.float32([0, 1, -99.9])})
    assert build_study(table, "abc", missing=("-99.9",)).trait("y").rows.tolist() == [0, 1]


@pytest.mark.parametrize(("missing", "rows"), [("-9", [0, 2]), ("y=NA", [0, 1, 2])])
def test_minus_nine_among_real_values_can_be_settled(missing, rows, tmp_path):
    study = build_study_from_columns(tmp_path, {"y": "-12.5|-9|3"}, type="continuous", missing=(missing,))
    assert study.trait("y").rows.tolist() == rows
