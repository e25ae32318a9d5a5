"""Maps a function over descriptors, on Spark where that pays. A rerun skips the finished tasks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, Self

from svspark.execution import progress
from svspark.execution.encryption import EncryptionKey
from svspark.execution.output_directory import OutputDirectory
from svspark.execution.partitioning import MAX_TASK_SECONDS, TASKS_PER_CORE
from svspark.execution.scratch import Scratch
from svspark.execution.spark import jobs
from svspark.execution.spark.session import get_parallelism, select_session
from svspark.execution.task_store import TaskStore, deserialize_result, serialize_result
from svspark.io.storage import Location

log = logging.getLogger(__name__)
CHUNK_SECONDS = 3.0  # the unit of estimates: reading and testing one chunk of genotypes
_SAVED_TASKS_PER_PARTITION = 64
_CORE_COUNT = "cores"


@dataclass(frozen=True)
class Stage:
    """One step of a command, as in Stage("scan", "Scanning", "variants", 600)."""

    name: str  # of the directory of its saved results, so it is unique within a run
    verb: str  # with `unit`, as in "Scanning: 10 of 500 variants"
    unit: str
    cpu_seconds: float  # estimated, over all tasks; a stage under CHUNK_SECONDS stays in the driver


class _Task(NamedTuple):
    number: int
    descriptor: Any
    size: float  # in the stage's unit; 0 if its result is saved already


@dataclass(frozen=True)
class _TaskRunner:
    """What every task of a stage shares. It is sent to the workers once."""

    function: Callable[[Any], Any]
    is_valid: Callable[[Any, Any], bool] | None
    store: TaskStore | None
    progress_directory: Location | None

    def _load_or_compute(self, task: _Task) -> bytes:
        if self.store is None:
            return serialize_result(self.function(task.descriptor))
        self.store.fencing_token.check_valid()
        data = self.store.load(str(task.number))
        if data is None or (self.is_valid and not self.is_valid(task.descriptor, deserialize_result(data))):
            data = serialize_result(self.function(task.descriptor))
            self.store.save(str(task.number), data)
        return data

    def run_tasks(self, tasks: Sequence[_Task]) -> Iterator[jobs.Row]:
        """Yield one row for each task, with its serialized result."""
        file = self.progress_directory and self.progress_directory / str(tasks[0].number)
        with progress.track_task(file, sum(task.size for task in tasks)) as tracker:
            completed_size = 0.0
            for task in tasks:
                yield jobs.Row("", task.number, self._load_or_compute(task))
                completed_size += task.size
                tracker.set_completed(completed_size)

    def run_keyed_tasks(self, tasks: Sequence[_Task]) -> Iterator[jobs.Row]:
        """Yield one row for each key of each task's result."""
        for row in self.run_tasks(tasks):
            for key, value in deserialize_result(row.value).items():
                yield jobs.Row(key, row.order, serialize_result(value))


def _reduce_values(reduce: Callable[[str, list[Any]], Any], key: str, values: Sequence[bytes]) -> bytes:
    return serialize_result(reduce(key, [deserialize_result(value) for value in values]))


