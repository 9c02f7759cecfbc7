"""The disc or box that holds all the neurons below a tile, so that a search can skip them at once.

Each function here measures one child, `lane`, of one `group` of tiles.
"""

import math

import numpy as np

from dnm_spark.som import lanes
from dnm_spark.som.compiled import step
from dnm_spark.som.lanes import WIDTH, load, splat, spread
from dnm_spark.som.tree_shape import TreeShape

EPSILON = 2.0**-24
DISC_EXTENTS = 5

#: Where a tile's sixteen children lie on the lattice, from its centre: x, then y.
OFFSETS = np.array(np.divmod(range(WIDTH), 4)[::-1], np.float32) - np.float32(1.5)


@step
def rounding(n_features: int) -> float:
    """A generous bound on the relative error of a float32 sum of squares or of products."""
    return 4 * (n_features + 8) * EPSILON


@step
def fill_box(
    tree: TreeShape, centres: np.ndarray, boxes: np.ndarray, group: int, lane: int
) -> None:
    """Store the child's lowest and highest value of every feature."""
    n_features, child = centres.shape[1], tree.children[tree.n_leaves + group, lane]
    for j in range(n_features):
        low, high = splat(np.inf), splat(-np.inf)
        for leaf in range(tree.leaves_below[child, 0], tree.leaves_below[child, 1]):
            values = load(centres, (leaf * n_features + j) * WIDTH)
            low, high = lanes.smaller(low, values), lanes.larger(high, values)
        boxes[group, j, lane] = lanes.smallest(low)
        boxes[group, n_features + j, lane] = lanes.largest(high)


@step
def fill_disc(
    tree: TreeShape,
    centres: np.ndarray,
    discs: np.ndarray,
    group: int,
    lane: int,
    frame: np.ndarray,
    axes: np.ndarray,
) -> None:
    """Store two unit axes through the child's centre, its ranges along them, and its thickness.

    `frame`, float32 (3, features), and `axes`, float64 (2, features), are working memory.
    """
    n_features, child = centres.shape[1], tree.children[tree.n_leaves + group, lane]
    slack = rounding(n_features)
    for j in range(n_features):
        frame[0, j] = centres[tree.n_leaves + group, j, lane]
    # The lattice's directions through the child's members, refined by a power iteration.
    along, across = load(OFFSETS, 0), load(OFFSETS, WIDTH)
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
    pad, at = slack * math.sqrt(lanes.largest(widest)), 2 * n_features
    discs[group, at, lane] = lanes.smallest(low_u) - pad
    discs[group, at + 1, lane] = lanes.largest(high_u) + pad
    discs[group, at + 2, lane] = lanes.smallest(low_v) - pad
    discs[group, at + 3, lane] = lanes.largest(high_v) + pad
    discs[group, at + 4, lane] = math.sqrt(lanes.largest(height)) + pad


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
    unit_u = 1 / math.sqrt(uu) if uu > 0 else 0.0
    unit_v = 1 / math.sqrt(rest) if rest > 1e-6 * vv else 0.0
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
