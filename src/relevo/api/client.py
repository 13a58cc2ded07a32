"""`Relevo`: start runs, find them again, answer their questions, serve queues, and see how a workspace is set up."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace as replace_fields
from datetime import date
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, get_args

from msgspec import Struct
from msgspec.structs import replace

from relevo.agent.roles import ignored_roles
from relevo.api import follow_ups
from relevo.api.output import Output
from relevo.api.run import Run
from relevo.domain.errors import UsageError
from relevo.domain.flows import Narrowing
from relevo.domain.lifecycle import RunStatus
from relevo.domain.options import Limits
from relevo.domain.overview import Queue, Serving, Wanted
from relevo.domain.results import Event, Question, Result, Session, Text
from relevo.domain.roles import Role
from relevo.domain.runs import PRIVATE, SHARED, owner_of
from relevo.domain.spending import Grouping, Spend, start_of
from relevo.domain.text import clean
from relevo.domain.watcher import Watcher
from relevo.engine.attachments import File
from relevo.engine.caller import Caller
from relevo.engine.foreground import Foreground
from relevo.engine.limits import default_limits
from relevo.engine.runtime import Runtime
from relevo.engine.steering import safe_text
from relevo.engine.submit import Plan, storable, submit
from relevo.engine.toolbox import Toolbox, by_name
from relevo.engine.worker import Worker
from relevo.flows import Flow, load_flows, narrow
from relevo.ledger import open_store, overview, questions, totals, views
from relevo.ledger.search import results
from relevo.models import Models
from relevo.plans.items import item_tasks
from relevo.runners import BUILT_IN, Runner
from relevo.settings import distrust, load_settings, trust
from relevo.settings.layers import named_budgets
from relevo.task.instructions import read_instructions
from relevo.task.skills import load_skills
from relevo.telemetry.streams import Streams
from relevo.telemetry.watchers import watching
from relevo.tools.tool import Tool
from relevo.workspace import read_secrets

if TYPE_CHECKING:
    from relevo.engine.retention import Collected
    from relevo.memory.search import Hit, Memory


class FlowInfo(Struct, frozen=True):
    name: str
    description: str
    triggers: str
    steps: int
    gates: int
    source: str


class Relevo:
    """Use it with `async with`. `options` are those of `relevo run`, and the defaults of each run started here."""

    def __init__(
        self,
        *,
        workspace: str | Path | None = None,
        tools: Iterable[Tool] = (),
        runners: Mapping[str, Runner] = {},
        watcher: Watcher | None = None,
        budgets: Mapping[str, Mapping[str, object]] = {},
        shared_memory: bool = False,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.env = dict(os.environ if env is None else env)
        self.workspace = _folder(workspace)
        self._models: Models | None = None
        if isinstance(model := options.get("model"), Models):  # a ScriptedModel
            self._models, options["model"] = model, model.default_model()
        self.settings = load_settings(self.workspace, self.env, options)
        self._options, self._runners, self._watcher = options, {**BUILT_IN, **runners}, watcher
        self._budgets, self._owner = named_budgets(budgets), SHARED if shared_memory else PRIVATE
        self._toolbox = Toolbox(tools, self.env)
        self._open: Foreground | None = None
        self._workers: list[Worker] = []

    async def __aenter__(self) -> Self:
        settings = self.settings
        store = await open_store(settings.home, settings.database_url)
        runtime = Runtime(
            store=store,
            settings=settings,
            env=self.env,
            models=self._models
            or Models(
                self.env,
                silence=settings.model_silence,
                rate_limits=settings.rate_limits,
                redis_url=settings.redis_url,
                cache=settings.home,
            ),
            toolbox=self._toolbox,
            runners=self._runners,
            budgets=self._budgets,
            owner=self._owner,
            watcher=Streams(watching(settings, self.env, store, self._watcher)),
        )
        self._open = Foreground(runtime)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        foreground, self._open = self._foreground, None
        try:
            await foreground.close(cut=error is not None and not isinstance(error, Exception))
            while self._workers:
                await self._workers.pop().close()
        finally:
            await foreground.runtime.close()

    async def start(
        self,
        text: str = "",
        *,
        plan: Plan | None = None,
        output: Any = None,
        tools: Iterable[Tool] = (),
        deps: object = None,
        attach: File | Sequence[File] = (),
        session: str | None = None,
        lift: Iterable[str] = (),
        key: str | None = None,
        detach: bool = False,
        workspace: str | Path | None = None,
        **options: Any,
    ) -> Run:
        """Start a run in this process or, with `detach`, queue it for workers."""
        typed = None if output is None else Output(output)
        how = {"plan": plan, "attach": attach, "deps": deps, "session": session, "key": key, "detach": detach}
        caller = Caller(by_name(tools), typed)
        return await self._start(text, caller, workspace, options, lift, schema=typed and typed.schema, **how)

    async def run(self, text: str = "", **options: Any) -> Result:
        """`start`, then wait for the result. Cancelling the call pauses the run."""
        return await self._result(await self.start(text, **options), options.get("detach", False))

    async def stream(self, text: str = "", **options: Any) -> AsyncIterator[Text | Event | Result]:
        """`start`, then the run's text and events as they come, and last its result."""
        async with aclosing((await self.start(text, **options)).stream()) as items:
            async for item in items:
                yield item

    async def map(
        self,
        text: str,
        items: Iterable[object],
        *,
        output: Any = None,
        tools: Iterable[Tool] = (),
        deps: object = None,
        key: str | None = None,
        detach: bool = False,
        workspace: str | Path | None = None,
        **options: Any,
    ) -> Result:
        """One run with a task for each item, put in place of `{item}`. Its output is a list of theirs."""
        typed = None if output is None else Output(output)
        how = {
            "plan": item_tasks(text, items, typed.schema if typed else None),
            "deps": deps,
            "key": key,
            "detach": detach,
        }
        run = await self._start("", Caller(by_name(tools), typed), workspace, options, (), maps=True, **how)
        return await self._result(run, detach)

    def run_sync(self, text: str = "", **options: Any) -> Result:
        """`run`, for a program with no event loop. It needs no `with`."""

        async def once() -> Result:
            async with self:
                return await self.run(text, **options)

        with suppress(RuntimeError):  # no loop is running
            asyncio.get_running_loop()
            raise UsageError("run_sync cannot be used in an event loop. Use `await relevo.run(...)` in `async with`.")
        return asyncio.run(once())

    async def get(self, run: str, *, output: Any = None, tools: Iterable[Tool] = ()) -> Run:
        """The run with this id, or a unique prefix of one, or `last`, the newest of this workspace.

        Give again what another process gave it.
        """
        run = await self.runtime.store.read(views.resolve, str(run), self.workspace)
        if (named := by_name(tools)) or output is not None:
            known = self.runtime.caller(run)
            typed = known.output if output is None else Output(output)
            self.runtime.attach(run, Caller({**known.tools, **named}, typed, known.context))
        return Run(self._foreground, run)

    async def runs(
        self,
        *,
        limit: int = 20,
        before: str | None = None,
        dead: bool = False,
        statuses: Collection[RunStatus] | None = None,
        search: str = "",
        since: date | str | None = None,
    ) -> list[Result]:
        """Runs, newest first, from just after the run `before`. `dead` gives the dead-letter queue.

        Those that `search` finds have all its words in their id, branch, request or plan's task names.
        """
        if not 0 < limit <= 10_000:
            raise UsageError(f"The limit is {limit}. Give a number from 1 to 10,000.")
        before = before and (await self.get(before)).id
        if unknown := set(statuses or ()) - set(get_args(RunStatus)):
            raise UsageError(f"{min(unknown)!r} is no status. Give a list of: {', '.join(get_args(RunStatus))}")
        if statuses is not None and not statuses:
            return []
        wanted = Wanted(statuses=frozenset(statuses or ()), dead=dead, words=search, since=start_of(_day(since)))
        return await self.runtime.store.read(results, wanted, limit, before)

    async def session(self, session: str) -> Session:
        return await self.runtime.store.read(views.session, session, self.workspace)

    async def questions(self) -> Sequence[Question]:
        """The open questions and approvals of all runs, oldest first."""
        return await self.runtime.store.read(questions.unanswered)

    async def question(self, question: str) -> Question:
        return await self.runtime.store.read(questions.find, question)

    async def answer(
        self, question: str, text: str, *, detach: bool = False, output: Any = None, tools: Iterable[Tool] = ()
    ) -> Run:
        """Record the answer. Unless `detach`, this process then works on the run; if it cannot, the answer stays."""
        asked = await self.question(question)
        run = await self.get(asked.run_id, output=output, tools=tools)
        await self.runtime.store.write(questions.answer, asked, await safe_text(self.runtime, asked.run_id, text))
        return run if detach else await run.resume()

    async def worker(self, *, slots: int = 8, queues: Sequence[str] = ("default",)) -> Worker:
        """Start serving queues. `await worker.let_go()` drains it, and it ends with this `Relevo`."""
        if slots < 1 or not queues:
            raise UsageError("A worker needs at least one slot and one queue.")
        self._workers.append(worker := Worker(self.runtime, slots, [clean(queue) for queue in queues]))
        await worker.start()
        return worker

    async def recall(
        self, text: str, *, limit: int = 5, deps: object = None, max_cost: float | None = None
    ) -> "list[Hit]":
        """The passages nearest in meaning to `text`, of this workspace's runs that had these `deps`, or none."""
        from relevo.memory.search import MOST_HITS

        if not text.strip():
            raise UsageError('There is nothing to search for. Give some text: relevo recall "why was the build slow?"')
        if not 0 < limit <= MOST_HITS:
            raise UsageError(f"The limit is {limit}. Give a number from 1 to {MOST_HITS}.")
        owner = owner_of(storable(deps))
        memory = await self._memory([SHARED, PRIVATE] if deps is None else [owner] if owner else [], max_cost)
        return await memory.search(text, limit)

    async def rebuild_memory(self, *, max_cost: float | None = None) -> None:
        """Make the index that `recall` searches again from the ledger."""
        await self._memory([SHARED, PRIVATE], max_cost, afresh=True)

    async def cost(
        self, by: Grouping = "day", since: date | str | None = None, *, workspaces: Iterable[str | Path] | None = None
    ) -> list[Spend]:
        """What all runs have spent, from the day `since` on, in UTC. Those that `gc` has removed count too."""
        if by not in get_args(Grouping):
            raise UsageError(f"Costs cannot be grouped by {by!r}. Choose from: {', '.join(get_args(Grouping))}")
        first = _day(since) or date.min
        if isinstance(workspaces, str | Path):
            workspaces = [workspaces]
        folders = None if workspaces is None else [str(_folder(each)) for each in workspaces]
        return [] if folders == [] else await self.runtime.store.read(totals.spend, by, first, folders)

    async def gc(self, days: float | None = None, *, dry_run: bool = False) -> "Collected":
        """Remove the sessions whose runs all ended over `days` ago, but none that holds an unmerged patch."""
        from relevo.engine.retention import collect

        return await collect(self.runtime, self.settings.retention_days if days is None else days, dry_run=dry_run)

    def ignored(self) -> list[str]:
        """A line for each setting and role of the workspace that needs `trust`, and each file that cannot be used."""
        lines = [*self.settings.ignored, *ignored_roles(self.workspace, self.settings)]
        read_instructions(self.workspace, self.env, lines)
        load_skills(self.workspace, lines)
        return list(dict.fromkeys(lines))

    def roles(self) -> list[Role]:
        found = self.runtime.site(self.workspace).roles
        return [replace(found[name], source=clean(found[name].source)) for name in sorted(found)]

    def flows(self) -> list[FlowInfo]:
        """Every flow, validated: a broken one raises UsageError."""
        return [
            FlowInfo(
                clean(name),
                flow.description,
                flow.triggers,
                len(flow.definition.steps),
                len(flow.definition.gates),
                clean(flow.source),
            )
            for name, flow in sorted(self._flows().items())
        ]

    def narrowing(self, text: str, flow: str | None = None) -> Narrowing:
        """What the flows would make of this request."""
        return narrow(self._flows(), clean(text), flow or self.settings.options.flow)

    async def model(self, name: str | None = None) -> str:
        """The root's model: `name`, or the one that a run would choose. UsageError if it could not be called."""
        models = self.runtime.models
        name = name or self.settings.options.model or models.default_model()
        await models.check(name)
        return name

    async def limits(self) -> Limits:
        """What a run would be held to, before any flow. UsageError if it could not start."""
        runtime = self.runtime
        return await default_limits(runtime, replace_fields(runtime.site(self.workspace), settings=self.settings))

    def masked(self, text: str) -> str:
        """`text` without the secrets of the environment and the workspace."""
        return read_secrets(self.env, self.workspace).mask(clean(text))

    async def fleet(self) -> tuple[list[Serving], list[Queue]]:
        return await self.runtime.store.read(overview.fleet)

    async def relay_text(self, watcher: Watcher) -> None:
        """Pass the text that other processes stream to `watcher`, until cancelled. With no Redis there is none."""
        if url := self.settings.redis_url:
            from relevo.telemetry.live_text import relay

            await relay(url, watcher)

    @staticmethod
    def trust(workspace: str | Path, env: Mapping[str, str] = os.environ) -> list[str]:
        """Trust the workspace's settings and roles as they stand. Returns a line for each thing that this allows."""
        return trust(Path(workspace).expanduser().resolve(), env)

    @staticmethod
    def distrust(workspace: str | Path, env: Mapping[str, str] = os.environ) -> None:
        distrust(Path(workspace).expanduser().resolve(), env)

    @property
    def runtime(self) -> Runtime:
        """The engine's shared parts, for this package's own modules."""
        return self._foreground.runtime

    @property
    def _foreground(self) -> Foreground:
        if self._open is None:
            raise UsageError("This Relevo is not open. Use `async with Relevo(...) as relevo:`, or run_sync().")
        return self._open

    async def _start(
        self,
        text: str,
        caller: Caller,
        workspace: str | Path | None,
        options: Mapping[str, Any],
        lift: Iterable[str],
        **how: Any,
    ) -> Run:
        for name, value in {"text": text, "key": how["key"] or "", "session": how.get("session") or ""}.items():
            if not isinstance(value, str):
                raise UsageError(f"The {name} must be text, not {type(value).__name__}. Give it as str({name}).")
        if isinstance(options.get("model"), Models):
            raise UsageError("A ScriptedModel stands for every model, so give it as Relevo(model=...), not to one run.")
        root = _folder(workspace) or self.workspace
        given = {name: value for name, value in options.items() if value is not None}
        if (session := how.get("session")) is not None:
            own = load_settings(root, self.env, self._options).options
            kept = await self.runtime.store.read(follow_ups.kept, session, own, how["key"] and clean(how["key"]), root)
            given |= follow_ups.applied(kept, given, lift, own)
        run = await submit(self.runtime, root, text, self._options | given, caller=caller, **how)
        if not self.runtime.has_caller(run):  # a key may have named an earlier run, which keeps its own
            self.runtime.attach(run, caller)
        handle = Run(self._foreground, run)
        if not how["detach"]:
            await self._foreground.work_on(run)
        return handle

    async def _result(self, run: Run, detached: bool) -> Result:
        try:
            return await run.result()
        except asyncio.CancelledError:
            if not detached:
                await run.pause(cut=True)
            raise

    def _flows(self) -> Mapping[str, Flow]:
        return load_flows(self.workspace, self.settings, self.runtime.toolbox.names)

    async def _memory(self, owners: Sequence[str], max_cost: float | None, *, afresh: bool = False) -> "Memory":
        from relevo.memory.search import Memory, Reader

        reader = Reader(str(self.workspace) if self.workspace else None, owners)
        memory = await Memory.open(self.runtime.store, self.settings, self.env, reader)
        await memory.check_cost(self.settings, self.runtime.models, max_cost, afresh=afresh)
        if afresh:
            await memory.clear()
        while await memory.catch_up():
            pass
        return memory


def _day(given: date | str | None) -> date | None:
    try:
        return date.fromisoformat(str(given)[:10]) if given else None
    except ValueError:
        raise UsageError(f"{given!r} is not a date. Write it as YYYY-MM-DD.") from None


def _folder(workspace: str | Path | None) -> Path | None:
    if workspace == "":  # as from a variable that is not set. It must not stand for this process's folder
        raise UsageError("The workspace's path is empty. Name a folder, or . for this one.")
    return None if workspace is None else Path(workspace).expanduser().resolve()
