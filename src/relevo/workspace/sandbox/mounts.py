"""A policy as mounts, for bubblewrap and for our own namespaces."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from relevo.workspace.sandbox.policy import Access, Policy

# `empty` hides a folder and `null` a file. `seal` makes an empty one read-only, once all that shows through is there.
Kind = Literal["read", "write", "empty", "null", "link", "seal"]
Mount = tuple[Kind, str, str]  # what to do, the path that commands see, and the machine's path that it shows


def mounts(policy: Policy) -> Iterator[Mount]:
    rules = policy.rules | dict.fromkeys(policy.protected, Access.READ)
    emptied = []
    for path in sorted(rules, key=lambda path: len(path.parts)):
        name, source = str(path), policy.source_of(path)
        around = next((parent for parent in path.parents if parent in rules), None)
        if not os.access(source, os.F_OK):
            continue
        if rules[path] is not Access.NONE:
            yield "write" if rules[path] is Access.WRITE else "read", name, str(source)
        elif around is not None and rules[around] is Access.NONE and around != Path("/tmp"):
            continue
        elif source.is_dir():
            yield "empty", name, ""
            emptied.append(name)
        else:
            yield "null", name, os.devnull
    for link in policy.links:
        if policy.access_to(link) is Access.NONE and link not in rules:
            yield "link", str(link), str(link.readlink())
    for name in emptied:
        if name != "/tmp":  # elsewhere, a write must fail rather than seem to work
            yield "seal", name, ""
