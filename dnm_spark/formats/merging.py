"""One schema for the files of a table, whose columns may differ in type and in spelling."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.column_types import common_type, portable_type
from dnm_spark.tables.arrays import holds_numbers
from dnm_spark.tables.columns import Finder, _folded
from dnm_spark.tables.genes import Genes
from dnm_spark.tables.layout import noted, notes_of

_FEWEST_SHARED = 0.2  # of the genes of the file that has most
_MOST_PROBED = 50  # columns whose values are looked at; a matrix can have thousands that differ
_BAND = re.compile(r"(?<![a-z])(?:mag|flux)?([a-z])(?:s?(?:mag|flux))?(?![a-z])", re.IGNORECASE)


class Member(NamedTuple):
    """A file of the table, or some of its rows."""

    schema: pa.Schema
    file: str = ""  # for messages
    read: Callable[[str], Iterable[Any]] | None = None  # gives a column's values, in chunks


class Merged(NamedTuple):
    """The schema of all a table's files, and the columns whose types could not be merged."""

    schema: pa.Schema
    conflicts: dict[str, str]  # why a column cannot be read, for those that no one type holds

    def checked(self, names: Iterable[str] | None = None) -> pa.Schema:
        """Return the schema, or refuse if one of `names` (by default any column) has a conflict."""
        for name in self.conflicts if names is None else names:
            if name in self.conflicts:
                raise DnmError(self.conflicts[name])
        return self.schema


def merged(members: Sequence[Member], where: str, rewritten: bool = False) -> Merged:
    """Merge the files' schemas. Each column keeps its first spelling, in a type that suits all.

    Files that will be `rewritten` may differ in their matrices' genes, and keep those they share.
    """
    runs: list[list[Member]] = []  # of one schema, which is then looked at once
    for member in members:
        if not runs or not member.schema.equals(runs[-1][0].schema, check_metadata=True):
            runs.append([])
        runs[-1].append(member)
    notes = [notes_of(run[0].schema) for run in runs if len(run[0].schema)]
    elements, gone = _shared_elements(notes, where, rewritten)
    names, doubts = common_names(dict.fromkeys(tuple(run[0].schema.names) for run in runs), where)

    stored: dict[str, dict[pa.DataType, list]] = {name: {} for name in names}
    annotations = set()
    for run in runs:
        schema = run[0].schema
        spelled = respelled(schema.names, stored)
        for name, kind in zip(schema.names, schema.types, strict=True):
            stored[spelled.get(name, name)].setdefault(portable_type(kind), []).append((run, name))
        annotations |= {spelled.get(name, name) for name in notes_of(schema)["annotations"]}

    fields, conflicts = [], {}
    mixed = [name for name, kinds in stored.items() if len(kinds.keys() - {pa.null()}) > 1]
    probed = set(mixed[:_MOST_PROBED] if all(member.read for member in members) else ())
    for name, kinds in stored.items():
        kind = common_type(list(kinds), partial(_values, kinds) if name in probed else None)
        if kind is None:
            conflicts[name] = _conflict(name, kinds, where)
            # As numbers it is a default feature, and so is refused rather than passed over.
            kind = max((kind for kind in kinds if kind != pa.null()), key=holds_numbers)
        fields.append((name, kind))
    warnings = sorted({*doubts, *gone, *(text for note in notes for text in note["warnings"])})
    more = {name: notes[0][name] for name in ("aliases", "kind") if notes and notes[0][name]}
    has_notes = annotations or elements or warnings or more
    metadata = noted(annotations, elements, warnings=warnings, **more) if has_notes else None
    return Merged(pa.schema(fields, metadata), conflicts)


def genes_in(notes: dict) -> Genes:
    """The elements of a table's matrix, from `notes_of` its schema."""
    return Genes(notes["elements"], notes["aliases"])


def _shared_elements(notes: list[dict], where: str, rewritten: bool) -> tuple[list[str], list[str]]:
    """The elements that every file's matrix has, and a warning if that leaves some out."""
    shared = notes[0]["elements"] if notes else []
    if not (others := [note for note in notes if note["elements"] != shared]):
        return shared, []
    if not rewritten:
        raise DnmError(f"The matrices in {where} do not have the same features in the same order.")
    for note in others:
        shared = list(Genes(shared, notes[0]["aliases"]).found_in(genes_in(note)))
    sizes = [len(note["elements"]) for note in notes]
    words = f"The files in {where} have {min(sizes):,} to {max(sizes):,} genes"
    words += f", and share {len(shared):,}"
    if len(shared) < _FEWEST_SHARED * max(sizes) and len(shared) <= min(sizes) / 2:
        raise DnmError(f"{words}. They may name them in different ways, or be of two species.")
    return shared, [f"{words}; only those are read."] * (len(shared) < max(sizes))


def respelled(own: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """The table's name for each of a file's `own` columns that the file spells differently."""
    odd = [name for name in own if name not in names]
    finder = Finder(names if odd else ())
    return {name: finder.find(name) for name in odd if finder.has(name)}


def common_names(headers: Collection[tuple[str, ...]], where: str) -> tuple[list[str], list[str]]:
    """The table's column names, and warnings about look-alikes that are kept apart."""
    if len(headers) == 1:
        return list(*headers), []
    columns: dict[str, list[str]] = defaultdict(list)  # the table's, by folded name
    for header in headers:  # names that one file tells apart are apart in all
        groups = defaultdict(list)
        for name in header:
            groups[_folded(name)].append(name)
        for key, twins in groups.items():
            columns[key] += [n for n in twins if len(twins) > 1 and n not in columns[key]]
    doubts = []
    for header in headers:
        known = {name: columns[_folded(name)] for name in header}
        same = sum(name in alike for name, alike in known.items())
        odd = {name: alike for name, alike in known.items() if name not in alike}
        recased = sum(map(bool, odd.values())) > same
        for name, alike in odd.items():
            if alike and not _may_be_two_bands(name, alike[0], recased):
                continue
            if len(alike) == 1:
                doubts.append(
                    f"Some files in {where} have '{alike[0]}' and others '{name}'. They may be "
                    "two bands, so they stay two columns; if they are one, spell them alike."
                )
            if len(alike) < 2:
                alike.append(name)
    kept = {name for alike in columns.values() for name in alike}
    every = dict.fromkeys(name for header in headers for name in header)
    return [name for name in every if name in kept], doubts


def _may_be_two_bands(name: str, other: str, recased: bool) -> bool:
    """Whether only a band's letter differs in case, as in Gaia's Gmag and SDSS's gmag.

    A lone letter does not count in a file that is `recased`, with most of its names respelled.
    """
    name, other = (" ".join(text.replace("_", " ").split()) for text in (name, other))
    places = [i for i, (a, b) in enumerate(zip(name, other, strict=False)) if a != b]
    if recased and sum(map(str.isalpha, name)) == 1:
        return False
    return any(places == [band.start(1)] for band in _BAND.finditer(name))


def _values(kinds: dict[pa.DataType, list], kind: pa.DataType) -> Iterator[Any]:
    return (chunk for run, name in kinds[kind] for member in run for chunk in member.read(name))


def _conflict(name: str, kinds: dict[pa.DataType, list], where: str) -> str:
    files = {kind: places[0][0][0].file for kind, places in kinds.items() if kind != pa.null()}
    found = " and ".join(f"{kind} in {file}" if file else str(kind) for kind, file in files.items())
    advice = "No one type keeps every value as it is; store it alike in all files."
    return f"Column '{name}' has differing types in {where}: {found}. {advice}"
