"""Deciding how to prepare a table: its features, missing-value codes, extremes and scaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.som.size import check_memory
from dnm_spark.som.summary import Summary
from dnm_spark.tables import passes
from dnm_spark.tables.alleles import prepare_genotypes
from dnm_spark.tables.batch_column import learn_batches
from dnm_spark.tables.categories import spelled_once
from dnm_spark.tables.codes import KNOWN_CODES
from dnm_spark.tables.columns import AUTO, ColumnChoice, Finder, choose
from dnm_spark.tables.counts import looks_logged
from dnm_spark.tables.derivation import Derivation
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.identifiers import why_not_a_feature
from dnm_spark.tables.layout import EMBEDDING, GENOTYPES
from dnm_spark.tables.passes import ChosenColumns, Profile, S, Table
from dnm_spark.tables.photometry import check_magnitudes
from dnm_spark.tables.preparation import Cleaning, Preparation
from dnm_spark.tables.scaling import Tallies, centre_and_spread
from dnm_spark.tables.variability import most_variable

MOST_VARIABLE = 2000


def chosen(table: Table, settings: Settings) -> tuple[ColumnChoice, Derivation]:
    """Choose the table's features, id, label and so on, and the features to derive from them."""
    layout = table.layout
    choice, bands, plain = choose(layout.numeric, settings, layout.annotations)
    other_steps = settings.colours or settings.asinh or settings.missing_codes or settings.errors
    in_matrix = all(name in layout.elements for name in choice.features)
    if settings.counts or (
        settings.counts is None
        and not settings.genotypes
        and table.holds_counts
        and in_matrix
        and not other_steps
    ):
        # Genes that are named are a few of those that make up a cell's total.
        genes = layout.elements if in_matrix else {}
        every = [name for name in genes if name != choice.label and name not in layout.annotations]
        choice = replace(choice, counted=tuple(dict.fromkeys([*every, *choice.features])))
    magnitudes = [i for i, name in enumerate(bands) if name in plain]
    return choice, Derivation(len(bands), magnitudes, settings.asinh)


def learn_preparation(
    table: Table[S], choice: ColumnChoice, derivation: Derivation, settings: Settings
) -> tuple[S, Preparation]:
    """Learn how to prepare the chosen columns.

    Also returns their selection, less the columns that turned out to be no features.
    """
    _check(table.select(choice), derivation, settings)
    batches = learn_batches(table, choice)
    if _are_genotypes(table, choice, settings):
        selection, learned = prepare_genotypes(table, choice, settings.min_maf)
    else:
        selection, learned = _learn(table, choice, derivation, settings, list(batches))
    known = table.layout.aliases
    aliases = {name: known[name] for name in choice.counted or choice.features if name in known}
    return selection, replace(learned, batches=batches, aliases=aliases)


def _learn(
    table: Table[S],
    choice: ColumnChoice,
    derivation: Derivation,
    settings: Settings,
    batches: list[str],
) -> tuple[S, Preparation]:
    selection, n_chosen = table.select(choice), len(choice.features)
    narrowed, shares = _narrowed(table, selection, settings, batches)
    selection = table.select(narrowed) if narrowed else selection
    if settings.map:
        n_features = max(len(selection.extractor.features) - bool(derivation.n_bands), 1)
        check_memory(settings.plan().lattice(settings.map), settings.n_latent(n_features))
    choice, as_they_are = selection.choice, bool(narrowed or choice.counted)
    scale = settings.scale
    if scale == "auto":
        own_scale = settings.image or as_they_are or table.layout.kind == EMBEDDING
        scale = "shared" if own_scale else "standard"

    codes = [] if as_they_are else settings.missing_codes
    every_infinity = not np.isfinite(codes or []).all()
    found = passes.profile(selection, settings.seed, None if every_infinity else derivation.n_bands)
    left_out = _left_out(selection, found, settings, derivation)
    names, summary = selection.extractor.names(choice.features), found.summary
    sample = summary.distinct.values
    known = [*KNOWN_CODES, 0] if derivation.n_bands else KNOWN_CODES  # no magnitude is 0
    everywhere = codes is not None
    codes = known if codes is None else codes
    extremes = learn_codes(summary, codes, everywhere, derivation.n_bands)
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

    cleaning = Cleaning(selection.extractor.features, bool(choice.errors), extremes, derivation)
    low, high = summary.low[kept], summary.high[kept]
    if choice.errors or derivation != Derivation() or extremes.touch(low, high):
        tallies = passes.tally(selection, cleaning)
        if (wider := extremes.widened(tallies.tamed, tallies.moments.present)) != extremes:
            cleaning = replace(cleaning, extremes=wider)
            tallies = passes.tally(selection, cleaning)
    else:
        none = np.zeros((len(low), 1), int)
        tallies = Tallies(found.moments.of_some(kept), low, high, none[:, 0], none)
    cleaning.extremes.tame(sample)
    centre, spread = centre_and_spread(scale, tallies, sample, derivation.n_indicators)
    extractor = selection.extractor
    learned = Preparation.of(extractor, cleaning, tallies, centre.tolist(), spread.tolist())
    learned = replace(learned, left_out=left_out, scale=scale, logged=logged, shares=shares)
    return selection, replace(learned, chosen_from=n_chosen if narrowed else None)


