"""The passes over a table's rows from which its preparation is learned.

Each measures batches and merges the results, so it needs nothing of Spark but `reduce`.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from dnm_spark.analysis.moments import Moments
from dnm_spark.errors import DnmError
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.tables.categories import without_missing_marks
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.identifiers import could_count_rows
from dnm_spark.tables.layout import Layout
from dnm_spark.tables.preparation import Cleaning, blank_infinite, split
from dnm_spark.tables.scaling import Tallies
from dnm_spark.tables.variability import GeneSums

T = TypeVar("T")

SAMPLE_ROWS, SAMPLE_VALUES = 8192, 4 << 20
MAX_CATEGORIES, MAX_BATCHES = 1000, 20_000

_added = partial(reduce, operator.add)


class ChosenColumns(Protocol):
    """The chosen columns of a table, with a way to compute something over all their rows."""

    @property
    def extractor(self) -> Extractor: ...

    @property
    def choice(self) -> ColumnChoice: ...

    def reduce(
        self, measure: Callable[[pa.RecordBatch], T], merge: Callable[[list[T]], T]
    ) -> T | None:
        """Measure every batch of rows and merge the results; None if there are no rows."""


S = TypeVar("S", bound=ChosenColumns, covariant=True)


class Table(Protocol[S]):
    """An input whose columns are known. `select` gives the chosen ones, ready to be read."""

    layout: Layout

    @property
    def holds_counts(self) -> bool:
        """Whether its matrix starts with whole numbers that are not negative, many of them 0."""

    def select(self, choice: ColumnChoice) -> S: ...


class Profile(NamedTuple):
    """What the chosen columns hold before any cleaning."""

    moments: Moments
    summary: Summary  # the features' ranges, and a sample
    categories: dict[str, set[str]]
    distinct: np.ndarray  # per feature, whether it could be a row counter


def profile(selection: ChosenColumns, seed: int, n_infinite: int | None) -> Profile:
    """Measure the chosen columns as they are, and draw a sample of their rows.

    Infinity is a missing value in the first `n_infinite` features; None stands for all.
    """
    choice, extractor = selection.choice, selection.extractor
    features = extractor.names(choice.features)
    size = SAMPLE_VALUES // max(len(features), 1)
    sampling = Sampling(seed, 0, max(min(SAMPLE_ROWS, size), 512))

    def merged(parts: list[Profile]) -> Profile:
        moments, summaries, seen, distinct = zip(*parts, strict=True)
        categories = {name: set[str]().union(*(c[name] for c in seen)) for name in seen[0]}
        for name, values in categories.items():
            if len(values) > MAX_CATEGORIES:
                raise DnmError(
                    f"Column '{name}' has over {MAX_CATEGORIES:,} values, too many for --one-hot."
                )
        return Profile(_added(moments), merge(summaries, sampling), categories, np.all(distinct, 0))

    def measure(batch: pa.RecordBatch) -> Profile:
        # Errors are checked later: a missing-value code may yet excuse a bad one.
        matrix = extractor(batch)
        blank_infinite(matrix[:, : len(features)][:, :n_infinite])
        values, weights, _ = split(matrix, features, False, choice.weight)
        seen = {
            name: set(extractor.text(batch, name).drop_null().unique().to_pylist())
            for name in choice.categories
        }
        summary = summarise(Rows(values), sampling)
        return Profile(Moments.of(values, weights), summary, seen, could_count_rows(values))

    return _measured(selection, measure, merged)


def tally(selection: ChosenColumns, cleaning: Cleaning) -> Tallies:
    """Measure the features after `cleaning`, and count the values that it changed."""
    extractor, weight = selection.extractor, selection.choice.weight
    return _measured(selection, lambda batch: cleaning.tallies(extractor(batch), weight), _added)


def feature_moments(selection: ChosenColumns) -> Moments:
    """Measure each feature's mean and variance."""
    extractor, n_features = selection.extractor, len(selection.extractor.features)
    return _measured(selection, lambda x: Moments.of(extractor(x)[:, :n_features], None), _added)


def gene_sums(selection: ChosenColumns, batches: Sequence[str]) -> GeneSums:
    """Measure how each feature varies within the `batches`, without making a sparse table dense."""
    extractor, known = selection.extractor, pa.array(batches, pa.string())

    def measure(batch: pa.RecordBatch) -> GeneSums:
        values, totals = extractor.compact(batch)
        numbers = extractor.batch_numbers(batch, known)
        shares = np.zeros(0)
        if totals is not None:
            shares = (1 / np.where(totals > 0, totals, 1)) @ extractor.raw_counts(batch)
        return GeneSums.of(values, numbers, shares)

    return _measured(selection, measure, _added)


def count_batches(selection: ChosenColumns) -> Counter[tuple[str, str | None]]:
    """Count each batch's rows, by their class in the selection's one-hot column if it has one."""
    extractor, label = selection.extractor, next(iter(selection.choice.categories), None)

    def measure(batch: pa.RecordBatch) -> Counter:
        classes = extractor.text(batch, label) if label else pa.nulls(len(batch), pa.string())
        classes = without_missing_marks(classes)
        rows = pa.table({"batch": extractor.batch_names(batch), "class": classes})
        found = rows.group_by(rows.column_names, use_threads=False).aggregate([([], "count_all")])
        return Counter({(x["batch"], x["class"]): x["count_all"] for x in found.to_pylist()})

    def merged(parts: list[Counter]) -> Counter:
        total = sum(parts, Counter())
        if len({name for name, _ in total}) > MAX_BATCHES:
            raise DnmError(
                f"Column '{extractor.choice.batch}' has over {MAX_BATCHES:,} values, too many for "
                "batches; a batch is a sample, a site or an instrument."
            )
        return total

    return _measured(selection, measure, merged)


def _measured(
    selection: ChosenColumns, measure: Callable[[pa.RecordBatch], T], merge: Callable[[list[T]], T]
) -> T:
    found = selection.reduce(measure, merge)
    if found is None:
        raise DnmError("The table has no rows.")
    return found
