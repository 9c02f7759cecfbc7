"""How well neurons or clusters keep classes apart."""

import numpy as np
from scipy import sparse

from dnm_spark.som.lattice import Lattice


def class_counts(
    groups: np.ndarray, classes: np.ndarray, n_groups: int, repeats: np.ndarray | None = None
) -> sparse.csr_array:
    """Count the rows of each class in each group, as (groups, classes).

    A row with a negative group or class is not counted. Each stands for `repeats` rows.
    """
    known = (groups >= 0) & (classes >= 0)
    shape = n_groups, max(classes.max(initial=0), 0) + 1
    counts = np.ones(known.sum()) if repeats is None else repeats[known].astype(float)
    return sparse.csr_array((counts, (groups[known], classes[known])), shape)


def commonest(counts: sparse.csr_array) -> np.ndarray:
    """Return each group's commonest class, or -1 if it has no rows. The lowest wins a tie."""
    cells, best = counts.tocoo(), np.full(counts.shape[0], -1)
    order = np.lexsort((cells.col, -cells.data, cells.row))
    groups, firsts = np.unique(cells.row[order], return_index=True)
    best[groups] = cells.col[order[firsts]]
    return best


def purity(counts: sparse.csr_array) -> tuple[float, float]:
    """Return the micro and macro purity of `class_counts`.

    A group's purity is the share of its rows that have its commonest class. Micro purity averages
    that over rows, and macro purity over groups.

    Micro purity over clusters is popsom's homogeneity.
    """
    sizes, most = counts.sum(axis=1), counts.max(axis=1).toarray().ravel()
    return float(most.sum() / sizes.sum()), float(np.mean(most[sizes > 0] / sizes[sizes > 0]))


def neighbour_agreement(classes: np.ndarray, lattice: Lattice) -> float:
    """Return the share of pairs of touching neurons that have the same class.

    Neurons without a class, marked -1, are left out.
    """
    neighbours = lattice.neighbours()
    own, other = classes[:, None], classes[neighbours]
    pairs = (neighbours >= 0) & (own >= 0) & (other >= 0)
    return float((own == other)[pairs].mean()) if pairs.any() else np.nan
