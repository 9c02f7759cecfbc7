"""`latent/`: writing it from a table, and reading it back for the map."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, DoubleType, FloatType, StructType

from dnm_spark.model import Encoded, Model
from dnm_spark.som.rows import Rows
from dnm_spark.spark.arrow import Batches, as_lists
from dnm_spark.spark.scan import Scan
from dnm_spark.tables.arrays import as_matrix
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.parquet import own_table
from dnm_spark.tables.table import Selection

_OWN_COLUMNS = {
    "latent",
    "latent_error",
    "latent_weight",
    "neuron",
    "map_row",
    "map_col",
    "distance",
    "cluster",
    "outlier_score",
    "reconstruction_error",
    "prediction",
    "probability",
    "uncertainty",
    "covered",
    "selected",
    "reference_weight",
    "extras",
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


def with_carried_names(frame: DataFrame, choice: Choice) -> DataFrame:
    names = carried_names(choice)
    return frame.toDF(*(names.get(column, column) for column in frame.columns))


def encode(selection: Selection, model: Model) -> DataFrame:
    """The id, the label if any, `latent`, and such errors and weights as the rows have."""
    choice, numbers, schema = (
        selection.choice,
        selection.numbers,
        StructType(list(selection.rows.carried)),
    )
    carried = list(schema.names)
    schema.add("latent", ArrayType(FloatType()))
    if choice.errors:
        schema.add("latent_error", ArrayType(FloatType()))
    if choice.weight:
        schema.add("latent_weight", DoubleType())
    if model.network:
        schema.add("reconstruction_error", FloatType())
    names = schema.names

    def task(batches: Batches) -> Batches:
        for batch in batches:
            rows, unexplained, _ = model.encode(numbers(batch), choice.weight)
            columns = [*batch.select(carried).columns, as_lists(rows.values)]
            columns += [] if rows.errors is None else [as_lists(rows.errors)]
            columns += [] if rows.weights is None else [rows.weights]
            columns += [] if unexplained is None else [unexplained]
            yield pa.record_batch(columns, names=names)

    return with_carried_names(selection.rows.map(task, schema), choice)


class Latent:
    """`latent/`, with its leading columns called `id` and `label` again."""

    def __init__(self, spark: SparkSession, folder: Path, n_latent: int) -> None:
        self._table = own_table(spark, folder)
        self.shape = self._table.n_rows, n_latent
        self.tasks = self._table.tasks(n_latent)
        self.read = partial(_rows, n_latent)
        self.encoded = partial(_encoded, n_latent)

    def scan(self, *parts: str, tasks: int | None = None) -> Scan:
        """The vectors, and those of the `parts` ("id", "label") that there are."""
        names = self._table.schema.names
        first = names.index("latent")
        carried = dict(zip(["id", "label"], names[:first], strict=False))
        columns = {name: name for name in names[first:]}
        columns |= {part: carried[part] for part in parts if part in carried}
        return self._table.scan(columns, self.shape[1], tasks)


def _encoded(n_latent: int, batch: pa.RecordBatch) -> Encoded:
    has_errors = "reconstruction_error" in batch.schema.names
    unexplained = batch["reconstruction_error"].to_numpy() if has_errors else None
    return Encoded(_rows(n_latent, batch), unexplained, np.empty((len(batch), 0)))


def _rows(n_latent: int, batch: pa.RecordBatch) -> Rows:
    names = batch.schema.names
    return Rows(
        as_matrix(batch["latent"], "latent", n_latent),
        batch["latent_weight"].to_numpy() if "latent_weight" in names else None,
        as_matrix(batch["latent_error"], "latent", n_latent) if "latent_error" in names else None,
    )
