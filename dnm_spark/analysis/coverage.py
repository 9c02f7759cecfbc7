"""Where a reference table covers a map, and weights that make it resemble the map's own table."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csgraph

from dnm_spark.analysis.watershed import equal_cells, touching
from dnm_spark.som.lattice import Lattice

ROWS_PER_CELL = 10  # a fair reference leaves such a cell empty once in thousands of times


class Coverage:
    """Which parts of a map a reference table covers.

    A reference has too few rows to fill a fine map's neurons. So the map is divided into cells,
    each of which would get `ROWS_PER_CELL` rows from a random sample of the reference's size. A
    cell is covered if it has any.

    `bmus` are the reference rows' neurons, and `hits` the table's rows per neuron.
    """

    def __init__(
        self, bmus: np.ndarray, hits: np.ndarray, umatrix: np.ndarray, lattice: Lattice
    ) -> None:
        self._bmus = bmus
        self._cells = equal_cells(hits, max(len(bmus) // ROWS_PER_CELL, 1), umatrix, lattice)
        self._counts = np.bincount(self._cells[bmus], minlength=self._cells.max() + 1)
        #: Per neuron
        self.covered: np.ndarray = self._counts[self._cells] > 0

    def weights(self, hits: np.ndarray) -> np.ndarray:
        """Return how many rows each reference row stands for, given the `hits` per neuron."""
        cells = self._cells[self._bmus]
        return np.bincount(self._cells, hits)[cells] / self._counts[cells]


def uncovered_regions(hits: np.ndarray, lattice: Lattice, covered: np.ndarray) -> pd.DataFrame:
    """List the neurons that hold uncovered rows, grouped into connected regions.

    `hits` counts each neuron's uncovered rows. Region 0 has the most.
    """
    parts = csgraph.connected_components(touching(lattice, ~covered | (hits > 0)))[1]
    neurons = np.flatnonzero(hits)
    sizes = np.bincount(parts[neurons], hits[neurons])
    region = np.argsort(np.argsort(-sizes, kind="stable"))[parts[neurons]]
    map_row, map_col = np.divmod(neurons, lattice.cols)
    columns = {"region": region, "neuron": neurons, "map_row": map_row, "map_col": map_col}
    frame = pd.DataFrame(columns | {"hits": hits[neurons]})
    return frame.sort_values(["region", "neuron"], ignore_index=True)


def distribution(values: np.ndarray, weights: np.ndarray, classes: pa.Array | None) -> pa.Table:
    """Tabulate the reference's answers, with and without `weights`.

    There is a row per class or, for numbers, per bin from `low` to `high`.
    """
    if classes is None:
        # Sixty equal bins for the bulk, and one for each tail, which may reach far.
        bulk = np.linspace(np.quantile(values, 0.001), np.quantile(values, 0.999), 61)
        edges = np.unique([values.min(), *bulk, values.max()])
        edges = edges.repeat(2) if len(edges) == 1 else edges
        columns = {"low": edges[:-1], "high": edges[1:]}
        values = np.minimum(edges.searchsorted(values, "right") - 1, len(edges) - 2)
    else:
        columns = {"class": classes}
    shares = np.bincount(values, weights) / (weights.sum() or 1)
    return pa.table(columns | {"share": shares, "unweighted": np.bincount(values) / len(values)})
