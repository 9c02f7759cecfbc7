"""How a text table is written, worked out from its first lines.

DuckDB's sniffer is not used for this. It knows neither spaces between cells nor decimal commas,
takes a padded title for the header, and meets a ragged line by skipping the rows above it or by
reading each line as one cell.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dnm_spark.errors import DnmError
from dnm_spark.formats.aligned import Aligned, recognise
from dnm_spark.formats.cell_types import (
    MISSING,
    CellType,
    Commas,
    commas_in,
    is_number,
    kind_of,
    present,
)
from dnm_spark.formats.header import Header, Record, find_header
from dnm_spark.tables.columns import some_of

SEPARATORS = "\t;|,"
HEAD_LINES, HEAD_BYTES = 300, 1 << 20
MISSING_SPELLINGS = sorted({"NaN", *MISSING, *map(str.upper, MISSING), *map(str.title, MISSING)})
NOT_UTF8 = "It is not UTF-8 text; save it as UTF-8."

# Patterns of how a comment starts. A spreadsheet's #N/A and #DIV/0! are cells.
_HASH = r"#(?!(?i:n/a)\b|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)"
_HASH_AND_SPACE = r"#(?![^\s#])"  # where each row starts with a cell such as #1
_GEO = "!"
_NO_COMMENTS = "(?!)"

#: The columns that a program writes before its measurements, and the kinds of those with labels.
_LEADING_COLUMNS: list[dict[str, CellType | None]] = [
    # featureCounts, which lists the exons of a gene as 11869;12613
    dict.fromkeys(["Geneid", "Chr", "Start", "End", "Strand"], CellType.TEXT) | {"Length": None},
    # plink --recode A
    dict.fromkeys(["FID", "IID", "PAT", "MAT"], CellType.TEXT) | {"SEX": None, "PHENOTYPE": None},
    # GEO's series matrix
    {"ID_REF": CellType.TEXT},
]

csv.field_size_limit(2**31 - 1)  # by default it refuses a cell of over 128 kB


@dataclass(frozen=True)
class Dialect:
    """How a text table is written: its first row's offset, separator and column types."""

    start: int  # the number of bytes above the first row
    kinds: dict[str, CellType]  # of every column
    separator: str
    comment: str  # the pattern of a comment's start
    aligned: Aligned | None = None  # if astropy splits the lines into cells
    multiline: bool = False  # whether quoted values hold line breaks
    commas: Commas = field(default_factory=Commas)
    null: str | None = None  # marks a missing value even in a text column
    annotations: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)


def first_lines(lines: Iterable[bytes]) -> list[bytes]:
    """Take enough of a file's lines for `sniff`, however many comments come first."""
    head: list[bytes] = []
    rows = row_bytes = all_bytes = 0
    for line in lines:
        head.append(line)
        all_bytes += len(line)
        if line[:1] not in b"#!\\":
            rows, row_bytes = rows + 1, row_bytes + len(line)
        has_rows = rows >= HEAD_LINES or (rows >= 20 and row_bytes > HEAD_BYTES)
        if has_rows or len(head) > 50_000 or (len(head) > 20 and all_bytes > 64 * HEAD_BYTES):
            break
    return head


def sniff(head: Sequence[bytes]) -> Dialect:
    """Work out a file's dialect from its first lines, which still have their line endings."""
    try:
        lines = [line.decode("utf-8-sig").rstrip("\r\n") for line in head]
    except UnicodeDecodeError:
        raise DnmError(NOT_UTF8) from None
    if any("\0" in line for line in lines[:5]):
        raise DnmError(NOT_UTF8)
    if aligned := recognise(lines):
        return _of_aligned(aligned, lines, sum(map(len, head[: aligned.end])))

    comment, plain = _without_comments(lines)
    separator = _separator(plain)
    if not (records := _records(plain, separator)):
        raise DnmError("It has no rows.")
    above = records[min(len(records) - 1, 20)].end
    remarks = [(n, line) for n, line in enumerate(lines[:above], 1) if line and not plain[n - 1]]
    comments = [
        Record(record.cells, n)
        for n, line in remarks
        for record in _records([line.lstrip("# ")] * (comment != _GEO), separator)
    ]
    header = find_header(records, comments)
    cells = _columns(header)
    kinds = {name: kind_of(column) for name, column in cells.items()}
    leading = next((c for c in _LEADING_COLUMNS if list(c) == header.names[: len(c)]), {})
    kinds |= {name: kind for name, kind in leading.items() if kind}
    numeric = {
        name: cells[name] for name in kinds if kinds[name] in (CellType.REAL, CellType.ROUND)
    }
    commas = commas_in(numeric)
    if lists := commas.lists:
        header.warnings.append(f"The commas in {some_of(lists)} are taken for lists, kept as text.")
    arrays = (name for name in kinds if kinds[name] is CellType.ARRAY)
    ragged = [
        n for n in arrays if len({len(c[1:-1].replace(",", " ").split()) for c in cells[n]}) > 1
    ]
    return Dialect(
        start=sum(map(len, head[: header.end])),
        kinds=kinds | dict.fromkeys(lists, CellType.TEXT),
        separator=separator,
        comment=comment,
        multiline=any("\n" in "".join(record.cells) for record in records[:-1]),
        commas=commas,
        null="null" if is_archive_ecsv(lines) else None,
        annotations=[*leading, *ragged],
        warnings=header.warnings,
    )


