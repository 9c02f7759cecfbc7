"""What a reference says about a table's rows, and which of its own rows a condition selects."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.analysis.novelty import Novelty
from dnm_spark.formats.parts import write_parts
from dnm_spark.model.columns import PLACEMENT, OutputColumns
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.checks import for_training
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import NO_NEURON, Matches
from dnm_spark.spark.io.table import ParquetTable, Selection
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan, reduced
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import ModelInput, apply_model
from dnm_spark.spark.stages.reference import Reference, known_share, residual_sample
from dnm_spark.spark.stages.selecting import OURS, with_selected
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.condition import Condition

_ANSWERS = "prediction", "probability", "uncertainty", "covered"
#: Spectra come from their own fields, and stand for the same galaxies anywhere on the sky.
_SKY_POSITION = re.compile(r"(?i)(coord_|_)?(ra|dec?|alpha|delta)_?(j2000|icrs|deg)?")


def predict(
    source: ModelInput, model: Model, reference: Reference, covered: np.ndarray, extrapolate: bool
) -> Scan:
    """Place the rows, and add `prediction`, `probability` or `uncertainty`, and `covered`.

    The argument `covered` has, for each neuron, whether the reference has rows in its part of the
    map.
    """
    classes, reach, least_known = reference.classes, reference.reach, reference.least_known
    method = reference.method(reference.vectors, reference.bmus, reference.values)
    n_bytes = reference.bmus.nbytes * (model.n_latent + 4) + len(covered)
    novelty = None
    if isinstance(source, Selection) and reference.residuals is not None:
        own = residual_sample(source, model)
        novelty = None if own is None else Novelty.learn(own, reference.residuals)
    fetch = broadcast(source.rows.frame.sparkSession, (method, covered), n_bytes)

    def answers(model: Model, encoded: Encoded, found: Matches) -> list[pa.Array]:
        (lookup, covered), neuron, threads = fetch(), found.neurons[:, 0], task_threads()
        lost = neuron == NO_NEURON
        # Missing values stay missing, so that the answer is as wide as the row leaves it.
        values = for_training(encoded.rows, model.settings.metric).values
        vectors = np.where(lost[:, None], 0, values)
        inside = covered[neuron] & (known_share(model, encoded) >= least_known)
        inside &= reach.holds(lookup.gaps(vectors, threads), encoded.unexplained)
        if novelty and encoded.residuals is not None:
            inside &= novelty.scores(encoded.residuals) <= novelty.limit
        withheld = lost | ~(inside | extrapolate)
        best, doubt = (pa.array(x, mask=withheld) for x in lookup.predict(vectors, threads))
        return [best if classes is None else classes.take(best), doubt, pa.array(inside, mask=lost)]

    return apply_model(source, model, PLACEMENT, OutputColumns(_answer_types(reference), answers))


def for_reference(
    condition: Condition, survey: Collection[str], reference: Collection[str], id_name: str
) -> tuple[Condition | None, list[str]]:
    """The part of a condition on the survey that applies to the reference, and its columns there.

    Parts that name the id, a sky position or a column that the reference lacks are left out.
    """
    finder, parts, columns = Finder(reference), [], dict[str, None]()
    for part in condition.parts():
        named = part.columns(survey).values()
        if all(finder.has(n) and n != id_name and not _SKY_POSITION.fullmatch(n) for n in named):
            parts.append(part.text)
            columns |= dict.fromkeys(map(finder.find, named))
    return Condition(" AND ".join(parts)) if parts else None, list(columns)


def selected_reference(
    spark: SparkSession, reference: Reference, condition: Condition | None, scratch: Path
) -> np.ndarray:
    """Which reference rows meet the condition. Their own predictions are made out of fold."""
    if condition is None:
        return np.ones(len(reference.usable), bool)
    rows = reference.rows.drop_columns(["id", "label"])
    if condition.columns([prefix + name for prefix in ("", OURS) for name in _ANSWERS]):
        for name, column in zip(_answer_types(reference), _out_of_fold(reference), strict=True):
            rows = rows.append_column(name, column)
    write_parts([rows], scratch, "0")
    scan = ParquetTable.written(spark, scratch).scan({name: name for name in rows.column_names})
    return with_selected(scan, condition, reference.passed).collect()["selected"].to_numpy()


def _answer_types(reference: Reference) -> dict[str, pa.DataType]:
    if reference.classes is None:
        return {"prediction": pa.float64(), "uncertainty": pa.float64(), "covered": pa.bool_()}
    kind = reference.classes.type
    return {"prediction": kind, "probability": pa.float64(), "covered": pa.bool_()}


def _out_of_fold(reference: Reference) -> list[pa.Array]:
    """The columns of `_answer_types` for every reference row, null for those that are unusable."""
    vectors, usable, classes = reference.vectors, reference.usable, reference.classes
    best, doubt = reference.values.copy(), np.zeros(len(vectors))
    for own, rest in reference.method.out_of_fold(vectors, reference.bmus, reference.values):
        best[own], doubt[own] = rest.predict(vectors[own], all_cores())
    places = pa.array(usable.cumsum() - 1, mask=~usable)
    predictions = pa.array(best) if classes is None else classes.take(best)
    return [predictions.take(places), pa.array(doubt).take(places), pa.array(usable)]


def covered_hits(rows: Scan, n_neurons: int) -> np.ndarray:
    """Count each neuron's rows, and those that are `covered`; only the `selected`, if any are."""

    def pieces(batches: Batches) -> list[np.ndarray]:
        counts = np.zeros((2, n_neurons), np.int64)
        for batch in batches:
            batch = batch.filter(batch["selected"]) if "selected" in batch.schema.names else batch
            for count, some in zip(counts, (batch, batch.filter(batch["covered"])), strict=True):
                np.add.at(count, some["neuron"].drop_null().to_numpy(), 1)
        return [counts]

    counts = reduced(rows, pieces, np.add.reduce)
    assert counts is not None
    return counts
