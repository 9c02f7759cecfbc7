"""Loading TensorFlow into a task, and the sums that ranks exchange through Horovod."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from dnm_spark.autoencoder.horovod_build import INSTALL_COMMAND, horovod_installed
from dnm_spark.errors import DnmError
from dnm_spark.progress.quiet import output_to


class EpochReport(NamedTuple):
    """What rank 0 reports when an epoch has ended."""

    number: int
    limit: int
    loss: float  # on the validation rows
    is_last: bool
    state: Callable[[], dict[str, np.ndarray]]  # from which training can go on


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

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Every rank's `values`, one after another along the first axis."""
        return values if self.horovod is None else self.horovod.allgather(values).numpy()

    @contextmanager
    def on_request(self, action: Callable[[], Any]) -> Iterator[Callable[[], Any]]:
        """Give rank 0 a function that makes all ranks run `action`, which needs them all.

        The other ranks wait at the end of the block until rank 0 has left it.
        """

        def requested() -> Any:
            self.sum(np.ones(1))
            return action()

        yield requested
        while self.sum(np.zeros(1))[0]:
            action()


@contextmanager
def joined(threads: int, gpus: Sequence[int] = ()) -> Iterator[Ranks]:
    """Load TensorFlow and join the ranks that the `HOROVOD_*` variables describe.

    TensorFlow sees only the GPUs in `gpus`, or every rank of a host would crowd onto the first.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.update(TF_NUM_INTRAOP_THREADS=str(threads), TF_NUM_INTEROP_THREADS="1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the map needs the GPU next
    os.environ.setdefault("HOROVOD_CYCLE_TIME", "0.2")
    # Horovod's background thread otherwise keeps preempting the step that it is waiting for.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with open(os.devnull, "wb") as nowhere, output_to(nowhere):
        import tensorflow

        tensorflow.get_logger().setLevel("ERROR")  # it takes each new model for a wasteful retrace
        present = tensorflow.config.list_physical_devices("GPU")
        with suppress(RuntimeError):  # a reused process keeps the devices that it began with
            own = [gpu for number, gpu in enumerate(present) if number in gpus]
            tensorflow.config.set_visible_devices(own, "GPU")
        if horovod_installed():
            try:
                import horovod.tensorflow as horovod
            except (ImportError, OSError, tensorflow.errors.NotFoundError) as error:
                raise DnmError(
                    f"Horovod does not fit this TensorFlow; run `{INSTALL_COMMAND}` again. {error}"
                ) from None
    if not horovod_installed():
        yield Ranks()
        return
    horovod.init()
    try:
        yield Ranks(horovod)
    finally:
        horovod.shutdown()  # lets a reused Python worker start again
