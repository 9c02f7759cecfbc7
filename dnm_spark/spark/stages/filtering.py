"""Leaving out of training the rows that fail `--where`. They stay in the output, with a reason."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.settings import Settings
from dnm_spark.spark.io.table import Selection, SparkTable, with_columns
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.scan import PASSED, Scan
from dnm_spark.spark.stages.selecting import with_reasons
from dnm_spark.tables.columns import ColumnChoice, Finder, find
from dnm_spark.tables.condition import Condition
from dnm_spark.tables.genes import Genes
from dnm_spark.tables.learning import chosen, codes_of_columns
from dnm_spark.tables.names import unfiltered

#: What a condition can ask of a row's counts, unless the table has a column of that name.
CELL_MEASURES = "total_counts", "n_genes", "mito_share"


class FilteredTable:
    """A table whose `values` are only the rows that meet the settings' `where`.

    Its `rows` are all of them, with a column `FILTERED` that gives the others' reasons.
    """

    def __init__(self, table: SparkTable, settings: Settings, scratch: Path) -> None:
        self._table, self.layout = table, table.layout
        n_rows, self.n_filtered = write(_reasons(table, settings), scratch, "flagged")
        if self.n_filtered == n_rows:
            raise DnmError(f"None of the {n_rows:,} rows meets {settings.where!r}.")
        self._reasons = ParquetFiles.written(scratch)

    @property
    def holds_counts(self) -> bool:
        return self._table.holds_counts

    def select(self, choice: ColumnChoice) -> Selection:
        every = self._table.select(choice)
        values = with_columns(every.values, self._reasons)
        kept = values.then(lambda rows: filter(len, map(unfiltered, rows)), every.values.schema)
        return replace(every, values=kept, rows=with_columns(every.rows, self._reasons))


def _reasons(table: SparkTable, settings: Settings) -> Scan:
    """For each row, the first part of the condition that it fails, and whether there is one."""
    condition, numeric = Condition(settings.where or ""), table.layout.numeric
    own = sorted(set(condition.columns(numeric).values()))
    finder = Finder(own)
    measures = sorted({x for x in condition.columns(CELL_MEASURES).values() if not finder.has(x)})
    if not own and not measures:
        for word in condition.words:
            find(word, numeric)  # suggests the column that was meant
        raise DnmError(f"{settings.where!r} names none of the table's columns.")
    choice = chosen(table, settings)[0]
    genes = choice.counted or choice.features if measures else ()
    selection = table.select(ColumnChoice((), counted=genes, passed=tuple(own)))
    passed = codes_of_columns(table, settings, own) | {x: list[float]() for x in measures}
    rows = _with_measures(selection, Genes(genes, table.layout.aliases), measures, len(own))

    found = with_reasons(rows, condition, passed)
    schema = found.schema.append(pa.field("flagged", pa.bool_()))
    return found.then(
        lambda rows: (x.append_column("flagged", x[0].is_valid()) for x in rows), schema
    )


def _with_measures(selection: Selection, genes: Genes, names: Sequence[str], n_own: int) -> Scan:
    """The columns that the selection passes along, followed by those `CELL_MEASURES`."""
    own = [field for field in selection.rows.carried if field.name.startswith(PASSED)]
    extractor, is_mito = selection.extractor, np.array(genes.are_mitochondrial(), float)
    if "mito_share" in names and not is_mito.any():
        raise DnmError("--where asks for mito_share, and no gene has a name that starts with MT-.")
    schema = pa.schema([*own, *((f"{PASSED}{n_own + i}", pa.float64()) for i in range(len(names)))])

    def measured(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [batch[field.name] for field in own]
        if names:
            counts = extractor.raw_counts(batch)
            totals = counts.sum(axis=1)
            share = counts @ is_mito / np.where(totals > 0, totals, 1) if is_mito.any() else None
            found = dict(zip(CELL_MEASURES, (totals, (counts > 0).sum(axis=1), share), strict=True))
            columns += [pa.array(found[name], pa.float64()) for name in names]
        return pa.record_batch(columns, schema=schema)

    return selection.rows.then(lambda rows: map(measured, rows), schema)
