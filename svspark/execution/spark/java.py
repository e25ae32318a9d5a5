"""The JVM of a session that svspark starts: quick to start, and quiet unless it fails."""

import logging
import os
import re
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from svspark.errors import InputError, SparkStartError

log = logging.getLogger(__name__)
_MISSING_JAVA_MESSAGE = "Spark needs Java 17 or later. Install it, as by `apt install default-jre-headless`."
_NO_RESOURCES = "has not accepted any resources"  # the one failure that never becomes an exception
_ROUTINE_LINE = re.compile(r"^$|^\t|incubator|default log|logging level|NativeCodeLoader")  # or a stack frame
_LOG_LEVELS = {
    "": "ERROR",
    "org.apache.spark.scheduler.TaskSchedulerImpl": "WARN",  # no resources, or a lost executor
    # A task's failure reaches the driver as an exception, and is reported there.
    "org.apache.spark.executor.Executor": "OFF",
    "org.apache.spark.scheduler.TaskSetManager": "OFF",
}
_log_tail: deque[str] = deque(maxlen=12)


def is_running() -> bool:
    """Tell whether spark-submit, the caller or an earlier run has started a JVM."""
    return "PYSPARK_GATEWAY_PORT" in os.environ or SparkContext._gateway is not None


def is_alive() -> bool:
    """Return False only if a JVM was started and no longer answers."""
    try:
        return SparkContext._jvm is None or bool(SparkContext._jvm.System.currentTimeMillis())
    except Py4JError, OSError:
        return False


def get_log_tail() -> str:
    """Return the end of the JVM's output, to follow a message about its failure."""
    return "".join(f"\n  {line}" for line in list(_log_tail))


def _forward_output(lines: Iterable[bytes]) -> None:
    for line in (raw.decode(errors="replace").rstrip() for raw in lines):
        log.log(logging.WARNING if _NO_RESOURCES in line else logging.DEBUG, "%s", line)
        if not _ROUTINE_LINE.search(line):
            _log_tail.append(line[:300])


def has_user_settings() -> bool:
    """Tell whether the user has configured Spark, by spark-defaults.conf or the environment."""
    directory = os.environ.get("SPARK_CONF_DIR") or Path(_find_spark_home(), "conf")
    return Path(directory, "spark-defaults.conf").exists() or bool(
        {"PYSPARK_SUBMIT_ARGS", "MASTER"} & os.environ.keys()
    )


def launch_jvm(cluster: str | None) -> None:
    """Start the JVM unless it runs. `cluster` is a master that is not local. SparkConf() is then usable."""
    if is_running():
        SparkContext._ensure_initialized()
        return
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(_MISSING_JAVA_MESSAGE)
    conf = SparkConf().set("spark.ui.showConsoleProgress", "false")  # nobody sees this JVM's console
    if cluster:
        conf.setMaster(cluster)
    elif not has_user_settings():
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        # This JVM only schedules tasks, so its optimising compiler would only take cores from them.
        conf.set("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1")
    read_end, write_end = os.pipe()
    listener = threading.Thread(target=_forward_output, args=(os.fdopen(read_end, "rb"),), daemon=True)
    listener.start()
    try:
        with os.fdopen(write_end, "wb") as pipe:
            gateway = launch_gateway(conf, {"stdout": pipe, "stderr": subprocess.STDOUT})
    except RuntimeError:
        listener.join(5)
        raise SparkStartError(
            f"Spark did not start. It needs Java 17 or later, and said:{get_log_tail()}"
        ) from None
    SparkContext._ensure_initialized(gateway=gateway)


def set_log_levels() -> None:
    """Reduce Spark's logging to errors, unless the user has configured it."""
    jvm = SparkContext._jvm
    conf = SparkConf()
    assert jvm is not None and conf._jconf is not None
    conf._jconf.log()  # Spark loads its logging profile on first use, over any levels set before
    log4j = jvm.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource().getLocation()
    if "log4j2-defaults" in (source or "") and not conf.contains("spark.log.level"):
        for name, level in _LOG_LEVELS.items():
            log4j.core.config.Configurator.setLevel(name, log4j.Level.toLevel(level))
