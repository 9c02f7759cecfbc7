"""Training a run folder: all of it, one stage, or only its report."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dnm_spark.errors import DnmError
from dnm_spark.model import tracking
from dnm_spark.model.run import Run
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.job import Options, started
from dnm_spark.pipeline.resumable import RunFolderStages
from dnm_spark.pipeline.training import STAGES, slots_needed
from dnm_spark.report.page import write_report
from dnm_spark.settings import AutoencoderSettings, MapSettings, Settings, TableSettings
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.stages.autoencoder import load_ahead
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import MAP_PARTS, REPORT_PARTS, RUN
from dnm_spark.storage.runfolder import staged
from dnm_spark.tables.learning import decided

_WITHOUT_TABLE = ("map", "results")  # these read latent/


def fit(
    table: Input,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
    start_from: str | Path | None = None,
) -> dict[str, Any]:
    """Train a map of a table, and write it as a run folder.

    A run that was stopped goes on from its last finished epoch.

    Parameters
    ----------
    table : str, Path or DataFrame
        A file, a folder, a pattern, a URI, a catalog table's name, or a table in memory or Spark.
    out : str or Path
        The run folder to write.
    settings : dict, optional
        The flags of `dnm fit`, such as `{"map": "30x20", "max_epochs": 20}`.
    options : Options
    start_from : str or Path, optional
        An earlier run. Its scaling and autoencoder are kept, and its map is trained further or
        grown.

    Returns
    -------
    dict
        The contents of the run's `metrics.json`.
    """
    start = Run(start_from).model if start_from else None
    chosen = _changed(start, settings or {}, "map") if start else Settings().changed(settings or {})
    stages = [stage for stage in STAGES if not (start and stage == "autoencoder")]
    return _run(stages, table, out, chosen, options, start).metrics


def run_stage(
    stage: str,
    table: Input | None,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
) -> dict[str, Any]:
    """Run one stage of `fit` on a run folder. It replaces the results of later stages too.

    Parameters
    ----------
    stage : {"prepare", "autoencoder", "encode", "map", "results"}
        "map" goes on to the results.
    table : str, Path, DataFrame or None
        As for `fit`. The last two stages need it only for profiles, markers and planes.
    out : str or Path
        The run folder, which holds the earlier stages.
    settings : dict, optional
        Changes to the run's settings. Those of finished stages cannot be changed.
    options : Options

    Returns
    -------
    dict
        The metrics of the stages so far.
    """
    if table is None and stage not in _WITHOUT_TABLE:
        raise DnmError(f"The {stage} stage needs the input table.")
    if stage == "prepare":
        return _run([stage], table, out, Settings().changed(settings or {}), options).metrics

    model, earlier = Model.load(paths.located(out) / "model"), STAGES[: STAGES.index(stage)]
    chosen = _changed(model, settings or {}, stage)
    for needed in earlier:
        if needed not in model.records and (
            needed != "autoencoder" or chosen.autoencoder != "none"
        ):
            raise DnmError(f"Run the {needed} stage on {out} before the {stage} stage.")
    records = {name: record for name, record in model.records.items() if name in earlier}
    network = model.network if "autoencoder" in earlier else None
    options = replace(options, overwrite=options.overwrite or records == model.records)
    codebook = model.codebook if "map" in earlier else None
    correction = model.correction if "encode" in earlier else None
    finished = Model(chosen, model.preparation, records, network, codebook, correction=correction)
    names = ["map", "results"] if stage == "map" else [stage]
    return _run(names, table, out, chosen, options, finished).metrics


def report(run: str | Path) -> Path:
    """Draw a run's figures and page again.

    Parameters
    ----------
    run : str or Path
        A finished run folder.

    Returns
    -------
    Path
        Its `report.html`.
    """
    found = Run(run)
    with staged(found.folder, REPORT_PARTS, overwrite=True) as work:
        write_report(found, work.new)
    return found.folder / "report.html"


def _run(
    names: list[str],
    table: Input | None,
    out: str | Path,
    settings: Settings,
    options: Options,
    earlier: Model | None = None,
) -> Model:
    slots = slots_needed(names, settings, earlier)
    if options.mlflow:
        tracking.check()
    parts = MAP_PARTS if names[0] in _WITHOUT_TABLE else RUN.parts
    folder, tables = paths.located(out), [] if table is None else [table]
    filters = bool(tables and settings.where)
    with started(tables, folder, parts, options, slots, resumable=True, needs_spark=filters) as job:
        if "autoencoder" in names and settings.needs_ranks:
            load_ahead(job.spark)
        source, new = None if table is None else job.source(table, settings.reading), job.work.new
        stages = RunFolderStages(job, source, folder, settings, earlier)
        stages.check(job.spark, slots)
        model = stages.run(names)
        model.save(new / "model")
        if "results" in names:
            paths.write(new / "metrics.json", json.dumps(model.metrics, indent=1))
            with job.reporter.stage("report"):
                write_report(Run(new), new)
    if options.mlflow:
        tracking.log(model, folder)
    return model


def _changed(model: Model, values: Mapping[str, Any], stage: str) -> Settings:
    """The model's settings with `values` over them, unless they contradict its finished stages."""
    settings = model.settings.changed(values)
    fixed = [name for name in TableSettings.model_fields if name not in settings.reading]
    fixed += [] if stage == "autoencoder" else AutoencoderSettings.model_fields
    fixed += MapSettings.model_fields if stage == "results" else []
    for name in fixed:
        was, now = getattr(model.settings, name), getattr(settings, name)
        if was != now and (name, now) != ("autoencoder", "auto"):
            raise DnmError(
                f"The run was made with {name} = {was!r}, so it cannot go on with {now!r}."
            )
    if stage == "autoencoder":
        return decided(settings, model.preparation)
    return settings.changed({"autoencoder": model.settings.autoencoder})
