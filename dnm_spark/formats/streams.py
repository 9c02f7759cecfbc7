"""A file's bytes, unpacked as its name says."""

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
    return path.suffix.lower() in _OPENERS


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        yield _OPENERS[path.suffix.lower()](file) if is_packed(path) else file


@contextmanager
def on_disk(path: Path) -> Iterator[str]:
    """For libraries that open files themselves."""
    if not is_remote(path):
        yield str(path)
        return
    with tempfile.NamedTemporaryFile(suffix=path.name) as copy, path.open("rb") as file:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name
