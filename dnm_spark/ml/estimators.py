"""The estimators. Their constructors take Params by keyword; `explainParams()` lists them."""

from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, MLWritable, MLWriter
from pyspark.sql import DataFrame

from dnm_spark.errors import DnmError
from dnm_spark.ml import models
from dnm_spark.ml.params import AutoencoderParams, LatentOutput, MapParams, TableParams
from dnm_spark.ml.storage import StageWriter
from dnm_spark.ml.summary import TrainingSummary
from dnm_spark.ml.training import CachedStages
from dnm_spark.model import tracking
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.training import STAGES, slots_needed
from dnm_spark.settings import Settings
from dnm_spark.spark.runtime.cleanup import spark_work


class _Estimator(TableParams, Estimator, DefaultParamsReadable, MLWritable):
    _model_class: type[models.Fitted]

    def write(self) -> MLWriter:
        return StageWriter(self, None)

    def _fit(self, dataset: DataFrame) -> models.Fitted:
        given, vector = self.given_settings(), self.getOrDefault("featuresCol")
        if self.isSet("featuresCol") and given.get("features"):
            raise DnmError("Set featuresCol or featuresCols, not both.")
        named = given.get("features") or given.get("colours")
        is_assembled = self.isSet("featuresCol") or (not named and vector in dataset.columns)
        given |= {"features": [vector]} if is_assembled else {}
        settings = Settings().changed(self._defaults(is_assembled) | given)
        if self.getOrDefault("mlflow"):
            tracking.check()
        has_map = isinstance(self, MapParams)
        names = STAGES if has_map else STAGES[: STAGES.index("map")]
        stages = CachedStages(dataset, settings, self.getOrDefault("device") if has_map else "cpu")
        with spark_work():
            stages.check(dataset.sparkSession, slots_needed(names, settings))
            fitted = self._fitted(stages.run(names), stages)
        fitted._summary = TrainingSummary(fitted.model, stages.neurons, stages.moments)
        if self.getOrDefault("mlflow"):
            tracking.log(fitted.model)
        # As in MLlib, the model shares this uid, so the estimator's param maps apply to it.
        return self._copyValues(fitted._resetUid(self.uid))

    def _fitted(self, model: Model, stages: CachedStages) -> models.Fitted:
        """The fitted stage, made while `stages` still holds the training rows."""
        return self._model_class(model)

    def _defaults(self, is_assembled: bool) -> dict[str, Any]:
        return {}


class DeepNeuralMap(AutoencoderParams, MapParams, _Estimator):
    """An autoencoder and a map of its latent vectors, as `dnm fit` trains them."""

    _model_class = models.DeepNeuralMapModel


class Autoencoder(LatentOutput, AutoencoderParams, _Estimator):
    """An autoencoder without a map. Its model adds each row's latent vector."""

    _model_class = models.AutoencoderModel


class SelfOrganizingMap(MapParams, _Estimator):
    """A map without an autoencoder. Like KMeans, it does not scale the vectors of `featuresCol`."""

    _model_class = models.SelfOrganizingMapModel

    def _defaults(self, is_assembled: bool) -> dict[str, Any]:
        as_they_are = {"scale": "none", "missing_codes": []} if is_assembled else {}
        return {"autoencoder": "none"} | as_they_are
