"""One job at a time in an output folder.

File locks do not reach across hosts or into object storage. So each job leaves a note of its own,
and goes ahead only if it then finds no other that is alive.
"""

import json
import os
import random
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dnm_spark.errors import DnmError
from dnm_spark.progress.timer import repeating
from dnm_spark.storage import paths

_PREFIX = f"{paths.HIDDEN}lease-"
RENEWAL_SECONDS, EXPIRY_SECONDS = 15, 120


@contextmanager
def lease(folder: Path) -> Iterator[Callable[[], None]]:
    """Claim `folder` for this job while the block runs.

    Yields a function that raises if another job has taken the folder over.
    """
    own = folder / f"{_PREFIX}{uuid.uuid4().hex}"

    def renew() -> None:
        with suppress(OSError):
            if own.exists():
                _sign(own)

    def check() -> None:
        if not own.exists():
            raise DnmError(f"Another job took over {folder} while this one stood still.")

    try:
        _acquire(folder, own)
        with repeating(renew, RENEWAL_SECONDS):
            yield check
    finally:
        with suppress(OSError):
            own.unlink()


def _acquire(folder: Path, own: Path) -> None:
    for tries_left in reversed(range(4)):  # two that start together both step back
        _sign(own)
        others = (path for path in folder.glob(f"{_PREFIX}*") if path.name != own.name)
        holder = next(filter(None, map(_living_holder, others)), None)
        if holder is None:
            return
        own.unlink()
        time.sleep(random.random() / 4 * bool(tries_left))
    raise DnmError(
        f"Another job ({holder}) is writing to {folder}; choose another --out, or wait. A job that "
        f"died on another host frees it within {EXPIRY_SECONDS} seconds."
    )


def _sign(path: Path) -> None:
    note = {"host": _host(), "pid": os.getpid(), "born": _born(os.getpid()), "time": time.time()}
    paths.write(path, json.dumps(note))


def _living_holder(path: Path) -> str | None:
    """Name the job that left this note, if it is alive; otherwise remove the note."""
    with suppress(FileNotFoundError):
        note = json.loads(path.read_text())
        if note["host"] == _host():
            alive = _born(note["pid"]) == note["born"]
        else:
            alive = time.time() - note["time"] < EXPIRY_SECONDS
        if alive:
            return f"process {note['pid']} on {note['host'][0]}"
        path.unlink()
    return None


def _host() -> list[str]:
    """Identify this host, with its process namespace.

    Containers can share a host's name without seeing each other's processes.
    """
    space = Path("/proc/self/ns/pid")
    return [socket.gethostname(), os.readlink(space) if space.exists() else ""]


def _born(pid: int) -> int | None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(10 * (process.create_time() - psutil.boot_time()))
    return None
