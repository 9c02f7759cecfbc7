"""The columns that a model adds to rows: their place on the map, their latent vectors, and more."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.contents import as_points
from dnm_spark.analysis.outliers import OutlierModel, Scorer
from dnm_spark.analysis.outliers_format_1 import Format1OutlierModel
from dnm_spark.autoencoder.network import WorstMiss
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Matches
from dnm_spark.tables.arrays import as_lists, as_matrix
from dnm_spark.tables.codes import is_code
from dnm_spark.tables.names import BATCH, FILTERED

VECTOR = pa.list_(pa.float32())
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
_WORST = {"worst_feature": pa.int32(), "worst_residual": pa.float32()}
_REASONS = pa.array(["no feature has a usable value", "a vector of zeros has no direction"])


class OutputColumns(NamedTuple):
    """Some columns, and the function that computes them for a batch of rows."""

    types: Mapping[str, pa.DataType]
    compute: Callable[[Any, Encoded, Matches], list]  # gives an array for each of `types`
    n_nearest: int = 1  # how many of each row's nearest neurons `compute` needs
    #: Makes `compute`'s first argument once, from the model and the threads; by default the model.
    begin: Callable[[Model, int], Any] | None = None


class _Placement:
    """Computes the columns of `PLACE`, and keeps the outlier score's search trees meanwhile."""

    def __init__(self, model: Model, threads: int) -> None:
        self._model = model
        if isinstance(model.outlier_model, OutlierModel):
            self._scorer = Scorer(model.outlier_model, model.lattice.shape, threads)

    def columns(self, encoded: Encoded, found: Matches) -> list[pa.Array]:
        model = self._model
        assert model.clusters is not None
        neuron, distance = found.neurons[:, 0], found.distances[:, 0].astype(np.float32)
        place = [neuron, *np.divmod(neuron, model.lattice.cols), distance, model.clusters[neuron]]
        place.append(self._outlier_scores(encoded, neuron, distance))
        if not (lost := neuron == NO_NEURON).any():
            return [*place, pa.nulls(len(neuron), pa.string())]
        has_zero = (encoded.rows.values == 0).any(axis=1).astype(np.int8)
        reasons = _REASONS.take(pa.array(has_zero, mask=~lost))
        reasons = reasons if encoded.filtered is None else pc.coalesce(encoded.filtered, reasons)
        return [*(pa.array(x, mask=lost) for x in place), reasons]

    def _outlier_scores(self, encoded: Encoded, bmus: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        model, errors = self._model, encoded.unexplained
        assert model.codebook is not None
        if isinstance(model.outlier_model, Format1OutlierModel):
            return model.outlier_model.scores(bmus, gaps, errors)
        own, scores = np.flatnonzero(bmus != NO_NEURON), np.zeros(len(bmus), np.float32)
        points = as_points(encoded.rows.take(own), bmus[own], model.codebook, model.settings.metric)
        scores[own] = self._scorer.scores(
            points, bmus[own], None if errors is None else errors[own]
        )
        return scores


def _latent_or_null(_: Model, encoded: Encoded, __: Matches) -> list[pa.Array]:
    values = encoded.rows.values
    return [pc.if_else(np.isnan(values).all(axis=1), None, as_lists(values))]


def _is_unplaced(_: Model, __: Encoded, found: Matches) -> list[np.ndarray]:
    return [found.neurons[:, 0] == NO_NEURON]


def _neuron(_: Model, __: Encoded, found: Matches) -> list[pa.Array]:
    return [pa.array(found.neurons[:, 0], mask=found.neurons[:, 0] == NO_NEURON)]


def _matches(model: Model, _: Encoded, found: Matches) -> list[np.ndarray]:
    distances = found.distances[:, 0].astype(np.float32)
    return [found.neurons[:, 0], distances, found.apart(model.lattice)]


#: The columns of `assignments/`. They are null for a row that has an `unplaced_reason` instead.
PLACEMENT = OutputColumns(
    {field.name: field.type for field in PLACE}, _Placement.columns, begin=_Placement
)
#: The latent vector alone, null for a row with no values.
LATENT_VECTOR = OutputColumns({"latent": VECTOR}, _latent_or_null, n_nearest=0)
NEURON = OutputColumns({"neuron": pa.int32()}, _neuron)
UNPLACED = OutputColumns({"flagged": pa.bool_()}, _is_unplaced)
#: What one search finds. Rows that have these columns are not searched again.
MATCHES = OutputColumns(
    {"bmu": pa.int32(), "bmu_distance": pa.float32(), "topographic_error": pa.bool_()},
    _matches,
    n_nearest=2,
)


def extra_values(codes: list[list[float]]) -> OutputColumns:
    """The selection's extra values as one array a row, with NaN in place of each one's `codes`."""

    def compute(_: Model, encoded: Encoded, __: Matches) -> list[pa.Array]:
        for values, own in zip(encoded.extras.T, codes, strict=True):
            if own:
                values[is_code(values, own)] = np.nan
        return [as_lists(encoded.extras)]

    return OutputColumns({"extras": pa.list_(pa.float64())}, compute, n_nearest=0)


def latent_columns(model: Model) -> OutputColumns:
    """The columns of `latent/`: the vector, and such errors and weights as the rows have."""
    preparation = model.preparation
    types = {"latent": VECTOR}
    types |= {"latent_error": VECTOR} if preparation.choice.errors else {}
    types |= {"latent_weight": pa.float64()} if preparation.choice.weight else {}
    types |= {"reconstruction_error": pa.float32()} if model.network else {}
    types |= _WORST if model.network else {}
    has_gaps = bool(model.network) and any(np.compress(preparation.used, preparation.missing))
    types |= {"known_share": pa.float32()} if has_gaps else {}
    types |= {BATCH: pa.string()} if model.settings.batch else {}
    types |= {FILTERED: pa.string()} if model.settings.where else {}
    return OutputColumns(types, partial(_latent, has_gaps), n_nearest=0)


def _latent(has_gaps: bool, model: Model, encoded: Encoded, __: Matches) -> list:
    (values, weights, errors), known = encoded.rows, encoded.known if has_gaps else None
    parts = values, errors, weights, encoded.unexplained, *(encoded.worst or ()), known
    arrays = [as_lists(x) if x.ndim == 2 else x for x in parts if x is not None]
    arrays += [] if encoded.batches is None else [encoded.batches]
    reasons = pa.nulls(len(values), pa.string()) if encoded.filtered is None else encoded.filtered
    return arrays + [reasons] * bool(model.settings.where)


def stored_rows(batch: pa.RecordBatch, n_latent: int) -> Rows:
    """Read the vectors, weights and errors of a batch that has the `latent_columns`."""
    names = batch.schema.names
    return Rows(
        as_matrix(batch["latent"], "latent", n_latent),
        batch["latent_weight"].to_numpy() if "latent_weight" in names else None,
        as_matrix(batch["latent_error"], "latent", n_latent) if "latent_error" in names else None,
    )


def stored_encoding(batch: pa.RecordBatch, n_latent: int) -> Encoded:
    """Read all the `latent_columns` of a batch, as `Model.encode` gave them."""
    unexplained, known, feature, residual = (
        batch[name].to_numpy() if name in batch.schema.names else None
        for name in ("reconstruction_error", "known_share", *_WORST)
    )
    worst = None if feature is None or residual is None else WorstMiss(feature, residual)
    extras = np.empty((len(batch), 0))
    texts = (batch[name] if name in batch.schema.names else None for name in (BATCH, FILTERED))
    return Encoded(stored_rows(batch, n_latent), unexplained, extras, known, worst, *texts)


def stored_matches(batch: pa.RecordBatch) -> Matches | None:
    """Read each row's nearest neuron, if the batch has the columns of `MATCHES`."""
    if "bmu" not in batch.schema.names:
        return None
    return Matches(*(batch[name].to_numpy()[:, None] for name in ("bmu", "bmu_distance")))
