"""Placing rows on a trained map."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from dnm_spark.model import Encoded, Model
from dnm_spark.som.search import NO_NEURON, Matches, Search
from dnm_spark.spark.arrow import Batches, in_batches_of
from dnm_spark.spark.map_source import SEARCH_BYTES
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.session import task_threads
from dnm_spark.spark.shipping import shipped
from dnm_spark.tables.table import Selection

_PLACE = {
    "neuron": pa.int32(),
    "map_row": pa.int32(),
    "map_col": pa.int32(),
    "distance": pa.float32(),
    "cluster": pa.int32(),
    "outlier_score": pa.float32(),
}


class More(NamedTuple):
    """Further columns, worked out while the rows are at hand."""

    types: dict[str, pa.DataType] = {}  # noqa: RUF012
    columns: Callable[[Encoded, Matches], list[pa.Array]] = lambda *_: []
    second_best: bool = False


class Placeable(NamedTuple):
    scan: Scan
    read: Callable[[pa.RecordBatch], Encoded]

    @staticmethod
    def of(selection: Selection, model: Model) -> "Placeable":
        numbers, n_extras = selection.numbers, len(selection.numbers.names(selection.choice.extras))
        return Placeable(selection.rows, lambda batch: model.encode(numbers(batch), None, n_extras))


def assign(rows: Placeable, model: Model, more: More = More()) -> DataFrame:  # noqa: B008
    """`id`, `label` and each row's place, which is all null for a row with no features."""
    read, carried = rows.read, [field.name for field in rows.scan.carried]
    own = pa.schema(_PLACE | more.types)
    cols, metric = model.lattice.cols, model.settings.metric
    assert model.codebook is not None
    parts = model.codebook, model.clusters, model.misfit
    fetch = shipped(rows.scan.frame.sparkSession, parts, model.codebook.nbytes)

    def task(batches: Batches) -> Batches:
        codebook, clusters, misfit = fetch()
        search = Search(codebook, metric, task_threads())
        for batch in in_batches_of(batches, SEARCH_BYTES):
            encoded = read(batch)
            values, _, errors = encoded.rows
            found = search.nearest(values, errors, count=2 if more.second_best else 1)
            neuron, distance = found.neurons[:, 0], found.distances[:, 0].astype(np.float32)
            place = [neuron, *np.divmod(neuron, cols), distance, clusters[neuron]]
            place.append(misfit.scores(neuron, distance, encoded.unexplained))
            columns = [pa.array(values, mask=neuron == NO_NEURON) for values in place]
            columns = [*batch.select(carried).columns, *columns, *more.columns(encoded, found)]
            yield pa.record_batch(columns, names=[*carried, *own.names])

    return rows.scan.map(task, StructType([*rows.scan.carried, *from_arrow_schema(own)]))
