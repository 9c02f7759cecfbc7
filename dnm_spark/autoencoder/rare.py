"""Rare groups of rows that a trained network has overlooked.

Thirty rows in a million hardly count in the loss, so a short code is not spent on them, and they
get the codes of ordinary rows. They show as rows that are reconstructed badly, and all alike.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dnm_spark.autoencoder.network import Network

_MOST_CANDIDATES, _CANDIDATE_SHARE = 4096, 0.01
_FEWEST_ROWS = 8  # in a group
_ALIKE = 0.7  # the square distance to a row's companions, at most, over its square error
_CHUNK_VALUES = 1 << 22


class RareRows(NamedTuple):
    """The rows of rare groups, and which of them are alike."""

    values: np.ndarray  # as in a block
    alike: sparse.csr_array  # (rows, rows)

    def pairs(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draw rows, every group equally often, and a companion of each: (2, count, features)."""
        sizes = np.diff(self.alike.indptr)
        drawn = random.choice(len(sizes), count, p=1 / sizes / (1 / sizes).sum())
        companions = self.alike.indices[self.alike.indptr[drawn] + random.integers(sizes[drawn])]
        return self.values[[drawn, companions]]


def overlooked_groups(network: Network, blocks: Iterable[np.ndarray], most: int) -> RareRows:
    """Find the rows that lie nearer to several others than to their own reconstructions.

    Looks at the first `most` rows of `blocks`, whose rows start with their values.
    """
    from sklearn.metrics.pairwise import euclidean_distances  # slow to import

    count = min(int(_CANDIDATE_SHARE * most) + 1, _MOST_CANDIDATES)
    n_features, worst, errors = len(network.inlet.mean), None, np.empty(0, np.float32)
    for block in blocks:
        block, most = block[:most], most - len(block)
        for rows in np.array_split(block, block.size // _CHUNK_VALUES + 1):
            residuals = rows[:, :n_features] - network.decode(network.encode(rows[:, :n_features]))
            errors = np.append(errors, np.nansum(np.square(residuals), axis=1))
            chosen = np.argsort(-errors, kind="stable")[:count]
            worst = (rows if worst is None else np.concatenate([worst, rows]))[chosen]
            errors = errors[chosen]
        if most <= 0:
            break
    assert worst is not None
    level = np.nan_to_num(worst[:, :n_features] - network.inlet.mean)
    squares = euclidean_distances(level, squared=True)
    alike = squares < _ALIKE * errors[:, None]
    in_group = np.flatnonzero(alike.sum(axis=1) >= _FEWEST_ROWS)
    return RareRows(worst[in_group], sparse.csr_array(alike[np.ix_(in_group, in_group)]))
