"""How kernels are compiled and spread over threads.

Kernels release the GIL and run on plain Python threads. Numba's own thread pools are unsafe
either after a fork or under concurrent callers, and Spark workers and notebooks do both.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

#: For functions that Python calls; their machine code is cached on disk.
kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy")

#: For steps inside a kernel. They cannot allocate, which spares reference counting in hot loops.
step: Any = numba.njit(  # type: ignore[call-overload]
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)


def read_only(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous read-only view. Numba compiles anew for each layout and for writability."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def all_cores() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS` where that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def in_parallel(
    work: Callable[[int, int], object], count: int, threads: int, grain: int = 1
) -> None:
    """Call `work(start, stop)` on ranges that cover `range(count)`, none shorter than `grain`."""
    parts = min(threads, count // max(grain, 1))
    if parts <= 1:
        work(0, count)
        return
    edges = [count * part // parts for part in range(parts + 1)]
    todo = iter(range(parts))

    def drain() -> None:
        for part in todo:
            work(edges[part], edges[part + 1])

    helpers = [_pool(threads, os.getpid()).submit(drain) for _ in range(parts - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():  # one that never started may be queued behind our own caller
            helper.result()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="dnm")
