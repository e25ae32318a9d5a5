"""spark-submit on a real standalone master and two one-core workers, all on loopback."""

import subprocess
import sys
import tarfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.commands import runs
from tests.commands.runs import CHECKOUT, PART_COUNT, SPARK_HOME, assert_same_rows, get_part_file_versions

# The workers' Python is this environment's base interpreter, which has no svspark.
BARE_PATH = f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"


@dataclass
class Cluster:
    directory: Path
    port: int
    stack: ExitStack

    def start_daemon(self, host, daemon, *argv):
        log = self.directory / f"{daemon.partition('.')[0]}-{host}.log"
        argv = (
            f"org.apache.spark.deploy.{daemon}",
            "--host",
            host,
            "--webui-port",
            runs.find_free_port(),
            *argv,
        )
        environment = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false", "SPARK_LOCAL_IP": host}
        environment |= {"SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1", "PATH": BARE_PATH}
        environment |= {"SPARK_HOME": SPARK_HOME, "SPARK_LOCAL_DIRS": self.directory, "PYTHONPATH": ""}
        process = runs.start_process(
            log, SPARK_HOME / "bin/spark-class", *argv, cwd=self.directory, **environment
        )
        return self.stack.enter_context(process)

    def add_worker(self, host):
        resources = "--cores", 1, "--memory", "1g", "--work-dir", self.directory / host
        return self.start_daemon(host, "worker.Worker", *resources, f"spark://127.0.0.1:{self.port}")

    def submit_scan(self, archive, flags, **settings):
        """Submit a scan with conf/standalone.conf and the Spark `settings`. Return the driver process."""
        settings = {name.replace("_", "."): value for name, value in settings.items()}
        settings |= {"pyspark.driver.python": sys.executable, "driver.host": "127.0.0.1"}
        settings |= {f"{jvm}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for jvm in ("driver", "executor")}
        argv = [SPARK_HOME / "bin/spark-submit", "--properties-file", "conf/standalone.conf"]
        argv += ["--master", f"spark://127.0.0.1:{self.port}", "--archives", f"{archive}#environment"]
        argv += [
            argument for name, value in settings.items() for argument in ("--conf", f"spark.{name}={value}")
        ]
        log = self.directory / f"driver-{runs.find_free_port()}.log"
        process = runs.start_process(log, *argv, "jobs/scan.py", *flags, SPARK_LOCAL_IP="127.0.0.1")
        return self.stack.enter_context(process)


@pytest.fixture
def cluster(tmp_path):
    """Two hosts, since Spark speculates only on another host."""
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, runs.find_free_port(), stack)
        master = cluster.start_daemon("127.0.0.1", "master.Master", "--port", cluster.port)
        runs.wait_until(lambda: runs.is_listening(cluster.port), master)
        cluster.workers = [cluster.add_worker(host) for host in ("127.0.0.1", "127.0.0.2")]
        yield cluster


@pytest.fixture
def stub_archive(tmp_path):
    """An archive with the layout of the packaged environment, which runs this Python."""
    (tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="{CHECKOUT}:$PYTHONPATH" exec {sys.executable} "$@"\n'
    )
    (tmp_path / "python").chmod(0o755)
    with tarfile.open(tmp_path / "stub.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "python", "bin/python")
    return tmp_path / "stub.tar.gz"


@pytest.fixture
def package():
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    assert subprocess.run([python, "-c", "import svspark"], env={"PATH": BARE_PATH}, cwd="/").returncode == 1
    return CHECKOUT / "dist/svspark-environment.tar.gz"  # from `make package`


def assert_succeeds(driver):
    assert driver.wait(600) == 0, driver.log.read_text()[-4000:]


@pytest.mark.parametrize("archive", ["stub_archive", pytest.param("package", marks=pytest.mark.deployment)])
def test_a_scan_recovers_from_a_killed_driver_and_a_killed_worker(
    archive, request, cluster, study_copy, expected, tmp_path
):
    out = tmp_path / "out"
    archive = request.getfixturevalue(archive)
    with study_copy.block_parts(3, 4):
        driver = cluster.submit_scan(archive, study_copy.build_argv(out), speculation="false")
        runs.wait_until(lambda: all(map(runs.is_blocked_on_pipe, cluster.workers)), driver)
        assert not any(map(runs.list_exposed_addresses, [driver, *cluster.workers]))
        runs.kill_process_tree(driver)
    original_versions = get_part_file_versions(out / "sumstats")

    with study_copy.block_parts(6, 7) as release_tasks:
        driver = cluster.submit_scan(archive, study_copy.build_argv(out), speculation="false")
        runs.wait_until(lambda: runs.count_finished_tasks(out) == 6, driver)
        runs.wait_until(lambda: all(map(runs.is_blocked_on_pipe, cluster.workers)), driver)
    runs.kill_process_tree(cluster.workers[1])
    release_tasks()  # the surviving worker's task fails, and is also retried
    assert_succeeds(driver)

    assert "Resuming: 3 of 8 parts" in driver.log.read_text()
    assert "Lost executor" in driver.log.read_text()
    assert " INFO " not in driver.log.read_text()
    assert get_part_file_versions(out / "sumstats").items() > original_versions.items()
    assert not [file for file in out.rglob("*") if file.name[0] in "._"]
    assert_same_rows(out, expected)


@pytest.mark.deployment
def test_speculation_replaces_a_hung_task(package, cluster, study_copy, expected, tmp_path):
    out = tmp_path / "out"
    with study_copy.block_parts(PART_COUNT - 1):
        driver = cluster.submit_scan(package, study_copy.build_argv(out), speculation_minTaskRuntime="20s")
        runs.wait_until(lambda: len(get_part_file_versions(out / "sumstats")) == PART_COUNT - 1, driver)
        runs.wait_until(lambda: any(map(runs.is_blocked_on_pipe, cluster.workers)), driver)
    assert_succeeds(driver)
    assert_same_rows(out, expected)


@pytest.mark.deployment
def test_failures_on_the_cluster_are_explained_and_resumed(package, cluster, study_copy, expected, tmp_path):
    def assert_scan_fails(status, message, **settings):
        driver = cluster.submit_scan(package, study_copy.build_argv(out), **settings)
        assert driver.wait(600) == status
        assert message in driver.log.read_text()
        assert "Traceback" not in driver.log.read_text()

    out = tmp_path / "out"
    with runs.mount_small_disk(out, 250_000) as remount:
        assert_scan_fails(1, "The executors' Python cannot run svspark", pyspark_python="python3")
        assert_scan_fails(1, "No space left on device")
        remount("size=100m")
        with study_copy.corrupt_part(PART_COUNT - 1):
            assert_scan_fails(2, f"{study_copy.get_part_path(PART_COUNT - 1)} cannot be read")
        assert_succeeds(cluster.submit_scan(package, study_copy.build_argv(out)))
        assert_same_rows(out, expected)
