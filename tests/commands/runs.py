"""Helpers for command tests: a study, fault injection, subprocesses and result comparisons."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest

from svspark import cli

CHECKOUT = Path(__file__).resolve().parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
PART_COUNT = 8


@dataclass(frozen=True)
class Study:
    store: Path  # of PART_COUNT parts, each one chunk
    pheno: Path

    def build_options(self, out, **overrides):
        """Return the options of a scan. The threshold gives no loci, whose plots would dominate the time."""
        defaults = {"trait": "disease", "covariates": "age,sex", "threshold": 1e-200}
        return {"genotypes": self.store, "pheno": self.pheno, "out": out} | defaults | overrides

    def build_argv(self, out, **overrides):
        """Return the same options as command-line arguments."""
        argv = []
        for name, value in self.build_options(out, **overrides).items():
            argv.append(f"--{name.replace('_', '-')}")
            if value is not True:
                argv.append(str(value))
        return argv

    def scan(self, out, **overrides):
        """Run `svspark scan` in this process, and return its exit status."""
        return cli.main(["scan", *self.build_argv(out, **overrides)])

    def get_part_path(self, index):
        return self.store / "variants" / f"part-{index:06d}.parquet"

    @contextmanager
    def corrupt_part(self, index):
        """Corrupt 8 bytes of the genotypes in part `index` for the duration of the context."""
        intact_bytes = self.get_part_path(index).read_bytes()
        middle = len(intact_bytes) // 2
        flipped = bytes(byte ^ 255 for byte in intact_bytes[middle : middle + 8])
        self.get_part_path(index).write_bytes(intact_bytes[:middle] + flipped + intact_bytes[middle + 8 :])
        try:
            yield
        finally:
            self.get_part_path(index).write_bytes(intact_bytes)

    @contextmanager
    def block_parts(self, *indices):
        """Replace the parts `indices` by FIFOs, which block a task. Yield a function that makes it fail."""
        pipes = [self.get_part_path(index).with_suffix(".pipe") for index in indices]
        for index, pipe in zip(indices, pipes):
            self.get_part_path(index).rename(pipe.with_suffix(".intact"))
            os.mkfifo(pipe)
            os.link(pipe, self.get_part_path(index))

        def release_tasks():
            for pipe in pipes:
                with suppress(OSError):  # no reader has opened it
                    os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
                pipe.unlink()

        try:
            yield release_tasks
        finally:
            for index, pipe in zip(indices, pipes):
                pipe.with_suffix(".intact").rename(self.get_part_path(index))


def read_sumstats(out):
    return pd.read_parquet(Path(str(out)) / "sumstats")


def assert_same_rows(out, expected):
    pd.testing.assert_frame_equal(read_sumstats(out), expected, check_exact=True)


def assert_close(rows, expected):
    """Compare `rows` with `expected` from other block sizes, whose float32 sums round differently."""
    rows, expected = (table[list(expected)].reset_index(drop=True) for table in (rows, expected))
    pd.testing.assert_frame_equal(rows, expected, rtol=1e-4, atol=1e-6, check_dtype=False)


def get_part_file_versions(directory):
    """Return the inode and mtime of each part in `directory`, which change if it is rewritten."""
    return {
        file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in directory.glob("part-*.parquet")
    }


def count_finished_tasks(out):
    """Count the tasks of an unfinished scan that a rerun will skip."""
    return len(list(out.glob("_unfinished*/tasks/scan/[0-9]*")))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, *processes):
    """Poll `condition` until it is true. Fail on timeout, or if one of `processes` exits."""
    deadline = time.monotonic() + 300  # bounds a hang
    while not condition():
        for process in processes:
            assert process.poll() is None, process.log.read_text()[-4000:]
        assert time.monotonic() < deadline
        time.sleep(0.05)


def build_environment(**overrides):
    """Return the environment of a shell with this virtual environment active and no Spark variables."""
    inherited = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return inherited | {"PATH": path} | {name: str(value) for name, value in overrides.items()}


def kill_process_tree(process):
    """Kill `process` and its descendants, as the loss of a machine would."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)] if process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def start_process(log, *argv, cwd=CHECKOUT, **extra_environment):
    """Run `argv` with its output in the file `log`. Yield the process, and kill it on exit."""
    with log.open("w") as file:
        command = list(map(str, argv))
        env = build_environment(**extra_environment)
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, cwd=cwd, env=env)
    process.log = log
    try:
        yield process
    finally:
        kill_process_tree(process)


def run(log, *argv, status=0, **overrides):
    """Run `argv`, assert that it exits with `status`, and return its output."""
    with start_process(log, *argv, **overrides) as process:
        assert process.wait(1200) == status, log.read_text()[-4000:]
    return log.read_text()


def list_exposed_addresses(process):
    """Return the non-loopback addresses on which `process` or its descendants listen."""
    addresses = []
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            addresses += [
                connection.laddr
                for connection in member.net_connections()
                if connection.status == psutil.CONN_LISTEN
            ]
    assert addresses
    return [
        address for address in addresses if not address.ip.removeprefix("::ffff:").startswith(("127.", "::1"))
    ]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def is_blocked_on_pipe(process):
    for child in process.children(recursive=True):
        with suppress(OSError):
            if Path(f"/proc/{child.pid}/wchan").read_text() in ("wait_for_partner", "fifo_open"):
                return True
    return False


@contextmanager
def mount_small_disk(directory, size):
    """Mount a tmpfs of `size` bytes at `directory`. Yield a function that remounts it with new options."""
    directory.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory]).returncode:
        pytest.skip("mounting a small disk needs root")

    def remount(options):
        """A task that outlives its failed job keeps the disk busy for a moment."""
        wait_until(lambda: subprocess.run(["mount", "-o", f"remount,{options}", directory]).returncode == 0)

    try:
        yield remount
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
