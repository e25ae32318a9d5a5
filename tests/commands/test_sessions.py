"""Each way to obtain a Spark session, tested in a separate process."""

import os
import sys
import sysconfig
import threading
from dataclasses import replace

import pyspark
import pytest
from pyspark import SparkContext

import svspark
from svspark import InputError, Result
from svspark.execution.executor import Executor, Stage
from svspark.execution.spark import session
from svspark.execution.spark.session import get_session
from tests.commands import runs
from tests.commands.runs import SPARK_HOME, assert_same_rows

SVSPARK = sys.executable, "-m", "svspark"
EXISTING_SESSION_SCRIPT = """
import sys
from pyspark.sql import SparkSession
from svspark.cli import main

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
assert spark.range(3).count() == 3  # the first query adds Spark's internal settings
settings = dict(spark.sparkContext.getConf().getAll())
assert main(sys.argv[1:]) == 0
assert dict(spark.sparkContext.getConf().getAll()) == settings
assert spark.range(3).count() == 3
"""
PRINT_SETTINGS_SCRIPT = """
from svspark.execution.spark.session import get_session

context = get_session(None).sparkContext
names = "master", "app.name", "driver.extraJavaOptions", "driver.host"
print(*(context.getConf().get(f"spark.{name}") for name in names), sep="\\n")
"""


def test_another_thread_gets_the_same_session(spark):
    sessions = []
    thread = threading.Thread(target=lambda: sessions.append(get_session("local[5]")))
    thread.start()
    thread.join()
    assert sessions[0].sparkContext is spark.sparkContext
    assert spark.sparkContext.master == "local[2]"


def test_spark_defaults_are_respected(tmp_path):
    lines = (
        "master local[3]",
        "app.name custom",
        "driver.extraJavaOptions -Dcustom=1",
        "driver.host localhost",
    )
    (tmp_path / "spark-defaults.conf").write_text("".join(f"spark.{line}\n" for line in lines))
    output = runs.run(tmp_path / "log", sys.executable, "-c", PRINT_SETTINGS_SCRIPT, SPARK_CONF_DIR=tmp_path)
    master, name, java_options, host = output.splitlines()
    assert (master, name, host) == ("local[3]", "custom", "localhost")
    assert java_options.endswith("-Dcustom=1")


def test_a_java_startup_failure_is_reported(study, tmp_path):
    argv = *SVSPARK, "scan", *study.build_argv(tmp_path / "out")
    output = runs.run(tmp_path / "log", *argv, status=1, JAVA_HOME=tmp_path)
    assert "Spark did not start" in output
    assert f"{tmp_path}/bin/java: No such file" in output
    assert "Traceback" not in output
    assert not (tmp_path / "out").exists()


def test_a_small_scan_starts_no_java_and_gives_the_same_rows(study, cohort, tmp_path):
    small_study = replace(study, store=cohort / "genotypes")  # in one chunk
    runs.run(
        tmp_path / "log",
        *SVSPARK,
        "scan",
        *small_study.build_argv(tmp_path / "in_process"),
        JAVA_HOME=tmp_path,
    )
    assert small_study.scan(tmp_path / "spark") == 0
    assert_same_rows(tmp_path / "in_process", runs.read_sumstats(tmp_path / "spark"))
    versions = [Result(tmp_path / name).summary["versions"]["spark"] for name in ("in_process", "spark")]
    assert versions == [None, pyspark.__version__]


SMALL_JOBS_SCRIPT = """
import svspark

svspark.simulate(samples=500, variants=220, panel="sequence", causal=0, format="bed", out="study")
store = svspark.import_genotypes("study/genotypes.bed", out="store")
open("sets.tsv", "w").write("set chrom start end\\nA 1 1 99999999\\n")
sets = svspark.sets(store, "study/pheno.tsv", trait="disease", sets="sets.tsv", out="out")
print(sets.sumstats().p.count(), len(svspark.power(replicates=10, out="power.tsv")))
"""


def test_small_jobs_of_the_other_commands_start_no_java(tmp_path):
    output = runs.run(
        tmp_path / "log", sys.executable, "-c", SMALL_JOBS_SCRIPT, cwd=tmp_path, JAVA_HOME=tmp_path
    )
    assert output.split()[-2:] == ["1", "6"]


@pytest.mark.parametrize(
    ("master", "chunk_count", "variable", "expects_spark"),
    [
        (None, 4, "UNRELATED", False),
        (None, 5, "UNRELATED", True),
        ("local[2]", 1, "UNRELATED", True),
        *((None, 1, name, True) for name in ("SPARK_REMOTE", "MASTER", "PYSPARK_GATEWAY_PORT")),
    ],
)
def test_spark_starts_for_a_large_job_or_on_request(
    master, chunk_count, variable, expects_spark, monkeypatch
):
    monkeypatch.setattr(SparkContext, "_gateway", None)
    monkeypatch.setattr(session, "_get_active_session", lambda: None)
    monkeypatch.setattr(session, "get_session", lambda _: "started")
    monkeypatch.setattr(os, "environ", {variable: "1"})
    assert session.select_session(master, chunk_count) == ("started" if expects_spark else None)


