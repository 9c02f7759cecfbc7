"""A model as a Spark function of some columns, which leaves a DataFrame's other columns alone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dnm_spark.model.columns import OutputColumns
from dnm_spark.model.placing import Placer, as_pandas, schema_of
from dnm_spark.model.trained import Model
from dnm_spark.spark.io.frames import check_unambiguous, quoted, under_plain_names
from dnm_spark.spark.runtime.arrow import Batches, arrow_schema, spark_schema
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_threads
from dnm_spark.spark.stages.batches import adapted
from dnm_spark.tables.arrays import is_vector
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.layout import Layout

_BATCH_VALUES = 1 << 20


def scored(
    frame: DataFrame, model: Model, outputs: Sequence[OutputColumns], sources: Mapping[str, str]
) -> Column:
    """A struct column that holds the `outputs` for each row of `frame`.

    `sources` names the frame's columns that stand in for some that the model was trained on.
    """
    fields = {field.name: field for field in arrow_schema(frame.schema)}
    fields |= {name: fields[source].with_name(name) for name, source in sources.items()}
    layout, preparation = Layout(pa.schema(fields.values())), model.preparation
    choice, old = preparation.match(layout.numeric), preparation.choice
    # No row may be looked at, so an array is taken to be as long as the model's.
    widths = dict(zip(choice.numeric, map(preparation.widths.get, old.numeric), strict=False))
    extractor = Extractor.of(choice, layout, lambda name: widths.get(name) or 1)
    read = [sources.get(name, name) for name in extractor.columns]
    check_unambiguous(frame, read)
    preparation.check_widths(extractor)
    if model.correction and not frame.isStreaming:  # the one case that needs a look at the rows
        model = adapted(model, Scan.of(under_plain_names(frame, read)), extractor)
    fetch = broadcast(frame.sparkSession, model, model.nbytes)

    # Spark can hand over as few as a thousand rows at a time.
    runs = partial(runs_of, _BATCH_VALUES // extractor.width, size=len)

    def score(batches: Batches) -> Batches:
        return Placer(fetch(), outputs, task_threads())(batches, extractor)

    def on_arrow(structs: Iterator[pa.Array]) -> Iterator[pa.Array]:
        batches = (pa.RecordBatch.from_struct_array(pa.concat_arrays(x)) for x in runs(structs))
        return (batch.to_struct_array() for batch in score(batches))

    def on_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        batches = (pa.record_batch(pd.concat(x, ignore_index=True)) for x in runs(frames))
        return map(as_pandas, score(batches))

    has_arrow = hasattr(F, "arrow_udf") and frame.sparkSession.version >= "4.1"
    udf: Any = partial(F.arrow_udf, on_arrow) if has_arrow else partial(F.pandas_udf, on_pandas)
    typed = zip(read, (fields[name].type for name in extractor.columns), strict=True)
    inputs = (_input(name, kind).alias(f"c{i}") for i, (name, kind) in enumerate(typed))
    return udf(spark_schema(schema_of(outputs)))(F.struct(*inputs))


def _input(name: str, kind: pa.DataType) -> Column:
    column = F.col(quoted(name))
    if is_vector(kind):
        from pyspark.ml.functions import vector_to_array  # tasks need not load MLlib

        return F.when(column.isNotNull(), vector_to_array(column))
    return column.cast("double") if pa.types.is_decimal(kind) else column
