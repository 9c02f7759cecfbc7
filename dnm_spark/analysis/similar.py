"""The exact nearest rows to some queries, found one block of rows at a time.

A tree over each block rules out nearly all of its rows. The blocks' answers merge to that of the
whole table however it was cut, because the lowest id wins every tie.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.som.search import Metric, Search


class Points(NamedTuple):
    """Rows' ids and their complete vectors."""

    ids: pa.Array
    vectors: np.ndarray

    def take(self, which: np.ndarray) -> "Points":
        return Points(self.ids.take(which), self.vectors.take(which, axis=0))

    @staticmethod
    def concatenate(parts: Sequence["Points"]) -> "Points":
        ids, vectors = zip(*parts, strict=True)
        return Points(pa.concat_arrays(ids), np.concatenate(vectors))


class RowIndex:
    """A search tree over a block of rows, of which there must be at least one."""

    def __init__(self, rows: Points, metric: Metric, threads: int = 1) -> None:
        if not pc.all(pc.less_equal(rows.ids[:-1], rows.ids[1:]), skip_nulls=False).as_py():
            rows = rows.take(pc.sort_indices(rows.ids).to_numpy())
        self.rows, self._search = rows, Search(rows.vectors, metric, threads)

    def nearest(self, queries: Points, count: int) -> pa.Table:
        """Candidates for `closest`: a query's `number`, a row's `id`, and their `distance`.

        Each query has its `count` nearest rows among them, other than itself: a row at distance 0
        with the query's id.
        """
        found = self._search.nearest(queries.vectors, count=min(count + 1, len(self.rows.ids)))
        numbers = np.arange(len(queries.ids)).repeat(found.neurons.shape[1])
        ids, distances = self.rows.ids.take(found.neurons.ravel()), found.distances.ravel()
        itself = _equal(ids, queries.ids.take(numbers)) & (distances == 0)
        return pa.table({"number": numbers, "id": ids, "distance": distances}).filter(~itself)


def closest(candidates: Sequence[pa.Table], count: int) -> pa.Table:
    """The `count` nearest of the candidates for each query, in order."""
    keys = [(name, "ascending") for name in ("number", "distance", "id")]
    ordered = pa.concat_tables(candidates).sort_by(keys)
    return ordered.filter(ranks(ordered) <= count)


def ranks(ordered: pa.Table) -> np.ndarray:
    """Each row's place among those of its query, from 1."""
    numbers = ordered["number"].to_numpy()
    return (np.arange(1, len(numbers) + 1) - numbers.searchsorted(numbers)).astype(np.int32)


def _equal(ids: pa.Array, others: pa.Array) -> np.ndarray:
    with suppress(pa.ArrowException):  # another table's ids may be of another kind
        return pc.equal(ids, others).fill_null(False).to_numpy(zero_copy_only=False)
    return np.zeros(len(ids), bool)
