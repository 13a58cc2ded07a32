"""The root's `delegate` tool: check the plan, record it, and once its tasks have ended, bring back their reports."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import asdict, replace

from relevo.agent import last_call
from relevo.agent.history import History
from relevo.agent.roles import route
from relevo.domain.budget import Call
from relevo.domain.errors import Pending, ToolError
from relevo.domain.lifecycle import TASK_ENDED
from relevo.domain.messages import ToolSpec
from relevo.domain.plan import OWN_AGENT, Assignment, PlanError, TaskSpec, check_plan
from relevo.domain.roles import Role
from relevo.domain.runs import Note
from relevo.domain.verdict import Part
from relevo.task import briefing
from relevo.task.job import Job
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, Tool


class _Plan(msgspec.Struct, forbid_unknown_fields=True):
    tasks: list[Assignment]


def cast(spec: TaskSpec, roles: Mapping[str, Role], agent: str | None = None) -> TaskSpec:
    """The task with its role chosen, and what the role settles filled in."""
    if spec.command:
        return spec
    role = roles[spec.role] if spec.role else route(spec.objective, roles)
    limits = [each for each in (spec.max_tokens, role.max_tokens) if each is not None]
    agent = spec.agent or role.agent or agent or OWN_AGENT
    return replace(spec, role=role.name, agent=agent, max_tokens=min(limits, default=None))


class Delegation:
    def __init__(self, job: Job, history: History) -> None:
        self._job, self._history = job, history
        self._one_at_a_time = asyncio.Lock()  # two calls in one reply must see each other's names
        self._reported: dict[str, Part] = {}
        self.tool = Tool(tool_spec(job), self._delegate, _convert, read_only=True, context_name="context")

    async def collect(self, call_id: str) -> str | None:
        """The reports of the tasks that this call made, if it made any."""
        parts = [part for part in await self._parts() if part.batch == call_id]
        return await self._reports(parts) if parts else None

    async def news(self, notes: Iterable[Note]) -> str | None:
        """The reports of reopened tasks that the root has not seen. Raises Pending until they have all ended."""
        names = {name for note in notes for name in note.tasks}
        parts = [part for part in await self._parts() if part.spec.name in names] if names else []
        if any(part.status not in TASK_ENDED for part in parts):
            raise Pending("tasks")
        unseen = [part for part in parts if self._reported.get(part.spec.name) != part]
        return await self._reports(unseen) if unseen else None

    async def _reports(self, parts: Sequence[Part]) -> str:
        job, history = self._job, self._history
        self._reported.update((part.spec.name, part) for part in parts)
        return await briefing.reports(job, parts, await last_call.spare_bytes(job, history))

    async def _delegate(self, tasks: list[Assignment], context: ToolContext) -> str:
        async with self._one_at_a_time:
            parts = await self._parts()
            own = [part for part in parts if part.batch == context.call_id]
            if not own:
                self._job.before_delegating(context.call_id)
                await self._record(context.call_id, [TaskSpec(**asdict(task)) for task in tasks], parts)
        if not own or any(part.status not in TASK_ENDED for part in own):
            raise Pending("tasks")
        return await self._reports(own)

    async def _record(self, batch: str, tasks: list[TaskSpec], earlier: Sequence[Part]) -> None:
        job, history = self._job, self._history
        try:
            self._check(tasks, earlier)
        except PlanError as error:
            raise _refusal(error) from None
        reports = Call.to(history.model, history.facts, briefing.REPORT_TOKENS * len(tasks), 0).amount
        specs = [cast(task, job.site.roles) for task in tasks]
        await job.journal.delegate(batch, specs, last_call.hold(history), reports)

    def _check(self, tasks: list[TaskSpec], earlier: Sequence[Part]) -> None:
        job, names = self._job, {task.name for task in tasks}
        if not tasks:
            raise PlanError("it has no tasks")
        if len(tasks) > (most := job.request.options.max_tasks):
            raise PlanError(f"it has {len(tasks)} tasks, and one call may have at most {most}")
        for part in earlier:
            if part.spec.name in names and (part.status == "succeeded" or part.status not in TASK_ENDED):
                raise PlanError(f"task {part.spec.name!r} is already {part.status}: give new work a new name")
        if job.workspace is None and any(task.check for task in tasks):
            raise PlanError("there is no workspace to run a check in")
        if not job.allows("shell") and any(task.check for task in tasks):
            raise PlanError("this run's flow allows no commands, so leave out `check`")
        kept = [part for part in earlier if part.spec.name not in names]
        unfinished = [part.spec for part in kept if part.status != "succeeded"]  # a cycle could pass through them
        check_plan(tasks + unfinished, job.site.roles, job.site.agents, {part.spec.name for part in kept})

    async def _parts(self) -> list[Part]:
        return (await self._job.journal.parts())[1:]


def _convert(arguments: Arguments) -> Arguments:
    tasks = arguments.get("tasks")
    if isinstance(tasks, list):  # models write null for a field that they mean to leave out
        given = [{k: v for k, v in task.items() if v is not None} if isinstance(task, dict) else task for task in tasks]
        arguments = arguments | {"tasks": given}
    try:
        return {"tasks": msgspec.convert(arguments, _Plan).tasks}
    except msgspec.ValidationError as error:
        raise _refusal(error) from None


def _refusal(error: Exception) -> ToolError:
    return ToolError(f"The plan is refused, and nothing was started: {error}.")


def tool_spec(job: Job) -> ToolSpec:
    """Written out by hand, since every token of it is paid for in each of the root's calls."""
    text, whole = {"type": "string"}, {"type": "integer"}
    fields = {
        **dict.fromkeys(("name", "objective", "role", "context", "output_format", "boundaries"), text),
        "check": text | {"description": "A command that must then exit 0"},
        "depends_on": {"type": "array", "items": text},
        "critical": {"type": "boolean", "description": "Abort the run if it fails"},
        "priority": whole,
        "max_tokens": whole,
        "timeout": {"type": "number", "description": "Seconds"},
        "agent": text | {"enum": list(job.site.agents), "description": "Only if the user names one"},
        "output_schema": {"type": "object"},
    }
    task = {"type": "object", "properties": fields, "required": ["name", "objective"]}
    known = job.site.roles.values()
    roles = {
        access: "; ".join(f"{role.name}: {role.description}" for role in known if role.access == access)
        for access in ("read", "write")
    }
    description = (
        f"Give up to {job.request.options.max_tasks} tasks to parallel subagents, and get their reports."
        f" A failed task's name, used again, retries it."
        f"\nRoles that read: {roles['read']}.\nRoles that write: {roles['write']}."
    )
    schema = {"type": "object", "properties": {"tasks": {"type": "array", "items": task}}, "required": ["tasks"]}
    return ToolSpec("delegate", description, schema)
