"""Matrices of samples by features, as tables; and tables of features by samples, turned round."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_lists, as_matrix, as_vectors, holds_numbers, is_plain
from dnm_spark.tables.layout import MATRIX, Layout, noted, notes_of

MOST_COLUMNS = 5000  # a wider matrix is one column of arrays
MAX_TRANSPOSED_VALUES = 500_000_000


def unique(names: Iterable[object]) -> list[str]:
    """Repeats get -1, -2 and so on, as in AnnData."""
    series = pd.Series([str(name) for name in names], dtype=object)
    while (repeats := series.groupby(series).cumcount()).any():
        series = series.where(repeats == 0, series + "-" + repeats.astype(str))
    return series.tolist()


class MatrixTables:
    """Makes the tables of one matrix. The `others` among its `names` are no default features."""

    def __init__(self, names: Iterable[object], about: pa.Table, others: Sequence[int] = ()):
        self._names, self._about = unique(names), about
        taken = {*self._names, MATRIX}
        self._about_names = [f"obs_{n}" if n in taken else n for n in about.column_names]
        self._annotations = [*self._about_names, *(self._names[i] for i in others)]

    def __call__(self, rows: slice, values: np.ndarray | sparse.sparray) -> pa.Table:
        about = self._about[rows]
        if values.shape != (len(about), len(self._names)):
            raise DnmError("Its matrix does not fit the names of its rows and columns.")
        if sparse.issparse(values):
            columns = {MATRIX: as_vectors(sparse.csr_array(values))}
        elif len(self._names) > MOST_COLUMNS:
            columns = {MATRIX: as_lists(np.asarray(values))}
        else:
            columns = dict(zip(self._names, np.ascontiguousarray(values.T), strict=True))
        elements = self._names if list(columns) != self._names else []
        every = dict(zip(self._about_names, about.columns, strict=True)) | columns
        return pa.table(every, metadata=noted(self._annotations, elements))


def transposed(tables: Iterable[pa.Table]) -> tuple[MatrixTables, np.ndarray]:
    """A row per numeric column of `tables`, whose first text column names the features."""
    names, blocks, samples, notes = [], [], [], {}
    for table in tables:
        layout, notes = Layout(table.schema), notes_of(table.schema)
        if layout.elements or not all(is_plain(field.type) for field in table.schema):
            raise DnmError("Only a table of plain columns can be transposed.")
        text = [field.name for field in table.schema if not holds_numbers(field.type)]
        if not text:
            raise DnmError("To be transposed, a table needs a text column that names its rows.")
        others = {*text, *layout.annotations}
        samples = [name for name in table.column_names if name not in others]
        if not samples:
            raise DnmError("The table has no numeric column to become a row.")
        names += table[text[0]].to_pylist()
        if len(names) * len(samples) > MAX_TRANSPOSED_VALUES:
            raise DnmError(
                f"At most {MAX_TRANSPOSED_VALUES:,} values can be turned into a row per sample; "
                "filter the genes, or thin the variants."
            )
        # Bytes of dosages need no more than float32, which holds them exactly.
        narrow = all(table[name].type.bit_width <= 16 for name in samples)
        columns = (as_matrix(table[name].combine_chunks(), name, 1)[:, 0] for name in samples)
        blocks.append(np.stack(list(columns), dtype=np.float32 if narrow else np.float64))
    about = pa.table({"sample": samples} | notes.get("samples", {}))
    return MatrixTables(names, about), np.hstack(blocks)
