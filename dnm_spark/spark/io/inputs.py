"""Choosing the `InputSource` that reads what a user gave as INPUT."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.formats.choosing import choose, matching
from dnm_spark.formats.files import Files
from dnm_spark.formats.lakehouse import TABLE_MARKS, check_plain, table_source
from dnm_spark.formats.listing import exists, is_hidden
from dnm_spark.formats.registry import BY_NAME, CSV, FORMATS, ORC, PARQUET
from dnm_spark.formats.sheet import Sheet
from dnm_spark.settings import ReadSettings
from dnm_spark.spark.io.frames import FrameSource, LineSource, literal
from dnm_spark.spark.io.sources import FileSource, InputSource, MemorySource, ParquetSource
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, pack
from dnm_spark.spark.runtime.failures import SPARK_ERRORS
from dnm_spark.storage import paths
from dnm_spark.tables.arrays import from_pandas

Input: TypeAlias = str | Path | DataFrame | pd.DataFrame | pa.Table


def check_exists(table: Input) -> None:
    """Refuse a local path that does not exist. It needs no Spark, so a typo costs no wait."""
    if isinstance(table, str | Path):
        paths.check_no_secret(table)
        if not (paths.is_remote(table) or exists(paths.located(table)) or _may_be_name(table)):
            raise DnmError(f"{table} does not exist.")


def find_source(
    spark: SparkSession, table: Input, reading: Mapping[str, Any], scratch: Path
) -> InputSource:
    """Choose how `table` is read, from what it is, its address and its format.

    No rows are read yet. Only files that need Spark to reach them and Python to parse them are
    fetched, into `scratch`.
    """
    settings = ReadSettings(**reading)
    if isinstance(table, pd.DataFrame | pa.Table):
        source: InputSource = MemorySource(spark, from_pandas(table))
    elif not isinstance(table, str | Path):
        source = FrameSource(table, "frame")
    elif paths.is_remote(table) and _needs_spark(str(table), settings):
        with _naming_a_missing_connector(str(table)):
            source = _through_spark(spark, str(table).rstrip("/"), settings, scratch)
    elif _exists(path := paths.located(table)):
        source = _through_python(spark, path, settings)
    elif paths.is_remote(table):
        raise DnmError(f"{table} does not exist.")
    else:
        source = _in_catalog(spark, str(table))
    if settings.transpose and not isinstance(source, FileSource):
        raise DnmError(f"--transpose works on files that dnm reads itself, not on {source.format}.")
    if settings.annotations:
        source.annotate(Sheet.read(settings.annotations))
    return source


def _needs_spark(uri: str, settings: ReadSettings) -> bool:
    """Whether a URI is opened by Spark's connectors, rather than by Python's quicker drivers."""
    paths.check_no_secret(uri)
    scheme = urlsplit(uri).scheme
    if scheme == "dbfs":  # by whether Databricks has mounted it
        return not Path(*paths.located(uri).parts[:2]).is_dir()
    is_spark_source = settings.format and settings.format not in BY_NAME
    if is_spark_source or scheme == "hdfs" or "*" in uri or paths.missing_driver(uri):
        return True
    # On Databricks the credentials are Spark's, so it takes every format that it can.
    by_name = (form for form in FORMATS if matching(form.pattern, [uri.rstrip("/")]))
    form = BY_NAME[settings.format] if settings.format else next(by_name, PARQUET)
    needs_python = settings.transpose or form not in (PARQUET, ORC, CSV) or ".zarr" in uri
    return "DATABRICKS_RUNTIME_VERSION" in os.environ and not needs_python


@contextmanager
def _naming_a_missing_connector(uri: str) -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        if re.search(r"No FileSystem for scheme|Class \S+ not found", str(error)):
            cause = paths.missing_driver(uri) or f"Only Spark can open {uri} here."
            raise DnmError(f"{cause} Spark has no connector for it.") from None
        raise


def _exists(path: Path) -> bool:
    try:
        return exists(path)
    except Exception as error:  # each driver has its own for missing credentials
        raise DnmError(f"Cannot open {path}: {str(error).rstrip('.')}.") from None


def _may_be_name(table: str | Path) -> bool:
    name = str(table)
    is_file = any(re.search(form.pattern.split("|^")[0], name, re.I) for form in FORMATS)
    return not is_file and re.fullmatch(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}", name) is not None


def _in_catalog(spark: SparkSession, name: str) -> InputSource:
    try:
        frame = spark.table(name)
        _ = frame.schema  # Spark Connect looks only now
    except AnalysisException:
        raise DnmError(f"{name} does not exist, as a file or as a table of the catalog.") from None
    files = sorted(frame.inputFiles())
    return FrameSource(frame, "table", repr([frame.semanticHash(), files]) if files else None)


def _through_python(spark: SparkSession, path: Path, settings: ReadSettings) -> InputSource:
    name = settings.format or (table_source(path) if path.is_dir() else None)
    if name and name not in BY_NAME:
        return _of_spark_source(spark, literal(_for_spark(path)), name)
    files = Files.at(path, settings)
    if files.form is ORC:
        top = _for_spark(files.top)
        uris = [f"{top}/{name}" for name in files.sizes]
        return _columnar(spark, ORC.name, top, uris, files.fingerprint)
    in_place = files.form is PARQUET and not files.transposes
    return (ParquetSource if in_place else FileSource)(spark, files)


def _for_spark(path: Path) -> str:
    """Spell a path for Spark, with `file:` before a local one.

    Without a scheme Spark looks on the cluster's default storage, which only volumes need.
    """
    name = str(paths.absolute(path))
    return name if paths.is_remote(path) or name.startswith("/Volumes/") else f"file:{name}"


def _through_spark(
    spark: SparkSession, uri: str, settings: ReadSettings, scratch: Path
) -> InputSource:
    name = settings.format or _marked_source(spark, uri)
    if name and name not in BY_NAME:
        return _of_spark_source(spark, uri, name)
    every = spark.read.load(uri, "binaryFile", recursiveFileLookup=True)
    listing = sorted(map(tuple, every.select("path", "length", "modificationTime").collect()))

    def start(file: str) -> bytes:
        return "\n".join(row[0] for row in spark.read.text(literal(file)).head(100)).encode()

    if any(".zarr/" in file for file, *_ in listing):  # Spark does not list its hidden files
        raise DnmError(f"Only Python can read the Zarr store {uri}; install its fsspec driver.")
    chosen = choose([file for file, *_ in listing], name, uri, start)
    form, files = chosen.form, chosen.names
    if form in (PARQUET, ORC):
        check_plain(uri, _marks_around(spark, uri, files))
        chosen.warn(uri)
        return _columnar(spark, form.name, uri, files, repr(listing))
    if form is CSV and not settings.transpose:
        chosen.warn(uri)
        return LineSource(spark, files, repr(listing))
    top = paths.absolute(scratch)
    places = {file: file.rpartition("/") for file, *_ in listing}
    folders = {name: n for n, name in enumerate(dict.fromkeys(x[0] for x in places.values()))}
    names = {file: f"{folders[folder]:06d}/{name}" for file, (folder, _, name) in places.items()}

    def fetch(batches: Batches) -> Batches:
        for batch in batches:
            for file, content in zip(batch["path"].to_pylist(), batch["content"], strict=True):
                paths.write(top / names[file], memoryview(content.as_buffer()))
                yield pack(None)

    list(gathered(every.select("path", "content").mapInArrow(fetch, PACKED)))
    source = FileSource(spark, Files.at(top, settings))
    source.fingerprint = repr(listing)
    return source


def _marked_source(spark: SparkSession, uri: str) -> str | None:
    for mark, name in TABLE_MARKS.items():
        with suppress(AnalysisException):
            inside = "/*" * is_hidden(mark)  # Spark lists no hidden folder, but what is in one
            if spark.read.load(f"{uri}/{mark}{inside}", "binaryFile").inputFiles():
                return name
    return None


def _marks_around(spark: SparkSession, uri: str, files: list[str]) -> Iterator[str]:
    """The paths that could mark these files as part of a Delta, Hudi or Iceberg table."""
    path = urlsplit(uri).path
    depth = max(urlsplit(file).path.count("/") for file in files) - path.count("/")
    above = [uri.rsplit("/", up)[0] for up in range(1, path.count("/") + 1)]
    for folder in [uri + "/*" * down for down in range(depth)] + above:
        with suppress(*SPARK_ERRORS):  # nothing is there, or the folder is closed to the user
            pattern = folder + "/{_delta_log/*.json,.hoodie/*.properties,metadata/*.metadata.json}"
            yield from spark.read.load(pattern, "binaryFile").inputFiles()


def _columnar(
    spark: SparkSession, name: str, top: str, files: list[str], fingerprint: str
) -> InputSource:
    reader = spark.read.option("mergeSchema", len(files) > 1)
    folders = [file.rpartition("/")[0] for file in files]
    if all("=" in f.rpartition("/")[2] != top.rpartition("/")[2] for f in folders):
        reader = reader.option("basePath", top)  # folders name column values
    return FrameSource(reader.load(list(map(literal, files)), name), name, fingerprint, files)


def _of_spark_source(spark: SparkSession, uri: str, name: str) -> InputSource:
    try:
        # By default Spark makes nulls of a record that it cannot parse.
        frame = spark.read.load(uri, name, mode="FAILFAST")
        _ = frame.schema
    except SPARK_ERRORS as error:
        if re.search("DATA_SOURCE_NOT_FOUND|Failed to find", str(error)):
            raise DnmError(
                f"{uri} is to be read as {name}, which is neither a format of dnm's nor a data "
                "source of this Spark session; add its package to Spark."
            ) from None
        raise
    return FrameSource(frame, name)
