"""What a run knows of its rows' features: `profiles.npz` for clusters, `planes/` for neurons."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from dnm_spark.analysis import profiles
from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.model.trained import Model
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import PROFILE_PARTS

MOMENTS, PLANES = PROFILE_PARTS


def plane_column(feature: str) -> str:
    """The name of a feature's column in `planes/`."""
    return f"mean_{feature}"


def save_moments(folder: Path, model: Model, moments: GroupMoments) -> None:
    """Store the moments of the model's fine groups in a run folder."""
    paths.save_arrays(folder / MOMENTS, moments._asdict() | {"groups": _fingerprint(model)})


def load_moments(folder: Path, model: Model) -> GroupMoments | None:
    """The stored moments, or None if the run folder has none for this model's fine groups."""
    if model.tree is None or not (folder / MOMENTS).exists():
        return None
    arrays = paths.load_arrays(folder / MOMENTS)
    return GroupMoments(**arrays) if arrays.pop("groups") == _fingerprint(model) else None


def read_planes(folder: Path, features: Sequence[str], n_neurons: int) -> np.ndarray:
    """Each neuron's mean of the features, (features, neurons); NaN where it has no value."""
    planes, columns = np.full((len(features), n_neurons), np.nan), [*map(plane_column, features)]
    for name in (name for name in paths.files_in(folder / PLANES) if name.endswith(".parquet")):
        with (folder / PLANES / name).open("rb") as file:
            part = pq.ParquetFile(file).read(["neuron", *dict.fromkeys(columns)])
        for plane, column in zip(planes, columns, strict=True):
            plane[part["neuron"].to_numpy()] = part[column].to_numpy()
    return planes


def cluster_profiles(model: Model, moments: GroupMoments) -> pd.DataFrame:
    """Per cluster and feature, the `mean` and its `z` score."""
    units = np.compress(model.preparation.used, model.preparation.spread)[model.profiled]
    return profiles.profiles(_by_cluster(model, moments), model.profiled_features, units)


def cluster_markers(model: Model, moments: GroupMoments) -> pd.DataFrame:
    """Per cluster and feature, how the cluster differs from all other rows."""
    return profiles.markers(_by_cluster(model, moments), model.profiled_features)


def _by_cluster(model: Model, moments: GroupMoments) -> GroupMoments:
    assert model.tree is not None
    into = np.zeros(len(model.tree.weights), int)
    into[model.tree.leaves] = model.clusters
    return moments.pooled(into)


def _fingerprint(model: Model) -> np.ndarray:
    assert model.tree is not None
    assert model.codebook is not None
    return np.array(zlib.crc32(model.tree.leaves.tobytes(), zlib.crc32(model.codebook.tobytes())))
