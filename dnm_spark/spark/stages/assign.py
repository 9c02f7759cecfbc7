"""Applying a model to a table's rows on the executors."""

from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa

from dnm_spark.model.columns import OutputColumns
from dnm_spark.model.placing import Placer, schema_of
from dnm_spark.model.trained import Model
from dnm_spark.spark.runtime.arrow import Batches, in_batches_of
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.tables.extraction import Extractor

SEARCH_BYTES = 24 << 20  # the search sorts its rows, and gains from having many at once


class ModelInput(Protocol):
    """A table's `Selection`, or latent vectors, which need no extractor."""

    @property
    def rows(self) -> Scan: ...

    @property
    def extractor(self) -> Extractor | None: ...


def apply_model(
    source: ModelInput, model: Model, *outputs: OutputColumns, carried: Sequence[str] | None = None
) -> Scan:
    """The rows' `carried` columns, by default such as `id` and `label`, and then the `outputs`."""
    scan, extractor = source.rows, source.extractor
    fields = scan.carried if carried is None else list(map(scan.schema.field, carried))
    names = [field.name for field in fields]
    fetch = broadcast(scan.frame.sparkSession, model, model.nbytes)
    searches = any(output.n_nearest for output in outputs)

    def task(batches: Batches) -> Batches:
        joined = in_batches_of(batches, SEARCH_BYTES) if searches else batches
        return Placer(fetch(), outputs, task_threads())(joined, extractor, names)

    return scan.then(task, pa.schema([*fields, *schema_of(outputs)]))
