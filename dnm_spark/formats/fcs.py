"""Cytometry events on a linear scale, with a column per marker."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import flowio
import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import MatrixTables
from dnm_spark.formats.request import Request

_NOT_MEASURED = "time", "event_length"


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        flow = flowio.FlowData(file)
    events, channels = flow.as_array(preprocess=True), flow.pnn_labels
    if len(events) != flow.event_count:
        raise DnmError(f"It has {len(events):,} of the {flow.event_count:,} events it promises.")
    spillover = next(filter(None, map(flow.text.get, ("spillover", "spill"))), None)
    if spillover and request.settings.compensate:
        count, *cells = (cell.strip() for cell in spillover.split(","))
        n = int(count)
        which = [channels.index(c) if c in channels else int(c) - 1 for c in cells[:n]]
        events[:, which] = events[:, which] @ np.linalg.inv(
            np.array(cells[n:], float).reshape(n, n)
        )
    names = [marker.strip() or name for name, marker in zip(channels, flow.pns_labels, strict=True)]
    others = [i for i, channel in enumerate(channels) if channel.lower() in _NOT_MEASURED]
    tables = MatrixTables(names, pa.table({"": pa.nulls(len(events))}).select([]), others)
    for rows in request.slices(len(events), 8 * len(names)):
        yield tables(rows, events[rows])
