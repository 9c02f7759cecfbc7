"""A reference table on the driver, and what it says about a table's rows on the executors."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dnm_spark.analysis.lookup import ClassLookup, ValueLookup
from dnm_spark.analysis.outliers import completed
from dnm_spark.errors import DnmError
from dnm_spark.model import Encoded, Model
from dnm_spark.som.checks import for_training
from dnm_spark.som.search import NO_NEURON, Matches
from dnm_spark.spark.arrow import as_lists
from dnm_spark.spark.assign import More, Placeable, assign
from dnm_spark.spark.encode import carried_names
from dnm_spark.spark.scan import reduced
from dnm_spark.tables.arrays import as_matrix
from dnm_spark.tables.columns import find
from dnm_spark.tables.table import Table

Kind = Literal["auto", "class", "value"]

MAX_ROWS, MAX_VALUES = 10_000_000, 200_000_000
FEW_CLASSES = 20  # whole numbers with at most this many values are taken for classes


class Reference(NamedTuple):
    rows: pa.Table  # `id`, `label` (the column as it is) and `neuron`
    names: dict[str, str]  # what those two are called in results
    usable: np.ndarray  # the rows with both a neuron and a value
    bmus: np.ndarray  # of those
    values: np.ndarray  # of those; for classes, positions in `classes`
    classes: pa.Array | None
    lookup: ClassLookup | ValueLookup


def read_reference(table: Table, model: Model, column: str, kind: Kind) -> Reference:
    column = find(column, table.numeric)
    numeric = table.numeric[column] and kind != "class"
    if kind == "value" and not numeric:
        raise DnmError(f"Column '{column}' does not hold numbers.")
    selection = model.preparation.select(table, False, [column] * numeric, label=column)
    if numeric and selection.numbers.widths[column]:
        raise DnmError(f"Column '{column}' holds arrays; a lookup needs one value a row.")

    def columns(encoded: Encoded, found: Matches) -> list[pa.Array]:
        value = encoded.extras[:, 0] if numeric else np.zeros(len(encoded.extras))
        return [as_lists(_vectors(model, encoded, found).astype(np.float32)), pa.array(value)]

    more = More({"vector": pa.list_(pa.float32()), "value": pa.float64()}, columns)
    limit = min(MAX_ROWS, MAX_VALUES // model.n_latent)
    sizes: int = reduced(selection.values, lambda batches: map(len, batches), np.sum) or 0
    if sizes > limit:
        raise DnmError(f"The reference has {sizes:,} rows, and the limit is {limit:,}; sample it.")
    rows = assign(Placeable.of(selection, model), model, more).toArrow()
    numbers, labels = rows["value"].to_numpy(), rows["label"].combine_chunks()
    usable = (
        np.array(rows["neuron"].is_valid()) & np.array(labels.is_valid()) & np.isfinite(numbers)
    )
    bmus, values = rows["neuron"].filter(usable).to_numpy(), numbers[usable]
    vectors = as_matrix(rows["vector"].filter(usable).combine_chunks(), "vector", model.n_latent)
    table_part = rows.select(["id", "label", "neuron"]), carried_names(selection.choice)

    few = (values % 1 == 0).all() and len(np.unique(values)) <= FEW_CLASSES
    if not numeric or (kind == "auto" and (few or column == model.preparation.choice.label)):
        classes = labels.filter(usable).unique().sort()
        values = pd.Index(classes).get_indexer(pd.Index(labels.filter(usable)))
        return Reference(
            *table_part, usable, bmus, values, classes, ClassLookup(vectors, bmus, values)
        )
    return Reference(*table_part, usable, bmus, values, None, ValueLookup(vectors, bmus, values))


def predict(rows: Placeable, model: Model, reference: Reference, covered: np.ndarray) -> DataFrame:
    """The rows' places, `prediction`, `probability` or `uncertainty`, `covered` and `extras`."""
    lookup, classes = reference.lookup, reference.classes

    def columns(encoded: Encoded, found: Matches) -> list[pa.Array]:
        neuron = found.neurons[:, 0]
        best, doubt = lookup.predict(_vectors(model, encoded, found))
        best, *rest = (
            pa.array(x, mask=neuron == NO_NEURON) for x in (best, doubt, covered[neuron])
        )
        return [best if classes is None else classes.take(best), *rest, as_lists(encoded.extras)]

    types = {
        "prediction": pa.float64() if classes is None else classes.type,
        "uncertainty" if classes is None else "probability": pa.float64(),
        "covered": pa.bool_(),
        "extras": pa.list_(pa.float64()),
    }
    return assign(rows, model, More(types, columns))


def mentioned(where: str | None, table: Table) -> list[str]:
    """The table's numeric columns that an SQL condition seems to name."""
    words = {"".join(parts).casefold() for parts in re.findall(r"`([^`]+)`|(\w+)", where or "")}
    return [name for name, numeric in table.numeric.items() if numeric and name.casefold() in words]


def with_selected(frame: DataFrame, where: str | None, extras: Sequence[str]) -> DataFrame:
    """Swap `extras`, an array of the columns so named, for `selected`."""
    kept = [name for name in frame.columns if name != "extras"]
    if not where:
        return frame.drop("extras")
    values = {name: F.nanvl(F.col("extras")[i], F.lit(None)) for i, name in enumerate(extras)}
    try:
        wide = frame.withColumns({name: x for name, x in values.items() if name not in kept})
        chosen = wide.withColumn("selected", F.coalesce(F.expr(where), F.lit(False)))
        return chosen.drop("extras", *(name for name in extras if name not in kept))
    except AnalysisException as error:
        raise DnmError(
            f"Cannot select by {where!r}: {str(error).strip().splitlines()[0]}"
        ) from None


def _vectors(model: Model, encoded: Encoded, found: Matches) -> np.ndarray:
    assert model.codebook is not None
    values = for_training(encoded.rows, model.settings.metric).values
    return completed(values, found.neurons[:, 0], model.codebook)
