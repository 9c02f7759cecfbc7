"""Chooses, among a list of files, those that hold the table, and tells their format."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.formats import hats
from dnm_spark.formats.registry import BY_NAME, CSV, FORMATS, MTX, PACKED, PARQUET, Format
from dnm_spark.tables.columns import some_of

#: Gives the first bytes of a file, unpacked.
FirstBytes = Callable[[str], bytes]

_PLAIN_TEXT = rf"\.(txt|dat|cat|ascii|tbl|ipac|raw|counts?|htseq|sf){PACKED}"
_ABOUT_THE_DATA = (
    r"^(read_?me|licen[cs]e|copying|citation|changelog|changes|manifest|(md5|sha\d*|check)sums?"
    r"|logs?)(\.txt|\.rst)?$|^read_?me.*\.txt$"
    r"|\.(md|rst|log|err|pdf|html?|png|jpe?g|svg|py|r|sh|ipynb|ya?ml|toml|crc|md5|sha\d*"
    r"|tbi|csi|gzi|idx|summary|nosex|wsp)$"
)


class Chosen(NamedTuple):
    """The format of an input, and the files that hold its rows."""

    form: Format
    names: list[str]
    passed_over: list[str]  # files that are not read, and might hold rows

    def warn(self, where: str) -> None:
        """Warn of any files that are not read."""
        if self.passed_over:
            text = f"{where} is read as {self.form.name}, without {some_of(self.passed_over)}."
            warnings.warn(text, DnmWarning, stacklevel=1)


def choose(
    names: Collection[str],
    wanted: str | None,
    where: str,
    start: FirstBytes,
    hidden: Iterable[str] = (),
) -> Chosen:
    """Choose the format, and which of the files `names` hold the table.

    `wanted` is the format that the user gave, and `where` names the input in messages. `hidden`
    files are never read, but may get a warning.
    """
    if not names:
        raise DnmError(f"{where} has no rows (names that start with . or _ are not read).")
    if wanted in (None, "parquet") and (leaves := hats.leaves(names, start, where)):
        rest = set(names) - set(leaves)
        return Chosen(PARQUET, leaves, sorted(name for name in rest if not hats.belongs(name)))
    form, data = _by_name(names, wanted, where, start)
    no_data = "|".join(filter(None, [form.beside, _ABOUT_THE_DATA]))
    rest = set(names) - {*data, *matching(no_data, names)}
    if form is CSV:
        data = sorted(data + _more_tables(matching(_PLAIN_TEXT, rest), data, where, start, wanted))
    ending = form.pattern.split("|^")[0]
    rest |= {n for n in matching(ending, hidden) if not re.search(r"(^|/)\.", n)}
    return Chosen(form, data, sorted(rest - set(data)))


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The paths whose last part fits the pattern."""
    search = re.compile(pattern, re.I).search
    return [name for name in names if search(name[name.rfind("/", 0, -1) + 1 :])]


def _by_name(
    names: Collection[str], wanted: str | None, where: str, start: FirstBytes
) -> tuple[Format, list[str]]:
    about = set(matching(_ABOUT_THE_DATA, names))
    names = [name for name in names if name not in about] or list(names)
    plain = matching(_PLAIN_TEXT, names)
    if wanted:
        form = BY_NAME[wanted]
        return form, matching(form.pattern, names) or (form is CSV and plain) or list(names)
    found = {form: files for form in FORMATS if (files := matching(form.pattern, names))}
    if MTX in found and set(found.get(CSV, ())) <= set(matching(MTX.beside, names)):
        found.pop(CSV, None)
    if any(form.module == "plink" for form in found):  # text beside genotypes describes the samples
        found.pop(CSV, None)
    if len(found) > 1:
        kinds = " and ".join(f"{form.name} ({files[0]})" for form, files in found.items())
        raise DnmError(f"{where} mixes {kinds}; choose one with --format.")
    fits = BY_NAME["fits"]
    if fits in found:  # SExtractor calls its FITS tables .cat
        return fits, sorted(found[fits] + [n for n in plain if start(n).startswith(fits.magic)])
    if found:
        return found.popitem()
    if plain:
        return fits if start(plain[0]).startswith(fits.magic) else CSV, plain
    raise DnmError(
        f"Cannot tell the format of {names[0]}; give --format, one of "
        f"{', '.join(form.name for form in FORMATS)} or a Spark data source."
    )


def _more_tables(
    others: list[str], data: list[str], where: str, start: FirstBytes, wanted: str | None
) -> list[str]:
    """Find the `.txt` files and the like that are part of the same table as the `.csv` files."""
    if not others:
        return []
    header = next(filter(None, (_first_cells(start(name)) for name in data)), set())
    more = []
    for name in sorted(others):
        cells = _first_cells(text := start(name))
        if cells & header and (2 * len(cells & header) >= len(cells) or _has_rows(text)):
            more.append(name)
        elif not (wanted or re.search(r"(?i)[._-]log\b", name)) and _has_rows(text):
            raise DnmError(
                f"{where} mixes two tables, {data[0]} and {name}; choose with a pattern such as "
                f"'*.{data[0].rpartition('.')[2]}'."
            )
    return more


def _lines(text: bytes) -> list[list[bytes]]:
    lines = (line for line in text.splitlines()[:200] if not line.startswith(b"#"))
    return list(filter(None, (re.findall(rb'[^\s,;|"]+', line.lower()) for line in lines)))


def _first_cells(text: bytes) -> set[bytes]:
    return set(next(iter(_lines(text.removeprefix(b"\xef\xbb\xbf"))), []))


def _has_rows(text: bytes) -> bool:
    """Whether most lines have as many cells as each other, and a third of those are numbers."""
    lines = _lines(text)
    widths = Counter(
        len(cells)
        for cells in lines
        if 3 * sum(bool(re.fullmatch(rb"[-+]?[\d.]+(e[-+]?\d+)?", c)) for c in cells) >= len(cells)
    )
    return 2 * max(widths.values(), default=0) > len(lines) > 2
