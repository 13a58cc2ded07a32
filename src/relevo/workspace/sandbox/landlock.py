"""A policy as the lists of allowed paths that Landlock takes."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.mounts import mounts
from relevo.workspace.sandbox.policy import Access, Policy
from relevo.workspace.sandbox.process import Launch

DEVICES = ("null", "zero", "full", "random", "urandom", "fd", "tty", "ptmx", "pts", "shm")


def confine(job: Launch, policy: Policy, *, version: int, namespaces: bool) -> Launch:
    rules = policy.rules
    if namespaces:  # mounts hide and protect the rest, and /tmp is one of them
        writable = [Path("/tmp"), *(path for path, access in rules.items() if access is Access.WRITE)]
        rules = {Path("/"): Access.READ} | dict.fromkeys(writable, Access.WRITE)
    return replace(
        job,
        rules={
            **grants(rules),
            "mounts": [mount for mount in mounts(policy) if mount[1] != "/"] if namespaces else [],
            "network": policy.network,
            "namespaces": namespaces,
            "version": version,
        },
    )


def grants(wanted: dict[Path, Access]) -> dict[str, list[str]]:
    """The paths to `read` and to `write`."""
    devices = {Path("/dev"): Access.NONE} | {Path("/dev", name): Access.WRITE for name in DEVICES}
    rules = {str(path): access for path, access in (devices | wanted).items()}
    found = [grant for path, access in rules.items() for grant in _grants(path, access, rules)]
    return {
        kind.name.lower(): [path for path, access in found if access is kind] for kind in (Access.READ, Access.WRITE)
    }


def _grants(path: str, access: Access, rules: dict[str, Access]) -> Iterator[tuple[str, Access]]:
    """A grant covers all beneath it, so a folder that holds something stricter is granted entry by entry."""
    prefix = path.rstrip("/") + "/"
    beneath = {other: rule for other, rule in rules.items() if other.startswith(prefix)}
    strictest = min([access, *beneath.values()])
    yield path, strictest
    if strictest < access and os.access(path, os.R_OK):
        with os.scandir(path) as entries:
            names = [entry.path for entry in entries if entry.path not in rules and not entry.is_symlink()]
        for name in names:
            yield from _grants(name, access, beneath)
