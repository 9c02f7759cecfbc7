"""`tests/portable` again, on the sessions that need a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("mode", ["local-cluster", "connect"])
def test_the_portable_suite(mode):
    command = [sys.executable, "-m", "pytest", "-q", "--spark", mode, "tests/portable"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
