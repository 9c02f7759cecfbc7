"""FCS files: cytometry events on a linear scale, with a column per marker."""

import re
import warnings
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import flowio
import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.matching import matched
from dnm_spark.formats.matrix import MatrixTables, described, unique
from dnm_spark.formats.registry import FCS, naming
from dnm_spark.formats.request import Request

_NOT_MEASURED = "time", "event_length"
_OF_STORAGE = re.compile(r"datatype|p\d+[begns]")


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    flow = _data_set(path, _chosen(path, request)[0], only_text=False)
    if len({flow.header["data_start"], int(flow.text.get("begindata", 0))} - {0}) > 1:
        raise DnmError("Its HEADER and its $BEGINDATA disagree on where the events start.")
    events, names, notes = flow.as_array(preprocess=True), _names(flow), []
    if len(events) != flow.event_count:
        raise DnmError(f"It has {len(events):,} of the {flow.event_count:,} events it promises.")
    if request.settings.compensate and not _compensate(events, flow):
        notes.append(f"{path} has no spillover matrix, so it is read without compensation.")
    others = [i for i, channel in enumerate(flow.pnn_labels) if channel.lower() in _NOT_MEASURED]
    tables = MatrixTables(names, described(len(events), {}), others, notes)
    for rows in request.slices(len(events), 8 * len(names)):
        yield tables(rows, events[rows])


def write_copy(path: Path, request: Request, added: pa.Table, file: IO[bytes]) -> int:
    """Copy a file's events with the first rows of `added` as more channels; returns their number.

    The events are on a linear scale and not compensated, and the file's keywords come along.
    """
    flow = _data_set(path, _chosen(path, request)[0], only_text=False)
    events = flow.as_array(preprocess=True)
    more = [column.to_numpy() for column in added[: len(events)].columns]
    keywords = {k: text for k, text in flow.text.items() if not _OF_STORAGE.fullmatch(k)}
    keywords |= {"timestep": "1"} if "timestep" in keywords else {}  # it has been applied
    for number, values in enumerate(more, events.shape[1] + 1):
        keywords[f"p{number}r"] = str(int(values.max(initial=0)) + 1)
    values = array("f", np.column_stack([events, *more]).astype(np.float32).tobytes())
    markers = [*flow.pns_labels, *[""] * len(more)]
    flowio.create_fcs(
        file, values, unique([*flow.pnn_labels, *added.column_names]), markers, keywords
    )
    return len(events)


def common_markers(files: Mapping[str, Path], request: Request) -> dict[str, dict[str, str]]:
    """For each file, the name that each of its columns has in the table of all the files.

    Markers are typed in by hand, so `HLA-DR` and `hla dr` are one. A channel without a marker
    joins the same channel of the other files. Any other two names for a channel are refused.
    """
    known: dict[str, None] = {}
    first_use: dict[str, tuple[str, str]] = {}  # of each channel: its marker, and in which file
    panels = {}
    for file, path in files.items():
        with naming(path, FCS):
            flow = _chosen(path, request)[1]
        own = _names(flow)
        names = matched(own, known, lambda name: re.sub(r"[\s_./]|-(?=.)", "", name.casefold()))
        for channel, name in zip(flow.pnn_labels, names, strict=True):
            if name == channel:
                continue
            earlier, earlier_file = first_use.setdefault(channel, (name, file))
            if name not in known and earlier not in names:  # else a marker changed its channel
                raise DnmError(
                    f"Channel {channel} is '{earlier}' in {earlier_file} and '{name}' in {file}. "
                    "Give one marker one name, or read the files of each panel by themselves."
                )
        known |= dict.fromkeys(names)
        panels[file] = own, names
    renamed = {}
    for file, (own, names) in panels.items():
        markers = {channel: use[0] for channel, use in first_use.items() if use[0] not in names}
        renamed[file] = {old: markers.get(new, new) for old, new in zip(own, names, strict=True)}
    return renamed


def _chosen(path: Path, request: Request) -> tuple[int, flowio.FlowData]:
    """Return the offset and keywords of the only data set, or the one that `--part` names."""
    found: dict[str, tuple[int, flowio.FlowData]] = {}
    offset, step = 0, 1
    while step > 0:
        flow = _data_set(path, offset, only_text=True)
        found[str(len(found) + 1)] = offset, flow
        offset += (step := int(flow.text.get("nextdata", "0")))
    return request.part(found)


def _data_set(path: Path, offset: int, only_text: bool) -> flowio.FlowData:
    # Many instruments put the end of the data one byte late; $TOT still checks the events.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        return flowio.FlowData(
            file,
            ignore_offset_error=True,
            ignore_offset_discrepancy=True,
            only_text=only_text,
            nextdata_offset=offset,
        )


def _names(flow: flowio.FlowData) -> list[str]:
    pairs = zip(flow.pnn_labels, flow.pns_labels, strict=True)
    return unique(marker.strip() or channel for channel, marker in pairs)


def _compensate(events: np.ndarray, flow: flowio.FlowData) -> bool:
    """Undo the spillover in place. Returns whether the file has a matrix for that."""
    keyword = next(
        (k for k in ("spillover", "spill", "comp") if flow.text.get(k, "").strip("0 ")), ""
    )
    if not keyword:
        return False
    channels = flow.pnn_labels
    count, *cells = (cell.strip() for cell in flow.text[keyword].strip(" ,").split(","))
    try:
        n = int(count)
        matrix = np.array(cells[-n * n :], float).reshape(n, n)
        which = [channels.index(c) if c in channels else int(c) - 1 for c in cells[: -n * n]]
        if not which:  # $COMP names no channels: it covers all, or those of fluorescence
            which = list(range(n)) if n == len(channels) else flow.fluoro_indices
        # Some write $COMP as the inverse or in percent, which the standard does not rule out.
        if keyword == "comp" and ((matrix < 0).any() or (np.diag(matrix) != 1).any()):
            raise ValueError("it does not look like one of spillover")
        events[:, which] = events[:, which] @ np.linalg.inv(matrix)
    except (ValueError, IndexError) as error:
        raise DnmError(
            f"Its matrix ${keyword.upper()} cannot be used ({error}); leave out --compensate."
        ) from None
    return True
