"""Drawing per-neuron arrays on a lattice. Axes count columns and rows; row 0 is at the top."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from dnm_spark.som.lattice import Lattice
from dnm_spark.storage.paths import creating

#: For classes and clusters: ten strong colours, then their pale forms.
CATEGORIES = ListedColormap(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))

_MOST_RAYS = 1500
_HEX_PIXELS = 1200


def map_figure(lattice: Lattice) -> Axes:
    """Make a figure in the map's proportions, and return its axes."""
    height = min(max(8 * lattice.rows / lattice.cols, 1.5), 10) + 1
    return Figure((9.5, height), dpi=130, layout="compressed").subplots()


def save(ax: Axes, path: Path) -> None:
    """Write the figure of `ax` as a PNG file."""
    with warnings.catch_warnings(), creating(path) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # savefig would draw it twice.
        FigureCanvasAgg(ax.figure).print_png(file, pil_kwargs={"compress_level": 1})  # type: ignore[arg-type]


def as_text(words: object) -> str:
    """Shorten a label, and escape the dollar signs that Matplotlib would read as mathematics."""
    return str(words)[:32].replace("$", r"\$")


def colour_range(values: np.ndarray) -> tuple[float, float]:
    """Choose a colour scale's limits: the 1st and 99th percentiles, so outliers do not set them."""
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (0, 1)
    return (
        (low, high)
        if low < high
        else (known.min(), max(known.max(), low + 1e-9 * abs(low) + 1e-30))
    )


def plot_values(ax: Axes, values: np.ndarray, lattice: Lattice, **style: Any) -> AxesImage:
    """Draw a value per neuron as squares or hexagons. NaN is blank; `style` goes to `imshow`."""
    cells = np.asarray(values, np.float32).reshape(lattice.shape)
    extent = -0.5, lattice.cols - 0.5, lattice.rows - 0.5, -0.5
    if not style.keys() & {"norm", "vmin", "vmax"}:
        style["vmin"], style["vmax"] = colour_range(cells)
    if lattice.topology == "hex":
        extent = -0.5, lattice.cols, lattice.rows - 1 / 3, -2 / 3
        cells = _hexagons(cells, extent)
    ax.set(xlabel="map_col", ylabel="map_row")
    style = {"interpolation": "nearest", "interpolation_stage": "data"} | style
    return ax.imshow(cells, extent=extent, aspect=lattice.row_spacing, **style)


def plot_categories(ax: Axes, codes: np.ndarray, lattice: Lattice) -> AxesImage:
    """Colour each neuron by its category. Colours repeat after twenty; a negative code is blank."""
    colours = np.where(codes < 0, np.nan, codes % CATEGORIES.N)
    return plot_values(ax, colours, lattice, cmap=CATEGORIES, vmin=-0.5, vmax=CATEGORIES.N - 0.5)


def plot_starbursts(ax: Axes, centroids: np.ndarray, lattice: Lattice) -> None:
    """Draw a line from each neuron to its centroid; on a large map, from only some neurons."""
    stride = math.ceil(math.sqrt(lattice.size / _MOST_RAYS))
    neurons = np.arange(lattice.size).reshape(lattice.shape)[::stride, ::stride].ravel()
    ends = np.stack([points(neurons, lattice), points(centroids[neurons], lattice)], axis=1)
    if lattice.toroidal:  # a line across the seam would cross the whole picture instead
        ends = ends[(np.ptp(ends, axis=1) <= np.array(lattice.shape[::-1]) / 2).all(axis=1)]
    rays = LineCollection(
        list(ends), colors="0.3", linewidths=0.4, alpha=0.8 if stride == 1 else 0.3
    )
    ax.add_collection(rays, autolim=False)


def plot_dots(ax: Axes, codes: np.ndarray, lattice: Lattice) -> None:
    """Draw a coloured dot on each neuron whose code is not negative."""
    neurons, size = np.flatnonzero(codes >= 0), min(100_000 / lattice.size, 45)
    colours = CATEGORIES(codes[neurons] % CATEGORIES.N)
    x, y = points(neurons, lattice).T
    ax.scatter(x, y, size, colours, edgecolors="black", linewidths=0.4 * (size > 20))


def add_legend(ax: Axes, names: Sequence[str]) -> None:
    """Add a legend with the colours of the first twenty categories."""
    shown = [" " + as_text(name) for name in names[: CATEGORIES.N]]  # a leading _ would hide one
    dots = [Line2D([], [], marker="o", ls="", color=CATEGORIES(i)) for i in range(len(shown))]
    ax.legend(dots, shown, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def write_on(ax: Axes, neurons: np.ndarray, words: Sequence[object], lattice: Lattice) -> None:
    """Write one of `words` on each of `neurons`."""
    outline = [withStroke(linewidth=3, foreground="white")]
    for (x, y), word in zip(points(neurons, lattice), words, strict=True):
        ax.text(x, y, as_text(word), ha="center", va="center", weight="bold", path_effects=outline)


def points(neurons: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Return the neurons' (x, y) positions in the axes' coordinates."""
    y, x = lattice.positions(neurons)
    return np.stack([x, y / lattice.row_spacing], axis=-1)


def _hexagons(cells: np.ndarray, extent: tuple[float, ...]) -> np.ndarray:
    """Render a hexagonal map as pixels, since drawing a million polygons would take a minute."""
    (rows, cols), (left, right, bottom, top) = cells.shape, extent
    detail = max(_HEX_PIXELS / max(rows, cols), 1)
    x = np.linspace(left, right, max(int(detail * cols), 2 * cols + 1), dtype=np.float32)
    y = np.linspace(top, bottom, int(detail * (rows + 1)), dtype=np.float32)[:, None]
    padded, found = np.pad(cells, 2, constant_values=np.nan), []
    for row in np.floor(y), np.floor(y) + 1:
        col = np.rint(x - row % 2 / 2)
        gap = (x - row % 2 / 2 - col) ** 2 + 0.75 * (y - row) ** 2
        found.append((gap, padded[row.astype(int) + 2, col.astype(int) + 2]))
    return np.where(found[0][0] <= found[1][0], found[0][1], found[1][1])
