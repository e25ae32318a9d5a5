"""Partitioning, saved results, failures and progress of `Executor`."""

import io
import logging
import os
import pickle
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark import cloudpickle

from svspark import RunError
from svspark.execution import progress
from svspark.execution.encryption import DecryptionError, EncryptionKey
from svspark.execution.executor import Executor, Stage
from svspark.execution.output_directory import FencingToken
from svspark.execution.partitioning import partition_items
from svspark.execution.progress import ProgressConfig
from svspark.execution.spark import jobs
from svspark.execution.task_store import TaskStore, deserialize_result, serialize_result
from svspark.io.storage import Location
from tests.commands.runs import wait_until

ON_SPARK = Stage("scan", "Scanning", "variants", 100)
IN_DRIVER = replace(ON_SPARK, cpu_seconds=0)


class PickledByValue:
    """A local function that is pickled with its code, since workers cannot import the tests."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __reduce__(self):
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


@pytest.fixture
def executor(tmp_path):
    directory = Location.from_path(tmp_path)
    (directory / "token").write_bytes(b"")
    store = TaskStore(directory / "tasks", EncryptionKey.generate(), FencingToken(directory / "token"))
    return Executor(None, store, directory / "work")


@pytest.fixture
def create_gate(tmp_path, monkeypatch):
    """Return a file that blocks its reader until a progress line has a given text, and a list for it."""

    def create(text):
        gate = tmp_path / "gate"
        os.mkfifo(gate)
        lines = []

        def open_gate(_, line):
            if text in line and not lines:
                lines.append(line)
                gate.write_text("opened")

        monkeypatch.setattr(progress, "LOG_SECONDS", 0.05)
        monkeypatch.setattr(progress.log, "info", open_gate)
        return gate, lines

    return create


@pytest.mark.parametrize(("chunk_count", "core_count"), [(1, 1), (5, 2), (100, 2), (1000, 3), (40_000, 500)])
def test_partitions_hold_every_chunk_once_and_are_short(chunk_count, core_count):
    partitions = partition_items(range(chunk_count), core_count)
    assert [chunk for partition in partitions for chunk in partition] == list(range(chunk_count))
    assert len(partitions) >= min(chunk_count, 4 * core_count)
    assert all(1 <= len(partition) <= 16 for partition in partitions)


def test_progress_follows_the_tasks_and_results_keep_their_order(spark, executor, create_gate):
    gate, lines = create_gate("3,000 of 4,000 variants")
    function = PickledByValue(lambda exponent: 2**exponent if exponent else gate.read_text())
    assert executor.map_tasks(ON_SPARK, function, range(4), [1000] * 4) == ["opened", 2, 4, 8]
    assert "a second" in lines[0]
    assert lines[0].endswith("left")


def test_progress_moves_inside_one_task(spark, executor, create_gate):
    gate, lines = create_gate("250 of 1,000 variants")

    def advance_and_wait(_):
        time.sleep(progress.REPORT_SECONDS)
        progress.advance(250)
        return gate.read_text()

    assert executor.map_tasks(ON_SPARK, PickledByValue(advance_and_wait), [0], [1000]) == ["opened"]
    assert lines[0].endswith("left")


@pytest.mark.parametrize("stage", [ON_SPARK, IN_DRIVER], ids=["on Spark", "in the driver"])
def test_values_are_reduced_by_key_in_the_order_of_their_tasks(spark, executor, stage):
    function = PickledByValue(lambda number: {"all": number} | ({"odd": -number} if number % 2 else {}))
    reduce = PickledByValue(lambda key, values: (key, values))
    expected = {"all": ("all", list(range(20))), "odd": ("odd", list(range(-1, -20, -2)))}
    assert executor.map_reduce(stage, function, reduce, range(20)) == expected
    assert executor.map_reduce(stage, partial(divmod, 1), reduce, [0] * 20) == expected  # from saved results


def test_a_rerun_repeats_only_damaged_and_invalid_results(executor, tmp_path):
    calls = []

    def record_call(name):
        calls.append(name)
        return f"secret {name}"

    executor.map_tasks(IN_DRIVER, record_call, "abcd")
    files = sorted((tmp_path / "tasks/scan").iterdir())
    assert len(files) == 4 and not any(b"secret" in file.read_bytes() for file in files)
    files[1].write_bytes(files[1].read_bytes()[:-3])
    calls.clear()
    results = executor.map_tasks(IN_DRIVER, record_call, "abcd", is_valid=lambda name, _: name != "d")
    assert results == [f"secret {name}" for name in "abcd"] and calls == ["b", "d"]


def test_a_task_is_sent_its_own_descriptor_and_not_the_others(spark, monkeypatch):
    frame_class = type(spark.range(1))
    map_in_pandas, udf_sizes = frame_class.mapInPandas, []

    def measure_udf(frame, udf, schema):
        udf_sizes.append(len(cloudpickle.dumps(udf)))
        return map_in_pandas(frame, udf, schema)

    monkeypatch.setattr(frame_class, "mapInPandas", measure_udf)
    for count in 1, 200:
        descriptors = [os.urandom(1000) for _ in range(count)]
        assert Executor(None).map_tasks(replace(ON_SPARK, cpu_seconds=10), len, descriptors) == [1000] * count
    assert udf_sizes[1] < udf_sizes[0] + 100


def test_results_keep_their_types_and_cannot_run_code():
    table = pa.table({"id": ["a", None]})
    frame = pd.DataFrame({"p": [0.1, np.nan]}, index=[7, 3])
    copy = deserialize_result(serialize_result([ON_SPARK, {(1, 2)}, np.eye(2), np.float32(3), table, frame]))
    assert copy[:2] == [ON_SPARK, {(1, 2)}] and (copy[2] == np.eye(2)).all() and copy[3] == 3
    assert copy[4].equals(table) and copy[5].equals(frame)
    for value in os.getcwd, partition_items, Executor(None):
        with pytest.raises(pickle.UnpicklingError):
            deserialize_result(pickle.dumps(value))


def test_decryption_needs_the_same_key_and_intact_data():
    key = EncryptionKey.derive(b"inputs")
    data = key.encrypt(b"trait")
    assert EncryptionKey.derive(b"inputs").decrypt(data, "file") == b"trait" and data != key.encrypt(b"trait")
    for other_key, other_data in (EncryptionKey.derive(b"others"), data), (key, data[:-1]), (key, b""):
        with pytest.raises(DecryptionError, match="file is damaged"):
            other_key.decrypt(other_data, "file")


@pytest.mark.deployment
def test_more_than_two_gibibytes_can_be_encrypted():
    key, size = EncryptionKey.generate(), (1 << 31) + 1
    assert key.decrypt(key.encrypt(bytes(size)), "file").count(0) == size


def test_workers_warnings_reach_the_driver_once(spark, caplog):
    log_count = partial(logging.getLogger("svspark.anywhere").warning, "%d are odd")
    Executor(None).map_tasks(ON_SPARK, log_count, [3, 3, 5])
    assert [(record.levelname, record.message) for record in caplog.records if record.name == "svspark"] == [
        ("WARNING", "3 are odd"),
        ("WARNING", "5 are odd"),
    ]


def test_a_terminal_gets_a_bar_with_rate_and_time_left(monkeypatch, caplog):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    config = ProgressConfig("Scanning", 4000, "variants", 4)
    with caplog.at_level(logging.INFO), progress.show_progress(config, lambda: 1):
        wait_until(lambda: "25%" in terminal.getvalue())
    assert "1.00k/4.00k [00:" in terminal.getvalue()
    assert " variants/s" in terminal.getvalue()
    assert not caplog.records


def test_a_dead_worker_is_explained_and_a_bug_keeps_its_trace(spark):
    with pytest.raises(RunError, match="Python worker exited unexpectedly"):
        Executor(None).map_tasks(ON_SPARK, os._exit, [9])
    with pytest.raises(Exception, match="ZeroDivisionError"):
        Executor(None).map_tasks(ON_SPARK, partial(divmod, 1), [0])


def test_executors_of_another_version_are_refused(spark, monkeypatch):
    monkeypatch.setattr(jobs, "__version__", "0.0.0")
    with pytest.raises(RunError, match=r"and the driver 0\.0\.0"):
        Executor(None).map_tasks(ON_SPARK, int, [0])


def test_a_python_without_svspark_is_explained(spark, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "/no/such/python")
    with pytest.raises(RunError, match="Set PYSPARK_PYTHON"):
        Executor(None).map_tasks(ON_SPARK, int, [0])
