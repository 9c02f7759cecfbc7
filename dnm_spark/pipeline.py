"""Whole jobs, as the command line runs them: cheap checks, then Spark, then publishing.

In a notebook they use the active Spark session and leave it as it is. A table may be a path, a
URI, a catalog table's name, or a DataFrame of Spark's or pandas'.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dnm_spark import paths, tracking
from dnm_spark.checkpoints import Checkpoints
from dnm_spark.comparison.design import Design
from dnm_spark.errors import DnmError
from dnm_spark.export import export
from dnm_spark.job import Options, started
from dnm_spark.model import Model
from dnm_spark.outputs import COMPARISON, MAP_PARTS, REPORT_PARTS, RUN, TABLE
from dnm_spark.progress import following
from dnm_spark.report.page import write_report
from dnm_spark.run import Run
from dnm_spark.runfolder import staged
from dnm_spark.settings import AutoencoderSettings, MapSettings, Settings, TableSettings, listed
from dnm_spark.spark.barrier import check_horovod, check_slots
from dnm_spark.spark.cards import check_cards
from dnm_spark.spark.inputs import Input
from dnm_spark.spark.session import session
from dnm_spark.stages import Stages
from dnm_spark.uses import assign, lookup, statistics

__all__ = [
    "Design",
    "Options",
    "assign",
    "compare",
    "convert",
    "export",
    "fit",
    "lookup",
    "report",
    "run_stage",
    "session",
    "statistics",
]

STAGES = ("prepare", "autoencoder", "encode", "map", "results")
_WITHOUT_TABLE = ("map", "results")  # these read latent/


def fit(
    table: Input,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
    start_from: str | Path | None = None,
) -> dict[str, Any]:
    """Run every stage on `table`, write the run folder `out`, and return its metrics.

    With `start_from`, that run's scaling and autoencoder are kept, and its map is trained further
    or grown. A run that was stopped goes on from its last finished epoch.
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
    """Run one of `STAGES` on the run folder `out`. It replaces the results of later stages too."""
    if table is None and stage not in _WITHOUT_TABLE:
        raise DnmError(f"The {stage} stage needs the input table.")
    source = None if stage in _WITHOUT_TABLE else table
    if stage == "prepare":
        return _run([stage], source, out, Settings().changed(settings or {}), options).metrics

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
    kept = Model(chosen, model.preparation, records, network, codebook)
    names = ["map", "results"] if stage == "map" else [stage]
    return _run(names, source, out, chosen, options, kept).metrics


def convert(
    table: Input,
    out: str | Path,
    reading: Mapping[str, Any] | None = None,
    text: str | Sequence[str] = (),
    options: Options = Options(),
) -> int:
    """Write every column of `table` as a folder of Parquet, and return the number of rows.

    `text` names columns of a text file that are to stay text, whatever they look like.
    """
    checked = Settings().changed(reading or {}).reading
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("convert"):
        return job.source(table, checked).copy(job.work.new, text=tuple(listed(text)))


def compare(
    table: Input,
    out: str | Path,
    settings: Mapping[str, Any],
    design: Design = Design(),
    options: Options = Options(),
) -> pd.DataFrame:
    """Train and score each `autoencoder` on each `map` of `settings`; return a row per trial."""
    from dnm_spark.report.comparison import write_comparison
    from dnm_spark.spark.compare import draw_sample, run_trials  # loads scikit-learn

    trials = design.trials(settings)
    first = trials[0][0]
    with started([table], out, COMPARISON.parts, options) as job:
        with job.reporter.stage("prepare") as advance:
            sample, n_rows = draw_sample(job.table(table, first.reading), first, design.split)
            advance(1, 1, f"{len(sample.classes):,} of {n_rows:,} rows")
        design.divide(sample, first.seed)  # refuses too few rows
        with job.reporter.stage("trials") as advance:
            done, progress = itertools.count(1), job.scratch()

            def hear(_: str) -> None:
                advance(count := next(done), len(trials), f"{count} of {len(trials)}")

            with following(progress, hear):
                outcomes = run_trials(job.spark, sample, design, trials, progress)
        return write_comparison(outcomes, sample.names, job.work.new)


def report(run: str | Path) -> Path:
    """Draw a run's figures and page again, and return the page's path."""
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
    settings.plan(earlier.codebook if earlier else None)  # refuses an impossible map
    workers = settings.workers if "autoencoder" in names and settings.autoencoder != "none" else 1
    check_horovod(workers)
    if options.mlflow:
        tracking.check()
    parts = MAP_PARTS if names[0] in _WITHOUT_TABLE else RUN.parts
    folder, tables = paths.located(out), [] if table is None else [table]
    with started(tables, folder, parts, options, workers, resumable=True) as job:
        check_slots(job.spark, workers)
        check_cards(job.spark, options.device)
        source, new = None if table is None else job.source(table, settings.reading), job.work.new
        stamp = source.stamp if source else ""
        identity = names, settings, stamp, earlier and (earlier.records, earlier.preparation)
        checkpoints = Checkpoints(job.work.checkpoints, new, None if stamp is None else identity)
        model = Stages(job, source, folder, checkpoints, settings, earlier).run(names)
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
        if was != now:
            raise DnmError(
                f"The run was made with {name} = {was!r}, so it cannot go on with {now!r}."
            )
    return settings
