"""What users and programs are given back."""

from typing import Any, Literal

from msgspec import Struct, json

from relevo.domain.lifecycle import Awaited, RunStatus, TaskStatus
from relevo.domain.options import Limits
from relevo.domain.outages import Wait
from relevo.domain.reasons import Cause, Limit, LimitName, Reason
from relevo.domain.routes import Refusal
from relevo.domain.usage import Usage


class Check(Struct, frozen=True):
    name: str
    passed: bool
    output: str = ""
    task: str | None = None  # None for a check on the run's result
    error: str = ""  # what went wrong, in a line


class Caveat(Struct, frozen=True):
    """What a person must know of work that landed, beside its diff and its checks."""

    kind: Literal[
        "unchecked",
        "unjudged",
        "old-failures",
        "removed-tests",
        "changed-check",
        "flaky",
        "files-moved",
        "left-out",
        "deleted-refs",
        "protected",
        "masked",
        "submodule",
    ]
    text: str
    task: str | None = None


class Gap(Struct, frozen=True):
    task: str
    reason: str
    cause: Cause | Literal["limit"] = "error"
    limit: LimitName | None = None

    @classmethod
    def of(cls, task: str, reason: Reason) -> "Gap":
        if isinstance(reason.cause, Limit):
            return cls(task, str(reason), "limit", reason.cause.name)
        return cls(task, str(reason), reason.cause)


class Approval(Struct, frozen=True):
    """A call that a person must allow."""

    tool: str
    arguments: dict[str, Any]
    call: str  # as a person is shown it
    why: str
    opens: tuple[str, ...] = ()  # the walls that it would open
    always: str | None = None  # the tool and leading words that this answer covers; None if it is asked every time
    by_setting: bool = True  # the `allow` setting can approve it

    def __str__(self) -> str:
        return f"{self.call} needs approval: {self.why}."


class Question(Struct, frozen=True):
    id: str
    run_id: str
    task: str
    kind: Literal["question", "approval"]
    text: str
    options: tuple[str, ...]
    asked: float
    # For an approval, the fields of `Approval`:
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    call: str | None = None
    why: str | None = None
    opens: tuple[str, ...] = ()
    always: str | None = None


class TaskResult(Struct, frozen=True, kw_only=True):
    name: str
    role: str | None
    agent: str | None
    objective: str
    depends_on: tuple[str, ...]
    status: TaskStatus
    waits_for: Awaited | None
    wait: Wait | None = None  # for a provider
    attempts: int
    model: str | None
    summary: str
    evidence: tuple[str, ...]
    tools_used: tuple[str, ...]
    usage: Usage
    error: str | None
    review: str | None
    output: Any = None  # its report as a value, where it has a schema
    changed_nothing: bool = False  # it is a writer, and no file is different for its work


class Result(Struct, frozen=True, kw_only=True):
    run_id: str
    session_id: str
    status: RunStatus
    answer: str
    error: str | None
    gaps: tuple[Gap, ...]
    usage: Usage
    usage_by_model: dict[str, Usage]
    tasks: tuple[TaskResult, ...]
    questions: tuple[Question, ...]
    checks: tuple[Check, ...]
    request: str
    workspace: str | None
    model: str | None
    subagent_models: tuple[str, ...]
    limits: Limits
    queue: str | None  # None unless the run was handed to workers
    created: float
    seconds: float  # worked so far, as `timeout` counts it
    last_event: int
    notice: str | None  # why an unfinished run is not moving
    unserved: bool = False  # it has work to do, and no process or worker to do it
    output: Any = None  # the answer as a value, where a schema was asked for
    repo: str | None = None
    branch: str | None = None
    commit: str | None = None  # the run's last on that branch
    changed_files: tuple[str, ...] = ()  # relative to the workspace
    caveats: tuple[Caveat, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON values, a typed output too."""
        return dict(plain(self))


class Text(Struct, frozen=True):
    """A piece of a model's reply, as it streams. An empty one starts a new reply."""

    task: str
    text: str


class Event(Struct, frozen=True):
    seq: int
    time: float
    task: str | None  # None for the run itself
    type: str
    worker: str | None
    detail: dict[str, Any]


class Session(Struct, frozen=True, kw_only=True):
    session_id: str
    runs: tuple[Result, ...]
    usage: Usage
    max_cost: float | None
    max_tokens: int | None


class WorkerInfo(Struct, frozen=True):
    id: str
    queues: tuple[str, ...]  # none for a process that works on its own runs alone
    slots: int
    lease_seconds: float
    refusals: tuple[Refusal, ...] = ()


def plain(value: object) -> Any:
    """`value` as JSON would give it back."""
    return json.decode(json.encode(value, enc_hook=_by_pydantic))


def _by_pydantic(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
