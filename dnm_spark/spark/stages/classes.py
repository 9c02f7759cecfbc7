"""Laying the training rows' labels on their map. Only sums per neuron leave the executors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.class_tally import ClassTally
from dnm_spark.analysis.contents import as_points
from dnm_spark.errors import DnmError
from dnm_spark.model.classes import ClassesOnMap
from dnm_spark.model.columns import stored_rows
from dnm_spark.model.trained import Model
from dnm_spark.som.search import NO_NEURON, Search
from dnm_spark.spark.runtime.arrow import Batches, in_batches_of
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan, reduced
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.assign import SEARCH_BYTES

MOST_CLASSES = 1000


def classes_on_map(latent: Scan, model: Model) -> ClassesOnMap:
    """Tally the latent rows that have a `label` and a place on the map."""
    assert model.codebook is not None
    labels, metric, n_latent = _labels(latent, model), model.settings.metric, model.n_latent
    fetch = broadcast(latent.frame.sparkSession, model.codebook, model.codebook.nbytes)

    def pieces(batches: Batches) -> Iterator[ClassTally]:
        search = Search(codebook := fetch(), metric, task_threads())
        for batch in in_batches_of(batches, SEARCH_BYTES):
            rows = stored_rows(batch, n_latent)
            bmus = search.nearest(rows.values, rows.errors).neurons[:, 0]
            classes = pc.index_in(batch["label"], labels).fill_null(-1).to_numpy()
            own = np.flatnonzero((bmus != NO_NEURON) & (classes >= 0))
            points = as_points(rows.take(own), bmus[own], codebook, metric)
            yield ClassTally.of(points, bmus[own], classes[own])

    tally, listed = reduced(latent, pieces, ClassTally.merge), np.array(labels.to_pylist())
    assert tally is not None
    return ClassesOnMap(listed.astype(str) if listed.dtype == object else listed, tally)


def _labels(latent: Scan, model: Model) -> pa.Array:
    """The distinct labels, in order."""

    def merge(parts: list[pa.Array]) -> pa.Array:
        return pa.concat_arrays(parts).unique().drop_null()[: MOST_CLASSES + 1]

    labels = reduced(latent, lambda batches: (x["label"].unique() for x in batches), merge)
    if labels is None or not 0 < len(labels) <= MOST_CLASSES:
        raise DnmError(
            f"'{model.preparation.choice.label}' must hold 1 to {MOST_CLASSES:,} classes, and has "
            f"{'more' if labels else 'none'}; or set shares=False."
        )
    return labels.sort()
