"""Files that no patch holds, kept apart from their worktree so that they can be laid over a later one."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from relevo.workspace.git.snapshots import CACHES
from relevo.workspace.mirror import Written, remove
from relevo.workspace.paths import real

_MARKS_OF_TOOLS = ("CACHEDIR.TAG", "pyvenv.cfg")
Transfer = Callable[[Path, Path], object]


def copy(source: Path, target: Path) -> None:
    """The copy gets the present time, as it differs from the checkout's file."""
    shutil.copy(source, target, follow_symlinks=False)


class Overlay:
    """`folder` holds the files. Beside it is the list of those that were deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._deleted = folder, folder.with_name(f"{folder.name}.deleted")

    def take(self, top: Path, written: Written, transfer: Transfer = shutil.move) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._deleted.write_bytes(b"".join(os.fsencode(path) + b"\0" for path in written.removed))
        for path in written.made:
            if not _is_cache(path):
                transfer(top / path, _cleared(self.folder, path))

    def delete_from(self, top: Path) -> None:
        with suppress(FileNotFoundError):
            for path in map(os.fsdecode, self._deleted.read_bytes().split(b"\0")[:-1]):
                if real((top / path).parent) == (top / path).parent:
                    remove(top / path)

    def lay_over(self, top: Path, transfer: Transfer = shutil.move, paths: list[str] | None = None) -> None:
        for path in self.files() if paths is None else paths:
            transfer(self.folder / path, _cleared(top, path))

    def files(self) -> list[str]:
        return [str(path.relative_to(self.folder)) for path in _leaves(self.folder)]

    def drop_what_tools_made(self, checkout: Path) -> None:
        """Installed packages and tagged caches can be made again, and would fill the disk."""
        for parent, names, _ in os.walk(self.folder):
            for folder in (Path(parent, name) for name in names):
                places = folder, checkout / folder.relative_to(self.folder)
                marked = any(os.path.lexists(place / mark) for place in places for mark in _MARKS_OF_TOOLS)
                if marked or folder.name == "node_modules":
                    remove(folder)
        self._deleted.unlink(missing_ok=True)
        if not any(_leaves(self.folder)):
            remove(self.folder)


def _is_cache(path: str) -> bool:
    return any(fnmatch(name, pattern.rstrip("/")) for name in path.split("/") for pattern in CACHES)


def _cleared(top: Path, path: str) -> Path:
    """A free place for a file. No link is followed on the way, since a command may have aimed it anywhere."""
    place = top
    top.mkdir(parents=True, exist_ok=True)
    for name in path.split("/")[:-1]:
        if (place := place / name).is_symlink() or not place.is_dir():
            remove(place)
            place.mkdir()
    remove(top / path)
    return top / path


def _leaves(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from (path for name in folders if (path := Path(parent, name)).is_symlink())
