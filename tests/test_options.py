from pathlib import Path

import numpy as np
import pytest

from svspark.errors import InputError
from svspark.options.scan import ScanOptions
from svspark.options.sets import SetsOptions
from svspark.options.simulation import PowerOptions
from svspark.parsing import parse_options

CONFIG_DIRECTORY = Path(__file__).parents[1] / "conf"
REQUIRED_OPTIONS = {"genotypes": "g.bed", "pheno": "p.tsv", "trait": "y", "out": "o"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("trait", "a, b", ("a", "b")),
        ("trait", ["a,b", "c"], ("a,b", "c")),
        ("trait", np.array(["a", "b"]), ("a", "b")),
        ("covariates", [], ()),
        ("genotypes", "a,b.bed", ("a,b.bed",)),
        ("genotypes", [Path("a.bed"), "b.bed"], ("a.bed", "b.bed")),
        ("region", "6:25,000,000-34,000,000,X:1-5", ("6:25,000,000-34,000,000", "X:1-5")),
        ("chrom", 7, ("7",)),
        ("tails", [-1.5, 2], ("-1.5", "2")),
        ("threshold", "5e-8", 5e-8),
        ("link", "LOGIT", "logit"),
        ("case_value", True, "True"),
    ],
)
def test_values_take_their_declared_type(name, value, expected):
    assert getattr(parse_options(ScanOptions, REQUIRED_OPTIONS | {name: value}), name) == expected


def test_lists_of_numbers():
    options = parse_options(
        PowerOptions, {"out": "o", "cases": "1e3,2000", "maf": 0.1, "link": "logit,probit"}
    )
    assert (options.cases, options.maf, options.link) == ((1000, 2000), (0.1,), ("logit", "probit"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"covariate": "age"}, "Did you mean covariates"),
        ({"min_mac": "five"}, "--min-mac must be a number"),
        ({"min_mac": True}, "--min-mac must be a number"),
        ({"overwrite": "no"}, "--overwrite must be true or false"),
        ({"primary": ["a", "b"]}, "--primary must be text"),
        ({"link": "cloglog"}, "Choose from probit, logit"),
        ({"trait": []}, "--trait is empty"),
        ({"covariates": ","}, "--covariates is empty"),
        ({"remove": ""}, "--remove is empty"),
        ({"out": ""}, "--out is empty"),
        ({"clump_r2": 10}, "--clump-r2 must be a number from 1e-06 to 1, not 10"),
        ({"clump_kb": "nan"}, "--clump-kb must be a number from 0.001 to 1,000,000, not nan"),
    ],
)
def test_errors_name_the_invalid_option(overrides, message):
    with pytest.raises(InputError, match=message):
        parse_options(ScanOptions, REQUIRED_OPTIONS | overrides)


def test_sets_take_no_clumping_options():
    with pytest.raises(InputError, match="no option clump_r2"):
        parse_options(SetsOptions, REQUIRED_OPTIONS | {"sets": "s.tsv", "clump_r2": 0.5})


def test_a_config_supplies_any_option_and_explicit_values_take_precedence(tmp_path):
    text = 'Trait = ["a", "b"]\r\nmin-mac = 3\r\nmin_maf = 0.01\r\n"--overwrite" = true\r\nout = "unused"\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    options = parse_options(ScanOptions, REQUIRED_OPTIONS | {"config": tmp_path / "c.toml", "trait": None})
    assert options == parse_options(
        ScanOptions, REQUIRED_OPTIONS | {"trait": "a,b", "min_mac": 3, "min_maf": 0.01, "overwrite": True}
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trait = hdl", r"c\.toml is not a readable.*line 1"),
        ("prevalance = 0.06", r"c\.toml has the unknown option prevalance. Did you mean prevalence"),
        ("min-mac = 1\nmin_mac = 2", "one option twice"),
        ("[scan]\nmin-mac = 1", "unknown option scan"),
        ('prevalence = "6%"', "--prevalence must be a number"),
        ('primary = ""', "--primary is empty"),
    ],
)
def test_an_invalid_config_is_rejected(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_options(ScanOptions, REQUIRED_OPTIONS | {"config": tmp_path / "c.toml"})


@pytest.mark.parametrize("file", sorted(CONFIG_DIRECTORY.glob("*.toml")), ids=lambda file: file.stem)
def test_the_example_analyses_are_valid(file):
    from svspark.association.preparation import check

    options = parse_options(
        SetsOptions if "svspark sets" in file.read_text() else ScanOptions, {"config": file}
    )
    check(options, options)
    assert options.trait and options.covariates
