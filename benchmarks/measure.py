"""Clocks, memory and tables."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import psutil

T = TypeVar("T")


def timed(work: Callable[[], T], spend: float = 1.5, most: int = 9) -> tuple[float, T]:
    """The best time of as many runs as fit in `spend` seconds, and the last result."""
    times: list[float] = []
    while not times or (sum(times) < spend and len(times) < most):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


@contextmanager
def peak_memory(own: bool = True) -> Iterator[Callable[[], float]]:
    """Gives the highest resident memory so far of all processes below this, in GB.

    With `own`, this one counts too.
    """
    peak, finished = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.25):
            with suppress(psutil.Error):
                family = [psutil.Process()] * own + psutil.Process().children(recursive=True)
                peak = max(peak, sum(process.memory_info().rss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak / 1e9
    finally:
        finished.set()


def table(title: str, *columns: str) -> Callable[..., None]:
    """Prints a table's head, and returns the function that prints a row."""

    def row(*cells: object) -> None:
        print("| " + " | ".join(map(_shown, cells)) + " |", flush=True)

    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")
    return row


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _shown(cell: object) -> str:
    return (
        figure(cell) if isinstance(cell, float) else f"{cell:,}" if type(cell) is int else str(cell)
    )


def ratios(title: str, columns: dict[str, dict[str, float]]) -> None:
    """Prints each case's seconds, and their multiple of those of the case called plain."""
    row = table(f"{title}: seconds (times plain)", "", *columns)
    for case in dict.fromkeys(case for seconds in columns.values() for case in seconds):
        cells = [(s.get(case), s["plain"]) for s in columns.values()]
        row(case, *(f"{figure(own)} ({own / plain:.1f})" if own else "" for own, plain in cells))
