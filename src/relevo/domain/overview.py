"""Runs, workers and queues at a glance."""

from typing import Any, Literal

from msgspec import Struct, field

from relevo.domain.advice import Step
from relevo.domain.lifecycle import RunStatus, TaskStatus
from relevo.domain.results import Result, Session, TaskResult
from relevo.domain.spending import Spend

PatchState = Literal["landed", "undone", "partly-undone", "unmerged"]


class Brief(Result, frozen=True, kw_only=True):
    """A result without its answer, tasks and checks, and with only the start of its request and gaps."""

    task_counts: dict[TaskStatus, int]
    spend: Spend
    session_runs: int
    session_spend: Spend


class TaskDetail(Struct, frozen=True, omit_defaults=True):
    spend: Spend
    until: float | None = None  # when it is next tried
    unread: tuple[str, ...] = ()  # what it was told, and has not read
    report: str | None = None  # in full, where its summary stands for it


class Patch(Struct, frozen=True):
    task: str
    state: PatchState
    files: int
    commit: str | None = None


class Detail(Result, frozen=True, kw_only=True):
    """A result with its root, patches and next steps. `locked` says why this server cannot steer it."""

    spend: Spend
    root: TaskResult
    task_details: dict[str, TaskDetail]
    patches: tuple[Patch, ...]
    steps: tuple[Step, ...] = ()
    locked: str | None = None
    may_apply: bool = False  # a held-back patch
    may_discard: bool = False
    follow_up: dict[str, Any] = field(default_factory=dict)  # the options that a follow-up would keep


class SessionDetail(Session, frozen=True, kw_only=True):
    runs: tuple[Detail, ...]
    spend: Spend
    seconds: float


class Sums(Struct, frozen=True):
    """The runs that were started since a day, by status, and all that was spent since then."""

    runs: dict[RunStatus, int]
    spend: Spend


class Wanted(Struct, frozen=True, kw_only=True):
    """Which runs a list holds."""

    statuses: frozenset[RunStatus] = frozenset()
    dead: bool = False
    words: str = ""
    since: float = 0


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
