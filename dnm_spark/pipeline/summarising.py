"""`dnm statistics`: summaries of a table's columns per neuron or cluster."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.model.run import Run
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.pipeline.job import Options, Reading, started
from dnm_spark.settings import listed
from dnm_spark.som.search import Matches
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import select_like
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages import aggregates
from dnm_spark.spark.stages.assign import More, Placeable
from dnm_spark.spark.stages.assign import assign as place
from dnm_spark.storage.outputs import TABLE
from dnm_spark.tables.arrays import as_lists
from dnm_spark.tables.codes import is_code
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
    """Write statistics of `columns` for each neuron or cluster, and each value of `per`."""
    if by not in ("neuron", "cluster"):
        raise DnmError(f"by must be neuron or cluster, not {by!r}.")
    model = Run(run).model
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("statistics"):
        source = job.table(table, reading or {}, model)
        numeric = source.layout.numeric
        extras, per = matching(listed(columns), numeric), per and find(per, numeric)
        selection = select_like(source, model.preparation, extras=extras, label=per)
        names = selection.extractor.names(tuple(extras))
        codes = missing_codes(source, selection, model.preparation, model.settings, extras)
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
