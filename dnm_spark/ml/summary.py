"""What a fit measured, as `model.summary` gives it."""

from typing import Any

import pyarrow as pa


class TrainingSummary:
    """Measures of a model on its training rows. Those that do not apply to it are None.

    Attributes
    ----------
    numRows : int
    objectiveHistory : list of float
        The autoencoder's validation loss after each epoch.
    unexplainedVariance : float
        The share of the variance that the autoencoder does not reconstruct.
    quantizationError : float
        The mean distance from a row to its neuron.
    topographicError : float
        The share of rows whose two nearest neurons do not touch.
    convergence : float
        1 if the map is in order and its neurons are spread like the rows.
    homogeneity : float
        With `labelCol`, the share of labelled rows that have their cluster's commonest label.
    neurons : pandas.DataFrame
        A row per neuron, with the columns of a run's `neurons.parquet` but for the ids.
    clusterSizes : list of int
        The number of rows in each cluster.
    """

    def __init__(self, metrics: dict[str, Any], neurons: pa.Table | None) -> None:
        self.numRows = metrics["rows"]
        self.objectiveHistory = metrics.get("validation_losses")
        self.unexplainedVariance = metrics.get("unexplained_variance")
        self.quantizationError = metrics.get("quantization_error")
        self.topographicError = metrics.get("topographic_error")
        self.convergence = metrics.get("convergence")
        self.homogeneity = metrics.get("homogeneity")
        self.neurons = self.clusterSizes = None
        if neurons:
            self.neurons = neurons.to_pandas()
            self.clusterSizes = self.neurons.groupby("cluster").hits.sum().tolist()
