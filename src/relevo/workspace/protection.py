"""The paths in a workspace that must not change unapproved, because `diff` would not show it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from relevo.workspace.ignored import NODE_CACHES
from relevo.workspace.paths import real

ALWAYS = (".git", ".relevo")
PACKAGES = ("node_modules", "vendor", ".venv")
MOST_MOUNTS = 500  # each adds a millisecond or two to the start of a sandbox


class Protection:
    def __init__(self, root: Path, kept: Iterable[Path], opened: Iterable[Path]) -> None:
        self.root = root
        self._opened = [path for path in opened if root in path.parents]  # opening a folder around root opens nothing
        inside = sorted((path for path in kept if root in path.parents), key=lambda path: len(path.parts))
        everything = dict.fromkeys([*(root / name for name in ALWAYS), *inside])
        self.paths = [path for path in everything if not self._is_opened(path)]
        self._folded = {str(path).lower() for path in self.paths}  # some file systems ignore letter case

    def _is_opened(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._opened))

    def covers(self, path: Path) -> bool:
        """Whether `path` is protected, or is a link to something that is."""
        given = self.root / path
        return any(map(self._covers, {real(given), real(given.parent) / given.name}))

    def _covers(self, path: Path) -> bool:
        if not path.is_relative_to(self.root) or self._is_opened(path):
            return False
        by_name = any(name.lower() in ALWAYS for name in path.relative_to(self.root).parts)
        return by_name or any(str(folder).lower() in self._folded for folder in (path, *path.parents))

    def mountable(self) -> list[Path]:
        """Those that a read-only mount can guard."""
        return [path for path in self.paths[:MOST_MOUNTS] if real(path) == path and path.exists()]

    def packages(self) -> list[Path]:
        """The folders that a package manager installs into."""
        return [path for path in self.mountable() if path.name in PACKAGES or os.access(path / "pyvenv.cfg", os.F_OK)]

    def caches(self) -> Iterator[Path]:
        """Folders in node_modules that tools such as Vite write to. They are made now, as a mount needs them."""
        for folder in self.mountable():
            for name in NODE_CACHES if folder.name == "node_modules" else ():
                with suppress(OSError):
                    (folder / name).mkdir(exist_ok=True)
                    if not (folder / name).is_symlink():
                        yield folder / name
