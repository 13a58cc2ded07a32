"""What a run's agents changed. The ledger holds these records, and git holds the contents that they name."""

import posixpath
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from relevo.domain.results import Caveat, Check

Version = str | None  # a file's mode and object id, as git writes them; None where there is no file


class Edit(Struct, frozen=True, array_like=True):
    path: bytes  # from the top of the repository
    before: Version
    after: Version
    sure: bool = True  # False if the user may have made it, while a command ran
    undone: bool = False


class Stamp(Struct, frozen=True, array_like=True, gc=False):
    """Tells the versions of a file apart without reading it. A folder has only its mode."""

    mode: int
    inode: int = 0
    size: int = 0
    modified: int = 0


class Swap(Struct, frozen=True, array_like=True):
    """A command's change to a file that no snapshot holds, such as an ignored or large one. It is kept whole."""

    path: bytes
    before: Stamp | None
    after: Stamp | None
    lost: bool = False  # what it held before could not be kept
    sure: bool = True
    undone: bool = False


class Chmod(Struct, frozen=True, array_like=True):
    """A command's change to a mode, where git would not see all of it."""

    path: bytes
    before: int
    after: int
    sure: bool = True
    undone: bool = False


class Ref(Struct, frozen=True, array_like=True):
    """A branch, a tag or one stash."""

    name: str
    object: str
    note: str = ""  # a stash's message
    sure: bool = True


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One writing call or one merge. It is recorded before it starts, and again when it is over."""

    id: str
    run: str
    task: str
    kind: Literal["file", "command", "merge"]
    private: bool = False  # the workspace had no repository, so the contents are in Relevo's own
    folder: bytes = b""  # the workspace, from the top of the repository
    edits: tuple[Edit, ...] = ()
    swaps: tuple[Swap, ...] = ()
    chmods: tuple[Chmod, ...] = ()
    deleted_refs: tuple[Ref, ...] = ()
    staged: tuple[Edit, ...] = ()  # a command's changes to the user's index
    modes: tuple[tuple[bytes, int], ...] = ()  # of edited files and their folders, for when they must be made again
    # While a command runs:
    inventory: str = ""  # names the list of the files that its tree lacks
    tree: str = ""  # the files before it
    unseen: tuple[bytes, ...] = ()  # what existed then, but is not in that tree
    follows: int = 0  # how many of the run's changes were over by then
    may_mask: bool = False  # its call held a secret's mask, or its runner makes calls that we do not see
    # For a merge:
    branch: str | None = None
    commit: str = ""
    checks: tuple[Check, ...] = ()
    evidence: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    batch: tuple[str, ...] = ()  # the ids of the merges that are written together, in order


class Work(Struct, frozen=True, omit_defaults=True):
    """What a task has in its worktree, kept from one claim to the next."""

    claim: int
    base: str  # the tree that it started from
    tree: str
    patch: tuple[Edit, ...] = ()  # its unmerged changes, as they last stood with no open conflict
    conflicts: tuple[bytes, ...] = ()
    conflicted: str = ""  # the tree in which those were handed back
    too_large: tuple[bytes, ...] = ()  # left out to keep the patch within its limit; its agent is yet to be told
    private: tuple[bytes, ...] = ()  # the new files that only their owner may read, which git cannot tell


class Undone(Struct, frozen=True):
    """What `undo` did. Paths are relative to the workspace."""

    restored: tuple[str, ...] = ()
    clashes: tuple[str, ...] = ()  # left alone: you changed the same lines
    unsure: tuple[str, ...] = ()  # left alone: changed during a long command, so perhaps by you
    saved: str | None = None  # the folder with a copy of each file that was overwritten
    lost: tuple[str, ...] = ()  # written over or deleted while a command ran, with no copy to bring back


def object_of(version: str) -> str:
    return version.partition(" ")[2]


def changed_files(made: Sequence[Change]) -> tuple[str, ...]:
    """The files that these changes leave different, relative to the workspace."""
    first: dict[str, Version] = {}
    last: dict[str, Version] = {}
    for change in made:
        for edit in change.edits:
            name = posixpath.relpath(b"/" + edit.path, b"/" + change.folder).decode(errors="backslashreplace")
            first.setdefault(name, edit.before)
            last[name] = edit.after
    return tuple(sorted(name for name in first if first[name] != last[name]))
