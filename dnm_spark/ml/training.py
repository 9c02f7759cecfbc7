"""Training on a DataFrame, whose rows stay in Spark."""

from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame

from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.records import autoencoder_record, prepare_record
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.devices import Device
from dnm_spark.som.training import train
from dnm_spark.spark.io.frames import FrameTable
from dnm_spark.spark.runtime.arrow import PACKED, pack, unpack
from dnm_spark.spark.runtime.barrier import check_horovod, check_slots
from dnm_spark.spark.runtime.cleanup import persisted, spark_work
from dnm_spark.spark.runtime.gpus import check_gpus
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import tasks_for
from dnm_spark.spark.stages.autoencoder import train_autoencoder
from dnm_spark.spark.stages.encode import encode
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.spark.stages.results import with_clusters
from dnm_spark.tables.learning import chosen, learn_preparation


def trained(frame: DataFrame, settings: Settings, device: Device | None) -> Model:
    """With no `device`, the model has no map."""
    spark, plan, is_deep = frame.sparkSession, settings.plan(), settings.autoencoder != "none"
    check_horovod(settings.workers if is_deep else 1)
    with spark_work():
        check_slots(spark, settings.workers if is_deep else 1)
        check_gpus(spark, device or "cpu")
        table = FrameTable(frame)
        selection, preparation = learn_preparation(table, *chosen(table, settings), settings)
        model = Model(settings, preparation, {})
        model = model.with_record("prepare", prepare_record(preparation, table.layout))
        if is_deep:
            network = train_autoencoder(selection, preparation, settings)
            model = replace(model, network=network.network)
            model = model.with_record("autoencoder", autoencoder_record(network, model))
        model = model.with_record("encode", {"latent": model.n_latent})
        if device is None:
            return model
        latent = _KeptLatent(encode(selection, model), (preparation.rows, model.n_latent))
        codebook = train(SparkSource(latent, plan.metric, device=device), plan, all_cores())
        model = replace(model, codebook=codebook).with_record("map", {"map": [*codebook.shape[:2]]})
        model, measures = with_clusters(model, latent, umatrix(codebook, model.lattice))
        return model.with_record("results", measures)


class _KeptLatent:
    """Latent vectors in whole batches, which Spark holds and hands over far quicker than rows."""

    def __init__(self, vectors: Scan, shape: tuple[int, int]) -> None:
        self.shape, self.tasks = shape, tasks_for(vectors.frame.sparkSession, shape[0] * shape[1])
        self._blocks = persisted(vectors.map(lambda batches: map(pack, batches), PACKED))

    def scan(self, *, tasks: int | None = None) -> Scan:
        # Each task builds the search and a table of sums, so many small ones would be slow.
        return Scan(self._blocks.coalesce(tasks or self.tasks), pa.schema([]), unpack)
