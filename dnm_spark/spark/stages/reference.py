"""A lookup's reference table, laid on the map and brought to the driver."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.analysis.contents import completed
from dnm_spark.analysis.lookup import ClassLookup, ValueLookup
from dnm_spark.analysis.novelty import SAMPLE_VALUES
from dnm_spark.analysis.reach import Reach
from dnm_spark.errors import DnmError
from dnm_spark.model.columns import PLACEMENT, VECTOR, OutputColumns
from dnm_spark.model.placing import dense_batches
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.checks import for_training
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import Matches
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.spark.io.table import Selection, SparkTable, select_like
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import reduced
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.spark.stages.batches import adapted
from dnm_spark.tables.arrays import as_lists, as_matrix
from dnm_spark.tables.codes import is_code
from dnm_spark.tables.columns import find
from dnm_spark.tables.learning import missing_codes
from dnm_spark.tables.names import carried_names

AnswerKind = Literal["auto", "class", "value"]

MAX_ROWS, MAX_VALUES = 10_000_000, 200_000_000
FEW_CLASSES = 20  # whole numbers with at most this many values are taken for classes
_MOST_UNEXPLAINED = 2  # of a typical reference row, in variances of the mapped table
_REDSHIFT = re.compile(r"(?i)redshift|^z|z$")
_MEASURED = {
    "vector": VECTOR,
    "value": pa.float64(),
    "known": pa.float32(),
    "error": pa.float32(),
}


@dataclass(frozen=True)
class Reference:
    """A reference table on the map: its rows, their neurons and their answers.

    Arrays other than `usable` have an entry for each usable row.
    """

    rows: pa.Table  # `id`, `label` (the column as it is), passed columns and each row's place
    names: dict[str, str]  # what `id` and `label` are called in results
    passed: dict[str, list[float]]  # each passed column's name and missing-value codes
    usable: np.ndarray  # the rows with a value, and enough features to be placed well
    vectors: np.ndarray
    bmus: np.ndarray
    values: np.ndarray  # for classes, positions in `classes`
    classes: pa.Array | None
    least_known: float  # the share of the features that a row needs
    reach: Reach
    residuals: np.ndarray | None  # of some rows, if they were asked for

    @property
    def method(self) -> type[ClassLookup] | type[ValueLookup]:
        """The lookup that suits the answers: of values or of classes."""
        return ValueLookup if self.classes is None else ClassLookup


def read_reference(
    table: SparkTable,
    model: Model,
    column: str,
    kind: AnswerKind,
    passed: list[str],
    sampled: bool = False,
) -> Reference:
    """Place the reference, whose `column` holds the answers; `passed` columns come along.

    With `sampled`, some of its rows' residuals are kept.
    """
    column = find(column, table.layout.numeric)
    numeric = table.layout.numeric[column]
    if kind == "value" and not numeric:
        raise DnmError(f"Column '{column}' does not hold numbers.")
    extras = [column] if numeric else []
    selection = select_like(table, model.preparation, extras=extras, label=column, passed=passed)
    if numeric and selection.extractor.widths[column]:
        raise DnmError(f"Column '{column}' holds arrays; a lookup needs one value a row.")
    limit = min(MAX_ROWS, MAX_VALUES // model.n_latent)
    n_rows: int = reduced(selection.values, lambda batches: map(len, batches), np.sum) or 0
    if n_rows > limit:
        raise DnmError(f"The reference has {n_rows:,} rows, and the limit is {limit:,}; sample it.")
    codes = missing_codes(table, selection, model.preparation, model.settings, [*extras, *passed])
    model = adapted(model, selection.values, selection.extractor)
    rows = apply_model(selection, model, PLACEMENT, OutputColumns(_MEASURED, _measures)).collect()

    values, known = rows["value"].to_numpy(), rows["known"].to_numpy()
    usable = np.array(rows["neuron"].is_valid()) & np.array(rows["label"].is_valid())
    usable &= np.isfinite(values) & ~is_code(values, codes.get(column, [])) & (known > 0)
    if _REDSHIFT.search(column) and (values[usable] % 1).any():
        usable &= (values != -1) | (values[usable & (values != -1)].min() < -0.1)
    if not usable.any():
        raise DnmError("The reference has no row with both a place on the map and a value.")
    least_known = float(np.median(known[usable])) / 2
    usable &= known >= least_known

    good = rows.select(["label", "neuron", "vector", "error"]).filter(usable)
    bmus, values = good["neuron"].to_numpy(), values[usable]
    vectors = as_matrix(good["vector"].combine_chunks(), "vector", model.n_latent)
    errors = good["error"].to_numpy() if model.network else None
    _check_on_map(model, vectors, bmus, errors)

    few = (values % 1 == 0).all() and len(np.unique(values)) <= FEW_CLASSES
    is_label, classes = column == model.preparation.choice.label, None
    if not numeric or kind == "class" or (kind == "auto" and (few or is_label)):
        labels = good["label"].combine_chunks()
        classes = labels.unique().sort()
        values = pd.Index(classes).get_indexer(pd.Index(labels))
    return Reference(
        rows=rows.drop_columns(list(_MEASURED)),
        names=carried_names(selection.choice),
        passed={name: codes[name] for name in passed},
        usable=usable,
        vectors=vectors,
        bmus=bmus,
        values=values,
        classes=classes,
        least_known=least_known,
        reach=Reach.learn(vectors, bmus, errors, all_cores()),
        residuals=residual_sample(selection, model) if sampled else None,
    )


def residual_sample(selection: Selection, model: Model) -> np.ndarray | None:
    """The autoencoder's residuals for a sample of cells; None for other rows or models."""
    preparation, extractor = model.preparation, selection.extractor
    if not (model.network and (preparation.choice.counted or preparation.logged)):
        return None
    encoder = replace(model.without_map(), correction=None)
    fetch = broadcast(selection.values.frame.sparkSession, encoder, encoder.nbytes)
    sampling = Sampling(0, 0, max(SAMPLE_VALUES // preparation.n_features, 256))

    def pieces(batches: Batches) -> Iterator[Summary]:
        for batch in dense_batches(batches, extractor.width):
            residuals = fetch().encode(batch, extractor).residuals
            assert residuals is not None
            yield summarise(Rows(residuals), sampling)

    found = reduced(selection.values, pieces, partial(merge, sampling=sampling))
    return found.distinct.values if found else None


def known_share(model: Model, encoded: Encoded) -> np.ndarray:
    """The share of its features that each row has."""
    if model.network is None:
        return model.preparation.known_share(encoded.rows.values)
    return np.ones(len(encoded.rows.values), np.float32) if encoded.known is None else encoded.known


def _measures(model: Model, encoded: Encoded, found: Matches) -> list[pa.Array]:
    assert model.codebook is not None
    values, zeros = (
        for_training(encoded.rows, model.settings.metric).values,
        np.zeros(len(found[0])),
    )
    vectors = completed(values, found.neurons[:, 0], model.codebook).astype(np.float32)
    value = encoded.extras[:, 0] if encoded.extras.shape[1] else zeros
    error = zeros if encoded.unexplained is None else encoded.unexplained
    return [as_lists(vectors), *map(pa.array, (value, known_share(model, encoded), error))]


def _check_on_map(
    model: Model, vectors: np.ndarray, bmus: np.ndarray, errors: np.ndarray | None
) -> None:
    """Refuse a reference whose typical row is farther from the map than the map is wide."""
    assert model.codebook is not None
    assert model.outlier_model is not None
    codebook, step = model.codebook.reshape(model.lattice.size, -1), len(bmus) // 10_000 + 1
    explained = max(1 - model.outlier_model.map_share, 0.01)
    variance = codebook.var(axis=0, dtype=float).sum() / explained
    squares = np.square(vectors[::step] - codebook[bmus[::step]], dtype=float).sum(axis=1)
    unexplained = np.median(squares) / (variance or np.inf)
    unexplained += 0 if errors is None else np.median(errors)
    if unexplained > _MOST_UNEXPLAINED:
        raise DnmError(
            f"The reference lies far off the map: a typical row misses it by {unexplained:.3g} "
            "times the mapped table's variance. Give it the same units and normalisation."
        )