def _are_genotypes(table: Table, choice: ColumnChoice, settings: Settings) -> bool:
    if settings.genotypes is not None:
        return settings.genotypes
    other = settings.asinh, settings.most_variable, settings.missing_codes, settings.scale != "auto"
    as_read = not (any(other) or choice.counted or choice.categories or choice.errors)
    only_variants = table.layout.annotations.isdisjoint(choice.features)
    return table.layout.kind == GENOTYPES and as_read and only_variants


def decided(settings: Settings, preparation: Preparation) -> Settings:
    """The settings with the autoencoder that `auto` means for this table."""
    if settings.autoencoder == "auto":
        settings = settings.changed(
            {"autoencoder": "pca" if preparation.are_genotypes else "basic"}
        )
    if settings.loss == "counts" and not (preparation.count_scale and settings.may_use_likelihood):
        raise DnmError("--loss counts needs a dense network, and counts as the only features.")
    return settings


def learn_codes(
    summary: Summary, codes: list[float], everywhere: bool, n_bands: int = 0
) -> Extremes:
    """Learn in which columns the `codes` mean a missing value.

    That is in all of them if `everywhere`, and otherwise where the codes stand out.
    """
    # The table's own ends show a long tail that the sample may have missed.
    ends = np.array([summary.low, summary.high])
    sample = summary.distinct.values
    seen = [end.reduce(sample, initial=np.nan) for end in (np.fmin, np.fmax)]
    ends[(ends == seen[0]) | (ends == seen[1])] = np.nan
    repeats = np.append(summary.repeats, [1, 1])
    return Extremes.with_codes(np.vstack([sample, ends]), codes, everywhere, repeats, n_bands)


def missing_codes(
    table: Table,
    selection: ChosenColumns,
    preparation: Preparation,
    settings: Settings,
    columns: Sequence[str],
) -> dict[str, list[float]]:
    """Return the missing-value codes of these `columns`, and of each element of their arrays.

    A feature has the codes that the model learned. Any other column is judged by its own values,
    which costs a pass over those columns.
    """
    extremes, n_bands = preparation.extremes, preparation.derivation.n_bands
    judged = {*selection.choice.features, *selection.choice.counted}
    codes = {name: list[float]() for name in columns}
    for i, name in enumerate(selection.extractor.features):
        codes[name] = extremes.codes_of(i, is_band=i < n_bands)
    return codes | codes_of_columns(table, settings, [x for x in columns if x not in judged])


