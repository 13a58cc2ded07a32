"""Branches, tags and stashes that a command deletes. One that may write to .git can."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from relevo.domain.changes import Ref
from relevo.domain.results import Caveat
from relevo.domain.text import clean, line
from relevo.workspace.git.repository import Repository

STASH = "refs/stash"
_STORED_IN = "refs/heads", "refs/tags", "reftable", "packed-refs", "logs/refs/stash"
_latest: dict[Path, tuple[object, tuple[Ref, ...]]] = {}


def listed(repo: Repository) -> tuple[Ref, ...]:
    """The oldest stash comes first. Git is asked only if a file that holds refs has changed."""
    if repo.shared is None:
        return ()
    stamp = sorted(each for name in _STORED_IN for each in _stamps(repo.shared / name))
    if (last := _latest.get(repo.shared)) is None or last[0] != stamp:
        last = _latest[repo.shared] = stamp, tuple(_asked(repo))
    return last[1]


def missing(repo: Repository, earlier: Iterable[Ref]) -> tuple[Ref, ...]:
    """A branch that has only moved is not missing: its reflog holds where it was."""
    present = set(map(_key, listed(repo)))
    return tuple(ref for ref in earlier if _key(ref) not in present)


def restore(repo: Repository, refs: Iterable[Ref]) -> list[Ref]:
    """Those that it made again. One whose commit `git gc` has pruned cannot be."""
    restored = []
    for ref in missing(repo, {_key(ref): ref for ref in refs}.values()):
        how = (
            ("--create-reflog", "-m", ref.note, STASH, ref.object) if ref.name == STASH else (ref.name, ref.object, "")
        )
        if repo.refs.attempt("update-ref", *how).returncode == 0:
            restored.append(ref)
    return restored


def name_of(ref: Ref) -> str:
    if ref.name == STASH:
        return f"the stash `{line(ref.note, 60)}`"
    _, kind, name = ref.name.split("/", 2)
    return f"the {'tag' if kind == 'tags' else 'branch'} {name}"


def caveats(refs: Iterable[Ref]) -> tuple[Caveat, ...]:
    if not (names := line(", ".join(map(name_of, refs)), 500)):
        return ()
    return (Caveat("deleted-refs", f"deleted while a command ran: {names}. `relevo undo --all` brings that back"),)


def _key(ref: Ref) -> str:
    return ref.object if ref.name == STASH else ref.name


def _asked(repo: Repository) -> Iterator[Ref]:
    found = repo.refs.lookup("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
    for each in filter(None, clean(found or "").split("\n")):
        name, _, target = each.partition(" ")
        yield Ref(name, target)
    stashes = repo.refs.lookup("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", STASH, "--")
    for each in filter(None, reversed(clean(stashes or "").split("\n"))):
        target, _, note = each.partition(" ")
        yield Ref(STASH, target, note)


def _stamps(place: Path) -> Iterator[tuple[str, int, int]]:
    below = (f"{folder}/{name}" for folder, _, names in os.walk(place) for name in names)
    for file in str(place), *below:
        with suppress(OSError):
            status = os.lstat(file)
            yield file, status.st_ino, status.st_mtime_ns
