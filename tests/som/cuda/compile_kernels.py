"""Compiles the kernels for a GPU that need not be there, and prints (name, PTX) pairs as JSON.

The host code runs with arrays that stand in for the GPU's, so each kernel is compiled for the
very arguments that it is launched with, by the compiler and linker that a launch uses.
"""

import json
from types import SimpleNamespace

import numpy as np
from numba import cuda

from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, summarise
from dnm_spark.som.sums import FixedPoint

CAPABILITY = 9, 0
ptx = {}


class Gpus(list):
    current = property(lambda self: self[0])


class OnCard(np.ndarray):
    def copy_to_host(self):
        return np.ones(self.shape, self.dtype)  # as counts: rows of every kind


def compile_instead(kernel, blocks, block, *arguments):
    compiled = kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
    assert compiled.library.get_cubin(CAPABILITY)
    ptx[compiled] = kernel.__name__, compiled.inspect_asm(CAPABILITY)
    if kernel.__name__ in ("exact", "_add"):  # linking optimises again, and their rounding matters
        ptx[compiled] = kernel.__name__, compiled.library.get_lto_ptx(CAPABILITY)


def main():
    # Not at the top, because pytest imports this file also where numba-cuda is absent.
    from dnm_spark.som.cuda import borrowed, gpu, search, sums

    def exact(kind, values, errors, neurons, out):
        out[0] = borrowed.bounds.exact(kind, values, errors, 0, neurons, 0)

    device = SimpleNamespace(compute_capability=CAPABILITY)
    cuda.dispatcher.get_current_device = lambda: device
    cuda.cudadrv.devices.get_context = lambda: SimpleNamespace(device=device)
    cuda.dispatcher._Kernel.bind = lambda _: None  # would load the code onto the GPU
    cuda.gpus = Gpus([SimpleNamespace(id=0)])
    cuda.to_device = lambda array: np.array(array).view(OnCard)
    cuda.device_array = lambda shape, dtype: np.empty(shape, dtype).view(OnCard)
    search.free_bytes = lambda: 1e9
    gpu.launch = search.launch = sums.launch = compile_instead
    gpu.check_gpu(0)

    X = np.random.default_rng(0).normal(size=(20, 12)).astype(np.float32)
    rows = Rows(X)
    fixed = FixedPoint.fitting(summarise(rows, Sampling(0, 1, 1)))
    for metric in "euclidean", "manhattan", "cosine":
        sums.CudaAdder(search.CudaSearch(X.reshape(4, 5, 12), metric, 1, 0), fixed).add(rows)
    compile_instead(cuda.jit(exact), 1, 1, 0, X, X, X, np.empty(1))
    print(json.dumps(list(ptx.values())))


if __name__ == "__main__":
    main()
