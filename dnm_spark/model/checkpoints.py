"""What an unfinished run leaves behind, so that the same command can go on from there."""

import hashlib
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dnm_spark.model.trained import Model
from dnm_spark.storage import paths

Arrays = dict[str, np.ndarray]

_SHARE_OF_TIME = 0.05


class Checkpoints:
    """The finished stages and the last epoch of an unfinished run.

    `identity` is all that the results depend on, or None where that cannot be known. Checkpoints
    and `results` that were left under another identity are removed.
    """

    def __init__(self, folder: Path, results: Path, identity: Sequence[Any] | None) -> None:
        digest = hashlib.sha256(repr([version("dnm-spark"), identity]).encode()).hexdigest()
        self._folder = folder / digest
        left = paths.files_in(folder)
        ours = identity is not None and all(name.startswith(digest) for name in left)
        #: Whether another input or other settings had left some.
        self.discarded = bool(left) and not ours
        if not (left and ours):
            paths.remove(folder)
            paths.remove(results)
            paths.make_folder(results)

    def finished(self, stages: Sequence[str]) -> tuple[int, Model | None]:
        """How many of `stages` are done, and the model after them."""
        done = [s for s in stages if (self._folder / s / "model.json").exists()]
        return len(done), Model.load(self._folder / done[-1]) if done else None

    def finish(self, stage: str, model: Model) -> None:
        """Save the model after a stage, in place of that stage's last epoch."""
        model.save(self._folder / stage)
        (self._folder / f"{stage}.npz").unlink(missing_ok=True)

    def epoch(self, stage: str) -> "EpochCheckpoint":
        """The checkpoint for the epochs of a stage."""
        return EpochCheckpoint(self._folder / f"{stage}.npz")


class EpochCheckpoint:
    """The state after a stage's last epoch, in the file `path`; with None, nothing is saved.

    Epochs that are far quicker than saving are not all saved.
    """

    def __init__(self, path: Path | None) -> None:
        self.path, self._not_before = path, 0.0

    def load(self) -> Arrays | None:
        """The saved state, if there is one."""
        return paths.load_arrays(self.path) if self.path and self.path.exists() else None

    def save(self, state: Callable[[], Arrays]) -> None:
        """Save what `state` returns, unless saving has lately taken its share of the time."""
        if self.path and (start := time.monotonic()) >= self._not_before:
            paths.save_arrays(self.path, state())
            self._not_before = start + (time.monotonic() - start) / _SHARE_OF_TIME
