"""Deep neural maps as stages of a `pyspark.ml.Pipeline`. They need no shared folder."""

from dnm_spark.ml.estimators import Autoencoder, DeepNeuralMap, SelfOrganizingMap
from dnm_spark.ml.features import MapFeatures, MapFeaturesModel
from dnm_spark.ml.models import AutoencoderModel, DeepNeuralMapModel, SelfOrganizingMapModel

__all__ = [
    "Autoencoder",
    "AutoencoderModel",
    "DeepNeuralMap",
    "DeepNeuralMapModel",
    "MapFeatures",
    "MapFeaturesModel",
    "SelfOrganizingMap",
    "SelfOrganizingMapModel",
]
