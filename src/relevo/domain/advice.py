"""What would move a run on, or is worth a look. The terminal and the dashboard each word these steps their own way."""

from typing import Literal

from msgspec import Struct

StepKind = Literal[
    "wait",
    "resume",
    "pass-check",  # resume, so that the agent works on the check that failed
    "raise-limits",
    "raise-budget",  # a named one, which only the settings can
    "retry",
    "start-again",  # retry the commands that a time limit cut, which `resume` passes over
    "follow-up",
    "see-failure",
    "see-changes",
    "undo",
    "redo",
    "see-lost",
    "judge-patch",  # apply or discard one that was held back
]
SPENDING: frozenset[StepKind] = frozenset(
    {"resume", "pass-check", "raise-limits", "raise-budget", "retry", "start-again"}
)


class Raise(Struct, frozen=True):
    """A limit that stopped an agent. `most` is what a server allows."""

    option: str
    reached: float
    suggested: float
    most: float | None = None


class Step(Struct, frozen=True, omit_defaults=True):
    kind: StepKind
    task: str | None = None
    limits: tuple[Raise, ...] = ()
    deleted: int = 0  # ignored or large files that `undo` would bring back
    files: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()  # the names of their tasks
