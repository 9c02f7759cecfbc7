"""CSV and its kin. Spark splits the files into lines, and pyarrow parses them in the tasks.

Spark's own CSV reader turns a bad cell into a null or its column into text, both silently.
"""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.spark.arrow import as_lists
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.session import kept
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.dialect import MISSING, Dialect, sniff
from dnm_spark.tables.table import Numbers, Selection, numbered

_HEAD_LINES = 300
_PARSED = "numbers array<double>, id string, label string, file string, start long, index long"


class TextTable:
    def __init__(self, spark: SparkSession, paths: Sequence[str], name: str) -> None:
        self._spark, self._paths = spark, list(paths)
        head = [row[0] for row in spark.read.text(paths[0]).head(_HEAD_LINES)]
        self._dialect = sniff(head, name)
        self.numeric = self._dialect.numeric

    def select(self, choice: Choice) -> Selection:
        lines = self._spark.read.text(self._paths, wholetext=self._dialect.multiline).selectExpr(
            "value", "_metadata.file_path", "_metadata.file_block_start"
        )
        frame = kept(lines.mapInArrow(partial(_parse, self._dialect, choice), _PARSED))
        widths = dict.fromkeys(choice.numeric)
        numbers = Numbers(widths, (("numbers", len(choice.numeric)),))
        rows = _typed(frame, [part for part in ("id", "label") if getattr(choice, part)])
        if choice.id is None:
            rows = numbered(rows, F.col("file"), F.col("start"), F.col("index"))
        rows = rows.select("numbers", "id", *(["label"] if choice.label else []))
        return Selection(choice, numbers, Scan.of(frame.select("numbers")), Scan.of(rows))


def _typed(frame: DataFrame, columns: list[str]) -> DataFrame:
    """Text stays text unless every value is a 64-bit integer that prints the same: 007 does not."""
    for name in columns:
        if frame.where(f"NOT (string(try_cast({name} AS long)) <=> {name})").isEmpty():
            frame = frame.withColumn(name, F.col(name).cast("long"))
    return frame


def _parse(
    dialect: Dialect, choice: Choice, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for (file, start), parts in groupby(_pieces(batches), key=lambda part: part[0]):
        done = 0
        for number, (_, lines) in enumerate(parts):
            if dialect.multiline:
                lines = pc.split_pattern_regex(
                    pc.utf8_ltrim(lines, "\ufeff"), "\r\n|\r|\n"
                ).flatten()
            if start == number == 0:
                lines = _below_header(lines, dialect, file)
            cells = _cells(lines, dialect, choice, file)
            n = cells.num_rows
            matrix = np.empty((n, len(choice.numeric)))
            for i, name in enumerate(choice.numeric):
                matrix[:, i] = _numbers(cells[name], dialect, name, file)
            carried = [
                _text(cells[name]) if name else pa.nulls(n, pa.string())
                for name in (choice.id, choice.label)
            ]
            place = [pa.repeat(file, n), np.full(n, start), np.arange(done, done + n)]
            names = ["numbers", "id", "label", "file", "start", "index"]
            yield pa.record_batch([as_lists(matrix), *carried, *place], names=names)
            done += n


def _pieces(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[tuple[str, int], pa.Array]]:
    """Runs of lines that come from one piece of one file."""
    for batch in batches:
        lines, files, starts = batch.columns
        changes = pc.or_(pc.not_equal(files[1:], files[:-1]), pc.not_equal(starts[1:], starts[:-1]))
        edges = [0, *(pc.indices_nonzero(changes).to_numpy() + 1).tolist(), len(lines)]
        for first, past in pairwise(edges):
            yield (files[first].as_py(), starts[first].as_py()), lines[first:past]


def _below_header(lines: pa.Array, dialect: Dialect, file: str) -> pa.Array:
    header = dialect.preamble[-1].strip().casefold()
    head = pc.utf8_trim_whitespace(lines[:_HEAD_LINES]).to_pylist()
    for number, line in enumerate(head):
        if line.casefold() == header:
            return lines[number + 1 :]
    if any(head):
        raise DnmError(f"{file} does not have the same header line as the first file.")
    return lines


def _cells(lines: pa.Array, dialect: Dialect, choice: Choice, file: str) -> pa.Table:
    wanted = [name for name in dict.fromkeys([*choice.numeric, choice.id, choice.label]) if name]
    # A line of only separators is a row whose values are all missing, so it is kept.
    if not dialect.multiline:
        lines = lines.filter(pc.not_equal(pc.utf8_trim(lines, " "), ""))
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    try:
        return csv.read_csv(
            io.BytesIO(text.to_pybytes() + b"\n"),
            csv.ReadOptions(
                column_names=list(dialect.numeric), use_threads=False, block_size=text.size + 2
            ),
            csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=dialect.multiline),
            csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        raise DnmError(f"{file} has a malformed line. {str(error)[:300]}") from None


def _text(cells: pa.ChunkedArray) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells.combine_chunks())
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _numbers(cells: pa.ChunkedArray, dialect: Dialect, name: str, file: str) -> np.ndarray:
    if dialect.decimal_comma:
        cells = pc.replace_substring(cells, ",", ".")
    # Casting a column is quick but its failure is not, so clean only those that show a need.
    if (
        not pc.all(pc.utf8_is_digit(pc.utf8_slice_codeunits(cells, -1))).as_py()
        or pc.any(pc.starts_with(cells, " ")).as_py()
    ):
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), None, cells)
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid as error:
        value = re.search("'(.*)'", str(error), re.DOTALL)
        raise DnmError(
            f"Column '{name}' of {file} holds {value and value[0]}, which is not a number; "
            "correct it or --exclude the column."
        ) from None
