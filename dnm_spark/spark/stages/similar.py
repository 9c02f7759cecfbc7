"""The nearest rows to some queries, on Spark. Each task searches its own rows."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from dnm_spark.analysis.similar import Points, closest
from dnm_spark.model.similar import Comparer, WantedIds, nearest_in
from dnm_spark.model.trained import Model
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan, reduced
from dnm_spark.spark.runtime.tasks import task_threads


def rows_with_ids(latent: Scan, ids: Any) -> pa.RecordBatch:
    """The latent rows that have these ids, in that order."""
    wanted = WantedIds(ids, latent.schema.field("id").type)
    found = latent.then(lambda batches: filter(len, map(wanted.among, batches)), latent.schema)
    return wanted.in_order(found.collect().to_batches())


def nearest_rows(latent: Scan, model: Model, queries: Points, count: int) -> pa.Table:
    """The `closest` of the latent rows to each query."""
    n_bytes = model.nbytes + queries.ids.nbytes + queries.vectors.nbytes
    fetch = broadcast(latent.frame.sparkSession, (model, queries), n_bytes)

    def pieces(batches: Batches) -> Iterable[pa.Table]:
        model, queries = fetch()
        return nearest_in(Comparer(model, task_threads()).indexes(batches), queries, count)

    found = reduced(latent, pieces, partial(closest, count=count))
    assert found is not None
    return found
