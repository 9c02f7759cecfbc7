"""Whole jobs, as the command line runs them: cheap checks, then Spark, then publishing.

In a notebook they use the active Spark session and leave it as it is.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dnm_spark.comparison.design import Design
from dnm_spark.errors import DnmError
from dnm_spark.horovod_build import INSTALL_COMMAND, horovod_installed
from dnm_spark.model import Model
from dnm_spark.progress import Reporter, following
from dnm_spark.report.page import write_report
from dnm_spark.runfolder import staged
from dnm_spark.settings import AutoencoderSettings, Settings, TableSettings
from dnm_spark.spark.assign import assign as assign_frame
from dnm_spark.spark.barrier import check_slots
from dnm_spark.spark.encode import with_carried_names
from dnm_spark.spark.session import own_session, spark_work
from dnm_spark.stages import Stages, map_plan
from dnm_spark.tables.files import check_exists, for_reading, for_writing, is_uri, open_table

STAGES = ("prepare", "autoencoder", "encode", "map")

_REPORT_PARTS = ("report.html", "figures")
_MAP_PARTS = ("model", "assignments", "neurons.parquet", "metrics.json", *_REPORT_PARTS)
_PARQUET_PARTS = ("part-*", ".part-*", "_SUCCESS", "._SUCCESS.crc", "*.parquet")


@dataclass(frozen=True)
class Options:
    """How a job runs; nothing here changes its result."""

    overwrite: bool = False
    master: str | None = None
    remote: str | None = None
    quiet: bool = False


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
    start = _finished(start_from) if start_from else None
    chosen = _changed(start, settings or {}, "map") if start else Settings().changed(settings or {})
    stages = [stage for stage in STAGES if not (start and stage == "autoencoder")]
    return _metrics(_run(stages, str(table), _folder(out), chosen, options, start))


def run_stage(
    stage: str,
    table: str | Path | None,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    options: Options = Options(),
) -> dict[str, Any]:
    """Run one of `STAGES` on the run folder `out`. It replaces the results of later stages too."""
    out = _folder(out)
    if table is None and stage != "map":
        raise DnmError(f"The {stage} stage needs the input table.")
    source = None if stage == "map" else str(table)
    if stage == "prepare":
        return _metrics(_run([stage], source, out, Settings().changed(settings or {}), options))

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
    kept = Model(chosen, model.preparation, records, network)
    return _metrics(_run([stage], source, out, chosen, options, kept))


def assign(
    run: str | Path, table: str | Path, out: str | Path, options: Options = Options()
) -> dict[str, int]:
    """Place the rows of `table` on a run's map, write them to `out`, and return their counts."""
    model, out, reporter = _finished(run), _folder(out), Reporter(options.quiet)
    _check_table(str(table), out)
    with (
        staged(out, _PARQUET_PARTS, options.overwrite) as scratch,
        own_session(options.master, options.remote) as spark,
        spark_work(),
        reporter.stage("assign"),
    ):
        selection = model.preparation.select(open_table(spark, str(table)), training=False)
        numbers = selection.numbers
        placed = assign_frame(selection.rows, lambda batch: model.latent(numbers(batch)), model)
        with_carried_names(placed, selection.choice).write.parquet(for_writing(scratch), "append")
        written = spark.read.parquet(for_reading(scratch))
        rows, placed_rows = written.selectExpr("count(*)", "count(neuron)").collect()[0]
        if rows == 0:
            raise DnmError("The table has no rows.")
    if model.preparation.choice.id and not selection.choice.id:
        reporter.say(
            f"The table has no '{model.preparation.choice.id}', so rows are numbered by row_id."
        )
    return {"rows": rows, "unplaced_rows": rows - placed_rows}


def compare(
    table: str | Path,
    out: str | Path,
    settings: Mapping[str, Any],
    design: Design = Design(),  # noqa: B008, it is frozen
    options: Options = Options(),
) -> pd.DataFrame:
    """Train and score each `autoencoder` on each `map` of `settings`; return a row per trial."""
    from dnm_spark.report.comparison import write_comparison
    from dnm_spark.spark.compare import draw_sample, run_trials  # loads scikit-learn

    trials, out, reporter = design.trials(settings), _folder(out), Reporter(options.quiet)
    _check_table(str(table), out)
    with (
        staged(out, ("trials.csv", "figures"), options.overwrite) as scratch,
        own_session(options.master, options.remote) as spark,
        spark_work(),
    ):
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
    model, run = _finished(run), _folder(run)
    with staged(run, _REPORT_PARTS, overwrite=True) as scratch:
        write_report(model.lattice, _metrics(model), run / "neurons.parquet", scratch)
    return run / "report.html"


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
        _check_table(table, out)
    parts = _MAP_PARTS if names[0] == "map" else ("latent", *_MAP_PARTS)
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
        model = stages.model
        model.save(scratch / "model")
        if "map" in names:
            (scratch / "metrics.json").write_text(json.dumps(_metrics(model), indent=1))
            write_report(model.lattice, _metrics(model), scratch / "neurons.parquet", scratch)
    return model


def _metrics(model: Model) -> dict[str, Any]:
    metrics: dict[str, Any] = {"workers": 0}
    seconds: dict[str, float] = {}
    for record in model.records.values():
        metrics, seconds = metrics | record, seconds | record["seconds"]
    return metrics | {"seconds": seconds}


def _changed(model: Model, values: Mapping[str, Any], stage: str) -> Settings:
    """The model's settings with `values` over them, unless they contradict its finished stages."""
    settings = model.settings.changed(values)
    fixed = [*TableSettings.model_fields]
    fixed += [] if stage == "autoencoder" else AutoencoderSettings.model_fields
    for name in fixed:
        was, now = getattr(model.settings, name), getattr(settings, name)
        if was != now:
            raise DnmError(
                f"The run was made with {name} = {was!r}, so it cannot go on with {now!r}."
            )
    return settings


def _finished(run: str | Path) -> Model:
    model = Model.load(_folder(run) / "model")
    if model.codebook is None:
        raise DnmError(f"{run} has no map yet; run its map stage first.")
    return model


def _folder(path: str | Path) -> Path:
    if is_uri(str(path)):
        raise DnmError("A run or output folder must be a local or mounted path, not a URI.")
    return Path(path)


def _check_table(table: str, out: Path) -> None:
    check_exists(table)
    if not is_uri(table) and out.resolve().is_relative_to(Path(table).resolve()):
        raise DnmError(f"{out} is inside the input {table}, where it would be read as data.")
