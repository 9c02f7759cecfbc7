"""Prepare, encode, place: applying a model to batches of rows, in a task or in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.batches import BatchSums
from dnm_spark.errors import DnmError
from dnm_spark.model.columns import (
    LATENT_VECTOR,
    PLACE,
    PLACEMENT,
    OutputColumns,
    stored_encoding,
    stored_matches,
)
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import Matches, Search
from dnm_spark.tables.arrays import as_lists, from_pandas, width_of
from dnm_spark.tables.batching import rows_at_once
from dnm_spark.tables.columns import ColumnChoice, Finder
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout

_DENSE_VALUES = 7 << 19  # made at once; the allocator reuses arrays of up to 32 MB
_NOT_SEARCHED = Matches(np.empty(0), np.empty(0))


def schema_of(outputs: Sequence[OutputColumns]) -> pa.Schema:
    """The names and types of all the `outputs`."""
    return pa.schema([field for output in outputs for field in output.types.items()])


def dense_batches(batches: Iterable[pa.RecordBatch], width: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches small enough to be made dense at `width` values a row."""
    size = rows_at_once(_DENSE_VALUES, width)
    return (x[at : at + size] for x in batches for at in range(0, len(x), size))


class Placer:
    """Computes `outputs` for batches of rows. The map is searched only if one of them needs it."""

    def __init__(self, model: Model, outputs: Sequence[OutputColumns], threads: int) -> None:
        self._model, self._outputs = model, outputs
        self._n_nearest = max(output.n_nearest for output in outputs)
        self._computers = [
            partial(x.compute, x.begin(model, threads) if x.begin else model) for x in outputs
        ]
        self._threads = threads

    @cached_property
    def _search(self) -> Search:
        assert self._model.codebook is not None
        return Search(self._model.codebook, self._model.settings.metric, self._threads)

    def __call__(
        self,
        batches: Iterable[pa.RecordBatch],
        extractor: Extractor | None,
        carried: Sequence[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """Yield the `carried` columns of the rows, followed by the outputs.

        The batches hold a table's columns for the `extractor` or, with none, those of `latent/`.
        """
        model, names = self._model, [*carried, *schema_of(self._outputs).names]
        width = extractor.width if extractor else model.n_latent
        for batch in dense_batches(batches, width):
            encoded = model.encode(batch, extractor) if extractor else stored_encoding(batch, width)
            (values, _, errors), found = encoded.rows, _NOT_SEARCHED
            if self._n_nearest:
                stored = stored_matches(batch)
                found = stored or self._search.nearest(values, errors, count=self._n_nearest)
            added = [x for compute in self._computers for x in compute(encoded, found)]
            yield pa.record_batch(batch.select(carried).columns + added, names=names)


class InMemory:
    """A mixin that places rows without Spark, for classes that hold a finished `model`."""

    model: Model

    def assign(self, data: pd.DataFrame | pa.Table | np.ndarray) -> pd.DataFrame:
        """Place rows on the map, without Spark.

        Parameters
        ----------
        data : pandas.DataFrame, pyarrow.Table or array of shape (rows, len(inputs))
            A table's columns are matched by name; an array's are `inputs`, in their order.

        Returns
        -------
        pandas.DataFrame
            Each row's `neuron`, `cluster` and the other columns of `assignments/`.
        """
        batches, extractor = _batches_of(data, self.model)
        model = _adapted(self.model, batches, extractor)
        placer = self._placer if model is self.model else Placer(model, [PLACEMENT], all_cores())
        placed = placer(batches, extractor)
        frame = as_pandas(pa.Table.from_batches(placed, PLACE))
        return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that `assign` expects of an array, in order."""
        preparation = self.model.preparation
        return [*preparation.cleaning.read, *preparation.choice.errors]

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self.model, [PLACEMENT], all_cores())


def latent_rows(data: pd.DataFrame | pa.Table | np.ndarray, model: Model) -> pa.Table:
    """The `latent` vector of each row in memory, and its `id`: the model's column, or its place."""
    batches, extractor = _batches_of(data, model)
    encoded = Placer(_adapted(model, batches, extractor), [LATENT_VECTOR], 1)(batches, extractor)
    rows = pa.Table.from_batches(encoded, schema_of([LATENT_VECTOR]))
    names = data.column_names if isinstance(data, pa.Table) else getattr(data, "columns", [])
    finder, name = Finder([x for x in names if isinstance(x, str)]), model.preparation.choice.id
    ids = data[finder.find(name)] if name and finder.has(name) else np.arange(len(rows))
    return rows.append_column("id", ids if isinstance(ids, pa.ChunkedArray) else pa.array(ids))


def new_batch_sums(
    model: Model, batches: Iterable[pa.RecordBatch], extractor: Extractor
) -> Iterator[BatchSums]:
    """Encode and add up the rows of the batches that the model's correction does not know."""
    assert model.correction
    known, raw = pa.array(model.correction.names, pa.string()), replace(model, correction=None)
    search = Search(model.correction.codebook)
    for batch in dense_batches(batches, extractor.width):
        if len(new := batch.filter(pc.invert(pc.is_in(extractor.batch_names(batch), known)))):
            encoded = raw.encode(new, extractor)
            yield BatchSums.of(encoded.rows, encoded.batches, model.correction.codebook, search)


def with_batches(model: Model, sums: BatchSums | None) -> Model:
    """The model with a correction for these further batches too. Its map stays as it is."""
    if not (model.correction and sums):
        return model
    return replace(model, correction=model.correction.extended(sums))


def _adapted(model: Model, batches: list[pa.RecordBatch], extractor: Extractor) -> Model:
    sums = list(new_batch_sums(model, batches, extractor)) if model.correction else []
    return with_batches(model, BatchSums.merge(sums) if sums else None)


def _batches_of(data: Any, model: Model) -> tuple[list[pa.RecordBatch], Extractor]:
    """The model's columns of rows in memory, and what reads them."""
    if isinstance(data, pd.DataFrame | pa.Table):
        table = from_pandas(_needed(data, model), index=False)
    else:
        table = _named(np.asarray(data), model)
    layout = Layout(table.schema)
    choice = model.preparation.match(layout.numeric, layout.aliases)
    _check_unrepeated(table, choice)
    extractor = Extractor.of(choice, layout, lambda name: width_of(name, table[name].chunks))
    model.preparation.check_widths(extractor)
    return table.select(extractor.columns).to_batches(), extractor


def as_pandas(placed: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Convert placed rows to pandas, with whole numbers that stay whole beside nulls."""
    return placed.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)


def _check_unrepeated(table: pa.Table, choice: ColumnChoice) -> None:
    for name in choice.read:
        if len(table.schema.get_all_field_indices(name)) > 1:
            raise DnmError(f"The table repeats the column '{name}'; drop or rename all but one.")


def _needed(data: Any, model: Model) -> Any:
    """Select the model's columns of a frame, since others may hold objects that Arrow cannot."""
    if isinstance(data, pa.Table):
        return data
    named = data.copy(deep=False)
    named.columns = list(map(str, data.columns))
    choice = model.preparation.match(dict.fromkeys(named.columns, True))
    return named[choice.read]


def _named(values: np.ndarray, model: Model) -> pa.Table:
    choice, widths = model.preparation.choice, model.preparation.widths
    if choice.categories or choice.counted:
        raise DnmError("This model reads text columns or counts by name; give it a DataFrame.")
    sizes = {name: widths[name] or 1 for name in choice.features + choice.errors}
    if values.ndim != 2 or values.shape[1] != sum(sizes.values()):
        raise DnmError(
            f"The model needs an array of shape (rows, {sum(sizes.values())}), not {values.shape}; "
            "its columns are those of `inputs`."
        )
    parts = np.split(values.astype(np.float64), np.cumsum(list(sizes.values()))[:-1], axis=1)
    columns = (as_lists(x) if widths[n] else x[:, 0] for n, x in zip(sizes, parts, strict=True))
    return pa.table(dict(zip(sizes, columns, strict=True)))
