"""A policy as mounts, for bubblewrap and for our own namespaces."""

import os
from collections.abc import Iterator
from typing import Literal

from relevo.workspace.sandbox.policy import Access, Policy

# `empty` hides a folder and `null` a file. `seal` makes an empty one read-only, once all that shows through is there.
Kind = Literal["read", "write", "empty", "null", "seal"]
Mount = tuple[Kind, str, str]  # what to do, the path that commands see, and the machine's path that it shows


def mounts(policy: Policy) -> Iterator[Mount]:
    rules = policy.rules | dict.fromkeys(policy.protected, Access.READ)
    emptied = []
    for path in sorted(rules, key=lambda path: len(path.parts)):
        name, source = str(path), policy.source_of(path)
        if not os.access(source, os.F_OK):
            continue
        if rules[path] is not Access.NONE:
            yield "write" if rules[path] is Access.WRITE else "read", name, str(source)
        elif next((rules[parent] for parent in path.parents if parent in rules), None) is Access.NONE:
            continue
        elif source.is_dir():
            yield "empty", name, ""
            emptied.append(name)
        else:
            yield "null", name, os.devnull
    for name in emptied:
        if name != "/tmp":  # elsewhere, a write must fail rather than seem to work
            yield "seal", name, ""
