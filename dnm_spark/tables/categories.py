"""Classes and categories, whose values each format and program spells in its own way."""

import re
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: Marks for a missing class. `None`, `-` and `Na` are not among them: they name real classes.
MISSING_CLASS = frozenset(
    {"", "?", "--", r"\N", "null", "NULL"}
    | {"NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN"}
)
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,40})?([.,]\d{0,40})?(?<=[\d.])(e[+-]?\d{1,3})?")
_TRUTH = {"true": "1", "false": "0"}


def without_missing_marks(classes: pa.Array) -> pa.Array:
    """Replace `NA`, NaN and the like with null in a column of classes."""
    if pa.types.is_floating(classes.type):
        return pc.if_else(pc.is_nan(classes), None, classes)
    if not pa.types.is_string(classes.type):
        return classes
    marked = pc.is_in(pc.utf8_trim_whitespace(classes), pa.array(MISSING_CLASS))
    return pc.if_else(marked, None, classes)


def spelled_once(seen: Collection[str]) -> tuple[str, ...]:
    """Sort a one-hot column's values, keeping one spelling of each, such as `1` for `1.0`."""
    spellings: dict[str, str] = {}
    for text in sorted(set(seen) - MISSING_CLASS):
        same = text.lower() if text.lower() in _TRUTH else re.sub(r"^(-?\d+)\.0+$", r"\1", text)
        spellings.setdefault(same, text)
    return tuple(spellings.values())


def indicators(cells: pa.Array, known: tuple[str, ...]) -> np.ndarray:
    """The (rows, categories) one-hot matrix of a text column, with NaN for a missing cell.

    A value that was not seen in training is all zeros, and so equally far from those that were.
    """
    exact = {text: place for place, text in enumerate(known)}
    alike = {_meaning(text): place for text, place in reversed(exact.items())}

    def place_of(text: str | None) -> float:
        if text is None or (text in MISSING_CLASS and text not in exact):
            return np.nan
        return exact[text] if text in exact else alike.get(_meaning(text), -1)

    coded = cells.dictionary_encode("encode")
    places = np.array(list(map(place_of, coded.dictionary.to_pylist())))[coded.indices.to_numpy()]
    matrix = (places[:, None] == np.arange(len(known))).astype(np.float64)
    matrix[np.isnan(places)] = np.nan
    return matrix


def _meaning(text: str) -> str | Decimal:
    """Normalise a value, so that its spellings compare equal. `007` stays text, and is not 7."""
    text = _TRUTH.get(text.casefold(), text.casefold())
    is_number = _NUMBER.fullmatch(text) and any(map(str.isdigit, text.partition("e")[0]))
    return Decimal(text.replace(",", ".")) if is_number else text
