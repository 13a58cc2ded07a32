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
from relevo.domain.options import Effort, Name
from relevo.domain.plan import OWN_AGENT, Assignment, PlanError, TaskSpec, check_plan
from relevo.domain.roles import Role
from relevo.domain.runs import Note
from relevo.domain.text import BYTES_PER_TOKEN, line
from relevo.domain.threads import in_thread
from relevo.domain.verdict import Part
from relevo.plans.expansion import Entry, expand
from relevo.plans.for_each import ITEM, Matcher
from relevo.settings.shapes import Fault
from relevo.task import briefing
from relevo.task.catalogue import ROLES, listing
from relevo.task.job import Job
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, Tool

MOST_TASKS = 10_000  # in one call, with each item of a `for_each` counted
ROLE_BYTES = 2500  # to describe a project's roles that read, and again for those that write


class _Task(Assignment, frozen=True, kw_only=True):
    model: Name | None = None
    effort: Effort | None = None
    for_each: str | list[str | int] | None = None


class _Plan(msgspec.Struct, forbid_unknown_fields=True):
    tasks: list[_Task]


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

    def tool(self, spec: ToolSpec) -> Tool:
        return Tool(spec, self._delegate, _convert, read_only=True, context_name="context")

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
        in_window = max(0, history.facts.context_window - history.prompt.likely) * BYTES_PER_TOKEN // 2
        return await briefing.reports(job, parts, min(in_window, await last_call.spare_bytes(job, history)))

    async def _delegate(self, tasks: list[_Task], context: ToolContext) -> str:
        async with self._one_at_a_time:
            parts = await self._parts()
            own = [part for part in parts if part.batch == context.call_id]
            if not own:
                self._job.before_delegating(context.call_id)
                await self._record(context.call_id, tasks, parts)
        if not own or any(part.status not in TASK_ENDED for part in own):
            raise Pending("tasks")
        return await self._reports(own)

    async def _record(self, batch: str, written: list[_Task], earlier: Sequence[Part]) -> None:
        job, history = self._job, self._history
        try:
            tasks = await self._expand(written, earlier)
            self._check(tasks, earlier)
        except PlanError as error:
            raise _refusal(error) from None
        tokens = min(briefing.REPORT_TOKENS * len(tasks), history.facts.context_window // 2)
        reports = Call.to(history.model, history.facts, tokens, 0).amount
        specs = [cast(task, job.site.roles) for task in tasks]
        await job.journal.delegate(batch, specs, last_call.hold(history), reports)

    async def _expand(self, written: list[_Task], earlier: Sequence[Part]) -> list[TaskSpec]:
        """One task for each item. A `for_each` that is given again is only for the items that did not succeed."""
        if not written:
            raise PlanError("it has no tasks")
        if len(written) > (most := self._job.request.options.max_tasks):
            advice = "; a task with for_each counts as one"
            raise PlanError(f"it has {len(written)} tasks, and one call may have at most {most}{advice}")
        workspace = self._job.workspace
        matcher = Matcher(workspace.root, workspace.env) if workspace else Matcher(None, {})
        entries = (_entry(at, task, matcher) for at, task in enumerate(written))
        try:
            origins, tasks = await in_thread(expand, entries, MOST_TASKS)
        except Fault as fault:
            words = (f"task {written[int(fault.place[0])].name!r}", *map(str, fault.place[1:]), fault.problem)
            raise PlanError(" ".join(words)) from None
        done = {(part.spec.name, part.spec.objective) for part in earlier if part.status == "succeeded"}
        left = [
            task
            for at, task in zip(origins, tasks, strict=True)
            if written[at].for_each is None or (task.name, task.objective) not in done
        ]
        return _after_earlier_groups(left or tasks, earlier)

    def _check(self, tasks: list[TaskSpec], earlier: Sequence[Part]) -> None:
        job, names = self._job, {task.name for task in tasks}
        models = _models(job)
        for task in tasks:
            if task.model and (task.model not in models or task.agent not in (None, OWN_AGENT)):
                choice = f"leave it out or, for the agent {OWN_AGENT}, choose from {', '.join(models)}"
                raise PlanError(f"task {task.name!r} cannot have the model {task.model!r}: {choice}")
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


def _entry(at: int, written: _Task, matcher: Matcher) -> Entry:
    fields = asdict(written)
    for_each = fields.pop("for_each")
    task = TaskSpec(**fields)
    if for_each is None:
        return Entry(task)
    if task.objective.strip() and ITEM not in task.objective + task.context:
        task = replace(task, objective=f"{task.objective}\n\nYour item: {ITEM}")
    return Entry(task).repeated(at, for_each if isinstance(for_each, str) else list(map(str, for_each)), matcher)


def _after_earlier_groups(tasks: list[TaskSpec], earlier: Sequence[Part]) -> list[TaskSpec]:
    """In `depends_on`, the name of an earlier call's `for_each` task stands for all of its items."""
    names = [part.spec.name for part in earlier]
    unknown = {name for task in tasks for name in task.depends_on} - {*names, *(task.name for task in tasks)}
    groups = {group: [name for name in names if name.startswith(f"{group}:")] for group in unknown}
    return [
        replace(task, depends_on=tuple(name for given in task.depends_on for name in groups.get(given) or [given]))
        for task in tasks
    ]


def _models(job: Job) -> list[str]:
    """Those that the user has let subagents use. Only they have prices in this run."""
    request = job.request
    of_root = () if request.options.subagent_model else job.chain
    return list(dict.fromkeys([*request.reading_chain, *request.writing_chain, *of_root]))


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

    def field(kind: str, description: str, **more: object) -> dict[str, object]:
        return {"type": kind, "description": description, **more}

    text = {"type": "string"}
    fields = {
        "name": field("string", "Short and unique"),
        "objective": field("string", "The whole job"),
        "role": field("string", "Default: by the objective's words"),
        "context": field("string", "Facts it needs"),
        "output_format": field("string", "What to report"),
        "boundaries": field("string", "What to leave alone"),
        "for_each": {
            "anyOf": [text, {"type": "array", "items": text}],
            "description": "A glob or list: one subagent for each {item}. Counts as one task",
        },
        "check": field("string", "A command that must then exit 0"),
        "depends_on": field("array", "Tasks to succeed first; it gets their reports", items=text),
        "critical": field("boolean", "Abort the run if it fails"),
        "priority": field("integer", "Higher starts first"),
        "max_tokens": field("integer", "Input plus output, over all its calls"),
        "timeout": field("number", "Seconds"),
        "model": field("string", "Default: the role's", enum=_models(job)),
        "effort": field("string", "How much it thinks", enum=["low", "medium", "high"]),
        "agent": field("string", "Only if the user names one", enum=list(job.site.agents)),
        "output_schema": field("object", "A JSON Schema for its report"),
    }
    task = {"type": "object", "properties": fields, "required": ["name", "objective"]}
    roles = {access: _roles(job.site.roles.values(), access) for access in ("read", "write")}
    description = (
        f"Give up to {job.request.options.max_tasks} tasks to parallel subagents, and get their reports."
        f" A failed task's name, used again, retries it."
        f"\nRoles that read: {roles['read']}.\nRoles that write: {roles['write']}."
    )
    schema = {"type": "object", "properties": {"tasks": {"type": "array", "items": task}}, "required": ["tasks"]}
    return ToolSpec("delegate", description, schema)


def _roles(roles: Iterable[Role], access: str) -> str:
    """Ours are always described, and a project's own as far as there is room."""
    chosen = [role for role in roles if role.access == access]
    ours = {role.name: role.description for role in chosen if role.source == "built-in"}
    others = {role.name: line(role.description, 300) for role in chosen if role.name not in ours}
    return "; ".join(listing(group, ROLE_BYTES, ROLES, "; ") for group in (ours, others) if group)
