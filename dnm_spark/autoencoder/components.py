"""Principal components as a linear autoencoder, from sums over the rows that merge."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dnm_spark.autoencoder.network import Inlet, Layer, Network, Trained
from dnm_spark.errors import DnmError
from dnm_spark.som.rows import Rows

MOST_EXACT = 2500  # features, whose whole covariance matrix takes one pass
_SPARE_DIRECTIONS = 20
_PASSES, _VALUES_FOR_PASSES = (4, 20), 2e9  # the fewest and the most; in between, by the values
_SETTLED = 1e-3  # the gain in variance, from one pass to the next, at which they end


class Scatter(NamedTuple):
    """Weighted sums over some centred rows X. Those of partitions add up."""

    product: np.ndarray  # X'X times some directions, or X'X itself
    squares: float  # the trace of X'X
    weight: float

    @staticmethod
    def of(parts: Iterable[Rows], mean: np.ndarray, directions: np.ndarray | None) -> "Scatter":
        """Add up these rows, which are overwritten. A missing value counts as the mean."""
        product = np.zeros((len(mean),) * 2) if directions is None else np.zeros_like(directions)
        squares = weight = 0.0
        for rows in parts:
            values = np.subtract(rows.values, mean, out=rows.values)
            missing, weights = np.isnan(values), rows.weights_or_ones()
            np.copyto(values, 0, where=missing)
            if rows.weights is not None:
                values *= np.sqrt(weights)[:, None]
            product += values.T @ (values if directions is None else values @ directions)
            squares += float(np.einsum("ij,ij->i", values, values).sum(dtype=float))
            weight += float(weights[~missing.all(axis=1)].sum())
        return Scatter(product, squares, weight)

    @staticmethod
    def merge(parts: list["Scatter"]) -> "Scatter":
        return Scatter(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def principal_components(
    one_pass: Callable[[np.ndarray | None], Scatter],
    mean: np.ndarray,
    n_rows: int,
    count: int,
    seed: int,
) -> Trained:
    """Find `count` components of rows with this `mean`, given their `Scatter` along directions.

    With many features, a few passes turn some random directions towards the leading ones.
    """
    n_features = len(mean)
    if count > n_features:
        raise DnmError(f"{n_features:,} features have no {count:,} components; lower --latent.")
    if n_features <= MOST_EXACT:
        scatter = one_pass(None)
        ends = n_features - count, n_features - 1
        variances, axes = linalg.eigh(scatter.product, subset_by_index=ends)
        explained, axes = variances.sum(), axes[:, ::-1]
    else:
        shape = n_features, min(count + _SPARE_DIRECTIONS, n_features)
        axes = np.random.default_rng(seed).standard_normal(shape, np.float32) / shape[0] ** 0.5
        explained = 0.0
        for _ in range(int(np.clip(_VALUES_FOR_PASSES / (n_rows * n_features), *_PASSES))):
            scatter, before = one_pass(axes), explained
            axes, variances, _ = linalg.svd(scatter.product, False, overwrite_a=True)
            if (explained := variances[:count].sum()) <= before * (1 + _SETTLED):
                break
    axes = axes[:, :count] * np.sign(axes[np.abs(axes[:, :count]).argmax(axis=0), range(count)])
    spread = math.sqrt(scatter.squares / (scatter.weight * n_features)) or 1.0
    encoder = Layer((axes * spread).astype(np.float32), np.zeros(count, np.float32), "linear")
    decoder = Layer((axes.T / spread).astype(np.float32), np.zeros(n_features, "f4"), "linear")
    network = Network(Inlet(mean, spread, np.arange(n_features), n_features), [encoder], [decoder])
    unexplained = max(1 - float(explained) / scatter.squares, 0) if scatter.squares else 0.0
    return Trained(network, [], unexplained, n_rows, horovod=False)
