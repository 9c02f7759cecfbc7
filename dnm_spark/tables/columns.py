"""Choosing columns by name or pattern."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dnm_spark.errors import DnmError
from dnm_spark.settings import TableSettings

#: pandas saves its index under these names; a row counter says nothing about a row.
_INDEX_PREFIXES = ("__index_level_", "Unnamed: ")


@dataclass(frozen=True)
class Choice:
    """The table's own names for the columns that play each part."""

    features: tuple[str, ...]
    errors: tuple[str, ...] = ()
    weight: str | None = None
    id: str | None = None
    label: str | None = None
    extras: tuple[str, ...] = ()  # numbers that only ride along

    @property
    def numeric(self) -> tuple[str, ...]:
        return (*self.features, *self.errors, *self.extras, *([self.weight] if self.weight else []))


def choose(numeric: Mapping[str, bool], settings: TableSettings) -> Choice:
    """`numeric` tells, for each column in the table's order, whether it holds numbers."""
    id_, label, weight = (
        name and find(name, numeric) for name in (settings.id, settings.label, settings.weight)
    )
    excluded = {name for entry in settings.exclude for name in _matches(entry, numeric)}

    def expand(entries: Sequence[str], taken: Collection[str | None]) -> tuple[str, ...]:
        # A pattern passes over what cannot be a feature; a name must be obeyed or refused.
        names = []
        for entry in entries:
            found = _matches(entry, numeric)
            if entry not in numeric and _is_pattern(entry):
                found = [name for name in found if numeric[name] and name not in taken]
                found = [name for name in found if not name.startswith(_INDEX_PREFIXES)]
                if not found and settings.features:
                    raise DnmError(f"'{entry}' matches no numeric column that can be a feature.")
            names += found
        return tuple(name for name in dict.fromkeys(names) if name not in excluded)

    errors = expand(settings.errors, {id_, label, weight})
    features = expand(settings.features or ["*"], {id_, label, weight, *errors})
    if not features:
        raise DnmError(f"No numeric feature column is left among {_listed(numeric)}.")
    return check_numeric(Choice(features, errors, weight, id_, label), numeric)


def matching(entries: Sequence[str], numeric: Mapping[str, bool]) -> list[str]:
    """The columns so named, and the numeric ones that fit the patterns."""
    found = [(entry, name) for entry in entries for name in _matches(entry, numeric)]
    return list({name: 0 for entry, name in found if numeric[name] or not _is_pattern(entry)})


def check_numeric(choice: Choice, numeric: Mapping[str, bool]) -> Choice:
    for name in choice.numeric:
        if not numeric[name]:
            raise DnmError(f"Column '{name}' does not hold numbers.")
    return choice


def has(name: str, columns: Collection[str]) -> bool:
    return _folded(name) in map(_folded, columns)


def find(name: str, columns: Collection[str]) -> str:
    """The column of that name or, failing that, the one that differs only in case or padding."""
    if name in columns:
        return name
    alike = [column for column in columns if _folded(column) == _folded(name)]
    if len(alike) > 1:
        raise DnmError(f"'{name}' could mean any of {_listed(alike)}.")
    if not alike:
        close = difflib.get_close_matches(name, columns, 1)
        hint = f"did you mean '{close[0]}'?" if close else f"it has {_listed(columns)}."
        raise DnmError(f"The table has no column '{name}'; {hint}")
    return alike[0]


def _matches(entry: str, columns: Collection[str]) -> list[str]:
    if entry in columns or not _is_pattern(entry):
        return [find(entry, columns)]
    found = [name for name in columns if fnmatchcase(name, entry)]
    found = found or [name for name in columns if fnmatchcase(_folded(name), _folded(entry))]
    if not found:
        raise DnmError(f"No column matches '{entry}'; the table has {_listed(columns)}.")
    return found


def _is_pattern(entry: str) -> bool:
    return any(mark in entry for mark in "*?[")


def _folded(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(f"'{name}'" for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
