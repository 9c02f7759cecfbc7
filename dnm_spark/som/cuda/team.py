"""A team is the sixteen threads, half a warp, that serve one row.

Each thread holds one lane of what `dnm_spark.som.lanes` keeps in a vector, so a team reads a
tile's sixteen children in one 64-byte access. Blocks are (16, teams). A team's threads take every
branch around `smallest` and `wait` together; teams never wait for one another.
"""

import math

import numpy as np
from numba.cuda import libdevice

from dnm_spark.som.cuda.gpu import cuda, step
from dnm_spark.som.lanes import WIDTH


@step
def lane() -> int:
    return cuda.threadIdx.x


@step
def slot() -> int:
    """The team's number within its block."""
    return cuda.threadIdx.y


@step
def number() -> int:
    """The team's number within the launch."""
    return cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y


@step
def _members() -> int:
    return 0xFFFF << (slot() & 1) * WIDTH


@step
def wait() -> None:
    """Make what each thread wrote to shared memory visible to the rest of its team."""
    cuda.syncwarp(np.uint32(_members()))


@step
def smallest(value: np.int32) -> np.int32:
    """The least of the team's sixteen values, in every thread."""
    members = _members()
    value = min(value, cuda.shfl_xor_sync(members, value, 8))
    value = min(value, cuda.shfl_xor_sync(members, value, 4))
    value = min(value, cuda.shfl_xor_sync(members, value, 2))
    return min(value, cuda.shfl_xor_sync(members, value, 1))


# One thread's share of the operations of the same names in `lanes`. Unsigned indices spare
# Numba's test for negative ones.


@step
def load(data: np.ndarray, at: int) -> np.float32:
    return data[np.uint64(at + lane())]


@step
def spread(data: np.ndarray, at: int) -> np.float32:
    return data.flat[np.uint64(at)]


@step
def splat(value: float) -> np.float32:
    return np.float32(value)


@step
def larger(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b


@step
def root(a: np.float32) -> np.float32:
    return np.float32(math.sqrt(a))


@step
def squared_gap(a: np.ndarray, b: np.ndarray, n: int) -> float:
    """In every thread, and in the CPU's order."""
    total = 0.0
    for first in range(WIDTH):
        part = 0.0
        for j in range(first, n, WIDTH):
            gap = np.float64(a[j]) - np.float64(b[j])
            part += libdevice.dmul_rn(gap, gap)
        total += part
    return total
