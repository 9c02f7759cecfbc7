"""Loading TensorFlow into a task, and the sums that ranks exchange through Horovod."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from dnm_spark.horovod_build import horovod_installed
from dnm_spark.quiet import output_to


class Ranks:
    """All the ranks of one training run; just this one where `horovod` is None."""

    def __init__(self, horovod: Any = None) -> None:
        self.horovod = horovod
        self.rank: int = horovod.rank() if horovod else 0
        self.size: int = horovod.size() if horovod else 1

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum of every rank's `values`, the same on each to the last bit."""
        if self.horovod is None:
            return values
        return self.horovod.allreduce(values, op=self.horovod.Sum).numpy()


@contextmanager
def joined(threads: int) -> Iterator[Ranks]:
    """Load TensorFlow and join the ranks that the `HOROVOD_*` variables describe."""
    os.environ.update(
        KERAS_BACKEND="tensorflow",
        TF_NUM_INTRAOP_THREADS=str(threads),
        TF_NUM_INTEROP_THREADS="1",
    )
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HOROVOD_CYCLE_TIME", "0.2")
    # Horovod's background thread otherwise keeps preempting the step that it is waiting for.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with open(os.devnull, "wb") as nowhere, output_to(nowhere):
        import tensorflow  # noqa: F401

        if horovod_installed():
            import horovod.tensorflow as horovod
    if not horovod_installed():
        yield Ranks()
        return
    horovod.init()
    try:
        yield Ranks(horovod)
    finally:
        horovod.shutdown()  # lets a reused Python worker start again
