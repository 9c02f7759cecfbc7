"""From a path to a `Table`: which files it means, and which reader they need."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.tables.frame import FrameTable
from dnm_spark.tables.parquet import ParquetTable
from dnm_spark.tables.table import Table
from dnm_spark.tables.text import TextTable

_PARQUET = re.compile(r"\.(parquet|parq|pq)$|^[^.]*\d[^.]*$", re.IGNORECASE)  # Hive has no suffix
_TEXT = re.compile(r"\.(csv|tsv|tab|psv)(\.gz|\.bz2)?$", re.IGNORECASE)
_PLAIN_TEXT = re.compile(r"\.(txt|dat)(\.gz|\.bz2)?$", re.IGNORECASE)


def is_uri(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+:/", path) is not None


def check_exists(path: str) -> None:
    """Needs no Spark, so a mistyped local path costs no wait."""
    if not is_uri(path) and not Path(path).exists():
        raise DnmError(f"{path} does not exist.")
    if Path(path, "_delta_log").exists():
        raise DnmError(
            f"{path} is a Delta table, whose files include deleted rows; export Parquet."
        )


def for_writing(path: str | Path) -> str:
    """A local path in a form that Spark cannot take for one on the cluster's default storage."""
    return str(path) if is_uri(str(path)) else f"file:{Path(path).resolve()}"


def for_reading(path: str | Path) -> str:
    return str(path) if is_uri(str(path)) else _literal(for_writing(path))


def open_table(spark: SparkSession, path: str) -> Table:
    check_exists(path)
    listing = spark.read.load(
        for_reading(path), "binaryFile", recursiveFileLookup=True
    ).inputFiles()
    uris = {PurePosixPath(uri): _literal(uri) for uri in sorted(map(unquote, listing))}
    files = list(uris)
    parquet, text, plain = (
        [file for file in files if kind.search(file.name)]
        for kind in (_PARQUET, _TEXT, _PLAIN_TEXT)
    )
    if parquet and text:
        raise DnmError(f"{path} mixes Parquet ({parquet[0].name}) and text ({text[0].name}).")
    if parquet and not is_uri(path):
        paths = [Path(str(file).removeprefix("file:")) for file in parquet]
        return ParquetTable(spark, paths, Path(path).resolve())
    if parquet:
        reader = spark.read.option("mergeSchema", len(parquet) > 1)
        top = PurePosixPath(unquote(urlsplit(for_writing(path)).path)).name
        if all("=" in file.parent.name != top for file in parquet):
            reader = reader.option("basePath", for_writing(path))  # folders name column values
        return FrameTable(reader.parquet(*(uris[file] for file in parquet)))
    if text or plain:
        return TextTable(spark, [uris[file] for file in text or plain], path)
    if not files:
        raise DnmError(f"{path} has no rows (names that start with . or _ are not read).")
    raise DnmError(
        f"Cannot read {files[0].name}: only .parquet, .csv, .tsv and .txt files are known."
    )


def _literal(path: str) -> str:
    """Hadoop reads every path as a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
