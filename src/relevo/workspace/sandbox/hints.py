"""Reading a failed command's output for what the sandbox had to do with it."""

import re
from collections.abc import Iterable

DENIED = re.compile(
    r"read-only file system|permission denied|operation not permitted|resource busy|\bE(?:ROFS|ACCES|PERM|BUSY)\b", re.I
)
OFFLINE = re.compile(
    r"network is unreachable|(?:could not|couldn't|unable to) resolve (?:host|proxy)|name resolution|dns error"
    r"|name or service not known|connection refused|(?:couldn't|failed to) connect|new connection|dial (?:tcp|udp)"
    r"|getaddrinfo|\bE(?:NOTFOUND|AI_AGAIN|NETUNREACH|CONNREFUSED|NOTCACHED)\b|offline mode|--offline"
    r"|network (?:connectivity is|was) disabled|no matching distribution|(?:listen|connect) EPERM"
    r"|(?:socket|urlopen)[^\n]*(?:\n[^\n]*){0,3}operation not permitted",
    re.I,
)


def explain(output: str, *, confined: bool, network: bool, read_only: bool, withheld: Iterable[str]) -> str:
    """The flag that would allow what seems to have been refused, or nothing."""
    if confined and not network and OFFLINE.search(output):
        return "The sandbox has no network. The user can allow it with --allow-network."
    if confined and DENIED.search(output):
        if read_only:
            return "The workspace is read-only here (--read-only, or a read-only role). Write to $TMPDIR instead."
        return (
            "The sandbox writes only to $TMPDIR and the workspace, except .git, .relevo and ignored files that were "
            "already there, and it hides credentials. The user can open a path with --allow-write DIR."
        )
    for name in withheld:
        if re.search(rf"\b{re.escape(name)}\b", output):
            return f"Commands do not get {name}. The user can pass it with --pass-env {name}."
    return ""
