"""`dnm assign`: placing new rows on a run's map."""

from pathlib import Path

from dnm_spark.model.columns import PLACEMENT, UNPLACED
from dnm_spark.model.row_order import note_order
from dnm_spark.model.run import Run
from dnm_spark.pipeline.job import Options, Reading, started
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import select_like
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.storage.outputs import TABLE
from dnm_spark.tables.names import carried_names


def assign(
    run: str | Path,
    table: Input,
    out: str | Path,
    options: Options = Options(),
    reading: Reading = None,
) -> dict[str, int]:
    """Place the rows of a table on a run's map.

    Parameters
    ----------
    run : str or Path
        A finished run folder.
    table : str, Path or DataFrame
        As for `fit`. Its columns are matched to the model's by name.
    out : str or Path
        The Parquet folder to write, with the columns of `assignments/`.
    options : Options
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.

    Returns
    -------
    dict
        The number of `rows`, and of `unplaced_rows` among them.
    """
    model = Run(run).model
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("assign"):
        source = job.source(table, reading, model)
        selection = select_like(source.table(job.scratch()), model.preparation)
        model = job.adapted(model, selection)
        placed = apply_model(selection, model, PLACEMENT, UNPLACED)
        written = write(placed.renamed(carried_names(selection.choice)), job.work.new, "flagged")
        note_order(job.work.new, source.ordered, selection.choice, model)
    old, new = model.preparation.choice, selection.choice
    if old.id and not new.id:
        job.reporter.info(f"The table has no '{old.id}', so rows are numbered by row_id.")
    if lacking := len(old.counted) - len(new.counted):
        job.reporter.info(f"The table lacks {lacking:,} of the genes that add to a cell's total.")
    return {"rows": written.rows, "unplaced_rows": written.counted}
