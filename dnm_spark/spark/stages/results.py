"""The last stage of training: find the clusters, place every row, and measure the map."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dnm_spark.analysis.clusters import cluster_tree
from dnm_spark.analysis.convergence import convergence_measures
from dnm_spark.analysis.outliers import OutlierModel
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.model.columns import PLACEMENT, TOPOGRAPHIC_ERROR
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.summary import Sampling
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages import aggregates
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.spark.stages.encode import Latent
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.spark.stages.outliers import top_outliers

_MEASURED_ROWS = 1024  # for the mean length


class Assignments(NamedTuple):
    """The placed rows, wherever they are held."""

    names: list[str]  # of their columns
    select: Callable[[list[str]], DataFrame]  # reads only the columns asked for
    n_topographic_errors: int

    def frame(self, *columns: str) -> DataFrame:
        """Those of the `columns` that the rows have; `id` and `label` may be lacking."""
        return self.select([name for name in columns if name in self.names])


def find_results(
    model: Model, latent: Latent, store: Callable[[Scan], Assignments]
) -> tuple[Model, pa.Table, dict[str, Any]]:
    """Return the finished model, a table of its neurons, and its measures.

    `store` gets the placed rows, with each topographic error `flagged`.
    """
    assert model.codebook is not None
    codebook, lattice = model.codebook, model.lattice
    heights = umatrix(codebook, lattice)
    model, mean_length = _with_clusters(model, latent)
    assert model.clusters is not None
    placed = store(apply_model(latent, model, PLACEMENT, TOPOGRAPHIC_ERROR))

    neuron = np.arange(lattice.size, dtype=np.int32)
    map_row, map_col = np.divmod(neuron, lattice.cols)
    columns = {"neuron": neuron, "map_row": map_row, "map_col": map_col}
    columns |= {"umatrix": heights.ravel(), "cluster": model.clusters}
    distances = placed.frame("id", "neuron", "distance", "outlier_score")
    columns |= aggregates.per_neuron(distances, lattice.size)
    if has_labels := "label" in placed.names:
        columns |= aggregates.labels_per_neuron(placed.frame("neuron", "label"), len(neuron))
    neurons = pa.table(columns)

    hits, distance = neurons["hits"].to_numpy(), neurons["mean_distance"].to_numpy()
    n_placed = int(hits.sum())
    disorder = placed.n_topographic_errors / n_placed
    embedding = SparkSource(latent, model.settings.metric).embedding(codebook)
    measures = {
        "mean_length": mean_length,
        "unplaced_rows": model.preparation.rows - n_placed,
        "quantization_error": float(np.nansum(distance * hits) / n_placed),
        "topographic_error": disorder,
        "n_clusters": len(np.unique(model.clusters[hits > 0])),
        **convergence_measures(embedding, 1 - disorder),
    }
    if "id" in placed.names:
        scores = placed.frame("id", "label", "neuron", "distance", "cluster", "outlier_score")
        measures["top_outliers"] = top_outliers(scores, latent.scan("id"), model)
    if has_labels and (labels := aggregates.majority_labels(placed.frame("cluster", "label"))):
        right, labelled = (sum(row[key] for row in labels) for key in ("with_label", "labelled"))
        measures |= {"homogeneity": right / labelled, "cluster_labels": labels}
    return model, neurons, measures


def _with_clusters(model: Model, latent: Latent) -> tuple[Model, float]:
    """Learn the clusters and the outlier model, and measure the vectors' mean length."""
    assert model.codebook is not None
    settings, codebook, threads = model.settings, model.codebook, all_cores()
    source = SparkSource(latent, "euclidean")  # which leaves the rows their lengths
    summary = source.summary(Sampling(settings.seed, 0, _MEASURED_ROWS))
    lengths = np.sqrt(np.nansum(np.square(summary.sample.values, dtype=float), axis=1))
    contents = SparkSource(latent, settings.metric).contents(codebook, summary)
    count, seed = settings.clusters, settings.seed
    tree = cluster_tree(contents, codebook, settings.metric, count, seed, threads)
    outlier_model = OutlierModel.learn(contents, model.lattice.shape, seed, threads)
    model = replace(model, clusters=tree.clusters(count), tree=tree, outlier_model=outlier_model)
    return model, float(lengths.sum() / max(np.count_nonzero(lengths), 1))
