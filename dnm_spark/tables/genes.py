"""Matching genes between tables, which may name them by symbol or by Ensembl id."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.tables.columns import ColumnChoice, some_of

#: Another table must have these shares of a model's genes, and of a typical row's counts.
FEWEST_GENES, FEWEST_COUNTS = 0.5, 0.25

_VERSION = re.compile(r"^(ens[a-z]*\d+)\.\d+$")
_MITOCHONDRIAL = re.compile(r"(?i)mt[-._:]")


class Genes(NamedTuple):
    """A table's genes, and the second name of those that have one."""

    names: Collection[str]
    aliases: Mapping[str, str]

    def found_in(self, other: "Genes") -> dict[str, str]:
        """The other table's name for each of these genes that it has too, in this one's order."""
        if list(self.names) == list(other.names):
            return dict(zip(self.names, self.names, strict=True))
        # Symbols repeat, and are told apart by a number that follows the file's order. Ids do not.
        ways: list[tuple[Callable, Callable]] = [
            (self._alias, other._alias),
            (str, str),
            (_folded, _folded),
            (_folded, other._alias),
            (self._alias, _folded),
        ]
        found: dict[str, str] = {}
        for own_key, other_key in ways:
            taken = set(found.values())
            free = {other_key(name): name for name in other.names if name not in taken}
            for name in self.names:
                if name not in found and (key := own_key(name)) and key in free:
                    found[name] = free.pop(key)
        return {name: found[name] for name in self.names if name in found}

    def are_mitochondrial(self) -> list[bool]:
        """Which genes have a symbol such as MT-CO1."""
        both = ((name, self.aliases.get(name, "")) for name in self.names)
        return [any(map(_MITOCHONDRIAL.match, names)) for names in both]

    def _alias(self, name: str) -> str:
        return _folded(self.aliases.get(name, ""))


def choose_genes(
    old: ColumnChoice,
    aliases: Mapping[str, str],
    shares: Sequence[float],
    offered: Genes,
    kind: str,
    all_needed: bool,
) -> ColumnChoice:
    """Find a model's features and counted genes among those `offered`, and say what was matched.

    `shares` are the counted genes' shares of a row's total, where the model has them. Messages
    call the features `kind`.
    """
    found = Genes(dict.fromkeys(old.counted + old.features), aliases).found_in(offered)
    lacking = [name for name in old.features if name not in found]
    words = f"{len(old.features) - len(lacking):,} of the model's {len(old.features):,} {kind}"
    if len(lacking) > (0 if all_needed else (1 - FEWEST_GENES) * len(old.features)):
        raise DnmError(
            f"The table has only {words}. It lacks {some_of(lacking, 4)}, and has names such as "
            f"{some_of(list(offered.names)[-4:])}."
        )
    # Tables are often stripped of the genes that no cell expresses.
    counted = tuple(found[name] for name in old.counted if name in found)
    share = 1 - sum(x for name, x in zip(old.counted, shares, strict=False) if name not in found)
    if share < FEWEST_COUNTS if shares else len(counted) < len(old.counted) / 2:
        raise DnmError(
            f"The table has {len(counted):,} of the {len(old.counted):,} columns whose counts make "
            "up a row's total, so its rows would be normalised differently."
        )
    renamed = sum(found.get(name, name).casefold() != name.casefold() for name in old.features)
    if lacking or renamed:
        words += f", {renamed:,} of them under another name" * bool(renamed)
        words += f". Those that it lacks count as missing: {some_of(lacking, 4)}" * bool(lacking)
        warnings.warn(f"The table has {words}.", DnmWarning, stacklevel=1)
    absent = {name: f"{name} (absent)" for name in lacking}
    return ColumnChoice(
        features=tuple(found.get(name) or absent[name] for name in old.features),
        counted=counted,
        absent=tuple(absent.values()),
        counted_share=share * old.counted_share,
    )


def _folded(name: str) -> str:
    return _VERSION.sub(r"\1", name.strip().casefold().replace(" ", "_"))
