"""Per-neuron arrays, packed small enough for a page to hold a million of each."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.model.run import Run
from dnm_spark.report.drawing import colour_range

_LEVELS = 1024
_ID_BYTES, _PAGE_BYTES = 4_000_000, 21_000_000


def layers(run: Run, features: Sequence[str], planes: np.ndarray) -> list[dict[str, Any]]:
    """Pack each way of colouring the map, such as hits or a feature, for the page.

    A layer has its distinct values as `levels`, and each neuron's index into those as `codes`.
    Features are left out if they would make the page too large.
    """
    neurons = run.neurons
    found = [
        _numbers("umatrix", "Distance to neighbours", neurons.umatrix, "magma"),
        _numbers("hits", "Rows", neurons.hits, "counts", exact=True),
        _categories("cluster", "Cluster", neurons.cluster, range(neurons.cluster.max() + 1)),
    ]
    for key in ("label", "second_label") if "label" in neurons else ():
        found.append(_categories(key, "Class" * (key == "label"), neurons[key], run.classes))
        found.append(_numbers(f"{key}_hits", "", neurons[f"{key}_hits"], "", exact=True))
    found.append(_numbers("outlier", "Highest outlier score", neurons.max_outlier_score, "magma"))
    for name, plane in zip(features, planes, strict=True):
        layer = _numbers("plane", name, plane, "viridis")
        if sum(len(each["codes"]) for each in [*found, layer]) < _PAGE_BYTES - _ID_BYTES:
            found.append(layer)
    return found


def example_ids(run: Run) -> str:
    """Pack the example ids that the page shows, as compressed JSON.

    Each neuron gets two. If that is too large, an even spread of the neurons get one each.
    """
    hit, stride = run.neurons[run.neurons.hits > 0], 1
    columns = [pa.array(hit[name]) for name in ("first_id", "last_id")]

    def packed(step: int) -> str:
        chosen = np.arange(0, len(hit), step)
        ids = [list(map(str, column.take(chosen).to_pylist())) for column in columns]
        gaps = np.diff(hit.index[chosen], prepend=0).tolist()
        return _zipped(json.dumps([gaps, *ids]).encode())

    trial = max(len(hit) // 5000, 1)
    if (size := len(packed(trial)) * trial) > _ID_BYTES:
        columns, stride = columns[:1], -(-size // 2 // _ID_BYTES)
    return packed(stride)


def _numbers(key: str, name: str, values: Any, palette: str, exact: bool = False) -> dict[str, Any]:
    values = np.asarray(values, np.float64)
    known = np.sort(values[np.isfinite(values)])
    levels = np.unique(known)
    if len(levels) > _LEVELS and not exact:  # fine where values crowd, and no wide gap elsewhere
        crowded = known[np.linspace(0, len(known) - 1, _LEVELS * 3 // 4).astype(int)]
        levels = np.union1d(crowded, np.linspace(known[0], known[-1], _LEVELS // 4))
    codes = np.where(np.isfinite(values), ((levels[1:] + levels[:-1]) / 2).searchsorted(values), -1)
    shown = {"key": key, "name": name, "palette": palette, "range": list(colour_range(known))}
    return shown | {"levels": levels.tolist(), "codes": _packed(codes)}


def _categories(key: str, name: str, values: pd.Series, levels: Sequence[Any]) -> dict[str, Any]:
    codes = _packed(pd.Index(levels).get_indexer(values))
    shown = {"key": key, "name": name, "palette": "categories"}
    return shown | {"levels": [str(level) for level in levels], "codes": codes}


def _packed(codes: np.ndarray) -> str:
    """Compress whole numbers: take differences, zigzag-encode them, group their bytes, and zip."""
    steps = np.diff(codes, prepend=0).astype("<i4")
    return _zipped((steps << 1 ^ steps >> 31).view(np.uint8).reshape(-1, 4).T.tobytes())


def _zipped(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 2)).decode()
