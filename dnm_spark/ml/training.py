"""The training sequence on a DataFrame, whose rows stay in Spark's cache between the stages."""

from pyspark.sql import DataFrame

from dnm_spark.pipeline.training import Stages
from dnm_spark.progress.display import Reporter
from dnm_spark.settings import Settings
from dnm_spark.som.devices import Device
from dnm_spark.spark.io.frames import FrameTable
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages.encode import CachedLatent
from dnm_spark.spark.stages.selecting import meeting


class CachedStages(Stages):
    """Needs no folder that the executors share, and so has no checkpoints."""

    def __init__(self, frame: DataFrame, settings: Settings, device: Device) -> None:
        super().__init__(settings, device, Reporter())
        self._table = FrameTable(meeting(frame, settings.where) if settings.where else frame)

    @property
    def rows(self) -> Scan:
        """The encoded rows, with any `label`."""
        return self._latent.rows

    def _store_latent(self, vectors: Scan) -> None:
        self._latent = self._held(vectors)

    def _held(self, vectors: Scan) -> CachedLatent:
        return CachedLatent(vectors, (self.model.preparation.rows, self.model.n_latent))
