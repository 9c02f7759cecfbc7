"""A second Python process, for work that would leave its mark on the user's own."""

import gc
import os
import threading
from collections.abc import Callable
from typing import Any

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from dnm_spark.errors import DnmError


class ChildProcess:
    """Runs functions one at a time. As in a Spark task, its libraries start on one thread."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(
            1, initializer=_begin, initargs=[os.getpid()], env={"OMP_NUM_THREADS": "1"}
        )

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)

    def begin(self, function: Callable[[], object]) -> None:
        """Start a function that only prepares the process, and do not wait for it."""
        self._pool.submit(function)

    def call(self, function: Callable, *arguments: Any) -> Any:
        """Run a function, and return its result or raise its error."""
        try:
            return self._pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise DnmError("The training process was killed, perhaps for lack of memory.") from None


def _begin(parent: int) -> None:
    """Send the output where Spark's would go, and die with the parent."""
    with open(os.environ.get("DNM_SPARK_LOG") or os.devnull, "ab") as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    gc.set_threshold(100_000)  # TensorFlow then loads sooner

    def follow() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