class Executor:
    """Runs a command's stages. Without a `store`, nothing is kept for a rerun."""

    def __init__(
        self, master: str | None, store: TaskStore | None = None, work_directory: Location | None = None
    ) -> None:
        self.master = master
        self.store = store
        self.work_directory = work_directory
        self.spark_version: str | None = None  # once a stage has used Spark

    @classmethod
    def for_output(cls, master: str | None, output: OutputDirectory) -> Self:
        """Return the executor of a run that has begun in `output`."""
        return cls(
            master, TaskStore(output.task_directory, output.key, output.fencing_token), output.work_directory
        )

    @classmethod
    def for_cache(cls, master: str | None, output: OutputDirectory, key: EncryptionKey) -> Self:
        """Return an executor for stages that precede `output.begin`, and depend only on what `key` does."""
        for directory in output.cache_directory.list_children():
            if directory.name != key.identifier:
                directory.remove()
        return cls(
            master,
            TaskStore(output.cache_directory / key.identifier, key, output.fencing_token),
            output.work_directory,
        )

    def create_scratch(self, name: str) -> Scratch:
        """Return encrypted storage for arrays that pass between stages, and that a rerun finds again."""
        assert self.store is not None
        return Scratch(self.store.directory / f"{name}-arrays", self.store.key)

    def run_pipeline[Result](self, name: str, pipeline: Callable[[Self], Result]) -> Result:
        """Return `pipeline(executor)`, whose stages and scratch arrays get a directory of their own.

        Once the result is saved, that directory is deleted, and a rerun loads the result instead.
        """
        assert self.store is not None
        stages_store = self.store.select_stage(f"{name}-stages")
        store = self.store.select_stage(name)
        data = store.load("0")
        if data is None:
            executor = type(self)(self.master, stages_store, self.work_directory)
            data = serialize_result(pipeline(executor))
            self.spark_version = executor.spark_version or self.spark_version
            store.save("0", data)
        stages_store.directory.remove()
        return deserialize_result(data)

    def _get_session(self, stage: Stage) -> Any:
        chunk_count = int(stage.cpu_seconds / CHUNK_SECONDS)
        session = select_session(self.master, chunk_count) if chunk_count else None
        if session:
            self.spark_version = session.version
        return session

    def get_core_count(self, stage: Stage) -> int:
        """Return the cores to plan `stage` for. A rerun gets the first run's, and so the same descriptors."""
        core_count = get_parallelism(self._get_session(stage))
        if self.store is None:
            return core_count
        store = self.store.select_stage(stage.name)
        if saved := store.load(_CORE_COUNT):
            return int(saved)
        store.directory.remove()  # any results there belong to an unknown plan
        store.save(_CORE_COUNT, b"%d" % core_count)
        return core_count

    def map_tasks[Descriptor, Result](
        self,
        stage: Stage,
        function: Callable[[Descriptor], Result],
        descriptors: Sequence[Descriptor],
        sizes: Sequence[float] | None = None,
        is_valid: Callable[[Descriptor, Result], bool] | None = None,
    ) -> list[Result]:
        """Return `function(descriptor)` for each of `descriptors`, in their order.

        A task may run twice, so whatever it writes must have a fixed name and content, and a rerun must pass
        the same descriptors. `serialize_result` lists the types that a result may hold.

        `sizes` gives each task's progress in `stage.unit` (1 each). `is_valid(descriptor, result)` tells
        whether the files behind a saved result are intact; if not, the task runs again.
        """
        rows = self._run_stage(stage, function, descriptors, sizes, is_valid, None)
        return [deserialize_result(row.value) for row in rows]

    def map_reduce[Descriptor, Value, Reduced](
        self,
        stage: Stage,
        function: Callable[[Descriptor], Mapping[str, Value]],
        reduce: Callable[[str, list[Value]], Reduced],
        descriptors: Sequence[Descriptor],
        sizes: Sequence[float] | None = None,
        is_valid: Callable[[Descriptor, Any], bool] | None = None,
    ) -> dict[str, Reduced]:
        """Run tasks as `map_tasks` does, union their results, and return `reduce(key, values)` for each key.

        `values` are in the order of `descriptors`. `reduce` runs on the workers, and again in a rerun. The
        driver holds all that it returns, so it writes anything large to a file.
        """
        rows = self._run_stage(stage, function, descriptors, sizes, is_valid, partial(_reduce_values, reduce))
        return {row.key: deserialize_result(row.value) for row in rows}

    def _run_stage(
        self,
        stage: Stage,
        function: Callable[[Any], Any],
        descriptors: Sequence[Any],
        sizes: Sequence[float] | None,
        is_valid: Callable[[Any, Any], bool] | None,
        reduce: jobs.Reduce | None,
    ) -> list[jobs.Row]:
        if not len(descriptors):
            return []
        session = self._get_session(stage)
        store = self.store and self.store.select_stage(stage.name)
        saved_names = store.list_names() if store else set()
        tasks_by_is_saved: dict[bool, list[_Task]] = defaultdict(list)
        for number, descriptor in enumerate(descriptors):
            is_saved = str(number) in saved_names
            size = 0 if is_saved else 1 if sizes is None else sizes[number]
            tasks_by_is_saved[is_saved].append(_Task(number, descriptor, size))
        saved, pending = tasks_by_is_saved[True], tasks_by_is_saved[False]
        if saved and is_valid:
            log.info("Resuming: %d of %d parts are already finished", len(saved), len(descriptors))

        # Short tasks share a partition, as long as every core still gets several.
        tasks_per_partition = min(
            len(pending) // (TASKS_PER_CORE * get_parallelism(session)),
            int(MAX_TASK_SECONDS * len(descriptors) / max(stage.cpu_seconds, 1)),
        )
        saved_partitions = list(batched(saved, _SAVED_TASKS_PER_PARTITION, strict=False))
        pending_partitions = list(batched(pending, max(tasks_per_partition, 1), strict=False))

        progress_directory = self.work_directory and self.work_directory / f"{stage.name}-progress"
        runner = _TaskRunner(function, is_valid, store, progress_directory)
        total_size = round(sum(task.size for task in pending))
        config = progress.ProgressConfig(
            stage.verb, total_size, stage.unit, len(pending_partitions), progress_directory
        )
        run_partition = runner.run_keyed_tasks if reduce else runner.run_tasks
        rows = jobs.run_job(session, run_partition, saved_partitions + pending_partitions, config, reduce)
        if store:
            store.fencing_token.check_valid()
        return rows
