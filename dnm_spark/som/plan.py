"""The options of a map's training, checked and with their defaults worked out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.som import schedule, size
from dnm_spark.som.lattice import Lattice, Topology
from dnm_spark.som.neighbourhood import Neighbourhood
from dnm_spark.som.schedule import Epoch
from dnm_spark.som.search import Metric
from dnm_spark.som.start import Start, first_codebook, principal_plane, resample
from dnm_spark.som.summary import Sampling, Summary

#: The sample that starts a map holds at most about this many values.
MAX_SAMPLE_VALUES = 16_000_000


@dataclass(frozen=True)
class Plan:
    """Everything that decides a map apart from its rows. The fields are as for `SOM`."""

    shape: tuple[int, int] | None = None
    topology: Topology = "rect"
    toroidal: bool = False
    metric: Metric = "euclidean"
    neighbourhood: Neighbourhood = "gaussian"
    init: Start | np.ndarray = "pca"
    sigma: Sequence[float] | None = None
    final_sigma: float | None = None
    epochs: int = 2
    seed: int = 0

    def __post_init__(self) -> None:
        if self.shape is not None:
            if np.shape(self.shape) != (2,) or np.asarray(self.shape).dtype.kind not in "iu":
                raise DnmError(
                    f"shape must be two whole numbers, (rows, cols), not {self.shape!r}."
                )
            self.lattice(self.shape)
        _check_choice("topology", self.topology, Topology)
        _check_choice("metric", self.metric, Metric)
        _check_choice("neighbourhood", self.neighbourhood, Neighbourhood)
        if isinstance(self.init, str):
            _check_choice("init", self.init, Start)
        if self.sigma is not None and np.ndim(self.sigma) != 1:
            raise DnmError(
                f"sigma must list one width per epoch, such as [8, 4, 2, 1], not {self.sigma!r}; "
                "final_sigma sets where the default schedule ends."
            )
        if self.sigma is not None and self.final_sigma is not None:
            raise DnmError("Give sigma or final_sigma, not both.")
        for width in [self.final_sigma] if self.sigma is None else self.sigma:
            if width is not None and not 0 < width < math.inf:
                raise DnmError(f"A neighbourhood width must be positive and finite, not {width}.")
        if not isinstance(self.epochs, int | np.integer) or self.epochs < 1:
            raise DnmError(f"epochs must be a whole number of at least 1, not {self.epochs!r}.")

    def lattice(self, shape: Sequence[int]) -> Lattice:
        return Lattice(int(shape[0]), int(shape[1]), self.topology, bool(self.toroidal))

    def sampling(self, n_rows: int, n_features: int) -> Sampling:
        """The sample that `begin` and the coarse epochs need. Refuses a map too large to train."""
        shape = self._fixed_shape()
        neurons = math.prod(shape) if shape else size.default_neurons(n_rows, n_features)
        if shape:
            size.check_memory(self.lattice(shape), n_features)
        wanted = neurons * 0.3 * schedule.ROWS_PER_NEURON
        if self.sigma is not None:  # no coarse epochs, so only a start can need rows
            wanted = neurons if isinstance(self.init, str) else 0
        most = MAX_SAMPLE_VALUES // n_features
        return Sampling(self.seed, min(wanted, most) / n_rows, min(4096, max(most, 256)))

    def begin(self, summary: Summary) -> tuple[np.ndarray, list[Epoch]]:
        """The first codebook and the epochs to run."""
        if summary.n_rows == 0:
            raise DnmError("No row can be placed: each has zero weight or only missing values.")
        empty = np.flatnonzero(summary.low > summary.high)
        if len(empty):
            raise DnmError(f"Feature {empty[0]} (counting from 0) has only missing values.")
        lattice = self.lattice(
            self._fixed_shape()
            or size.default_shape(summary.n_rows, principal_plane(summary, self.seed).axes)
        )
        if isinstance(self.init, str):
            # A start with no order twists unless the map first shrinks to a point and unfolds.
            widest = max(lattice.shape) / (4 if self.init == "pca" or self.toroidal else 1)
            epochs = self._epochs(lattice, summary, widest)
            first = epochs[0].lattice if epochs else lattice
            return first_codebook(self.init, first, summary, self.seed), epochs
        given = self._given(lattice, summary)
        # A coarser map has its order already; only detail finer than its neurons is left to find.
        finer = max(np.divide(lattice.shape, given.shape[:2]))
        epochs = self._epochs(lattice, summary, finer if finer > 1 else 0)
        return given if epochs else resample(given, lattice), epochs

    def _fixed_shape(self) -> tuple[int, ...]:
        if self.shape is not None:
            return tuple(int(side) for side in self.shape)
        return np.shape(self.init)[:2] if np.ndim(self.init) == 3 else ()

    def _epochs(self, lattice: Lattice, summary: Summary, first_sigma: float) -> list[Epoch]:
        if self.sigma is not None:
            return schedule.textbook(lattice, self.sigma, self.neighbourhood)
        last = self.final_sigma or schedule.default_final_sigma(lattice, summary.n_distinct)
        first = max(first_sigma, 2 * last if isinstance(self.init, str) else last)
        return schedule.coarse_to_fine(lattice, first, last, self.epochs, self.neighbourhood)

    def _given(self, lattice: Lattice, summary: Summary) -> np.ndarray:
        given, n_features = np.array(self.init, summary.distinct.values.dtype), len(summary.low)
        if given.shape == (lattice.size, n_features):
            given = given.reshape(*lattice.shape, n_features)
        if given.ndim != 3 or given.shape[2] != n_features or given.size == 0:
            raise DnmError(f"init must have shape (rows, cols, {n_features}), not {given.shape}.")
        if given.shape[0] > lattice.rows or given.shape[1] > lattice.cols:
            raise DnmError(
                f"init is a {given.shape[0]}x{given.shape[1]} map, which does not fit in "
                f"{lattice}; a map can keep its shape or grow."
            )
        if not np.isfinite(given).all():
            raise DnmError("init holds NaN or infinite values.")
        return given


def _check_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise DnmError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
