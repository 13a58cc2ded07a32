"""A plan is a list of tasks, written by the root agent or by a person."""

import re
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from msgspec import Meta, Struct

from relevo.domain.errors import UsageError
from relevo.domain.options import Count, Effort, Name, Seconds
from relevo.domain.schemas import schema_fault

ROOT = "root"
OWN_AGENT = "relevo"
_NAME = re.compile(r"[^\s\x00-\x1f\x7f]([^\x00-\x1f\x7f]{0,298}[^\s\x00-\x1f\x7f])?")


class Assignment(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    # What `delegate` takes. No docstring: it would reach the model in every request.
    name: str
    objective: str = ""
    role: str | None = None
    context: str = ""
    output_format: str = ""
    boundaries: str = ""
    critical: bool = False
    depends_on: tuple[str, ...] = ()
    priority: Annotated[int, Meta(ge=-1_000_000, le=1_000_000)] = 0
    max_tokens: Count | None = None
    timeout: Seconds | None = None
    check: str | None = None
    agent: str | None = None
    output_schema: dict[str, Any] | None = None


class TaskSpec(Assignment, frozen=True, kw_only=True):
    """A task, with the fields that only a plan file may use."""

    command: str | None = None
    model: Name | None = None
    effort: Effort | None = None
    repeatable: bool = False
    max_attempts: Annotated[int, Meta(ge=1, le=100)] = 3


class PlanError(UsageError):
    """A plan is refused whole. `task` is the position of the task at fault, where there is one."""

    def __init__(self, message: str, task: int | None = None) -> None:
        super().__init__(message)
        self.task = task


def check_plan(
    tasks: Sequence[TaskSpec], roles: Collection[str], agents: Collection[str], earlier: Collection[str] = ()
) -> None:
    """Raise PlanError unless every task can run. A task may also depend on the run's `earlier` ones."""
    if not tasks:
        raise PlanError("the plan has no tasks: give at least one")
    positions: dict[str, int] = {}
    for position, task in enumerate(tasks):
        if positions.setdefault(task.name, position) != position:
            raise PlanError(f"two tasks are named {task.name!r}: give each its own name", position)
    for position, task in enumerate(tasks):
        unknown = [name for name in task.depends_on if name not in positions and name not in earlier]
        fault = f"depends on {unknown[0]!r}, which is no task's name" if unknown else _fault(task, roles, agents)
        if fault:
            raise PlanError(f"task {task.name!r} {fault}", position)
    try:
        TopologicalSorter({task.name: task.depends_on for task in tasks}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"the dependencies form a cycle ({' -> '.join(cycle)}): remove one of them"
        raise PlanError(message, positions[cycle[0]]) from None


def _fault(task: TaskSpec, roles: Collection[str], agents: Collection[str]) -> str | None:
    if task.name == ROOT or not _NAME.fullmatch(task.name):
        return f"needs another name: one line of up to 300 characters, and not {ROOT!r}"
    if bool(task.objective.strip()) == bool(task.command and task.command.strip()):
        return "has both an objective and a command: keep one" if task.objective.strip() else "needs an objective"
    if task.role is not None and task.role not in roles:
        return f"has the unknown role {task.role!r}: choose from {', '.join(sorted(roles))}"
    if task.agent is not None and task.agent not in agents:
        return f"has the unknown agent {task.agent!r}: choose from {', '.join(sorted(agents))}"
    if task.output_schema is not None and (fault := schema_fault(task.output_schema)):
        return f"has an output_schema that is not a JSON Schema: {fault}"
    return None
