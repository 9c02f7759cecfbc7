"""Matching genes between tables, which may name them by symbol or by Ensembl id."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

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


def _folded(name: str) -> str:
    return _VERSION.sub(r"\1", name.strip().casefold())
