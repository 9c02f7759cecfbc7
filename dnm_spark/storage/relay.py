"""Progress from tasks to the driver, through small files in a folder that both see."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dnm_spark.progress.timer import repeating
from dnm_spark.storage import paths


def post(path: Path, line: str) -> None:
    """Leave a line for whoever is `watching` the file's folder, in place of the last one."""
    with suppress(OSError):
        paths.write(path, line)


@contextmanager
def watching(folder: Path, on_line: Callable[[str], None]) -> Iterator[None]:
    """While the block runs, call `on_line` with each new line that tasks `post` in `folder`."""
    seen: dict[str, str] = {}

    def look() -> None:
        with suppress(OSError):
            for name in paths.files_in(folder):
                line = "" if paths.HIDDEN in name else (folder / name).read_text()
                if line and seen.get(name) != line:
                    seen[name] = line
                    on_line(line)

    with repeating(look, 2 if paths.is_remote(folder) else 0.2):
        yield
    look()
