"""What only Spark can read: DataFrames, catalog tables, and files behind its connectors."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.formats.dialect import HEAD_LINES, Dialect, sniff
from dnm_spark.formats.request import Request
from dnm_spark.formats.text import parse
from dnm_spark.settings import ReadSettings
from dnm_spark.spark.arrow import Batches, arrow_schema
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.sources import Columns, Source, by_task
from dnm_spark.spark.table import Selection
from dnm_spark.spark.work import kept
from dnm_spark.spark.writing import write_varying
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.layout import Layout
from dnm_spark.tables.numbers import Numbers

_PLACE = "_metadata.file_path", "_metadata.file_block_start"


class FrameSource(Source):
    """With `files`, which the frame scans, rows keep their order in those."""

    def __init__(
        self, frame: DataFrame, name: str, stamp: str | None = None, files: Sequence[str] = ()
    ) -> None:
        self.spark, self.format, self.stamp = frame.sparkSession, name, stamp
        self._frame, self._files, self.ordered = frame, files, bool(files)

    def schema(self) -> pa.Schema:
        return arrow_schema(self._frame.schema)

    def copy(
        self, folder: Path, columns: Columns | None = None, text: Columns = (), typed: Columns = ()
    ) -> int:
        names = list(columns or self._frame.columns)
        frame = under_plain_names(self._frame, names, *_PLACE * bool(self._files))
        stemmed = _by_place(self._files) if self._files else by_task

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            return ((stem, table.rename_columns(names)) for stem, table in stemmed(batches))

        return write_varying(Scan.of(frame), tables, folder, "the table")


class LineSource(Source):
    """Text files, which Spark splits into lines. They must all have the first one's header."""

    format = "csv"

    def __init__(self, spark: SparkSession, files: Sequence[str], stamp: str) -> None:
        self.spark, self._files, self.stamp = spark, list(files), stamp
        self._head = [row[0] for row in spark.read.text(literal(files[0])).head(HEAD_LINES)]
        try:
            self._dialect = sniff(self._head)
        except DnmError as error:
            raise DnmError(f"Cannot read {files[0]} as csv: {error}") from None

    def schema(self) -> pa.Schema:
        lines = self._head[len(self._dialect.preamble) :]
        block = "" if self._dialect.multiline else "\n".join(lines)
        return parse(block.encode() + b"\n", self._dialect, Request(ReadSettings())).schema

    def copy(
        self, folder: Path, columns: Columns | None = None, text: Columns = (), typed: Columns = ()
    ) -> int:
        dialect, request = self._dialect, Request(ReadSettings(), columns, text, typed)
        reader = self.spark.read.option("wholetext", dialect.multiline)
        lines = reader.text(list(map(literal, self._files))).selectExpr("value", *_PLACE)
        files, stemmed = self._files, _by_place(self._files)

        def tables(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
            for stem, run in groupby(stemmed(batches), key=lambda pair: pair[0]):
                file, start = map(int, stem.split("-"))
                for number, (_, table) in enumerate(run):
                    rows = table[0].combine_chunks()
                    block = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
                    data = block[0].as_buffer().to_pybytes() + b"\n"
                    try:
                        data = _below_header(data, dialect) if start == number == 0 else data
                        yield stem, parse(data, dialect, request)
                    except DnmError as error:
                        raise DnmError(f"Cannot read {files[file]} as csv: {error}") from None

        return write_varying(Scan.of(lines), tables, folder, "the table")


class FrameTable:
    """A DataFrame where there is no shared folder to copy it to. Its rows get no id."""

    holds_counts = False

    def __init__(self, frame: DataFrame) -> None:
        self._frame, self.layout = frame, Layout(arrow_schema(frame.schema))
        self._names: list[str] = []
        self._held = frame

    def select(self, choice: Choice) -> Selection:
        numbers = Numbers.of(choice, self.layout, self._width)
        if not {*numbers.columns} <= {*self._names}:  # a second choice is of the same rows
            self._names = numbers.columns
            self._held = kept(under_plain_names(self._frame, self._names))
        places = {name: place for place, name in enumerate(self._names)}
        scan = Scan.of(self._held.selectExpr(*(f"c{places[name]}" for name in numbers.columns)))
        return Selection(numbers, scan, scan)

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
    # One SQL string per column: building 10,000 Column objects costs as many calls to the JVM.
    plain = frame.selectExpr(*(f"{quoted(name)} AS c{i}" for i, name in enumerate(names)), *more)
    wrapped = [field.name for field in plain.schema if hasattr(field.dataType, "sqlType")]
    return plain.withColumns({name: F.unwrap_udt(name) for name in wrapped}) if wrapped else plain


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(uri: str) -> str:
    """Hadoop reads every path as a pattern."""
    return "".join(f"\\{mark}" if mark in r"\*?[]{}" else mark for mark in uri)


def _by_place(files: Sequence[str]) -> Callable[[Batches], Iterator[tuple[str, pa.Table]]]:
    """Splits batches that end with `_PLACE` into runs from one piece of one file."""
    known = [
        file[len("://".join(urlsplit(file)[:2])) :] if "://" in file else file for file in files
    ]
    known = [file.removeprefix("file:") for file in known]

    def stemmed(batches: Batches) -> Iterator[tuple[str, pa.Table]]:
        for batch in batches:
            *_, uris, starts = batch.columns
            changes = pc.or_(
                pc.not_equal(uris[1:], uris[:-1]), pc.not_equal(starts[1:], starts[:-1])
            )
            edges = [0, *(pc.indices_nonzero(changes).to_numpy() + 1).tolist(), len(batch)]
            rows = pa.table(batch).select(range(batch.num_columns - 2))
            for first, past in pairwise(edges):
                file = bisect.bisect_left(known, unquote(urlsplit(uris[first].as_py()).path))
                yield f"{file:07d}-{starts[first].as_py():015d}", rows[first:past]

    return stemmed


def _below_header(data: bytes, dialect: Dialect) -> bytes:
    header, at = dialect.preamble[-1].strip().casefold(), 0
    for line in data.splitlines(keepends=True)[: 2 * len(dialect.preamble) + HEAD_LINES]:
        at += len(line)
        if line.decode("utf-8-sig", "replace").strip().casefold() == header:
            return data[at:]
    if data.strip():
        raise DnmError("It does not have the same header line as the first file.")
    return data
