"""Silencing programs and libraries that write straight to the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO


@contextmanager
def output_to(file: IO[bytes]) -> Iterator[None]:
    """Send this process's output, and that of processes it starts meanwhile, to `file`."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        for stream in saved:
            os.dup2(file.fileno(), stream)
        yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)
