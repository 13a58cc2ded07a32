"""A list of the files that a snapshot lacks: ignored and large ones, and those of inner repositories."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from relevo.domain.changes import Stamp

MOST_FILES = 500_000  # then no more packages and caches are listed
_NOBODYS_WORK = frozenset([b"__pycache__", b".DS_Store", b".pytest_cache", b".mypy_cache", b".ruff_cache"])
_PACKAGES = frozenset([b"node_modules", b"site-packages"])
_CACHE_TAG = b"CACHEDIR.TAG"
_SETTLED_NS = 2 * 10**9  # a change within one tick of the clock would not show in a folder's time

Files = dict[bytes, Stamp]  # by path from the top of the repository


class Inventory:
    """Packages and caches are most of these files, so there a folder is read again only when its time has moved."""

    def __init__(self, top: bytes, skipped: Collection[bytes]) -> None:
        self._top, self._skipped, self._started = top.rstrip(b"/") + b"/", skipped, time.time_ns()
        self._known: dict[bytes, tuple[tuple[int, int], Files, list[bytes]]] = {}

    def take(self, paths: Iterable[bytes]) -> Files:
        """All that is at and below `paths`, nearest the top first."""
        closed = tuple(path + b"/" for path in self._skipped)
        found = dict(self._stamps(path for path in paths if not path.startswith(closed)))
        folders = deque((path, False, False) for path, stamp in found.items() if stat.S_ISDIR(stamp.mode))
        while folders:
            folder, in_packages, in_cache = folders.popleft()
            in_packages = in_packages or folder.rpartition(b"/")[2] in _PACKAGES
            if (in_packages or in_cache) and len(found) >= MOST_FILES:
                continue
            with suppress(OSError):
                files, inner = self._read(folder, trusting=in_packages or in_cache, in_cache=in_cache)
                in_cache = in_cache or folder + b"/" + _CACHE_TAG in files
                found |= files
                folders += ((path, in_packages, in_cache) for path in inner)
        return found

    def _read(self, folder: bytes, *, trusting: bool, in_cache: bool) -> tuple[Files, list[bytes]]:
        status = os.lstat(self._top + folder)
        version, known = (status.st_ino, status.st_ctime_ns), self._known.get(folder)
        if known and known[0] == version:
            return known[1:]
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        files = dict(self._stamps(folder + b"/" + name for name in os.listdir(self._top + folder)))  # noqa: PTH208
        if in_cache:  # or each build of the run would leave a copy of the one before
            files = {path: stamp for path, stamp in files.items() if stamp.modified < self._started}
        inner = [path for path, stamp in files.items() if stat.S_ISDIR(stamp.mode)]
        if trusting and settled:
            self._known[folder] = version, files, inner
        return files, inner

    def _stamps(self, paths: Iterable[bytes]) -> Iterator[tuple[bytes, Stamp]]:
        for path in paths:
            wanted = path not in self._skipped and path.rpartition(b"/")[2] not in _NOBODYS_WORK
            if wanted and (stamp := stamp_of(self._top + path)):
                yield path, stamp


def stamp_of(file: bytes) -> Stamp | None:
    """None if nothing is there, or only a socket or the like."""
    try:
        status = os.lstat(file)
    except OSError:
        return None
    mode = status.st_mode
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        return Stamp(mode, status.st_ino, status.st_size, status.st_mtime_ns)
    return Stamp(mode) if stat.S_ISDIR(mode) else None


def is_same(one: Stamp | None, other: Stamp | None) -> bool:
    """Whether they hold the same, though one may be a copy of the other."""
    if one is None or other is None:
        return one is other
    return (stat.S_IFMT(one.mode), one.size, one.modified) == (stat.S_IFMT(other.mode), other.size, other.modified)


def is_installed(path: bytes) -> bool:
    return not _PACKAGES.isdisjoint(path.split(b"/"))


def made_by_tools(files: Files) -> Callable[[bytes], bool]:
    """Tells whether a path is among installed packages, in a tagged cache, or in an inner repository's .git."""
    caches = tuple(path.removesuffix(_CACHE_TAG) for path in files if path.endswith(b"/" + _CACHE_TAG))
    names = _PACKAGES | {b".git"}
    return lambda path: path.startswith(caches) or not names.isdisjoint(path.split(b"/"))