def test_under_spark_submit_the_session_starts_before_the_inputs_are_opened(tmp_path, monkeypatch):
    start_calls = []
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    monkeypatch.setattr(session, "start_in_background", lambda *args: start_calls.append(args))
    with pytest.raises(InputError, match="does not exist"):
        svspark.scan(tmp_path / "absent.bed", "p.tsv", trait="y", out=tmp_path)
    assert len(start_calls) == 1


def test_an_invalid_master_is_rejected(study, tmp_path):
    argv = *SVSPARK, "scan", *study.build_argv(tmp_path / "out", master="lokal")
    assert "--master lokal is not a Spark master" in runs.run(tmp_path / "log", *argv, status=2)


@pytest.mark.deployment
def test_a_callers_session_without_pyspark_python(study, expected, tmp_path):
    argv = sys.executable, "-c", EXISTING_SESSION_SCRIPT, "scan", *study.build_argv(tmp_path / "out")
    runs.run(tmp_path / "log", *argv, PATH="/usr/bin:/bin", SPARK_LOCAL_IP="127.0.0.1")
    assert_same_rows(tmp_path / "out", expected)


def test_a_local_session_runs_this_python_instead_of_the_default(spark, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "python3")  # as with PYSPARK_PYTHON unset
    assert Executor(None).map_tasks(
        Stage("paths", "", "", 100), sysconfig.get_paths, [sysconfig.get_default_scheme()]
    ) == [sysconfig.get_paths()]
    assert spark.sparkContext.pythonExec == "python3"


@pytest.mark.deployment
def test_spark_submit_in_local_mode(study, expected, tmp_path):
    submit_flags = "--properties-file", "conf/local.conf", "--conf", f"spark.pyspark.python={sys.executable}"
    flags = study.build_argv(tmp_path / "out")
    output = runs.run(
        tmp_path / "log", SPARK_HOME / "bin/spark-submit", *submit_flags, "jobs/scan.py", *flags
    )
    assert " INFO " not in output
    assert_same_rows(tmp_path / "out", expected)


CONNECT_CLIENT_SCRIPT = """
import sys, svspark
import numpy as np, pandas as pd
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
row = "1", 5, "v", "A", "C", [k % 3 for k in range(2000)]
genotypes = spark.createDataFrame([row], "chrom pos id ref alt genotypes".split())
rows = svspark.scan_dataframe(genotypes, [f"S{k + 1}" for k in range(2000)], sys.argv[1], trait="disease")
assert rows.collect()[0].status == "ok"

# The covariates of a biobank exceed the 128 MiB of one message.
sample_count, rng = 500_000, np.random.default_rng(0)
pheno = pd.DataFrame(rng.normal(size=(sample_count, 40))).add_prefix("x").assign(IID=range(sample_count))
columns = "'1' chrom", "5 pos", "'v' id", "'A' ref", "'C' alt"
calls = f"transform(sequence(1, {sample_count}), k -> k % 3) genotypes"
genotypes = spark.range(1).selectExpr(*columns, calls)
rows = svspark.scan_dataframe(genotypes, pheno["IID"], pheno, trait="x0", covariates="x1..x39")
print(rows.collect()[0].status)
"""


@pytest.mark.deployment
def test_spark_connect(study_copy, expected, tmp_path):
    if not list(SPARK_HOME.glob("jars/spark-connect*")):
        pytest.skip("this pyspark has no Connect server")
    port = runs.find_free_port()
    out = tmp_path / "out"
    settings = (
        f"connect.grpc.binding.port={port}",
        "connect.grpc.binding.address=127.0.0.1",
        "ui.enabled=false",
    )
    server_argv = [SPARK_HOME / "bin/spark-submit", "--master", "local[2]"]
    server_argv += [argument for setting in settings for argument in ("--conf", f"spark.{setting}")]
    server_argv += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    url = f"sc://127.0.0.1:{port}"
    with runs.start_process(
        tmp_path / "server.log", *server_argv, cwd=tmp_path, SPARK_LOCAL_IP="127.0.0.1"
    ) as process:
        runs.wait_until(lambda: runs.is_listening(port), process)
        scan = tmp_path / "log", *SVSPARK, "scan", *study_copy.build_argv(out)
        with (
            study_copy.block_parts(7) as release_tasks,
            runs.start_process(*scan, SPARK_REMOTE=url) as client,
        ):
            runs.wait_until(lambda: "Scanning: 1,312 of 1,500" in client.log.read_text(), client)
            release_tasks()
            assert client.wait(300) == 2
        assert "Traceback" not in client.log.read_text()
        assert "Resuming: 7 of 8" in runs.run(*scan, "--master", url)
        script = sys.executable, "-c", CONNECT_CLIENT_SCRIPT, study_copy.pheno
        assert runs.run(tmp_path / "log", *script, SPARK_REMOTE=url).splitlines()[-1] == "ok"
    assert_same_rows(out, expected)
