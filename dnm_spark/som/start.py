"""First codebooks: from the data's principal plane, its rows, its range, or another map."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from dnm_spark.som.bands import Band
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.summary import Summary

Start = Literal["pca", "sample", "random"]

_PCA_ROWS = 4096


class Plane(NamedTuple):
    """The data's mean and its two directions of most variance, each one standard deviation long."""

    mean: np.ndarray
    axes: np.ndarray


def principal_plane(summary: Summary, seed: int) -> Plane:
    values, weights, mean = _filled(summary, _PCA_ROWS)
    centred = (values - mean) * np.sqrt(weights)[:, None]
    return Plane(mean, _principal_axes(centred, np.random.default_rng(seed)))


def first_codebook(start: Start, lattice: Lattice, summary: Summary, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    dtype, n_features = summary.distinct.values.dtype, len(summary.low)
    if start == "random":
        neurons = random.uniform(summary.low, summary.high, (lattice.size, n_features))
    elif start == "sample":
        values, weights, _ = _filled(summary, max(lattice.size, _PCA_ROWS))
        too_few = len(values) < lattice.size
        neurons = values[random.choice(len(values), lattice.size, too_few, weights)]
    else:
        mean, axes = principal_plane(summary, seed)
        y, x = lattice.positions(np.arange(lattice.size))
        sides = (x, y) if np.ptp(x) >= np.ptp(y) else (y, x)
        along, across = ((side - side.mean()) / (side.std() or 1) for side in sides)
        neurons = mean + np.outer(along, axes[0]) + np.outer(across, axes[1])
    return neurons.astype(dtype).reshape(*lattice.shape, n_features)


def _filled(summary: Summary, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sampled rows with the mean in place of missing values, their shares, and that mean."""
    sample = summary.sample.take(slice(count))
    values, weights = sample.values.astype(np.float64), sample.weights_or_ones()
    weights = weights / weights.sum()
    if not summary.has_missing:
        return values, weights, np.einsum("i,ij->j", weights, values)
    present = ~np.isnan(values)
    mass = np.einsum("i,ij->j", weights, present)
    total = np.einsum("i,ij->j", weights, np.where(present, values, 0))
    mean = np.divide(total, mass, out=(summary.low + summary.high) / 2, where=mass > 0)
    return np.where(present, values, mean), weights, mean


def _principal_axes(centred: np.ndarray, random: np.random.Generator) -> np.ndarray:
    n_features = centred.shape[1]
    with _blas().limit(limits=1, user_api="blas"):  # threads would change the rounding
        basis = np.eye(n_features) if n_features <= 64 else random.normal(size=(n_features, 12))
        for _ in range(0 if n_features <= 64 else 5):  # subspace iteration spares wide tables
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
        projected = centred @ basis
        variances, vectors = np.linalg.eigh(projected.T @ projected)
        largest = (basis @ vectors * np.sqrt(np.maximum(variances, 0))).T[:-3:-1]
    axes = np.zeros((2, n_features))
    for axis, found in zip(axes, largest, strict=False):
        axis[:] = found * np.sign(found[np.abs(found).argmax()])
    return axes


_blas = cache(ThreadpoolController)


def resample(codebook: np.ndarray, lattice: Lattice, threads: int = 1) -> np.ndarray:
    """The same sheet on a lattice of another size, by linear interpolation."""
    if codebook.shape[:2] == lattice.shape:
        return codebook
    across = _linear(codebook.shape[1], lattice.cols, lattice.toroidal)
    down = _linear(codebook.shape[0], lattice.rows, lattice.toroidal)
    wider = across.down_rows(codebook.swapaxes(0, 1).astype(np.float64, order="C"), threads)
    return down.down_rows(wider.swapaxes(0, 1), threads).astype(codebook.dtype)


def _linear(old: int, new: int, toroidal: bool) -> Band:
    at = np.arange(new) * (old / new) if toroidal else np.linspace(0, old - 1, new)
    below = at.astype(np.int64)
    above = (below + 1) % old if toroidal else np.minimum(below + 1, old - 1)
    return Band(np.stack([below, above], 1), np.stack([1 - (at - below), at - below], 1))
