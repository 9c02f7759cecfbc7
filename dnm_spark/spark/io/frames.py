"""What only Spark can read: DataFrames, catalog tables, and files behind its connectors."""

import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.formats.dialect import HEAD_LINES, Dialect, first_lines
from dnm_spark.formats.registry import CSV, naming
from dnm_spark.formats.request import Request
from dnm_spark.formats.text import dialect_of, read_rows
from dnm_spark.spark.io.sources import WHOLE_TABLE, PiecewiseSource, by_task
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.io.writing import Splitter
from dnm_spark.spark.runtime.arrow import Batches, arrow_schema
from dnm_spark.spark.runtime.cleanup import persisted
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import setting
from dnm_spark.tables.categories import without_missing_marks
from dnm_spark.tables.columns import ColumnChoice, some_of
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout

_PLACE = "_metadata.file_path", "_metadata.file_block_start"
_BYTES = "CAST(value AS BINARY)"  # Spark does not check that its text is UTF-8


class FrameSource(PiecewiseSource):
    """An input that is a Spark DataFrame.

    If the frame scans `files`, the rows keep the order that they have in those.
    """

    def __init__(
        self, frame: DataFrame, name: str, fingerprint: str | None = None, files: Sequence[str] = ()
    ) -> None:
        self.spark, self.format, self.fingerprint = frame.sparkSession, name, fingerprint
        self._frame, self._files, self.ordered = frame, files, bool(files)

    def schema(self) -> pa.Schema:
        return arrow_schema(self._frame.schema)

    def _pieces(self, request: Request) -> tuple[Scan, Splitter]:
        names = list(request.columns or self._frame.columns)
        frame = under_plain_names(self._frame, names, *_PLACE * bool(self._files))
        split = _by_place(self._files) if self._files else by_task

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            return ((stem, table.rename_columns(names)) for stem, table in split(batches))

        return Scan.of(frame), tables


class LineSource(PiecewiseSource):
    """Text files that only Spark reaches. They must all have the first one's header.

    Spark only fetches the lines. A task puts its share of them in a local file, for the reader
    that all text goes through.
    """

    format = CSV.name

    def __init__(self, spark: SparkSession, files: Sequence[str], fingerprint: str) -> None:
        self.spark, self._files, self.fingerprint = spark, list(files), fingerprint
        self._head = b"".join(first_lines(_lines(spark, files[0])))
        with naming(files[0], CSV):
            self._dialect = dialect_of(io.BytesIO(self._head))

    def schema(self) -> pa.Schema:
        # The head may end inside a cell that has line breaks.
        rows = b"" if self._dialect.multiline else self._head[self._dialect.start :]
        with naming(self._files[0], CSV):
            return next(read_rows(io.BytesIO(rows), self._dialect, WHOLE_TABLE)).schema

    def _pieces(self, request: Request) -> tuple[Scan, Splitter]:
        first, files, split = self._dialect, self._files, _by_place(self._files)
        # Such lines cannot be read without those above them, so each file is one task's work.
        whole = first.multiline or first.aligned is not None
        lines = self.spark.read.text(list(map(literal, files)), wholetext=whole)

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            for stem, run in groupby(split(batches), key=lambda pair: pair[0]):
                file, start = map(int, stem.split("-"))
                with tempfile.TemporaryFile() as piece:
                    piece.writelines(b"\n".join(rows[0].to_numpy()) + b"\n" for _, rows in run)
                    with naming(files[file], CSV):
                        for table in _read_piece(piece, start == 0, first, request):
                            yield stem, table

        return Scan.of(lines.selectExpr(_BYTES, *_PLACE)), tables


class FrameTable:
    """A DataFrame as a table in Spark's cache, for when there is no shared folder to copy it to.

    Its rows get no id.
    """

    holds_counts = False

    def __init__(self, frame: DataFrame) -> None:
        self._frame, self.layout = frame, Layout(arrow_schema(frame.schema))
        self._names: list[str] = []
        self._held = frame

    def select(self, choice: ColumnChoice) -> Selection:
        check_unambiguous(self._frame, choice.numeric)
        extractor = Extractor.of(choice, self.layout, self._width)
        names = list(dict.fromkeys([*extractor.columns, *filter(None, [choice.label])]))
        if not {*names} <= {*self._names}:  # a second choice is of the same rows
            self._names, self._held = names, persisted(under_plain_names(self._frame, names))
        places = {name: f"c{place}" for place, name in enumerate(self._names)}
        columns = [places[name] for name in extractor.columns]
        rows = values = Scan.of(self._held.selectExpr(*columns))
        if choice.label:
            labelled = self._held.selectExpr(*columns, f"{places[choice.label]} AS label")
            rows = Scan.of(labelled).changed({"label": without_missing_marks})
        return Selection(extractor, values, rows)

    def _width(self, name: str) -> int | None:
        kind = self.layout.schema.field(name).type
        if not pa.types.is_nested(kind):
            return None
        size = "nvl(c0.size, size(c0.values))" if pa.types.is_struct(kind) else "size(c0)"
        sizes = under_plain_names(self._frame, [name]).selectExpr(f"{size} n")
        first = sizes.where("n > 0").first()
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
    """Quote a column's name for Spark SQL."""
    return "`" + name.replace("`", "``") + "`"


def literal(uri: str) -> str:
    """Escape a URI, which Hadoop would otherwise read as a pattern."""
    return "".join(f"\\{mark}" if mark in r"\*?[]{}" else mark for mark in uri)


def _by_place(files: Sequence[str]) -> Splitter:
    """Splits batches that end with `_PLACE` into runs of rows, each from one piece of one file.

    A run's stem is its file's number among `files`, and the piece's first byte.
    """
    numbers = {_path_of(file): number for number, file in enumerate(files)}

    def number_of(uri: str) -> int:
        number = numbers.get(unquote(_path_of(uri)))  # Spark quotes it, and `files` are not quoted
        if number is None:  # a guess could give two pieces one stem, and so lose one of them
            raise DnmError(f"Spark read {uri}, which is none of the files that it had listed.")
        return number

    def split(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
        for batch in filter(len, batches):
            *_, uris, starts = batch.columns
            changes = pc.or_(*(pc.not_equal(x[1:], x[:-1]) for x in (uris, starts)))
            edges = [0, *(pc.indices_nonzero(changes).to_numpy() + 1).tolist(), len(batch)]
            rows = pa.table(batch).select(range(batch.num_columns - 2))
            for first, past in pairwise(edges):
                file = number_of(uris[first].as_py())
                yield f"{file:07d}-{starts[first].as_py():015d}", rows[first:past]

    return split


def _path_of(uri: str) -> str:
    """Strip a URI of its scheme and authority, which Spark's connectors spell variously."""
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


def _read_piece(
    piece: IO[bytes], is_top: bool, first: Dialect, request: Request
) -> Iterable[pa.Table]:
    """Parse a piece of a text file. Only the top one has a header, which must match the `first`."""
    piece.seek(0)
    if not is_top:
        return read_rows(piece, first, request)
    if not any(map(bytes.strip, piece)):
        return []
    piece.seek(0)
    dialect = dialect_of(piece)
    own, shared = (
        (d.separator, d.comment, [name if d.aligned else name.casefold() for name in d.kinds])
        for d in (dialect, first)
    )
    if own != shared:
        raise DnmError("It does not have the same header line as the first file.")
    piece.seek(dialect.start)
    kinds = dict(zip(first.kinds, dialect.kinds.values(), strict=True))
    return read_rows(piece, replace(dialect, kinds=kinds), request)
