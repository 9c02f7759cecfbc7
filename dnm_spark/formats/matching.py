"""Matches the columns of several files by name."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from dnm_spark.formats.merging import Member, merged, respelled
from dnm_spark.formats.registry import Format, naming, start_of
from dnm_spark.storage.paths import is_remote


class MatchedColumns(NamedTuple):
    """The columns of a table of several files, and what each file calls them."""

    schema: pa.Schema  # every column of every file
    own: dict[str, dict[str, str]]  # for each file, its own name for each column that it has


def matched(
    names: Sequence[str], known: Collection[str], fold: Callable[[str], str] = str.casefold
) -> list[str]:
    """Respell `names` as in `known`, where the two are equal after `fold`."""
    own = set(names)
    if all(name in known for name in own):
        return list(names)
    free = {fold(name): name for name in known if name not in own}
    return [name if name in known else free.pop(fold(name), name) for name in names]


def columns_of(
    form: Format, files: Mapping[str, Path], head: Callable[[str], pa.Schema]
) -> MatchedColumns:
    """Gather the columns of all the files, from the schema that `head` gives for each.

    Parsing thousands of files on the driver would take long, so `head` is only called for a file
    whose header has not been seen.
    """
    members: list[Member] = []
    numbers: dict[str, int] = {}  # of the member that stands for each file
    by_header: dict[bytes, int] = {}
    for file, headers in zip(files, _headers_of(form, list(files.values())), strict=True):
        numbers[file] = next((by_header[x] for x in headers if x in by_header), len(members))
        if numbers[file] == len(members):
            members.append(Member(head(file), file))
            if header := _naming_all(headers, members[-1].schema.names):
                by_header[header] = numbers[file]
    schema = merged(members, "the table").schema
    known, spellings = set(schema.names), []
    for member in members:
        changed = respelled(member.schema.names, known)
        spellings.append({changed.get(name, name): name for name in member.schema.names})
    return MatchedColumns(schema, {file: spellings[number] for file, number in numbers.items()})


def _headers_of(form: Format, paths: Sequence[Path]) -> Iterator[list[bytes]]:
    """Yield each file's `_headers`, using threads to hide the wait for object storage."""
    with ThreadPoolExecutor(8 if is_remote(paths[0]) else 1) as pool:
        for at in range(0, len(paths), 64):
            yield from pool.map(partial(_headers, form), paths[at : at + 64])


def _headers(form: Format, path: Path) -> list[bytes]:
    """Cheaply read the parts of a file that could be its header, without parsing it."""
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
    """Pick the last header that has all the names, since a title above it may list them too."""
    named = " ".join(name for name in names if not name.startswith("Unnamed: "))
    words = set(re.findall(rb"\w+", named.encode()))
    return next((x for x in headers[::-1] if words and words <= set(re.findall(rb"\w+", x))), None)
