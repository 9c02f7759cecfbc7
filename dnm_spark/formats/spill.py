"""Matrices that are written a few columns at a time and read back by rows, through local disk."""

from typing import IO, NamedTuple

import numpy as np

_MISSING = -1  # among small whole numbers


class _Chunk(NamedTuple):
    start: int  # in the file
    kind: np.dtype
    width: int


class SpilledMatrix:
    """A matrix of reals in a temporary `file`, which several may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._chunks = file, list[_Chunk]()
        self.kind = np.dtype(np.float32)

    @property
    def holds_small_wholes(self) -> bool:
        """Whether every value is missing, or a whole number from 0 to 127."""
        return all(chunk.kind == np.int8 for chunk in self._chunks)

    def append(self, columns: np.ndarray) -> None:
        """Add (rows, some columns) on the right."""
        self.kind, missing = np.result_type(self.kind, columns.dtype), np.isnan(columns)
        with np.errstate(invalid="ignore"):
            small = columns.astype(np.int8)
        if (missing | ((small == columns) & (small >= 0))).all():
            small[missing], columns = _MISSING, small
        self._chunks.append(_Chunk(self._file.seek(0, 2), columns.dtype, columns.shape[1]))
        self._file.write(np.ascontiguousarray(columns).data)

    def rows(self, which: np.ndarray) -> np.ndarray:
        """Read some rows. It is quick if they lie close together."""
        first, count, parts = int(which.min()), int(np.ptp(which)) + 1, []
        for start, kind, width in self._chunks:
            self._file.seek(start + first * width * kind.itemsize)
            stored = np.frombuffer(self._file.read(count * width * kind.itemsize), kind)
            stored = stored.reshape(count, width)[which - first]
            parts.append(part := stored.astype(self.kind))
            if kind == np.int8:
                part[stored == _MISSING] = np.nan
        return np.hstack(parts)
