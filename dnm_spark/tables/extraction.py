"""From a batch of a table's chosen columns to one matrix of numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_matrix, as_sparse, is_plain, trimmed
from dnm_spark.tables.categories import indicators
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.counts import looks_logged
from dnm_spark.tables.layout import MATRIX, Layout

COUNTS_PER_ROW = 10_000


@dataclass(frozen=True)
class Extractor:
    """Turns a batch of a table's chosen columns into one matrix of numbers.

    The batch must start with `columns`, in that order; their names do not matter.
    """

    choice: ColumnChoice
    widths: Mapping[str, int | None]  # of the numeric columns; None for a plain one
    elements: Mapping[str, int]  # of the table's `MATRIX`

    @staticmethod
    def of(choice: ColumnChoice, layout: Layout, width: Callable[[str], int | None]) -> "Extractor":
        """Make the extractor for a choice. `width(name)` gives the length of a column's arrays."""
        plain = {*layout.elements, *(f.name for f in layout.schema if is_plain(f.type))}
        names = (*choice.numeric, *choice.counted)
        return Extractor(
            choice, {n: None if n in plain else width(n) for n in names}, layout.elements
        )

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns that must be read, in order."""
        read = *self.choice.numeric, *self.choice.counted, *self.choice.categories
        return list(dict.fromkeys(MATRIX if name in self.elements else name for name in read))

    @property
    def width(self) -> int:
        """The number of values in a row of the matrix."""
        return len(self.names(self.choice.numeric)) + len(self.choice.indicators)

    @cached_property
    def features(self) -> list[str]:
        """The name of each value read as a feature, ending with the one-hot indicators."""
        return self.names(self.choice.features) + self.choice.indicators

    def names(self, columns: tuple[str, ...]) -> list[str]:
        """Name each value of these columns: `flux[3]` for an element of an array."""
        return [
            name if self.widths[name] is None else f"{name}[{i}]"
            for name in columns
            for i in range(self.widths[name] or 1)
        ]

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        """Extract a float64 matrix, with NaN for missing values.

        Its columns are the features, one-hot indicators, errors, extras and weight, in that order.
        """
        choice = self.choice
        if not (choice.counted or choice.categories):
            return self._dense(batch, choice.numeric)
        features = self.compact(batch)
        parts = [features.toarray() if isinstance(features, sparse.csr_array) else features]
        parts += [indicators(self.text(batch, n), known) for n, known in choice.categories.items()]
        return np.hstack([*parts, self._dense(batch, choice.numeric[len(choice.features) :])])

    def compact(self, batch: pa.RecordBatch) -> np.ndarray | sparse.csr_array:
        """Extract only the numeric features, sparse if the table's are. Counts are normalised."""
        values, counted = self._block(batch, self.choice.features), self.choice.counted
        if not counted:
            return values
        every = values if counted == self.choice.features else self._block(batch, counted)
        if (every < 0).sum():
            name = self.names(counted)[int(np.argmax((every < 0).sum(axis=0)))]
            raise DnmError(f"Column '{name}' has negative values, so it holds no counts.")
        if looks_logged(every):
            raise DnmError(
                "The table holds logarithms, where raw counts are needed. AnnData often keeps "
                "those under --part layers/counts or raw; to train on logarithms, give --no-counts."
            )
        totals = every.sum(axis=1) if sparse.issparse(every) else np.nansum(every, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = (COUNTS_PER_ROW / totals)[:, None]
            if isinstance(values, np.ndarray) or not (totals > 0).all():
                dense = values if isinstance(values, np.ndarray) else values.toarray()
                return np.log1p(dense * factors)  # a row without counts has no features
        scaled = values.data * factors[:, 0].repeat(np.diff(values.indptr))
        return sparse.csr_array((np.log1p(scaled), values.indices, values.indptr), values.shape)

    def text(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """Read a one-hot column as trimmed text."""
        return trimmed(batch[self._places[name]].cast(pa.string()))

    def _block(
        self, batch: pa.RecordBatch, names: tuple[str, ...]
    ) -> np.ndarray | sparse.csr_array:
        if names not in self._in_matrix:  # slow to work out for 20,000 genes
            self._in_matrix[names] = np.array([self.elements.get(name, -1) for name in names])
        if not names or (places := self._in_matrix[names]).min() < 0:
            return self._dense(batch, names)
        whole = as_sparse(batch[self._places[MATRIX]], MATRIX, len(self.elements))
        chosen = whole if np.array_equal(places, np.arange(whole.shape[1])) else whole[:, places]
        return chosen.astype(np.float64, copy=False)

    def _dense(self, batch: pa.RecordBatch, names: tuple[str, ...]) -> np.ndarray:
        ends = np.cumsum([self.widths[name] or 1 for name in names], dtype=int)
        matrix, within = np.empty((ends[-1] if names else 0, batch.num_rows)).T, {}
        for name, end in zip(names, ends.tolist(), strict=True):
            if name in self.elements:
                within[end - 1] = name
            else:
                width = self.widths[name] or 1
                matrix[:, end - width : end] = as_matrix(batch[self._places[name]], name, width)
        if within:
            block = self._block(batch, tuple(within.values()))
            matrix[:, list(within)] = block if isinstance(block, np.ndarray) else block.toarray()
        return matrix

    @cached_property
    def _in_matrix(self) -> dict[tuple[str, ...], np.ndarray]:
        """For each list of columns read so far, their places in the table's matrix, or -1."""
        return {}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.columns)}
