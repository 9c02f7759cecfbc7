"""Progress and notes, for the `dnm_spark` logger or, if nobody has set that up, for stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from dnm_spark.progress.timer import repeating

#: Called with (steps done, steps at most, a description).
Advance = Callable[[int, int, str], None]

_SECONDS_BETWEEN_LOG_LINES = 10
_LOGGER = logging.getLogger("dnm_spark")


class Reporter:
    """Times a job's stages and logs them at the level INFO, unless it is `quiet`.

    Where the application neither handles that level nor has turned it off for our logger, the
    lines go to stderr, and a terminal or a notebook gets a live bar too.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        is_handled = _LOGGER.isEnabledFor(logging.INFO) and _LOGGER.hasHandlers()
        self._quiet, self._to_stderr = quiet, not (is_handled or _LOGGER.level > logging.INFO)
        has_screen = self._console.is_terminal or self._console.is_jupyter
        self._is_live = has_screen and self._to_stderr and not quiet
        self._seconds: dict[str, float] = {}

    def info(self, text: str) -> None:
        """Log one line."""
        if self._quiet:
            return
        if self._to_stderr:
            self._console.print(text, soft_wrap=True)
        else:
            _LOGGER.info(text)

    def take_seconds(self) -> dict[str, float]:
        """How long each stage took since the last call."""
        taken, self._seconds = self._seconds, {}
        return taken

    def waiting(self, words: str) -> AbstractContextManager:
        """Show a spinner while the block runs, for a wait that is worth no line in a log."""
        return self._console.status(words) if self._is_live else nullcontext()

    @contextmanager
    def stage(self, name: str) -> Iterator[Advance]:
        """Time a block and show its progress. Yields the function that reports that."""
        columns = SpinnerColumn(), TextColumn(f"{name:12}"), BarColumn(), TimeElapsedColumn()
        bar = Progress(
            *columns,
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not self._is_live,
        )
        task, start = bar.add_task("", total=None), time.perf_counter()

        def advance(done: int, most: int, words: str) -> None:
            bar.update(task, completed=done, total=most, description=words)

        def log(mark: str = "...") -> None:
            seconds = time.perf_counter() - start
            words = f"{bar.tasks[0].description} {mark}".strip()
            self.info(f"{name:12} {seconds:6.1f} s {words}".rstrip())

        with bar if self._is_live else repeating(log, _SECONDS_BETWEEN_LOG_LINES):
            yield advance
        self._seconds[name] = round(time.perf_counter() - start, 2)
        log("")
