"""Enhanced CSV, as astropy and the Gaia archive write it."""

import re
import warnings
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
from astropy.table import Table, meta

from dnm_spark.formats.dialect import is_archive_ecsv
from dnm_spark.formats.numpy_columns import from_astropy
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file, warnings.catch_warnings(action="ignore"):
        lines = re.split("\r\n|\r|\n", file.read().decode("utf-8-sig"))
        missing: list[tuple[str, ...]] = [("", "0")]
        if is_archive_ecsv(lines):
            missing.append(("null", "0"))
        elif any("null" in line for line in lines) and (names := _not_text(lines)):
            missing.append(("null", "0", *names))
        table = from_astropy(Table.read(lines, format="ascii.ecsv", fill_values=missing))
    yield table


def _not_text(lines: list[str]) -> list[str]:
    """The columns in which `null` can only mean a missing value."""
    header = takewhile(lambda line: line.startswith("#"), lines)
    columns = meta.get_header_from_yaml(x[2:] for x in header if x[:2] == "# ")["datatype"]
    return [column["name"] for column in columns if column["datatype"] != "string"]
