"""Finding a survey's magnitudes, and their errors, by the names that catalogues give them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dnm_spark.errors import DnmError

BANDS = "ugrizyjhk"  # from blue to red

_BAND = re.compile(f"(?i)(?:(?<![a-z])|(?<=mag))[{BANDS}](?:(?![a-z])|(?=mag))")
_ERROR = re.compile(r"(?i)err|sig|unc|^e_|^d\{")
_MAGNITUDE = re.compile(r"(?i)mag|^\{\}$|^dered")


def in_band_order(names: Sequence[str]) -> list[str]:
    """Sorted from blue to red if the names differ only in their band; otherwise as they are."""
    families = _families(names).values()
    return next((list(f.values()) for f in families if len(f) == len(names)), list(names))


def magnitudes(columns: Iterable[str]) -> list[str]:
    found = [
        list(family.values())
        for pattern, family in _families(columns).items()
        if len(family) > 2 and _MAGNITUDE.search(pattern) and not _ERROR.search(pattern)
    ]
    if len(found) != 1:
        kinds = " and ".join(f"'{family[0]}'" for family in found[:4])
        cause = f"several kinds of magnitude, such as {kinds}" if found else "no known magnitudes"
        raise DnmError(f"The table has {cause}; list the bands in --colours.")
    return found[0]


def errors_of(bands: Sequence[str], columns: Iterable[str]) -> list[str]:
    """The columns named like the bands but for a mark such as err; none if there is no such set."""
    own = next(((p, f) for p, f in _families(bands).items() if len(f) == len(bands)), None)
    for pattern, family in _families(columns).items():
        alike = own and _ERROR.search(pattern) and _stem(pattern) == _stem(own[0])
        if own and alike and own[1].keys() <= family.keys():
            errors = {own[1][band]: family[band] for band in own[1]}
            return [errors[name] for name in bands]
    return []


def _families(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """For each pattern, such as `mag_{}_lsst`, its columns by band, from blue to red."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        for mark in _BAND.finditer(name):
            pattern = f"{name[: mark.start()]}{{}}{name[mark.end() :]}"
            families[pattern][BANDS.index(mark[0].lower())] = name
    return {pattern: dict(sorted(family.items())) for pattern, family in families.items()}


def _stem(pattern: str) -> str:
    return re.sub(r"error|err|sigma|sig|unc|^e_|mag|[\W_]", "", pattern.lower())
