"""What a person sees while a job runs: a live bar on a terminal, and plain lines in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from dnm_spark import paths

#: Called with (steps done, steps at most, what to say).
Advance = Callable[[int, int, str], None]

_SECONDS_BETWEEN_LOG_LINES = 5


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._seconds: dict[str, float] = {}

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def take_seconds(self) -> dict[str, float]:
        """How long each stage took since the last call."""
        taken, self._seconds = self._seconds, {}
        return taken

    @contextmanager
    def stage(self, name: str) -> Iterator[Advance]:
        columns = SpinnerColumn(), TextColumn(f"{name:12}"), BarColumn(), TimeElapsedColumn()
        live = self._console.is_terminal or self._console.is_jupyter
        bar = Progress(
            *columns,
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not live,
        )
        task, start = bar.add_task("", total=None), time.perf_counter()
        last_line, last_words = -float("inf"), ""

        def advance(done: int, most: int, words: str) -> None:
            nonlocal last_line, last_words
            bar.update(task, completed=done, total=most, description=words)
            if (
                not live
                and done < most
                and time.perf_counter() - last_line > _SECONDS_BETWEEN_LOG_LINES
            ):
                self.say(f"{name:12} ...      {words}")
                last_line = time.perf_counter()
            last_words = words

        with bar if live else nullcontext():
            yield advance
        self._seconds[name] = round(time.perf_counter() - start, 2)
        self.say(f"{name:12} {self._seconds[name]:6.1f} s {last_words}".rstrip())


def tell(path: Path, line: str) -> None:
    """Pass a line to whoever is `following` the file's folder, in place of the last."""
    with suppress(OSError):
        paths.write(path, line)


@contextmanager
def following(folder: Path, hear: Callable[[str], None]) -> Iterator[None]:
    """Pass on the lines that other processes `tell` in `folder`."""
    finished = threading.Event()
    heard: dict[str, str] = {}

    def follow() -> None:
        last = False
        while not last:
            last = finished.wait(2 if paths.is_remote(folder) else 0.2)
            with suppress(OSError):
                for name in paths.files_in(folder):
                    line = "" if paths.HIDDEN in name else (folder / name).read_text()
                    if line and heard.get(name) != line:
                        heard[name] = line
                        hear(line)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
