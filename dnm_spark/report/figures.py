"""Pictures of a map."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke

from dnm_spark.som.lattice import Lattice

_MOST_LABELS = 60
_MOST_RAYS = 2500


def map_figure(lattice: Lattice) -> Axes:
    """A new figure in the map's proportions."""
    height = min(max(8 * lattice.rows / lattice.cols, 1.5), 10) + 1
    return Figure((9.5, height), dpi=130, layout="compressed").subplots()


def save(ax: Axes, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        ax.figure.savefig(path, bbox_inches="tight")  # type: ignore[union-attr]


def plot_starbursts(ax: Axes, centroids: np.ndarray, lattice: Lattice) -> None:
    """A line from each neuron to its centroid; on a large map, from an even spread of them."""
    stride = math.ceil(math.sqrt(lattice.size / _MOST_RAYS))
    neurons = np.arange(lattice.size).reshape(lattice.shape)[::stride, ::stride].ravel()
    ends = np.stack([_points(neurons, lattice), _points(centroids[neurons], lattice)], axis=1)
    if lattice.toroidal:  # a line across the seam would cross the whole picture instead
        ends = ends[(np.ptp(ends, axis=1) <= np.array(lattice.shape[::-1]) / 2).all(axis=1)]
    ax.add_collection(LineCollection(list(ends), colors="0.35", linewidths=0.4), autolim=False)


def label_neurons(ax: Axes, classes: np.ndarray, names: Sequence[str], lattice: Lattice) -> None:
    """Colour the neurons that have a class (others have -1), with a legend."""
    colours, size = colormaps["tab20"], min(100_000 / lattice.size, 45)
    found, counts = np.unique(classes[classes >= 0], return_counts=True)
    shown = np.sort(found[np.argsort(-counts)[: colours.N]])
    style: dict[str, Any] = {"s": size, "edgecolors": "black", "linewidths": 0.4 * (size > 20)}
    dots = [
        ax.scatter(*_points(np.flatnonzero(classes == kind), lattice).T, color=colour, **style)
        for kind, colour in zip(shown, colours(np.r_[0:20:2, 1:20:2]), strict=False)
    ]
    legend = ax.figure.legend(
        dots,
        [names[kind][:24].replace("$", r"\$") for kind in shown],
        loc="outside right upper",
        markerscale=math.sqrt(45 / size),
    )
    legend.set_frame_on(False)


def _points(neurons: np.ndarray, lattice: Lattice) -> np.ndarray:
    y, x = lattice.positions(neurons)
    return np.stack([x, y / lattice.row_spacing], axis=-1)


def plot_umatrix(ax: Axes, umatrix: np.ndarray, lattice: Lattice) -> AxesImage:
    """Light valleys are clusters and dark ridges the gaps between them; row 0 is at the top."""
    cells, width = umatrix.reshape(lattice.shape), float(lattice.cols)
    if lattice.topology == "hex":  # two pixels a neuron, so that odd rows can lie half a unit right
        doubled, cells, width = (
            cells.repeat(2, axis=1),
            np.full((lattice.rows, 2 * lattice.cols + 1), np.nan),
            width + 0.5,
        )
        cells[0::2, :-1], cells[1::2, 1:] = doubled[0::2], doubled[1::2]
    low, high = np.quantile(umatrix, [0.01, 0.99])  # a few outliers must not take all the colours
    extent = (-0.5, width - 0.5, lattice.rows - 0.5, -0.5)
    ax.set(xlabel="map_col", ylabel="map_row")
    return ax.imshow(
        cells, "magma_r", vmin=low, vmax=high, extent=extent, aspect=lattice.row_spacing
    )


def label_clusters(
    ax: Axes,
    labels: Iterable[Mapping[str, Any]],
    clusters: np.ndarray,
    hits: np.ndarray,
    lattice: Lattice,
) -> None:
    """Write each large cluster's commonest label in the middle of its rows."""
    for entry in sorted(labels, key=lambda entry: -entry["labelled"])[:_MOST_LABELS]:
        members = np.flatnonzero((clusters == entry["cluster"]) & (hits > 0))
        places = np.stack(np.divmod(members, lattice.cols), axis=1)
        middle = np.average(places, axis=0, weights=hits[members])
        row, col = places[((places - middle) ** 2).sum(axis=1).argmin()]
        outline = [withStroke(linewidth=3, foreground="white")]
        ax.text(
            col,
            row,
            entry["label"][:24],
            ha="center",
            va="center",
            size=12,
            weight="bold",
            parse_math=False,
            path_effects=outline,
        )
