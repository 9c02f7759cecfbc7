"""Tables of aligned columns, read by astropy: SExtractor, IPAC, CDS and fixed width."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.cell_types import is_number
from dnm_spark.formats.header import is_units
from dnm_spark.formats.numpy_columns import from_astropy

#: A line such as `#   4 MAG_APER  Fixed aperture magnitudes`.
_NUMBERED = re.compile(r"#\s*+(\d++)\s++([A-Za-z][-\w]*+)(?!\s++[-+.\d]++(\s|$))")
_IPAC_TYPES = re.compile(r"(\|[ -]*+(char|date|double|float|int|integer|long|real)[ -]*+)++\|\s*+")


class Aligned(NamedTuple):
    """The header of a table of aligned columns, with which astropy parses its rows."""

    format: str  # astropy's name for it
    header: list[str]
    end: int  # the number of lines above the first row

    @property
    def declares_types(self) -> bool:
        return self.format in ("ipac", "cds")

    def cells(self, lines: list[str]) -> pa.Table:
        """Parse these rows. Plain columns stay text unless the header declares their types."""
        try:
            from astropy.io import ascii
        except ImportError:
            raise DnmError(
                f"It is a {self.format} table, which needs `pip install astropy` on the driver and "
                "the executors; it is in the astronomy extra."
            ) from None
        lines = [line for line in lines if line.strip()]
        options: dict[str, Any] = {"fill_values": [("", "0")], "converters": {"*": str}}
        if self.declares_types:
            options = {"fill_values": [("", "0"), ("null", "0")]}
        if self.format == "fixed_width_two_line" and (line := _overflowing(self.header[1], lines)):
            raise DnmError(f"The line '{line[:80]}' does not fit the dashes below the header.")
        try:
            with warnings.catch_warnings(action="ignore"):  # about units that astropy lacks
                table = ascii.read([*self.header, *lines], False, format=self.format, **options)
            return from_astropy(self._with_vectors(table) if self.format == "sextractor" else table)
        except ValueError as error:
            raise DnmError(f"It is a malformed {self.format} table. {error}") from None

    def _with_vectors(self, table: Any) -> Any:
        """Joins astropy's MAG_APER, MAG_APER_1 and so on, as SExtractor's FITS catalogs do."""
        names = table.colnames
        starts = [int(line.lstrip("#").split()[0]) - 1 for line in self.header]
        for first, past in zip(starts, [*starts[1:], len(names)], strict=True):
            if past - first > 1:
                parts = [np.array(table[name], float) for name in names[first:past]]
                table.replace_column(names[first], np.stack(parts, axis=1))
        return table[[names[first] for first in starts]]


def recognise(lines: Sequence[str]) -> Aligned | None:
    """Recognise an aligned table from a file's first lines; None if it is not one."""
    return _ipac(lines) or _cds(lines) or _sextractor(lines) or _ruled(lines)


def _ipac(lines: Sequence[str]) -> Aligned | None:
    rest = [(n, line) for n, line in enumerate(lines) if line.strip() and line[0] != "\\"][:5]
    count = next((i for i, (_, line) in enumerate(rest) if line[0] != "|"), len(rest))
    header, rows = [line for _, line in rest[:count]], rest[count:]
    has_types = count > 1 and _IPAC_TYPES.fullmatch(header[1])
    if header and (has_types or (rows and "|" not in rows[0][1])):
        return Aligned("ipac", header, rest[count - 1][0] + 1)
    return None


def _cds(lines: Sequence[str]) -> Aligned | None:
    """Recognise a journal's machine-readable table, whose rows follow the last line of dashes."""
    if not any(line[:24].lower() == "byte-by-byte description" for line in lines):
        return None
    end = max((n for n, line in enumerate(lines, 1) if line[:6] in ("-" * 6, "=" * 6)), default=0)
    return Aligned("cds", list(lines[:end]), end)


def _sextractor(lines: Sequence[str]) -> Aligned | None:
    end = next((n for n, line in enumerate(lines) if line.strip() and line[0] != "#"), len(lines))
    found = [match for line in lines[:end] if (match := _NUMBERED.match(line))]
    numbers, row = [int(match[1]) for match in found], " ".join(lines[end : end + 1]).split()
    if len(found) < 2 or numbers[0] != 1 or numbers != sorted(set(numbers)):
        return None
    # Numbered notes look much the same, but do not count the columns or name them in capitals.
    names_columns = len(row) == numbers[-1] or all(match[2].isupper() for match in found)
    is_row = len(row) >= numbers[-1] and any(map(is_number, row))
    if names_columns and (is_row or not row):
        return Aligned("sextractor", [match.string for match in found], end)
    return None


def _ruled(lines: Sequence[str]) -> Aligned | None:
    """Recognise a header of names, perhaps units, and then dashes that span each column."""
    plain = [(n, line) for n, line in enumerate(lines, 1) if line.strip() and line[0] != "#"]
    for at, (end, rule) in enumerate(plain[1:3], 1):
        if "---" in rule and re.fullmatch(r" *+-++( ++-++)++ *+", rule):
            names, *rest = (line for _, line in plain)
            has_header = not any(map(is_number, names.split()))
            has_header &= at == 1 or is_units(rest[0].split())
            if has_header and not _overflowing(rule, [names, *rest]):
                return Aligned("fixed_width_two_line", [names, rule], end)
    return None


def _overflowing(rule: str, lines: Sequence[str]) -> str | None:
    """The first line with something outside the rule's columns, which astropy would cut off."""
    fits = re.compile(rule.replace("-", ".") + r"\s*").fullmatch
    return next((line for line in lines if not fits(line.ljust(len(rule)))), None)
