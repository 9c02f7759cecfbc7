"""`tests/portable` again, on the sessions that need a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("mode", "which"), [("local-cluster", "executors or deep_run"), ("connect", "")]
)
def test_the_portable_suite(mode, which):
    command = [sys.executable, "-m", "pytest", "-q", "--spark", mode, "tests/portable", "-k", which]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
