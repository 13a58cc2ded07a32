"""Compiled extensions of Python and Node. Their test runners build nothing, and so may test an old build."""

import os
import re
from contextlib import suppress

from relevo.workspace.git.worktree import Worktree

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90")
_MODULE = re.compile(r".+\.(?:(?:cpython-[\w-]+|abi3)\.so|node)")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages)/")


def not_rebuilt(worktree: Worktree) -> list[tuple[str, str]]:
    """One of the project's own extensions and a source that differs from the checkout's, if none was built since."""
    if not (sources := [path for path in map(os.fsdecode, worktree.differing) if path.endswith(_SOURCES)]):
        return []
    own = ((folder, names) for folder, names in worktree.copied.folders.items() if not _INSTALLED.search(folder))
    modules = [folder + name for folder, names in own for name in names if _MODULE.fullmatch(name)]
    with suppress(OSError):  # the check has removed one
        changed = (worktree.top / sources[0]).lstat().st_mtime_ns
        if modules and all((worktree.top / module).lstat().st_mtime_ns < changed for module in modules):
            return [(max(modules, key=lambda module: len(os.path.commonpath([module, sources[0]]))), sources[0])]
    return []
