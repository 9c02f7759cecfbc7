"""Pictures of a map."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke

from dnm_spark.som.lattice import Lattice

_MOST_LABELS = 60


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
