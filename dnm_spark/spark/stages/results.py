"""The last stage of training: find the clusters, place every row, and measure the map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.clusters import cluster_tree
from dnm_spark.analysis.convergence import convergence_measures
from dnm_spark.analysis.outliers import OutlierModel
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.summary import Sampling
from dnm_spark.spark.stages.assignments import assign_and_tally
from dnm_spark.spark.stages.encode import Latent
from dnm_spark.spark.stages.map import SparkSource

_MEASURED_ROWS = 1024  # for the mean length


def find_results(
    model: Model, latent: Latent, folder: Path | None
) -> tuple[Model, pa.Table, dict[str, Any]]:
    """Return the finished model, a table of its neurons, and its measures.

    The `latent` rows have been `searched`. Their assignments are written into any `folder`.
    """
    assert model.codebook is not None
    codebook, lattice = model.codebook, model.lattice
    model, mean_length = _with_clusters(model, latent)
    assert model.clusters is not None
    placed = assign_and_tally(latent, model, folder)

    neuron = np.arange(lattice.size, dtype=np.int32)
    map_row, map_col = np.divmod(neuron, lattice.cols)
    columns = {"neuron": neuron, "map_row": map_row, "map_col": map_col}
    columns |= {"umatrix": umatrix(codebook, lattice).ravel(), "cluster": model.clusters}
    neurons = pa.table(columns | placed.neurons)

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
    if placed.top_outliers is not None:
        measures["top_outliers"] = placed.top_outliers
    if labels := placed.cluster_labels:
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
