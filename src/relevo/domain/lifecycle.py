"""The statuses of tasks and runs, and the only ways from one to another. The ledger refuses every other."""

from typing import Literal, NamedTuple

RunStatus = Literal["queued", "running", "waiting", "paused", "complete", "partial", "aborted", "failed", "cancelled"]
TaskStatus = Literal["pending", "ready", "running", "waiting", "succeeded", "partial", "failed", "blocked", "cancelled"]
Ending = Literal["succeeded", "partial", "failed", "blocked", "cancelled"]
# Each is also the type of the event that reports it.
Transition = (
    Ending | Literal["ready", "claimed", "waiting", "retry", "handed-back", "lease-expired", "reopened", "discarded"]
)
Awaited = Literal["tasks", "a person", "a merge", "a time"]  # what a waiting task waits for

RUN_ENDED: frozenset[RunStatus] = frozenset({"complete", "partial", "aborted", "failed", "cancelled"})
RUN_ACTIVE: frozenset[RunStatus] = frozenset({"queued", "running"})
TASK_MISSING: frozenset[TaskStatus] = frozenset({"partial", "failed", "blocked", "cancelled"})
TASK_ENDED: frozenset[TaskStatus] = TASK_MISSING | {"succeeded"}


class Move(NamedTuple):
    sources: set[TaskStatus]
    target: TaskStatus


TRANSITIONS: dict[str, Move] = {
    "ready": Move({"pending", "waiting", "running"}, "ready"),
    "claimed": Move({"ready"}, "running"),
    "waiting": Move({"pending", "running"}, "waiting"),
    "retry": Move({"running"}, "waiting"),
    "handed-back": Move({"running"}, "ready"),
    "lease-expired": Move({"running"}, "ready"),
    "succeeded": Move({"running"}, "succeeded"),
    "partial": Move({"running"}, "partial"),
    "failed": Move({"running", "ready"}, "failed"),
    "blocked": Move({"pending"}, "blocked"),
    "cancelled": Move({"pending", "ready", "running", "waiting"}, "cancelled"),
    "discarded": Move({"failed"}, "cancelled"),
    "reopened": Move(set(TASK_ENDED), "pending"),
}


class IllegalTransition(Exception):
    """A fault of ours. Its transaction is rolled back."""


def status_after(transition: Transition, status: TaskStatus) -> TaskStatus:
    move = TRANSITIONS[transition]
    if status not in move.sources:
        raise IllegalTransition(f"a task that is {status} cannot take the transition {transition!r}")
    return move.target


def check_run_transition(before: RunStatus, after: RunStatus) -> None:
    """A run that has ended can only be reopened, and a complete one not even that."""
    if before == "complete" or (before in RUN_ENDED and after not in RUN_ACTIVE):
        raise IllegalTransition(f"a run that is {before} cannot become {after}")
