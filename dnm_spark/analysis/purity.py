"""How well neurons or clusters keep classes apart."""

import numpy as np
from scipy import sparse

from dnm_spark.som.lattice import Lattice


def class_counts(groups: np.ndarray, classes: np.ndarray, n_groups: int) -> sparse.csr_array:
    """Rows per (group, class). Those with a negative group or class are not counted."""
    known = (groups >= 0) & (classes >= 0)
    shape = n_groups, max(classes.max(initial=0), 0) + 1
    return sparse.csr_array((np.ones(known.sum()), (groups[known], classes[known])), shape)


def commonest(counts: sparse.csr_array) -> np.ndarray:
    """Each group's commonest class, the lowest of equals; -1 for a group with no rows."""
    cells, best = counts.tocoo(), np.full(counts.shape[0], -1)
    order = np.lexsort((cells.col, -cells.data, cells.row))
    groups, firsts = np.unique(cells.row[order], return_index=True)
    best[groups] = cells.col[order[firsts]]
    return best


def purity(counts: sparse.csr_array) -> tuple[float, float]:
    """The commonest class's share of a group: weighted by size (micro), and not (macro).

    Micro purity over clusters is popsom's homogeneity.
    """
    sizes, most = counts.sum(axis=1), counts.max(axis=1).toarray().ravel()
    return float(most.sum() / sizes.sum()), float(np.mean(most[sizes > 0] / sizes[sizes > 0]))


def neighbour_agreement(classes: np.ndarray, lattice: Lattice) -> float:
    """Among pairs of touching neurons that both have a class, the share with the same one."""
    neighbours = lattice.neighbours()
    own, other = classes[:, None], classes[neighbours]
    pairs = (neighbours >= 0) & (own >= 0) & (other >= 0)
    return float((own == other)[pairs].mean()) if pairs.any() else np.nan
