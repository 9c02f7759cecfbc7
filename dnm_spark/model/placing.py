"""Rows in memory on a trained map. Tasks do this for each batch, and it needs no Spark."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import NO_NEURON, Matches, Search
from dnm_spark.tables.arrays import as_lists, from_pandas, width_of
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout

PLACE = pa.schema(
    {
        "neuron": pa.int32(),
        "map_row": pa.int32(),
        "map_col": pa.int32(),
        "distance": pa.float32(),
        "cluster": pa.int32(),
        "outlier_score": pa.float32(),
        "unplaced_reason": pa.string(),
    }
)
_REASONS = pa.array(["no feature has a usable value", "a vector of zeros has no direction"])
_BATCH_VALUES = 1 << 22


class Placer:
    def __init__(self, model: Model, threads: int) -> None:
        assert model.codebook is not None
        self.model, self._search = model, Search(model.codebook, model.settings.metric, threads)

    def __call__(self, encoded: Encoded, second_best: bool = False) -> tuple[list, Matches]:
        """The columns of `PLACE`, and the search's own answer."""
        model, (values, _, errors) = self.model, encoded.rows
        assert model.clusters is not None
        assert model.outlier_model is not None
        found = self._search.nearest(values, errors, count=2 if second_best else 1)
        neuron, distance = found.neurons[:, 0], found.distances[:, 0].astype(np.float32)
        place = [neuron, *np.divmod(neuron, model.lattice.cols), distance, model.clusters[neuron]]
        place.append(model.outlier_model.scores(neuron, distance, encoded.unexplained))
        if not (lost := neuron == NO_NEURON).any():
            return [*map(pa.array, place), pa.nulls(len(neuron), pa.string())], found
        reasons = _REASONS.take(pa.array((values == 0).any(axis=1).astype(np.int8), mask=~lost))
        return [*(pa.array(column, mask=lost) for column in place), reasons], found


class InMemory:
    """For classes that hold a finished `model`."""

    model: Model

    def assign(self, data: pd.DataFrame | pa.Table | np.ndarray) -> pd.DataFrame:
        """Each row's place, as in `assignments/`, without Spark.

        A frame's columns are matched by name; an array's are `inputs`, in their order.
        """
        return _place_in_memory(self._placer, data)

    @property
    def inputs(self) -> list[str]:
        """The values that `assign` takes from an array."""
        preparation = self.model.preparation
        return [*preparation.cleaning.read, *preparation.choice.errors]

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self.model, all_cores())


def _place_in_memory(place: Placer, data: pd.DataFrame | pa.Table | np.ndarray) -> pd.DataFrame:
    model, preparation = place.model, place.model.preparation
    size = max(_BATCH_VALUES // len(preparation.cleaning.read), 256)
    if isinstance(data, pd.DataFrame | pa.Table):
        table = from_pandas(_needed(data, model), index=False)
    else:
        table = _named(np.asarray(data), model)
    layout = Layout(table.schema)
    choice = preparation.match(layout.numeric)
    for name in (*choice.numeric, *choice.counted, *choice.categories):
        if len(table.schema.get_all_field_indices(name)) > 1:
            raise DnmError(f"The table repeats the column '{name}'; drop or rename all but one.")
    extractor = Extractor.of(choice, layout, lambda name: width_of(name, table[name].chunks))
    preparation.check_widths(extractor)
    placed = [
        pa.record_batch(place(model.encode(extractor(batch)))[0], schema=PLACE)
        for batch in table.select(extractor.columns).to_batches(size)
    ]
    frame = as_pandas(pa.Table.from_batches(placed, PLACE))
    return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame


def as_pandas(placed: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """A neuron stays a whole number where another is missing."""
    return placed.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)


def _needed(data: Any, model: Model) -> Any:
    """Other columns may hold objects that Arrow cannot."""
    if isinstance(data, pa.Table):
        return data
    named = data.rename(columns=str, copy=False)
    choice = model.preparation.match(dict.fromkeys(named.columns, True))
    return named[list(dict.fromkeys([*choice.numeric, *choice.counted, *choice.categories]))]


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
