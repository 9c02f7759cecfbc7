"""The kernels run in Numba's simulator and compile for a real GPU, each in its own process."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*arguments, simulated):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulated))},
        cwd=HERE.parents[2],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_simulator_agrees_with_the_cpu():
    options = ["-qx", "--noconftest", "-p", "no:cacheprovider", "-p", "tests.som.cuda.simulator"]
    report = python("-m", "pytest", *options, HERE / "test_agreement.py", simulated=True)
    assert re.search(r"\d+ passed", report), report
    assert "skipped" not in report, report


def test_every_kernel_compiles_and_keeps_the_cpus_rounding():
    if not find_spec("numba_cuda"):
        pytest.skip("numba-cuda is not installed; the `cuda` extra has it")
    from cuda import pathfinder

    try:
        for library in "nvvm", "nvrtc", "nvJitLink":
            pathfinder.load_nvidia_dynamic_lib(library)
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip(f"CUDA's {library} library is not installed; the `cuda` extra has it")

    kernels = json.loads(python("-m", "tests.som.cuda.compile_kernels", simulated=False))
    names = Counter(name for name, _ in kernels)
    assert names.keys() == {"_probe", "_clear", "seed", "sort", "walk", "_add", "exact"}
    assert names["walk"] >= 4  # one for each kind of distance
    ptx = dict(kernels)
    # Only a multiplication that names its rounding is safe from being fused with an addition.
    assert set(re.findall(r"\b(?:mul|mad|fma)[.\w]*\.f64", ptx["exact"])) == {"mul.rn.f64"}
    assert not re.search(r"\b(mad|fma)[.\w]*\.f64", ptx["_add"])
    assert re.search(r"\b(atom|red)[.\w]*\.add\.u64", ptx["_add"])
