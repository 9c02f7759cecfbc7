"""Each row's best-matching unit (BMU): the answer of an exhaustive float64 search, found fast."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from dnm_spark.som import bounds, descent, screen
from dnm_spark.som.compiled import in_parallel, kernel, read_only
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.tiles import Tiles

T = TypeVar("T")
Metric = Literal["euclidean", "cosine", "manhattan"]

#: The neuron of a row that has no features to be placed by.
NO_NEURON = -1

_ROWS_SORTED_TOGETHER = 1 << 19
_TRIAL_ROWS = 2048
_HANDICAP = 1.2  # a k-d tree gains more than tiles do from many rows at once
_FEWEST_TO_RACE = 150_000  # neurons; a smaller map gains nothing from a k-d tree


class Matches(NamedTuple):
    """Each row's nearest neurons and the distances to them; both (rows, count), nearest first."""

    neurons: np.ndarray
    distances: np.ndarray

    def apart(self, lattice: Lattice) -> np.ndarray:
        """Whether each row has two best units and they do not touch: a topographic error."""
        best, second = self.neurons.T
        return (second != NO_NEURON) & ~lattice.touch(best, second)


class Search:
    """Finds BMUs in one `codebook` of shape (rows, cols, features).

    Given (n, features) instead, it finds the nearest of those points, which need form no sheet.
    """

    def __init__(
        self, codebook: np.ndarray, metric: Metric = "euclidean", threads: int = 1
    ) -> None:
        self.metric, self.threads = metric, threads
        self.n_neurons = math.prod(codebook.shape[:-1])
        self.batch_rows = threads * _ROWS_SORTED_TOGETHER
        self._complete_kind = bounds.MANHATTAN if metric == "manhattan" else bounds.PLAIN
        self._partial_kind = bounds.MANHATTAN if metric == "manhattan" else bounds.SCALED
        if metric == "cosine":
            # Between unit vectors, the squared Euclidean distance is 2 - 2 cos.
            self._partial_kind = bounds.ANGLE
            if not codebook.any(axis=-1).all():
                self._complete_kind = bounds.ANGLE
            codebook = np.nan_to_num(unit_length(codebook), copy=False)
        self._codebook, self._building = codebook, threading.RLock()
        self._built: dict[object, Any] = {}
        self._n_searched, self._has_raced = 0, False

    def nearest(
        self,
        values: np.ndarray,
        errors: np.ndarray | None = None,
        count: int = 1,
    ) -> Matches:
        """The `count` nearest neurons of each row, at most 2 of a sheet's; the lowest wins a tie.

        NaN values are left out of a row's distances, and a row with nothing left gets `NO_NEURON`
        at distance NaN. With `errors`, each difference is divided by its error.
        """
        values, errors = as_searched(values, errors, self.metric)
        best = np.full((len(values), count), NO_NEURON, np.int32)
        distances = np.full(best.shape, np.nan)
        kind, screens = self._kinds(errors)[0], []
        if kind == bounds.PLAIN:
            screens = screen.worth_trying(read_only(self._codebook), len(values), count)
        # What is needed first is built now, while every thread is free to help.
        _ = self._screen(screens[0]) if screens else self._regions(self._tiles, kind)
        self._n_searched += len(values)
        repays = _FEWEST_TO_RACE <= self.n_neurons <= 3 * self._n_searched
        if repays and kind == bounds.PLAIN and not screens and len(values) >= 16 * _TRIAL_ROWS:
            self._race(read_only(values[:: len(values) // _TRIAL_ROWS]), count)

        def search(start: int, stop: int) -> None:
            for first in range(start, stop, _ROWS_SORTED_TOGETHER):
                part = slice(first, min(first + _ROWS_SORTED_TOGETHER, stop))
                self._fill(values[part], errors[part], screens, best[part], distances[part])

        in_parallel(search, len(values), self.threads, grain=max(8192 // values.shape[1], 64))
        return Matches(best, distances)

    def _race(self, values: np.ndarray, count: int) -> None:
        """Time some rows on the lattice's tiles and on a k-d tree, and keep the faster.

        A fine map of clustered rows is so crumpled that its large tiles overlap. Either tree gives
        the same answers.
        """
        answers = np.empty((len(values), count), np.int32), np.empty((len(values), count))

        def seconds(tiles: Tiles) -> float:
            for _ in range(2):  # the first run builds the bounds and fills the cache
                start = time.thread_time()
                self._descend(tiles, values, values[:0], np.arange(len(values)), *answers)
            return time.thread_time() - start

        with self._building:
            if self._tiles.is_sheet and not self._has_raced:
                other = self._new_tiles(regrouped=True)
                if seconds(other) < _HANDICAP * seconds(self._tiles):
                    self._built["tiles"] = other
            self._has_raced = True

    def _fill(
        self,
        values: np.ndarray,
        errors: np.ndarray,
        screens: list[int],
        best: np.ndarray,
        distances: np.ndarray,
    ) -> None:
        left = np.arange(len(values))
        for n_directions in screens:
            if len(left):
                left = screen.search(self._screen(n_directions), values, left, best, distances)
        if len(left):
            self._descend(self._tiles, values, errors, left, best, distances)
        self._to_metric(distances)

    def _descend(
        self,
        tiles: Tiles,
        values: np.ndarray,
        errors: np.ndarray,
        among: np.ndarray,
        best: np.ndarray,
        distances: np.ndarray,
    ) -> None:
        by_kind = zip(self._kinds(errors), _complete_and_partial(values, among), strict=True)
        for kind, rows in by_kind:
            if len(rows):
                query = descent.Query(
                    kind=kind,
                    values=values,
                    errors=errors,
                    neurons=tiles.neurons,
                    origin=tiles.origin,
                    scale=tiles.scale,
                    centres=tiles.centres,
                    flat=tiles.uses_discs(kind),
                    regions=self._regions(tiles, kind),
                    live=tiles.live,
                    seeds=np.empty(len(values), np.int32),
                    best=best,
                    distances=distances,
                )
                descent.search(query, tiles.tree, descent.new_chunk(tiles, best.shape[1]), rows)

    def _kinds(self, errors: np.ndarray) -> tuple[int, int]:
        """The kinds of distance for complete rows and for rows with missing values."""
        return self._partial_kind if len(errors) else self._complete_kind, self._partial_kind

    def _to_metric(self, distances: np.ndarray) -> None:
        if self.metric == "euclidean":
            np.sqrt(distances, out=distances)
        elif self.metric == "cosine":
            distances /= 2

    def _regions(self, tiles: Tiles, kind: int) -> np.ndarray:
        with self._building:
            return tiles.discs if tiles.uses_discs(kind) else tiles.boxes

    @property
    def _tiles(self) -> Tiles:
        return self._once("tiles", self._new_tiles)

    def _new_tiles(self, regrouped: bool = False) -> Tiles:
        return Tiles(self._codebook, self.threads, self.metric != "cosine", regrouped)

    def _screen(self, n_directions: int) -> screen.Screen:
        neurons = read_only(self._codebook).reshape(self.n_neurons, -1)
        return self._once(
            n_directions, lambda: screen.new_screen(neurons, n_directions, self.threads)
        )

    def _once(self, name: object, build: Callable[[], T]) -> T:
        """What `build` gives, which is called when that is first needed."""
        with self._building:
            if name not in self._built:
                self._built[name] = build()
            return self._built[name]


def as_searched(
    values: np.ndarray, errors: np.ndarray | None, metric: Metric
) -> tuple[np.ndarray, np.ndarray]:
    """Values and errors as the kernels take them: one type, and no rows of errors for none."""
    values = read_only(unit_length(values) if metric == "cosine" else values)
    return values, values[:0] if errors is None else read_only(errors, values.dtype)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Float64 vectors of length 1 over the features present; all NaN where there is no length."""
    flat = read_only(vectors).reshape(-1, vectors.shape[-1])
    return _unit_length(flat).reshape(vectors.shape)


@kernel
def _unit_length(vectors: np.ndarray) -> np.ndarray:
    units = np.empty(vectors.shape)
    for i in range(len(vectors)):
        square = 0.0
        for x in vectors[i]:
            square += 0.0 if np.isnan(x) else np.float64(x) * x
        length = np.sqrt(square) if square > 0 else np.nan
        for j in range(vectors.shape[1]):
            units[i, j] = vectors[i, j] / length
    return units


@kernel
def _complete_and_partial(values: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, ...]:
    rows = np.empty(len(among), np.int64)
    complete, partial = 0, len(rows)
    for row in among:
        missing = 0
        for j in range(values.shape[1]):
            missing += np.isnan(values[np.uint64(row), j])
        if missing == 0:
            rows[complete] = row
            complete += 1
        elif missing < values.shape[1]:
            partial -= 1
            rows[partial] = row
    return rows[:complete], rows[partial:]
