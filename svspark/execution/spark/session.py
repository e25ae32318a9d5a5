"""The SparkSession: the caller's or the submitter's as it is, else a local one on loopback."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from svspark.errors import InputError, SparkStartError
from svspark.execution.spark import java

_LOOPBACK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_MAX_IN_PROCESS_CHUNKS = 4  # that one process tests before Spark would have started
_MIN_CLUSTER_CORES = 16  # executors may join after the tasks are planned
_is_spark_disabled = ContextVar("is_spark_disabled", default=False)
_start_lock = threading.Lock()
_start_failures: dict[
    str | None, Exception
] = {}  # of a start in the background, by master, for get_session()


def _get_active_session() -> SparkSession | None:
    """Return this thread's session, or else the process's."""
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def _is_local(master: str | None) -> bool:
    return (master or "").startswith("local")


def _is_connect_requested(master: str | None) -> bool:
    return (master or "").startswith("sc://") or "SPARK_REMOTE" in os.environ


@contextmanager
def run_in_process() -> Iterator[None]:
    """Keep every stage inside the block in this process, where tests and profilers can observe it."""
    with _is_spark_disabled.set(True):
        yield


def _can_run_in_process(master: str | None, chunk_count: int) -> bool:
    """Tell whether nothing asks for Spark, and a job of `chunk_count` chunks is too small to need it."""
    if _is_spark_disabled.get():
        return True
    is_requested = master or _is_connect_requested(master) or java.has_user_settings()
    return chunk_count <= _MAX_IN_PROCESS_CHUNKS and not (
        is_requested or java.is_running() or _get_active_session()
    )


def start_in_background(master: str | None, chunk_count: int) -> None:
    """Start the session while the driver prepares input that has proved readable."""

    def try_start() -> None:
        with _start_lock:
            try:
                _start_session(master)
            except Exception as error:
                _start_failures[master] = error

    _start_failures.clear()
    is_started = SparkContext._active_spark_context or _is_connect_requested(master) or _start_lock.locked()
    if not (is_started or _get_active_session() or _can_run_in_process(master, chunk_count)):
        threading.Thread(target=try_start).start()


def start_if_submitted(master: str | None) -> None:
    """Start the session before any planning: YARN's cluster mode waits only 100 seconds for it."""
    if java.is_running():
        start_in_background(master, 0)


def select_session(master: str | None, chunk_count: int) -> SparkSession | None:
    """Return the session for a job of `chunk_count` chunks, or None if it is to run in this process."""
    return None if _can_run_in_process(master, chunk_count) else get_session(master)


def get_session(master: str | None) -> SparkSession:
    """Return the active session, or else start one on `master`."""
    with _start_lock:
        if master in _start_failures:
            raise _start_failures.pop(master)
        return _get_active_session() or (
            _open_connect_session(master) if _is_connect_requested(master) else _start_session(master)
        )


def _open_connect_session(url: str | None) -> SparkSession:
    builder = SparkSession.builder
    try:
        return (builder.remote(url) if url and url.startswith("sc://") else builder).getOrCreate()
    except ImportError as error:
        raise InputError("Spark Connect needs more packages: pip install 'pyspark[connect]'") from error


def _launch_jvm(master: str | None) -> None:
    if master and not re.fullmatch(
        r"local(\[(\*|[1-9]\d*)(, *\d+)?\])?|local-cluster.*|yarn|\w+://.+", master
    ):
        raise InputError(
            f"--master {master} is not a Spark master. Give one such as local[4] or spark://HOST:7077."
        )
    java.launch_jvm(None if _is_local(master) else master)


def _start_session(master: str | None) -> SparkSession:
    builder = SparkSession.builder
    if SparkContext._active_spark_context:
        return builder.getOrCreate()
    _launch_jvm(master)
    java.set_log_levels()
    user_conf = SparkConf()
    effective_master = master or user_conf.get("spark.master") or "local[*]"
    defaults = _LOOPBACK_SETTINGS if _is_local(effective_master) else {}
    builder = builder.master(effective_master).config(
        map={k: v for k, v in defaults.items() if not user_conf.contains(k)}
    )
    if user_conf.get("spark.app.name") == "pyspark-shell":
        builder = builder.appName("svspark")
    try:
        session = builder.getOrCreate()
    except Py4JJavaError as error:
        reason = error.java_exception.getMessage()
        raise SparkStartError(f"Spark did not start: {reason}{java.get_log_tail()}") from None
    if "PYSPARK_PYTHON" not in os.environ:
        session.sparkContext.pythonExec = user_conf.get("spark.pyspark.python") or sys.executable
    return session


def get_spark_context(session: SparkSession) -> SparkContext | None:
    """Return the session's context, or None under Spark Connect, whose sessions are of another class."""
    return session.sparkContext if isinstance(session, SparkSession) else None


def get_parallelism(session: SparkSession | None) -> int:
    """Return how many cores to plan for."""
    if session is None:
        return 1
    if not (context := get_spark_context(session)):
        core_count = session.range(1 << 16).selectExpr("spark_partition_id()").distinct().count()
        return max(core_count, _MIN_CLUSTER_CORES)
    return max(context.defaultParallelism, 1 if _is_local(context.master) else _MIN_CLUSTER_CORES)


@contextmanager
def use_driver_python(session: SparkSession) -> Iterator[None]:
    """Make UDFs of a local session run in this interpreter, since the PATH's may lack svspark."""
    context = get_spark_context(session)
    if not context or not _is_local(context.master) or context.pythonExec != "python3":
        yield
        return
    context.pythonExec = sys.executable
    try:
        yield
    finally:
        context.pythonExec = "python3"
