"""One rank's work from start to end: load TensorFlow, shuffle the rows, and train."""

import ctypes
import gc
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from dnm_spark.autoencoder.network import Trained
from dnm_spark.autoencoder.ranks import EpochReport, joined
from dnm_spark.autoencoder.shard import Extras, Shard
from dnm_spark.settings import Settings


def load_libraries() -> None:
    """Import what `train_rank` will need on one thread, which takes some seconds."""
    with joined(threads=1):
        for name in "training", "neighbours":
            import_module(f"dnm_spark.autoencoder.{name}")


def train_rank(
    blocks: Iterable[np.ndarray],
    expected_rows: int,
    used: Sequence[bool],
    settings: Settings,
    threads: int,
    on_epoch: Callable[[EpochReport], None] = lambda _: None,
    state: dict[str, np.ndarray] | None = None,
    gpus: Sequence[int] = (),
    extras: Extras = Extras(),
) -> Trained:
    """Train on `blocks`, together with whatever other ranks there are."""
    with (
        tempfile.TemporaryDirectory(prefix="dnm-shard-") as folder,
        joined(threads, gpus) as ranks,
    ):
        from dnm_spark.autoencoder.training import Training  # loads TensorFlow

        random = np.random.default_rng([settings.seed, ranks.rank])
        shard = Shard(blocks, sum(used) + extras.width + 1, expected_rows, Path(folder), random)
        with threadpool_limits(threads):
            trained = Training(shard, used, settings, ranks, extras).run(on_epoch, state)
    # The process goes on to hold a map, and glibc would keep what the compiler has freed.
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return trained
