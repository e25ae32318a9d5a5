"""svspark installed outside the checkout."""

import subprocess
import sys

import pandas as pd
import pytest

from tests.commands import runs
from tests.commands.runs import CHECKOUT


@pytest.mark.deployment
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_svspark_runs_the_main_job(source, tmp_path):
    wheel = max(CHECKOUT.glob("dist/svspark-*.whl"))  # from `make package`
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    requirement = wheel if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    runs.run(tmp_path / "log", tmp_path / "venv/bin/pip", "install", "--quiet", requirement, PYTHONPATH="")
    commands = (
        "simulate --samples 2000 --variants 1000 --ld 0 --format bed --out cohort",
        "import cohort/genotypes.bed --out store",
        "scan --genotypes store --pheno cohort/pheno.tsv --trait disease --master local[2] --out out",
    )
    for command in commands:
        argv = tmp_path / "venv/bin/svspark", *command.split()
        runs.run(tmp_path / "log", *argv, cwd=tmp_path, PATH="/usr/bin:/bin", PYTHONPATH="")
    truth, hits = (pd.read_csv(tmp_path / name, sep="\t") for name in ("cohort/truth.tsv", "out/hits.tsv"))
    assert set(truth["id"][truth["trait"] == "disease"]) <= set(hits["id"])
    assert (tmp_path / "out/report.html").exists()