def is_archive_ecsv(lines: Sequence[str]) -> bool:
    """Whether this is ECSV from an archive such as Gaia's, where `null` is a missing value."""
    return lines[0].startswith("# %ECSV") and "# schema: astropy-2.0" not in lines


def comment_pattern(comment: str, separators: str) -> str:
    """Build a pattern that captures comment lines as group 1, and skips over quoted cells."""
    quoted = rf'"(?<![^\r\n{re.escape(separators)}]")(?:[^"]++|"")*+"'
    return rf"(?<![^\r\n])( *+{comment}[^\r\n]*+)|{quoted}"


def _of_aligned(aligned: Aligned, lines: list[str], start: int) -> Dialect:
    comment = _NO_COMMENTS if aligned.declares_types else _HASH
    table = aligned.cells([x for x in lines[aligned.end :] if not re.match(rf" *{comment}", x)])
    kinds = dict.fromkeys(table.column_names, CellType.TEXT)  # which leaves astropy's types alone
    for name in kinds:
        if table[name].type == "string" and not aligned.declares_types:
            kinds[name] = kind_of(present(table[name].drop_null().to_pylist()))
    return Dialect(start, kinds, " ", comment, aligned)


def _without_comments(lines: list[str]) -> tuple[str, list[str]]:
    """The pattern of the file's comments, and its lines with each comment made blank."""

    def blanked(comment: str, some: list[str]) -> list[str]:
        if not any(map(re.compile(f" *+{comment}").match, some)):
            return some
        pattern = comment_pattern(comment, SEPARATORS + " ")
        return re.sub(pattern, lambda m: "" if m[1] else m[0], "\n".join(some)).split("\n")

    def has_number(line: str) -> bool:
        return any(map(is_number, re.split(rf"[{SEPARATORS} ]", line)))

    if any(line.startswith("!series_matrix_table_begin") for line in lines):
        return _GEO, blanked(_GEO, lines)
    plain = blanked(_HASH, lines)
    filled = [n for n, line in enumerate(plain, 1) if line.strip()]
    end = max(filled, default=0)
    hashed = [line for line in lines[end:] if re.match(r"#[^\s#]", line)]
    # If nothing but such lines follows the header, they are its rows.
    is_header = len(filled) < 2 and not (filled and has_number(plain[end - 1]))
    if hashed and (is_header or (any(map(has_number, hashed)) and not any(map(has_number, plain)))):
        return _HASH_AND_SPACE, plain[:end] + blanked(_HASH_AND_SPACE, lines[end:][:HEAD_LINES])
    return _HASH, plain


def _separator(lines: Sequence[str]) -> str:
    """Choose the separator. It is a space only if no other fits and the lines hold numbers."""
    data = [line for line in lines if line.strip()]
    marks = [mark for mark in SEPARATORS if any(mark in line for line in data)]
    regular = {mark: _regularity(_records(data, mark)) for mark in marks} or {"\t": 0}
    best = max(regular, key=regular.__getitem__)
    if 2 * regular[best] >= len(data):
        return best
    spaced = _records(data, " ")
    numbers = sum(any(map(is_number, cells)) for cells, _ in spaced if len(cells) > 1)
    return " " if 2 * regular[best] < min(_regularity(spaced), 2 * numbers) else best


def _records(lines: Sequence[str], separator: str) -> list[Record]:
    """The records that are not blank."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    records = (Record(list(map(str.strip, cells)), reader.line_num) for cells in reader)
    return [record for record in records if any(record.cells)]


def _regularity(records: Sequence[Record]) -> int:
    """How many records share a width of two or more."""
    return max(Counter(len(cells) for cells, _ in records if len(cells) > 1).values(), default=0)


def _columns(header: Header) -> dict[str, list[str]]:
    """Each column's cells that are not missing."""
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header.names)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DnmError(f"It has {count} columns named '{name}'.")
    return {name: present(cells) for name, *cells in zip(names, *header.rows, strict=True)}
