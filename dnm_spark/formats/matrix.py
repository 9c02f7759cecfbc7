"""Matrices of samples by features, as tables."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_lists, as_vectors
from dnm_spark.tables.layout import MATRIX, noted

MOST_COLUMNS = 5000  # a wider matrix is one column of arrays


def unique(names: Iterable[object]) -> list[str]:
    """Make names unique by adding -1, -2 and so on to repeats, as AnnData does."""
    series = pd.Series([str(name) for name in names], dtype=object)
    if series.is_unique:
        return series.tolist()
    while (repeats := series.groupby(series).cumcount()).any():
        series = series.where(repeats == 0, series + "-" + repeats.astype(str))
    return series.tolist()


class MatrixTables:
    """Turns blocks of a matrix's rows into tables, with the columns of `about` beside them.

    `others` are the positions of those `names` that are no default features.
    """

    def __init__(
        self,
        names: Iterable[object],
        about: pa.Table,
        others: Sequence[int] = (),
        warnings: Sequence[str] = (),
    ):
        self._names, self._about, self._warnings = unique(names), about, list(warnings)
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
        return pa.table(every, metadata=noted(self._annotations, elements, warnings=self._warnings))
