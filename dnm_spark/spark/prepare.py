"""The passes over a table that check it and learn how to prepare it."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dnm_spark.analysis.moments import Moments
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.som.size import check_memory
from dnm_spark.som.summary import Sampling, Summary, merge, summarise
from dnm_spark.spark.arrow import Batches
from dnm_spark.spark.scan import reduced
from dnm_spark.spark.table import Selection, Table
from dnm_spark.tables.bands import check_magnitudes
from dnm_spark.tables.categories import spelled_once
from dnm_spark.tables.codes import KNOWN_CODES
from dnm_spark.tables.columns import AUTO, Choice, Finder, choose
from dnm_spark.tables.counts import looks_logged
from dnm_spark.tables.derivation import Derivation
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.identifiers import could_count_rows, why_not_a_feature
from dnm_spark.tables.preparation import Cleaning, Preparation, blank_infinite, split
from dnm_spark.tables.scaling import Tallies, centre_and_spread

SAMPLE_ROWS, SAMPLE_VALUES = 8192, 4 << 20
MOST_VARIABLE = 2000
MAX_CATEGORIES = 1000


class _Survey(NamedTuple):
    """The table as it is."""

    moments: Moments
    summary: Summary  # the features' ranges, and a sample
    categories: dict[str, set[str]]
    distinct: np.ndarray  # per feature, whether it could be a row counter


def chosen(table: Table, settings: Settings) -> tuple[Choice, Derivation]:
    layout = table.layout
    choice, bands, plain = choose(layout.numeric, settings, layout.annotations)
    other_steps = settings.colours or settings.asinh or settings.missing_codes or settings.errors
    in_matrix = all(name in layout.elements for name in choice.features)
    if settings.counts or (
        settings.counts is None and table.holds_counts and in_matrix and not other_steps
    ):
        # Genes that are named are a few of those that make up a cell's total.
        every = (
            [n for n in layout.elements if n != choice.label and n not in layout.annotations]
            if in_matrix
            else []
        )
        choice = replace(choice, counted=tuple(dict.fromkeys([*every, *choice.features])))
    magnitudes = [i for i, name in enumerate(bands) if name in plain]
    return choice, Derivation(len(bands), magnitudes, settings.asinh)


def learn_preparation(
    table: Table, choice: Choice, derivation: Derivation, settings: Settings
) -> tuple[Selection, Preparation]:
    """The selection, less the columns that are no features, and how to prepare it."""
    selection = table.select(choice)
    _check(selection, derivation, settings)
    n_chosen, narrowed = len(choice.features), _narrowed(table, selection, settings)
    selection = table.select(narrowed) if narrowed else selection
    if settings.map:
        n_features = max(len(selection.numbers.features) - bool(derivation.n_bands), 1)
        check_memory(settings.plan().lattice(settings.map), settings.n_latent(n_features))
    choice, as_they_are = selection.choice, bool(narrowed or choice.counted)
    scale = settings.scale
    if scale == "auto":
        scale = "shared" if settings.image or as_they_are else "standard"

    codes = [] if as_they_are else settings.missing_codes
    every_infinity = not np.isfinite(codes or []).all()
    found = survey(selection, settings.seed, None if every_infinity else derivation.n_bands)
    left_out = _left_out(selection, found, settings, derivation)
    names, summary = selection.numbers.names(choice.features), found.summary
    sample = summary.distinct.values
    known = [*KNOWN_CODES, 0] if derivation.n_bands else KNOWN_CODES  # no magnitude is 0
    everywhere = codes is not None
    extremes = learn_codes(
        summary, known if codes is None else codes, everywhere, derivation.n_bands
    )
    extremes.blank_codes(sample)
    bands = dict(zip(names[: derivation.n_bands], sample.T, strict=False))
    false_bands = check_magnitudes(bands, guessed=settings.colours == AUTO)
    derivation = _without_bands(false_bands, derivation, choice)
    left_out |= dict.fromkeys(false_bands, "not a magnitude")

    kept = [name not in left_out for name in names]
    categories = {name: spelled_once(seen) for name, seen in found.categories.items()}
    features = tuple(name for name in choice.features if name not in left_out)
    if left_out or categories:
        selection = table.select(replace(choice, features=features, categories=categories))
    derivation = replace(derivation, n_indicators=len(selection.choice.indicators))

    logged = not choice.counted and looks_logged(sample[:, kept])
    sample = np.pad(sample[:, kept], [(0, 0), (0, derivation.n_indicators)])
    sample = derivation(Rows(sample)).values
    tame = bool(derivation.n_bands) or scale in ("standard", "robust", "minmax")
    extremes = extremes.for_columns(kept, derivation.n_indicators)
    extremes = extremes.with_fences(sample, settings.tame_tails and tame and not as_they_are)

    cleaning = Cleaning(selection.numbers.features, bool(choice.errors), extremes, derivation)
    low, high = summary.low[kept], summary.high[kept]
    if choice.errors or derivation != Derivation() or extremes.touch(low, high):
        tallies = tally(selection, cleaning)
        if (wider := extremes.widened(tallies.tamed, tallies.moments.present)) != extremes:
            cleaning = replace(cleaning, extremes=wider)
            tallies = tally(selection, cleaning)
    else:
        none = np.zeros((len(low), 1), int)
        tallies = Tallies(found.moments.of_some(kept), low, high, none[:, 0], none)
    cleaning.extremes.tame(sample)
    centre, spread = centre_and_spread(scale, tallies, sample, derivation.n_indicators)
    learned = Preparation.of(selection.numbers, cleaning, tallies, centre.tolist(), spread.tolist())
    chosen_from = n_chosen if narrowed else None
    return selection, replace(
        learned, left_out=left_out, scale=scale, chosen_from=chosen_from, logged=logged
    )


def learn_codes(
    summary: Summary, codes: list[float], everywhere: bool, n_bands: int = 0
) -> Extremes:
    """Where the `codes` mean a missing value in a table: `everywhere`, or where they stand out."""
    # The table's own ends show a long tail that the sample may have missed.
    ends = np.array([summary.low, summary.high])
    sample = summary.distinct.values
    seen = [end.reduce(sample, initial=np.nan) for end in (np.fmin, np.fmax)]
    ends[(ends == seen[0]) | (ends == seen[1])] = np.nan
    repeats = np.append(summary.repeats, [1, 1])
    return Extremes.with_codes(np.vstack([sample, ends]), codes, everywhere, repeats, n_bands)


def _without_bands(false: list[str], derivation: Derivation, choice: Choice) -> Derivation:
    """The colours without the columns that were only named like bands."""
    bands = choice.features[: derivation.n_bands]
    plain = [bands[i] for i in derivation.magnitudes]
    if wanted := [name for name in false if name in plain or choice.errors]:
        raise DnmError(
            f"'{wanted[0]}' is named like a band, and is none; list the bands in --colours."
        )
    true = [name for name in bands if name not in false]
    magnitudes = list(map(true.index, plain))
    return replace(derivation, n_bands=len(true), magnitudes=magnitudes)


def tally(selection: Selection, cleaning: Cleaning) -> Tallies:
    numbers, weight = selection.numbers, selection.choice.weight

    def measure(batches: Batches) -> Iterator[Tallies]:
        return (cleaning.tallies(numbers(batch), weight) for batch in batches)

    found = reduced(selection.values, measure, partial(reduce, operator.add))
    if found is None or found.moments.rows == 0:
        raise DnmError("The table has no rows.")
    return found


def _check(selection: Selection, derivation: Derivation, settings: Settings) -> None:
    choice, numbers = selection.choice, selection.numbers
    features, errors = numbers.names(choice.features), numbers.names(choice.errors)
    if errors and len(errors) != len(features):
        raise DnmError(f"There are {len(features)} features but {len(errors)} errors for them.")
    for name in [*choice.features[: derivation.n_bands], *filter(None, [choice.weight])]:
        if numbers.widths[name]:
            raise DnmError(f"Column '{name}' holds arrays, where single numbers are needed.")
    Grid.of(settings, len(features))  # refuses an image of another size


def _narrowed(table: Table, selection: Selection, settings: Settings) -> Choice | None:
    """The choice of the most variable features, if some are to be left out."""
    choice, numbers, count = selection.choice, selection.numbers, settings.most_variable
    plain = not any(numbers.widths[name] for name in choice.features)
    if count is None and plain and not (settings.convolutional or settings.image or choice.errors):
        in_matrix = all(name in table.layout.elements for name in choice.features)
        other_steps = settings.colours or settings.asinh or settings.missing_codes
        count = MOST_VARIABLE if (choice.counted or in_matrix) and not other_steps else 0
    if count and not plain:
        raise DnmError("--most-variable chooses among named features, and these are in arrays.")
    if not count or count >= len(choice.features):
        return None

    def measure(batches: Batches) -> Iterator[Moments]:
        for values in map(numbers.compact, batches):
            yield Moments.of_sparse(values) if sparse.issparse(values) else Moments.of(values, None)

    moments = reduced(selection.values, measure, partial(reduce, operator.add))
    if moments is None:
        raise DnmError("The table has no rows.")
    # As float32, so that no partitioning can break a tie.
    top = np.argsort(-np.nan_to_num(moments.variance).astype(np.float32), kind="stable")[:count]
    return replace(choice, features=tuple(choice.features[i] for i in sorted(top)))


def survey(selection: Selection, seed: int, n_infinite: int | None) -> _Survey:
    """Infinity is a missing value in the first `n_infinite` features; None stands for all."""
    choice, numbers = selection.choice, selection.numbers
    features = numbers.names(choice.features)
    size = SAMPLE_VALUES // max(len(features), 1)
    sampling = Sampling(seed, 0, max(min(SAMPLE_ROWS, size), 512))

    def merged(parts: list[_Survey]) -> _Survey:
        moments, summaries, seen, distinct = zip(*parts, strict=True)
        categories = {name: set[str]().union(*(c[name] for c in seen)) for name in seen[0]}
        for name, values in categories.items():
            if len(values) > MAX_CATEGORIES:
                raise DnmError(
                    f"Column '{name}' has over {MAX_CATEGORIES:,} values, too many for --one-hot."
                )
        return _Survey(
            reduce(operator.add, moments),
            merge(summaries, sampling),
            categories,
            np.all(distinct, axis=0),
        )

    def measure(batches: Batches) -> Iterator[_Survey]:
        for batch in batches:
            # Errors are checked later: a missing-value code may yet excuse a bad one.
            matrix = numbers(batch)
            blank_infinite(matrix[:, : len(features)][:, :n_infinite])
            values, weights, _ = split(matrix, features, False, choice.weight)
            seen = {
                name: set(numbers.text(batch, name).drop_null().unique().to_pylist())
                for name in choice.categories
            }
            yield _Survey(
                Moments.of(values, weights),
                summarise(Rows(values), sampling),
                seen,
                could_count_rows(values),
            )

    found = reduced(selection.values, measure, merged)
    if found is None or found.moments.rows == 0:
        raise DnmError("The table has no rows.")
    return found


def _left_out(
    selection: Selection, survey: _Survey, settings: Settings, derivation: Derivation
) -> dict[str, str]:
    """Columns that were named, that pair with errors or that have a place in a grid all stay."""
    choice, numbers, summary = selection.choice, selection.numbers, survey.summary
    if choice.errors or settings.image or settings.convolutional:
        return {}
    named = Finder([*settings.features, *choice.features[: derivation.n_bands]])
    facts = numbers.names(choice.features), summary.distinct.values.T, summary.low, summary.high
    present = survey.moments.present
    reasons = {
        name: why_not_a_feature(name, sample, low, high, n_rows, distinct)
        for name, sample, low, high, n_rows, distinct in zip(
            *facts, present, survey.distinct, strict=True
        )
        if name in numbers.widths and not named.has(name) and low <= high
    }
    if numbers.elements or choice.counted:  # a gene such as BID is no identifier
        reasons = {name: why for name, why in reasons.items() if why == "constant"}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    others = np.count_nonzero(summary.low <= summary.high) + len(choice.categories)
    return left_out if len(left_out) < others else {}
