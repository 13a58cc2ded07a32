"""Runs, workers and queues at a glance."""

from msgspec import Struct

from relevo.domain.lifecycle import RunStatus, TaskStatus
from relevo.domain.results import Result


class Brief(Result, frozen=True, kw_only=True):
    """A result without its answer, tasks and checks, and with only the start of its request and gaps."""

    task_counts: dict[TaskStatus, int]


class Standing(Struct, frozen=True):
    status: RunStatus
    queue: str | None
    workspace: str | None
    notice: str | None
    unserved: bool


class Serving(Struct, frozen=True):
    """A live worker. `seen` is the time of its last heartbeat."""

    id: str
    queues: tuple[str, ...]
    slots: int
    running: int
    seen: float


class Queue(Struct):
    """`oldest_seconds` is how long the run at its head has waited for a worker."""

    name: str
    ready: int = 0
    running: int = 0
    oldest_seconds: float = 0
    workers: int = 0


class SessionScope(Struct, frozen=True):
    id: str
    workspaces: list[str | None]  # of its runs, oldest first
    limits: dict[str, float | None]  # by the names of their options
