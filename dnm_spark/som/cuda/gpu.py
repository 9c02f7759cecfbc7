"""Whether a GPU can be used, and how code is compiled for it and launched on it."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numba.cuda
import numpy as np

from dnm_spark.errors import DnmError

#: Untyped, because the signatures of what kernels call are not those that Python sees.
cuda: Any = numba.cuda

_SIMULATED = bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]


@cache
def check_gpu(gpu: int) -> None:
    """Raise unless `gpu` compiles and runs a kernel, which tries the driver and the compiler."""
    if not _SIMULATED and getattr(cuda, "implementation", None) != "NVIDIA":
        raise DnmError("numba-cuda is not installed (pip install '.[cuda]' in a clone)")
    if not 0 <= gpu < len(cuda.gpus):
        raise DnmError(f"there is no GPU {gpu} (counting from 0) among {len(cuda.gpus)} visible")
    select(gpu)
    flag = cuda.device_array(1, np.int32)
    launch(_probe, 1, 1, flag)
    flag.copy_to_host()  # a launch reports its failure only when it is waited for


@cuda.jit
def _probe(flag: Any) -> None:
    flag[0] = 1


def select(gpu: int) -> None:
    """Make `gpu` this thread's. It stays so, because arrays are freed whenever Python likes."""
    current = cuda.gpus.current
    if current is None or current.id != gpu:
        cuda.select_device(gpu)


def free_bytes() -> float:
    return cuda.current_context().get_memory_info().free


def step(function: Callable[..., Any]) -> Any:
    """For steps inside a kernel. Inlined, they know its kind of distance and number of features."""
    # The simulator's wrapper would only slow them down, and is not safe between its threads.
    return function if _SIMULATED else cuda.jit(device=True, forceinline=True)(function)


def launch(kernel: Any, blocks: int, block: int | tuple[int, int], *arguments: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # few rows need few blocks
        configured = kernel[blocks, block]
    configured(*arguments)
