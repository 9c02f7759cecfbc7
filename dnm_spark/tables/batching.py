"""Joining small batches of rows, since each batch has a cost of its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
