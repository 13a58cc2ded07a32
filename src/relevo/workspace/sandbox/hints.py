"""Advice on what the sandbox may have had to do with a failure. It is a guess, so nothing is decided by it."""

import re
from collections.abc import Iterable
from pathlib import Path

DENIED = re.compile(
    r"read-only file system|permission denied|operation not permitted|resource busy|\bE(?:ROFS|ACCES|PERM|BUSY)\b"
    r"|write a readonly database",
    re.I,
)
OFFLINE = re.compile(
    r"network is unreachable|(?:could not|couldn't|unable to) resolve (?:host|proxy)|name resolution|dns error"
    r"|name or service not known|connection refused|(?:couldn't|failed to) connect|new connection|dial (?:tcp|udp)"
    r"|getaddrinfo|\bE(?:NOTFOUND|AI_AGAIN|NETUNREACH|CONNREFUSED|NOTCACHED)\b|offline mode|--offline"
    r"|network (?:connectivity is|was) disabled|no matching distribution|(?:listen|connect) EPERM"
    r"|(?:socket|urlopen)[^\n]*(?:\n[^\n]*){0,3}operation not permitted",
    re.I,
)

_TEMP = re.compile(r"/tmp/\S* no such file|no such file or directory\W{1,9}/tmp/", re.I)
_LAST_LINES = 3


def refusal(command: str, output: str, *, failed: bool, network: bool, read_only: bool) -> str:
    """The flag that would allow what the sandbox seems to have refused, or nothing."""
    if not failed:  # `pip install x | tail` exits 0, but then the refusal comes last
        output = "\n".join(output.splitlines()[-_LAST_LINES:]) if "|" in command else ""
    if not network and OFFLINE.search(output):
        return "The sandbox has no network. The user can pass --allow-network, or approve a call that sets `network`."
    silent_stash = failed and not output and "git stash" in command
    if DENIED.search(output) or silent_stash:
        if read_only:
            return "The workspace is read-only here (--read-only, or a read-only role). Write to $TMPDIR instead."
        if silent_stash or re.search(r"\.git/\S*\.lock", output):
            return "Git cannot write here, so leave your changes uncommitted. The user can pass --allow-write .git."
        return (
            "The sandbox writes only to $TMPDIR and the workspace, except .git, .relevo and ignored files that were "
            "already there, and it hides credentials. The user can open a path with --allow-write DIR."
        )
    if _TEMP.search(output) and re.search(r"/tmp/|TMPDIR", command):
        return "Each command starts with an empty /tmp and $TMPDIR. The user can share a folder with --allow-write DIR."
    return ""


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
