"""Opening files that may be compressed or remote."""

import bz2
import gzip
import lzma
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dnm_spark.storage.paths import is_remote

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_packed(path: Path) -> bool:
    """Whether a file's name says that it is compressed."""
    return path.suffix.lower() in _OPENERS


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes, decompressing it if its name says so."""
    with path.open("rb") as file:
        yield _OPENERS[path.suffix.lower()](file) if is_packed(path) else file


@contextmanager
def on_disk(path: Path) -> Iterator[str]:
    """Yield a local path to the file, copying a remote one, for libraries that need a path."""
    if not is_remote(path):
        yield str(path)
        return
    with tempfile.NamedTemporaryFile(suffix=path.name) as copy, path.open("rb") as file:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name
