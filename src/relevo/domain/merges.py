"""A finished patch in the merge queue, and what became of it."""

from typing import Literal

from msgspec import Struct

from relevo.domain.changes import Work
from relevo.domain.runs import Outcome


class Queued(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A patch that waits. Its edits are in its task's `Work`."""

    task: str
    claim: int  # the one in which it joined
    reported: Outcome
    checks: tuple[str, ...] = ()  # the task's own
    message: str = ""  # for its commit
    made_for: str | None = None  # the branch that the user was on


class Verdict(Struct, frozen=True, omit_defaults=True):
    seen: Outcome
    # Only a person can get it further: a check met a wall of the sandbox, or the user is on another branch.
    obstacle: Literal["wall", "branch"] | None = None
    landed_files: int = 0
    branch: str | None = None  # that they landed on
    conflicts: str = ""  # the files' names
    handed_back: Work | None = None  # the files that the patch met, for its next attempt


class Place(Struct, frozen=True):
    """A task's row in the queue."""

    patch: Queued
    verdict: Verdict | None
