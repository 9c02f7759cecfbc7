"""How a text table is written, worked out from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dnm_spark.errors import DnmError

SEPARATORS = "\t;|,"

#: Spellings of a missing number, in lower case.
MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "?", "-", "--", "."]
)

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal_comma: bool
    preamble: tuple[str, ...]  # the header line and any title or comment lines above it
    numeric: dict[str, bool]  # every column, and whether it holds numbers
    multiline: bool  # whether quoted values hold line breaks


def sniff(lines: Sequence[str], path: str) -> Dialect:
    if any("\0" in line for line in lines[:5]):
        raise DnmError(f"{path} is not UTF-8 text; save it as UTF-8.")
    separator = max(SEPARATORS, key=lambda mark: _regularity(_records(lines, mark)))
    records = _records(lines, separator)
    if not records:
        raise DnmError(f"{path} has no rows.")
    width = Counter(len(fields) for fields, _ in records).most_common(1)[0][0]

    def is_data(fields: list[str]) -> bool:
        return any(_NUMBER.fullmatch(field) for field in fields)

    # Titles are shorter than the table, or padded with empty cells by a spreadsheet. The header
    # is the line of full width that has the most names, up to the first that has a number.
    full = [i for i, (fields, _) in enumerate(records) if len(fields) == width]
    first_data = next((n for n, i in enumerate(full) if is_data(records[i][0])), 0)
    at = max(full[: first_data + 1], key=lambda i: _names_in(records[i][0]))
    header, body = records[at][0], [records[i][0] for i in full if i > at]
    if all(_NUMBER.fullmatch(field) or field.lower() in MISSING for field in header):
        raise DnmError(f"{path} starts with numbers; its first line must name the columns.")
    header[0] = header[0].lstrip("# ")
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DnmError(f"{path} has {count} columns named '{name}'.")
    if at and is_data(records[at - 1][0]) and len(records[at - 1][0]) > max(width / 2, 1):
        raise DnmError(f"The first lines of {path} do not all have {width} values.")

    columns = zip(names, *body, strict=True)
    cells = {
        name: [cell for cell in rest if cell.lower() not in MISSING] for name, *rest in columns
    }
    # A column with a few stray words is still numeric, so that they are refused and not hidden.
    numeric = {
        name: 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in column) >= len(column)
        for name, column in cells.items()
    }
    commas = [
        (name, cell) for name in names if numeric[name] for cell in cells[name] if "," in cell
    ]
    commas = [(name, cell) for name, cell in commas if _NUMBER.fullmatch(cell)]
    if commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise DnmError(
            f"'{commas[0][1]}' in column '{commas[0][0]}' of {path} could have a decimal comma or "
            "a thousands separator; save the file with plain numbers."
        )
    multiline = any("\n" in field for fields, _ in records[:-1] for field in fields)
    return Dialect(separator, bool(commas), tuple(lines[: records[at][1]]), numeric, multiline)


def _records(lines: Sequence[str], separator: str) -> list[tuple[list[str], int]]:
    """Each record that is not blank, and the number of lines read up to its end."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        records = [([field.strip() for field in fields], reader.line_num) for fields in reader]
    except csv.Error:  # an overlong field: this is not the separator
        return []
    return [record for record in records if any(record[0])]


def _regularity(records: list[tuple[list[str], int]]) -> int:
    """How many records share a width of two or more."""
    return max(Counter(len(fields) for fields, _ in records if len(fields) > 1).values(), default=0)


def _names_in(fields: list[str]) -> int:
    return sum(field.lower() not in MISSING and not _NUMBER.fullmatch(field) for field in fields)
