"""Which line of a delimited table names its columns, among titles, comments and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dnm_spark.errors import DnmError
from dnm_spark.formats.cell_types import CellType, is_number, kind_of, present

_UNIT = re.compile(
    r"[\[(].*[\])]|\w+[/^].+|%|h:?m:?s|d:?m:?s|(?i:deg(rees?)?|rad|arc(sec|min)|[mu]as|pix(els?)?"
    r"|(ab|m)?mag|ab|dex|[kmg]?pc|au|[kcmnuµ]?m|micron|angstroms?|aa|[mnuµ]?jy|[kmg]?(hz|ev|yr)|k"
    r"|[mlr]_?sun|sol(mass|lum|rad)|m?s|sec|days?|kg|counts?|adu|unitless"
    r"|(int|float)\d*|double|str(ing)?)"
)
_MOST_OFFERED = 50  # any further comments of a row's width are rows that were commented out
_RULE = re.compile(r"-{3,}|={3,}")
_PROSE = re.compile(r"of|the|by|and|from|for|with|is|are|[Tt]his|.*:")
_NAMES_ROWS = re.compile(
    r"(?i)(.*[_ .])?(id|name|gene|sample|probe|symbol|obj(ect)?)s?(_?id|_ref)?"
)


class Record(NamedTuple):
    """The cells of one line of a text table, or of several if a quoted cell spans them."""

    cells: list[str]
    end: int  # the number of lines up to its end


class Header(NamedTuple):
    """A text table's column names, and the first rows below them."""

    names: list[str]
    end: int  # the number of lines above the first row
    rows: list[list[str]]
    warnings: list[str]


def find_header(records: Sequence[Record], comments: Sequence[Record]) -> Header:
    """Find the line that names the columns, which may be one of the `comments`.

    `records` are the file's first lines that are neither blank nor comments.
    """
    widths = Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda n: (widths[n], n))
    full = [record for record in records if len(record.cells) == width]

    def below(header: Record) -> list[list[str]]:
        return [record.cells for record in full if record.end > header.end]

    # Titles are shorter than the table, or padded with empty cells by a spreadsheet. So the
    # header is the line of full width with the most names, up to the first that has a number.
    first_row = next((n for n, record in enumerate(full) if _has_number(record.cells)), 0)
    header = max(full[: first_row + 1], key=lambda record: len(_names_in(record.cells)))
    at = records.index(header)
    above = records[at - 1] if at else Record([], 0)
    warnings: list[str] = []
    offered = [c for c in comments if c.end < header.end and len(c.cells) == width]
    offered = [c for c in offered[:_MOST_OFFERED] if _is_header(c.cells, below(c))]
    if _has_number(above.cells) and len(above.cells) > max(width / 2, 1):
        raise DnmError(f"Its first lines do not all have {width} values.")
    if _has_number(header.cells) and len(above.cells) == width - 1 > 1:
        header = Record(["", *above.cells], above.end)  # R does not name the column of row names
    elif offered and (_has_values(header.cells) or is_units(header.cells)):
        header, warnings = _best_comment(offered)
    elif not _is_header(header.cells, below(header)):
        raise DnmError("It starts with numbers; its first line must name the columns.")
    rows = below(header)
    skipped = _lines_of_units(rows)
    end = full[len(full) - len(rows) + skipped - 1].end if skipped else header.end
    return Header([header.cells[0].lstrip("# "), *header.cells[1:]], end, rows[skipped:], warnings)


def is_units(cells: Sequence[str]) -> bool:
    """Whether a line's cells are all units, such as `mag` or `km/s`."""
    return bool(given := present(cells)) and all(map(_UNIT.fullmatch, given))


def _best_comment(offered: Sequence[Record]) -> tuple[Record, list[str]]:
    """The comment that names the columns, and a warning if another could as well."""

    def is_likely(cells: list[str]) -> bool:
        names = {name for name in _names_in(cells) if not _UNIT.fullmatch(name)}
        is_prose = any(map(_PROSE.fullmatch, cells))
        return 2 * len(names) > len(cells) == len(set(cells)) and not is_prose

    likely = [comment for comment in offered if is_likely(comment.cells)] or offered[:1]
    # A line that repeats some names of an earlier one describes them, as EAZY's filter codes do.
    last = set(enumerate(map(str.lower, likely[-1].cells)))
    best = next(c for c in likely if last & set(enumerate(map(str.lower, c.cells))))
    if len(likely) == 1 or best is not likely[-1]:
        return best, []
    return best, [f"Several comments could name the columns; line {best.end} was taken."]


def _is_header(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a line names the columns of `rows`, and is not one more of them.

    Wavelengths, years and numbered samples can name columns, so numbers alone do not decide it.
    """
    names = set(_names_in(cells))
    numbers = {i: _value(cell) for i, cell in enumerate(cells) if is_number(cell)}
    if not (names and numbers and rows):
        return bool(names)
    if not _in_order([value for i, value in numbers.items() if not cells[i].isdigit()]):
        return False
    columns = [present(column) for column in zip(*rows, strict=True)]
    words = [(cell, column) for cell, column in zip(cells, columns, strict=True) if cell in names]
    if any(_shape(word) in map(_shape, column) for word, column in words):
        return False
    if any(_NAMES_ROWS.fullmatch(word) or _is_numeric(column) for word, column in words):
        return True
    if len(numbers) < 2 or not _in_order(list(numbers.values())):
        return False
    if len(numbers) > 5 and not _in_order([_value(c) for c in rows[0] if is_number(c)]):
        return True
    return 2 * sum(_is_far(value, columns[i]) for i, value in numbers.items()) > len(numbers)


def _lines_of_units(rows: list[list[str]]) -> int:
    """How many of the first rows are units or a rule of dashes, such as VizieR writes."""
    for n, cells in enumerate(rows[:2]):
        if _has_number(cells):
            break
        if present(cells) and not _names_in(cells):
            return n + 1
    # An accountant's (2.5) is data, and so may an `m` be that stands in a text column.
    if rows and is_units(rows[0]) and not _has_number([cell.strip("()") for cell in rows[0]]):
        columns = zip(*rows, strict=True)
        return int(any(present([top]) and _is_numeric(present(rest)) for top, *rest in columns))
    return 0


def _names_in(cells: Sequence[str]) -> list[str]:
    return [cell for cell in present(cells) if not (is_number(cell) or _RULE.fullmatch(cell))]


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(is_number, cells))


def _has_values(cells: Sequence[str]) -> bool:
    """Whether some cell is a number, or marks a missing one."""
    return len(_names_in(cells)) < sum(map(bool, cells))


def _is_numeric(cells: Sequence[str]) -> bool:
    return kind_of(cells) in (CellType.REAL, CellType.ROUND, CellType.WHOLE)


def _is_far(value: float, cells: Sequence[str]) -> bool:
    values = [_value(cell) for cell in cells if is_number(cell)] or [value]
    low, high = min(values), max(values)
    margin = max(high - low, abs(high) / 2)
    return not low - margin <= value <= high + margin


def _in_order(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _value(number: str) -> float:
    return float(number.translate(str.maketrans(",\u2212dD", ".-ee")))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
