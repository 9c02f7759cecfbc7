"""The choice between the CPU and a GPU. Both give the same answers, bit for bit.

`gpu` counts from 0 among the GPUs that the process can see. The `cuda` package is imported only
when it is asked for, so nothing else needs numba-cuda.
"""

from typing import Literal, Protocol, get_args

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Metric, Search
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import ArraySource, add_rows

Device = Literal["cpu", "cuda", "auto"]


def resolve(device: Device) -> Literal["cpu", "cuda"]:
    """Turn `device` into "cpu" or "cuda". It touches no GPU, so it works on any machine."""
    if device not in get_args(Device):
        raise DnmError(f"device must be one of {', '.join(get_args(Device))}, not {device!r}.")
    # The CUDA code has not run on hardware, so nobody gets it without asking.
    return "cuda" if device == "cuda" else "cpu"


def check_device(device: Device, gpu: int = 0) -> None:
    """Raise a `DnmError` that names the cause if this process cannot use `device`."""
    if resolve(device) == "cpu":
        return
    try:
        from dnm_spark.som.cuda.gpu import check_gpu

        check_gpu(gpu)
    except Exception as error:  # those of the driver, compiler and loader have no common class
        cause = " ".join(str(error).split()).rstrip(".: ")
        raise DnmError(f"Device cuda cannot be used: {cause}. Use device cpu.") from error


def new_search(
    codebook: np.ndarray, metric: Metric, threads: int, device: Device, gpu: int = 0
) -> Search:
    if resolve(device) == "cpu":
        return Search(codebook, metric, threads)
    check_device(device, gpu)
    from dnm_spark.som.cuda.search import CudaSearch

    return CudaSearch(codebook, metric, threads, gpu)


class Adder(Protocol):
    """Per-neuron sums for one codebook, over rows that come in batches."""

    def add(self, rows: Rows) -> None: ...

    def sums(self) -> np.ndarray:
        """The (neurons, `fixed.columns`) int64 table of all the rows so far."""


def new_adder(
    codebook: np.ndarray,
    metric: Metric,
    fixed: FixedPoint,
    threads: int,
    device: Device,
    gpu: int = 0,
) -> Adder:
    if resolve(device) == "cpu":
        return _CpuAdder(Search(codebook, metric, threads), fixed)
    check_device(device, gpu)
    from dnm_spark.som.cuda.search import CudaSearch
    from dnm_spark.som.cuda.sums import CudaAdder

    return CudaAdder(CudaSearch(codebook, metric, threads, gpu), fixed)


def new_source(
    rows: Rows, metric: Metric, threads: int, device: Device, gpu: int = 0
) -> ArraySource:
    """A source for `train` over rows in memory."""
    if resolve(device) == "cpu":
        return ArraySource(rows, metric, threads)
    check_device(device, gpu)
    from dnm_spark.som.cuda.source import CudaSource

    return CudaSource(rows, metric, threads, gpu)


class _CpuAdder:
    def __init__(self, search: Search, fixed: FixedPoint) -> None:
        self._search, self._fixed, self._sums = search, fixed, fixed.empty(search.n_neurons)

    def add(self, rows: Rows) -> None:
        add_rows(self._sums, rows, self._search, self._fixed)

    def sums(self) -> np.ndarray:
        return self._sums
