"""Showing a worktree at its checkout's own path, so that editable installs and absolute paths lead into it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.paths import matches, real
from relevo.workspace.sandbox.policy import Access, Policy

ALTERNATES = ".git/objects/info/alternates", ".git/modules/**/objects/info/alternates"


def at_checkout(
    policy: Policy, worktree: Path, checkout: Path, history: Path | None, scratch: Path, lent: Sequence[Path] = ()
) -> Policy:
    """The worktree stays at its own path too. Both are top folders, and commands cannot write to `scratch`."""

    def twin(path: Path) -> Path:
        return checkout / path.relative_to(worktree)

    rules = {path: access for path, access in policy.rules.items() if not path.is_relative_to(checkout)}
    sources = {checkout: worktree}
    if history and history.is_relative_to(checkout):  # the mount covers the objects that the worktree borrows
        rules[scratch / "history"], sources[scratch / "history"] = Access.READ, history
        (scratch / "history").mkdir(exist_ok=True)
        for file, copy in _redirected(worktree, history, scratch):
            rules[file], sources[file], sources[twin(file)] = Access.READ, copy, copy
    rules |= {twin(path): access for path, access in rules.items() if path.is_relative_to(worktree)}
    for path in lent:  # the checkout's own shows through
        rules[path], sources[path] = Access.READ, path
    protected = [*policy.protected, *(twin(path) for path in policy.protected if path.is_relative_to(worktree))]
    links = [link for link in policy.links if not link.is_relative_to(checkout)]
    return replace(policy, rules=rules, protected=protected, links=links, sources=sources)


def _redirected(worktree: Path, history: Path, scratch: Path) -> Iterator[tuple[Path, Path]]:
    """Each file in which git names the objects that it borrows, with a copy that names where commands see them."""
    files = [file for pattern in ALTERNATES for file in matches(worktree, pattern) if real(file) == file]
    for number, file in enumerate(filter(Path.is_file, files)):
        copy = scratch / f"alternates-{number}"
        folders = [real(file.parents[1] / name) for name in os.fsdecode(file.read_bytes()).splitlines()]
        alias = scratch / "history"
        seen = [alias / each.relative_to(history) if history in each.parents else each for each in folders]
        if not copy.exists():  # an earlier command's git may be reading it
            copy.write_bytes(b"".join(bytes(folder) + b"\n" for folder in seen))
        yield file, copy
