"""Listing and searching a folder with git, whether or not it is a repository.

Git is given an empty repository of our own, so nothing in the workspace's git configuration is read or run.
"""

import asyncio
import codecs
import os
import re
import stat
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
from relevo.workspace.files import MAX_WHOLE_BYTES, relative, shown, utf16_of
from relevo.workspace.git.program import Git
from relevo.workspace.globs import compile_glob
from relevo.workspace.workspace import Workspace

T = TypeVar("T")
SECONDS = 30
MAX_MATCHES = 100
MAX_CONTEXT = 30
MAX_TRANSCODED_BYTES = 100_000_000
_LINE_WIDTH = 300


class Matches(Struct, frozen=True):
    lines: list[str]  # path:line:text, with dashes for a line of context; or only paths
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


async def grep(
    workspace: Workspace, target: Path, pattern: str, *, context: int = 0, files_only: bool = False
) -> Matches:
    """The lines that match a regular expression in `target`, a file or folder of the workspace."""
    if target.is_dir():
        folder, scope = target, ["--exclude-standard", "--", "."]
        top, names = await _listing(folder, workspace.env)
    else:
        top = folder = target.parent
        scope, names = ["--", f":(literal){target.name}"], [os.fsencode(target.name)]
    hidden = [path.relative_to(folder) for path in workspace.private_paths if folder in path.parents]
    closed = tuple(bytes(path) + b"/" for path in hidden)
    large, wide = await in_thread(
        _unsearchable, folder, [name for name in names if not (name + b"/").startswith(closed)]
    )
    scope += [f":(exclude,literal){os.fsdecode(name)}" for name in (*large, *map(bytes, hidden))]

    prefix = "" if folder == workspace.root else relative(workspace.root, folder) + "/"
    form = ["-l"] if files_only else ["-n", "--column", f"-C{min(context, MAX_CONTEXT)}"]
    words = ["grep", "--no-index", "--no-color", "--no-full-name", "-I", "-z", *form, "-P", "-e", pattern]
    most = MAX_MATCHES * (3 if context and not files_only else 1)
    read = partial(_files, prefix) if files_only else partial(_lines, prefix, most, workspace.secrets.mask)
    lines, more = await _read(Git.inside(folder, workspace.env), top, [*words, *scope], read)
    if wide:  # git takes UTF-16 for binary, so it is given copies in UTF-8
        with tempfile.TemporaryDirectory(prefix="relevo-search-") as copies:
            large += await in_thread(_transcode, folder, wide, Path(copies))
            others, rest = await _read(Git.inside(Path(copies), workspace.env), Path(copies), words, read)
        lines, more = lines + others, more + rest
    return Matches(lines[:most], more + len(lines[most:]), [prefix + shown(name) for name in large])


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


def _unsearchable(folder: Path, names: list[bytes]) -> tuple[list[bytes], dict[bytes, str]]:
    """The files that git would fill its memory with, and those in UTF-16 with their encodings."""
    large, wide, base = [], {}, os.fsencode(folder) + b"/"
    for name in names:
        with suppress(OSError):
            status = os.lstat(base + name)
            if status.st_size > MAX_WHOLE_BYTES:
                large.append(name)
            elif status.st_size % 2 == 0 and stat.S_ISREG(status.st_mode) and (kind := utf16_of(_start(base + name))):
                wide[name] = kind
    return large, wide


def _start(file: bytes) -> bytes:
    handle = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        return os.read(handle, 16)
    finally:
        os.close(handle)


def _transcode(folder: Path, encodings: Mapping[bytes, str], copies: Path) -> list[bytes]:
    """Returns the files for which there was no room."""
    room, left = MAX_TRANSCODED_BYTES, []
    for name, encoding in encodings.items():
        if room <= 0:
            left.append(name)
            continue
        with suppress(FileNotFoundError):
            data = (folder / os.fsdecode(name)).read_bytes()
            (copy := copies / os.fsdecode(name)).parent.mkdir(parents=True, exist_ok=True)
            room -= copy.write_bytes(data.decode(encoding, "replace").encode().removeprefix(codecs.BOM_UTF8))
    return left


def _files(prefix: str, output: IO[bytes]) -> tuple[list[str], int]:
    return [prefix + shown(name) for name in output.read().split(b"\0")[:-1]], 0


def _lines(prefix: str, most: int, mask: Callable[[str], str], output: IO[bytes]) -> tuple[list[str], int]:
    lines: list[str] = []
    record = b""
    while len(lines) < most and (part := output.readline()):
        record += part
        if record == b"--\n":
            lines.append("--")
        elif record.count(b"\0") < 2:
            continue  # the file's name holds a line end
        else:
            lines.append(prefix + _line(record, mask))
        record = b""
    return lines, sum(piece.count(b"\n") for piece in iter(lambda: output.read(1 << 20), b""))


def _line(record: bytes, mask: Callable[[str], str]) -> str:
    """A match has a column, and a line of context has none."""
    name, number, data = record.split(b"\0", 2)
    column, mark = 0, "-"
    if found := re.match(rb"(\d+)\0", data):
        column, mark, data = int(found[1]), ":", data[found.end() :]
    text = mask(data.decode("utf-8-sig", "replace").rstrip("\r\n"))
    if len(text) > _LINE_WIDTH:
        first = max(len(data[:column].decode(errors="replace")) - _LINE_WIDTH // 3, 0)
        text = f"[from column {first + 1}] {text[first : first + _LINE_WIDTH]}…"
    return mark.join([shown(name), number.decode(), text])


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
