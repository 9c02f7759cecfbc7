"""The shape of the search tree: neurons in 4x4 lattice tiles, tiles in 4x4 groups, and so on.

Tiles of every level are numbered in one sequence, leaves first and the root last.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dnm_spark.som.lanes import WIDTH


class TreeShape(NamedTuple):
    """The part of the tree that follows from the map's shape alone."""

    children: np.ndarray  # (tiles, 16): a leaf's neurons, or a group's tiles; spare lanes repeat
    real: np.ndarray  # (tiles,): mask of the lanes that are not repeats
    leaves_below: np.ndarray  # (tiles, 2): first and past-the-last leaf
    n_leaves: int
    depth: int


@lru_cache(maxsize=32)
def tree_shape(rows: int, cols: int) -> TreeShape:
    """The tree over a lattice of `rows` x `cols` neurons."""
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
    return TreeShape(table, masks, np.concatenate(below), n_leaves, len(levels))
