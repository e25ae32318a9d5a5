"""In CI a skipped test fails, and tests that need the public data are deselected by their marker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TEST_SOURCE = """
import pytest

def test_runs(): pass
def test_skips(): pytest.skip("no tool")
def test_reads_data(public_data): pass
"""


@pytest.mark.parametrize(
    ("ci", "arguments", "expected_summary"),
    [
        ("", [], "1 passed, 3 skipped"),
        ("true", ["--continue-on-collection-errors"], "1 failed, 1 passed, 2 errors"),
        ("true", ["test_some.py", "-m", "not public_data", "-k", "not skips"], "1 passed, 2 deselected"),
    ],
)
def test_a_skip_fails_in_ci(ci, arguments, expected_summary, tmp_path):
    directory = tmp_path / "checkout/tests"
    directory.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), directory)
    (directory / "pytest.ini").write_text("[pytest]\nmarkers = public_data\n")
    (directory / "test_some.py").write_text(TEST_SOURCE)
    (directory / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_library')\n")
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    environment = os.environ | {"CI": ci}
    output = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True).stdout
    assert output.splitlines()[-1].startswith(f"{expected_summary} in "), output
