"""Writing results so that nothing is lost.

Results are built in a hidden folder and moved into place only when whole. A manifest lists the
files that the product wrote, and no other file is ever replaced or removed.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from dnm_spark.errors import DnmError

MANIFEST = ".dnm-files.json"


@contextmanager
def staged(folder: Path, parts: tuple[str, ...], overwrite: bool) -> Iterator[Path]:
    """An empty folder whose contents, if the block succeeds, replace the `parts` of `folder`.

    `parts` are patterns for names directly inside `folder`.
    """
    _check(folder, parts, overwrite)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".dnm-", dir=folder)).resolve()
    except OSError as error:
        raise DnmError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        # Not under a name that starts with a dot, which Spark would refuse to read back.
        (scratch / "new").mkdir()
        yield scratch / "new"
        _check(folder, parts, overwrite)  # another job may have finished meanwhile
        _publish(scratch / "new", folder, parts)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for path in created:
            with suppress(OSError):  # not empty
                path.rmdir()


def _written(folder: Path) -> set[str]:
    path = folder / MANIFEST
    names = json.loads(path.read_text()) if path.is_file() else []
    return {name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts}


def _within(name: str, parts: tuple[str, ...]) -> bool:
    return any(fnmatchcase(Path(name).parts[0], part) for part in parts)


def _check(folder: Path, parts: tuple[str, ...], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise DnmError(f"{folder} is a file, and the output must be a folder.")
    ours = {Path(name).parts[0] for name in _written(folder)}
    present = [
        path.name
        for path in sorted(folder.glob("*"))
        if _within(path.name, parts) and not path.name.startswith(".dnm-")
        if path.is_file() or any(path.iterdir())
    ]
    if foreign := [name for name in present if name not in ours]:
        raise DnmError(
            f"{folder / foreign[0]} was not written by dnm; move it or choose another --out."
        )
    if present and not overwrite:
        raise DnmError(f"{folder} already holds results; add --overwrite to replace them.")


def _publish(new: Path, folder: Path, parts: tuple[str, ...]) -> None:
    written = _written(folder)
    fresh = {path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file()}
    stale = {name for name in written if _within(name, parts)}
    _record(folder, written | fresh)
    # The files that mark a result as finished go first and come back last.
    for name in sorted(stale, key=_marks_finished, reverse=True):
        (folder / name).unlink(missing_ok=True)
    for name in sorted(fresh, key=_marks_finished):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(folder / name)
    for emptied in {(folder / name).parent for name in stale} - {folder}:
        with suppress(OSError):
            emptied.rmdir()
    _record(folder, (written - stale) | fresh)


def _marks_finished(name: str) -> bool:
    return Path(name).name in ("metrics.json", "model.json", "_SUCCESS")


def _record(folder: Path, names: set[str]) -> None:
    draft = folder / f"{MANIFEST}.new"
    draft.write_text(json.dumps(sorted(names)))
    draft.replace(folder / MANIFEST)
