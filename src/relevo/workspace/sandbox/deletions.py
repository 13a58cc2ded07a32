"""Under Landlock alone, the seccomp filter keeps all programs but git from deleting or replacing what is in .git.

It stops accidents such as `rm -rf .git`, on any file system. It does not stop a program that races it on purpose.
"""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from relevo.workspace.sandbox.kernel import AT_CURRENT_FOLDER

Named = tuple[int | None, int]  # which of a call's arguments are a folder's handle, and a path from there
_UNLINK, _RENAME = [(None, 0)], [(None, 0), (None, 1)]
_UNLINK_AT, _RENAME_AT = [(0, 1)], [(0, 1), (2, 3)]
CALLS: dict[str, dict[int, Sequence[Named]]] = {
    "x86_64": {82: _RENAME, 84: _UNLINK, 87: _UNLINK, 263: _UNLINK_AT, 264: _RENAME_AT, 316: _RENAME_AT},
    "aarch64": {35: _UNLINK_AT, 38: _RENAME_AT, 276: _RENAME_AT},
}
MOST_PATH_BYTES = 4096


class Deletions:
    def __init__(self, git: Path) -> None:
        self.git, self.calls = git, CALLS[os.uname().machine]
        self._inside, self._has_refused = f"{git}/", False

    def allows(self, process: int, call: int, arguments: Sequence[int]) -> bool:
        """Anyone may remove a lock. The kernel judges a call that cannot be read."""
        with suppress(OSError, OverflowError):
            paths = (_path(process, arguments, *named) for named in self.calls[call])
            guarded = any(f"{path}/".startswith(self._inside) and not path.endswith(".lock") for path in paths)
            if guarded and not Path(f"/proc/{process}/exe").readlink().name.startswith("git"):
                self._has_refused = True
                return False
        return True

    def take_note(self) -> str:
        """What the model has yet to be told."""
        refused, self._has_refused = self._has_refused, False
        return f"Protected, so not deleted or replaced: {self.git}. The user can pass --allow-write .git." * refused


def _path(process: int, arguments: Sequence[int], folder: int | None, name: int) -> str:
    """Without pathlib, as each deletion waits for this."""
    memory = os.open(f"/proc/{process}/mem", os.O_RDONLY)
    try:
        given = os.fsdecode(os.pread(memory, MOST_PATH_BYTES, arguments[name]).partition(b"\0")[0])
    finally:
        os.close(memory)
    handle = AT_CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
    start = f"/proc/{process}/" + ("cwd" if handle == AT_CURRENT_FOLDER else f"fd/{handle}")
    parent, slash, last = given.rstrip("/").rpartition("/")
    if not slash:
        return f"{os.readlink(start)}/{last}"  # noqa: PTH115
    pinned = os.open(f"{parent}/" if given[0] == "/" else f"{start}/{parent}", os.O_PATH)
    try:
        return f"{os.readlink(f'/proc/self/fd/{pinned}')}/{last}"  # noqa: PTH115
    finally:
        os.close(pinned)
