"""Reading FITS tables. All rows have the same length, so a task reads only its own bytes."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.io import fits

from dnm_spark.errors import DnmError
from dnm_spark.formats import colfits
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.numpy_columns import as_column, masks_of, unpacked
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened
from dnm_spark.tables.layout import with_notes

_BLOCK = 2880
_KINDS = {"BINTABLE": fits.BinTableHDU, "TABLE": fits.TableHDU}
_LDAC = "LDAC_OBJECTS"  # SExtractor writes one such extension for each CCD
_ASTROPY_NULLS = 999_999, 999_999 % 2**16


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:
        tables, primary = _tables(file, request.settings.part)
        by_default = request.settings.part is None and _LDAC in tables
        chosen = tables[_LDAC] if by_default else request.part(tables)
        extensions = [_Extension(file, header, start, primary) for header, start in chosen]
        edges = np.cumsum([0, *(extension.n_rows for extension in extensions)]).tolist()
        for rows in request.slices(edges[-1], extensions[0].row_bytes):
            for extension, at in zip(extensions, edges, strict=False):
                first, past = max(rows.start - at, 0), min(rows.stop - at, extension.n_rows)
                if first < past or (not edges[-1] and not extension.is_text):
                    table = extension.table(first, past, request)
                    doubts = [f"{path} {extension.doubt}"]
                    yield with_notes(table, warnings=doubts) if extension.doubt else table


def _tables(
    file: IO[bytes], part: str | None
) -> tuple[dict[str, list[tuple[fits.Header, int]]], fits.Header]:
    """The header and the first data byte of each table's extensions; and the primary header.

    Tables go by name, or by number if `part` is one.
    """
    if file.read(9) != b"SIMPLE  =":
        raise DnmError("It does not start like a FITS file.")
    file.seek(0)
    tables: dict[str, list[tuple[fits.Header, int]]] = {}
    headers: list[fits.Header] = []
    while file.read(8) in (b"SIMPLE  ", b"XTENSION"):
        file.seek(file.tell() - 8)
        header = fits.Header.fromfile(file)
        if header.get("XTENSION") in _KINDS and not header.get("ZIMAGE"):
            name = str(header.get("EXTNAME", ""))
            by_number = not name or (name in tables and name != _LDAC) or (part or "").isdigit()
            key = str(len(headers)) if by_number else name
            tables.setdefault(key, []).append((header, file.tell()))
        file.seek(file.tell() + header.data_size_padded)
        headers.append(header)
    return tables, headers[0]


class _Extension:
    """One table extension. Astropy parses its rows, but leaves the values as they are stored.

    Astropy would turn null logicals and null ASCII integers into 0, and scale only the first of
    a column's variable-length arrays.
    """

    def __init__(self, file: IO[bytes], header: fits.Header, start: int, primary: fits.Header):
        if header.get("ZTABLE"):
            raise DnmError("Its table is tile-compressed; unpack it with funpack.")
        self._file, self._header, self._start = file, header, start
        self.is_text = header["XTENSION"] == "TABLE"
        numbers = range(1, header["TFIELDS"] + 1)
        self._names = unique(header.get(f"TTYPE{n}") or f"col{n}" for n in numbers)
        self._widths, self.doubt = colfits.to_rows(header, primary)
        self.n_rows, self.row_bytes = header["NAXIS2"], header["NAXIS1"]
        self._scalings, self._logicals, self._whole = [], [], None
        for n, name in zip(numbers, self._names, strict=True):
            self._scalings.append((header.pop(f"TSCAL{n}", 1), header.pop(f"TZERO{n}", 0)))
            self._logicals.append("L" in (form := header[f"TFORM{n}"]) and not self.is_text)
            if self._logicals[-1]:
                header[f"TFORM{n}"] = form.replace("L", "B")
            if header.get(f"TTYPE{n}") != name:
                header[f"TTYPE{n}"] = name

    def table(self, first: int, past: int, request: Request) -> pa.Table:
        data, numbers = self._records(first, past), {n: i for i, n in enumerate(self._names)}
        masks, columns = masks_of(self._names), {}
        for name in request.wanted(masks):
            columns[name] = self._column(data, numbers[name])
            if mask := masks[name]:
                columns[name] = _masked(columns[name], data.field(numbers[mask]) == ord("T"))
        return pa.table(columns)

    def _records(self, first: int, past: int) -> Any:
        count = past - first
        if heap := self._header["PCOUNT"]:  # arrays of differing lengths lie behind the last row
            if self._whole is None:
                self._whole = self._parsed(self._bytes(0, self.n_rows * self.row_bytes + heap))
            return self._whole[first:past]
        self._header["NAXIS2"] = count
        if not self._widths:
            return self._parsed(self._bytes(first * self.row_bytes, count * self.row_bytes))
        starts = np.cumsum([0, *self._widths]) * self.n_rows
        columns = [
            np.frombuffer(self._bytes(at + first * width, count * width), "u1").reshape(
                count, width
            )
            for at, width in zip(starts.tolist(), self._widths, strict=False)
        ]
        return self._parsed(np.hstack(columns).tobytes())

    def _bytes(self, offset: int, count: int) -> bytes:
        self._file.seek(self._start + offset)
        data = self._file.read(count)
        if len(data) < count:
            raise DnmError("It is cut short: its header promises more rows.")
        return data

    def _parsed(self, data: bytes) -> Any:
        with warnings.catch_warnings(action="ignore"):
            padded = b"".join([self._header.tostring().encode(), data, bytes(-len(data) % _BLOCK)])
            return _KINDS[self._header["XTENSION"]].fromstring(padded).data

    def _column(self, data: Any, number: int) -> pa.Array:
        column = data.columns[number]
        raw = np.asarray(data).view(np.ndarray)[data.dtype.names[number]]
        if self.is_text:
            null = str(self._header.get(f"TNULL{number + 1}", "")).strip().encode()
            values = raw if column.format.startswith("A") else data.field(number)
            missing = np.isin(np.char.strip(raw), [null, b""])
            return as_column(unpacked(values, *self._scalings[number]), missing)
        if raw.dtype.kind == "S" and column.format.endswith("A"):
            return as_column(raw)
        stored = data.field(number)
        if stored.dtype.kind != "O" or not len(stored):
            return self._physical(stored, number, column.null)
        if column.format.p_format == "A":
            return as_column(np.array([np.asarray(cell, "S").tobytes() for cell in stored]))
        ends = np.append(0, [cell.size for cell in stored]).cumsum().astype(np.int32)
        joined = np.concatenate([cell.ravel() for cell in stored])
        if self._logicals[number] and joined.max(initial=0) <= 1:  # as astropy up to 7.2 wrote
            joined = np.where(joined, ord("T"), ord("F"))
        return pa.ListArray.from_arrays(ends, self._physical(joined, number, column.null))

    def _physical(self, stored: np.ndarray, number: int, null: Any) -> pa.Array:
        if self._logicals[number]:
            return as_column(stored == ord("T"), stored == 0)
        if stored.dtype.kind not in "iuf":
            return as_column(stored)
        scale, zero = self._scalings[number]
        values = unpacked(stored, scale, int(zero) if zero % 1 == 0 else zero)
        if not isinstance(null, int) or stored.dtype.kind == "f":
            return as_column(values)
        # TNULL is a stored value, but astropy writes the unsigned one.
        is_unsigned = values.dtype.kind == "u" and (
            null in _ASTROPY_NULLS or null > np.iinfo(stored.dtype).max
        )
        return as_column(values, (values if is_unsigned else stored) == null)


def _masked(column: pa.Array, missing: np.ndarray) -> pa.Array:
    if pa.types.is_list(column.type):
        return pa.ListArray.from_arrays(column.offsets, _masked(column.values, missing))
    return pc.if_else(missing.ravel(), None, column)
