"""Which features make a row odd: those that set it farthest from the rows it is odd beside."""

import numpy as np

from dnm_spark.analysis.contents import as_points
from dnm_spark.analysis.outliers import OutlierModel, Scorer
from dnm_spark.model.trained import Encoded, Model

MOST_FEATURES = 3
_SMALLEST_SHARE = 1 / 3  # of the largest gap, for a feature to be named


def odd_features(model: Model, encoded: Encoded, bmus: np.ndarray, threads: int) -> list[list]:
    """For each row, its oddest `feature`s and how far it lies above the others there, `by`.

    Gaps are in scaled units. Behind an autoencoder they are between decoded vectors, with the
    row's true value for the feature that was reconstructed worst.
    """
    assert model.codebook is not None
    assert isinstance(model.outlier_model, OutlierModel)
    values, metric = encoded.rows.values, model.settings.metric
    points = as_points(encoded.rows, bmus, model.codebook, metric)
    expected = Scorer(model.outlier_model, model.lattice.shape, threads).expected(points)
    if metric == "cosine":
        lengths = np.sqrt(np.nansum(np.square(values, dtype=float), axis=1, keepdims=True))
        points, expected = points * lengths, expected * lengths
    if model.network:
        gaps = model.network.decode(points) - model.network.decode(expected)
    else:
        gaps = np.where(np.isnan(values), 0, points - expected)
    if encoded.worst:
        gaps[np.arange(len(gaps)), encoded.worst.feature] += encoded.worst.residual
    names = np.compress(model.preparation.used, model.preparation.features).tolist()
    return [_largest(own, names) for own in gaps]


def _largest(gaps: np.ndarray, names: list[str]) -> list[dict]:
    sizes = np.abs(gaps)
    order = np.argsort(-sizes, kind="stable")[:MOST_FEATURES]
    named = order[sizes[order] > _SMALLEST_SHARE * sizes.max()]
    return [{"feature": names[i], "by": float(f"{gaps[i]:.3g}")} for i in named]
