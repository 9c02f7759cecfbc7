"""`dnm similar`: the rows of a run that are most like some others."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dnm_spark.formats.parts import write_file
from dnm_spark.model.columns import LATENT_VECTOR
from dnm_spark.model.run import Run
from dnm_spark.model.similar import Comparer, as_batch, as_result, check_request, check_size
from dnm_spark.pipeline.job import Options, Reading, started
from dnm_spark.som.compiled import all_cores
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import select_like
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.similar import nearest_rows, rows_with_ids
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import TABLE
from dnm_spark.tables.names import carried_names


def similar(
    run: str | Path,
    out: str | Path,
    ids: str | Iterable[Any] | None = None,
    table: Input | None = None,
    count: int = 20,
    options: Options = Options(),
    reading: Reading = None,
) -> dict[str, int]:
    """Find the exact nearest rows of a run, in latent space, to some of its rows or to new ones.

    Parameters
    ----------
    run : str or Path
        A finished run folder.
    out : str or Path
        The Parquet folder to write, with `query`, the run's id, `rank` (from 1) and `distance`.
    ids : list, or str with commas, optional
        The ids of the run's rows that are the queries.
    table : str, Path or DataFrame, optional
        New rows as the queries, instead. Its columns are matched to the model's by name.
    count : int
        How many rows to find for each query. A row is not its own neighbour.
    options : Options
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.

    Returns
    -------
    dict
        The number of `rows` written, of `queries`, and of `unplaced_queries`, which get no rows.
    """
    check_request(ids, table, count)
    opened = Run(run)
    model, tables = opened.model, [] if table is None else [table]
    with started(tables, out, TABLE.parts, options) as job, job.reporter.stage("similar"):
        latent = StoredLatent(job.spark, opened.folder / "latent", model.n_latent).scan("id")
        if table is None:
            asked = rows_with_ids(latent, ids)
        else:
            selection = select_like(job.table(table, reading, model), model.preparation)
            encoder = job.adapted(model, selection).without_map()
            encoded = apply_model(selection, encoder, LATENT_VECTOR).collect()
            asked = as_batch(encoded)
        check_size(len(asked), count, model)
        queries = Comparer(model, all_cores()).points(asked)
        found = nearest_rows(latent, model, queries, count)
        result = as_result(found, queries, carried_names(model.preparation.choice)["id"])
        write_file(result, job.work.new / "part-00000.parquet")
        paths.write(job.work.new / "_SUCCESS", b"")
    unplaced = len(asked) - len(queries.ids)
    return {"rows": len(result), "queries": len(asked), "unplaced_queries": unplaced}
