"""Which wall of the sandbox a command seems to have met. Its output is read for that here, and nowhere else."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from relevo.domain.options import LOWEST_PORT
from relevo.workspace.paths import real
from relevo.workspace.sandbox.listeners import tcp_listeners
from relevo.workspace.sandbox.policy import Access, Policy

DENIED = re.compile(
    r"read-only file system|permission denied|operation not permitted|resource busy|\bE(?:ROFS|ACCES|PERM|BUSY)\b"
    r"|write a readonly database",
    re.I,
)
_READ_ONLY = re.compile(r"read-only file system|\bEROFS\b|write a readonly database", re.I)
_MISSING = re.compile(r"no such file|\bENOENT\b|cannot find module|does not exist|not found|nonexistent", re.I)
_WRITING = re.compile(r"touch|mkdir|creat|writ|remove|unlink|rename|\.lock\b", re.I)
_NO_NETWORK = re.compile(
    r"network is unreachable|(?:could not|couldn't|unable to) resolve (?:host|proxy)|name resolution|dns error"
    r"|name or service not known|getaddrinfo|dial udp|\bE(?:NOTFOUND|AI_AGAIN|NETUNREACH|NOTCACHED)\b"
    r"|offline mode|--offline|network (?:connectivity is|was) disabled|(?:listen|connect) EPERM"
    r"|(?:socket|urlopen)[^\n]*(?:\n[^\n]*){0,3}operation not permitted",
    re.I,
)
_NO_CONNECTION = re.compile(
    r"connection refused|(?:couldn't|could not|can't|failed to) connect(?! to (?:the )?bus\b)|new connection"
    r"|dial tcp|\bECONNREFUSED\b|connection to server|no matching distribution",
    re.I,
)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{0,4}(?:port\W)?(\d{2,5})\b")
_QUOTED = re.compile(r"""['"`‘]([^'"`’\n]+)['"`’]""")  # noqa: RUF001
_FIELD = re.compile(r"(?<=: )[^:]+")
_ABSOLUTE = re.compile(r"(?<=\s)/[^\s:,)]+")
_STASH = re.compile(r"\bgit\b[^|;&\n]*\bstash\b(?! +(?:list|show))")
_LAST_LINES, _MOST_LINES, _LONGEST_LINE = 3, 50, 1000


class Wall(Struct, frozen=True):
    """No change to the code gets a command past it: a person must open it."""

    kind: Literal["network", "port", "read", "write"]
    target: str = ""  # the port or the path, if the output names it

    @property
    def flag(self) -> str:
        """The option of a run that would open it."""
        return "--allow-network" if self.kind == "network" else f"--allow-{self.kind} {self.target or 'DIR'}"


def telling_part(command: str, output: str, *, failed: bool) -> str:
    """`pip install x | tail` exits 0, but then the refusal comes last."""
    if failed:
        return output[-20_000:]
    return "\n".join(output[-20_000:].splitlines()[-_LAST_LINES:]) if "|" in command else ""


def find_wall(output: str, policy: Policy, cwd: Path, *, own_loopback: bool) -> Wall | None:
    """A complaint counts only if `policy` explains it: a test's own `Permission denied` is no wall."""
    lines = [line[:_LONGEST_LINE] for line in reversed(output.splitlines())]
    if not policy.network:
        refused = [line for line in lines if _NO_CONNECTION.search(line)]
        for port in {int(port) for line in refused for port in _LOCAL_PORT.findall(line)}:
            if _is_served(port):
                return Wall("port", str(port)) if port >= LOWEST_PORT else Wall("network")
        if _NO_NETWORK.search(output) or (refused and not own_loopback):
            return Wall("network")
    for line in [line for line in lines if DENIED.search(line) or _MISSING.search(line)][:_MOST_LINES]:
        for path in _paths(line, cwd):
            if wall := _closed(path, line, policy, cwd):
                return wall
    return Wall("write") if _READ_ONLY.search(output) else None


def _is_served(port: int) -> bool:
    """Whether a program listens there. Only Linux tells."""
    return sys.platform != "linux" or bool(tcp_listeners(port))


def _paths(line: str, cwd: Path) -> list[Path]:
    """The paths that a complaint names, apart from the program that complains."""
    for pattern in _QUOTED, _FIELD, _ABSOLUTE:
        names = [name for name in pattern.findall(line) if name[0] == "/" or os.path.lexists(cwd / name.split("/")[0])]
        if names:
            return [real(cwd / name) for name in names]
    return []


def _closed(path: Path, line: str, policy: Policy, cwd: Path) -> Wall | None:
    access, source = policy.access_to(path), policy.source_of(path)
    exists, denied = os.access(source, os.F_OK), bool(DENIED.search(line))
    writing = bool(_READ_ONLY.search(line) or _WRITING.search(line))
    if access is Access.NONE and exists and not writing:
        return Wall("read", str(path))
    if access is Access.NONE:
        is_wall = denied or (os.access(source.parent, os.F_OK) and path.parent not in policy.rules)
    else:  # a file that may be read is refused only to a writer, or else by its own mode
        is_wall = access is Access.READ and denied and (writing or os.access(source, os.W_OK) or not exists)
    if not is_wall:
        return None
    narrowest = path if path.parent in policy.rules else path.parent  # never the whole home folder
    folder = next((kept for kept in policy.protected if path.is_relative_to(kept)), narrowest)
    return Wall("write", str(folder.relative_to(cwd) if folder.is_relative_to(cwd) else folder))


def advice(wall: Wall | None, command: str, output: str, policy: Policy, *, read_only: bool) -> str:
    """What the model is told. A refused `git stash` prints nothing, and what follows it may well succeed."""
    if _STASH.search(command) and (read_only or any(path.name == ".git" for path in policy.protected)):
        return (
            "git stash cannot write to .git here, so your changes stayed in place. For a file as it was committed, "
            "use git show HEAD:FILE. The user can pass --allow-write .git."
        )
    if wall is None and not policy.network and _NO_CONNECTION.search(output):
        return "The sandbox reaches only servers that your commands started. The user can pass --allow-network."
    if wall is None:
        return ""
    if wall.kind == "write" and read_only:
        return "The workspace is read-only here (--read-only, or a read-only role). Write to $TMPDIR instead."
    cause = {
        "network": "The sandbox has no network.",
        "port": "The sandbox does not reach this machine's servers.",
        "read": "The sandbox hides that path.",
        "write": "The sandbox writes only to $TMPDIR and the workspace, except .git and the user's ignored files.",
    }[wall.kind]
    argument = "network" if wall.kind == "port" else wall.kind
    return f"{cause} The user can pass {wall.flag}, or approve a `shell` call that sets `{argument}`."


def missing_variable(output: str, withheld: Iterable[str]) -> str:
    for name in withheld:
        if re.search(rf"\b{re.escape(name)}\b", output):
            return f"Commands do not get {name}. The user can pass it with --pass-env {name}."
    return ""


def holds_private(path: Path) -> str:
    return (
        f"This sandbox cannot list or add to a folder that holds {path}, which it hides. "
        "The user can choose a workspace without it, or pass --no-sandbox."
    )
