"""One Spark job: a DataFrame with a row for each partition's descriptor, mapped by a pandas UDF.

Each worker reads its genotypes and writes its results itself, because sending genotypes through the JVM would
cost more than testing them. Spark unions the rows that the UDF returns, and may reduce them by key.
"""

import gc
import logging
import sys
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from logging.handlers import BufferingHandler
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pyspark import Accumulator
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from svspark.errors import RunError
from svspark.execution.progress import ProgressConfig, show_progress
from svspark.execution.spark import failures
from svspark.execution.spark.session import get_spark_context, use_driver_python
from svspark.io.payload import Payload, pickle_task, unpickle_task
from svspark.version import __version__

log = logging.getLogger("svspark")
_ROW_SCHEMA = "key string, order long, value binary"
_WARNING_ORDER = -1  # marks a row whose key is a worker's warning


class Row(NamedTuple):
    key: str
    order: int  # among the rows of one key
    value: bytes


Reduce = Callable[[str, Sequence[bytes]], bytes]  # (key, its values in order) -> one value


def run_job[Partition](
    session: SparkSession | None,
    function: Callable[[Partition], Iterable[Row]],
    partitions: Sequence[Partition],
    progress: ProgressConfig,
    reduce: Reduce | None = None,
) -> list[Row]:
    """Return the rows that `function` yields for all `partitions`, sorted, or with `reduce` one row a key.

    `progress` counts the last `progress.task_count` partitions. Without a `session`, all run in-process.
    """
    if session is None:
        return _run_in_process(function, partitions, progress, reduce)
    # A payload that many descriptors hold, such as a list of variants, travels once with the UDF.
    payloads: dict[str, Payload] = {}
    descriptors = [zlib.compress(pickle_task(partition, payloads), 1) for partition in partitions]
    pickled_functions = pickle_task((function, reduce), payloads)
    first_counted = len(partitions) - progress.task_count
    driver_version = __version__

    with failures.decode_errors(), _monitor_job(session, len(partitions), progress) as finished_count:

        def map_partitions(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            for batch in batches:
                for index, descriptor in zip(batch["index"], batch["descriptor"]):
                    with _run_as_worker(driver_version, pickled_functions, payloads) as (function, _, rows):
                        rows.extend(function(unpickle_task(zlib.decompress(descriptor), payloads)))
                    yield pd.DataFrame(rows, columns=Row._fields)
                    if finished_count is not None and index >= first_counted:
                        finished_count.add(1)

        def reduce_group(group: pd.DataFrame) -> pd.DataFrame:
            if group["order"].iloc[0] == _WARNING_ORDER:
                return group[:1]
            with _run_as_worker(driver_version, pickled_functions, payloads) as (_, reduce, rows):
                rows.extend(_reduce_rows(reduce, map(Row._make, group.itertuples(index=False))))
            return pd.DataFrame(rows, columns=Row._fields)

        table = pa.table({"index": pa.array(range(len(partitions)), pa.int32()), "descriptor": descriptors})
        frame = session.createDataFrame(table).repartitionById(len(partitions), "index")
        with use_driver_python(session):
            frame = frame.mapInPandas(map_partitions, _ROW_SCHEMA)
            if reduce:
                frame = frame.groupBy("key").applyInPandas(reduce_group, _ROW_SCHEMA)
        rows = [Row(row.key, row.order, bytes(row.value)) for row in frame.collect()]
    for message in dict.fromkeys(row.key for row in rows if row.order == _WARNING_ORDER):
        log.warning("%s", message)
    return sorted(row for row in rows if row.order != _WARNING_ORDER)


def _reduce_rows(reduce: Reduce, rows: Iterable[Row]) -> list[Row]:
    groups = groupby(sorted(rows), attrgetter("key"))
    return [Row(key, 0, reduce(key, [row.value for row in group])) for key, group in groups]


def _run_in_process[Partition](
    function: Callable[[Partition], Iterable[Row]],
    partitions: Sequence[Partition],
    progress: ProgressConfig,
    reduce: Reduce | None,
) -> list[Row]:
    rows: list[Row] = []
    finished_count = progress.task_count - len(partitions)
    with show_progress(progress, lambda: finished_count), threadpool_limits(1):
        for partition in partitions:
            rows.extend(function(partition))
            finished_count += 1
        return _reduce_rows(reduce, rows) if reduce else sorted(rows)


@contextmanager
def _monitor_job(
    session: Any, partition_count: int, progress: ProgressConfig
) -> Iterator[Accumulator[int] | None]:
    """Show the progress of the job inside, and cancel it on an interrupt.

    Yield the accumulator to which each counted partition adds 1, or None under Spark Connect, which has none.
    """
    if context := get_spark_context(session):
        accumulator = context.accumulator(0)
        tag = f"svspark-{uuid.uuid4().hex}"
        context.addJobTag(tag)
        try:
            with show_progress(progress, lambda: accumulator.value):
                yield accumulator
        finally:
            with suppress(Exception):  # the JVM may be gone
                context.cancelJobsWithTag(tag)
                context.removeJobTag(tag)
        return

    finished_count = 0

    def update_count(stages: Any, **_: Any) -> None:
        nonlocal finished_count
        for stage in stages or ():
            if stage.num_tasks == partition_count:
                finished_count = stage.num_completed_tasks - partition_count + progress.task_count

    session.registerProgressHandler(update_count)
    try:
        with show_progress(progress, lambda: finished_count):
            yield None
    finally:
        session.removeProgressHandler(update_count)


@contextmanager
def _run_as_worker(
    driver_version: str, pickled_functions: bytes, payloads: dict[str, Payload]
) -> Iterator[tuple[Any, Any, list[Row]]]:
    """Yield the job's map and reduce functions, and a list for the worker's rows.

    Its warnings are appended to that list, since nobody reads a worker's own log.
    """
    with failures.encode_errors():
        if driver_version != __version__:
            raise RunError(
                f"The executors have svspark {__version__}, and the driver {driver_version}. "
                "Install one version everywhere, or run `make package` again."
            )
        function, reduce = unpickle_task(pickled_functions, payloads)
        _freeze_modules()  # after the imports, and before any of the task's data
        warnings = BufferingHandler(sys.maxsize)
        log.handlers[:] = [warnings]
        rows: list[Row] = []
        with threadpool_limits(1):  # Spark gives each task one core
            yield function, reduce, rows
        rows.extend(Row(record.getMessage(), _WARNING_ORDER, b"") for record in warnings.buffer)
    sys.path_importer_cache.clear()  # or pyspark has each importer reread its archive before the next task


@cache
def _freeze_modules() -> None:
    """pyspark collects garbage after every task, and need not search the libraries for it each time."""
    gc.freeze()
