"""What every job has in common: its options, the checks before Spark, and how it starts."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.model.trained import Model
from dnm_spark.progress.display import Reporter
from dnm_spark.settings import Settings
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.devices import Device
from dnm_spark.spark.io.inputs import Input, check_exists, find_source
from dnm_spark.spark.io.sources import InputSource
from dnm_spark.spark.io.table import Selection, SparkTable
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.spark.runtime.driver import LazySession
from dnm_spark.spark.runtime.scan import for_each
from dnm_spark.spark.runtime.session import is_embedded, own_session
from dnm_spark.spark.runtime.tasks import is_one_machine, usual_tasks
from dnm_spark.spark.stages.batches import adapted
from dnm_spark.spark.stages.filtering import FilteredTable
from dnm_spark.storage import paths
from dnm_spark.storage.runfolder import Work, staged
from dnm_spark.tables.columns import some_of

#: Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.
Reading = Mapping[str, Any] | None


@dataclass(frozen=True)
class Options:
    """How a job runs. Nothing here changes its result.

    Parameters
    ----------
    overwrite : bool
        Replace earlier results, once the new ones are whole.
    master : str, optional
        The Spark master. By default the active session's, or a local Spark on all cores, which a
        small table does without.
    remote : str, optional
        The URL of a Spark Connect server.
    quiet : bool
        Show no progress.
    mlflow : bool
        Log a fit's settings, measures, learning curve and model to MLflow.
    device : {"auto", "cpu", "cuda"}
        Where the map's search runs in training.
    """

    overwrite: bool = False
    master: str | None = None
    remote: str | None = None
    quiet: bool = False
    mlflow: bool = False
    device: Device = "auto"


class Job:
    """A running job's session, folders and progress.

    What it writes to `work.new` replaces the earlier results, if it succeeds.
    """

    def __init__(self, spark: SparkSession, work: Work, options: Options) -> None:
        self.spark, self.work, self.options = spark, work, options
        self.reporter = Reporter(options.quiet)
        self._folders = (work.scratch / str(number) for number in itertools.count())

    def scratch(self) -> Path:
        """A folder that nothing else uses."""
        return next(self._folders)

    def source(self, table: Input, reading: Reading, like: Model | None = None) -> InputSource:
        """Find an input. In the format that `like` was trained on, it is read as that table was."""
        given = dict(reading or {})
        source = find_source(self.spark, table, given, self.scratch())
        same = like.reading(source.format) if like else {}
        if same.keys() - given.keys():
            return find_source(self.spark, table, same | given, self.scratch())
        return source

    def filtered(self, table: SparkTable, settings: Settings) -> SparkTable:
        """The table under the settings' `where`, if they have one."""
        return FilteredTable(table, settings, self.scratch()) if settings.where else table

    def adapted(self, model: Model, selection: Selection) -> Model:
        """The model with a correction for any batches of the selection that are new to it."""
        other = adapted(model, selection.values, selection.extractor)
        if model.correction and other.correction and other is not model:
            new = some_of(other.correction.names[len(model.correction.names) :])
            self.reporter.info(f"Adapted to batches that training did not see: {new}.")
        return other

    def table(self, table: Input, reading: Reading, like: Model | None = None) -> SparkTable:
        """Find an input as `source` does, and open it as a table."""
        return self.source(table, reading, like).table(self.scratch())


@contextmanager
def started(
    tables: Sequence[Input],
    out: str | Path,
    parts: tuple[str, ...],
    options: Options,
    slots: int = 1,
    resumable: bool = False,
    needs_spark: bool = False,
) -> Iterator[Job]:
    """Check the input `tables`, claim the folder `out`, and yield the `Job`.

    If the block succeeds, its results are published. `parts` are patterns for the names in `out`
    that they replace. `needs_spark` keeps even a small table's tasks out of the driver.
    """
    folder = paths.located(out)
    for table in tables:
        _check_table(table, folder)
    with staged(folder, parts, options.overwrite, resumable) as work, ExitStack() as stack:
        spark = _session(options, slots, needs_spark, stack)
        stack.enter_context(spark_work())
        if not is_one_machine(spark):
            _check_shared(spark, work.scratch / "shared", folder)
        yield Job(spark, work, options)


def _session(options: Options, slots: int, needs_spark: bool, stack: ExitStack) -> SparkSession:
    """The session that was asked for. If none was, one that starts when it is first needed."""
    sessions = stack.enter_context(ExitStack())

    def start() -> SparkSession:
        with Reporter(options.quiet).waiting("Starting Spark"):
            return sessions.enter_context(own_session(options.master, options.remote, slots))

    if not is_embedded(options.master, options.remote):
        return start()
    lazy = LazySession(start, max(all_cores(), slots), sessions)
    lazy.in_driver = slots == 1 and not needs_spark
    return cast(SparkSession, lazy)


def _check_table(table: Input, out: Path) -> None:
    check_exists(table)
    if isinstance(table, str | Path):
        place = str(table) if paths.is_remote(table) else str(paths.located(table).resolve())
        if f"{paths.absolute(out)}/".startswith(place.rstrip("/") + "/"):
            raise DnmError(f"{out} is inside the input {table}, where it would be read as data.")


def _check_shared(spark: SparkSession, token: Path, folder: Path) -> None:
    paths.write(token, b"")
    if not all(for_each(spark, range(usual_tasks(spark)), lambda _: token.exists())):
        raise DnmError(
            f"The executors do not see {folder}. Write to object storage or a shared mount, or use "
            "dnm_spark.ml, which needs neither."
        )
