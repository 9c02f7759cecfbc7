"""Leaves for a codebook that is not yet a smooth sheet, such as a random start.

Its lattice tiles are as wide as the data and rule nothing out, so the same tree is filled by
splitting the neurons along their widest feature, as in a k-d tree.
"""

import numpy as np

from dnm_spark.som.compiled import in_parallel, kernel, step
from dnm_spark.som.lanes import WIDTH
from dnm_spark.som.tree_shape import TreeShape


def worth_regrouping(neurons: np.ndarray) -> bool:
    """Whether neighbours on the lattice are about as far apart as any two neurons."""
    if len(neurons) < 4 * WIDTH:
        return False
    some = np.arange(0, len(neurons) - 1, len(neurons) // 64)
    chosen = neurons[some]
    beside, afar = chosen - neurons[some + 1], chosen - np.roll(chosen, len(some) // 3, axis=0)
    return bool(np.abs(beside).sum() > 0.5 * np.abs(afar).sum())


def regrouped(tree: TreeShape, neurons: np.ndarray, threads: int) -> TreeShape:
    """The same tree, with neurons that lie close together dealt to the same leaf."""
    real = tree.real[: tree.n_leaves, None] >> np.arange(WIDTH) & 1
    firsts = np.append(0, np.cumsum(real.sum(axis=1)))
    heights, order = np.bincount(tree.leaves_below[:, 0]), np.arange(len(neurons))

    def split(ranges: np.ndarray) -> np.ndarray:
        """Cut each range of leaves in two; return the parts that have more than one leaf."""
        cuts = np.empty(len(ranges), np.int64)

        def some(start: int, stop: int) -> None:
            _split(neurons, firsts, heights, order, ranges[start:stop], cuts[start:stop])

        in_parallel(some, len(ranges), threads if len(neurons) > 20_000 else 1)
        parts = np.stack([ranges[:, 0], cuts, cuts, ranges[:, 1]], axis=1).reshape(-1, 2)
        return parts[parts[:, 1] - parts[:, 0] > 1]

    ranges = np.array([[0, tree.n_leaves]])[: tree.n_leaves - 1]
    while len(ranges):
        ranges = split(ranges)
    children = tree.children.copy()
    children[: tree.n_leaves] = order[firsts[:-1, None] + (real.cumsum(axis=1) - 1) * real]
    return tree._replace(children=children)


@kernel
def _split(
    neurons: np.ndarray,
    firsts: np.ndarray,
    heights: np.ndarray,
    order: np.ndarray,
    ranges: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """A leaf's neurons start at `order[firsts[leaf]]`, and `heights[leaf]` tiles start with it."""
    for at in range(len(ranges)):
        start, stop = ranges[at, 0], ranges[at, 1]
        members = order[firsts[start] : firsts[stop]]
        # Cut between the largest tiles in the range, as near its middle as they allow.
        cut = start + 1
        for leaf in range(start + 2, stop):
            nearer = abs(2 * leaf - start - stop) < abs(2 * cut - start - stop)
            if heights[leaf] > heights[cut] or (heights[leaf] == heights[cut] and nearer):
                cut = leaf
        feature = _widest(neurons, members[:: len(members) // 32 + 1])
        keys = np.empty(len(members))
        for i, neuron in enumerate(members):
            keys[i] = neurons[neuron, feature]
        _select(keys, members, firsts[cut] - firsts[start])
        cuts[at] = cut


@step
def _select(keys: np.ndarray, members: np.ndarray, count: int) -> None:
    """Move the members with the `count` lowest keys to the front.

    `np.argpartition` does this too, but takes five seconds to compile.
    """
    low, high = 0, len(members) - 1
    while low < high:
        pivot, i, j = keys[count], low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], members[i], members[j] = keys[j], keys[i], members[j], members[i]
                i, j = i + 1, j - 1
        low, high = i if j < count else low, j if count < i else high


@step
def _widest(neurons: np.ndarray, members: np.ndarray) -> int:
    widest, spread = 0, 0.0
    for j in range(neurons.shape[1]):
        total = squares = 0.0
        for neuron in members:
            x = neurons[neuron, j] - neurons[members[0], j]
            total, squares = total + x, squares + x * x
        if squares - total * total / len(members) > spread:
            widest, spread = j, squares - total * total / len(members)
    return widest
