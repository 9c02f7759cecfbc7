"""Astropy's Enhanced CSV."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from astropy.table import Table

from dnm_spark.formats.cells import from_astropy
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file, warnings.catch_warnings(action="ignore"):
        lines = re.split("\r\n|\r|\n", file.read().decode("utf-8-sig"))
        table = from_astropy(Table.read(lines, format="ascii.ecsv"))
    yield table
