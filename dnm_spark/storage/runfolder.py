"""Writing results so that nothing is lost.

Results are built in a hidden folder and moved into place only when whole. A manifest lists the
files that the product wrote, and no other file is ever replaced or removed.
"""

import errno
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dnm_spark.errors import FILE_TOO_LARGE, DnmError
from dnm_spark.storage import paths
from dnm_spark.storage.lease import lease
from dnm_spark.storage.outputs import OUTPUTS, RUN, Output, within

MANIFEST = f"{paths.HIDDEN}files.json"
_WORK, _RESUME = f"{paths.HIDDEN}work", f"{paths.HIDDEN}resume"
_JOURNAL = "publishing.json"


class Work(NamedTuple):
    """A job's working folders. They lie within the output, so the executors see them too."""

    new: Path  # published on success
    scratch: Path  # removed in any case
    checkpoints: Path  # if the job fails with any, they and `new` stay for the next one


@contextmanager
def staged(
    folder: Path, parts: tuple[str, ...], overwrite: bool, resumable: bool = False
) -> Iterator[Work]:
    """Claim the output `folder`, and yield the folders to work in.

    If the block succeeds, the contents of `Work.new` replace the `parts` of `folder`.

    `parts` are patterns for names directly inside `folder`.
    """
    top = paths.absolute(folder) / (_RESUME if resumable else _WORK)
    work = Work(top / "new", top / "scratch", top / "checkpoints")
    with ExitStack() as stack:
        if not paths.is_remote(folder):
            stack.callback(_remove_empty, [p for p in (folder, *folder.parents) if not p.exists()])
        stack.enter_context(naming_a_full_disk(folder))
        try:
            if folder.is_file():
                raise DnmError(f"{folder} is a file, and the output must be a folder.")
            check_apart(folder)
            still_ours = stack.enter_context(lease(folder))
        except DnmError:
            raise
        except Exception as error:  # each storage driver has its own for missing credentials
            cause = getattr(error, "strerror", None) or error
            raise DnmError(f"Cannot write to {folder}: {cause}.") from None
        for unfinished in folder / _WORK, folder / _RESUME:
            _publish(unfinished, folder)
        _check(folder, parts, overwrite)
        paths.remove(work.scratch if resumable else top)
        paths.make_folder(work.new)
        try:
            yield work
            still_ours()
            _check(folder, parts, overwrite)
            _commit(top, folder, parts)
        except BaseException:
            still_ours()
            paths.remove(work.scratch if paths.files_in(work.checkpoints) else top)
            raise
        _publish(top, folder)


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Turn a full disk, a quota or a limit on a file's size into one line."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise DnmError(FILE_TOO_LARGE) from None
        if " requested and " in str(error) and error.errno is None:  # NumPy hides the cause
            raise DnmError(f"{folder} met a full disk or a size limit (`ulimit -f`).") from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DnmError(f"The disk of {folder} is full; earlier results are intact.") from None


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _written(folder: Path) -> set[str]:
    path = folder / MANIFEST
    return _safe(json.loads(path.read_text()) if path.is_file() else [])


def _safe(names: list[str]) -> set[str]:
    return {name for name in names if name[:1] != "/" and ".." not in name.split("/")}


def check_apart(path: Path) -> None:
    """Refuse to write at `path` if it belongs to a result around it, as RUN/latent does."""
    inner = paths.absolute(path)
    for folder in inner.parents:
        kinds = [kind for kind in OUTPUTS if within(inner.name, kind.parts)]
        with suppress(OSError):  # a folder above may be closed to the user
            if kinds and (held := _held(folder)) in kinds:
                raise DnmError(
                    f"{path} is part of {folder}, which holds {held.name}; choose another --out."
                )
        inner = folder


def _held(folder: Path) -> Output | None:
    """The kind of result in `folder`. A run counts without its manifest, and while unfinished."""
    if (folder / RUN.mark).exists() or paths.files_in(folder / _RESUME / "checkpoints"):
        return RUN
    written = _written(folder)
    return next((k for k in OUTPUTS if k.mark in written and (folder / k.mark).exists()), None)


def _check(folder: Path, parts: tuple[str, ...], overwrite: bool) -> None:
    if (held := _held(folder)) and not {*parts} <= {*held.parts}:
        raise DnmError(
            f"{folder} holds {held.name}, which this command does not replace; change --out."
        )
    ours = {name.split("/")[0] for name in _written(folder)}
    present = [
        path.name
        for path in sorted(folder.iterdir())
        if within(path.name, parts) and not path.name.startswith(paths.HIDDEN)
        if path.is_file() or any(path.iterdir())
    ]
    if foreign := [name for name in present if name not in ours]:
        raise DnmError(
            f"{folder / foreign[0]} was not written by dnm; move it or choose another --out."
        )
    if present and not overwrite:
        raise DnmError(f"{folder} already holds results; add --overwrite to replace them.")


def _commit(top: Path, folder: Path, parts: tuple[str, ...]) -> None:
    """Write the journal of what is to be published.

    From here on the new results count: if this job dies, the next one moves them into place.
    """
    written = _written(folder)
    fresh = {n for n in paths.files_in(top / "new") if paths.HIDDEN not in PurePosixPath(n).name}
    stale = {name for name in written if within(name, parts)}
    paths.write(top / MANIFEST, json.dumps(sorted((written - stale) | fresh)))
    paths.write(top / _JOURNAL, json.dumps({"fresh": sorted(fresh), "stale": sorted(stale)}))


def _publish(top: Path, folder: Path) -> None:
    """Move committed results into place. This takes no disk space, and can be done again."""
    if not (top / _JOURNAL).exists():
        return
    fresh, stale = map(_safe, json.loads((top / _JOURNAL).read_text()).values())
    waiting = fresh & paths.files_in(top / "new").keys()
    # The files that mark a result as finished go first and come back last.
    for name in sorted(stale - (fresh - waiting), key=_marks_finished, reverse=True):
        (folder / name).unlink(missing_ok=True)
    for name in sorted(waiting, key=_marks_finished):
        paths.move(top / "new" / name, folder / name)
    if (top / MANIFEST).exists():
        paths.move(top / MANIFEST, folder / MANIFEST)
    if not paths.is_remote(folder):
        _remove_empty(list({(folder / name).parent for name in stale} - {folder}))
    paths.remove(top / "checkpoints")
    paths.remove(top)


def _marks_finished(name: str) -> int:
    return {"_SUCCESS": 1, "model.json": 2, "metrics.json": 3}.get(PurePosixPath(name).name, 0)
