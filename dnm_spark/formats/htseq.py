"""One sample's counts per gene, as htseq-count and STAR write them: with no header."""

import re
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import opened
from dnm_spark.tables.layout import with_notes

#: Rows that count the reads which were given to no gene.
SUMMARY_ROW = re.compile(
    r"__.*|N_(unmapped|multimapping|noFeature|ambiguous)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
)

_STAR_COLUMNS = "unstranded", "forward", "reverse"
_STAR_LINE = re.compile(rb"N_unmapped(\t\d+){3}")
_COUNT_LINE = re.compile(rb"[^\t,#]+([\t,])(?:[^\t,]*[^\d\t,.][^\t,]*\1)?\d+(\.\d+)?")
_HEADER = re.compile(
    rb'(?i)"?(gene|feature|transcript|probe|ensembl|entrez)?[ _.]?(id|name|symbol)?s?"?[\t,]'
)


def read_if_headerless(path: Path, request: Request) -> pa.Table | None:
    """Read such a file as the columns `gene` and `count`; None if it is of another kind."""
    with opened(path) as file:
        line = file.readline(4096).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    counts = None if _HEADER.match(line) else _COUNT_LINE.fullmatch(line)
    if not (counts or _STAR_LINE.fullmatch(line)):
        return None
    with opened(path) as file:
        table = csv.read_csv(
            file,
            csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
            csv.ParseOptions(delimiter=counts[1].decode() if counts else "\t"),
            csv.ConvertOptions(column_types={"f0": pa.string()}),
        )
    if counts:
        return pa.table({"gene": table[0], "count": table.columns[-1].cast(pa.float64())})
    columns = dict(zip(_STAR_COLUMNS, table.columns[1:], strict=True))
    if request.settings.part:
        return pa.table({"gene": table[0], "count": request.part(columns)})
    warning = "STAR's unstranded counts are read; --part forward or --part reverse takes others."
    return with_notes(pa.table({"gene": table[0], "count": table[1]}), warnings=[warning])
