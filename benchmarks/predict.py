"""`SOM.predict` on new rows against general nearest-neighbour searches."""

from collections.abc import Callable

import faiss
import numpy as np
from scipy.spatial import cKDTree

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import SOM


def run() -> None:
    row = table(
        "predict, microseconds a row (indexes are built beforehand)",
        *("Data", "Map", "SOM", "cKDTree", "faiss flat", "Our lead", "Rows unlike cKDTree's"),
    )
    for name, X in inputs.small_tables():
        for side in (10, 30, 100, 300) + ((1000,) if X.shape[1] <= 12 else ()):
            row(name, f"{side}x{side}", *_compare(X, side))


def _compare(X: np.ndarray, side: int) -> list[object]:
    som, new = SOM((side, side)).fit(X[::2]), np.ascontiguousarray(X[1::2])
    neurons = som.codebook_.reshape(side**2, -1)
    tree, flat = cKDTree(neurons), faiss.IndexFlatL2(X.shape[1])
    flat.add(neurons)
    (ours, bmus), (by_tree, nearest), (by_faiss, _) = (
        _per_row(search, new)
        for search in (
            som.predict,
            lambda rows: tree.query(rows, workers=-1)[1],
            lambda rows: flat.search(rows, 1)[1],
        )
    )
    # Equal neurons are equally right.
    both = min(len(bmus), len(nearest))
    unlike = int((neurons[bmus[:both]] != neurons[nearest[:both]]).any(axis=1).sum())
    return [ours, by_tree, by_faiss, min(by_tree, by_faiss) / ours, unlike]


def _per_row(search: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> tuple[float, np.ndarray]:
    """On all rows, or on as many as take a quarter of a second."""
    n_rows = 128
    while True:
        seconds, found = timed(lambda n=n_rows: search(X[:n]), 0.25, 5)
        if seconds > 0.25 or n_rows >= len(X):
            return 1e6 * seconds / len(found), found
        n_rows *= 4
