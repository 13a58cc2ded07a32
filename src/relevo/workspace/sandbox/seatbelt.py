"""A policy as Seatbelt's rules, which the `nono-py` package applies."""

import json
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.landlock import grants
from relevo.workspace.sandbox.policy import Access, Policy
from relevo.workspace.sandbox.process import Launch

ALWAYS = (
    "(allow file-read-metadata)",  # /etc, /tmp and /var are links
    "(allow ipc-posix-sem)",  # for Python's multiprocessing
    # mktemp and xcrun ignore TMPDIR.
    r'(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/(tmp\.|xcrun_db)"))',
    '(deny network-outbound (remote unix-socket (path-regex #"^/")))',
)
NAME_LOOKUPS = '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))'


def confine(job: Launch, policy: Policy) -> Launch:
    rules = {"nono": native_module(), "seatbelt": list(platform_rules(policy)), "network": policy.network}
    return replace(job, rules={**grants(policy.rules), **rules, "ports": list(policy.ports)})


def platform_rules(policy: Policy) -> Iterator[str]:
    """They come after the grants, and the last rule that matches decides."""
    yield from ALWAYS
    if policy.network:
        yield NAME_LOOKUPS
    writable = [path for path, access in policy.rules.items() if access is Access.WRITE]
    for path in writable:
        yield f"(allow network-bind network-inbound (local unix-socket {_beneath(path)}))"
        yield f"(allow network-outbound (remote unix-socket {_beneath(path)}))"
    for path in policy.protected:
        yield f"(deny file-write* {_beneath(path)})"
        yield from (f"(allow file-write* {_beneath(opened)})" for opened in writable if path in opened.parents)


def _beneath(path: Path) -> str:
    return f"(subpath {json.dumps(str(path), ensure_ascii=False)})"


@cache
def native_module() -> str | None:
    """None where the package is not installed: it has no build for some versions of Python."""
    package = find_spec("nono_py")
    module = package and PathFinder.find_spec("_nono_py", package.submodule_search_locations)
    return module.origin if module else None
