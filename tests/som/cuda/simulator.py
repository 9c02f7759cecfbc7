"""A pytest plugin that adds to Numba's CUDA simulator what the kernels need and it lacks.

Every CUDA thread is a Python thread that runs the kernels' own source. Shuffles pass values between
those threads, and fail if a mask names the wrong ones or a thread does not take part.
"""

import sys
import threading
from collections import defaultdict
from queue import SimpleQueue

import numpy as np
from numba import cuda
from numba.cuda import libdevice
from numba.cuda.simulator import kernel, kernelapi

PATIENCE = 30  # seconds, after which a thread that is waited for counts as having gone elsewhere
_lock = threading.Lock()


def _thread():
    return threading.current_thread()


def _in_block(name, make):
    """State that the threads of one block share."""
    state = vars(_thread()._manager)
    with _lock:
        return state[name] if name in state else state.setdefault(name, make())


def _check(mask, me):
    assert mask == 0xFFFF << (me % 32 & 16), f"thread {me} gave the mask {mask:x}"


def shfl_xor_sync(mask, value, lanes):
    me, mail = _thread().thread_id, _in_block("mail", lambda: defaultdict(SimpleQueue))
    _check(mask, me)
    assert mask >> ((me ^ lanes) % 32) & 1
    with _lock:
        sent, received = mail[me, me ^ lanes], mail[me ^ lanes, me]
    sent.put(value)
    return received.get(timeout=PATIENCE)


def syncwarp(mask):
    me = _thread().thread_id
    _check(mask, me)
    _in_block(f"barrier {me // 16}", lambda: threading.Barrier(16)).wait(PATIENCE)


def shared_array(_, shape, dtype):
    # The simulator's own can give two threads different arrays, and keeps them between blocks.
    return _in_block(f"shared {sys._getframe(1).f_lineno}", lambda: np.full(shape, 1e9, dtype))


def device_array(shape, dtype):
    """A GPU's fresh memory holds anything, where the host's often holds zeros."""
    return cuda.to_device(np.full(shape, 12345, dtype))


class _OfThread:
    def __init__(self, get):
        self._get = get

    def __getattr__(self, axis):
        return getattr(self._get(), axis)


def _is_alive(thread):
    thread.join(0.02)  # the simulator polls without rest, which starves the threads it waits for
    return threading.Thread.is_alive(thread)


def _run(thread, run=kernel.BlockThread.run):
    with np.errstate(all="ignore"):  # a GPU overflows and divides by zero in silence
        run(thread)


def pytest_configure():
    # Steps are plain functions here, so they see the module `cuda` itself.
    cuda.threadIdx = _OfThread(lambda: _thread().threadIdx)
    cuda.blockIdx = _OfThread(lambda: _thread().blockIdx)
    cuda.blockDim = _OfThread(lambda: kernelapi.Dim3(*_thread()._manager._block_dim))
    cuda.shfl_xor_sync, cuda.syncwarp, cuda.device_array = shfl_xor_sync, syncwarp, device_array
    kernelapi.FakeCUDAShared.array = shared_array
    kernel.BlockThread.is_alive, kernel.BlockThread.run = _is_alive, _run
    libdevice.dmul_rn, libdevice.rint = np.multiply, np.rint
    libdevice.llrint = lambda x: np.int64(np.rint(x))
