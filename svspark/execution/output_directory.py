"""An output directory: locked by one run, never overwritten unasked, and resumable until it is complete."""

import errno
import json
import posixpath
import re
import signal
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from svspark.errors import InputError, RunError, SparkStartError
from svspark.execution.encryption import EncryptionKey
from svspark.execution.fingerprint import RunFingerprint
from svspark.execution.locking import acquire_lock
from svspark.io.storage import Location, describe_os_error

_WORK_DIRECTORY = "_work"  # exists only while a run is live
_RUN_PREFIX = "svspark-"
# Files of the resume directory.
_STATE_FILE = "state.json"
_BAD_INPUT_FLAG = "ended-in-bad-input"
_IN_PLACE_FLAG = "writes-in-place"
_SWAP_JOURNAL = "replacing.json"
_PART_PATTERN = re.compile(r"(.*/)?(part-\d{6}|samples)\.parquet")


class EmptySelectionError(InputError):
    """A run found nothing to do, so what it has written is not worth keeping for a rerun."""


def write_json(file: Location, document: Any) -> None:
    """Write `document` to `file` as indented JSON. NaN is an error."""
    file.write_bytes(json.dumps(document, indent=2, allow_nan=False).encode() + b"\n")


@dataclass(frozen=True)
class FencingToken:
    """A file that exists while its run is live. Tasks can outlive their driver, so they check it."""

    file: Location

    def check_valid(self) -> None:
        """Raise RunError if the run has ended, or if this machine does not see its directory."""
        if not self.file.exists():
            raise RunError(
                f"{self.file} is missing. Either another run took the directory over, or not every machine "
                "sees it: on a cluster, --out must be on shared storage."
            )

    def iter_checked[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, checking the token before the first and after the last."""
        self.check_valid()
        yield from items
        self.check_valid()


@dataclass(frozen=True)
class OutputLayout:
    """What a command writes. Paths are relative to its output directory."""

    files: tuple[str, ...]  # the first marks completion
    directories: tuple[str, ...]  # of which every file is read as a part of the output
    list_owned_files: Callable[[Location], Iterable[str]]  # those in a directory that svspark wrote
    incomplete_marker: str | None = None  # a file that makes readers fail while parts are missing


class OutputDirectory:
    """The directory that --out names, and the directories that one run uses inside it.

    The run writes its output to `destination`. That is `root`, or a staging directory if `root` holds an
    earlier output, which then stays readable until the new one is complete.
    """

    def __init__(self, root: Location, layout: OutputLayout) -> None:
        self.root = root
        self.destination = root
        self._layout = layout
        self.work_directory = root / _WORK_DIRECTORY / f"{_RUN_PREFIX}{uuid.uuid4().hex}"  # always removed
        self.fencing_token = FencingToken(self.work_directory / "token")
        self.resume_directory = (
            root / f"_unfinished-{layout.files[0].partition('.')[0]}"
        )  # removed on success
        self.task_directory = self.resume_directory / "tasks"
        self.checkpoint_directory = self.resume_directory / "checkpoints"
        self._staging_directory = self.resume_directory / "new"
        self.cache_directory = root / "_unfinished-cache"  # for the results of tasks that precede `begin_run`
        self.key = EncryptionKey.generate()  # `begin_run` derives the one that a rerun gets too
        self._may_overwrite = False
        self._has_begun = False

    @contextmanager
    def open_transaction(self, inputs: Iterable[Location], overwrite: bool) -> Iterator[None]:
        """Lock the directory, and commit the output if the block ends without an error.

        Raise InputError if the run would replace one of `inputs`, a file that svspark did not write, or an
        earlier output without `overwrite`.
        """
        output_paths = [self.root / name for name in (*self._layout.files, *self._layout.directories)]
        for file in inputs:
            if any(map(file.is_within, output_paths)):
                raise InputError(f"--out {self.root} would replace the input {file}. Name another directory.")
        self._may_overwrite = overwrite
        with _interrupt_on_signals(), self._hold_lock():
            self._finish_swap()
            owned_files = self._list_owned_files()
            if owned_files and not self._is_unfinished_in_place():
                if not overwrite:
                    raise InputError(
                        f"{self.root} already holds {owned_files[0]}. "
                        "Name another --out, or give --overwrite."
                    )
                self.destination = self._staging_directory
            had_task_results = self._has_task_results()
            try:
                yield
            except (InputError, RunError) as error:
                self._handle_failure(error, had_task_results)
                raise
            self._commit_output()

    def _handle_failure(self, error: InputError | RunError, had_task_results: bool) -> None:
        """Keep what is worth resuming, and remove the rest. `had_task_results` is of the run's start."""
        has_results = had_task_results if isinstance(error, SparkStartError) else self._has_task_results()
        has_parts = self._has_begun and self._has_parts() and not isinstance(error, EmptySelectionError)
        if isinstance(error, RunError) and (has_parts or has_results):
            raise RunError(f"{error} Once that is fixed, the same command resumes.") from error
        if has_parts:
            (self.resume_directory / _BAD_INPUT_FLAG).write_bytes(b"")
        elif self._has_begun:
            self._discard_unfinished_run()
        if not self.resume_directory.exists():
            self.cache_directory.remove()

    def _is_unfinished_in_place(self) -> bool:
        return (self.resume_directory / _IN_PLACE_FLAG).exists()

    def _list_owned_files(self) -> list[str]:
        """Return the files that svspark wrote here. Raise InputError if another is in the way."""
        owned = set(self._layout.list_owned_files(self.root))
        present = [name for name in self._layout.files if (self.root / name).exists()]
        for name in self._layout.directories:
            directory = self.root / name
            if directory.is_dir():
                present += [f"{name}/{file}" for file in directory.list_files_recursively()]
            elif directory.exists():
                present.append(name)
        if self._is_unfinished_in_place():  # no manifest lists its parts yet
            owned.update(filter(_PART_PATTERN.fullmatch, present))
        if foreign := set(present) - owned:
            raise InputError(
                f"{self.root} holds {min(foreign)}, which svspark did not write and will not replace. "
                "Move it, or name another --out."
            )
        return present + [name for name in sorted(owned - set(present)) if (self.root / name).exists()]

    def _commit_output(self) -> None:
        self.fencing_token.check_valid()
        self.cache_directory.remove()
        if self.destination != self.root:
            completion_marker = self._layout.files[0]
            new_files = sorted(
                self.destination.list_files_recursively(), key=lambda name: name == completion_marker
            )
            old_files = self._list_owned_files()
            for name in new_files:
                if name not in old_files and (self.root / name).exists():
                    raise InputError(f"{self.root / name} is in the way. Move it, and run the command again.")
            write_json(self.resume_directory / _SWAP_JOURNAL, {"old": old_files, "new": new_files})
            self._finish_swap()
        self._remove_resume_directory()
        for directory in (self.root, *(self.root / name for name in self._layout.directories)):
            directory.remove_temporary_files()

    def _finish_swap(self) -> None:
        """Replace the old output by the staged one, if a journal says so. This may be repeated."""
        journal_file = self.resume_directory / _SWAP_JOURNAL
        if not journal_file.exists():
            return
        journal = json.loads(journal_file.read_bytes())
        staged = set(self._staging_directory.list_files_recursively())
        moved = set(journal["new"]) - staged
        marker = self._layout.incomplete_marker
        if marker:
            (self.root / marker).write_bytes(b"")
        self._remove_files(name for name in journal["old"] if name not in moved)
        for name in journal["new"]:
            if name in staged:
                (self._staging_directory / name).move_to(self.root / name)
        if marker:
            (self.root / marker).remove()
        self._remove_resume_directory()

    def _remove_resume_directory(self) -> None:
        """Remove the state first, so that no rerun resumes from a partly deleted directory."""
        (self.resume_directory / _STATE_FILE).remove()
        self.resume_directory.remove()

    def _remove_files(self, names: Iterable[str]) -> None:
        """Remove the files `names`, and the directories that this leaves empty."""
        directories: set[str] = set()
        for name in names:
            (self.root / name).remove()
            directories.update(map(str, PurePosixPath(name).parents[:-1]))
        for name in sorted(directories, reverse=True):
            (self.root / name).remove_temporary_files()
            _remove_if_empty(self.root / name)

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        """Hold the lock and a fresh work directory, after removing those of dead runs."""
        with ExitStack() as stack:
            try:
                if not self.root.exists():
                    stack.callback(_remove_if_empty, self.root)
                elif not self.root.is_dir():
                    raise InputError(f"--out {self.root} is a file. Name a directory.")
                stack.enter_context(acquire_lock(self.root))
                for stale_directory in self.work_directory.parent.list_children():
                    if stale_directory.name.startswith(_RUN_PREFIX):
                        stale_directory.remove()
                stack.callback(_remove_if_empty, self.work_directory.parent)
                stack.callback(self.work_directory.remove)
                self.fencing_token.file.write_bytes(b"")
            except (OSError, RunError) as error:
                reason = error.__cause__ or error
                is_disk_full = getattr(reason, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
                raise (RunError if is_disk_full else InputError)(
                    f"--out {self.root} cannot be written: {describe_os_error(reason)}. "
                    "Name another directory."
                ) from error
            yield

    def begin_run(self, fingerprint: RunFingerprint) -> None:
        """Resume the unfinished run here if it has this `fingerprint`, and otherwise start a new one."""
        state_file = self.resume_directory / _STATE_FILE
        if not (state_file.exists() and self._is_same_run(fingerprint)):
            self.fencing_token.check_valid()
            self._discard_unfinished_run()
            write_json(state_file, fingerprint.compute_digests())
            if self.destination == self.root:
                (self.resume_directory / _IN_PLACE_FLAG).write_bytes(b"")
        (self.resume_directory / _BAD_INPUT_FLAG).remove()
        self.key = fingerprint.derive_key()
        self._has_begun = True

    def _is_same_run(self, fingerprint: RunFingerprint) -> bool:
        """Compare with the unfinished run. Raise InputError if a new run would lose its parts unasked."""
        state_file = self.resume_directory / _STATE_FILE
        try:
            saved = json.loads(state_file.read_bytes())
            current = fingerprint.compute_digests()
            changes = {part: _list_changed_keys(saved[part], current[part]) for part in current}
        except ValueError, KeyError, TypeError:
            changes = {"analysis": [str(state_file)]}
        names = [name for part_names in changes.values() for name in part_names]
        if not names:
            return True
        # After bad input, other genotypes are the fix. Another analysis may be a mistake, and lose good work.
        is_input_fixed = (self.resume_directory / _BAD_INPUT_FLAG).exists() and not changes["analysis"]
        if not (self._may_overwrite or is_input_fixed) and self._has_parts():
            raise InputError(
                f"{self.root} holds an unfinished run, and this one differs from it in "
                f"{', '.join(names[:3])}{' and more' if names[3:] else ''}. Finish that run with its own "
                "inputs and options, or give --overwrite to start again."
            )
        return False

    def _has_parts(self) -> bool:
        files = (
            file
            for name in self._layout.directories
            for file in (self.destination / name).list_files_recursively()
        )
        return self.checkpoint_directory.exists() or any(file.endswith(".parquet") for file in files)

    def _has_task_results(self) -> bool:
        files = (
            *self.cache_directory.list_files_recursively(),
            *self.task_directory.list_files_recursively(),
        )
        return any(posixpath.basename(file).isdigit() for file in files)

    def _discard_unfinished_run(self) -> None:
        """Remove what an unfinished run has written, and nothing else."""
        self._has_begun = False
        if self._is_unfinished_in_place():
            self._remove_files(reversed(self._list_owned_files()))  # the file that lists the others goes last
        self.resume_directory.remove()


def _list_changed_keys(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [name for name in after | before if before.get(name) != after.get(name)]


def _remove_if_empty(directory: Location) -> None:
    with suppress(OSError):
        if directory.is_dir() and not directory.list_children():
            directory.remove()


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into KeyboardInterrupt, so that the run cleans up as after Ctrl-C."""
    with ExitStack() as stack:
        is_main_thread = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if is_main_thread and signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
