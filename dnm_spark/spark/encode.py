"""`latent/`: writing it from a table, and reading it back for the map."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DoubleType, FloatType, StructField, StructType

from dnm_spark.model import Model
from dnm_spark.som.rows import Rows
from dnm_spark.spark.arrow import Batches, as_lists
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.table import Selection, as_matrix

_OWN_COLUMNS = {
    "latent",
    "latent_error",
    "latent_weight",
    "neuron",
    "map_row",
    "map_col",
    "distance",
    "cluster",
}


def carried_names(choice: Choice) -> dict[str, str]:
    """What `id` and `label` are called in results: as in the table, unless that name is taken."""
    names, taken = {}, set(_OWN_COLUMNS)
    for part, name in ("id", choice.id or "row_id"), ("label", choice.label):
        while name and name.casefold() in taken:
            name = f"input_{name}"
        if name:
            names[part] = name
            taken.add(name.casefold())
    return names


def carried_schema(frame: DataFrame) -> StructType:
    carried = [name for name in ("id", "label") if name in frame.columns]
    return StructType([StructField(name, frame.schema[name].dataType) for name in carried])


def with_carried_names(frame: DataFrame, choice: Choice) -> DataFrame:
    names = carried_names(choice)
    return frame.toDF(*(names.get(column, column) for column in frame.columns))


def encode(selection: Selection, model: Model) -> DataFrame:
    """The id, the label if any, `latent`, and `latent_error` and `latent_weight` if any."""
    choice, numbers, schema = selection.choice, selection.numbers, carried_schema(selection.rows)
    carried = list(schema.names)
    schema.add("latent", ArrayType(FloatType()))
    if choice.errors:
        schema.add("latent_error", ArrayType(FloatType()))
    if choice.weight:
        schema.add("latent_weight", DoubleType())
    names = schema.names

    def task(batches: Batches) -> Batches:
        for batch in batches:
            rows = model.latent(numbers(batch), choice.weight)
            columns = [*batch.select(carried).columns, as_lists(rows.values)]
            columns += [] if rows.errors is None else [as_lists(rows.errors)]
            columns += [] if rows.weights is None else [rows.weights]
            yield pa.record_batch(columns, names=names)

    return with_carried_names(selection.rows.mapInArrow(task, schema), choice)


def without_carried_names(latent: DataFrame) -> DataFrame:
    """`latent/` with its leading columns called `id` and `label` again."""
    first = latent.columns.index("latent")
    return latent.toDF(*["id", "label"][:first], *latent.columns[first:])


@dataclass(frozen=True)
class LatentRows:
    """Reads batches of `latent/`."""

    n_latent: int

    def __call__(self, batch: pa.RecordBatch) -> Rows:
        def matrix(name: str) -> np.ndarray | None:
            return (
                as_matrix(batch[name], name, self.n_latent) if name in batch.schema.names else None
            )

        weighted = "latent_weight" in batch.schema.names
        weights = batch["latent_weight"].to_numpy() if weighted else None
        return Rows(
            as_matrix(batch["latent"], "latent", self.n_latent), weights, matrix("latent_error")
        )
