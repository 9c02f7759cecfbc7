"""`dnm lookup`: giving rows a class or a value from a reference table."""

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
from dnm_spark.spark.stages.assign import ModelInput
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.lookup import covered_hits, for_reference, predict, selected_reference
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
    """Give rows a class or a value, from the reference rows near them on a run's map.

    Parameters
    ----------
    run : str or Path
        A finished run folder.
    reference : str, Path or DataFrame
        Rows with the model's features and the answer.
    column : str
        The reference's column of answers.
    out : str or Path
        The folder to write.
    table : str, Path or DataFrame, optional
        The rows to look up; by default the run's own.
    where : str, optional
        An SQL condition. The reference's weights and the distribution of the answers describe
        the rows that meet it.
    kind : {"auto", "class", "value"}
        What `column` holds.
    options : Options
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.
    extrapolate : bool
        Also give an answer to the rows that the reference does not cover.

    Returns
    -------
    dict
        The `kind` of answer, and counts such as `rows`, `reference_rows` and `uncovered_rows`.
    """
    found, inputs = Run(run), [reference] if table is None else [reference, table]
    model, neurons = found.model, found.neurons
    condition = Condition(where) if where else None
    with (
        started(inputs, out, LOOKUP.parts, options, needs_spark=bool(where)) as job,
        job.reporter.stage("lookup"),
    ):
        new = job.work.new
        survey = _targets(job, found, table, reading, condition)
        names = carried_names(survey.choice)
        known_table, cut, passed = job.table(reference, reading, model), None, list[str]()
        if condition:
            own = {*survey.passed, *names.values()}
            id_name = survey.choice.id or names["id"]
            cut, passed = for_reference(condition, own, known_table.layout.numeric, id_name)
        known = read_reference(known_table, model, column, kind, passed, sampled=table is not None)
        heights = neurons.umatrix.to_numpy()
        coverage = Coverage(known.bmus, neurons.hits.to_numpy(), heights, model.lattice)
        rows = predict(survey.rows, survey.model, known, coverage.covered, extrapolate).renamed(
            names
        )
        rows = with_selected(rows, condition, survey.passed) if condition else rows
        n_rows = write(rows, new / "rows").rows
        note_order(new / "rows", survey.ordered, survey.choice, survey.model)

        written = ParquetTable.written(job.spark, new / "rows")
        columns = ["neuron", "covered", "selected"] if where else ["neuron", "covered"]
        hits, near = covered_hits(written.scan({name: name for name in columns}), len(neurons))
        chosen = selected_reference(job.spark, known, cut, job.scratch())
        if condition:
            coverage = Coverage(known.bmus[chosen[known.usable]], near, heights, model.lattice)
        weights = np.zeros(len(known.usable))
        weights[known.usable & chosen] = coverage.weights(near)
        missed = hits - near * coverage.covered
        uncovered = uncovered_regions(missed, model.lattice, coverage.covered)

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
    model: Model  # adapted to their batches
    choice: ColumnChoice
    ordered: bool
    passed: dict[str, list[float]]  # the columns that the condition names, with their codes


def _targets(
    job: Job, run: Run, table: Input | None, reading: Reading, condition: Condition | None
) -> _Targets:
    """The rows of `table`, or if there is none the run's own."""
    model, latent = run.model, run.folder / "latent"
    if table is None:
        rows = StoredLatent(job.spark, latent, model.n_latent)
        ordered = not (latent / UNORDERED).exists()
        return _Targets(rows, model, model.preparation.choice, ordered, {})
    source = job.source(table, reading, model)
    read = source.table(job.scratch())
    passed = sorted(set(condition.columns(read.layout.numeric).values())) if condition else []
    selection = select_like(read, model.preparation, passed=passed)
    codes = missing_codes(read, selection, model.preparation, model.settings, passed)
    own = {name: codes[name] for name in passed}
    return _Targets(selection, job.adapted(model, selection), selection.choice, source.ordered, own)
