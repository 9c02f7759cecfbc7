"""Tells Delta, Hudi and Iceberg tables from plain Parquet.

Their folders keep the files of deleted rows too, so the files are not simply the table.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dnm_spark.errors import DnmError
from dnm_spark.formats.listing import Entry
from dnm_spark.storage.paths import is_remote

#: What marks a table that Spark can load from its folder, and the data source that does it.
TABLE_MARKS = {"_delta_log": "delta", ".hoodie": "hudi", "metadata/version-hint.text": "iceberg"}

_MARKED = re.compile(
    r"(?P<top>.*?)/((?P<Delta>_delta_log(/.*)?)|(?P<Hudi>\.hoodie(/.*)?)|(?P<Iceberg>metadata/"
    r"(version-hint\.text|(v\d+|\d+-[\da-f-]+)(\.gz)?\.metadata\.json(\.gz)?)))"
)


def table_source(path: Path) -> str | None:
    """The Spark data source that reads this folder, if it is such a table."""
    return next((name for mark, name in TABLE_MARKS.items() if (path / mark).exists()), None)


def check_plain(where: str, paths: Iterable[str]) -> None:
    """Refuse the input `where` if any of `paths` marks a Delta, Hudi or Iceberg table."""
    for mark in filter(None, map(_MARKED.fullmatch, paths)):
        kind = next(kind for kind in ("Delta", "Hudi", "Iceberg") if mark[kind])
        how = "its name in Spark's catalog" if kind == "Iceberg" else "its whole folder"
        raise DnmError(
            f"{where} has files of the {kind} table {mark['top']}, and those include deleted "
            f"rows. Only Spark, with its {kind} package, reads the table: give {how} without "
            "--format, or for `dnm export` a copy made by `dnm convert`."
        )


def marks_around(top: Path, names: list[str], entries: Mapping[str, Entry]) -> Iterator[str]:
    """The paths that could mark these files as part of a Delta, Hudi or Iceberg table."""
    folders = {top}
    if is_remote(top):  # each look costs a request, and the listing shows all that is below
        yield from (f"{top}/{name}" for name in entries)
    else:
        folders.update(
            map(Path, {os.path.dirname(entries[n].target or f"{top}/{n}") for n in names})
        )
    for folder in folders.union(*(folder.parents for folder in folders)):
        with suppress(OSError):  # a folder above the input may be closed to the user
            yield from (f"{folder}/{mark}" for mark in TABLE_MARKS if (folder / mark).exists())
            if (folder / "metadata").is_dir():
                yield from map(str, (folder / "metadata").iterdir())
