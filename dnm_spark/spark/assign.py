"""Placing rows on a trained map, and counting where they fell."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, FloatType, IntegerType, StructType

from dnm_spark.model import Model
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Search
from dnm_spark.spark.arrow import Batches, in_batches_of
from dnm_spark.spark.map_source import SEARCH_BYTES
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.session import task_threads

_PLACE = {
    "neuron": IntegerType(),
    "map_row": IntegerType(),
    "map_col": IntegerType(),
    "distance": FloatType(),
    "cluster": IntegerType(),
}


def assign(
    scan: Scan, read: Callable[[pa.RecordBatch], Rows], model: Model, apart: bool = False
) -> DataFrame:
    """`id`, `label` and each row's place; all null for a row with no features.

    With `apart`, also whether the row's two best units do not touch.
    """
    schema = StructType(list(scan.carried))
    carried = list(schema.names)
    for name, kind in (_PLACE | ({"apart": BooleanType()} if apart else {})).items():
        schema.add(name, kind)
    names, lattice, metric = schema.names, model.lattice, model.settings.metric
    codebook, clusters = model.codebook, model.clusters
    assert codebook is not None
    assert clusters is not None

    def task(batches: Batches) -> Batches:
        search = Search(codebook, metric, task_threads())
        for batch in in_batches_of(batches, SEARCH_BYTES):
            rows = read(batch)
            found = search.nearest(rows.values, rows.errors, count=2 if apart else 1)
            neuron, distance = found.neurons[:, 0], found.distances[:, 0].astype(np.float32)
            place = [neuron, *np.divmod(neuron, lattice.cols), distance, clusters[neuron]]
            place += [found.apart(lattice)] if apart else []
            columns = [pa.array(values, mask=neuron == NO_NEURON) for values in place]
            yield pa.record_batch([*batch.select(carried).columns, *columns], names=names)

    return scan.map(task, schema)


def per_neuron(assignments: DataFrame, n_neurons: int) -> tuple[np.ndarray, np.ndarray]:
    """Each neuron's number of rows, and their mean distance from it (NaN with none)."""
    groups = assignments.dropna(subset="neuron").groupBy("neuron")
    neuron, count, mean = groups.agg(F.count("*"), F.avg("distance")).toArrow().columns
    hits, distance = np.zeros(n_neurons, np.int64), np.full(n_neurons, np.nan)
    hits[neuron], distance[neuron] = count, mean
    return hits, distance


def majority_labels(assignments: DataFrame) -> list[dict]:
    """Per cluster with labelled rows: its commonest `label`, that label's rows and all of them."""
    known = assignments.dropna(subset=["cluster", "label"])
    counts = known.groupBy("cluster", F.col("label").cast("string").alias("label")).count()
    best = F.min(F.struct((-F.col("count")).alias("fewer"), "label"))
    rows = counts.groupBy("cluster").agg(best, F.sum("count")).collect()
    return [
        {"cluster": cluster, "label": label, "with_label": -fewer, "labelled": labelled}
        for cluster, (fewer, label), labelled in sorted(rows)
    ]
