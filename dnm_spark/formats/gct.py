"""GenePattern's tables of genes by samples, with the classes of a .cls file of the same name."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from dnm_spark.errors import DnmError
from dnm_spark.formats.dialect import MISSING_SPELLINGS
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened
from dnm_spark.tables.layout import noted


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with opened(path) as file:

        def cells() -> list[str]:
            return file.readline().decode("utf-8-sig").rstrip("\r\n").split("\t")

        if not cells()[0].startswith("#1."):
            raise DnmError("It does not start with #1.2 or #1.3.")
        # Version 1.2 has one column about the genes, and no row about the samples.
        sizes = [int(size) for size in " ".join(cells()).split()]
        n_genes, n_samples, n_about_genes, n_about_samples = (*sizes, 1, 0)[:4]
        names, first = unique(cells()), 1 + n_about_genes
        about = {row[0]: row[first:] for row in (cells() for _ in range(n_about_samples))}
        types = {name: pa.string() if i < first else pa.float64() for i, name in enumerate(names)}
        table = csv.read_csv(
            file,
            csv.ReadOptions(column_names=names, use_threads=False, block_size=16 << 20),
            csv.ParseOptions(delimiter="\t"),
            csv.ConvertOptions(column_types=types, null_values=MISSING_SPELLINGS),
        )
    if (found := (len(table), len(names) - first)) != (n_genes, n_samples):
        raise DnmError(
            f"It promises {n_genes:,} genes by {n_samples:,} samples, "
            f"and has {found[0]:,} by {found[1]:,}."
        )
    about |= _classes(path.with_name(re.sub(r"(?i)\.gct.*", "", path.name) + ".cls"), n_samples)
    yield table.replace_schema_metadata(noted(samples=about))


def _classes(path: Path, n_samples: int) -> dict[str, list[str]]:
    if not path.exists():
        return {}
    _, names, labels, *_ = (
        line.lstrip("#").split() for line in path.read_text().splitlines() if line
    )
    if len(labels) != n_samples:
        raise DnmError(f"{path.name} has {len(labels):,} classes for {n_samples:,} samples.")
    if not set(labels) <= set(names):  # then they stand for the names, in order of first use
        labels = list(map(dict(zip(dict.fromkeys(labels), names, strict=False)).get, labels))  # type: ignore[arg-type]
    return {"class": labels}
