"""What requests may hold. An option that is not listed here cannot be set over HTTP."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from relevo.domain.options import Count, Money, Name, Positive, Seconds
from relevo.domain.overview import Queue, Serving
from relevo.domain.plan import ROOT, TaskSpec

Several = tuple[str, ...] | str


class Body(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Budget(Body, frozen=True, kw_only=True):
    """A run's totals."""

    max_cost: Money | None = None
    max_tokens: Count | None = None
    max_turns: Positive | None = None
    timeout: Seconds | None = None
    concurrency: Positive | None = None
    max_tasks: Positive | None = None
    session_max_cost: Money | None = None
    session_max_tokens: Count | None = None


class Step(TaskSpec, frozen=True, kw_only=True):
    """One task of a plan."""

    for_each: str | None = None


class Plan(Body, frozen=True, kw_only=True):
    """A plan in the shape of its file."""

    tasks: list[Step]


class Start(Budget, frozen=True, kw_only=True):
    """The options of `relevo run`. One that may repeat takes a list, or one string."""

    task: str = ""
    plan: list[Step] | Plan | None = None
    output_schema: dict[str, Any] | None = None
    workspace: Annotated[str, Meta(pattern=r"^[^\x00]*$")] | None = None
    session: Name | None = None
    key: str | None = None
    model: Name | None = None
    subagent_model: Several = ()
    agent: Name | None = None
    flow: Name | None = None
    check: Several = ()
    branch: Name | None = None
    queue: Name | None = None
    read_only: bool = False
    no_worktrees: bool = False
    unattended: bool = False
    review: bool = False
    allow_network: bool | None = None
    no_sandbox: bool | None = None
    allow_write: Several | None = None
    pass_env: Several | None = None


class Retry(Budget, frozen=True, kw_only=True):
    task: Name | None = None


class Cancel(Body, frozen=True, kw_only=True):
    task: Name | None = None


class Text(Body, frozen=True, kw_only=True):
    text: Annotated[str, Meta(min_length=1)]


class Tell(Text, frozen=True, kw_only=True):
    task: Name | None = ROOT


class Login(Body, frozen=True, kw_only=True):
    token: str


class Problem(Struct):
    detail: str


class Diff(Struct):
    diff: str


class Health(Struct):
    status: str


class Overview(Struct):
    """`limits` are the server's ceilings. Where one is null, a run's total may grow by its `budget_step` at a time."""

    workers: list[Serving]
    queues: list[Queue]
    workspaces: list[str]
    limits: dict[str, float | None]
    budget_step: Budget
    model: str | None
