"""Latent vectors: making them from a table, and holding them for the stages that follow."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import SparkSession

from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.model.columns import MATCHES, latent_columns
from dnm_spark.model.trained import Model
from dnm_spark.spark.io.table import ParquetTable, Selection, with_columns
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.arrow import PACKED, pack, unpack
from dnm_spark.spark.runtime.cleanup import persisted
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import tasks_for
from dnm_spark.spark.stages.assign import apply_model


def encode(selection: Selection, model: Model) -> Scan:
    """The rows' `id` and any `label`, followed by the columns of `latent/`."""
    return apply_model(selection, model.without_map(), latent_columns(model))


class Latent(ABC):
    """Encoded rows that can be read many times. `shape` is (rows, length of a vector)."""

    extractor = None

    def __init__(self, spark: SparkSession, shape: tuple[int, int]) -> None:
        self.shape, self.tasks = shape, tasks_for(spark, shape[0] * shape[1])

    @property
    def rows(self) -> Scan:
        """The vectors, with each row's `id` and `label` where it has them."""
        return self.scan("id", "label")

    @abstractmethod
    def scan(self, *parts: str, tasks: int | None = None) -> Scan:
        """The vectors, with at least those of the `parts` ("id", "label") that there are."""

    @abstractmethod
    def searched(self, model: Model) -> "Latent":
        """The same rows with the columns of `MATCHES`, so that later passes need no search."""


class StoredLatent(Latent):
    """A run's `latent/`, with its leading columns called `id` and `label` again.

    `scratch` is a new folder for `searched` to write.
    """

    matches: ParquetFiles | None = None  # in the order of the rows

    def __init__(
        self, spark: SparkSession, folder: Path, n_latent: int, scratch: Path | None = None
    ) -> None:
        self._table, self._scratch = ParquetTable.written(spark, folder), scratch
        super().__init__(spark, (self._table.files.n_rows, n_latent))

    def searched(self, model: Model) -> "StoredLatent":
        assert self._scratch
        write(apply_model(_Unnamed(self.scan()), model, MATCHES), self._scratch)
        other = copy.copy(self)
        other.matches = ParquetFiles.written(self._scratch)
        return other

    def scan(self, *parts: str, tasks: int | None = None) -> Scan:
        names = self._table.files.schema.names
        first = names.index("latent")
        carried = dict(zip(["id", "label"], names[:first], strict=False))
        columns = {name: name for name in names[first:]}
        columns |= {part: carried[part] for part in parts if part in carried}
        scan = self._table.scan(columns, self.shape[1], tasks)
        return with_columns(scan, self.matches) if self.matches else scan


class _Unnamed(NamedTuple):
    """Latent rows without their ids and labels, for `apply_model`."""

    rows: Scan
    extractor: None = None


class CachedLatent(Latent):
    """Vectors in Spark's cache, as whole batches, which it hands over far quicker than rows."""

    def __init__(self, vectors: Scan, shape: tuple[int, int]) -> None:
        super().__init__(vectors.frame.sparkSession, shape)
        self._schema = vectors.schema
        self._blocks = persisted(vectors.map(lambda batches: map(pack, batches), PACKED))

    def scan(self, *parts: str, tasks: int | None = None) -> Scan:
        # Each task builds the search and a table of sums, so many small ones would be slow.
        return Scan(self._blocks.coalesce(tasks or self.tasks), self._schema, unpack)

    def searched(self, model: Model) -> "CachedLatent":
        return CachedLatent(apply_model(self, model, latent_columns(model), MATCHES), self.shape)
