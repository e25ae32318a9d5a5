"""Traits of mixed types in one run."""

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.cli import main
from svspark.errors import InputError
from svspark.study.phenome import parse_declared_types
from tests.study.studies import build_study_from_columns


@pytest.fixture(scope="module")
def phenome(cohort):
    table = pd.read_csv(cohort / "pheno.tsv", sep="\t")
    row_index = np.arange(len(table))
    return table.assign(
        grade=np.searchsorted(table.biomarker.quantile([0.5, 0.8]), table.biomarker),
        icd_rare=1 * (row_index % 41 == 0),  # 49 cases
        icd_enough=1 * (row_index % 40 == 0),
        icd_nearly_all=1 * (row_index % 100 > 0),
        icd_no_cases=0,
    )


def run_scan(cohort, table, output_directory, **options):
    common = {"genotypes": cohort / "genotypes", "pheno": table, "covariates": "age,sex,pc?", "chrom": "1-3"}
    return svspark.scan(**common, out=output_directory, **options)


def read_trait_estimates(result, trait):
    rows = pd.read_parquet(f"{result.folder}/sumstats")
    return rows[rows.trait == trait].sort_values("id")[["n", "beta", "se", "p"]].to_numpy()


def test_the_disease_beside_its_secondary_traits_gives_the_rows_of_separate_runs(cohort, phenome, tmp_path):
    secondary = {"primary": "disease", "prevalence": 0.06}
    joint_result = run_scan(
        cohort,
        phenome,
        tmp_path / "all",
        trait="disease,biomarker,gr*",
        type={"grade": "ordinal"},
        **secondary,
    )
    entries = joint_result.summary["traits"]
    assert {name: (entry["type"], entry["secondary"]) for name, entry in entries.items()} == {
        "disease": ("binary", False),
        "biomarker": ("continuous", True),
        "grade": ("ordinal", True),
    }
    for name, options in {"disease": {"prevalence": 0.06}, "grade": secondary | {"type": "ordinal"}}.items():
        single_result = run_scan(cohort, phenome, tmp_path / name, trait=name, **options)
        np.testing.assert_allclose(
            read_trait_estimates(joint_result, name),
            read_trait_estimates(single_result, name),
            rtol=1e-3,
            atol=1e-5,
        )


def test_a_pattern_skips_traits_with_few_cases_and_exits_0(cohort, phenome, tmp_path):
    phenome.to_csv(tmp_path / "pheno.tsv", sep="\t", index=False)
    argv = ["scan", "--genotypes", cohort / "genotypes", "--pheno", tmp_path / "pheno.tsv", "--chrom", 1]
    assert main([str(argument) for argument in (*argv, "--trait", "ICD_*", "--out", tmp_path / "out")]) == 0
    summary = svspark.Result(tmp_path / "out").summary
    assert list(summary["traits"]) == ["icd_enough"]
    assert list(summary["skipped_traits"]) == ["icd_rare", "icd_nearly_all", "icd_no_cases"]
    assert "49 samples" in summary["skipped_traits"]["icd_rare"]


@pytest.mark.parametrize(
    ("options", "traits"),
    [
        ({"trait": "icd_*,icd_rare"}, {"icd_rare", "icd_enough"}),
        ({"trait": "icd_*", "min_cases": 20}, {"icd_rare", "icd_enough", "icd_nearly_all"}),
        ({"trait": "icd_rare,icd_enough", "min_cases": 50}, {"icd_enough"}),
    ],
)
def test_a_named_trait_is_skipped_only_with_explicit_min_cases(cohort, phenome, tmp_path, options, traits):
    assert set(run_scan(cohort, phenome, tmp_path, **options).summary["traits"]) == traits


def test_a_run_that_skips_every_trait_is_rejected(cohort, phenome, tmp_path):
    with pytest.raises(InputError, match="--min-cases is 500"):
        run_scan(cohort, phenome, tmp_path, trait="icd_*", min_cases=500)


def test_patterns_exclude_columns_with_another_role_and_literal_names_take_precedence(tmp_path):
    columns = {"a1": "0|1|0|1", "a2": "1|2|4|3", "sex": "M|F|F|M", "smoker?": "1|0|0|1", "smokers": "1|1|0|0"}
    names = build_study_from_columns(
        tmp_path, columns, trait="*", covariates=("a2",), sex_column="sex"
    ).trait_names
    assert names == ("a1", "smoker?", "smokers")
    assert build_study_from_columns(tmp_path, columns, trait="smoker?").trait_names == ("smoker?",)
    assert build_study_from_columns(tmp_path, columns, trait=("a*", "A1")).trait_names == ("a2", "A1")
    study = build_study_from_columns(tmp_path, columns, trait="a1", covariates=("a*",))
    assert list(study.sample_set.covariates) == ["a2"]
    with pytest.raises(InputError, match=r"--trait b\* matches no column"):
        build_study_from_columns(tmp_path, columns, trait="b*")


def test_type_precedence_is_name_then_pattern_then_default():
    types = parse_declared_types(["a1=Binary", "a*=ordinal", "continuous"], ["a1", "a2", "b"])
    assert types == {"a1": "binary", "a2": "ordinal", "b": "continuous"}


@pytest.mark.parametrize(
    ("types", "message"),
    [(["a=count"], "cannot be count"), (["c=binary"], "none of the traits"), (["binary", "ordinal"], "both")],
)
def test_an_invalid_type_is_rejected(types, message):
    with pytest.raises(InputError, match=message):
        parse_declared_types(types, ["a", "b"])
