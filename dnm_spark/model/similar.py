"""Finding the rows of a run that are most like some queries, in a task or in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.contents import as_points
from dnm_spark.analysis.similar import Points, RowIndex, closest, ranks
from dnm_spark.errors import DnmError
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.model.trained import Model
from dnm_spark.settings import listed
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Search
from dnm_spark.tables.arrays import as_matrix
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.columns import some_of

MOST_RESULTS = 50_000_000  # queries x count, which one process holds at once
_BLOCK_VALUES = 1 << 24  # under one search tree
_INDEX_BYTES_PER_VALUE = 16

Batches = Iterable[pa.RecordBatch]  # with the columns `id` and `latent`


def check_request(ids: Any, table: Any, count: int) -> None:
    """Refuse a request that does not have one kind of query and a positive `count`."""
    if (ids is None) == (table is None):
        raise DnmError("Give either ids or a table of new rows.")
    if not isinstance(count, Integral) or count < 1:
        raise DnmError(f"count must be a whole number of at least 1, not {count!r}.")


def check_size(n_queries: int, count: int, model: Model) -> None:
    """Refuse more results than one process can merge."""
    if n_queries * min(count, model.preparation.rows) > MOST_RESULTS:
        raise DnmError(
            f"{n_queries:,} queries of {count:,} rows each are over {MOST_RESULTS:,} results; "
            "ask in several parts."
        )


def as_batch(table: pa.Table) -> pa.RecordBatch:
    """A table's rows, of which there may be none, as one batch."""
    return pa.record_batch([column.combine_chunks() for column in table], schema=table.schema)


class WantedIds:
    """The ids that were asked for, as a list or as text with commas, and of the run's `kind`."""

    def __init__(self, ids: Any, kind: pa.DataType) -> None:
        given = listed(ids) if isinstance(ids, str) else ids if isinstance(ids, Iterable) else [ids]
        self._typed = {one: _as_id(one, kind) for one in given}
        if not self._typed:
            raise DnmError("The list of ids is empty.")
        self._ids = pa.array(list(self._typed.values()), kind).drop_null().unique()

    def among(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows of a batch that have one of these ids."""
        return batch.filter(pc.is_in(batch["id"], self._ids))

    def in_order(self, found: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        """The row of each id, from all that `among` found. Each id must name exactly one."""
        present = {one for batch in found for one in batch["id"].to_pylist()} - {None}
        if lacking := [str(one) for one, typed in self._typed.items() if typed not in present]:
            raise DnmError(f"The run has no row with the id {some_of(lacking)}.")
        if len(rows := pa.concat_batches(found)) > len(present):
            counts = rows["id"].value_counts()
            repeated = counts.field(0).filter(pc.greater(counts.field(1), 1))
            raise DnmError(
                f"The id {repeated[0]} names several rows of the run; give the row as a table."
            )
        return rows.take(pc.index_in(self._ids, rows["id"]))


def _as_id(given: Any, kind: pa.DataType) -> Any:
    with suppress(pa.ArrowException, OverflowError):
        return pa.array([given if isinstance(given, str) else str(given)]).cast(kind)[0].as_py()
    with suppress(pa.ArrowException, OverflowError, TypeError):  # such as 7.0 for 7
        return pa.array([given]).cast(kind)[0].as_py()
    return None


class Comparer:
    """Turns a model's latent vectors into points and search trees."""

    def __init__(self, model: Model, threads: int) -> None:
        self._model, self._threads = model, threads

    def points(self, batch: pa.RecordBatch) -> Points:
        """The rows that have a place on the map, with their BMUs' values for missing ones."""
        model = self._model
        rows = Points(batch["id"], as_matrix(batch["latent"], "latent", model.n_latent))
        if np.isnan(rows.vectors).any() or model.settings.metric == "cosine":
            usable = np.abs(rows.vectors) > (0 if model.settings.metric == "cosine" else -1)
            rows = rows.take(np.flatnonzero(usable.any(axis=1)))
            if len(gappy := np.flatnonzero(np.isnan(rows.vectors).any(axis=1))):
                rows.vectors[gappy] = self._completed(rows.vectors[gappy])
        return rows

    def indexes(self, batches: Batches) -> Iterator[RowIndex]:
        """A search tree for each block of the rows."""
        size, metric = _BLOCK_VALUES // self._model.n_latent + 1, self._model.settings.metric
        for parts in runs_of(size, map(self.points, batches), lambda part: len(part.ids)):
            if len((rows := Points.concatenate(parts)).ids):
                yield RowIndex(rows, metric, self._threads)

    def _completed(self, vectors: np.ndarray) -> np.ndarray:
        assert self._model.codebook is not None
        bmus = self._search.nearest(vectors).neurons[:, 0]
        return as_points(Rows(vectors), bmus, self._model.codebook, self._model.settings.metric)

    @cached_property
    def _search(self) -> Search:
        assert self._model.codebook is not None
        return Search(self._model.codebook, self._model.settings.metric, self._threads)


def nearest_in(indexes: Iterable[RowIndex], queries: Points, count: int) -> Sequence[pa.Table]:
    """The `closest` rows among all the blocks, as a list that is empty if there are no blocks."""
    best: list[pa.Table] = []
    for index in indexes:
        best = [closest([*best, index.nearest(queries, count)], count)]
    return best


def as_result(found: pa.Table, queries: Points, id_name: str) -> pa.Table:
    """The `closest` rows under their public names: `query`, the id, `rank` and `distance`."""
    id_name = f"input_{id_name}" if id_name.casefold() in ("query", "rank") else id_name
    columns = {"query": queries.ids.take(found["number"]), id_name: found["id"]}
    return pa.table(columns | {"rank": ranks(found), "distance": found["distance"].cast("float")})


class StoredRows:
    """A run's `latent/`, read without Spark. Its search trees are kept, if memory allows."""

    def __init__(self, folder: Path, model: Model, threads: int) -> None:
        self._files, self._model = ParquetFiles.written(folder), model
        self._comparer, self._id = Comparer(model, threads), self._files.schema.field(0)
        needed = _INDEX_BYTES_PER_VALUE * self._files.n_rows * (model.n_latent + 1)
        self._fits = needed < psutil.virtual_memory().available / 3

    def with_ids(self, ids: Any) -> pa.RecordBatch:
        """The rows that have these ids, in that order."""
        wanted = WantedIds(ids, self._id.type)
        batches = self._held if self._fits else self._batches()
        return wanted.in_order([wanted.among(batch) for batch in batches])

    def similar(self, rows: pa.RecordBatch, count: int) -> pa.Table:
        """The `count` nearest stored rows to each of `rows`, as `as_result` gives them."""
        check_size(len(rows), count, self._model)
        queries = self._comparer.points(rows)
        indexes = self._indexes if self._fits else self._comparer.indexes(self._batches())
        return as_result(nearest_in(indexes, queries, count)[0], queries, self._id.name)

    def _batches(self) -> Batches:
        size = _BLOCK_VALUES // 4 // self._model.n_latent + 1
        return self._files.batches({"id": self._id.name, "latent": "latent"}, size)

    @cached_property
    def _held(self) -> Batches:
        return list(self._batches())

    @cached_property
    def _indexes(self) -> list[RowIndex]:
        return list(self._comparer.indexes(self._held))
