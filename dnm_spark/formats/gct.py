"""GenePattern's tables of genes by samples, with the classes of a .cls file of the same name."""

import re
from collections.abc import Iterator
from itertools import chain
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
    cls = path.with_name(re.sub(r"(?i)\.gct.*", "", path.name) + ".cls")
    classes, warnings = _classes(cls, n_samples) if cls.exists() else ({}, [])
    yield table.replace_schema_metadata(noted(samples=about | classes, warnings=warnings))


def _classes(path: Path, n_samples: int) -> tuple[dict[str, list], list[str]]:
    """The columns that a .cls file gives the samples, and any warning."""
    text = path.read_text("utf-8-sig").strip()
    warnings: list[str] = []
    if text.lower().startswith("#numeric"):  # each profile is a #name and a line of numbers
        profiles = re.findall(r"(?m)^#(.*)\n([^#]*)", text.partition("\n")[2])
        columns: dict[str, list] = {
            name.strip(): [None if x in MISSING_SPELLINGS else float(x) for x in values.split()]
            for name, values in profiles
        }
    else:
        _, names, *rest = (line.lstrip("#").split() for line in text.splitlines() if line.strip())
        labels, warnings = _named(list(chain.from_iterable(rest)), names, path)
        columns = {"class": labels}
    for values in columns.values():
        if len(values) != n_samples:
            raise DnmError(f"{path.name} has {len(values):,} classes for {n_samples:,} samples.")
    return columns, warnings


def _named(labels: list[str], names: list[str], path: Path) -> tuple[list[str], list[str]]:
    """The class that each label stands for, and a warning where that could be read two ways."""
    used = list(dict.fromkeys(labels))
    if set(used) <= set(names):
        return labels, []
    if len(used) > len(names):
        raise DnmError(f"{path.name} names {len(names):,} classes, and uses {len(used):,}.")
    meaning, warnings = dict(zip(used, names, strict=False)), []
    by_number = {str(number): name for number, name in enumerate(names)}
    if set(used) <= by_number.keys() and not meaning.items() <= by_number.items():
        warnings.append(
            f"{path} is read by GenePattern's rule, in which 0 is the first name, so label "
            f"{used[0]} is '{by_number[used[0]]}'. GSEA would give out the names in order of "
            f"first use: {', '.join(f'{label} is {name!r}' for label, name in meaning.items())}. "
            "Write the names in place of the numbers to leave no doubt."
        )
        meaning = by_number
    return [meaning[label] for label in labels], warnings
