"""Pictures of a run. Each function draws on the Matplotlib `ax` that it is given."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from scipy import ndimage

from dnm_spark.analysis.starbursts import centroids
from dnm_spark.errors import DnmError
from dnm_spark.model.run import Run
from dnm_spark.report import drawing
from dnm_spark.som.lattice import Lattice

MOST_PLANES = 12
_MOST_LABELS = 40


def plot_umatrix(ax: Axes, run: Run, starbursts: bool = True) -> AxesImage:
    """Light valleys are groups and dark ridges the gaps. Clusters carry their commonest label."""
    heights = run.neurons.umatrix.to_numpy()
    image = plot_statistic(ax, run, heights, "distance to neighbours", cmap="magma_r")
    if starbursts:
        drawing.plot_starbursts(ax, centroids(heights, run.lattice), run.lattice)
    labels = run.clusters.label.dropna()[:_MOST_LABELS]
    drawing.write_on(ax, run.clusters.middle[labels.index].to_numpy(), list(labels), run.lattice)
    return image


def plot_hits(ax: Axes, run: Run) -> AxesImage:
    hits = run.neurons.hits.where(run.neurons.hits > 0)
    scale = LogNorm(0.5, hits.max()) if hits.max() > 100 else PowerNorm(0.5, 0, hits.max())
    return plot_statistic(ax, run, hits, "rows", cmap="YlGnBu", norm=scale)


def plot_plane(ax: Axes, run: Run, feature: str) -> AxesImage:
    """One feature over the map, in the table's units."""
    return plot_statistic(ax, run, _filled(run.planes([feature])[0], run.lattice), feature)


def _filled(plane: np.ndarray, lattice: Lattice) -> np.ndarray:
    """A plane in which a neuron without rows has the nearest value, unless that is far away."""
    empty = np.isnan(plane).reshape(lattice.shape)
    if empty.all():
        return plane
    gaps, nearest = ndimage.distance_transform_edt(empty, return_indices=True)
    reach = 2 * math.sqrt(empty.size / np.count_nonzero(~empty))
    return np.where(gaps <= reach, plane.reshape(lattice.shape)[tuple(nearest)], np.nan).ravel()


def plot_clusters(ax: Axes, run: Run) -> AxesImage:
    image = drawing.plot_categories(ax, run.neurons.cluster.to_numpy(), run.lattice)
    middles = run.clusters.middle[:_MOST_LABELS]
    drawing.write_on(ax, middles.to_numpy(), list(middles.index), run.lattice)
    return image


def plot_classes(ax: Axes, run: Run) -> AxesImage:
    """Each neuron's commonest label."""
    if "label" not in run.neurons:
        raise DnmError("The run was made without --label.")
    drawing.add_legend(ax, run.classes)
    codes = pd.Index(run.classes).get_indexer(run.neurons.label)
    return drawing.plot_categories(ax, codes, run.lattice)


def plot_statistic(ax: Axes, run: Run, values: Any, name: str = "", **style: Any) -> AxesImage:
    """`values` is an array with a value for every neuron, or a Series indexed by neuron."""
    if isinstance(values, pd.Series):
        values = values[values.index.notna()].reindex(run.neurons.index).to_numpy(float)
    image = drawing.plot_values(ax, values, run.lattice, **style)
    ax.figure.colorbar(image, ax=ax, label=drawing.as_text(name))
    return image


