"""Lists the files that a path, a folder or a pattern stands for."""

import glob
import hashlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dnm_spark.errors import DnmError
from dnm_spark.storage.paths import files_in, is_remote

_CHANGES = "mtime", "LastModified", "ETag", "updated", "last_modified"
_ANNDATA_STORE = re.compile(r"(|.*/)obs/(\.zattrs|\.zarray|zarr\.json)")


class Entry(NamedTuple):
    """What a listing knows about one file."""

    size: int
    version: str  # changes when the content does
    target: str = ""  # the real path, for a file that is reached through a link


def exists(path: Path) -> bool:
    """Whether a path exists or, as a local pattern, matches anything."""
    return path.exists() or (not is_remote(path) and bool(_matches(path)))


def is_hidden(name: str) -> bool:
    """Whether a part of the path starts with `.`, or with `_` and is not a partition folder."""
    return any(re.match(r"\.|_[^=]*$", part) for part in name.split("/"))


def listing(path: Path) -> tuple[Path, dict[str, Entry]]:
    """List an input's files: return their common folder, and each one by its path below that.

    A Zarr store counts as one file, whose name ends with a slash.
    """
    if path.is_dir():
        top, found = path, _remote_files(path) if is_remote(path) else dict(_walk(path, [path]))
    elif path.exists():
        top, found = path.parent, {path.name: entry_of(path)}
    elif not is_remote(path) and (matches := _matches(path)):
        top = Path(os.path.commonpath([match.parent for match in matches]))
        found = dict(_walk(top, matches))
    else:
        raise DnmError(f"{path} does not exist.")
    found = _with_whole_stores(dict(sorted(found.items())))
    return (top.parent, {f"{top.name}/": found[""]}) if "" in found else (top, found)


def entry_of(path: Path) -> Entry:
    if is_remote(path):
        return _remote_entry(path.fs.info(path.path))  # type: ignore[attr-defined]
    return _local_entry(str(path), path.is_symlink())


def each_once(top: Path, names: Iterable[str], entries: dict[str, Entry]) -> list[str]:
    """Drop the names that are links to files already in the list."""
    by_target: dict[str, str] = {}
    for name in sorted(names, key=lambda name: bool(entries[name].target)):
        by_target.setdefault(entries[name].target or f"{top}/{name}", name)
    return sorted(by_target.values())


def _matches(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)))


def _walk(top: Path, starts: Iterable[Path]) -> Iterator[tuple[str, Entry]]:
    """Yield the files under `starts`. Follows links, but enters no folder twice or above `top`."""
    below, seen = str(top).rstrip("/") + "/", set(map(str, top.parents))
    # Links wait until last, so that a folder is known by its own name where it has one here.
    waiting = deque((str(start), start != start.resolve()) for start in starts)
    while waiting:
        path, is_linked = waiting.popleft()
        if not os.path.isdir(path):
            yield path.removeprefix(below), _local_entry(path, is_linked)
        elif (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            try:
                inside = sorted(os.scandir(path), key=lambda item: item.name)
            except PermissionError:
                if is_hidden(path.removeprefix(below)) or path.endswith("lost+found"):
                    continue
                raise DnmError(f"There is no permission to list {path}.") from None
            for item in inside:
                if item.is_symlink():
                    waiting.append((item.path, True))
                elif not (item.name[0] == "." and item.is_dir()):
                    waiting.appendleft((item.path, is_linked))


def _local_entry(path: str, is_linked: bool) -> Entry:
    # A link to nowhere stays in the list, so that reading it fails by name.
    facts = os.stat(path, follow_symlinks=not is_linked or os.path.exists(path))
    return Entry(facts.st_size, str(facts.st_mtime_ns), os.path.realpath(path) if is_linked else "")


def _remote_files(folder: Path) -> dict[str, Entry]:
    return {name: _remote_entry(facts) for name, facts in files_in(folder).items()}


def _remote_entry(facts: dict[str, Any]) -> Entry:
    return Entry(facts["size"], repr([facts.get(key) for key in _CHANGES]))


def _with_whole_stores(found: dict[str, Entry]) -> dict[str, Entry]:
    stores = tuple(mark[1] for mark in map(_ANNDATA_STORE.fullmatch, found) if mark)
    if not stores:
        return found
    members = defaultdict(dict)  # type: ignore[var-annotated]
    for name in [name for name in found if name.startswith(stores)]:
        members[min(filter(name.startswith, stores), key=len)][name] = found.pop(name)
    for store, own in members.items():
        version = hashlib.sha256(repr(own).encode()).hexdigest()
        found[store] = Entry(sum(entry.size for entry in own.values()), version)
    return dict(sorted(found.items()))
