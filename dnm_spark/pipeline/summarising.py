"""`dnm statistics`: summaries of a table's columns per neuron or cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from dnm_spark.errors import DnmError
from dnm_spark.model.columns import PLACEMENT, extra_values
from dnm_spark.model.run import Run
from dnm_spark.pipeline.job import Options, Reading, started
from dnm_spark.settings import listed
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import select_like
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages import aggregates
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.storage.outputs import TABLE
from dnm_spark.tables.columns import find, matching
from dnm_spark.tables.learning import missing_codes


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
    """Write statistics of a table's columns for each neuron or cluster of a run's map.

    Parameters
    ----------
    run : str or Path
        A finished run folder.
    table : str, Path or DataFrame
        The rows to place and summarise.
    out : str or Path
        The Parquet folder to write, with a row per group and column.
    columns : str or list of str
        Names or patterns. With none, the rows are only counted.
    by : {"neuron", "cluster"}
    per : str, optional
        A column to group by as well, such as a sample or a class.
    options : Options
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.
    """
    if by not in ("neuron", "cluster"):
        raise DnmError(f"by must be neuron or cluster, not {by!r}.")
    model = Run(run).model
    with (
        started([table], out, TABLE.parts, options, needs_spark=True) as job,
        job.reporter.stage("statistics"),
    ):
        source = job.table(table, reading, model)
        numeric = source.layout.numeric
        extras, per = matching(listed(columns), numeric), per and find(per, numeric)
        selection = select_like(source, model.preparation, extras=extras, label=per)
        model = job.adapted(model, selection)
        names = selection.extractor.names(tuple(extras))
        codes = missing_codes(source, selection, model.preparation, model.settings, extras)
        values = extra_values([codes.get(name, []) for name in names])
        placed = apply_model(selection, model, PLACEMENT, values).as_frame()
        keys = [by, "label"] if per else [by]
        result = aggregates.statistics(placed, keys, names)
        taken = per and per.casefold() in set(result.columns) - {"label"}
        name = f"input_{per}" if taken else str(per)
        write(Scan.of(result).renamed({"label": name}), job.work.new)