def plot_prototypes(ax: Axes, run: Run, across: int = 20) -> None:
    """An even grid of neurons as what they stand for: images with `--image`, otherwise curves."""
    lattice, image = run.lattice, run.model.settings.image
    stride = math.ceil(max(lattice.shape) / across)
    rows, cols = (np.arange((side - 1) % stride // 2, side, stride) for side in lattice.shape)
    tiles = np.full((len(rows) * len(cols), len(run.model.preparation.used)), np.nan)
    tiles[:, run.model.preparation.used] = run.prototypes(
        (rows[:, None] * lattice.cols + cols).ravel()
    )
    low, high = drawing.colour_range(tiles)
    tiles = np.clip((tiles - low) / (high - low), 0, 1).reshape(len(rows), len(cols), -1)
    extent = (
        cols[0] - stride / 2,
        cols[-1] + stride / 2,
        rows[-1] + stride / 2,
        rows[0] - stride / 2,
    )
    if image:
        pixels: np.ndarray = tiles.reshape(len(rows), len(cols), image[0], image[1], -1)
        gutter = (max(image[:2]) // 16 + 1,) * 2
        pixels = np.pad(pixels, [(0, 0), (0, 0), gutter, gutter, (0, 0)]).swapaxes(1, 2)
        sheet = pixels.reshape(len(rows) * pixels.shape[1], -1, pixels.shape[4])
        ax.imshow(sheet if sheet.shape[2] == 3 else sheet.mean(axis=2), "gray_r", extent=extent)
    else:
        x = cols[:, None] + stride * np.linspace(-0.45, 0.45, tiles.shape[2])
        for row, curves in zip(rows, tiles, strict=True):
            ax.plot(x.T, row + 0.9 * stride * (0.5 - curves.T), color="tab:blue", linewidth=0.7)
        ax.set(xlim=extent[:2], ylim=extent[2:], aspect=1)
    ax.set(xlabel="map_col", ylabel="map_row")


def plot_learning(ax: Axes, run: Run) -> None:
    if not run.metrics.get("validation_losses"):
        raise DnmError("The run has no autoencoder that was trained in epochs.")
    losses = run.metrics["validation_losses"]
    ax.plot(range(1, len(losses) + 1), losses, marker="." if len(losses) < 30 else "")
    ax.set(
        xlabel="epoch",
        ylabel="validation loss",
        yscale="log" if 0 < min(losses) < max(losses) / 10 else "linear",
    )


def telling_features(run: Run) -> list[str]:
    """All of a narrow table's; otherwise those that most set each cluster apart, in turn."""
    if len(run.features) <= MOST_PLANES:
        return run.features
    ranks = run.profiles.z.abs().groupby("cluster").rank("first", ascending=False)
    return list(ranks.sort_values(kind="stable").index.unique("feature")[:MOST_PLANES])


def write_figures(run: Run, features: Sequence[str], planes: np.ndarray, folder: Path) -> None:
    settings = run.model.settings
    plots: dict[str, Any] = {"umatrix": plot_umatrix, "hits": plot_hits, "clusters": plot_clusters}
    plots |= {"classes": plot_classes} if "label" in run.neurons else {}
    plots |= {"prototypes": plot_prototypes} if settings.image or settings.convolutional else {}
    for name, plot in plots.items():
        plot(ax := drawing.map_figure(run.lattice), run)
        drawing.save(ax, folder / f"{name}.png")
    if run.metrics.get("validation_losses"):
        plot_learning(ax := Figure((6, 4), dpi=130, layout="tight").subplots(), run)
        drawing.save(ax, folder / "learning.png")

    if not features:
        return
    across = min(len(features), 3)
    down, aspect = math.ceil(len(features) / across), np.clip(np.divide(*run.lattice.shape), 0.3, 2)
    figure = Figure((4 * across, (3 * aspect + 0.5) * down), dpi=110)
    figure.subplots_adjust(0.02, 0.03, 0.96, 1 - 0.35 / figure.get_figheight(), 0.15, 0.25)
    for number, (name, plane) in enumerate(zip(features, planes, strict=True), 1):
        ax = figure.add_subplot(down, across, number)
        plot_statistic(ax, run, _filled(plane, run.lattice))
        ax.set(title=drawing.as_text(name), xticks=[], yticks=[], xlabel="", ylabel="")
    drawing.save(ax, folder / "planes.png")
