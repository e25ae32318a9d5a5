"""The milliseconds per variant of plink2 and REGENIE. The environment variable REGENIE names its binary.

Each row times them again, because a shared machine's speed drifts within minutes.
"""

import os

from tests.benchmarks.measuring import ONE_CORE, time_command, time_fastest_run

_MIN_RUN_SECONDS = 2.0  # excluding start-up


def _time_per_variant(cohort, command):
    """Return the milliseconds per variant of `command`, from a long enough run minus start-up."""
    extract_file = cohort.directory / "first.txt"
    extract_file.write_text("v1\n")
    command = *ONE_CORE, *command, "--extract", extract_file, "--out", cohort.directory / "peer"
    startup_seconds = time_fastest_run(*command)
    variant_count = 10
    elapsed = 0
    while elapsed < _MIN_RUN_SECONDS and variant_count < cohort.variants - 1:
        variant_count = min(
            int(variant_count * min(1.3 * _MIN_RUN_SECONDS / max(elapsed, 1e-9), 10)), cohort.variants - 1
        )
        extract_file.write_text("".join(f"v{k + 1}\n" for k in range(variant_count + 1)))
        elapsed = time_command(*command) - startup_seconds
    return min(elapsed, time_command(*command) - startup_seconds) / variant_count * 1000


def time_plink2(cohort, kind="bed", traits=("disease",), table="pheno.tsv", modifiers=()):
    """Time `--glm`, which is logistic for a binary trait and else linear."""
    table = cohort.directory / table
    inputs = cohort.get_plink_arguments(kind)
    argv = ["--pheno", table, "--pheno-name", *traits, "--covar", table, "--covar-name", *cohort.covariates]
    argv += ["--covar-variance-standardize", "--1", "--threads", 1, "--glm", "hide-covar", *modifiers]
    return _time_per_variant(cohort, ["plink2", *inputs, *argv])


def time_regenie(cohort, traits, table, is_binary):
    """Time step 2, with the saddlepoint for a binary trait, which is faster than Firth's correction."""
    table = cohort.directory / table
    argv = [
        "--bed",
        cohort.get_genotype_path("bed").with_suffix(""),
        "--phenoFile",
        table,
        "--covarFile",
        table,
    ]
    argv += ["--phenoColList", ",".join(traits), "--covarColList", ",".join(cohort.covariates)]
    argv += ["--step", 2, "--ignore-pred", "--bsize", 200, "--threads", 1]
    return _time_per_variant(
        cohort, [os.environ["REGENIE"], *argv, *(["--bt", "--spa"] if is_binary else ["--qt"])]
    )


def time_peers(cohort, traits, table, is_binary):
    """Return plink2's time and REGENIE's, or NaN. For a binary trait, plink2 uses `cc-residualize`."""
    plink2 = time_plink2(cohort, "bed", traits, table, ["cc-residualize"] if is_binary else [])
    return plink2, time_regenie(cohort, traits, table, is_binary) if "REGENIE" in os.environ else float("nan")
