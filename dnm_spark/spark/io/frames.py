"""What only Spark can read: DataFrames, catalog tables, and files behind its connectors."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.formats.blocks import parse
from dnm_spark.formats.dialect import HEAD_LINES, Dialect, first_lines, sniff
from dnm_spark.formats.request import Request
from dnm_spark.formats.text import dialect_of
from dnm_spark.settings import ReadSettings
from dnm_spark.spark.io.sources import ColumnNames, InputSource, by_task
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.io.writing import write_varying
from dnm_spark.spark.runtime.arrow import Batches, arrow_schema
from dnm_spark.spark.runtime.cleanup import persisted
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import setting
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.columns import ColumnChoice, some_of
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout

_PLACE = "_metadata.file_path", "_metadata.file_block_start"
_BYTES = "CAST(value AS BINARY)"  # Spark does not check that its text is UTF-8


class FrameSource(InputSource):
    """With `files`, which the frame scans, rows keep their order in those."""

    def __init__(
        self, frame: DataFrame, name: str, fingerprint: str | None = None, files: Sequence[str] = ()
    ) -> None:
        self.spark, self.format, self.fingerprint = frame.sparkSession, name, fingerprint
        self._frame, self._files, self.ordered = frame, files, bool(files)

    def schema(self) -> pa.Schema:
        return arrow_schema(self._frame.schema)

    def copy(
        self,
        folder: Path,
        columns: ColumnNames | None = None,
        text: ColumnNames = (),
        typed: ColumnNames = (),
    ) -> int:
        names = list(columns or self._frame.columns)
        frame = under_plain_names(self._frame, names, *_PLACE * bool(self._files))
        stemmed = _by_place(self._files) if self._files else by_task

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            return ((stem, table.rename_columns(names)) for stem, table in stemmed(batches))

        return write_varying(Scan.of(frame), tables, folder, "the table")


class LineSource(InputSource):
    """Text files, which Spark splits into lines. They must all have the first one's header."""

    format = "csv"

    def __init__(self, spark: SparkSession, files: Sequence[str], fingerprint: str) -> None:
        self.spark, self._files, self.fingerprint = spark, list(files), fingerprint
        head = first_lines(_lines(spark, files[0]))
        with _naming(files[0]):
            self._dialect = sniff(head)
        self._rows = b"".join(head)[self._dialect.start :]

    def schema(self) -> pa.Schema:
        block = b"" if self._dialect.multiline else self._rows  # which may end inside a cell
        with _naming(self._files[0]):
            return parse(block, self._dialect, Request(ReadSettings())).schema

    def copy(
        self,
        folder: Path,
        columns: ColumnNames | None = None,
        text: ColumnNames = (),
        typed: ColumnNames = (),
    ) -> int:
        return self._copy(folder, Request(ReadSettings(), columns, text, typed))

    def _copy(self, folder: Path, request: Request) -> int:
        first, files, stemmed = self._dialect, self._files, _by_place(self._files)
        # Such lines cannot be read without those above them, so each file is one task's work.
        whole = first.multiline or first.aligned is not None
        lines = self.spark.read.text(list(map(literal, files)), wholetext=whole)

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            for stem, run in groupby(stemmed(batches), key=lambda pair: pair[0]):
                file, start = map(int, stem.split("-"))
                blocks = runs_of(request.table_bytes, (_joined(rows[0]) for _, rows in run), len)
                dialect = first
                with _naming(files[file]):
                    for number, block in enumerate(map(b"".join, blocks)):
                        if start == number == 0:
                            if not block.strip():
                                break
                            dialect = _checked(dialect_of(io.BytesIO(block)), first)
                            block = block[dialect.start :]
                        yield stem, parse(block, dialect, request)

        def reread(names: ColumnNames) -> int:
            return self._copy(folder, replace(request, verbatim=names))

        scan = Scan.of(lines.selectExpr(_BYTES, *_PLACE))
        return write_varying(
            scan, tables, folder, "the table", None if request.verbatim else reread
        )


class FrameTable:
    """A DataFrame where there is no shared folder to copy it to. Its rows get no id."""

    holds_counts = False

    def __init__(self, frame: DataFrame) -> None:
        self._frame, self.layout = frame, Layout(arrow_schema(frame.schema))
        self._names: list[str] = []
        self._held = frame

    def select(self, choice: ColumnChoice) -> Selection:
        check_unambiguous(self._frame, choice.numeric)
        extractor = Extractor.of(choice, self.layout, self._width)
        if not {*extractor.columns} <= {*self._names}:  # a second choice is of the same rows
            self._names = extractor.columns
            self._held = persisted(under_plain_names(self._frame, self._names))
        places = {name: place for place, name in enumerate(self._names)}
        scan = Scan.of(self._held.selectExpr(*(f"c{places[name]}" for name in extractor.columns)))
        return Selection(extractor, scan, scan)

    def _width(self, name: str) -> int | None:
        kind = self.layout.schema.field(name).type
        if not pa.types.is_nested(kind):
            return None
        size = "nvl(c0.size, size(c0.values))" if pa.types.is_struct(kind) else "size(c0)"
        first = (
            under_plain_names(self._frame, [name]).selectExpr(f"{size} n").where("n > 0").first()
        )
        if first is None:
            raise DnmError(f"Column '{name}' holds no values.")
        return int(first[0])


