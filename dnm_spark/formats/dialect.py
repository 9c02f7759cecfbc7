"""How a text table is written, worked out from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from dnm_spark.errors import DnmError

SEPARATORS = "\t;|,"
HEAD_LINES, HEAD_BYTES = 300, 1 << 20

#: Spellings of a missing number, in lower case.
MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "?", "-", "--", ".", r"\n"]
)
MISSING_SPELLINGS = sorted({"NaN", *MISSING, *map(str.upper, MISSING), *map(str.title, MISSING)})

_NUMBER = re.compile(r"[+\-\u2212]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|inf(inity)?)", re.I)
#: Numbers as a spreadsheet shows them. They make a column numeric, and are then refused by name.
_DRESSED = re.compile(r"[-+(\u2212$€£'<>]*\d[\d.,'\s]*\s?[%)$€£]?|-?\d+[.,]\d+ ?[a-zA-Zµ°]{1,5}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
LONG_WHOLE = r"-?\d{16,}(\.0*)?"  # which a float cannot hold exactly
_WHOLE, _PADDED = re.compile(rf"-?\d+|{LONG_WHOLE}"), re.compile(r"0\d+")


class Kind(Enum):
    TEXT = auto()
    REAL = auto()
    WHOLE = auto()
    PADDED = auto()  # whole, with leading zeros
    EMPTY = auto()


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal_comma: bool
    preamble: tuple[str, ...]  # the header line and any title or comment lines above it
    kinds: dict[str, Kind]  # of every column
    multiline: bool  # whether quoted values hold line breaks


def sniff(lines: Sequence[str]) -> Dialect:
    if any("\0" in line for line in lines[:5]):
        raise DnmError("It is not UTF-8 text; save it as UTF-8.")
    separator = _separator(lines)
    records = _records(lines, separator)
    if not records:
        raise DnmError("It has no rows.")
    header, end, body = _header_and_body(records)
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DnmError(f"It has {count} columns named '{name}'.")

    columns = zip(names, *body, strict=True)
    cells = {name: [c for c in rest if c.lower() not in MISSING] for name, *rest in columns}
    kinds = {name: _kind(column) for name, column in cells.items()}
    numeric = (name for name in names if kinds[name] is Kind.REAL)
    commas = [(name, c) for name in numeric for c in cells[name] if "," in c and _is_number(c)]
    if commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise DnmError(
            f"'{commas[0][1]}' in column '{commas[0][0]}' could have a decimal comma or "
            "a thousands separator; save the file with plain numbers."
        )
    multiline = any("\n" in field for fields, _ in records[:-1] for field in fields)
    return Dialect(separator, bool(commas), tuple(lines[:end]), kinds, multiline)


Records = list[tuple[list[str], int]]


def _separator(lines: Sequence[str]) -> str:
    """Spaces separate only where nothing else does, and numbers stand between them."""
    data = [line for line in lines if line.strip() and not line.startswith("#")]
    regular = {mark: _regularity(_records(data, mark)) for mark in SEPARATORS}
    best = max(SEPARATORS, key=regular.__getitem__)
    spaced = _records(data, " ")
    numbers = sum(any(map(_is_number, fields)) for fields, _ in spaced if len(fields) > 1)
    return " " if 2 * regular[best] < min(_regularity(spaced), 2 * numbers) else best


def _header_and_body(records: Records) -> tuple[list[str], int, list[list[str]]]:
    """The names, the number of lines up to their end, and the rows below them."""
    plain = [fields for fields, _ in records if not fields[0].startswith("#")]
    widths = Counter(map(len, plain or [records[0][0]]))
    width = max(widths, key=lambda n: (widths[n], n))

    def is_data(fields: list[str]) -> bool:
        return any(map(_is_number, fields)) and not fields[0].startswith("#")

    # Titles are shorter than the table, or padded with empty cells by a spreadsheet. The header
    # is the last line of full width with the most names, up to the first that has a number.
    full = [i for i, (fields, _) in enumerate(records) if len(fields) == width]
    first_data = next((n for n, i in enumerate(full) if is_data(records[i][0])), 0)
    at = max(
        full[: first_data + 1],
        key=lambda i: (
            _names_in(records[i][0]),
            i if records[i][0][0].startswith("#") else 1e9 - i,
        ),
    )
    header, above = records[at][0], records[at - 1][0] if at else []
    if is_data(header) and len(above) == width - 1 > 1 and not is_data(above):
        header, at = ["", *above], at - 1  # R does not name the column of row names
    elif at and is_data(above) and len(above) > max(width / 2, 1):
        raise DnmError(f"Its first lines do not all have {width} values.")
    # Wavelengths and years can name columns, but they come in order.
    numbers = [cell.replace(",", ".") for cell in header if re.fullmatch(r"-?\d+[.,]\d+", cell)]
    if not _names_in(header) or sorted(numbers, key=float) not in (numbers, numbers[::-1]):
        raise DnmError("It starts with numbers; its first line must name the columns.")
    body = [records[i][0] for i in full if i > at and not records[i][0][0].startswith("#")]
    return [header[0].lstrip("# "), *header[1:]], records[at][1], body


def _kind(cells: list[str]) -> Kind:
    if not cells:
        return Kind.EMPTY
    if all(map(_WHOLE.fullmatch, cells)):
        return Kind.PADDED if any(map(_PADDED.fullmatch, cells)) else Kind.WHOLE
    if 2 * sum(bool(re.fullmatch(LONG_WHOLE, cell)) for cell in cells) > len(cells):
        return Kind.WHOLE  # ids, though a spreadsheet has spoiled some
    # A column with a few stray words is still numeric, so that they are refused and not hidden.
    numbers = sum(_is_number(cell) or _is_dressed(cell) for cell in cells)
    return Kind.REAL if 2 * numbers >= len(cells) else Kind.TEXT


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_dressed(cell: str) -> bool:
    """Dates, versions, addresses and sexagesimal angles are not."""
    return (
        _DRESSED.fullmatch(cell) is not None
        and cell.count(".") < 2
        and not re.search(r"\d \d\d\b", cell)
    )


def _records(lines: Sequence[str], separator: str) -> Records:
    """Each record that is not blank, and the number of lines read up to its end."""
    if separator == " ":
        lines = [re.sub(r"^#\s+", "#", " ".join(line.split())) for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        records = [([field.strip() for field in fields], reader.line_num) for fields in reader]
    except csv.Error:  # an overlong field: this is not the separator
        return []
    return [record for record in records if any(record[0])]


def _regularity(records: Records) -> int:
    """How many records share a width of two or more."""
    return max(Counter(len(fields) for fields, _ in records if len(fields) > 1).values(), default=0)


def _names_in(fields: list[str]) -> int:
    return sum(field.lower() not in MISSING and not _is_number(field) for field in fields)
