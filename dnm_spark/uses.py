"""Jobs that put a finished run to use. Each writes a folder of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from dnm_spark.analysis.coverage import Coverage, distribution
from dnm_spark.errors import DnmError
from dnm_spark.job import Options, writing
from dnm_spark.progress import Reporter
from dnm_spark.run import Run
from dnm_spark.settings import listed
from dnm_spark.spark import aggregates
from dnm_spark.spark.arrow import as_lists
from dnm_spark.spark.assign import More, Placeable
from dnm_spark.spark.assign import assign as place
from dnm_spark.spark.encode import Latent, with_carried_names
from dnm_spark.spark.lookup import Kind, mentioned, predict, read_reference, with_selected
from dnm_spark.tables.columns import find, matching
from dnm_spark.tables.files import for_reading, for_writing, open_table

_PARQUET_PARTS = ("part-*", ".part-*", "_SUCCESS", "._SUCCESS.crc", "*.parquet")
_LOOKUP_PARTS = ("rows", "reference.parquet", "uncovered.parquet", "distribution.parquet")


def assign(
    run: str | Path, table: str | Path, out: str | Path, options: Options = Options()
) -> dict[str, int]:
    """Place the rows of `table` on a run's map, write them to `out`, and return their counts."""
    model = Run(run).model
    with _job("assign", [table], out, _PARQUET_PARTS, options) as (spark, scratch):
        selection = model.preparation.select(open_table(spark, str(table)), training=False)
        placed = place(Placeable.of(selection, model), model)
        with_carried_names(placed, selection.choice).write.parquet(for_writing(scratch), "append")
        written = spark.read.parquet(for_reading(scratch))
        rows, placed_rows = written.selectExpr("count(*)", "count(neuron)").collect()[0]
        if rows == 0:
            raise DnmError("The table has no rows.")
    if model.preparation.choice.id and not selection.choice.id:
        Reporter(options.quiet).say(
            f"The table has no '{model.preparation.choice.id}', so rows are numbered by row_id."
        )
    return {"rows": rows, "unplaced_rows": rows - placed_rows}


def statistics(
    run: str | Path,
    table: str | Path,
    out: str | Path,
    columns: str | Sequence[str] = (),
    by: Literal["neuron", "cluster"] = "neuron",
    per: str | None = None,
    options: Options = Options(),
) -> None:
    """Write statistics of `columns` for each neuron or cluster, and each value of `per`."""
    if by not in ("neuron", "cluster"):
        raise DnmError(f"by must be neuron or cluster, not {by!r}.")
    model = Run(run).model
    with _job("statistics", [table], out, _PARQUET_PARTS, options) as (spark, scratch):
        source = open_table(spark, str(table))
        extras, per = matching(listed(columns), source.numeric), per and find(per, source.numeric)
        selection = model.preparation.select(source, False, extras, label=per)
        more = More({"extras": pa.list_(pa.float64())}, lambda rows, _: [as_lists(rows.extras)])
        placed = place(Placeable.of(selection, model), model, more)
        keys = [by, "label"] if per else [by]
        result = aggregates.statistics(placed, keys, selection.numbers.names(tuple(extras)))
        if per:
            taken = per.casefold() in set(result.columns) - {"label"}
            result = result.withColumnRenamed("label", f"input_{per}" if taken else per)
        result.write.parquet(for_writing(scratch), "append")


def lookup(
    run: str | Path,
    reference: str | Path,
    column: str,
    out: str | Path,
    table: str | Path | None = None,
    where: str | None = None,
    kind: Kind = "auto",
    options: Options = Options(),
) -> dict[str, Any]:
    """Give the run's rows, or those of `table`, a class or value from the reference's `column`.

    The reference's weights and the column's distribution describe the rows that meet `where`.
    """
    found = Run(run)
    model, neurons, inputs = found.model, found.neurons, [reference, *([table] if table else [])]
    with _job("lookup", inputs, out, _LOOKUP_PARTS, options) as (spark, scratch):
        known = read_reference(open_table(spark, str(reference)), model, column, kind)
        coverage = Coverage(
            known.bmus, neurons.hits.to_numpy(), neurons.umatrix.to_numpy(), model.lattice
        )
        if table:
            source = open_table(spark, str(table))
            selection = model.preparation.select(source, False, mentioned(where, source))
            rows, choice = Placeable.of(selection, model), selection.choice
            extras = selection.numbers.names(choice.extras)
        else:
            latent = Latent(spark, found.folder / "latent", model.n_latent)
            rows, extras = Placeable(latent.scan("id", "label"), latent.encoded), []
            choice = model.preparation.choice
        frame = with_carried_names(predict(rows, model, known, coverage.covered), choice)
        with_selected(frame, where, extras).write.parquet(for_writing(scratch / "rows"))

        written = spark.read.parquet(for_reading(scratch / "rows"))
        hits = aggregates.hits(written.where("selected") if where else written, model.lattice.size)
        weights, uncovered = np.zeros(len(known.usable)), coverage.uncovered(hits)
        weights[known.usable] = coverage.weights(hits)
        weighted = known.rows.append_column("reference_weight", pa.array(weights))
        pq.write_table(weighted.rename_columns(known.names), scratch / "reference.parquet")
        uncovered.to_parquet(scratch / "uncovered.parquet")
        shares = distribution(known.values, weights[known.usable], known.classes)
        pq.write_table(shares, scratch / "distribution.parquet")
        return {
            "kind": "value" if known.classes is None else "class",
            "reference_rows": len(known.bmus),
            "unusable_reference_rows": len(known.usable) - len(known.bmus),
            "rows": written.count(),
            "selected_rows": int(hits.sum()),
            "uncovered_rows": int(uncovered.hits.sum()),
            "uncovered_regions": uncovered.region.nunique(),
        }


@contextmanager
def _job(
    name: str,
    tables: Sequence[str | Path],
    out: str | Path,
    parts: tuple[str, ...],
    options: Options,
) -> Iterator[tuple[SparkSession, Path]]:
    with writing(tables, out, parts, options) as started, Reporter(options.quiet).stage(name):
        yield started
