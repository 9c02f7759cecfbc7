"""Parquet behind a URI, through Spark's reader and its connectors."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BooleanType, DataType, NumericType

from dnm_spark.errors import DnmError
from dnm_spark.spark.scan import Scan
from dnm_spark.tables.columns import Choice
from dnm_spark.tables.table import Numbers, Selection, numbered, quoted


class FrameTable:
    def __init__(self, frame: DataFrame) -> None:
        self._frame = frame
        self._types = {field.name: field.dataType for field in frame.schema}
        self.numeric = {name: _holds_numbers(kind) for name, kind in self._types.items()}

    def select(self, choice: Choice) -> Selection:
        # One SQL string per column: building 10,000 Column objects costs as many calls to the JVM.
        fields = {f"c{i}": name for i, name in enumerate(choice.numeric)}
        carried = {part: name for part in ("id", "label") if (name := getattr(choice, part))}
        columns = [f"{quoted(name)} AS {field}" for field, name in (fields | carried).items()]
        if choice.id is None:
            columns.append("struct(_metadata.file_path, _metadata.row_index) AS place")
        frame = self._frame.selectExpr(*columns)

        vectors = [f for f, name in fields.items() if _is_vector(self._types[name])]
        for field in vectors:
            from pyspark.ml.functions import vector_to_array  # slow to import

            array = F.when(F.col(field).isNotNull(), vector_to_array(F.col(field)))
            frame = frame.withColumn(field, array)
        widths = {name: self._width(frame, field, name) for field, name in fields.items()}
        numbers = Numbers(widths, tuple((name, widths[name] or 1) for name in choice.numeric))

        values = frame.drop("id", "label", "place")
        if choice.id is None:
            place = F.col("place")
            frame = numbered(frame, place.file_path, F.lit(0), place.row_index).drop("place")
        return Selection(choice, numbers, Scan.of(values), Scan.of(frame))

    def _width(self, frame: DataFrame, field: str, name: str) -> int | None:
        if not (isinstance(self._types[name], ArrayType) or _is_vector(self._types[name])):
            return None
        first = frame.select(F.size(field)).where(F.size(field) > 0).first()
        if first is None:
            raise DnmError(f"Column '{name}' holds no values.")
        return int(first[0])


def _is_vector(kind: DataType) -> bool:
    return kind.simpleString() == "vector"


def _holds_numbers(kind: DataType) -> bool:
    element = kind.elementType if isinstance(kind, ArrayType) else kind
    return _is_vector(kind) or isinstance(element, NumericType | BooleanType)
