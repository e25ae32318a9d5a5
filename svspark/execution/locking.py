"""One run at a time in an output directory. The lock of a dead run expires."""

import errno
import fcntl
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from svspark.errors import InputError, RunError
from svspark.io.storage import Location

log = logging.getLogger(__name__)
_LOCK_FILE = "_svspark.lock"
_LEASE_PREFIX = "_svspark.lease-"
_ENOTSUPP = 524  # the kernel's lease_file code, which NFS and Cray's file systems let out
RENEWAL_SECONDS = 2.0
_MAX_MISSED_RENEWALS = 8  # after which a lease has expired


def _create_in_use_error(directory: Location) -> InputError:
    return InputError(f"Another run is writing to {directory}. Wait for it, or name another --out.")


def acquire_lock(directory: Location) -> AbstractContextManager[object]:
    """Lock `directory` now, or raise InputError. The returned context releases the lock."""
    stack = ExitStack()
    try:
        stack.enter_context(_hold_file_lock(directory) if directory.is_local else _hold_lease(directory))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _ENOTSUPP):
            raise
        (directory / _LOCK_FILE).remove()  # cluster file systems are often mounted without locks
        stack.enter_context(_hold_lease(directory))
    return stack


@contextmanager
def _hold_file_lock(directory: Location) -> Iterator[None]:
    """Hold an flock, which the kernel releases when its process dies."""
    path = directory / _LOCK_FILE
    os.makedirs(directory.uri, exist_ok=True)
    with open(path.uri, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _create_in_use_error(directory) from None
        if not os.fstat(file.fileno()).st_nlink:  # its holder removed it between our opening and locking
            raise _create_in_use_error(directory)
        try:
            yield
        finally:
            path.remove()


@contextmanager
def _hold_lease(directory: Location) -> Iterator[None]:
    """Keep rewriting a lease file, and only then check the other runs' leases. No clocks are compared."""
    lease_file = directory / f"{_LEASE_PREFIX}{uuid.uuid4().hex}"
    ended = threading.Event()

    def renew_lease() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with suppress(OSError, RunError):
                lease_file.write_bytes(uuid.uuid4().bytes)

    lease_file.write_bytes(b"")
    renewer = threading.Thread(target=renew_lease, daemon=True)
    renewer.start()
    try:
        leases = [file for file in directory.list_children() if file.name.startswith(_LEASE_PREFIX)]
        _wait_for_lease_expiry(directory, [lease for lease in leases if lease != lease_file])
        yield
    finally:
        ended.set()
        renewer.join()
        lease_file.remove()


def _wait_for_lease_expiry(directory: Location, leases: list[Location]) -> None:
    """Remove `leases` once they have expired. Raise InputError if one of them is renewed."""

    def read_leases() -> set[bytes]:
        contents = set()
        for lease in leases:
            with suppress(FileNotFoundError):
                contents.add(lease.name.encode() + lease.read_bytes())
        return contents

    if initial_contents := read_leases():
        log.info("Checking that the run that last wrote to %s has ended", directory)
        for _ in range(_MAX_MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if read_leases() - initial_contents:
                raise _create_in_use_error(directory)
    for lease in leases:
        lease.remove()