def under_plain_names(frame: DataFrame, names: Sequence[str], *more: str) -> DataFrame:
    """The columns as c0, c1 and so on, with vectors as the structs that they are stored in."""
    check_unambiguous(frame, names)
    # One SQL string per column: building 10,000 Column objects costs as many calls to the JVM.
    plain = frame.selectExpr(*(f"{quoted(name)} AS c{i}" for i, name in enumerate(names)), *more)
    wrapped = [field.name for field in plain.schema if hasattr(field.dataType, "sqlType")]
    return plain.withColumns({name: F.unwrap_udt(name) for name in wrapped}) if wrapped else plain


def check_unambiguous(frame: DataFrame, names: Sequence[str]) -> None:
    """Refuse any of `names` that Spark would take for two of the frame's columns."""
    exact = setting(frame.sparkSession, "spark.sql.caseSensitive").lower() == "true"
    alike = defaultdict(list)
    for column in frame.columns:
        alike[column if exact else column.lower()].append(column)
    for name in names:
        if len(twins := alike[name if exact else name.lower()]) > 1:
            raise DnmError(
                f"Spark cannot tell the DataFrame's columns {some_of(twins)} apart; drop or "
                "rename all but one."
            )


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(uri: str) -> str:
    """Hadoop reads every path as a pattern."""
    return "".join(f"\\{mark}" if mark in r"\*?[]{}" else mark for mark in uri)


def _by_place(files: Sequence[str]) -> Callable[[Batches], Iterator[tuple[str, pa.Table]]]:
    """Splits batches that end with `_PLACE` into runs of rows, each from one piece of one file.

    A run's stem is its file's number among `files`, and the piece's first byte.
    """
    numbers = {_path_of(file): number for number, file in enumerate(files)}

    def number_of(uri: str) -> int:
        number = numbers.get(unquote(_path_of(uri)))  # Spark quotes it, and `files` are not quoted
        if number is None:  # a guess could give two pieces one stem, and so lose one of them
            raise DnmError(f"Spark read {uri}, which is none of the files that it had listed.")
        return number

    def stemmed(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
        for batch in filter(len, batches):
            *_, uris, starts = batch.columns
            changes = pc.or_(
                pc.not_equal(uris[1:], uris[:-1]), pc.not_equal(starts[1:], starts[:-1])
            )
            edges = [0, *(pc.indices_nonzero(changes).to_numpy() + 1).tolist(), len(batch)]
            rows = pa.table(batch).select(range(batch.num_columns - 2))
            for first, past in pairwise(edges):
                file = number_of(uris[first].as_py())
                yield f"{file:07d}-{starts[first].as_py():015d}", rows[first:past]

    return stemmed


def _path_of(uri: str) -> str:
    """The URI without its scheme and authority, which Spark and its connectors spell variously."""
    return re.sub("/+", "/", re.sub(r"^[A-Za-z][\w+.-]*:(//[^/]*)?", "", uri))


def _lines(spark: SparkSession, file: str) -> Iterator[bytes]:
    """A file's lines, of which more are fetched only when they are asked for."""
    frame, done, count = spark.read.text(literal(file)).selectExpr(_BYTES), 0, 2 * HEAD_LINES
    while True:
        rows = frame.head(count)
        yield from (bytes(row[0]) + b"\n" for row in rows[done:])
        if len(rows) < count:
            return
        done, count = count, 8 * count


def _joined(lines: pa.ChunkedArray) -> bytes:
    return b"\n".join(lines.to_numpy()) + b"\n"


def _checked(dialect: Dialect, first: Dialect) -> Dialect:
    """A file's dialect under the first file's names, if its later pieces can be read as that's."""
    own, shared = (
        (d.separator, d.comment, [name if d.aligned else name.casefold() for name in d.kinds])
        for d in (dialect, first)
    )
    if own != shared:
        raise DnmError("It does not have the same header line as the first file.")
    return replace(dialect, kinds=dict(zip(first.kinds, dialect.kinds.values(), strict=True)))


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except DnmError as error:
        raise DnmError(f"Cannot read {file} as csv: {error}") from None