def codes_of_columns(
    table: Table, settings: Settings, columns: Sequence[str]
) -> dict[str, list[float]]:
    """Find the missing-value codes of some columns from their own values."""
    layout, given = table.layout, settings.missing_codes
    codes = {name: list[float]() for name in columns}
    numeric = tuple(x for x in columns if layout.numeric[x] and x not in layout.elements)
    if numeric and given != []:
        own = table.select(ColumnChoice(numeric))
        summary = passes.profile(own, settings.seed, None).summary
        learned = learn_codes(summary, [*KNOWN_CODES, *(given or [])], everywhere=False)
        codes |= {name: learned.codes_of(i) for i, name in enumerate(own.extractor.features)}
    return codes


def _without_bands(false: list[str], derivation: Derivation, choice: ColumnChoice) -> Derivation:
    """Remove from the derivation the `false` bands, which were only named like magnitudes."""
    bands = choice.features[: derivation.n_bands]
    plain = [bands[i] for i in derivation.magnitudes]
    if wanted := [name for name in false if name in plain or choice.errors]:
        raise DnmError(
            f"'{wanted[0]}' is named like a band, and is none; list the bands in --colours."
        )
    true = [name for name in bands if name not in false]
    magnitudes = list(map(true.index, plain))
    return replace(derivation, n_bands=len(true), magnitudes=magnitudes)


def _check(selection: ChosenColumns, derivation: Derivation, settings: Settings) -> None:
    choice, extractor = selection.choice, selection.extractor
    features, errors = extractor.names(choice.features), extractor.names(choice.errors)
    if errors and len(errors) != len(features):
        raise DnmError(f"There are {len(features)} features but {len(errors)} errors for them.")
    for name in [*choice.features[: derivation.n_bands], *filter(None, [choice.weight])]:
        if extractor.widths[name]:
            raise DnmError(f"Column '{name}' holds arrays, where single numbers are needed.")
    settings.image_shape(len(features))  # refuses an image of another size


def _narrowed(
    table: Table, selection: ChosenColumns, settings: Settings, batches: list[str]
) -> tuple[ColumnChoice | None, list[float]]:
    """Narrow the choice to the most variable features; None if all are to be kept.

    Also returns each counted gene's mean share of a row's total.
    """
    choice, extractor, count = selection.choice, selection.extractor, settings.most_variable
    plain = not any(extractor.widths[name] for name in choice.features)
    if count is None and plain and not (settings.convolutional or settings.image or choice.errors):
        in_matrix = all(name in table.layout.elements for name in choice.features)
        other_steps = settings.colours or settings.asinh or settings.missing_codes
        count = MOST_VARIABLE if (choice.counted or in_matrix) and not other_steps else 0
    if count and not plain:
        raise DnmError("--most-variable chooses among named features, and these are in arrays.")
    narrows = bool(count and count < len(choice.features))
    if not (narrows or (choice.counted and plain)):
        return None, []

    sums = passes.gene_sums(selection, batches)
    shares = (sums.shares / (sums.shares.sum() or 1)).round(9).tolist()
    if not (count and narrows):
        return None, shares
    top = most_variable(sums, count, bool(choice.counted))
    return replace(choice, features=tuple(choice.features[i] for i in top)), shares


def _left_out(
    selection: ChosenColumns, found: Profile, settings: Settings, derivation: Derivation
) -> dict[str, str]:
    """Find the columns to leave out, such as row counters, each with the reason.

    Columns that were named, that pair with errors or that have a place in a grid all stay.
    """
    choice, extractor, summary = selection.choice, selection.extractor, found.summary
    if choice.errors or settings.image or settings.convolutional:
        return {}
    named = Finder([*settings.features, *choice.features[: derivation.n_bands]])
    facts = extractor.names(choice.features), summary.distinct.values.T, summary.low, summary.high
    present = found.moments.present
    reasons = {
        name: why_not_a_feature(name, sample, low, high, n_rows, distinct)
        for name, sample, low, high, n_rows, distinct in zip(
            *facts, present, found.distinct, strict=True
        )
        if name in extractor.widths and not named.has(name) and low <= high
    }
    if extractor.elements or choice.counted:  # a gene such as BID is no identifier
        reasons = {name: why for name, why in reasons.items() if why == "constant"}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    others = np.count_nonzero(summary.low <= summary.high) + len(choice.categories)
    return left_out if len(left_out) < others else {}
