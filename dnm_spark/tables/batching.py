"""The sizes of batches of rows. Small ones are joined, since each batch has a cost of its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_FEWEST_ROWS, _MOST_VALUES = 256, 7 << 19


def rows_at_once(n_values: int, width: int) -> int:
    """The rows in a batch of about `n_values`: a few hundred at least, unless they are vast."""
    return max(n_values // width, min(_FEWEST_ROWS, _MOST_VALUES // width), 1)


def runs_of(least: float, pieces: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Group consecutive pieces until their sizes add up to `least`; the last group may be less."""
    held, total = [], 0
    for piece in pieces:
        held.append(piece)
        if (total := total + size(piece)) >= least:
            yield held
            held, total = [], 0
    if held:
        yield held
