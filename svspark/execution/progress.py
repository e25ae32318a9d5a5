"""A progress bar on a terminal, and a periodic log line anywhere else.

Spark reports only finished tasks. So a running task rewrites a file whose length encodes its progress, and
one directory listing gives the driver the progress of all of them.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from tqdm import tqdm

from svspark.errors import RunError
from svspark.io.storage import Location

log = logging.getLogger(__name__)
LOG_SECONDS = 10.0
REPORT_SECONDS = 2.0  # between a task's writes of its progress file
_BAR_SECONDS = 0.5
_FULL_FILE_BYTES = 1000


@dataclass(frozen=True)
class ProgressConfig:
    """What a job's tasks add up to, as in ProgressConfig("Scanning", 1000, "variants", 8)."""

    verb: str
    total: int
    unit: str
    task_count: int
    directory: Location | None = None  # of the running tasks' progress files

    def read_running_progress(self) -> float:
        """Return the summed progress of the running tasks, in whole tasks."""
        with suppress(OSError):  # a file may be removed while it is listed
            return self.directory.get_total_file_size() / _FULL_FILE_BYTES if self.directory else 0
        return 0


@dataclass
class TaskTracker:
    """The progress of one running task, out of `total` units."""

    file: Location | None
    total: float
    reported_at: float
    completed: float = 0

    def set_completed(self, completed: float) -> None:
        self.completed = completed
        if self.file and self.total and time.monotonic() - self.reported_at >= REPORT_SECONDS:
            self.reported_at = time.monotonic()
            with suppress(RunError):  # the task itself reports a failing disk
                self.file.write_bytes(bytes(int(_FULL_FILE_BYTES * min(completed / self.total, 1))))


_tracker: ContextVar[TaskTracker | None] = ContextVar("tracker", default=None)


@contextmanager
def track_task(file: Location | None, total: float) -> Iterator[TaskTracker]:
    """Make `advance` report to `file` while the task runs."""
    tracker = TaskTracker(file, total, time.monotonic())
    with _tracker.set(tracker):
        try:
            yield tracker
        finally:
            with suppress(OSError):  # a speculative attempt of the same task shares the file
                if file:
                    file.remove()


def advance(size: float) -> None:
    """Count `size` units as completed by the running task."""
    if tracker := _tracker.get():
        tracker.set_completed(tracker.completed + size)


def _draw_bar(config: ProgressConfig, get_fraction: Callable[[], float], ended: threading.Event) -> None:
    with tqdm(
        desc=config.verb,
        total=config.total,
        unit=f" {config.unit}",
        unit_scale=config.total >= 1000,
        smoothing=0,  # tasks end in bursts, so only the mean rate predicts the end
        leave=False,
    ) as bar:
        while not ended.wait(_BAR_SECONDS):
            bar.n = round(get_fraction() * config.total)
            bar.refresh()


def _log_lines(config: ProgressConfig, get_fraction: Callable[[], float], ended: threading.Event) -> None:
    start = time.monotonic()
    while not ended.wait(LOG_SECONDS):
        completed = round(get_fraction() * config.total)
        elapsed = time.monotonic() - start
        line = f"{config.verb}: {completed:,} of {config.total:,} {config.unit}"
        line += f" after {tqdm.format_interval(elapsed)}"
        if completed:
            remaining = tqdm.format_interval(elapsed * (config.total - completed) / completed)
            line += f", {completed / elapsed:,.1f} a second, {remaining} left"
        log.info("%s", line)


@contextmanager
def show_progress(config: ProgressConfig, get_finished_count: Callable[[], int]) -> Iterator[None]:
    """Display progress from a background thread until the block ends."""
    ended = threading.Event()
    highest = 0.0

    def get_fraction() -> float:
        nonlocal highest  # a task removes its file before it is counted as finished
        fraction = (get_finished_count() + config.read_running_progress()) / max(config.task_count, 1)
        highest = min(max(highest, fraction), 1)
        return highest

    display = _draw_bar if sys.stderr.isatty() else _log_lines
    thread = threading.Thread(target=display, args=(config, get_fraction, ended), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
