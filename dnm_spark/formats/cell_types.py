"""What the columns of a text table hold, judged by their first cells."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from dnm_spark.errors import DnmError

#: Spellings of a missing number, in lower case.
MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "?", "-", "--", ".", r"\n"]
)
LONG_WHOLE = r"-?\d{16,}(\.0*)?"  # which a float cannot hold exactly
GROUPED_BY_POINT = r"[+-]?[1-9]\d{0,2}\.\d{3}"  # 1.234, which may mean 1234
#: A number with a decimal point, unless it is a long id that a spreadsheet made 1.23765E+18.
POINTED = r"[+-]?\d*\.\d+([eE]-?\d+|[eE]\+0\d+)?"

# Repeats are possessive (++, *+), so that a long cell takes linear time.
_NUMBER = re.compile(r"(?i)[+\-\u2212]?((\d++[.,]?+\d*+|[.,]\d++)([ed][+-]?\d++)?|inf(inity)?)")
#: Numbers as a spreadsheet shows them. They make a column numeric, and are then refused by name.
_DRESSED = re.compile(r"[-+(\u2212$€£'<>]*+\d[\d.,'\s]*+[-%)$€£]?|-?\d++[.,]\d++ ?[a-zA-Zµ°]{1,5}")
_WHOLE, _ROUND = re.compile(rf"-?\d++|{LONG_WHOLE}"), re.compile(r"-?\d++(\.0*+)?")
_PADDED, _LONG = re.compile(r"0\d++"), re.compile(LONG_WHOLE)
_GROUPED_BY_COMMA = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})++")
_COUNTS = re.compile(r"(0|[1-9]\d*+)(,(0|[1-9]\d*+))*+")
_ELEMENT = r"(?i:[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?|nan)|null|none|--)"
_ELEMENTS = rf"\s*+(?:{_ELEMENT}(?:(?:\s*+,\s*+|\s++){_ELEMENT})*+)?\s*+"
_ARRAY = re.compile(rf"\[{_ELEMENTS}\]|\({_ELEMENTS}\)|\{{{_ELEMENTS}\}}")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\(([\d.]++,?\d*+|\d{1,3}(,\d{3})++\.?\d*+)\)")


class CellType(Enum):
    """What a column of a text file holds."""

    TEXT = auto()
    REAL = auto()
    ROUND = auto()  # whole, and some are written like 1.0
    WHOLE = auto()
    PADDED = auto()  # whole, with leading zeros
    BOOLEAN = auto()
    ARRAY = auto()
    EMPTY = auto()


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def present(cells: Sequence[str]) -> list[str]:
    """Drop the cells that mark a missing value."""
    return [cell for cell in cells if cell.lower() not in MISSING]


def kind_of(cells: Sequence[str]) -> CellType:
    """Infer a column's type from these cells, of which none is missing."""
    if not cells:
        return CellType.EMPTY
    distinct = set(cells)  # few, among counts and genotypes
    if all(map(_ROUND.fullmatch, distinct)):
        if any(map(_PADDED.fullmatch, distinct)):
            return CellType.PADDED
        if all(map(_WHOLE.fullmatch, distinct)):
            return CellType.WHOLE
        return CellType.WHOLE if any(map(_LONG.fullmatch, cells)) else CellType.ROUND
    if 2 * sum(len(cell) > 15 and bool(_LONG.fullmatch(cell)) for cell in cells) > len(cells):
        return CellType.WHOLE  # ids, though a spreadsheet has spoiled some
    if all(cell.lower() in ("true", "false") for cell in cells):
        return CellType.BOOLEAN
    if all(map(_ARRAY.fullmatch, cells)) and not all(map(_ACCOUNTANTS_NEGATIVE.fullmatch, cells)):
        has_ids = any(re.search(r"[^\d.]\d{16,}+[^.eE]", cell) for cell in cells)
        return CellType.TEXT if has_ids else CellType.ARRAY
    # A column with a few stray words is still numeric, so that they are refused and not hidden.
    numbers = sum(bool(_NUMBER.fullmatch(cell)) or _is_dressed(cell) for cell in cells)
    return CellType.REAL if 2 * numbers >= len(cells) else CellType.TEXT


class Commas(NamedTuple):
    """What the commas between a file's digits mean: decimal marks, or separators in lists."""

    decimal: Sequence[str] = ()  # the columns with decimal commas
    lists: Sequence[str] = ()  # those with lists, such as GATK's allele depths 22,3
    marks: str = "."  # the decimal marks that cells may have


def commas_in(numeric: Mapping[str, Sequence[str]]) -> Commas:
    """Decide what the commas in these numeric columns mean.

    In a file that also has decimal points, they are decimal only if one must be, as in 0,05.
    """
    commas = {name: [c for c in cells if "," in c] for name, cells in numeric.items()}
    commas = {name: cells for name, cells in commas.items() if cells}
    if not commas:
        return Commas()
    counts = [name for name in commas if all(map(_COUNTS.fullmatch, numeric[name]))]
    lists = [name for name in counts if not all(map(_GROUPED_BY_COMMA.fullmatch, commas[name]))]
    longer = [name for name in lists if any(cell.count(",") > 1 for cell in commas[name])]
    decimals = {c: n for n in commas if n not in longer for c in commas[n] if is_number(c)}
    plain = [cell for cell in decimals if not _GROUPED_BY_COMMA.fullmatch(cell)]
    is_sure = any(re.search(r",0\d", cell) for cell in plain)
    pointed = (c for cells in numeric.values() for c in cells if re.fullmatch(POINTED, c))
    has_points = any(not re.fullmatch(GROUPED_BY_POINT, cell) for cell in pointed)
    if not is_sure and (has_points or (longer and len(lists) == len(commas))):
        return Commas(lists=lists)
    if decimals and not plain:
        cell, name = next(iter(decimals.items()))
        raise DnmError(
            f"'{cell}' in column '{name}' could have a decimal comma or "
            "a thousands separator; save the file with plain numbers."
        )
    columns = [name for name in commas if name not in longer and any(map(is_number, commas[name]))]
    return Commas(columns, longer, ",." if is_sure else ",")


def _is_dressed(cell: str) -> bool:
    """Whether it is a number with a currency, unit or the like; dates and angles are not."""
    return (
        _DRESSED.fullmatch(cell) is not None
        and cell.count(".") < 2
        and not re.search(r"\d \d\d\b", cell)
    )
