"""Finding a survey's magnitudes, and their errors, by the names that catalogues give them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dnm_spark.errors import DnmError

BANDS = "ugrizyjhk"  # from blue to red

_BAND = re.compile(f"(?i)(?:(?<![a-z])|(?<=mag))[{BANDS}](?:(?![a-z])|(?=mag))")
_ERROR = re.compile(r"(?i)err|sig|unc|^e_|^d\{")
_MAGNITUDE = re.compile(r"(?i)mag|^\{\}$|^dered")
_FLUX = re.compile(r"(?i)flux|^f_|^fnu|maggies")
_OPTICAL = "ugri"  # in capitals these are other filters: Johnson's U, R and I, and Gaia's G

#: How far a band's median may lie from the others', in magnitudes, if it was guessed or named.
_FARTHEST = {True: 6, False: 16}


def in_band_order(names: Sequence[str]) -> list[str]:
    """Sort names from blue to red if they differ only in their band; otherwise keep their order."""
    families = _families(names).values()
    return next((list(f.values()) for f in families if len(f) == len(names)), list(names))


def magnitudes(columns: Iterable[str]) -> list[str]:
    """Find the magnitude columns by their names, from blue to red, for `--colours auto`."""
    found = [
        list(family.values())
        for (pattern, _), family in _families(columns).items()
        if len(family) > 2 and _MAGNITUDE.search(pattern) and not _ERROR.search(pattern)
    ]
    if len(found) != 1:
        kinds = " and ".join(f"'{family[0]}'" for family in found[:4])
        cause = f"several kinds of magnitude, such as {kinds}" if found else "no known magnitudes"
        raise DnmError(f"The table has {cause}; list the bands in --colours.")
    return found[0]


def errors_of(bands: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Find each band's error column, such as `mag_err_g` for `mag_g`; [] unless all have one."""
    own = next(((p, f) for p, f in _families(bands).items() if len(f) == len(bands)), None)
    if own is None:
        return []
    (own_pattern, own_case), by_band = own
    families = sorted(_families(columns).items(), key=lambda item: item[0][1] != own_case)
    for (pattern, _), family in families:
        alike = _ERROR.search(pattern) and _stem(pattern) == _stem(own_pattern)
        if alike and by_band.keys() <= family.keys():
            errors = {by_band[band]: family[band] for band in by_band}
            return [errors[name] for name in bands]
    return []


def check_magnitudes(bands: Mapping[str, np.ndarray], guessed: bool) -> list[str]:
    """Refuse bands that hold no magnitudes, judged by a sample of each.

    Where the bands were `guessed` from their names, a few may be something else, such as a
    redshift `z` or a pixel `y`. Those are returned.
    """
    known = {name: x[~np.isnan(x)] for name, x in bands.items() if not np.isnan(x).all()}
    fluxes = [
        name for name in bands if _FLUX.search(name) and "mag" not in _FLUX.sub("", name).lower()
    ]
    odd = [name for name, values in known.items() if not _could_be_magnitudes(values)]
    if fluxes or 2 * len(odd) > len(known):
        raise DnmError(
            f"'{(fluxes or odd)[0]}' seems to hold fluxes, and --colours subtracts magnitudes; "
            "convert the bands with -2.5 log10(flux), or map them with --features and --asinh."
        )
    medians = {name: np.median(values) for name, values in known.items() if name not in odd}
    centre = sorted(medians.values())[len(medians) // 2] if medians else 0
    odd += [name for name, median in medians.items() if abs(median - centre) > _FARTHEST[guessed]]
    if odd and not (guessed and len(bands) - len(odd) > 2):
        raise DnmError(
            f"'{odd[0]}' does not hold magnitudes like the other bands: its median is "
            f"{np.median(known[odd[0]]):.4g}. List the bands in --colours."
        )
    return odd


def check_same_bands(trained: Sequence[str], found: Sequence[str]) -> None:
    """Refuse a table whose `Gmag` would stand in for `gmag` while other bands match exactly."""
    pairs = list(zip(trained, found, strict=False))
    for was, now in pairs if any(was == now for was, now in pairs) else []:
        letters = [mark[0] for name in (was, now) if (mark := _BAND.search(name))]
        if len(set(letters)) > 1 and letters[0].lower() in _OPTICAL:
            raise DnmError(f"The table has no column '{was}'; its '{now}' is another filter.")


def _could_be_magnitudes(values: np.ndarray) -> bool:
    """Whether values look like magnitudes. Fluxes are huge or tiny, or have a long bright tail."""
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    long_tail = len(values) >= 20 and high > 3 * abs(middle) and high - middle > 3 * (middle - low)
    return (
        max(abs(low), abs(high)) > 0.05
        and abs(middle) < 40
        and np.ptp(np.quantile(values, [0.25, 0.75])) < 10
        and not long_tail
    )


def _families(names: Iterable[str]) -> dict[tuple[str, bool], dict[int, str]]:
    """The columns of each pattern, such as `mag_{}_lsst`, by band from blue to red.

    A pattern's optical bands in capitals (True in the key) are a family apart from the others.
    """
    patterns: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for mark in _BAND.finditer(name):
            patterns[f"{name[: mark.start()]}{{}}{name[mark.end() :]}"][mark[0]] = name
    families = {}
    for pattern, columns in patterns.items():
        optical = [letter for letter in columns if letter.lower() in _OPTICAL]
        capitals = sum(map(str.isupper, optical))
        # One capital beside small letters is Gaia's G, which makes no family of its own.
        cases = [False] * (capitals < len(optical)) + [True] * (capitals in (len(optical), 2, 3, 4))
        for upper in cases:
            letters = [x for x in columns if x not in optical or x.isupper() == upper]
            letters.sort(
                key=lambda letter: (BANDS.index(letter.lower()), letter.isupper() == upper)
            )
            families[pattern, upper] = {BANDS.index(x.lower()): columns[x] for x in letters}
    return families


def _stem(pattern: str) -> str:
    return re.sub(r"error|err|sigma|sig|unc|^e_|mag|[\W_]", "", pattern.lower())
