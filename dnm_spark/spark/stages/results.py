"""From a trained map to what a run folder says about it: clusters, assignments and measures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dnm_spark.analysis.clusters import find_clusters, sampling
from dnm_spark.analysis.convergence import convergence_measures
from dnm_spark.analysis.outliers import OutlierModel
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.formats.parts import write_file
from dnm_spark.model.trained import Model
from dnm_spark.som.checks import for_training
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import NO_NEURON, Matches, Search
from dnm_spark.spark.io.table import ParquetTable
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.stages import aggregates
from dnm_spark.spark.stages.assign import More, Placeable, assign
from dnm_spark.spark.stages.encode import Latent
from dnm_spark.spark.stages.map import SparkSource, Vectors
from dnm_spark.tables.names import carried_names


def write_results(model: Model, latent: Latent, out: Path) -> tuple[Model, dict[str, Any]]:
    """Write `assignments/` and `neurons.parquet`; return the finished model and its measures."""
    assert model.codebook is not None
    codebook, lattice = model.codebook, model.lattice
    heights = umatrix(codebook, lattice)
    model, measures = with_clusters(model, latent, heights)
    assert model.clusters is not None

    apart = More({"flagged": pa.bool_()}, lambda _, __, found: [found.apart(lattice)], True)
    placed, names = (
        assign(Placeable.of_latent(latent), model, apart),
        carried_names(model.preparation.choice),
    )
    n_apart = write(placed.renamed(names), out / "assignments", "flagged").counted
    table = ParquetTable.written(placed.frame.sparkSession, out / "assignments")
    del placed  # frees the executors' copies of the model

    def written(*columns: str) -> DataFrame:
        """An aggregate reads only what it needs."""
        return table.frame({c: names.get(c, c) for c in columns if c != "label" or c in names})

    neuron = np.arange(lattice.size, dtype=np.int32)
    map_row, map_col = np.divmod(neuron, lattice.cols)
    columns = {"neuron": neuron, "map_row": map_row, "map_col": map_col}
    columns |= {"umatrix": heights.ravel(), "cluster": model.clusters}
    columns |= aggregates.per_neuron(
        written("id", "neuron", "distance", "outlier_score"), len(neuron)
    )
    if "label" in names:
        columns |= aggregates.labels_per_neuron(written("neuron", "label"), len(neuron))
    write_file(neurons := pa.table(columns), out / "neurons.parquet")

    hits, distance = neurons["hits"].to_numpy(), neurons["mean_distance"].to_numpy()
    n_placed = int(hits.sum())
    disorder = n_apart / n_placed
    embedding = SparkSource(latent, model.settings.metric).embedding(codebook)
    measures |= {
        "unplaced_rows": model.preparation.rows - n_placed,
        "quantization_error": float(np.nansum(distance * hits) / n_placed),
        "topographic_error": disorder,
        "n_clusters": len(np.unique(model.clusters[hits > 0])),
        **convergence_measures(embedding, 1 - disorder),
        "top_outliers": aggregates.top_outliers(
            written("id", "label", "neuron", "cluster", "outlier_score")
        ),
    }
    if "label" in names and (labels := aggregates.majority_labels(written("cluster", "label"))):
        right, labelled = (sum(row[key] for row in labels) for key in ("with_label", "labelled"))
        measures |= {"homogeneity": right / labelled, "cluster_labels": labels}
    return model, measures


def with_clusters(model: Model, latent: Vectors, heights: np.ndarray) -> tuple[Model, dict]:
    """Clusters and typical distances both come from one bounded sample of the rows."""
    assert model.codebook is not None
    settings, codebook, lattice = model.settings, model.codebook, model.lattice
    source = SparkSource(latent, "euclidean")  # which leaves the rows their lengths
    sample = source.summary(sampling(settings.seed, model.n_latent)).sample
    found = Search(codebook, settings.metric, all_cores()).nearest(sample.values, sample.errors)
    placed = np.flatnonzero(found.neurons[:, 0] != NO_NEURON)
    sample, found = sample.take(placed), Matches(*(part[placed] for part in found))
    length = np.sqrt(np.nansum(np.square(sample.values, dtype=float), axis=1)).mean()

    sample, bmus = for_training(sample, settings.metric), found.neurons[:, 0]
    clusters = find_clusters(sample, bmus, codebook, heights, lattice, settings.clusters)
    unexplained = model.records.get("autoencoder", {}).get("unexplained_variance", 0.0)
    outlier_model = OutlierModel.learn(sample, found, codebook, lattice, unexplained)
    return replace(model, clusters=clusters, outlier_model=outlier_model), {
        "mean_length": float(length)
    }
