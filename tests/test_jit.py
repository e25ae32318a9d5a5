"""The kernels' disk cache, tested in subprocesses on a package of two modules."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL_SOURCE = """
from svspark.jit import kernel
from toy.constants import FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""
CALL_SOURCE = "from toy.kernels import scaled; print(scaled(10), sum(scaled.stats.cache_hits.values()))"


@pytest.fixture
def toy_package(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "constants.py").write_text("FACTOR = 2\n")
    (package / "kernels.py").write_text(KERNEL_SOURCE)
    return package


def run_kernel(toy_package, setup_code="", **extra_environment):
    """Run `setup_code` and the kernel in a new process. Return its result and its cache hit count."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", f"{setup_code}\n{CALL_SOURCE}"]
    output = subprocess.check_output(
        command, cwd=toy_package.parent, env=environment | extra_environment, text=True
    )
    return tuple(map(int, output.split()))


def test_a_change_to_an_imported_module_invalidates_the_cache(toy_package):
    assert [run_kernel(toy_package), run_kernel(toy_package)] == [(20, 0), (20, 1)]
    (toy_package / "constants.py").write_text("FACTOR = 3\n")
    assert run_kernel(toy_package) == (30, 0)
    assert len(list(toy_package.glob("__pycache__/*.nb*"))) == 1


def test_entries_for_another_cpu_and_truncated_entries_are_not_loaded(toy_package):
    run_kernel(toy_package)
    [native_entry] = toy_package.glob("__pycache__/*.nbc")
    assert run_kernel(toy_package, NUMBA_CPU_NAME="generic") == (20, 0)
    [generic_entry] = set(toy_package.glob("__pycache__/*.nbc")) - {native_entry}
    generic_entry.write_bytes(native_entry.read_bytes())
    assert run_kernel(toy_package, NUMBA_CPU_NAME="generic") == (20, 0)
    native_entry.write_bytes(native_entry.read_bytes()[:100])
    assert run_kernel(toy_package) == (20, 0)


def test_an_unwritable_cache_is_ignored(toy_package):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_kernel(toy_package, limit_file_size) == (20, 0)
    assert not list(toy_package.glob("__pycache__/*"))
