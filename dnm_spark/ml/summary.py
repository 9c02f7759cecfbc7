"""What a fit measured, as `model.summary` gives it."""

import pyarrow as pa

from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.model.profiles import cluster_markers, cluster_profiles
from dnm_spark.model.trained import Model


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
    profiles, markers : pandas.DataFrame
        What sets each cluster apart, as `Run.profiles` and `Run.markers` give it.
    """

    def __init__(
        self, model: Model, neurons: pa.Table | None, moments: GroupMoments | None
    ) -> None:
        metrics = model.metrics
        self.profiles = moments and cluster_profiles(model, moments)
        self.markers = moments and cluster_markers(model, moments)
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
