"""Local paths and URIs behind the one interface of `pathlib`."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import unquote, urlsplit

import numpy as np

from dnm_spark.errors import SECRET, DnmError

#: Names that start so are the product's own work in progress.
HIDDEN = ".dnm-"

_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "abfs": "adlfs", "abfss": "adlfs"}


def is_remote(path: object) -> bool:
    """Whether `path` is a URI, other than a `file:` one."""
    return re.match(r"(?!file:)[a-zA-Z][\w+.-]+:/", str(path)) is not None


def check_no_secret(path: object) -> None:
    """Refuse a URI with a credential in it, which Spark and the drivers would repeat in logs."""
    if is_remote(path) and SECRET.search(str(path)):
        raise DnmError(
            f"{path} holds a credential; give that through the environment or Spark's settings."
        )


def located(path: str | Path) -> Path:
    """Convert an address to a `Path`, or for a URI to an fsspec path with the same methods."""
    if not isinstance(path, str):
        return path
    check_no_secret(path)
    if path.startswith("file:"):
        return Path(unquote(urlsplit(path).path))
    if path.startswith("dbfs:/"):  # Databricks mounts both
        rest = path.removeprefix("dbfs:").lstrip("/")
        return Path("/" if rest.startswith("Volumes/") else "/dbfs", rest)
    if not is_remote(path):
        return Path(path)
    if cause := missing_driver(path):
        raise DnmError(cause)
    from upath import UPath

    # Other processes write there too, so no listing may be remembered.
    is_bucket = urlsplit(path).scheme in _DRIVERS
    options: dict[str, Any] = {"use_listings_cache": False} if is_bucket else {}
    return cast(Path, UPath(path.rstrip("/"), **options))


def missing_driver(uri: str) -> str:
    """Why Python cannot open this URI, with the remedy; empty if fsspec has a driver for it."""
    import fsspec

    scheme = urlsplit(uri).scheme
    with suppress(ImportError, ValueError):
        fsspec.get_filesystem_class(scheme)
        return ""
    remedy = f"`pip install {_DRIVERS[scheme]}`" if scheme in _DRIVERS else "mount it"
    return f"Python has no driver for {scheme}:// to open {uri}; {remedy}."


def absolute(path: Path) -> Path:
    """Make a local path absolute, since an executor has another working folder."""
    return path if is_remote(path) else path.resolve()


def make_folder(path: Path) -> None:
    """Create a folder and those above it, where the storage has folders."""
    if not is_remote(path) or urlsplit(str(path)).scheme not in _DRIVERS:  # buckets have none
        path.mkdir(parents=True, exist_ok=True)


def files_in(folder: Path) -> dict[str, dict[str, Any]]:
    """Every file at any depth, by its relative path, with its `size` and other facts."""
    import fsspec

    system, top = filesystem(folder)
    found = (system or fsspec.filesystem("file")).find(top, detail=True)
    below = top.rstrip("/") + "/"
    # Some writers mark a folder in a bucket with an empty object.
    files = (name for name in found if name != top and not name.endswith("/"))
    return {name.removeprefix(below): found[name] for name in files}


def filesystem(path: Path) -> tuple[Any, str]:
    """The fsspec file system, or None for the local one, and the path within it."""
    return (path.fs, path.path) if is_remote(path) else (None, str(path.resolve()))  # type: ignore[attr-defined]


def remove(folder: Path) -> None:
    """Delete a folder and all that is in it, if it exists."""
    system, top = filesystem(folder)
    if system is None:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            system.rm(top, recursive=True)


def move(source: Path, target: Path) -> None:
    """Rename a file, over any that has the new name."""
    make_folder(target.parent)
    system, name = filesystem(source)
    if system is None:
        source.replace(target)
    else:
        system.mv(name, filesystem(target)[1])


@contextmanager
def creating(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing. It appears under its name only once it is whole."""
    make_folder(path.parent)
    draft = path.parent / f"{HIDDEN}{uuid.uuid4().hex}"
    try:
        with draft.open("wb") as file:
            yield file
        move(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def write(path: Path, content: str | bytes | memoryview) -> None:
    """Write a file, which appears only once it is whole."""
    with creating(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """Write arrays as one .npz file."""
    archive = BytesIO()  # a zip file is written with seeks, which object stores lack
    np.savez(archive, **arrays)
    write(path, archive.getbuffer())


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an .npz file, without running any pickle in it."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)
