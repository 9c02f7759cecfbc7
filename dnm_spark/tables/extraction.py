"""From a batch of a table's chosen columns to one matrix of numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dnm_spark.errors import DnmError
from dnm_spark.tables.arrays import as_matrix, as_sparse, is_plain, trimmed
from dnm_spark.tables.categories import indicators, without_missing_marks
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.counts import COUNTS_PER_ROW, looks_logged
from dnm_spark.tables.layout import MATRIX, Layout

Matrix: TypeAlias = np.ndarray | sparse.csr_array

#: The batch of every row of a table that lacks the model's batch column.
WHOLE_TABLE = "(the whole table)"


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
        plain = {
            *layout.elements,
            *choice.absent,
            *(f.name for f in layout.schema if is_plain(f.type)),
        }
        names = (*choice.numeric, *choice.counted)
        return Extractor(
            choice, {n: None if n in plain else width(n) for n in names}, layout.elements
        )

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns that must be read, in order."""
        return list(dict.fromkeys(MATRIX if x in self.elements else x for x in self.choice.read))

    @cached_property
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
        return self.with_totals(batch)[0]

    def with_totals(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray | None]:
        """The same matrix and, if the features are counts, each row's total."""
        choice = self.choice
        if not (choice.counted or choice.categories or self.elements or choice.absent):
            return self._dense(batch, choice.numeric), None
        features, totals = self.compact(batch)
        parts = [features.toarray() if isinstance(features, sparse.csr_array) else features]
        parts += [indicators(self.text(batch, n), known) for n, known in choice.categories.items()]
        if others := (*choice.errors, *choice.extras, *filter(None, [choice.weight])):
            parts.append(self._dense(batch, others))
        return np.hstack(parts) if len(parts) > 1 else np.require(parts[0], float, "W"), totals

    def compact(self, batch: pa.RecordBatch) -> tuple[Matrix, np.ndarray | None]:
        """Extract only the numeric features, sparse if the table's are, and any totals of counts.

        Counts are normalised.
        """
        values, counted = self._features(batch), self.choice.counted
        if not counted:
            return values, None
        every = values if counted == self.choice.features else self._block(batch, counted)
        if ((every.data if isinstance(every, sparse.csr_array) else every) < 0).any():
            name = self.names(counted)[int(np.argmax((every < 0).sum(axis=0)))]
            raise DnmError(f"Column '{name}' has negative values, so it holds no counts.")
        if looks_logged(every):
            raise DnmError(
                "The table holds logarithms, where raw counts are needed. AnnData often keeps "
                "those under --part layers/counts or raw; to train on logarithms, give --no-counts."
            )
        totals = every.sum(axis=1) if sparse.issparse(every) else np.nansum(every, axis=1)
        totals = totals / self.choice.counted_share
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = (COUNTS_PER_ROW / totals)[:, None]
            if isinstance(values, np.ndarray) or not (totals > 0).all():
                dense = values if isinstance(values, np.ndarray) else values.toarray()
                return np.log1p(dense * factors), totals  # a row without counts has no features
        scaled = np.log1p(values.data * factors[:, 0].repeat(np.diff(values.indptr)))
        return sparse.csr_array((scaled, values.indices, values.indptr), values.shape), totals

    def raw_counts(self, batch: pa.RecordBatch) -> Matrix:
        """The counts that make up each row's total. A missing one is 0."""
        counts = self._block(batch, self.choice.counted)
        return counts if sparse.issparse(counts) else np.nan_to_num(counts)

    def batch_names(self, batch: pa.RecordBatch) -> pa.Array:
        """Each row's batch as text, which is empty if it has none."""
        if not self.choice.batch:
            return pa.repeat(WHOLE_TABLE, len(batch))
        return without_missing_marks(self.text(batch, self.choice.batch)).fill_null("")

    def batch_numbers(self, batch: pa.RecordBatch, known: pa.Array) -> np.ndarray:
        """The place of each row's batch among those `known`, or else 0."""
        return pc.index_in(self.batch_names(batch), known).fill_null(0).to_numpy()

    def text(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """Read a column as trimmed text."""
        return trimmed(batch[self._places[name]].cast(pa.string()))

    def _features(self, batch: pa.RecordBatch) -> Matrix:
        if not self.choice.absent:
            return self._block(batch, self.choice.features)
        names, places = self._present
        own, values = self._block(batch, names), np.full((len(batch), len(places)), np.nan)
        values[:, places] = own if isinstance(own, np.ndarray) else own.toarray()
        return values

    @cached_property
    def _present(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The features that the table has, and a mask of them."""
        absent, features = set(self.choice.absent), self.choice.features
        mask = np.array([name not in absent for name in features])
        return tuple(name for name in features if name not in absent), mask

    def _block(self, batch: pa.RecordBatch, names: tuple[str, ...]) -> Matrix:
        if names not in self._in_matrix:  # slow to work out for 20,000 genes
            self._in_matrix[names] = np.array([self.elements.get(name, -1) for name in names])
        if not names or (places := self._in_matrix[names]).min() < 0:
            return self._dense(batch, names)
        whole = as_sparse(batch[self._places[MATRIX]], MATRIX, len(self.elements))
        if not np.array_equal(places, np.arange(whole.shape[1])):
            whole = whole.take(places, 1) if isinstance(whole, np.ndarray) else whole[:, places]
        return whole.astype(np.float64, copy=False)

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
