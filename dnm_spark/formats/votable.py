"""The Virtual Observatory's XML tables."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from astropy.io import votable

from dnm_spark.errors import DnmError
from dnm_spark.formats.cells import from_astropy
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file, warnings.catch_warnings(action="ignore"):
        document = votable.parse(file.read, verify="ignore")
        for info in document.iter_info():
            if info.name == "QUERY_STATUS" and info.value == "ERROR":
                raise DnmError(f"It holds a failed query: {info.content}")
        tables = {t.name or t.ID or str(n): t for n, t in enumerate(document.iter_tables(), 1)}
        table = from_astropy(request.part(tables).to_table(use_names_over_ids=True))
    yield table
