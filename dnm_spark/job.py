"""What every job is told, what it checks before Spark, and how it starts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.runfolder import staged
from dnm_spark.spark.session import own_session, spark_work
from dnm_spark.tables.files import check_exists, is_uri


@dataclass(frozen=True)
class Options:
    """How a job runs; nothing here changes its result."""

    overwrite: bool = False
    master: str | None = None
    remote: str | None = None
    quiet: bool = False


def job_folder(path: str | Path) -> Path:
    if is_uri(str(path)):
        raise DnmError("A run or output folder must be a local or mounted path, not a URI.")
    return Path(path)


def check_table(table: str, out: Path) -> None:
    check_exists(table)
    if not is_uri(table) and out.resolve().is_relative_to(Path(table).resolve()):
        raise DnmError(f"{out} is inside the input {table}, where it would be read as data.")


@contextmanager
def writing(
    tables: Sequence[str | Path], out: str | Path, parts: tuple[str, ...], options: Options
) -> Iterator[tuple[SparkSession, Path]]:
    """A session, and a scratch folder whose contents replace the `parts` of `out` on success."""
    folder = job_folder(out)
    for table in tables:
        check_table(str(table), folder)
    with (
        staged(folder, parts, options.overwrite) as scratch,
        own_session(options.master, options.remote) as spark,
        spark_work(),
    ):
        yield spark, scratch
