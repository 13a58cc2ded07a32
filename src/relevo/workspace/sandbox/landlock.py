"""A policy as the lists of allowed paths that Landlock and Seatbelt take."""

import os
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.mounts import mounts
from relevo.workspace.sandbox.policy import Access, Policy
from relevo.workspace.sandbox.process import Launch

DEVICES = ("null", "zero", "full", "random", "urandom", "fd", "tty", "ptmx", "pts", "shm")


def confine(job: Launch, policy: Policy, *, namespaces: bool, sockets: bool) -> Launch:
    devices = {Path("/dev"): Access.NONE} | {Path("/dev", name): Access.WRITE for name in DEVICES}
    wanted = policy.rules
    if namespaces:  # mounts hide and protect the rest, and /tmp is one of them
        writable = [Path("/tmp"), *(path for path, access in wanted.items() if access is Access.WRITE)]
        wanted = {Path("/"): Access.READ} | dict.fromkeys(writable, Access.WRITE)
    rules = {str(path): access for path, access in (devices | wanted).items()}
    grants = [grant for path, access in rules.items() for grant in _grants(path, access, rules)]
    return replace(
        job,
        rules={
            "nono": _native_module(),
            "read": [path for path, access in grants if access is Access.READ],
            "write": [path for path, access in grants if access is Access.WRITE],
            "mounts": [mount for mount in mounts(policy) if mount[1] != "/"] if namespaces else [],
            "network": policy.network,
            "namespaces": namespaces,
            "sockets": sockets,
        },
    )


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


@cache
def _native_module() -> str:
    package = find_spec("nono_py")
    module = package and PathFinder.find_spec("_nono_py", package.submodule_search_locations)
    return module.origin if module and module.origin else "nono_py"
