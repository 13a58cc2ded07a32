"""A run as the engine sees it: what was asked, a worker's claim on one task, and how a task ended."""

import hashlib
from typing import Any, Literal

from msgspec import Struct, json

from relevo.domain.flows import Narrowing
from relevo.domain.messages import Attachment
from relevo.domain.options import Options
from relevo.domain.plan import TaskSpec
from relevo.domain.reasons import Cause, Limit, Reason
from relevo.domain.remotes import Remote
from relevo.domain.results import Caveat, Check
from relevo.domain.spending import NamedBudget
from relevo.domain.text import line
from relevo.domain.usage import ModelFacts

SHARED, PRIVATE = "", "private"  # the owners of runs with no `deps`: everyone in the workspace, and nobody


def owner_of(deps: Any) -> str | None:
    """Whose memory a run is part of. Empty `deps` name nobody."""
    return hashlib.sha256(json.encode(deps, order="sorted")).hexdigest() if deps else None


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything decided when a run is submitted, so that every worker prices and limits it alike."""

    text: str
    workspace: str | None
    options: Options
    remote: Remote | None = None  # with it, the workspace is only where the run was submitted
    has_root_agent: bool = True
    cost_given: bool = False  # the cost limit is the user's own, not the default
    model_given: bool = False  # likewise the model
    budget: NamedBudget | None = None  # the terms of the one that its options name
    deps: Any = None  # for the user's tools. No model sees it
    owner: str = SHARED  # only runs of its owner or its session can recall it
    maps: bool = False  # its tasks are the items of a list, and its output is theirs
    own_tools: tuple[str, ...] = ()  # the user's Python tools, which whoever works on the run must have
    facts: dict[str, ModelFacts] = {}
    task_models: tuple[str, ...] = ()  # those that a plan names for our own agents
    reading_chain: tuple[str, ...] = ()
    writing_chain: tuple[str, ...] = ()
    narrowing: Narrowing = Narrowing()
    output_schema: dict[str, Any] | None = None
    attached: Attachment | None = None


class Note(Struct, frozen=True, omit_defaults=True):
    """A message that waits for a task's next model call.

    `person`: from `tell`. `retry`: why the last attempt failed. `resume`: the task was reopened.
    `conflict`: others' work landed before its own.
    `reassigned`: it has new fields. `reports`: the named tasks were reopened, and the root is owed their reports.
    """

    kind: Literal["person", "retry", "conflict", "resume", "reassigned", "reports"]
    text: str = ""
    tasks: tuple[str, ...] = ()


class Claim(Struct, frozen=True, kw_only=True):
    """The right to work on one task. Every write names `number`, and is refused once that has moved on."""

    run: str
    task: str
    number: int
    worker: str
    spec: TaskSpec
    attempt: int
    notes: tuple[Note, ...]
    revision: int  # of the run's request, which `resume` can change
    follows: str | None  # the session's previous run
    run_seconds: float  # left of the run's time
    task_seconds: float | None  # left of the task's own


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How an attempt ended. With `feedback`, the task is tried again while it has attempts left."""

    status: Literal["succeeded", "partial", "failed"]
    report: str = ""
    error: str | None = None
    feedback: str | None = None
    summary: str | None = None  # stands for a long report
    model: str | None = None
    evidence: tuple[str, ...] = ()
    runners_evidence: tuple[str, ...] = ()  # set aside until its patch is judged, so that it comes last
    tools_used: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    review: str | None = None
    patch: str | None = None  # the address of the artifact that holds its changes
    cause: Cause | Limit = "error"  # unless it succeeded
    caveats: tuple[Caveat, ...] = ()
    changed_nothing: bool = False
    overtaken: bool = False  # its conflict is with work that landed meanwhile, which costs it no attempt

    @property
    def reason(self) -> Reason | None:
        return None if self.status == "succeeded" else Reason(self.cause, line(self.error or "", 1000))
