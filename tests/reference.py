"""Plain float64 versions of what the product does fast."""

import numpy as np


def distances(X, codebook, metric="euclidean", errors=None):
    """Every row's distance to every neuron, over the features that the row has."""
    X = np.asarray(X, np.float64)[:, None]
    neurons = np.asarray(codebook, np.float64).reshape(-1, X.shape[-1])
    gaps = (X - neurons) / (1 if errors is None else np.asarray(errors, np.float64)[:, None])
    if metric == "manhattan":
        return np.nansum(np.abs(gaps), axis=2)
    if metric == "euclidean":
        return np.sqrt(np.nansum(gaps**2, axis=2))
    lengths = np.sqrt(np.nansum(X**2, axis=2) * np.sum(neurons**2 * ~np.isnan(X), axis=2))
    return 1 - np.nansum(X * neurons, axis=2) / np.where(lengths > 0, lengths, 1)


def lattice_distances(rows, cols, topology="rect", toroidal=False):
    row, col = np.divmod(np.arange(rows * cols), cols)
    spacing = np.sqrt(3) / 2 if topology == "hex" else 1
    x = col + (0.5 * (row % 2) if topology == "hex" else 0)
    dy, dx = np.abs(row[:, None] - row), np.abs(x[:, None] - x)
    if toroidal:
        dy, dx = np.minimum(dy, rows - dy), np.minimum(dx, cols - dx)
    return np.hypot(dy * spacing, dx)


def neighbourhood(apart, sigma, kind):
    return np.exp(-0.5 * (apart / sigma) ** 2) if kind == "gaussian" else apart <= sigma + 1e-9


def batch_map(X, codebook, sigmas, weights=None, errors=None, **options):
    """Kohonen's batch map, straight from the definition."""
    metric, kind = options.pop("metric", "euclidean"), options.pop("neighbourhood", "gaussian")
    apart = lattice_distances(*codebook.shape[:2], **options)
    if metric == "cosine":
        X = X / np.sqrt(np.nansum(X**2, axis=1, keepdims=True))
    weights = np.ones(len(X)) if weights is None else weights
    neurons = codebook.reshape(len(apart), -1).astype(np.float64)
    for sigma in sigmas:
        bmus = distances(X, neurons, metric, errors).argmin(axis=1)
        h = neighbourhood(apart[:, bmus], sigma, kind) * weights
        mass = h @ ~np.isnan(X)
        neurons = np.divide(h @ np.nan_to_num(X), mass, out=neurons, where=mass > 0)
        neurons = np.clip(neurons, np.nanmin(X, axis=0), np.nanmax(X, axis=0))
    return neurons.reshape(codebook.shape)
