import inspect
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest

import svspark
from svspark import cli
from svspark.cli import COMMANDS

SCAN = "scan --genotypes g.bed --pheno p.tsv --trait y --out o"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "required: command"),
        ("scna", "invalid choice: 'scna'"),
        ("scan", "--genotypes, --pheno, --trait and --out must be given"),
        ("import --out o", "FILE must be given"),
        ("export r --out o", "--format must be given"),
        ("export r --out o --format vcf", "Choose from ssf, ldsc, metal, tsv"),
        ("report nowhere", "nowhere has no readable summary.json"),
        ("simulate --samples 1.5 --variants 9 --out o", "--samples must be a whole number"),
        (f"{SCAN} --covariate age", "no option --covariate. Did you mean --covariates"),
        (f"{SCAN} --covariates age sex", "sex belongs to no option"),
        (f"{SCAN} --covariates ''", "--covariates is empty"),
        (f"{SCAN} --prevalence", "--prevalence: expected one argument"),
        (f"{SCAN} --primary d", "--primary needs --prevalence"),
        (f"{SCAN} --threshold -1", "--threshold must be a number from"),
        (f"{SCAN} --remove a --remove b", "--remove is given twice"),
        (f"{SCAN} --config absent.toml", "absent.toml is not a readable"),
        (SCAN, "g.bed"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2(capsys, tmp_path, monkeypatch, command_line, message):
    monkeypatch.chdir(tmp_path)
    assert cli.main(shlex.split(command_line)) == 2
    stdout, stderr = capsys.readouterr()
    assert (
        stdout == ""
        and stderr.startswith("svspark: error: ")
        and stderr.count("\n") == 1
        and message in stderr
    )
    assert not list(tmp_path.iterdir())


def test_flags_reach_the_command(tmp_path, monkeypatch):
    received = []
    monkeypatch.setattr("svspark.commands.scan.run", lambda options: received.append(options) or 1 / 0)
    config = tmp_path / "c.toml"
    config.write_text('trait = "x"\nlink = "logit"\noverwrite = true')
    with pytest.raises(ZeroDivisionError):
        cli.main(
            [*SCAN.split(), "--config", str(config), *shlex.split("--trait z --tails -1.5,2 --genotypes a b")]
        )
    [options] = received
    assert options.trait == ("y", "z")
    assert options.tails == ("-1.5", "2")
    assert options.genotypes == ("g.bed", "a", "b")
    assert (options.link, options.overwrite) == ("logit", True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_a_function_and_if_on_spark_a_job(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert COMMANDS[command].options.__doc__[:30] in capsys.readouterr().out
    name = COMMANDS[command].__name__
    assert getattr(svspark, name) is COMMANDS[command]
    assert callable(resolve_name(f"svspark.commands.{name}:run"))
    job = Path(__file__).parents[1] / "jobs" / f"{command}.py"
    assert job.exists() == ("master" in inspect.signature(COMMANDS[command]).parameters)
    assert not job.exists() or f'main(["{command}", ' in job.read_text()


def test_every_public_name_resolves():
    assert [name for name in svspark.__all__ if not hasattr(svspark, name)] == []


def test_help_loads_no_heavy_library():
    code = "import sys, svspark.cli; svspark.cli.make_parser(); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert not {"pyspark", "numba", "matplotlib", "scipy"} & set(loaded_modules.split())


def test_a_scan_ends_with_its_table_and_status_1_if_a_trait_failed(cohort, tmp_path, capsys):
    pd.read_csv(cohort / "pheno.tsv", sep="\t").assign(flat=1).to_csv(tmp_path / "p.csv", index=False)
    command_line = (
        f"scan --genotypes {cohort}/genotypes --pheno {tmp_path}/p.csv --trait disease,flat --out {tmp_path}"
    )
    assert cli.main(command_line.split()) == 1
    stdout = capsys.readouterr().out
    entry = json.loads((tmp_path / "summary.json").read_text())["traits"]["disease"]
    assert re.search(
        rf"disease +binary +2,000 +600 +1,500 +[\d,]+ +{entry['lambda_gc']:.3f} +{entry['n_hits']} ", stdout
    )
    top_hit = pd.read_csv(tmp_path / "hits.tsv", sep="\t").iloc[0]
    assert re.search(
        rf"disease +{top_hit['id']} +{top_hit['chrom']}:{top_hit['pos']} .* {top_hit['p']:.1e}\n", stdout
    )
    assert "Not scanned: flat" in stdout and f"Report: {tmp_path}/report.html" in stdout
