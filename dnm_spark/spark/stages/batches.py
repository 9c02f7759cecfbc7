"""The passes that learn how batches differ, and that take those differences out."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from dnm_spark.analysis.batches import BatchCorrection, BatchSums, coarse_shape
from dnm_spark.model.columns import latent_columns, stored_encoding
from dnm_spark.model.placing import new_batch_sums, with_batches
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.plan import Plan
from dnm_spark.som.search import Search
from dnm_spark.som.training import train
from dnm_spark.spark.runtime.arrow import Batches, in_batches_of
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan, reduced
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import SEARCH_BYTES
from dnm_spark.spark.stages.encode import Latent
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.tables.arrays import as_lists
from dnm_spark.tables.extraction import Extractor


def correct_batches(
    raw: Latent, model: Model, earlier: BatchCorrection | None
) -> tuple[Model, Scan]:
    """Learn the correction of `raw` vectors, or add their new batches to an `earlier` one.

    Returns the model with that correction, and the corrected rows.
    """
    spark, n_latent, seed = raw.rows.frame.sparkSession, model.n_latent, model.settings.seed
    if earlier:
        codebook = earlier.codebook
    else:
        shape = coarse_shape(model.preparation.rows, len(model.preparation.batches), n_latent)
        plan = Plan(shape, final_sigma=0.5, seed=seed)
        codebook = train(SparkSource(raw, "euclidean"), plan, all_cores())
    fetch_codebook = broadcast(spark, codebook, codebook.nbytes)

    def pieces(batches: Batches) -> Iterator[BatchSums]:
        search = Search(own := fetch_codebook(), threads=task_threads())
        for batch in in_batches_of(batches, SEARCH_BYTES):
            encoded = stored_encoding(batch, n_latent)
            yield BatchSums.of(encoded.rows, encoded.batches, own, search)

    sums = reduced(raw.scan(), pieces, BatchSums.merge)
    assert sums is not None
    correction = earlier.extended(sums) if earlier else BatchCorrection.learn(sums, codebook, seed)
    fetch = broadcast(spark, correction, correction.nbytes)

    schema = pa.schema([*raw.rows.carried, *latent_columns(model).types.items()])

    def corrected(batch: pa.RecordBatch) -> pa.RecordBatch:
        encoded = stored_encoding(batch, n_latent)
        values = as_lists(fetch()(encoded.rows.values, encoded.batches))
        return pa.record_batch({n: values if n == "latent" else batch[n] for n in schema.names})

    rows = raw.rows.then(lambda batches: map(corrected, batches), schema)
    return replace(model, correction=correction), rows


def adapted(model: Model, values: Scan, extractor: Extractor) -> Model:
    """The model with a correction for the batches among these rows that it does not know."""
    if not model.correction:
        return model
    encoder = model.without_map()
    fetch = broadcast(values.frame.sparkSession, encoder, encoder.nbytes)
    sums = reduced(values, lambda rows: new_batch_sums(fetch(), rows, extractor), BatchSums.merge)
    return with_batches(model, sums)
