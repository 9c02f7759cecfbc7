"""The search tree over a codebook: neurons in 4x4 lattice tiles, tiles in 4x4 groups, and so on.

Neighbours on the lattice are neighbours in feature space, so the tree's shape needs no sorting
and only its bounds change from epoch to epoch. Tiles of every level are numbered in one
sequence, leaves first and the root last. A tile's sixteen children are stored feature by feature,
so that one vector instruction serves them all.

The tree is float32, shifted and scaled to the codebook's extent. It only rules neurons out, with
margins for its rounding; `descent.py` lets float64 choose among the rest.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dnm_spark.som import lanes, regroup
from dnm_spark.som.compiled import in_parallel, kernel, read_only, step
from dnm_spark.som.lanes import WIDTH, load, splat, spread

EPSILON = 2.0**-24
DISC_EXTENTS = 5


class Layout(NamedTuple):
    """The part of the tree that follows from the map's shape alone."""

    children: np.ndarray  # (tiles, 16): a leaf's neurons, or a group's tiles; spare lanes repeat
    real: np.ndarray  # (tiles,): mask of the lanes that are not repeats
    leaves_below: np.ndarray  # (tiles, 2): first and past-the-last leaf
    n_leaves: int
    depth: int


@lru_cache(maxsize=32)
def layout(rows: int, cols: int) -> Layout:
    levels: list[tuple[np.ndarray, np.ndarray]] = []
    while len(levels) < 2 or rows * cols > 1:
        height = 1 if rows == 1 else 16 if cols == 1 else 2 if rows == 2 else 8 if cols == 2 else 4
        width = WIDTH // height
        r = np.arange(-(-rows // height) * height).reshape(-1, 1, height, 1)
        c = np.arange(-(-cols // width) * width).reshape(1, -1, 1, width)
        members = np.minimum(r, rows - 1) * cols + np.minimum(c, cols - 1)
        levels.append((members.reshape(-1, WIDTH), ((r < rows) & (c < cols)).reshape(-1, WIDTH)))
        rows, cols = members.shape[:2]

    # Number each level in the order of a walk from the root, so that a tile's leaves are a range.
    order: np.ndarray = np.zeros(1, np.intp)
    for level in reversed(range(len(levels))):
        members, real = (part[order] for part in levels[level])
        if level:
            order = members[real]
            members = np.argsort(order)[members]
        levels[level] = members, real
    n_leaves = len(levels[0][0])
    below = [np.arange(n_leaves)[:, None] + [0, 1]]
    children, first = [levels[0][0]], 0
    for members, _ in levels[1:]:
        children.append(members + first)
        first += len(below[-1])
        below.append(np.stack([below[-1][members, 0].min(1), below[-1][members, 1].max(1)], 1))
    masks = np.concatenate([real for _, real in levels]) @ (1 << np.arange(WIDTH))
    table = np.concatenate(children).astype(np.int32)
    return Layout(table, masks, np.concatenate(below), n_leaves, len(levels))


def _regrouped(tree: Layout, neurons: np.ndarray) -> Layout:
    children = tree.children.copy()
    heights = np.bincount(tree.leaves_below[:, 0])
    regroup.regroup(neurons, tree.real, heights, children[: tree.n_leaves])
    return tree._replace(children=children)


def aligned(*shape: int) -> np.ndarray:
    """An uninitialised float32 array whose vectors do not straddle cache lines."""
    size = int(np.prod(shape))
    memory = np.empty(size + WIDTH, np.float32)
    start = -memory.ctypes.data // 4 % WIDTH
    return memory[start : start + size].reshape(shape)


class Tiles:
    """The tree over one `codebook`, (rows, cols, features) or scattered points (n, features).

    Cost: neurons x depth.
    """

    def __init__(self, codebook: np.ndarray, threads: int, shift: bool = True) -> None:
        scattered = codebook.ndim == 2
        rows, cols, n_features = (1,) * scattered + codebook.shape
        self.threads = threads
        self.neurons = read_only(codebook).reshape(-1, n_features)
        tree = layout(rows, cols)
        if scattered or regroup.worth_regrouping(self.neurons):
            tree = _regrouped(tree, self.neurons)
        self.layout = tree
        self.origin, self.scale = _frame(self.neurons, shift)
        #: (tiles, features, 16): a leaf's neurons, or the centres of a group's tiles
        self.centres = aligned(len(tree.children), n_features, WIDTH)
        #: (tiles,): mask of the children that can hold a best or second-best unit
        self.live = tree.real if scattered else _live_children(self.neurons, cols, tree)

        def fill(start: int, stop: int) -> None:
            _fill_leaves(self.neurons, self.origin, self.scale, tree, self.centres, start, stop)

        in_parallel(fill, tree.n_leaves, threads, grain=8192 // n_features)
        _fill_centres(tree, self.centres)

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

    def _bounds(self, fill: Callable[..., None], vectors: int) -> np.ndarray:
        tree, threads = self.layout, self.threads if self.neurons.size > 20_000 else 1
        table = aligned(len(tree.children) - tree.n_leaves, vectors, WIDTH)

        # Groups near the root cost the most, so threads take turns instead of ranges.
        in_parallel(
            lambda turn, _: fill(tree, self.centres, table, turn, threads), threads, threads
        )
        return table


@step
def rounding(n_features: int) -> float:
    """A generous bound on the relative error of a float32 sum of squares or of products."""
    return 4 * (n_features + 8) * EPSILON


def _frame(neurons: np.ndarray, shift: bool) -> tuple[np.ndarray, float]:
    """An origin amid the bulk of the neurons, and a scale that keeps their squares in range."""
    some = np.sort(neurons[:: len(neurons) // 32 + 1], axis=0)
    origin = some[len(some) // 2].astype(np.float64) * shift
    extent = max(float(neurons.max()), -float(neurons.min()))
    return origin, 1 / extent if extent > 1e-300 else 1.0


@kernel
def _live_children(neurons: np.ndarray, cols: int, tree: Layout) -> np.ndarray:
    # Repeated rows flatten whole regions into equal neurons. Only the lowest two of those can
    # win, and without this every search would visit them all to break the tie.
    equal_before = np.zeros(len(neurons), np.uint8)
    for i in range(1, len(neurons)):
        for other in (i - 1, i - cols):
            if other >= 0 and equal(neurons, i, other):
                equal_before[i] = min(max(equal_before[i], equal_before[other] + 1), 2)
    live = tree.real.copy()
    for tile in range(len(live)):
        for lane in range(WIDTH):
            child = tree.children[tile, lane]
            if equal_before[child] == 2 if tile < tree.n_leaves else live[child] == 0:
                live[tile] &= ~(1 << lane)
    return live


@step
def equal(vectors: np.ndarray, a: int, b: int) -> bool:
    j = 0
    while j < vectors.shape[1] and vectors[a, j] == vectors[b, j]:
        j += 1
    return j == vectors.shape[1]


@kernel
def _fill_leaves(
    neurons: np.ndarray,
    origin: np.ndarray,
    scale: float,
    tree: Layout,
    centres: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for leaf in range(start, stop):
        for lane in range(WIDTH):
            neuron = tree.children[leaf, lane]
            for j in range(len(origin)):
                centres[leaf, j, lane] = (neurons[neuron, j] - origin[j]) * scale


@kernel
def _fill_centres(tree: Layout, centres: np.ndarray) -> None:
    n_features = centres.shape[1]
    for group in range(tree.n_leaves, len(centres)):
        for lane in range(WIDTH):
            child = tree.children[group, lane]
            for j in range(n_features):
                members = load(centres, (child * n_features + j) * WIDTH)
                centres[group, j, lane] = lanes.total(members) / WIDTH


@kernel
def _fill_boxes(
    tree: Layout, centres: np.ndarray, boxes: np.ndarray, part: int, parts: int
) -> None:
    n_features = centres.shape[1]
    for group in range(part, len(boxes), parts):
        for lane in range(WIDTH):
            child = tree.children[tree.n_leaves + group, lane]
            for j in range(n_features):
                low, high = splat(np.inf), splat(-np.inf)
                for leaf in range(tree.leaves_below[child, 0], tree.leaves_below[child, 1]):
                    values = load(centres, (leaf * n_features + j) * WIDTH)
                    low, high = lanes.smaller(low, values), lanes.larger(high, values)
                boxes[group, j, lane] = lanes.smallest(low)
                boxes[group, n_features + j, lane] = lanes.largest(high)


@kernel
def _fill_discs(
    tree: Layout, centres: np.ndarray, discs: np.ndarray, part: int, parts: int
) -> None:
    n_features = centres.shape[1]
    frame = np.empty((3, n_features), np.float32)  # centre and two axes
    axes = np.empty((2, n_features))
    lattice = np.empty((2, WIDTH), np.float32)
    for lane in range(WIDTH):
        lattice[0, lane], lattice[1, lane] = lane % 4 - 1.5, lane // 4 - 1.5
    slack = rounding(n_features)
    for group in range(part, len(discs), parts):
        for lane in range(WIDTH):
            child = tree.children[tree.n_leaves + group, lane]
            for j in range(n_features):
                frame[0, j] = centres[tree.n_leaves + group, j, lane]
            # The lattice's directions through the child's members, refined by a power iteration.
            along, across = load(lattice, 0), load(lattice, WIDTH)
            for _ in range(2):
                _axes(centres, child, along, across, frame, axes)
                _, along, across = _project(centres, child, frame)
            for j in range(n_features):
                discs[group, j, lane] = frame[1, j]
                discs[group, n_features + j, lane] = frame[2, j]

            low_u = high_u = low_v = high_v = height = widest = splat(0)
            for leaf in range(tree.leaves_below[child, 0], tree.leaves_below[child, 1]):
                square, u, v = _project(centres, leaf, frame)
                low_u, high_u = lanes.smaller(low_u, u), lanes.larger(high_u, u)
                low_v, high_v = lanes.smaller(low_v, v), lanes.larger(high_v, v)
                height = lanes.larger(height, square * splat(1 + slack) - u * u - v * v)
                widest = lanes.larger(widest, square)
            pad, at = slack * np.sqrt(lanes.largest(widest)), 2 * n_features
            discs[group, at, lane] = lanes.smallest(low_u) - pad
            discs[group, at + 1, lane] = lanes.largest(high_u) + pad
            discs[group, at + 2, lane] = lanes.smallest(low_v) - pad
            discs[group, at + 3, lane] = lanes.largest(high_v) + pad
            discs[group, at + 4, lane] = np.sqrt(lanes.largest(height)) + pad


@step
def _axes(
    centres: np.ndarray,
    tile: int,
    along: object,
    across: object,
    frame: np.ndarray,
    axes: np.ndarray,
) -> None:
    """Set the frame's axes to the members' trends with `along` and `across`, made orthonormal."""
    n_features = centres.shape[1]
    uu = uv = vv = 0.0
    for j in range(n_features):
        offset = load(centres, (tile * n_features + j) * WIDTH) - spread(frame, j)
        u, v = np.float64(lanes.total(offset * along)), np.float64(lanes.total(offset * across))
        axes[0, j], axes[1, j] = u, v
        uu, uv, vv = uu + u * u, uv + u * v, vv + v * v
    overlap = uv / uu if uu > 0 else 0.0
    rest = vv - overlap * uv
    # An axis too short to normalise accurately is left as zero, which keeps the bound true.
    unit_u = 1 / np.sqrt(uu) if uu > 0 else 0.0
    unit_v = 1 / np.sqrt(rest) if rest > 1e-6 * vv else 0.0
    for j in range(n_features):
        frame[1, j] = axes[0, j] * unit_u
        frame[2, j] = (axes[1, j] - overlap * axes[0, j]) * unit_v


@step
def _project(centres: np.ndarray, tile: int, frame: np.ndarray) -> tuple:
    """The members' squared distances from the frame's centre, and their two coordinates in it."""
    n_features = centres.shape[1]
    square = u = v = splat(0)
    for j in range(n_features):
        offset = load(centres, (tile * n_features + j) * WIDTH) - spread(frame, j)
        square = square + offset * offset
        u = u + offset * spread(frame, n_features + j)
        v = v + offset * spread(frame, 2 * n_features + j)
    return square, u, v
