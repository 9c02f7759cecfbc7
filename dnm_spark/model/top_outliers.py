"""The rows with the highest outlier scores, as `metrics.json` lists them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.neuron_tally import as_text
from dnm_spark.model.columns import stored_encoding
from dnm_spark.model.odd_features import odd_features
from dnm_spark.model.trained import Model

TOP_OUTLIERS = 25


def oddest(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """The top outliers among placed rows. The lowest id wins a tie."""
    rows = pa.concat_batches(map(_contenders, parts))
    ranked = rows.sort_by([("outlier_score", "descending"), ("id", "ascending")])
    return ranked.take(np.arange(min(len(ranked), TOP_OUTLIERS)))


def described(top: pa.RecordBatch, model: Model, threads: int) -> list[dict]:
    """List rows that have the columns of `assignments/` and `latent/`, with `odd_features`."""
    table = pa.table(top)
    texts = {name: as_text(table[name]) for name in ("id", "label") if name in table.column_names}
    listed = pa.table(
        texts | {name: table[name] for name in ("neuron", "cluster", "outlier_score")}
    )
    encoded, bmus = stored_encoding(top, model.n_latent), top["neuron"].to_numpy()
    features = odd_features(model, encoded, bmus, threads)
    return [row | {"odd_features": x} for row, x in zip(listed.to_pylist(), features, strict=True)]


def _contenders(rows: pa.RecordBatch) -> pa.RecordBatch:
    scores = rows["outlier_score"].fill_null(-1).to_numpy()
    least = np.partition(scores, -TOP_OUTLIERS)[-TOP_OUTLIERS] if len(rows) > TOP_OUTLIERS else 0
    return rows.filter(scores >= max(least, 0))
