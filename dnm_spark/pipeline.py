"""Whole jobs, as the command line runs them: cheap checks, then Spark, then publishing.

In a notebook they use the active Spark session and leave it as it is.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dnm_spark.comparison.design import Design
from dnm_spark.errors import DnmError
from dnm_spark.horovod_build import INSTALL_COMMAND, horovod_installed
from dnm_spark.job import Options, check_table, job_folder, writing
from dnm_spark.model import Model
from dnm_spark.progress import Reporter, following
from dnm_spark.report.comparison import write_comparison
from dnm_spark.report.page import write_report
from dnm_spark.run import Run
from dnm_spark.runfolder import staged
from dnm_spark.settings import AutoencoderSettings, MapSettings, Settings, TableSettings
from dnm_spark.spark.barrier import check_slots
from dnm_spark.spark.compare import draw_sample, run_trials
from dnm_spark.spark.session import own_session, spark_work
from dnm_spark.stages import Stages, map_plan
from dnm_spark.tables.files import open_table
from dnm_spark.uses import assign, lookup, statistics

__all__ = [
    "Design",
    "Options",
    "assign",
    "compare",
    "fit",
    "lookup",
    "report",
    "run_stage",
    "statistics",
]

STAGES = ("prepare", "autoencoder", "encode", "map", "results")
_WITHOUT_TABLE = ("map", "results")  # these read latent/

_REPORT_PARTS = ("report.html", "figures")
_MAP_PARTS = ("model", "assignments", "neurons.parquet", "metrics.json", *_REPORT_PARTS)


def fit(
    table: str | Path,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
    start_from: str | Path | None = None,
) -> dict[str, Any]:
    """Run every stage on `table`, write the run folder `out`, and return its metrics.

    With `start_from`, that run's scaling and autoencoder are kept, and its map is trained further
    or grown.
    """
    start = Run(start_from).model if start_from else None
    chosen = _changed(start, settings or {}, "map") if start else Settings().changed(settings or {})
    stages = [stage for stage in STAGES if not (start and stage == "autoencoder")]
    return _run(stages, str(table), job_folder(out), chosen, options, start).metrics


def run_stage(
    stage: str,
    table: str | Path | None,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
) -> dict[str, Any]:
    """Run one of `STAGES` on the run folder `out`. It replaces the results of later stages too."""
    out = job_folder(out)
    if table is None and stage not in _WITHOUT_TABLE:
        raise DnmError(f"The {stage} stage needs the input table.")
    source = None if stage in _WITHOUT_TABLE else str(table)
    if stage == "prepare":
        return _run([stage], source, out, Settings().changed(settings or {}), options).metrics

    model, earlier = Model.load(out / "model"), STAGES[: STAGES.index(stage)]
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


def compare(
    table: str | Path,
    out: str | Path,
    settings: Mapping[str, Any],
    design: Design = Design(),
    options: Options = Options(),
) -> pd.DataFrame:
    """Train and score each `autoencoder` on each `map` of `settings`; return a row per trial."""
    trials, reporter = design.trials(settings), Reporter(options.quiet)
    with writing([table], out, ("trials.csv", "figures"), options) as (spark, scratch):
        with reporter.stage("prepare") as advance:
            sample, n_rows = draw_sample(open_table(spark, str(table)), trials[0][0], design.split)
            advance(1, 1, f"{len(sample.classes):,} of {n_rows:,} rows")
        design.divide(sample, trials[0][0].seed)  # refuses too few rows
        with reporter.stage("trials") as advance:
            done = itertools.count(1)

            def hear(_: str) -> None:
                advance(count := next(done), len(trials), f"{count} of {len(trials)}")

            with following(scratch / "done", hear):
                outcomes = run_trials(spark, sample, design, trials, scratch / "done")
        return write_comparison(outcomes, sample.names, scratch)


def report(run: str | Path) -> Path:
    """Draw a run's figures and page again, and return the page's path."""
    found = Run(run)
    with staged(found.folder, _REPORT_PARTS, overwrite=True) as scratch:
        write_report(found, scratch)
    return found.folder / "report.html"


def _run(
    names: Sequence[str],
    table: str | None,
    out: Path,
    settings: Settings,
    options: Options,
    earlier: Model | None = None,
) -> Model:
    start = earlier.codebook if earlier else None
    map_plan(settings, start)
    workers = settings.workers if "autoencoder" in names and settings.autoencoder != "none" else 1
    if workers > 1 and not horovod_installed():
        raise DnmError(f"--workers {workers} needs Horovod; add it with `{INSTALL_COMMAND}`.")
    if table:
        check_table(table, out)
    parts = _MAP_PARTS if names[0] in _WITHOUT_TABLE else ("latent", *_MAP_PARTS)
    reporter = Reporter(options.quiet)
    with staged(out, parts, options.overwrite) as scratch:
        with own_session(options.master, options.remote, workers) as spark, spark_work():
            check_slots(spark, workers)
            stages = Stages(spark, table, scratch, out, reporter)
            if "prepare" in names:
                stages.prepare(settings, earlier)
            elif earlier:
                stages.model = earlier
            if "autoencoder" in names:
                stages.autoencoder()
            if "encode" in names:
                stages.encode()
            if "map" in names:
                stages.map(start)
            if "results" in names:
                stages.results()
        model = stages.model
        model.save(scratch / "model")
        if "results" in names:
            (scratch / "metrics.json").write_text(json.dumps(model.metrics, indent=1))
            with reporter.stage("report"):
                write_report(Run(scratch), scratch)
    return model


def _changed(model: Model, values: Mapping[str, Any], stage: str) -> Settings:
    """The model's settings with `values` over them, unless they contradict its finished stages."""
    settings = model.settings.changed(values)
    fixed = [*TableSettings.model_fields]
    fixed += [] if stage == "autoencoder" else AutoencoderSettings.model_fields
    fixed += MapSettings.model_fields if stage == "results" else []
    for name in fixed:
        was, now = getattr(model.settings, name), getattr(settings, name)
        if was != now:
            raise DnmError(
                f"The run was made with {name} = {was!r}, so it cannot go on with {now!r}."
            )
    return settings
