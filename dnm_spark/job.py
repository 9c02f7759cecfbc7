"""What every job is told and checks before it starts Spark."""

from dataclasses import dataclass
from pathlib import Path

from dnm_spark.errors import DnmError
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
