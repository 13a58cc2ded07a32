"""Build output that test runners do not make again, so that a suite may test an old build."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from relevo.workspace.git.worktree import Worktree

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90")
_SCRIPTS = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_MODULE = re.compile(r".+\.(?:(?:cpython-[\w-]+|abi3)\.so|node)")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages)/")


class OldBuild(NamedTuple):
    output: str
    source: str  # it differs from the checkout's, and nothing has been built since
    is_extension: bool  # then no test can have run the source


def not_rebuilt(worktree: Worktree) -> Iterator[OldBuild]:
    differing = list(map(os.fsdecode, worktree.differing))
    if sources := [path for path in differing if path.endswith(_SOURCES)]:
        own = ((folder, names) for folder, names in worktree.copied.folders.items() if not _INSTALLED.search(folder))
        modules = [folder + name for folder, names in own for name in names if _MODULE.fullmatch(name)]
        for source in sources if _are_older(worktree, modules, sources[0]) else ():
            yield OldBuild(max(modules, key=lambda module: len(os.path.commonpath([module, source]))), source, True)
    for package, sources in old_dists(worktree, differing).items():
        yield from (OldBuild(f"{package}/dist", source, False) for source in sources)


def old_dists(worktree: Worktree, changed: Iterable[str]) -> dict[str, list[str]]:
    """By package, the changed sources that are newer than its ignored `dist`."""
    found, scripts = {}, {path for path in changed if path.endswith(_SCRIPTS)}
    for package in _linked_packages(worktree) if scripts else ():
        if sources := sorted(path for path in scripts if path.startswith(f"{package}/src/")):
            dist = ((at, names) for at, names in worktree.copied.folders.items() if at.startswith(f"{package}/dist/"))
            built = worktree.not_indexed([at + name for at, names in dist for name in names])
            if newer := [source for source in sources if _are_older(worktree, built, source)]:
                found[package] = newer
    return found


def _linked_packages(worktree: Worktree) -> set[str]:
    """The project's own packages that others import, as in an npm or pnpm workspace."""
    found = set()
    for link in filter(_INSTALLED.search, worktree.copied.links):
        with suppress(OSError):
            found.add(os.path.normpath(PurePosixPath(link).parent / (worktree.top / link).readlink()))
    return {package for package in found if not _INSTALLED.search(package)}


def _are_older(worktree: Worktree, built: list[str], source: str) -> bool:
    with suppress(OSError):  # the check has removed one
        changed = (worktree.top / source).lstat().st_mtime_ns
        return bool(built) and all((worktree.top / path).lstat().st_mtime_ns < changed for path in built)
    return False
