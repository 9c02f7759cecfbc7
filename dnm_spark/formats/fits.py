"""FITS tables. Rows have one length, so a task reads just the bytes of its own."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from astropy.io import fits

from dnm_spark.errors import DnmError
from dnm_spark.formats.cells import as_column
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened

_BLOCK = 2880
_KINDS = {"BINTABLE": fits.BinTableHDU, "TABLE": fits.TableHDU}


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        header, start = request.part(_tables(file, request.settings.part))
        row_bytes, n_rows, heap = (header[key] for key in ("NAXIS1", "NAXIS2", "PCOUNT"))
        if heap:  # arrays of differing lengths lie behind the last row
            whole = _rows(file, header, start, n_rows * row_bytes + heap)
        for rows in request.slices(n_rows, row_bytes):
            if heap:
                yield _table(whole[rows], request)
            elif rows.stop > rows.start or header["XTENSION"] == "BINTABLE":
                header["NAXIS2"] = count = rows.stop - rows.start
                data = _rows(file, header, start + rows.start * row_bytes, count * row_bytes)
                yield _table(data, request)


def _tables(file: IO[bytes], part: str | None) -> dict[str, tuple[fits.Header, int]]:
    """Each table's header, and where its data starts; by name, or by number if `part` is one."""
    if file.read(9) != b"SIMPLE  =":
        raise DnmError("It does not start like a FITS file.")
    file.seek(0)
    tables, number = {}, 0
    while file.read(8) in (b"SIMPLE  ", b"XTENSION"):
        file.seek(file.tell() - 8)
        header = fits.Header.fromfile(file)
        if header.get("XTENSION") in _KINDS and not header.get("ZIMAGE"):
            name = str(header.get("EXTNAME", ""))
            by_number = not name or name in tables or (part or "").isdigit()
            tables[str(number) if by_number else name] = header, file.tell()
        file.seek(file.tell() + header.data_size_padded)
        number += 1
    return tables


def _rows(file: IO[bytes], header: fits.Header, start: int, n_bytes: int) -> Any:
    head = header.tostring().encode()
    file.seek(start)
    data = file.read(n_bytes)
    if len(data) < n_bytes:
        raise DnmError("It is cut short: its header promises more rows.")
    with warnings.catch_warnings(action="ignore"):
        padded = b"".join([head, data, bytes(-n_bytes % _BLOCK)])
        return _KINDS[header["XTENSION"]].fromstring(padded, uint=True).data


def _table(data: Any, request: Request) -> pa.Table:
    columns = {}
    for name in request.wanted(data.names):
        column, number = data.columns[name], data.names.index(name)
        raw = np.asarray(data).view(np.ndarray)[data.dtype.names[number]]
        # TNULL is a stored value, before any scaling.
        null = (
            raw == column.null if isinstance(column.null, int) and raw.dtype.kind in "iu" else None
        )
        values = (
            raw if raw.dtype.kind == "S" and column.format.endswith("A") else data.field(number)
        )
        columns[name] = as_column(values, null if raw.shape == values.shape else None)
    return pa.table(columns)
