"""Choosing columns by name or pattern."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dnm_spark.errors import DnmError
from dnm_spark.settings import TableSettings
from dnm_spark.tables import photometry

#: pandas and R save their index under these names; a row counter says nothing about a row.
_INDEX_PREFIXES = ("__index_level_", "Unnamed: ")
AUTO = ["auto"]


@dataclass(frozen=True)
class ColumnChoice:
    """Which columns are the features, errors, weight, id and label, by the table's own names."""

    features: tuple[str, ...]
    errors: tuple[str, ...] = ()
    weight: str | None = None
    id: str | None = None
    label: str | None = None
    extras: tuple[str, ...] = ()  # numbers that only ride along
    counted: tuple[str, ...] = ()  # if the features are counts, those that make a row's total
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of one-hot columns
    passed: tuple[str, ...] = ()  # columns that go along with the rows, in their own types
    batch: str | None = None
    absent: tuple[str, ...] = ()  # of a model's genes or variants, those that this table lacks
    counted_share: float = 1.0  # of a typical row's total, what the `counted` genes make up

    @property
    def numeric(self) -> tuple[str, ...]:
        """The columns that are read as numbers, in the order of the extracted matrix."""
        return (*self.features, *self.errors, *self.extras, *([self.weight] if self.weight else []))

    @property
    def read(self) -> list[str]:
        """The table's columns that are needed to encode its rows."""
        names = *self.numeric, *self.counted, *self.categories, *filter(None, [self.batch])
        absent = set(self.absent)
        return [name for name in dict.fromkeys(names) if name not in absent]

    @property
    def indicators(self) -> list[str]:
        """The names of the one-hot features, such as `proto=tcp`."""
        return [f"{name}={value}" for name, known in self.categories.items() for value in known]

    @property
    def carried(self) -> dict[str, str | None]:
        """The columns copied to the results: `id` (None for a row's position) and any `label`."""
        return {"id": self.id} | ({"label": self.label} if self.label else {})


class Finder:
    """Finds columns by name: exactly or, failing that, ignoring case, spaces and underscores."""

    def __init__(self, columns: Collection[str]) -> None:
        self._columns, self._alike = columns, defaultdict(list)
        for column in columns:
            self._alike[_folded(column)].append(column)

    def has(self, name: str) -> bool:
        return bool(self._alike.get(_folded(name)))

    def find(self, name: str) -> str:
        """Return the column that `name` means, or raise an error that suggests one."""
        alike = self._alike.get(_folded(name), [])
        if name in alike:
            return name
        if len(alike) > 1:
            raise DnmError(f"'{name}' could mean any of {some_of(alike)}.")
        if not alike:
            close = difflib.get_close_matches(name, self._columns, 1)
            hint = f"did you mean '{close[0]}'?" if close else f"it has {some_of(self._columns)}."
            raise DnmError(f"The table has no column '{name}'; {hint}")
        return alike[0]

    def is_pattern(self, entry: str) -> bool:
        """Whether `entry` has wildcards, and is not itself a column's name."""
        return any(mark in entry for mark in "*?[") and not self.has(entry)

    def matches(self, entry: str) -> list[str]:
        """Return the columns that a name or a pattern means; there must be at least one."""
        if not self.is_pattern(entry):
            return [self.find(entry)]
        columns = self._columns
        found = [name for name in columns if fnmatchcase(name, entry)]
        found = found or [name for name in columns if fnmatchcase(_folded(name), _folded(entry))]
        if not found:
            raise DnmError(f"No column matches '{entry}'; the table has {some_of(columns)}.")
        return found


def find(name: str, columns: Collection[str]) -> str:
    return Finder(columns).find(name)


def choose(
    numeric: Mapping[str, bool], settings: TableSettings, annotations: Collection[str] = ()
) -> tuple[ColumnChoice, list[str], list[str]]:
    """Choose a table's columns as the settings ask.

    Returns the choice, the bands for colours (which come first among its features), and the columns
    that are features as they are.

    `numeric` tells, for each column in the table's order, whether it holds numbers.
    """
    finder = Finder(numeric)
    named = settings.id, settings.label, settings.weight, settings.batch
    id_, label, weight, batch = (name and finder.find(name) for name in named)
    if batch and batch == label:
        raise DnmError(
            f"'{batch}' is both the batch and the label, so the differences between the classes "
            "would be taken out; give it as only one."
        )
    excluded = {name for entry in settings.exclude for name in finder.matches(entry)}
    # Spark ML and most public tables call the class column so, and users forget to say it.
    taken = {id_, label, weight, batch, *annotations}
    taken |= {name for name in numeric if _folded(name) == "label"}

    def expand(entries: Sequence[str], numbers: bool = True) -> list[str]:
        # A pattern passes over what cannot play the part; a name must be obeyed or refused.
        names = []
        for entry in entries:
            found = finder.matches(entry)
            if finder.is_pattern(entry):
                found = [name for name in found if numeric[name] == numbers and name not in taken]
                found = [name for name in found if not name.startswith(_INDEX_PREFIXES)]
                if not found and entry != "*":
                    kind = "numeric" if numbers else "text"
                    raise DnmError(f"'{entry}' matches no {kind} column that can be a feature.")
            names += found
        return [name for name in dict.fromkeys(names) if name not in excluded]

    free = [n for n in numeric if numeric[n] and n not in excluded and n not in taken]
    categories: dict[str, tuple[str, ...]] = dict.fromkeys(
        expand(settings.one_hot, numbers=False), ()
    )
    errors = [] if settings.errors == AUTO else expand(settings.errors)
    taken |= {*categories, *errors}
    colours = photometry.magnitudes(free) if settings.colours == AUTO else expand(settings.colours)
    if any(map(finder.is_pattern, settings.colours)):
        colours, errors = photometry.in_band_order(colours), photometry.in_band_order(errors)
    if len(colours) == 1:
        raise DnmError(f"A colour needs two bands, and --colours gives only '{colours[0]}'.")
    plain = expand(settings.features or ["*"] * (not colours))
    features = tuple(dict.fromkeys(colours + plain))
    if not features and not categories:
        raise DnmError(f"No numeric feature column is left among {some_of(numeric)}.")
    if settings.errors == AUTO and not (errors := photometry.errors_of(features, free)):
        raise DnmError(f"No columns look like the errors of {some_of(features)}; list them.")
    choice = ColumnChoice(
        features, tuple(errors), weight, id_, label, categories=categories, batch=batch
    )
    if label in (*choice.numeric, *categories):
        raise DnmError(f"'{label}' is the label, so it cannot also be used in training.")
    return check_numeric(choice, numeric), colours, plain


def matching(entries: Sequence[str], numeric: Mapping[str, bool]) -> list[str]:
    """Expand names and patterns into columns. A pattern matches only numeric ones."""
    finder = Finder(numeric)
    found = [(finder.is_pattern(entry), finder.matches(entry)) for entry in entries]
    return list({n: 0 for pattern, names in found for n in names if numeric[n] or not pattern})


def check_numeric(choice: ColumnChoice, numeric: Mapping[str, bool]) -> ColumnChoice:
    """Return `choice`, or refuse it if a column that must hold numbers does not."""
    for name in (*choice.numeric, *choice.counted):
        if not numeric.get(name, True):
            hint = "; --one-hot makes features of text" if name in choice.features else ""
            raise DnmError(f"Column '{name}' does not hold numbers{hint}.")
    return choice


def some_of(names: Collection[str], most: int = 12) -> str:
    """Quote the first few names for a message, and count the rest."""
    shown = ", ".join(f"'{name}'" for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _folded(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())
