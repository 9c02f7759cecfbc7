"""How a table's numbers become the vectors that are mapped; learned once, stored, replayed.

In order: codes become missing values, features are derived, extremes drawn in, and all is scaled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dnm_spark.analysis.moments import Moments
from dnm_spark.errors import DnmError
from dnm_spark.som.checks import checked_rows, checked_weights
from dnm_spark.som.rows import Rows
from dnm_spark.tables.columns import ColumnChoice, Finder, check_numeric
from dnm_spark.tables.counts import COUNTS_PER_ROW, CountScale, looks_like_counts
from dnm_spark.tables.derivation import Derivation
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.genes import Genes, choose_genes
from dnm_spark.tables.photometry import check_same_bands
from dnm_spark.tables.scaling import Tallies

#: The `scale` of genotypes.
BY_FREQUENCY = "allele frequency"


def split(matrix: np.ndarray, features: list[str], has_errors: bool, weight: str | None) -> Rows:
    """Split an extracted matrix into features, weights and errors, and check their values."""
    n = len(features)
    try:
        weights = checked_weights(matrix[:, -1], len(matrix)) if weight else None
    except DnmError as error:
        raise DnmError(f"Column '{weight}': {error}") from None
    errors = matrix[:, n : 2 * n] if has_errors else None
    return checked_rows(matrix[:, :n], weights, errors, "euclidean", features)


def blank_infinite(values: np.ndarray) -> None:
    """Make infinite values missing, in place. The magnitude of a flux of zero is infinite."""
    values[np.isinf(values)] = np.nan


@dataclass(frozen=True)
class Cleaning:
    """The steps before scaling: blanking codes, deriving features and drawing in extremes."""

    read: list[str]
    has_errors: bool
    extremes: Extremes
    derivation: Derivation

    def derived(self, matrix: np.ndarray, weight: str | None) -> Rows:
        """Blank the missing-value codes and derive the features. This overwrites `matrix`."""
        n, n_bands = len(self.read), self.derivation.n_bands
        blank_infinite(matrix[:, : n if self.extremes.infinite_is_missing else n_bands])
        self.extremes.blank_codes(matrix[:, :n])
        if self.has_errors:  # catalogues mark a failed measurement with an error of 0 or -1
            matrix[:, :n][matrix[:, n : 2 * n] <= 0] = np.nan
        return self.derivation(split(matrix, self.read, self.has_errors, weight))

    def tallies(self, matrix: np.ndarray, weight: str | None) -> Tallies:
        """Clean a batch and measure it, counting the values that were changed."""
        read = matrix[:, : len(self.read)]
        empty = np.isnan(read).sum(axis=0)
        values, weights, _ = self.derived(matrix, weight)
        coded, tamed = np.isnan(read).sum(axis=0) - empty, self.extremes.count_beyond(values)
        self.extremes.tame(values)
        ends = (end.reduce(values, axis=0, initial=np.nan) for end in (np.fmin, np.fmax))
        return Tallies(Moments.of(values, weights), next(ends), next(ends), coded, tamed)


@dataclass(frozen=True)
class Preparation:
    """How a model cleans and scales rows, as learned from its training table.

    Call it on an extracted matrix to get the prepared rows. Its lists have an entry per feature.
    """

    choice: ColumnChoice
    widths: dict[str, int | None]  # of the feature and error columns; None for a plain one
    features: list[str]
    missing: list[int]
    used: list[bool]  # False for a feature that never had a value
    centre: list[float]
    spread: list[float]
    rows: int
    mean_weight: float
    extremes: Extremes
    coded: list[int]  # per value read
    tamed: list[int]
    left_out: dict[str, str]  # columns that were chosen but are no features, and why
    derivation: Derivation = field(default_factory=Derivation)
    scale: str = ""
    chosen_from: int | None = None  # where only the most variable features were kept
    logged: bool = False  # the table held the logarithms of counts
    batches: dict[str, int] = field(default_factory=dict)  # the rows of each
    aliases: dict[str, str] = field(default_factory=dict)  # of genes
    shares: list[float] = field(default_factory=list)  # of a row's total, per counted gene

    @staticmethod
    def of(
        extractor: Extractor, cleaning: Cleaning, tallies: Tallies, centre: list, spread: list
    ) -> "Preparation":
        """Assemble a preparation from what the passes over the table found."""
        moments = tallies.moments
        if not moments.mass.any():
            raise DnmError("No row can be mapped: each has zero weight or only missing values.")
        return Preparation(
            choice=extractor.choice,
            widths={name: extractor.widths[name] for name in extractor.choice.numeric},
            features=cleaning.derivation.names(cleaning.read),
            missing=(moments.rows - moments.present).tolist(),
            used=(moments.mass > 0).tolist(),
            centre=centre,
            spread=spread,
            rows=moments.rows,
            mean_weight=float(moments.mass.sum() / moments.present.sum()),
            extremes=cleaning.extremes,
            coded=tallies.coded.tolist(),
            tamed=tallies.tamed.sum(axis=1).tolist(),
            left_out={},
            derivation=cleaning.derivation,
        )

    @property
    def are_genotypes(self) -> bool:
        return self.scale == BY_FREQUENCY

    @property
    def count_scale(self) -> CountScale | None:
        """How to recover the counts behind prepared rows, if every feature is a count."""
        if not self.choice.counted or self.choice.categories:
            return None
        centre, spread = (part.astype(np.float32) for part in self._arrays[1:])
        return CountScale(centre, spread)

    @cached_property
    def n_features(self) -> int:
        return sum(self.used)

    @cached_property
    def used_features(self) -> list[str]:
        """The names of the features that are mapped."""
        return [name for name, used in zip(self.features, self.used, strict=True) if used]

    @property
    def steps(self) -> list[str]:
        """What is done to the table as a whole, in words."""
        choice, derivation = self.choice, self.derivation
        kept = "the common variants" if self.are_genotypes else "the most variable"
        steps = {
            f"counts of {len(choice.counted):,} columns scaled to {COUNTS_PER_ROW:,} a row, "
            "then log1p": choice.counted,
            f"{kept} of {self.chosen_from or 0:,} features kept": self.chosen_from,
            f"colours of {', '.join(choice.features[: derivation.n_bands])}": derivation.n_bands,
            f"asinh with cofactor {derivation.cofactor or 0:g}": derivation.cofactor,
            **{
                f"{name} one-hot ({len(x):,} values)": True for name, x in choice.categories.items()
            },
            "distances weighed by the errors": choice.errors,
            f"{self.scale} scaling": self.scale not in ("", "none"),
            f"differences between {len(self.batches):,} batches of {choice.batch} taken out": (
                len(self.batches) > 1
            ),
        }
        return [words for words, done in steps.items() if done]

    @cached_property
    def cleaning(self) -> Cleaning:
        read = Extractor(self.choice, self.widths, {}).features
        return Cleaning(read, bool(self.choice.errors), self.extremes, self.derivation)

    def __call__(self, matrix: np.ndarray, weight: str | None) -> Rows:
        """Clean and scale an extracted matrix, giving float32 rows.

        If `weight` names a column, that is the matrix's last.

        The matrix's features are overwritten.
        """
        if self.logged and looks_like_counts(matrix[:, : len(self.cleaning.read)]):
            raise DnmError(
                "The table holds raw counts, and the model was trained on their logarithms. "
                "Normalise it as the training table was, or train on raw counts."
            )
        rows = self.cleaning.derived(matrix, weight)
        self.extremes.tame(rows.values, rows.errors)
        used, centre, spread = self._arrays
        with np.errstate(over="ignore"):
            level = rows.values[:, used]
            level -= centre
            values = np.divide(
                level, spread, np.empty(level.shape, np.float32), casting="same_kind"
            )
            errors = None if rows.errors is None else (rows.errors[:, used] / spread).astype("f4")
        return checked_rows(values, rows.weights, errors, "euclidean", self.used_features)

    def measured(self, matrix: np.ndarray, weight: str | None) -> Rows:
        """The features in the table's units, with NaN for missing codes. Overwrites the matrix."""
        plain = replace(self.cleaning, derivation=replace(self.derivation, cofactor=None))
        rows = plain.derived(matrix, weight)
        return Rows(rows.values[:, self._arrays[0]], rows.weights)

    def known_share(self, values: np.ndarray) -> np.ndarray:
        """The share of its features that each prepared row has; 0 if it has none of the colours."""
        known, n_colours = ~np.isnan(values), sum(self.used[: max(self.derivation.n_bands - 1, 0)])
        share = known.mean(axis=1, dtype=np.float32)
        return share * known[:, :n_colours].any(axis=1) if n_colours else share

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Convert scaled rows back to the table's units."""
        used, centre, spread = self._arrays
        restored = values * spread + centre
        self._used_extremes.restore(restored)
        measured = np.arange(len(self.used)) < len(self.used) - self.derivation.n_indicators
        self.derivation.restore(restored, measured[used])
        return restored

    @cached_property
    def _used_extremes(self) -> Extremes:
        return self.extremes.of(self.used)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        used = slice(None) if all(self.used) else np.array(self.used)
        return used, np.array(self.centre)[used], np.array(self.spread)[used]

    def for_table(self, extractor: Extractor, tallies: Tallies) -> "Preparation":
        """Return the same cleaning and scaling, with another table's column names and counts."""
        new = Preparation.of(extractor, self.cleaning, tallies, self.centre, self.spread)
        kept = "used", "left_out", "scale", "chosen_from", "logged", "batches", "aliases"
        return replace(new, **{name: getattr(self, name) for name in kept})

    def match(
        self,
        columns: Mapping[str, bool],
        aliases: Mapping[str, str] | None = None,
        training: bool = False,
        extras: Sequence[str] = (),
        label: str | None = None,
        passed: Sequence[str] = (),
    ) -> ColumnChoice:
        """Find the model's columns in another table, by name.

        Unless `training`, the table needs no id, label, batch or weight, and may lack some genes or
        variants. Genes are also found by the table's `aliases`.

        `label` is carried in place of the model's own.
        """
        old, finder = self.choice, Finder(columns)

        def carried(name: str | None) -> str | None:
            return finder.find(name) if name and (training or finder.has(name)) else None

        are_genes = old.counted or self.are_genotypes or self.aliases or self.logged
        if are_genes and not any(self.widths[name] for name in old.features):
            kind, offered = (
                "variants" if self.are_genotypes else "genes",
                Genes(columns, aliases or {}),
            )
            genes = choose_genes(old, self.aliases, self.shares, offered, kind, all_needed=training)
        else:
            features, counted = (tuple(map(finder.find, x)) for x in (old.features, old.counted))
            genes = ColumnChoice(features, counted=counted)
        new = replace(
            genes,
            errors=tuple(map(finder.find, old.errors)),
            weight=carried(old.weight) if training else None,
            id=carried(old.id),
            label=label or carried(old.label),
            extras=tuple(extras),
            passed=tuple(passed),
            categories={finder.find(name): known for name, known in old.categories.items()},
            batch=carried(old.batch),
        )
        check_same_bands(old.features[: self.derivation.n_bands], new.features)
        return check_numeric(new, columns)

    def check_widths(self, extractor: Extractor) -> None:
        """Refuse a table whose arrays differ in length from those of the training table."""
        old = self.choice
        for was, now in zip(old.features + old.errors, extractor.choice.numeric, strict=False):
            expected, found = self.widths[was] or 1, extractor.widths[now] or 1
            if found != expected:
                raise DnmError(
                    f"Column '{now}' has {found} values a row; the model needs {expected}."
                )
