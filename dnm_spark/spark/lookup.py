"""A reference table on the driver, and what it says about a table's rows on the executors."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

from dnm_spark.analysis.lookup import ClassLookup, ValueLookup
from dnm_spark.analysis.outliers import completed
from dnm_spark.errors import DnmError
from dnm_spark.model import Encoded, Model
from dnm_spark.som.checks import for_training
from dnm_spark.som.search import NO_NEURON, Matches
from dnm_spark.spark.arrow import collected
from dnm_spark.spark.assign import More, Placeable, assign
from dnm_spark.spark.frames import under_plain_names
from dnm_spark.spark.scan import Scan, reduced
from dnm_spark.spark.shipping import shipped
from dnm_spark.spark.table import Table, select_like
from dnm_spark.spark.tasks import task_threads
from dnm_spark.tables.arrays import as_lists, as_matrix
from dnm_spark.tables.columns import find
from dnm_spark.tables.names import carried_names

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
    column = find(column, table.layout.numeric)
    numeric = table.layout.numeric[column] and kind != "class"
    if kind == "value" and not numeric:
        raise DnmError(f"Column '{column}' does not hold numbers.")
    selection = select_like(table, model.preparation, extras=[column] * numeric, label=column)
    if numeric and selection.numbers.widths[column]:
        raise DnmError(f"Column '{column}' holds arrays; a lookup needs one value a row.")

    def columns(model: Model, encoded: Encoded, found: Matches) -> list[pa.Array]:
        value = encoded.extras[:, 0] if numeric else np.zeros(len(encoded.extras))
        return [as_lists(_vectors(model, encoded, found).astype(np.float32)), pa.array(value)]

    more = More({"vector": pa.list_(pa.float32()), "value": pa.float64()}, columns)
    limit = min(MAX_ROWS, MAX_VALUES // model.n_latent)
    sizes: int = reduced(selection.values, lambda batches: map(len, batches), np.sum) or 0
    if sizes > limit:
        raise DnmError(f"The reference has {sizes:,} rows, and the limit is {limit:,}; sample it.")
    rows = collected(assign(Placeable.of(selection), model, more).as_frame())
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


def predict(
    rows: Placeable, model: Model, reference: Reference, covered: np.ndarray, extrapolate: bool
) -> Scan:
    """The rows' places, `prediction`, `probability` or `uncertainty`, `covered` and `extras`."""
    classes, n_bytes = reference.classes, reference.bmus.nbytes * (model.n_latent + 4)
    fetch = shipped(
        rows.scan.frame.sparkSession, (reference.lookup, covered), n_bytes + len(covered)
    )

    def columns(model: Model, encoded: Encoded, found: Matches) -> list[pa.Array]:
        (lookup, covered), neuron = fetch(), found.neurons[:, 0]
        best, doubt = lookup.predict(_vectors(model, encoded, found), task_threads())
        lost, inside = neuron == NO_NEURON, covered[neuron]
        best, doubt = (pa.array(x, mask=lost | ~(inside | extrapolate)) for x in (best, doubt))
        rest = doubt, pa.array(inside, mask=lost)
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
    return [
        name
        for name, numeric in table.layout.numeric.items()
        if numeric and name.casefold() in words
    ]


def with_selected(rows: Scan, where: str | None, extras: Sequence[str]) -> Scan:
    """Swap `extras`, an array of the columns so named, for `selected`."""
    kept = [name for name in rows.schema.names if name != "extras"]
    if not where:
        schema = pa.schema(map(rows.schema.field, kept))
        return rows.then(lambda batches: (batch.select(kept) for batch in batches), schema)
    values = {name: F.nanvl(F.col("extras")[i], F.lit(None)) for i, name in enumerate(extras)}
    try:
        wide = rows.as_frame().withColumns({n: x for n, x in values.items() if n not in kept})
        chosen = wide.withColumn("selected", F.coalesce(F.expr(where), F.lit(False)))
        return Scan.of(under_plain_names(chosen, [*kept, "selected"])).renamed(
            {f"c{i}": name for i, name in enumerate([*kept, "selected"])}
        )
    except AnalysisException as error:
        raise DnmError(
            f"Cannot select by {where!r}: {str(error).strip().splitlines()[0]}"
        ) from None


def _vectors(model: Model, encoded: Encoded, found: Matches) -> np.ndarray:
    assert model.codebook is not None
    values = for_training(encoded.rows, model.settings.metric).values
    return completed(values, found.neurons[:, 0], model.codebook)
