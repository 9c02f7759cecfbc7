"""`dnm lookup`: giving rows a class or a value from a reference table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.coverage import Coverage, distribution, uncovered_regions
from dnm_spark.formats.parts import write_file
from dnm_spark.model.row_order import note_order
from dnm_spark.model.run import Run
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.job import Job, Options, Reading, started
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import ParquetTable, select_like
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.stages import aggregates
from dnm_spark.spark.stages.assign import ModelInput
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.lookup import for_reference, predict, selected_reference
from dnm_spark.spark.stages.reference import AnswerKind, read_reference
from dnm_spark.spark.stages.selecting import with_selected
from dnm_spark.storage.outputs import LOOKUP, UNORDERED
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.condition import Condition
from dnm_spark.tables.learning import missing_codes
from dnm_spark.tables.names import carried_names


def lookup(
    run: str | Path,
    reference: Input,
    column: str,
    out: str | Path,
    table: Input | None = None,
    where: str | None = None,
    kind: AnswerKind = "auto",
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
    condition = Condition(where) if where else None
    with started(inputs, out, LOOKUP.parts, options) as job, job.reporter.stage("lookup"):
        new = job.work.new
        survey = (
            _own_rows(job, found)
            if table is None
            else _rows_of(job, table, reading or {}, model, condition)
        )
        names = carried_names(survey.choice)
        known_table, cut, passed = job.table(reference, reading or {}, model), None, list[str]()
        if condition:
            own = {*survey.passed, *names.values()}
            cut, passed = for_reference(
                condition, own, known_table.layout.numeric, survey.choice.id or names["id"]
            )
        known = read_reference(known_table, model, column, kind, passed)
        heights = neurons.umatrix.to_numpy()
        coverage = Coverage(known.bmus, neurons.hits.to_numpy(), heights, model.lattice)
        rows = predict(survey.rows, model, known, coverage.covered, extrapolate).renamed(names)
        n_rows = write(
            with_selected(rows, condition, survey.passed) if condition else rows, new / "rows"
        ).rows
        note_order(new / "rows", survey.ordered, survey.choice, model)

        written = ParquetTable.written(job.spark, new / "rows")
        placed = written.frame(
            ["neuron", "covered", "selected"] if where else ["neuron", "covered"]
        )
        hits, near = aggregates.covered_hits(
            placed.where("selected") if where else placed, len(neurons)
        )
        chosen = selected_reference(job.spark, known, cut, job.scratch())
        if condition:
            coverage = Coverage(known.bmus[chosen[known.usable]], near, heights, model.lattice)
        weights = np.zeros(len(known.usable))
        weights[known.usable & chosen] = coverage.weights(near)
        uncovered = uncovered_regions(
            hits - near * coverage.covered, model.lattice, coverage.covered
        )

        weighted = known.rows.select(["id", "label", "neuron"]).rename_columns(known.names)
        weighted = weighted.append_column("selected", pa.array(chosen)) if where else weighted
        weighted = weighted.append_column("reference_weight", pa.array(weights))
        write_file(weighted, new / "reference.parquet")
        write_file(pa.Table.from_pandas(uncovered), new / "uncovered.parquet")
        shares = distribution(known.values, weights[known.usable], known.classes)
        write_file(shares, new / "distribution.parquet")
        return {
            "kind": "value" if known.classes is None else "class",
            "reference_rows": len(known.bmus),
            "unusable_reference_rows": len(known.usable) - len(known.bmus),
            "selected_reference_rows": int(chosen[known.usable].sum()),
            "reference_condition": cut.text if cut else "",
            "rows": n_rows,
            "selected_rows": int(hits.sum()),
            "uncovered_rows": int(uncovered.hits.sum()),
            "uncovered_regions": uncovered.region.nunique(),
        }


class _Targets(NamedTuple):
    """The rows to look up."""

    rows: ModelInput
    choice: ColumnChoice
    ordered: bool
    passed: dict[str, list[float]]  # the columns that the condition names, with their codes


def _own_rows(job: Job, run: Run) -> _Targets:
    latent = StoredLatent(job.spark, run.folder / "latent", run.model.n_latent)
    ordered = not (run.folder / "latent" / UNORDERED).exists()
    return _Targets(latent, run.model.preparation.choice, ordered, {})


def _rows_of(
    job: Job, table: Input, reading: Mapping[str, Any], model: Model, condition: Condition | None
) -> _Targets:
    source = job.source(table, reading, model)
    read = source.table(job.scratch())
    passed = sorted(set(condition.columns(read.layout.numeric).values())) if condition else []
    selection = select_like(read, model.preparation, passed=passed)
    codes = missing_codes(read, selection, model.preparation, model.settings, passed)
    own = {name: codes[name] for name in passed}
    return _Targets(selection, selection.choice, source.ordered, own)
