"""Failures with a known cause, from a worker to the user, without Spark's stack traces."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from svspark.errors import InputError, RunError
from svspark.execution.spark import java

_PY4J_LOGGERS = logging.root, logging.getLogger("py4j.clientserver"), logging.getLogger("py4j.java_gateway")
_ENCODED_ERROR = re.compile(r"<svspark (input|run) ([0-9a-f]*)>")
_WRONG_PYTHON = re.compile(
    r"(No module named '(svspark|pandas|pyarrow|numpy|numba|scipy|cryptography|threadpoolctl|tqdm)"
    r"|Cannot run program|Python in worker has different version|(Pandas|PyArrow) >= \S+ must be installed).*"
)
_LOST_TASK = re.compile(
    r"(Python worker exited unexpectedly|ExecutorLostFailure|Master removed our application"
    r"|SparkContext (was|has been) shut ?down|stopped SparkContext|java.lang.OutOfMemoryError"
    r"|No space left on device).*"
)


@contextmanager
def encode_errors() -> Iterator[None]:
    """On a worker, encode a known error in an exception's text, which is all that reaches the driver."""
    try:
        yield
    except (InputError, RunError, OSError, MemoryError) as error:
        kind = "input" if isinstance(error, InputError) else "run"
        text = f"A worker ran out of memory: {error}." if isinstance(error, MemoryError) else str(error)
        raise RuntimeError(f"{text} <svspark {kind} {text.encode(errors='replace').hex()}>") from None


def _is_not_from_py4j(record: logging.LogRecord) -> bool:
    """Filter out py4j, which logs a traceback for each interrupt or lost connection that it also raises."""
    return "py4j" not in record.pathname


@contextmanager
def decode_errors() -> Iterator[None]:
    """On the driver, raise InputError or RunError for a known cause. Any other keeps its stack traces."""
    for logger in _PY4J_LOGGERS:
        logger.addFilter(_is_not_from_py4j)
    # Without a root handler, py4j's call of logging.exception would install one, which repeats every line.
    placeholder_handler = logging.NullHandler()
    logging.root.addHandler(placeholder_handler)
    try:
        yield
    except Exception as error:
        if not java.is_alive():
            raise RunError(f"Spark's driver has ended.{java.get_log_tail()}") from None
        text = str(error)
        if match := _ENCODED_ERROR.search(text):
            error_class = InputError if match[1] == "input" else RunError
            raise error_class(bytes.fromhex(match[2]).decode()) from None
        if match := _WRONG_PYTHON.search(text):
            raise RunError(
                f"The executors' Python cannot run svspark: {match[0].rstrip('.')}. Set PYSPARK_PYTHON, "
                "before Spark starts, to a Python that has svspark on every machine, or ship one with "
                "`make package`."
            ) from None
        if match := _LOST_TASK.search(text):
            raise RunError(f"Spark lost a task for good: {match[0][:300].rstrip('.')}.") from None
        raise
    finally:
        logging.root.removeHandler(placeholder_handler)
        for logger in _PY4J_LOGGERS:
            logger.removeFilter(_is_not_from_py4j)
