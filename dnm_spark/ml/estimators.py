"""The estimators. Their constructors take Params by keyword; `explainParams()` lists them."""

from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, MLWritable, MLWriter
from pyspark.sql import DataFrame

from dnm_spark.errors import DnmError
from dnm_spark.ml import models
from dnm_spark.ml.params import AutoencoderParams, LatentOutput, MapParams, TableParams
from dnm_spark.ml.storage import StageWriter
from dnm_spark.ml.training import trained
from dnm_spark.model import tracking
from dnm_spark.settings import Settings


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
        device = self.getOrDefault("device") if isinstance(self, MapParams) else None
        model = trained(dataset, settings, device)
        if self.getOrDefault("mlflow"):
            tracking.log(model)
        # As in MLlib, the model shares this uid, so the estimator's param maps apply to it.
        return self._copyValues(self._model_class(model)._resetUid(self.uid))

    def _defaults(self, is_assembled: bool) -> dict[str, Any]:
        return {}


class DeepNeuralMap(AutoencoderParams, MapParams, _Estimator):
    """An autoencoder and a map of its latent vectors, as `dnm fit` trains them."""

    _model_class = models.DeepNeuralMapModel


class Autoencoder(LatentOutput, AutoencoderParams, _Estimator):
    """The autoencoder alone."""

    _model_class = models.AutoencoderModel


class SelfOrganizingMap(MapParams, _Estimator):
    """The map alone. Like KMeans, it takes the vectors of `featuresCol` as they are."""

    _model_class = models.SelfOrganizingMapModel

    def _defaults(self, is_assembled: bool) -> dict[str, Any]:
        as_they_are = {"scale": "none", "missing_codes": []} if is_assembled else {}
        return {"autoencoder": "none"} | as_they_are
