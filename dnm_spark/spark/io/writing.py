"""A folder of Parquet, written by the tasks themselves.

That spares the rows a trip through the JVM, and needs no Hadoop connector for object storage. A
task that runs again writes the same names, and the driver removes any file that no task reported.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import Part, has_genes_of, rewrite, schema_of_parts, write_parts
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, pack
from dnm_spark.spark.runtime.scan import Scan, for_each
from dnm_spark.spark.runtime.tasks import task_number
from dnm_spark.storage import paths
from dnm_spark.tables.layout import show_warnings

#: Gives a task's tables, each with the stem of its file's name. Stems sort like the rows.
Splitter = Callable[[Batches], Iterable[tuple[str, pa.Table]]]


class Written(NamedTuple):
    """How many rows were written, and how many of them were flagged."""

    rows: int
    counted: int


def write(scan: Scan, folder: Path, counted: str | None = None) -> Written:
    """Write the rows of `scan` into `folder`.

    `counted` names a column of flags that is added up, and not written.
    """
    target = paths.absolute(folder)

    def task(batches: Batches) -> Batches:
        flagged = []

        def tables() -> Iterator[pa.Table]:
            for batch in batches:
                flagged.append(batch[counted].true_count if counted else 0)
                yield pa.table(batch).drop_columns([counted] if counted else [])

        yield pack((write_parts(tables(), target, f"{task_number():05d}"), sum(flagged)))

    results = list(gathered(scan.map(task, PACKED)))
    parts = [part for some, _ in results for part in some]
    return Written(finish(parts, target), sum(count for _, count in results))


def write_pieces(scan: Scan, split: Splitter, folder: Path) -> list[Part]:
    """Write rows whose types may differ from piece to piece. `unify_pieces` must follow."""
    target = paths.absolute(folder)

    def task(batches: Batches) -> Batches:
        for stem, run in groupby(split(batches), key=lambda pair: pair[0]):
            yield pack(write_parts((table for _, table in run), target, stem))

    return sorted(part for some in gathered(scan.map(task, PACKED)) for part in some)


def unify_pieces(spark: SparkSession, parts: list[Part], folder: Path, name: str) -> int:
    """Give the written pieces of the input `name` one schema, and return their number of rows."""
    target = paths.absolute(folder)
    schema = schema_of_parts(parts, target, name)
    show_warnings(schema)
    fits = (part.schema.equals(schema) and has_genes_of(part.schema, schema) for part in parts)
    if odd := [target / part.name for part, fine in zip(parts, fits, strict=True) if not fine]:
        for_each(spark, odd, lambda path: rewrite(path, schema))
    return finish(parts, target)


def finish(parts: Sequence[Part], folder: Path) -> int:
    """Mark the folder as whole, with these parts and no others, and return their rows."""
    if not parts:
        raise DnmError("The table has no rows.")
    names, present = {part.name for part in parts}, paths.files_in(folder).keys()
    if names - present:
        raise DnmError(f"The driver does not see what the executors wrote to {folder}.")
    for name in present - names:
        (folder / name).unlink(missing_ok=True)
    paths.write(folder / "_SUCCESS", b"")
    return sum(part.rows for part in parts)
