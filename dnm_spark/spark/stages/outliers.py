"""The top outliers of a run, and the features that make each one odd."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dnm_spark.model.columns import stored_encoding, stored_rows
from dnm_spark.model.odd_features import odd_features
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import Search
from dnm_spark.spark.runtime.arrow import Batches, collected
from dnm_spark.spark.runtime.scan import Scan

TOP_OUTLIERS = 25


def top_outliers(placed: DataFrame, latent: Scan, model: Model) -> list[dict]:
    """The rows with the highest outlier scores, each with its `odd_features`.

    `placed` has the columns of `assignments/`, and `latent` the same rows' ids and vectors.
    """
    worst = placed.dropna(subset="neuron").orderBy(F.desc("outlier_score"), "id")
    texts = [F.col(name).cast("string") for name in ("id", "label") if name in placed.columns]
    shown = [*texts, *map(F.col, ("neuron", "cluster", "outlier_score"))]
    top = collected(worst.limit(TOP_OUTLIERS).select(*shown, "distance", F.col("id").alias("key")))
    rows = _latent_rows(top, latent, model)
    encoded, bmus = stored_encoding(rows, model.n_latent), top["neuron"].to_numpy()
    listed = top.drop_columns(["distance", "key"]).to_pylist()
    features = odd_features(model, encoded, bmus, all_cores())
    return [row | {"odd_features": own} for row, own in zip(listed, features, strict=True)]


def _latent_rows(top: pa.Table, latent: Scan, model: Model) -> pa.RecordBatch:
    """The latent row of each of `top`. Ids can repeat, so its distance to its BMU must fit too."""
    assert model.codebook is not None
    ids = top["key"].combine_chunks().cast(latent.schema.field("id").type, safe=False)
    vectors = model.codebook.reshape(model.lattice.size, -1)[top["neuron"].to_numpy()]
    distances, metric = top["distance"].to_numpy(), model.settings.metric

    def best_fits(batch: pa.RecordBatch) -> pa.RecordBatch:
        values, _, errors = stored_rows(batch, vectors.shape[1])
        best = []
        for i, (vector, distance) in enumerate(zip(vectors, distances, strict=True)):
            found = Search(vector[None], metric).nearest(values, errors).distances[:, 0]
            other_id = ~pc.is_in(batch["id"], ids[i : i + 1]).to_numpy(zero_copy_only=False)
            best.append(np.lexsort((np.abs(found - distance), other_id))[0])
        return batch.take(best)

    def task(batches: Batches) -> Batches:
        with_ids = (batch.filter(pc.is_in(batch["id"], ids)) for batch in batches)
        return (x if len(x) <= len(ids) else best_fits(x) for x in with_ids if len(x))

    return best_fits(pa.concat_batches(latent.then(task, latent.schema).collect().to_batches()))
