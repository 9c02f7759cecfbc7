"""Matches the columns of several files by name."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from dnm_spark.formats.registry import Format, naming, start_of
from dnm_spark.paths import is_remote
from dnm_spark.tables.columns import _folded
from dnm_spark.tables.layout import noted, notes_of


class Columns(NamedTuple):
    schema: pa.Schema  # every column of every file
    own: dict[str, dict[str, str]]  # for each file, its own name for each column that it has


def matched(
    names: Sequence[str], known: Collection[str], fold: Callable[[str], str] = _folded
) -> list[str]:
    """The names, spelled as in `known` where they differ only in what `fold` takes away."""
    own = set(names)
    if all(name in known for name in own):
        return list(names)
    free = {fold(name): name for name in known if name not in own}
    return [name if name in known else free.pop(fold(name), name) for name in names]


def columns_of(
    form: Format, files: Mapping[str, Path], head: Callable[[str], pa.Schema]
) -> Columns:
    """Gather the files' columns, each with its type in the first file that has values for it.

    Parsing thousands of files on the driver would take long, so `head` is only called for a file
    whose header has not been seen.
    """
    fields: dict[str, pa.Field] = {}
    own, notes = {}, []
    by_header: dict[bytes, dict[str, str]] = {}
    by_names: dict[tuple[str, ...], dict[str, str]] = {}
    for file, headers in zip(files, _headers_of(form, list(files.values())), strict=True):
        if seen := next(filter(None, map(by_header.get, headers)), None):
            own[file] = seen
            continue
        schema = head(file)
        notes.append(notes_of(schema))
        names = matched(schema.names, fields)
        for name, field in zip(names, schema, strict=True):
            if name not in fields or fields[name].type == pa.null():
                fields[name] = field.with_name(name)
        spellings = dict(zip(names, schema.names, strict=True))
        own[file] = by_names.setdefault(tuple(schema.names), spellings)
        if header := _naming_all(headers, schema.names):
            by_header[header] = own[file]
    annotations = {name for note in notes for name in note["annotations"]}
    metadata = noted(annotations, notes[0]["elements"], warnings=notes[0]["warnings"])
    return Columns(pa.schema(fields.values(), metadata), own)


def _headers_of(form: Format, paths: Sequence[Path]) -> Iterator[list[bytes]]:
    """Threads hide the wait for object storage."""
    with ThreadPoolExecutor(8 if is_remote(paths[0]) else 1) as pool:
        for at in range(0, len(paths), 64):
            yield from pool.map(partial(_headers, form), paths[at : at + 64])


def _headers(form: Format, path: Path) -> list[bytes]:
    """Stretches of a file that are quick to get, and of which one may name all its columns."""
    if form.name == "hdf5":
        from dnm_spark.formats.hdf5 import opened

        names: list[bytes] = []
        with naming(path, form), opened(path) as file:
            file.id.links.visit(names.append)
        return [b" ".join(names)]
    if form.name == "fits":
        units = start_of(path, form, 1 << 18).split(b"END".ljust(80))[:-1]
        return [b"".join(re.findall(rb"(?:TTYPE|EXTNAME).{24}[^/]{0,49}", unit)) for unit in units]
    return start_of(path, form).split(b"\n", 300)[:-1]


def _naming_all(headers: list[bytes], names: Sequence[str]) -> bytes | None:
    """The last with all the names in it, since a title above may list them too."""
    named = " ".join(name for name in names if not name.startswith("Unnamed: "))
    words = set(re.findall(rb"\w+", named.encode()))
    return next((x for x in headers[::-1] if words and words <= set(re.findall(rb"\w+", x))), None)
