"""The map as a step before a classifier: `dnm_spark.MapFeatures` for DataFrames."""

from pathlib import Path
from typing import Any, Self

from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.ml.estimators import SelfOrganizingMap
from dnm_spark.ml.inputs import stand_ins
from dnm_spark.ml.models import SelfOrganizingMapModel
from dnm_spark.ml.params import ClassifierOutput
from dnm_spark.ml.training import CachedStages
from dnm_spark.model.classes import ClassesOnMap, classifier_vector
from dnm_spark.model.trained import Model
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.stages.classes import classes_on_map
from dnm_spark.spark.stages.transform import scored


class MapFeaturesModel(ClassifierOutput, SelfOrganizingMapModel):
    """Adds the vector `outputCol`, which is null for a row with no values.

    It holds the row's features as the map sees them, its position on the map from -1 to 1, and the
    share of each of the `classes` among the training rows near it.
    """

    def __init__(self, model: Model, classes: ClassesOnMap | None = None) -> None:
        super().__init__(model)
        self._classes = classes

    @property
    def classes(self) -> list:
        """The labels, in the order of their shares."""
        return self._classes.labels.tolist() if self._classes else []

    def _save_to(self, folder: Path) -> None:
        if self._classes:
            self._classes.save(folder)
        super()._save_to(folder)

    @classmethod
    def _load_from(cls, folder: Path) -> Self:
        return cls(model := Model.load(folder), ClassesOnMap.load(folder, model))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        name, classes = self.getOrDefault("outputCol"), self._classes
        if name.casefold() in {column.casefold() for column in dataset.columns}:
            raise DnmError(f"The DataFrame already has a column '{name}'; set outputCol.")
        fetch = broadcast(dataset.sparkSession, classes, classes.nbytes if classes else 0)
        sources = stand_ins(self, self.model, dataset.columns)
        found = scored(dataset, self.model, [classifier_vector(fetch)], sources)
        values = F.col(whole := f"_{self.uid}")["vector"]
        vector = F.when(values.isNotNull(), array_to_vector(values))
        return dataset.withColumn(whole, found).withColumn(name, vector).drop(whole)


class MapFeatures(ClassifierOutput, SelfOrganizingMap):
    """A map whose model gives a classifier each row's position, and the classes' shares round it.

    The classes are those of `labelCol`, by default `label`. A row's shares come from the training
    rows of other folds, so the classifier that follows in a `Pipeline` sees no row's own label.
    """

    def _fit(self, dataset: DataFrame) -> Any:
        if not self.getOrDefault("shares") or self.getOrDefault("labelCol"):
            return super()._fit(dataset)
        if "label" not in dataset.columns:
            raise DnmError("MapFeatures needs the classes: set labelCol, or shares=False.")
        return self.copy({self.getParam("labelCol"): "label"})._fit(dataset)

    def _fitted(self, model: Model, stages: CachedStages) -> MapFeaturesModel:
        has_shares = self.getOrDefault("shares")
        return MapFeaturesModel(model, classes_on_map(stages.rows, model) if has_shares else None)
