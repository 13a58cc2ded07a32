"""A policy as the lists of allowed paths that Landlock and Seatbelt take."""

import os
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.policy import Access, Policy
from relevo.workspace.sandbox.process import Launch

DEVICES = ("null", "zero", "full", "random", "urandom", "fd", "tty", "ptmx", "pts", "shm")


def confine(job: Launch, policy: Policy, *, namespaces: bool, sockets: bool) -> Launch:
    devices = {Path("/dev"): Access.NONE} | {Path("/dev", name): Access.WRITE for name in DEVICES}
    covered = _coverable(policy.rules) if namespaces else {}
    rules = {str(path): access for path, access in (devices | policy.rules).items() if str(path) not in covered}
    grants = [grant for path, access in rules.items() for grant in _grants(path, access, rules)]
    opened = [path for path, access in policy.rules.items() if access is Access.WRITE]
    return replace(
        job,
        rules={
            "nono": _native_module(),
            "read": [path for path, access in grants if access is Access.READ],
            "write": [path for path, access in grants if access is Access.WRITE],
            "protected": [str(path) for path in policy.protected],
            "opened": [str(path) for path in opened if path.exists() and set(path.parents) & set(policy.protected)],
            "covered": covered,
            "network": policy.network,
            "namespaces": namespaces,
            "sockets": sockets,
        },
    )


def _coverable(rules: dict[Path, Access]) -> dict[str, list[str]]:
    """Hidden paths in a writable folder, each with what is writable in it. A mount hides them and spares the folder."""
    covered = {}
    for path in (path for path, access in rules.items() if access is Access.NONE):
        above = next((rules[parent] for parent in path.parents if parent in rules), None)
        if above is Access.WRITE and path.exists():
            inner = [other for other in rules if path in other.parents]
            if all(rules[other] is Access.WRITE and other.is_dir() for other in inner):
                covered[str(path)] = list(map(str, inner))
    return covered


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
