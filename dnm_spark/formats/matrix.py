"""Matrices of samples by features, as tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_lists, as_vectors
from dnm_spark.tables.layout import MATRIX, noted

MOST_COLUMNS = 5000  # a wider matrix is one column of arrays

_GENE_NAME = re.compile(
    r"(?i)(gene|feature|ensembl|hgnc)?[ _.]?(gene[ _.]?)?(short_)?(id|symbol|name)s?"
    r"|ensembl|accession|gene"
)


def unique(names: Iterable[object]) -> list[str]:
    """Make names unique by adding -1, -2 and so on to repeats, as AnnData does."""
    series = pd.Series([str(name) for name in names], dtype=object)
    if series.is_unique:
        return series.tolist()
    while (repeats := series.groupby(series).cumcount()).any():
        series = series.where(repeats == 0, series + "-" + repeats.astype(str))
    return series.tolist()


def described(n_rows: int, columns: Mapping[str, pa.Array]) -> pa.Table:
    """A table of these columns, which has its rows even if there are none."""
    return pa.table({"": pa.nulls(n_rows), **columns}).drop_columns("")


def other_names(names: Iterable[object], columns: Mapping[object, Iterable]) -> list[str]:
    """Find the genes' second names, ids or symbols, among the columns that describe them."""
    own = list(map(str, names))
    for title, column in columns.items():
        if _GENE_NAME.fullmatch(str(title)):
            texts = [text if isinstance(text, str) else "" for text in column]
            if 2 * len(set(texts) - set(own)) > len(own):
                return texts
    return []


class MatrixTables:
    """Turns blocks of a matrix's rows into tables, with the columns of `about` beside them.

    `others` are the positions of those `names` that are no default features. `aliases` are
    their second names, and `kind` is as for `Layout`.
    """

    def __init__(
        self,
        names: Iterable[object],
        about: pa.Table,
        others: Sequence[int] = (),
        warnings: Sequence[str] = (),
        aliases: Iterable[str] = (),
        kind: str = "",
    ):
        self._names, self._about = unique(names), about
        taken = {*self._names, MATRIX}
        self._about_names = [f"obs_{n}" if n in taken else n for n in about.column_names]
        annotations = [*self._about_names, *(self._names[i] for i in others)]
        second = {n: x for n, x in zip(self._names, aliases, strict=False) if x and x != n}
        more = {"warnings": list(warnings), "aliases": second, "kind": kind}
        self._notes = cache(lambda is_one: noted(annotations, self._names * is_one, **more))

    def __call__(
        self, rows: slice, values: np.ndarray | sparse.sparray, stored: type | None = None
    ) -> pa.Table:
        """The table of these rows. A wide matrix of whole numbers can be `stored` as a type."""
        about = self._about[rows]
        if values.shape != (len(about), len(self._names)):
            raise DnmError("Its matrix does not fit the names of its rows and columns.")
        if sparse.issparse(values):
            columns = {MATRIX: as_vectors(sparse.csr_array(values))}
        elif len(self._names) > MOST_COLUMNS:
            columns = {MATRIX: as_lists(np.asarray(values), stored)}
        else:
            columns = dict(zip(self._names, np.ascontiguousarray(values.T), strict=True))
        every = dict(zip(self._about_names, about.columns, strict=True)) | columns
        return pa.table(every, metadata=self._notes(list(columns) != self._names))
