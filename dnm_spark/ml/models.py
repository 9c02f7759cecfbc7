"""The fitted stages. `transform` adds columns with one function: it is lazy, with no shuffle."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pyspark import ml
from pyspark.ml.functions import array_to_vector
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.ml.inputs import stand_ins
from dnm_spark.ml.params import AutoencoderParams, LatentOutput, MapParams, TableParams
from dnm_spark.ml.storage import StageReader, StageWriter
from dnm_spark.ml.summary import TrainingSummary
from dnm_spark.model.columns import LATENT_VECTOR, PLACE, PLACEMENT
from dnm_spark.model.placing import InMemory
from dnm_spark.model.trained import Model
from dnm_spark.spark.stages.transform import scored


class Fitted(TableParams, ml.Model, MLReadable, MLWritable):
    """What the fitted stages share: the trained `model`, its measures, saving and `transform`."""

    _summary: TrainingSummary | None = None

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    @property
    def metrics(self) -> dict[str, Any]:
        """The measures that a run's `metrics.json` holds. They are saved with the model."""
        return self.model.metrics

    @property
    def hasSummary(self) -> bool:
        """Whether there is a `summary`. As in MLlib, a model that was loaded has none."""
        return self._summary is not None

    @property
    def summary(self) -> TrainingSummary:
        """How well the model fits its training rows, and how many each neuron and cluster has."""
        if self._summary is None:
            raise DnmError("A model that was loaded has no summary; its measures are in `metrics`.")
        return self._summary

    def write(self) -> MLWriter:
        return StageWriter(self, self._save_to)

    @classmethod
    def read(cls) -> MLReader:
        """A reader for a saved model. It also loads a run folder."""
        return StageReader(cls._load_from)

    def _save_to(self, folder: Path) -> None:
        self.model.save(folder)

    @classmethod
    def _load_from(cls, folder: Path) -> Self:
        return cls(Model.load(folder))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        prefix = self.getOrDefault("outputPrefix") if isinstance(self, MapParams) else None
        names = {} if prefix is None else {name: prefix + name for name in PLACE.names}
        names |= {"latent": latent} if (latent := self.getOrDefault("outputCol")) else {}
        present = {name.casefold() for name in dataset.columns}
        if taken := [name for name in names.values() if name.casefold() in present]:
            param = "outputCol" if taken[0] == latent else "outputPrefix"
            raise DnmError(f"The DataFrame already has a column '{taken[0]}'; set {param}.")
        if len({name.casefold() for name in names.values()}) < len(names):
            raise DnmError(f"outputCol '{latent}' is also a column of a row's place; change it.")
        whole = f"_{self.uid}"
        added = {new: F.col(whole)[name] for name, new in names.items()}
        if latent:
            added[latent] = F.when(added[latent].isNotNull(), array_to_vector(added[latent]))
        sources = stand_ins(self, self.model, dataset.columns)
        outputs = [PLACEMENT] * (prefix is not None) + [LATENT_VECTOR] * bool(latent)
        column = scored(dataset, self.model, outputs, sources)
        return dataset.withColumn(whole, column).withColumns(added).drop(whole)


class _WithMap(MapParams, Fitted, InMemory):
    def __init__(self, model: Model) -> None:
        if model.clusters is None:
            raise DnmError("This model has no map; load it as an AutoencoderModel.")
        super().__init__(model)

    @property
    def codebook(self) -> np.ndarray:
        """The neurons, (rows, cols, features), in the units of the vectors that were mapped."""
        assert self.model.codebook is not None
        return self.model.codebook


class DeepNeuralMapModel(AutoencoderParams, _WithMap):
    """Adds the columns of `assignments/`, and with `outputCol` the latent vector."""


class SelfOrganizingMapModel(_WithMap):
    """Adds the columns of `assignments/`."""


class AutoencoderModel(LatentOutput, AutoencoderParams, Fitted):
    """Adds the latent vector as `outputCol`, by default `latent`; null for a row with no values."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.without_map())
