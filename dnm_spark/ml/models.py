"""The fitted stages. `transform` adds columns with one function: it is lazy, with no shuffle."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import ml
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.ml.params import AutoencoderParams, LatentOutput, MapParams, TableParams
from dnm_spark.ml.storage import Reader, Writer
from dnm_spark.model import Model
from dnm_spark.placing import PLACE, Placer, as_pandas, place_in_memory
from dnm_spark.som.compiled import all_cores
from dnm_spark.spark.arrow import arrow_schema, spark_schema
from dnm_spark.spark.frames import quoted
from dnm_spark.spark.shipping import shipped
from dnm_spark.spark.tasks import task_threads
from dnm_spark.tables.arrays import as_lists, is_vector
from dnm_spark.tables.layout import Layout
from dnm_spark.tables.numbers import Numbers

_LATENT = pa.field("latent", pa.list_(pa.float32()))


class Fitted(TableParams, ml.Model, MLReadable, MLWritable):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    @property
    def metrics(self) -> dict[str, Any]:
        return self.model.metrics

    def write(self) -> MLWriter:
        return Writer(self, self.model)

    @classmethod
    def read(cls) -> MLReader:
        """It also loads a run folder."""
        return Reader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        prefix = self.getOrDefault("outputPrefix") if isinstance(self, MapParams) else None
        names = {} if prefix is None else {name: prefix + name for name in PLACE.names}
        names |= {"latent": latent} if (latent := self.getOrDefault("outputCol")) else {}
        present = {name.casefold() for name in dataset.columns}
        if taken := [name for name in names.values() if name.casefold() in present]:
            param = "outputCol" if taken[0] == latent else "outputPrefix"
            raise DnmError(f"The DataFrame already has a column '{taken[0]}'; set {param}.")
        whole = f"_{self.uid}"
        added = {new: F.col(whole)[name] for name, new in names.items()}
        if latent:
            added[latent] = F.when(added[latent].isNotNull(), array_to_vector(added[latent]))
        scored = _scored(dataset, self.model, prefix is not None, bool(latent))
        return dataset.withColumn(whole, scored).withColumns(added).drop(whole)


class _WithMap(MapParams, Fitted):
    def __init__(self, model: Model) -> None:
        if model.clusters is None:
            raise DnmError("This model has no map; load it as an AutoencoderModel.")
        super().__init__(model)

    @property
    def codebook(self) -> np.ndarray:
        """(rows, cols, features), in the units of the latent vectors or the scaled features."""
        assert self.model.codebook is not None
        return self.model.codebook

    def assign(self, data: pd.DataFrame | np.ndarray) -> pd.DataFrame:
        """The columns that `transform` adds, for rows in memory."""
        return place_in_memory(self._placer, data)

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self.model, all_cores())


class DeepNeuralMapModel(AutoencoderParams, _WithMap):
    """Adds the columns of `assignments/`, and with `outputCol` the latent vector."""


class SelfOrganizingMapModel(_WithMap):
    """Adds the columns of `assignments/`."""


class AutoencoderModel(LatentOutput, AutoencoderParams, Fitted):
    """Adds the latent vector as `outputCol`, by default `latent`; null for a row with no values."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.without_map())


def _scored(frame: DataFrame, model: Model, place: bool, latent: bool) -> Column:
    layout, preparation = Layout(arrow_schema(frame.schema)), model.preparation
    choice, old = preparation.match(layout.numeric), preparation.choice
    # No row may be looked at, so an array is taken to be as long as the model's.
    widths = dict(zip(choice.numeric, map(preparation.widths.get, old.numeric), strict=False))
    numbers = Numbers.of(choice, layout, lambda name: widths.get(name) or 1)
    preparation.check_widths(numbers)
    schema = pa.schema([*PLACE] * place + [_LATENT] * latent)
    fetch = shipped(frame.sparkSession, model, model.nbytes)

    def score(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        own = fetch()
        placer = Placer(own, task_threads()) if place else None
        for rows in frames:
            encoded = own.encode(numbers(pa.RecordBatch.from_pandas(rows, preserve_index=False)))
            columns, values = placer(encoded)[0] if placer else [], encoded.rows.values
            if latent:
                columns.append(pc.if_else(np.isnan(values).all(axis=1), None, as_lists(values)))
            yield as_pandas(pa.table(columns, schema=schema))

    inputs = (_input(name, layout).alias(f"c{i}") for i, name in enumerate(numbers.columns))
    return F.pandas_udf(score, spark_schema(schema))(F.struct(*inputs))  # type: ignore[call-overload]


def _input(name: str, layout: Layout) -> Column:
    column, kind = F.col(quoted(name)), layout.schema.field(name).type
    if is_vector(kind):
        return F.when(column.isNotNull(), vector_to_array(column))
    return column.cast("double") if pa.types.is_decimal(kind) else column
