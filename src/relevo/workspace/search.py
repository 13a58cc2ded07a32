"""Listing and searching a folder with git, whether or not it is a repository.

Git is given an empty repository of our own, so nothing in the workspace's git configuration is read or run.
"""

import asyncio
import fnmatch
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

from relevo.domain.errors import ToolError
from relevo.domain.text import line
from relevo.workspace.files import MAX_WHOLE_BYTES, relative, shown

T = TypeVar("T")
SECONDS = 30
MAX_MATCHES = 100
_LINE_WIDTH = 300
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", ",": "|", "}": ")"}


class Matches(Struct, frozen=True):
    lines: list[str]  # path:line:text
    more: int
    too_large: list[str]


async def find(root: Path, pattern: str = "") -> list[str]:
    """The files that match a glob, or lie in a folder that does. One with no slash matches at any depth."""
    glob = _compiled(pattern)
    _, names = await _listing(root)
    return await asyncio.to_thread(lambda: sorted(filter(glob.fullmatch, map(shown, names))))


async def grep(root: Path, target: Path, pattern: str, mask: Callable[[str], str], hidden: list[Path]) -> Matches:
    """The lines that match a regular expression in `target`, a file or folder in `root`."""
    if target.is_dir():
        folder, scope = target, ["--exclude-standard", "--", "."]
        top, names = await _listing(folder)
    else:
        top = folder = target.parent
        scope, names = ["--", f":(literal){target.name}"], [os.fsencode(target.name)]
    large = await asyncio.to_thread(_too_large, folder, names)  # git would hold each of them in memory
    scope += [f":(exclude,literal){os.fsdecode(name)}" for name in large]
    scope += [f":(exclude,literal){path.relative_to(folder)}" for path in hidden if folder in path.parents]
    prefix = "" if folder == root else relative(root, folder) + "/"
    command = ["grep", "--no-index", "--no-color", "--no-full-name", "-I", "-n", "--column", "-z", "-e", pattern]
    read = partial(_matches, mask=mask)
    try:
        lines, more = await _git([*command, "-P", *scope], top, folder, read)
    except ToolError as error:
        if "USE_LIBPCRE" not in str(error):  # some builds of git have only POSIX expressions
            raise
        lines, more = await _git([*command, "-E", *scope], top, folder, read)
    return Matches([prefix + found for found in lines], more, [prefix + shown(name) for name in large])


async def _listing(folder: Path) -> tuple[Path, list[bytes]]:
    """The folder whose ignore rules apply, and the files below `folder`. One that is itself ignored is still listed."""
    repository = next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)
    for top in dict.fromkeys([repository, folder]):
        output = await _git(["ls-files", "-z", "--others", "--exclude-standard"], top, folder, lambda out: out.read())
        if output:
            break
    entries = output.split(b"\0")[:-1]
    names = [name for name in entries if not name.endswith(b"/")]
    for nested in (name for name in entries if name.endswith(b"/")):  # a submodule, or another repository
        names += [nested + name for name in (await _listing(folder / os.fsdecode(nested)))[1]]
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


def _compiled(pattern: str) -> re.Pattern[str]:
    def translated(token: re.Match[str]) -> str:
        if token[1]:  # a set of characters, or itself: file names such as [id].ts are common
            return f"(?:{fnmatch.translate(token[0])[:-2]}|{re.escape(token[0])})"
        return _GLOB[token[0]] if token[0] in _GLOB and (token[0] != "," or "{" in glob) else re.escape(token[0])

    glob = "**" if pattern in ("", ".", "./") else re.sub(r"\*{3,}", "**", pattern).rstrip("/")
    glob = glob.removeprefix("./") if "/" in pattern else "**/" + glob
    try:
        return re.compile("(?:" + re.sub(r"\*\*/|\*\*|\[([^]]+)]|.", translated, glob) + ")(?:/.*)?", re.DOTALL)
    except re.error:
        raise ToolError(f"{line(pattern)} is not a glob. Check its brackets and braces.") from None


async def _git(arguments: list[str], top: Path, folder: Path, read: Callable[[IO[bytes]], T]) -> T:
    with _empty_repository(top) as repository, tempfile.TemporaryFile() as errors:
        env = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
        env |= {"GIT_DIR": repository, "GIT_WORK_TREE": str(top), "LC_ALL": "C.UTF-8"}
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        try:
            process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            )
        except OSError as error:
            raise ToolError(f"git, which lists and searches files, could not start: {error.strerror}.") from None
        try:
            result = await asyncio.wait_for(asyncio.to_thread(_drain, process, read), SECONDS)
        except TimeoutError:
            raise ToolError(f"Stopped after {SECONDS} s. Narrow the path or simplify the pattern.") from None
        finally:
            process.kill()
        if process.returncode not in (0, 1):
            errors.seek(0)
            raise ToolError(f"git {arguments[0]} failed: {line(shown(errors.read(2000)))}")
        return result


def _drain(process: subprocess.Popen[bytes], read: Callable[[IO[bytes]], T]) -> T:
    assert process.stdout
    with process:
        return read(process.stdout)


@contextmanager
def _empty_repository(top: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="relevo-search-") as folder:
        for name in ("objects", "refs", "info"):
            Path(folder, name).mkdir()
        Path(folder, "HEAD").write_text("ref: refs/heads/main\n")
        if (exclude := top / ".git/info/exclude").is_file():
            Path(folder, "info/exclude").symlink_to(exclude)
        yield folder
