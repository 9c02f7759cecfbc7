"""Leaves for a codebook that is not yet a smooth sheet, such as a random start.

Its lattice tiles are as wide as the data and rule nothing out, so the same tree is filled by
splitting the neurons along their widest feature, as in a k-d tree.
"""

import numpy as np

from dnm_spark.som.compiled import kernel, step
from dnm_spark.som.lanes import WIDTH


def worth_regrouping(neurons: np.ndarray) -> bool:
    """Whether neighbours on the lattice are about as far apart as any two neurons."""
    if len(neurons) < 4 * WIDTH:
        return False
    some = np.arange(0, len(neurons) - 1, len(neurons) // 64)
    chosen = neurons[some]
    beside, afar = chosen - neurons[some + 1], chosen - np.roll(chosen, len(some) // 3, axis=0)
    return bool(np.abs(beside).sum() > 0.5 * np.abs(afar).sum())


@kernel
def regroup(neurons: np.ndarray, real: np.ndarray, heights: np.ndarray, leaves: np.ndarray) -> None:
    """Fill `leaves` (n, 16), given their `real` lanes and how many tiles start at each."""
    firsts = np.zeros(len(leaves) + 1, np.int64)
    for leaf in range(len(leaves)):
        firsts[leaf + 1] = firsts[leaf]
        for lane in range(WIDTH):
            firsts[leaf + 1] += real[leaf] >> lane & 1
    order, keys = np.arange(len(neurons)), np.empty(len(neurons))
    todo = [(0, len(leaves))]
    while todo:
        start, stop = todo.pop()
        members = order[firsts[start] : firsts[stop]]
        if stop - start == 1:
            taken = 0
            for lane in range(WIDTH):
                is_real = real[start] >> lane & 1
                leaves[start, lane] = members[taken if is_real else 0]
                taken += is_real
            continue
        # Cut between the largest tiles in the range, as near its middle as they allow.
        cut = start + 1
        for leaf in range(start + 2, stop):
            nearer = abs(2 * leaf - start - stop) < abs(2 * cut - start - stop)
            if heights[leaf] > heights[cut] or (heights[leaf] == heights[cut] and nearer):
                cut = leaf
        feature = _widest(neurons, members[:: len(members) // 32 + 1])
        for i, neuron in enumerate(members):
            keys[i] = neurons[neuron, feature]
        _select(keys, members, firsts[cut] - firsts[start])
        todo.append((start, cut))
        todo.append((cut, stop))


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
