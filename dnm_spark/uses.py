"""Jobs that put a finished run to use. Each writes a folder of its own.

`reading` holds any of the settings `format`, `part`, `transpose` and `compensate`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.coverage import Coverage, distribution, uncovered_regions
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import write_file
from dnm_spark.job import Job, Options, started
from dnm_spark.model import Encoded, Model
from dnm_spark.outputs import LOOKUP, TABLE, UNORDERED
from dnm_spark.row_order import note_order
from dnm_spark.run import Run
from dnm_spark.settings import listed
from dnm_spark.som.search import Matches
from dnm_spark.spark import aggregates
from dnm_spark.spark.assign import More, Placeable
from dnm_spark.spark.assign import assign as place
from dnm_spark.spark.codes import missing_codes
from dnm_spark.spark.encode import Latent
from dnm_spark.spark.inputs import Input
from dnm_spark.spark.lookup import for_reference, predict, selected_reference
from dnm_spark.spark.reference import Kind, read_reference
from dnm_spark.spark.scan import Scan
from dnm_spark.spark.selecting import with_selected
from dnm_spark.spark.table import ParquetTable, select_like
from dnm_spark.spark.writing import write
from dnm_spark.tables.arrays import as_lists
from dnm_spark.tables.codes import is_code
from dnm_spark.tables.columns import Choice, find, matching
from dnm_spark.tables.condition import Condition
from dnm_spark.tables.names import carried_names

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
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("assign"):
        source = job.source(table, reading or {}, model)
        selection = select_like(source.table(job.scratch()), model.preparation)
        unplaced = More({"flagged": pa.bool_()}, lambda *parts: [parts[-1].neurons[:, 0] < 0])
        placed = place(Placeable.of(selection), model, unplaced)
        written = write(placed.renamed(carried_names(selection.choice)), job.work.new, "flagged")
        note_order(job.work.new, source.ordered, selection.choice, model)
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
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("statistics"):
        source = job.table(table, reading or {}, model)
        numeric = source.layout.numeric
        extras, per = matching(listed(columns), numeric), per and find(per, numeric)
        selection = select_like(source, model.preparation, extras=extras, label=per)
        names = selection.numbers.names(tuple(extras))
        codes = missing_codes(source, selection, model, extras)
        values = partial(_extras, [codes.get(name, []) for name in names])
        more = More({"extras": pa.list_(pa.float64())}, values)
        placed = place(Placeable.of(selection), model, more).as_frame()
        keys = [by, "label"] if per else [by]
        result = aggregates.statistics(placed, keys, names)
        taken = per and per.casefold() in set(result.columns) - {"label"}
        write(
            Scan.of(result).renamed({"label": f"input_{per}" if taken else str(per)}), job.work.new
        )


def _extras(codes: list[list[float]], _: Model, encoded: Encoded, __: Matches) -> list[pa.Array]:
    for values, own in zip(encoded.extras.T, codes, strict=True):
        if own:
            values[is_code(values, own)] = np.nan
    return [as_lists(encoded.extras)]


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


class _Survey(NamedTuple):
    """The rows to look up."""

    rows: Placeable
    choice: Choice
    ordered: bool
    passed: dict[str, list[float]]  # the columns that the condition names, with their codes


def _own_rows(job: Job, run: Run) -> _Survey:
    latent = Latent(job.spark, run.folder / "latent", run.model.n_latent)
    ordered = not (run.folder / "latent" / UNORDERED).exists()
    return _Survey(Placeable.of_latent(latent), run.model.preparation.choice, ordered, {})


def _rows_of(
    job: Job, table: Input, reading: Mapping[str, Any], model: Model, condition: Condition | None
) -> _Survey:
    source = job.source(table, reading, model)
    read = source.table(job.scratch())
    passed = sorted(set(condition.columns(read.layout.numeric).values())) if condition else []
    selection = select_like(read, model.preparation, passed=passed)
    codes = missing_codes(read, selection, model, passed)
    own = {name: codes[name] for name in passed}
    return _Survey(Placeable.of(selection), selection.choice, source.ordered, own)
