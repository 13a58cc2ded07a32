"""The writes that the seccomp filter shows the worker, of commands in the user's own folder.

A file can then be saved before it is written into, and under Landlock alone .git is read-only as if by a mount.
This stops accidents, and not a program that races it on purpose.
"""

import ctypes
import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from relevo.workspace.sandbox.kernel import AT_CURRENT_FOLDER
from relevo.workspace.sandbox.policy import Overwrites

MOST_PATH_BYTES = 4096


class Call(NamedTuple):
    paths: Sequence[tuple[int | None, int]]  # which of its arguments are a folder's handle, and a path from there
    overwrites: bool = False
    flags: int | None = None  # the argument that says whether it opens the file for writing


_UNLINK, _RENAME = Call([(None, 0)]), Call([(None, 0), (None, 1)])
_UNLINK_AT, _RENAME_AT = Call([(0, 1)]), Call([(0, 1), (2, 3)])
_OPEN, _OPEN_AT, _TRUNCATE = Call([(None, 0)], True, 1), Call([(0, 1)], True, 2), Call([(None, 0)], True)
CALLS = {
    "x86_64": {2: _OPEN, 76: _TRUNCATE, 85: _TRUNCATE, 257: _OPEN_AT}
    | {82: _RENAME, 84: _UNLINK, 87: _UNLINK, 263: _UNLINK_AT, 264: _RENAME_AT, 316: _RENAME_AT},
    "aarch64": {45: _TRUNCATE, 56: _OPEN_AT, 35: _UNLINK_AT, 38: _RENAME_AT, 276: _RENAME_AT},
}


class Writes:
    def __init__(self, read_only: Sequence[Path], overwrites: Overwrites, *, mounted: bool) -> None:
        calls = CALLS[os.uname().machine]
        self.calls = {number: call for number, call in calls.items() if call.overwrites or not mounted}
        self._inside, self._overwrites, self._mounted = tuple(f"{path}/" for path in read_only), overwrites, mounted

    def refusal(self, process: int, number: int, arguments: Sequence[int]) -> int:
        """The error that the call fails with, or 0. The kernel judges a call that cannot be read."""
        call = self.calls[number]
        try:
            paths = [_path(process, arguments, *named) for named in call.paths]
        except (OSError, OverflowError):
            return 0
        if any(f"{path}/".startswith(self._inside) for path in paths):
            return 0 if self._mounted else errno.EROFS
        try:
            if call.overwrites and self._overwrites.prepare:
                self._overwrites.prepare(os.fsencode(paths[0]))
        except OSError as error:
            return error.errno or errno.EIO
        return 0


def _path(process: int, arguments: Sequence[int], folder: int | None, name: int) -> str:
    """Without pathlib, as each write waits for this."""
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
