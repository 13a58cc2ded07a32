"""Listing and searching a folder with git, whether or not it is a repository.

Git is given an empty repository of our own, so nothing in the workspace's git configuration is read or run.
"""

import asyncio
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

from relevo.domain.errors import ToolError
from relevo.domain.text import line
from relevo.domain.threads import in_own_thread, in_thread
from relevo.workspace.files import MAX_WHOLE_BYTES, relative, shown
from relevo.workspace.git.program import Git
from relevo.workspace.globs import compile_glob
from relevo.workspace.workspace import Workspace

T = TypeVar("T")
SECONDS = 30
MAX_MATCHES = 100
_LINE_WIDTH = 300


class Matches(Struct, frozen=True):
    lines: list[str]  # path:line:text
    more: int
    too_large: list[str]


async def find(workspace: Workspace, pattern: str = "") -> list[str]:
    """The files that match a glob, or lie in a folder that does. One with no slash matches at any depth."""
    glob = "**" if pattern in ("", ".", "./") else re.sub(r"\*{3,}", "**", pattern).rstrip("/")
    glob = glob.removeprefix("./") if "/" in pattern else "**/" + glob
    try:
        itself_or_below = re.compile(compile_glob(glob, dots=True, braces=True).pattern + r"(?:/|\Z)", re.DOTALL)
    except re.error:
        raise ToolError(f"{line(pattern)} is not a glob. Check its brackets and braces.") from None
    _, names = await _listing(workspace.root, workspace.env)
    return await in_thread(lambda: sorted(filter(itself_or_below.match, map(shown, names))))


async def grep(workspace: Workspace, target: Path, pattern: str) -> Matches:
    """The lines that match a regular expression in `target`, a file or folder of the workspace."""
    if target.is_dir():
        folder, scope = target, ["--exclude-standard", "--", "."]
        top, names = await _listing(folder, workspace.env)
    else:
        top = folder = target.parent
        scope, names = ["--", f":(literal){target.name}"], [os.fsencode(target.name)]
    large = await in_thread(_too_large, folder, names)  # git would hold each of them in memory
    scope += [f":(exclude,literal){os.fsdecode(name)}" for name in large]
    hidden = [path.relative_to(folder) for path in workspace.private_paths if folder in path.parents]
    scope += [f":(exclude,literal){path}" for path in hidden]
    prefix = "" if folder == workspace.root else relative(workspace.root, folder) + "/"
    words = ["grep", "--no-index", "--no-color", "--no-full-name", "-I", "-n", "--column", "-z", "-P", "-e", pattern]
    read = partial(_matches, mask=workspace.secrets.mask)
    lines, more = await _read(Git.inside(folder, workspace.env), top, [*words, *scope], read)
    return Matches([prefix + found for found in lines], more, [prefix + shown(name) for name in large])


async def _listing(folder: Path, env: Mapping[str, str]) -> tuple[Path, list[bytes]]:
    """The folder whose ignore rules apply, and the files below `folder`. One that is itself ignored is still listed."""
    repository = next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)
    words = ["ls-files", "-z", "--others", "--exclude-standard"]
    for top in dict.fromkeys([repository, folder]):
        output = await _read(Git.inside(folder, env), top, words, lambda out: out.read())
        if output:
            break
    entries = output.split(b"\0")[:-1]
    names = [name for name in entries if not name.endswith(b"/")]
    for nested in (name for name in entries if name.endswith(b"/")):  # a submodule, or another repository
        names += [nested + name for name in (await _listing(folder / os.fsdecode(nested), env))[1]]
    return top, names


def _too_large(folder: Path, names: list[bytes]) -> list[bytes]:
    large, base = [], os.fsencode(folder) + b"/"
    for name in names:
        with suppress(OSError):
            if os.lstat(base + name).st_size > MAX_WHOLE_BYTES:
                large.append(name)
    return large


def _matches(output: IO[bytes], mask: Callable[[str], str]) -> tuple[list[str], int]:
    lines: list[str] = []
    record = b""
    while len(lines) < MAX_MATCHES and (part := output.readline()):
        record += part
        if record.count(b"\0") < 3:
            continue  # the file's name holds a line end
        name, number, column, data = record.split(b"\0", 3)
        text, record = mask(data.decode("utf-8-sig", "replace").rstrip("\r\n")), b""
        if len(text) > _LINE_WIDTH:
            first = max(len(data[: int(column)].decode(errors="replace")) - _LINE_WIDTH // 3, 0)
            text = f"[from column {first + 1}] {text[first : first + _LINE_WIDTH]}…"
        lines.append(f"{shown(name)}:{number.decode()}:{text}")
    return lines, sum(piece.count(b"\n") for piece in iter(lambda: output.read(1 << 20), b""))


async def _read(git: Git, top: Path, words: list[str], read: Callable[[IO[bytes]], T]) -> T:
    """What `read` makes of git's output, which may be too long to hold."""
    with git.without_repository(top) as plain, tempfile.TemporaryFile() as errors:
        process = plain.using(LC_ALL="C.UTF-8").start(*words, stderr=errors)
        try:
            result = await asyncio.wait_for(in_own_thread(_drain, process, read), SECONDS)
        except TimeoutError:
            raise ToolError(f"Stopped after {SECONDS} s. Narrow the path or simplify the pattern.") from None
        finally:
            process.kill()
        if process.returncode not in (0, 1):
            errors.seek(0)
            raise ToolError(f"git {words[0]} failed: {line(shown(errors.read(2000)))}")
        return result


def _drain(process: subprocess.Popen[bytes], read: Callable[[IO[bytes]], T]) -> T:
    assert process.stdout
    with process:
        return read(process.stdout)
