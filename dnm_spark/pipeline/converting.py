"""`dnm convert`: any input as a folder of Parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dnm_spark.formats.request import Request
from dnm_spark.pipeline.job import Options, started
from dnm_spark.settings import Settings, listed
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.sources import write_whole
from dnm_spark.storage.outputs import TABLE


def convert(
    table: Input,
    out: str | Path,
    reading: Mapping[str, Any] | None = None,
    text: str | Sequence[str] = (),
    options: Options = Options(),
) -> int:
    """Write every column of a table as a folder of Parquet.

    Parameters
    ----------
    table : str, Path or DataFrame
        As for `fit`.
    out : str or Path
        The folder to write.
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.
    text : str or list of str
        Columns of a text file that are to stay text, whatever they look like.
    options : Options

    Returns
    -------
    int
        The number of rows.
    """
    checked = Settings().changed(reading or {})
    request = Request(checked, text=tuple(listed(text)))
    with started([table], out, TABLE.parts, options) as job, job.reporter.stage("convert"):
        source = job.source(table, checked.reading)
        if source.sheet:
            return write_whole(source.whole_table(job.scratch(), request), job.work.new)
        return source.copy(job.work.new, request)
