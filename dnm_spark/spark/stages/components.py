"""Principal components of a table's prepared rows, in a few passes."""

import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from dnm_spark.analysis.moments import Moments
from dnm_spark.autoencoder.components import Scatter, principal_components
from dnm_spark.autoencoder.network import Trained
from dnm_spark.model.placing import dense_batches
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.spark.runtime.scan import reduced
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.preparation import BY_FREQUENCY, Preparation

_ROWS_PER_PRODUCT = 64  # at least, since each product is as large as the directions


def train_components(selection: Selection, preparation: Preparation, settings: Settings) -> Trained:
    """The linear autoencoder of the selected rows."""
    scan, extractor = selection.values, selection.extractor

    def prepared(batches: Batches) -> Iterator[Rows]:
        small = dense_batches(batches, extractor.width)
        rows = (preparation(extractor(batch), extractor.choice.weight) for batch in small)
        return map(Rows.concatenate, runs_of(_ROWS_PER_PRODUCT, rows, lambda x: len(x.values)))

    mean = np.zeros(preparation.n_features, np.float32)
    if preparation.scale not in ("standard", "shared", BY_FREQUENCY):  # which centre the rows
        moments = reduced(
            scan,
            lambda batches: (Moments.of(x.values, x.weights) for x in prepared(batches)),
            partial(reduce, operator.add),
        )
        assert moments is not None
        mean = moments.mean.astype(np.float32)

    def one_pass(directions: np.ndarray | None) -> Scatter:
        with spark_work():
            n_bytes = 0 if directions is None else directions.nbytes
            fetch = broadcast(scan.frame.sparkSession, directions, n_bytes)
            found = reduced(scan, lambda x: [Scatter.of(prepared(x), mean, fetch())], Scatter.merge)
        assert found is not None
        return found

    count = settings.n_latent(preparation.n_features)
    return principal_components(one_pass, mean, preparation.rows, count, settings.seed)
