"""One pass over the table that checks it and learns its scaling; two if it needs cleaning."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from dnm_spark.analysis.moments import Moments
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.spark.arrow import Batches
from dnm_spark.spark.scan import reduced
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.identifiers import why_not_a_feature
from dnm_spark.tables.preparation import Preparation, Tallies, split
from dnm_spark.tables.table import Selection, Table

SAMPLE_ROWS, SAMPLE_VALUES = 8192, 4 << 20


def learn_preparation(
    table: Table, selection: Selection, settings: Settings
) -> tuple[Selection, Preparation]:
    """The selection, less the columns that are no features, and how to prepare it."""
    choice, numbers = selection.choice, selection.numbers
    features, errors = numbers.names(choice.features), numbers.names(choice.errors)
    if errors and len(errors) != len(features):
        raise DnmError(f"There are {len(features)} features but {len(errors)} errors for them.")
    if choice.weight and numbers.widths[choice.weight]:
        raise DnmError(f"The weight column '{choice.weight}' holds arrays, not single numbers.")
    Grid.of(settings, len(features))  # refuses an image of another size

    moments, summary = _survey(selection, settings.seed)
    left_out = _left_out(selection, settings, summary, moments.rows)
    kept = [name not in left_out for name in features]
    tame = settings.tame_tails and settings.scaling == "standard"
    extremes = Extremes.learn(summary.distinct.values[:, kept], settings.missing_codes, tame)
    if left_out:
        rest = tuple(name for name in choice.features if name not in left_out)
        selection = table.select(replace(choice, features=rest))
    if left_out or errors or extremes.touch(summary.low[kept], summary.high[kept]):
        tallies = tally(selection, extremes)
    else:
        tallies = Tallies(moments, *np.zeros((2, len(features)), np.int64))
    numbers, choice = selection.numbers, selection.choice
    learned = Preparation.learn(
        choice,
        dict(numbers.widths),
        numbers.names(choice.features),
        extremes,
        tallies,
        settings.scaling,
    )
    return selection, replace(learned, left_out=left_out)


def tally(selection: Selection, extremes: Extremes) -> Tallies:
    choice, numbers = selection.choice, selection.numbers
    features = numbers.names(choice.features)

    def measure(batches: Batches) -> Iterator[Tallies]:
        for batch in batches:
            matrix = numbers(batch)
            values = matrix[:, : len(features)]
            empty = np.isnan(values).sum(axis=0)
            extremes.blank_codes(values)
            coded, beyond = (
                np.isnan(values).sum(axis=0) - empty,
                extremes.beyond(values).sum(axis=0),
            )
            rows = split(matrix, features, bool(choice.errors), choice.weight)
            extremes.tame(rows.values)
            yield Tallies(Moments.of(rows.values, rows.weights), coded, beyond)

    found = reduced(selection.values, measure, partial(reduce, operator.add))
    if found is None or found.moments.rows == 0:
        raise DnmError("The table has no rows.")
    return found


def _survey(selection: Selection, seed: int) -> tuple[Moments, Summary]:
    """The features as they are: their moments, their ranges and a sample."""
    choice, numbers = selection.choice, selection.numbers
    features = numbers.names(choice.features)
    sampling = Sampling(seed, 0, max(min(SAMPLE_ROWS, SAMPLE_VALUES // len(features)), 512))

    def measure(batches: Batches) -> Iterator[tuple[Moments, Summary]]:
        for batch in batches:
            # Errors are checked later: a missing-value code may yet excuse a bad one.
            rows = split(numbers(batch), features, False, choice.weight)
            yield Moments.of(rows.values, rows.weights), summarise(Rows(rows.values), sampling)

    def merged(parts: list[tuple[Moments, Summary]]) -> tuple[Moments, Summary]:
        moments, summaries = zip(*parts, strict=True)
        return reduce(operator.add, moments), merge(summaries, sampling)

    found = reduced(selection.values, measure, merged)
    if found is None or found[0].rows == 0:
        raise DnmError("The table has no rows.")
    return found


def _left_out(
    selection: Selection, settings: Settings, summary: Summary, n_rows: int
) -> dict[str, str]:
    """Columns that were named, that pair with errors or that have a place in a grid all stay."""
    choice, numbers = selection.choice, selection.numbers
    if choice.errors or settings.image or settings.convolutional:
        return {}
    named = {name.strip().casefold() for name in settings.features}
    facts = numbers.names(choice.features), summary.distinct.values.T, summary.low, summary.high
    reasons = {
        name: why_not_a_feature(name, sample, low, high, n_rows)
        for name, sample, low, high in zip(*facts, strict=True)
        if name in numbers.widths and name.strip().casefold() not in named and low <= high
    }
    left_out = {name: reason for name, reason in reasons.items() if reason}
    return left_out if len(left_out) < np.count_nonzero(summary.low <= summary.high) else {}
