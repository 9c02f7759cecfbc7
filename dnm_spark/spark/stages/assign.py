"""Placing a table's rows on a trained map."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from dnm_spark.model.placing import PLACE, Placer
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.search import Matches
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.runtime.arrow import Batches, in_batches_of
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.encode import Latent, as_encoded
from dnm_spark.spark.stages.map import SEARCH_BYTES

_DENSE_VALUES = 1 << 22  # made at once, however sparse the table


class More(NamedTuple):
    """Further columns, worked out while the rows are at hand."""

    types: dict[str, pa.DataType] = {}  # noqa: RUF012
    columns: Callable[[Model, Encoded, Matches], list[pa.Array]] = lambda *_: []
    second_best: bool = False


class Placeable(NamedTuple):
    scan: Scan
    read: Callable[[Model, pa.RecordBatch], Encoded]
    width: int

    @staticmethod
    def of(selection: Selection) -> "Placeable":
        extractor, n_extras = (
            selection.extractor,
            len(selection.extractor.names(selection.choice.extras)),
        )
        return Placeable(
            selection.rows,
            lambda model, batch: model.encode(extractor(batch), None, n_extras),
            extractor.width,
        )

    @staticmethod
    def of_latent(latent: Latent) -> "Placeable":
        return Placeable(latent.scan("id", "label"), as_encoded, latent.shape[1])


def assign(rows: Placeable, model: Model, more: More = More()) -> Scan:  # noqa: B008
    """`id`, `label` and each row's place, which is null for a row that has a reason instead."""
    read, carried = rows.read, [field.name for field in rows.scan.carried]
    schema = pa.schema([*rows.scan.carried, *PLACE, *more.types.items()])
    fetch = broadcast(rows.scan.frame.sparkSession, model, model.nbytes)
    size = max(_DENSE_VALUES // rows.width, 256)

    def task(batches: Batches) -> Batches:
        own = fetch()
        place = Placer(own, task_threads())
        for whole in in_batches_of(batches, SEARCH_BYTES):
            for batch in (whole[at : at + size] for at in range(0, len(whole), size)):
                encoded = read(own, batch)
                columns, found = place(encoded, more.second_best)
                columns += more.columns(own, encoded, found)
                yield pa.record_batch(batch.select(carried).columns + columns, names=schema.names)

    return rows.scan.then(task, schema)
