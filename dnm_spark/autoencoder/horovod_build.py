"""Build Horovod against the TensorFlow of the running environment.

Horovod 0.28.1 ships as source only and predates today's TensorFlow, GCC and CMake. Its build
lets us name the CMake program, so this module is that program too: it mends the unpacked source
tree and hands over to the real CMake.
"""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dnm_spark.errors import DnmError

HOROVOD = "horovod==0.28.1"
INSTALL_COMMAND = "dnm install-horovod"
RUN_REQUIREMENTS = ("cloudpickle", "packaging", "psutil", "pyyaml")
BUILD_REQUIREMENTS = ("cmake", "setuptools<85")


def horovod_installed() -> bool:
    """Whether Horovod is present, without the cost of importing it."""
    return importlib.util.find_spec("horovod") is not None


def install_horovod() -> None:
    """Compile Horovod (Gloo, no MPI) and install it beside this package."""
    if sys.platform != "linux":
        raise DnmError(f"Horovod builds only on Linux, not on {sys.platform}; use --workers 1.")
    missing = [tool for tool in ("c++", "make") if shutil.which(tool) is None]
    if missing:
        raise DnmError(
            f"Building Horovod needs {' and '.join(missing)} on the PATH "
            "(Debian and Ubuntu: apt-get install build-essential)."
        )
    with tempfile.TemporaryDirectory() as tools:
        _pip_install(*RUN_REQUIREMENTS)
        # Build tools go to a scratch folder, so the user's own versions stay as they are.
        _pip_install("--target", tools, *BUILD_REQUIREMENTS)
        wrapper = Path(tools, "cmake-for-horovod")
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {__name__} "$@"\n')
        wrapper.chmod(0o755)
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [tools, os.environ.get("PYTHONPATH")])),
            "HOROVOD_CMAKE": str(wrapper),
            "HOROVOD_WITH_TENSORFLOW": "1",
            "MAKEFLAGS": f"-j{min(os.cpu_count() or 1, 8)}",
        } | {f"HOROVOD_WITHOUT_{part}": "1" for part in ("PYTORCH", "MXNET", "MPI", "NVTX")}
        # A cached wheel could have been linked against another TensorFlow.
        fresh = ("--no-cache-dir", "--force-reinstall")
        _pip_install("--no-build-isolation", "--no-deps", *fresh, HOROVOD, variables=variables)


def _pip_install(*arguments: str, variables: dict[str, str] | None = None) -> None:
    with tempfile.NamedTemporaryFile("w", prefix="horovod-", suffix=".log", delete=False) as log:
        status = subprocess.call(
            [sys.executable, "-m", "pip", "install", *arguments],
            env=os.environ | (variables or {}),
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    if status:
        raise DnmError(f"Installing {arguments[-1]} failed; pip's output is in {log.name}.")
    os.unlink(log.name)


def _cmake(arguments: list[str]) -> int:
    source = Path(arguments[0])
    if (source / "horovod").is_dir():
        # On CPU this file only includes headers, which TensorFlow has since moved.
        (source / "horovod/tensorflow/xla_mpi_ops.cc").write_text("")
        # GCC 14 refuses the assignment to a const member.
        header = source / "third_party/flatbuffers/include/flatbuffers/stl_emulation.h"
        header.write_text(header.read_text().replace("const size_type count_", "size_type count_"))
        # A process set forgets the interface, and listens wherever the host's name leads.
        context = source / "horovod/common/gloo/gloo_context.cc"
        before, mark, after = context.read_text().partition("::InitializeForProcessSet(")
        after = after.replace("= gloo_iface_;", "= global_context.gloo_iface_;")
        context.write_text(before + mark + after)
        arguments = [
            *arguments,
            "--fresh",
            "-DCMAKE_POLICY_VERSION_MINIMUM=3.5",
            "-DCMAKE_CXX_FLAGS=-include cstdint -include stdexcept",
            "-DCMAKE_SHARED_LINKER_FLAGS=-Wl,--as-needed",
        ]
    return subprocess.call([sys.executable, "-m", "cmake", *arguments])


if __name__ == "__main__":
    sys.exit(_cmake(sys.argv[1:]))
