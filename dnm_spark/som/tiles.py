"""The search tree over a codebook.

Neighbours on the lattice are neighbours in feature space, so the tree's shape needs no sorting
and only its bounds change from epoch to epoch. A tile's sixteen children are stored feature by
feature, so that one vector instruction serves them all.

The tree is float32, shifted and scaled to the codebook's extent. It only rules neurons out, with
margins for its rounding; `descent.py` lets float64 choose among the rest.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dnm_spark.som import lanes, regroup
from dnm_spark.som.bounds import PLAIN
from dnm_spark.som.compiled import in_parallel, kernel, read_only, step
from dnm_spark.som.lanes import WIDTH, load
from dnm_spark.som.regions import DISC_EXTENTS, fill_box, fill_disc
from dnm_spark.som.tree_shape import TreeShape, tree_shape


def aligned(*shape: int) -> np.ndarray:
    """An uninitialised float32 array whose vectors do not straddle cache lines."""
    size = int(np.prod(shape))
    memory = np.empty(size + WIDTH, np.float32)
    start = -memory.ctypes.data // 4 % WIDTH
    return memory[start : start + size].reshape(shape)


class Tiles:
    """The tree over one `codebook`, (rows, cols, features) or scattered points (n, features).

    With `regrouped` even a sheet is treated as scattered points. Cost: neurons x depth.
    """

    def __init__(
        self, codebook: np.ndarray, threads: int, shift: bool = True, regrouped: bool = False
    ) -> None:
        scattered = codebook.ndim == 2
        rows, cols, n_features = (1,) * scattered + codebook.shape
        self.threads = threads
        self.neurons = read_only(codebook).reshape(-1, n_features)
        #: Whether the leaves are tiles of a smooth sheet, and not the cells of a k-d tree
        self.is_sheet = not (scattered or regrouped or regroup.worth_regrouping(self.neurons))
        self.tree = tree_shape(rows, cols)
        if not self.is_sheet:
            self.tree = regroup.regrouped(self.tree, self.neurons, threads)
        self.origin, self.scale = frame(self.neurons, shift)
        #: `centres` (tiles, features, 16): a leaf's neurons, or the centres of a group's tiles;
        #: `live` (tiles,): mask of the children that can hold a best or second-best unit
        self.centres, self.live = self._filled(0 if scattered else cols)

    def uses_discs(self, kind: int) -> bool:
        """Whether this kind of distance is bounded by `discs`, and not by `boxes`."""
        return kind == PLAIN and self.is_sheet

    @cached_property
    def discs(self) -> np.ndarray:
        """Per group, a flat disc round each child: two unit axes, their ranges, a thickness.

        A row usually lies much farther from the map's sheet than a tile is wide. A ball round the
        tile then rules out little, while the sheet's thinness rules out nearly everything.
        """
        return self._bounds(_fill_discs, 2 * self.neurons.shape[1] + DISC_EXTENTS)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Per group, each child's lowest and highest value of every feature."""
        return self._bounds(_fill_boxes, 2 * self.neurons.shape[1])

    def _filled(self, cols: int) -> tuple[np.ndarray, np.ndarray]:
        tree, n_features = self.tree, self.neurons.shape[1]
        filled = aligned(len(tree.children), n_features, WIDTH), tree.real.copy()

        def fill(start: int, stop: int) -> None:
            _fill_leaves(self.neurons, cols, self.origin, self.scale, tree, *filled, start, stop)

        in_parallel(fill, tree.n_leaves, self.threads, grain=8192 // n_features)
        _fill_groups(tree, *filled)
        return filled

    def _bounds(self, fill: Callable[..., None], vectors: int) -> np.ndarray:
        tree, threads = self.tree, self.threads if self.neurons.size > 20_000 else 1
        table = aligned(len(tree.children) - tree.n_leaves, vectors, WIDTH)

        # Groups near the root cost the most, so threads take turns instead of ranges.
        in_parallel(
            lambda turn, _: fill(tree, self.centres, table, turn, threads), threads, threads
        )
        return table


def frame(neurons: np.ndarray, shift: bool) -> tuple[np.ndarray, float]:
    """An origin amid the bulk of the neurons, and a scale that keeps their squares in range."""
    some = np.sort(neurons[:: len(neurons) // 32 + 1], axis=0)
    origin = some[len(some) // 2].astype(np.float64) * shift
    extent = max(float(neurons.max()), -float(neurons.min()))
    return origin, 1 / extent if extent > 1e-300 else 1.0


@step
def equal(vectors: np.ndarray, a: int, b: int) -> bool:
    j = 0
    while j < vectors.shape[1] and vectors[a, j] == vectors[b, j]:
        j += 1
    return j == vectors.shape[1]


@step
def is_outranked(neurons: np.ndarray, cols: int, neuron: int) -> bool:
    """Whether two lower neurons, in a chain of neighbours, equal this one.

    Repeated rows flatten whole regions into equal neurons. Only the lowest two of those can win,
    and without this every search would visit them all to break the tie. Scattered points, of
    which more than two may be wanted, have `cols` 0.
    """
    if cols == 0:
        return False
    for other in (neuron - 1, neuron - cols):
        if other >= 0 and equal(neurons, neuron, other):
            for third in (other - 1, other - cols):
                if third >= 0 and equal(neurons, other, third):
                    return True
    return False


@step
def fill_neuron(
    neurons: np.ndarray,
    origin: np.ndarray,
    scale: float,
    tree: TreeShape,
    centres: np.ndarray,
    leaf: int,
    lane: int,
) -> None:
    """Put one of a leaf's neurons into the tree's frame."""
    neuron = tree.children[leaf, lane]
    for j in range(len(origin)):
        centres[leaf, j, lane] = (neurons[neuron, j] - origin[j]) * scale


@step
def fill_centre(tree: TreeShape, centres: np.ndarray, tile: int, lane: int) -> None:
    """Store the mean of the members of one of a group's children."""
    n_features, child = centres.shape[1], tree.children[tile, lane]
    for j in range(n_features):
        centres[tile, j, lane] = (
            lanes.total(load(centres, (child * n_features + j) * WIDTH)) / WIDTH
        )


@kernel
def _fill_leaves(
    neurons: np.ndarray,
    cols: int,
    origin: np.ndarray,
    scale: float,
    tree: TreeShape,
    centres: np.ndarray,
    live: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for leaf in range(start, stop):
        for lane in range(WIDTH):
            fill_neuron(neurons, origin, scale, tree, centres, leaf, lane)
            if is_outranked(neurons, cols, tree.children[leaf, lane]):
                live[leaf] &= ~(1 << lane)


@kernel
def _fill_groups(tree: TreeShape, centres: np.ndarray, live: np.ndarray) -> None:
    for tile in range(tree.n_leaves, len(centres)):
        for lane in range(WIDTH):
            fill_centre(tree, centres, tile, lane)
            if live[tree.children[tile, lane]] == 0:
                live[tile] &= ~(1 << lane)


@kernel
def _fill_boxes(
    tree: TreeShape, centres: np.ndarray, boxes: np.ndarray, part: int, parts: int
) -> None:
    for group in range(part, len(boxes), parts):
        for lane in range(WIDTH):
            fill_box(tree, centres, boxes, group, lane)


@kernel
def _fill_discs(
    tree: TreeShape, centres: np.ndarray, discs: np.ndarray, part: int, parts: int
) -> None:
    own, axes = np.empty((3, centres.shape[1]), np.float32), np.empty((2, centres.shape[1]))
    for group in range(part, len(discs), parts):
        for lane in range(WIDTH):
            fill_disc(tree, centres, discs, group, lane, own, axes)
