"""The Virtual Observatory's XML tables."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from astropy.io import votable
from astropy.io.votable.exceptions import W30, W46, W51

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.numpy_columns import as_column
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened
from dnm_spark.tables.layout import with_notes

#: Astropy's warnings that it changed a cell. The others are about a file's style.
_CHANGES = {
    W30: "cells that are no numbers, which are read as missing",
    W46: "text longer than its column's arraysize, which is cut short",
}


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file, warnings.catch_warnings(record=True, action="always") as caught:
        document = votable.parse(file.read, verify="warn")
    said = {warning.category: str(warning.message).partition(": ")[2] for warning in caught}
    if W51 in said:  # astropy puts the type's largest number in its place
        raise DnmError(f"A number does not fit its column's datatype ({said[W51]}).")
    doubts = [
        f"{path} has {what} ({said[kind]})." for kind, what in _CHANGES.items() if kind in said
    ]
    for info in document.iter_info():
        if info.name == "QUERY_STATUS" and info.value == "ERROR":
            raise DnmError(f"It holds a failed query: {info.content}")
        if info.name == "QUERY_STATUS" and info.value == "OVERFLOW":
            doubts.append(
                f"{path} is incomplete: the service cut the result short at its row limit "
                "(QUERY_STATUS is OVERFLOW)."
            )
    tables = list(document.iter_tables())
    titles = unique(table.name or table.ID or n for n, table in enumerate(tables, 1))
    chosen = request.part(dict(zip(titles, tables, strict=True)))
    columns = [as_column(chosen.array[key]) for key in chosen.array.dtype.names]
    table = pa.table(columns, unique(field.name or field.ID for field in chosen.fields))
    yield with_notes(table, warnings=doubts) if doubts else table
