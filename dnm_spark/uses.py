"""Jobs that put a finished run to use. Each writes a folder of its own.

`reading` holds any of the settings `format`, `part`, `transpose` and `compensate`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.coverage import Coverage, distribution
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import write_file
from dnm_spark.job import Options, started
from dnm_spark.run import Run
from dnm_spark.settings import listed
from dnm_spark.spark import aggregates
from dnm_spark.spark.assign import More, Placeable
from dnm_spark.spark.assign import assign as place
from dnm_spark.spark.encode import Latent
from dnm_spark.spark.inputs import Input
from dnm_spark.spark.lookup import Kind, mentioned, predict, read_reference, with_selected
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.table import ParquetTable, select_like
from dnm_spark.spark.writing import write
from dnm_spark.tables.arrays import as_lists
from dnm_spark.tables.columns import find, matching
from dnm_spark.tables.joining import UNORDERED, note_order
from dnm_spark.tables.names import carried_names

PARQUET_PARTS = ("part-*", ".part-*", "_SUCCESS", "._SUCCESS.crc", "*.parquet", UNORDERED)
_LOOKUP_PARTS = ("rows", "reference.parquet", "uncovered.parquet", "distribution.parquet")

Reading = Mapping[str, Any] | None


def assign(
    run: str | Path,
    table: Input,
    out: str | Path,
    options: Options = Options(),
    reading: Reading = None,
) -> dict[str, int]:
    """Place the rows of `table` on a run's map, write them to `out`, and return their counts."""
    model = Run(run).model
    with started([table], out, PARQUET_PARTS, options) as job, job.reporter.stage("assign"):
        source = job.source(table, reading or {}, model)
        selection = select_like(source.table(job.scratch()), model.preparation)
        unplaced = More({"flagged": pa.bool_()}, lambda *parts: [parts[-1].neurons[:, 0] < 0])
        placed = place(Placeable.of(selection), model, unplaced)
        written = write(placed.renamed(carried_names(selection.choice)), job.work.new, "flagged")
        note_order(job.work.new, source.ordered, selection.choice)
    old, new = model.preparation.choice, selection.choice
    if old.id and not new.id:
        job.reporter.say(f"The table has no '{old.id}', so rows are numbered by row_id.")
    if lacking := len(old.counted) - len(new.counted):
        job.reporter.say(f"The table lacks {lacking:,} of the genes that add to a cell's total.")
    return {"rows": written.rows, "unplaced_rows": written.counted}


def statistics(
    run: str | Path,
    table: Input,
    out: str | Path,
    columns: str | Sequence[str] = (),
    by: Literal["neuron", "cluster"] = "neuron",
    per: str | None = None,
    options: Options = Options(),
    reading: Reading = None,
) -> None:
    """Write statistics of `columns` for each neuron or cluster, and each value of `per`."""
    if by not in ("neuron", "cluster"):
        raise DnmError(f"by must be neuron or cluster, not {by!r}.")
    model = Run(run).model
    with started([table], out, PARQUET_PARTS, options) as job, job.reporter.stage("statistics"):
        source = job.table(table, reading or {}, model)
        numeric = source.layout.numeric
        extras, per = matching(listed(columns), numeric), per and find(per, numeric)
        selection = select_like(source, model.preparation, extras=extras, label=per)
        more = More({"extras": pa.list_(pa.float64())}, lambda _, x, __: [as_lists(x.extras)])
        placed = place(Placeable.of(selection), model, more).as_frame()
        keys = [by, "label"] if per else [by]
        result = aggregates.statistics(placed, keys, selection.numbers.names(tuple(extras)))
        taken = per and per.casefold() in set(result.columns) - {"label"}
        write(
            Scan.of(result).renamed({"label": f"input_{per}" if taken else str(per)}), job.work.new
        )


def lookup(
    run: str | Path,
    reference: Input,
    column: str,
    out: str | Path,
    table: Input | None = None,
    where: str | None = None,
    kind: Kind = "auto",
    options: Options = Options(),
    reading: Reading = None,
    extrapolate: bool = False,
) -> dict[str, Any]:
    """Give the run's rows, or those of `table`, a class or value from the reference's `column`.

    Rows that the reference does not cover get one only with `extrapolate`. The reference's weights
    and the column's distribution describe the rows that meet `where`.
    """
    found, inputs = Run(run), [reference] if table is None else [reference, table]
    model, neurons = found.model, found.neurons
    with started(inputs, out, _LOOKUP_PARTS, options) as job, job.reporter.stage("lookup"):
        new = job.work.new
        known = read_reference(job.table(reference, reading or {}, model), model, column, kind)
        coverage = Coverage(
            known.bmus, neurons.hits.to_numpy(), neurons.umatrix.to_numpy(), model.lattice
        )
        if table is None:
            latent = Latent(job.spark, found.folder / "latent", model.n_latent)
            rows, choice, extras = Placeable.of_latent(latent), model.preparation.choice, []
            ordered = not (found.folder / "latent" / UNORDERED).exists()
        else:
            source = job.source(table, reading or {}, model)
            read, ordered = source.table(job.scratch()), source.ordered
            selection = select_like(read, model.preparation, extras=mentioned(where, read))
            rows, choice = Placeable.of(selection), selection.choice
            extras = selection.numbers.names(choice.extras)
        predicted = predict(rows, model, known, coverage.covered, extrapolate)
        named = with_selected(predicted.renamed(carried_names(choice)), where, extras)
        n_rows = write(named, new / "rows").rows
        note_order(new / "rows", ordered, choice)

        names = ["neuron", "selected"] if where else ["neuron"]
        written = ParquetTable.written(job.spark, new / "rows").frame(names)
        hits = aggregates.hits(written.where("selected") if where else written, model.lattice.size)
        weights, uncovered = np.zeros(len(known.usable)), coverage.uncovered(hits)
        weights[known.usable] = coverage.weights(hits)
        weighted = known.rows.append_column("reference_weight", pa.array(weights))
        write_file(weighted.rename_columns(known.names), new / "reference.parquet")
        write_file(pa.Table.from_pandas(uncovered), new / "uncovered.parquet")
        shares = distribution(known.values, weights[known.usable], known.classes)
        write_file(shares, new / "distribution.parquet")
        return {
            "kind": "value" if known.classes is None else "class",
            "reference_rows": len(known.bmus),
            "unusable_reference_rows": len(known.usable) - len(known.bmus),
            "rows": n_rows,
            "selected_rows": int(hits.sum()),
            "uncovered_rows": int(uncovered.hits.sum()),
            "uncovered_regions": uncovered.region.nunique(),
        }
