"""`latent/`: making it from a table, and reading it back for the map."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.rows import Rows
from dnm_spark.spark.io.table import ParquetTable, Selection
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import tasks_for
from dnm_spark.tables.arrays import as_lists, as_matrix

_VECTOR = pa.list_(pa.float32())


def encode(selection: Selection, model: Model) -> Scan:
    """`id`, any `label`, `latent`, and such errors and weights as the rows have."""
    extractor, choice, model = selection.extractor, selection.choice, model.without_map()
    carried = [field.name for field in selection.rows.carried]
    fields = [*selection.rows.carried, ("latent", _VECTOR)]
    fields += [("latent_error", _VECTOR)] if choice.errors else []
    fields += [("latent_weight", pa.float64())] if choice.weight else []
    fields += [("reconstruction_error", pa.float32())] if model.network else []
    has_gaps = model.network and any(np.compress(model.preparation.used, model.preparation.missing))
    fields += [("known_share", pa.float32())] if has_gaps else []
    schema = pa.schema(fields)

    def task(batches: Batches) -> Batches:
        for batch in batches:
            rows, unexplained, _, known = model.encode(extractor(batch), choice.weight)
            columns = [*batch.select(carried).columns, as_lists(rows.values)]
            columns += [] if rows.errors is None else [as_lists(rows.errors)]
            columns += [] if rows.weights is None else [rows.weights]
            columns += [] if unexplained is None else [unexplained]
            columns += [known] if has_gaps else []
            yield pa.record_batch(columns, names=schema.names)

    return selection.rows.then(task, schema)


class Latent:
    """`latent/`, with its leading columns called `id` and `label` again."""

    def __init__(self, spark: SparkSession, folder: Path, n_latent: int) -> None:
        self._table = ParquetTable.written(spark, folder)
        self.shape = self._table.files.n_rows, n_latent
        self.tasks = tasks_for(spark, self.shape[0] * n_latent)

    def scan(self, *parts: str, tasks: int | None = None) -> Scan:
        """The vectors, and those of the `parts` ("id", "label") that there are."""
        names = self._table.files.schema.names
        first = names.index("latent")
        carried = dict(zip(["id", "label"], names[:first], strict=False))
        columns = {name: name for name in names[first:]}
        columns |= {part: carried[part] for part in parts if part in carried}
        return self._table.scan(columns, self.shape[1], tasks)


def as_encoded(model: Model, batch: pa.RecordBatch) -> Encoded:
    unexplained, known = (
        batch[name].to_numpy() if name in batch.schema.names else None
        for name in ("reconstruction_error", "known_share")
    )
    return Encoded(as_rows(model.n_latent, batch), unexplained, np.empty((len(batch), 0)), known)


def as_rows(n_latent: int, batch: pa.RecordBatch) -> Rows:
    names = batch.schema.names
    return Rows(
        as_matrix(batch["latent"], "latent", n_latent),
        batch["latent_weight"].to_numpy() if "latent_weight" in names else None,
        as_matrix(batch["latent_error"], "latent", n_latent) if "latent_error" in names else None,
    )
