"""`Relevo`: start runs, find them again, answer their questions, and serve queues."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from relevo.api.output import Output
from relevo.api.run import Run
from relevo.domain.errors import UsageError
from relevo.domain.results import Question, Result, RunStatus, Session
from relevo.domain.text import clean
from relevo.domain.watcher import Watcher
from relevo.engine.foreground import Foreground
from relevo.engine.runtime import Runtime
from relevo.engine.steering import safe_text
from relevo.engine.submit import Plan, submit
from relevo.engine.toolbox import Toolbox
from relevo.engine.worker import Worker
from relevo.ledger import open_store, questions, views
from relevo.models import Models
from relevo.runners import BUILT_IN, Runner
from relevo.settings import load_settings
from relevo.telemetry.watchers import watching
from relevo.tools.tool import Tool

if TYPE_CHECKING:
    from relevo.api.memory import Hit
    from relevo.engine.retention import Collected


class Relevo:
    """Use it with `async with`. `options` are those of `relevo run`, and the defaults of each run started here."""

    def __init__(
        self,
        *,
        workspace: str | Path | None = None,
        tools: Iterable[Tool] = (),
        runners: Mapping[str, Runner] = {},
        watcher: Watcher | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.env = dict(os.environ if env is None else env)
        self.workspace = _folder(workspace)
        self.settings = load_settings(self.workspace, self.env, options)
        self._options, self._runners, self._watcher = options, {**BUILT_IN, **runners}, watcher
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
            models=Models(
                self.env,
                silence=settings.model_silence,
                rate_limits=settings.rate_limits,
                redis_url=settings.redis_url,
                cache=settings.home,
            ),
            toolbox=self._toolbox,
            runners=self._runners,
            watcher=watching(settings, self.env, store, self._watcher),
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
        session: str | None = None,
        key: str | None = None,
        detach: bool = False,
        workspace: str | Path | None = None,
        **options: Any,
    ) -> Run:
        """Start a run in this process or, with `detach`, queue it for workers."""
        runtime, typed = self.runtime, None if output is None else Output(output)
        given = self._options | {name: value for name, value in options.items() if value is not None}
        root, schema = _folder(workspace) or self.workspace, typed.schema if typed else None
        run = await submit(
            runtime, root, text, given, plan=plan, schema=schema, session=session, key=key, detach=detach
        )
        handle = Run(self._foreground, run, typed)
        if not detach:
            await self._foreground.work_on(run)
        return handle

    async def run(self, text: str = "", **options: Any) -> Result:
        """`start`, then wait for the result. Cancelling the call pauses the run."""
        run = await self.start(text, **options)
        try:
            return await run.result()
        except asyncio.CancelledError:
            if not options.get("detach"):
                await run.pause(cut=True)
            raise

    def run_sync(self, text: str = "", **options: Any) -> Result:
        """`run`, for a program with no event loop. It needs no `with`."""

        async def once() -> Result:
            async with self:
                return await self.run(text, **options)

        return asyncio.run(once())

    async def get(self, run: str, *, output: Any = None) -> Run:
        """The run with this id, or a unique prefix of one, or `last`."""
        run = await self.runtime.store.read(views.resolve, run, self.workspace)
        return Run(self._foreground, run, None if output is None else Output(output))

    async def runs(
        self, *, limit: int = 20, before: str | None = None, dead: bool = False, statuses: Collection[RunStatus] = ()
    ) -> list[Result]:
        """Runs, newest first, from just after the run `before`. `dead` gives the dead-letter queue."""
        if not 0 < limit <= 10_000:
            raise UsageError(f"The limit is {limit}. Give a number from 1 to 10,000.")
        before = before and (await self.get(before)).id
        return await self.runtime.store.read(views.results, limit, before, dead, statuses)

    async def session(self, session: str) -> Session:
        return await self.runtime.store.read(views.session, session)

    async def questions(self) -> Sequence[Question]:
        """The open questions and approvals of all runs, oldest first."""
        return await self.runtime.store.read(questions.unanswered)

    async def answer(self, question: str, text: str, *, detach: bool = False) -> Run:
        """Record the answer. Unless `detach`, this process then works on the run; if it cannot, the answer stays."""
        store = self.runtime.store
        asked = await store.read(questions.find, clean(question))
        await store.write(questions.answer, asked, await safe_text(self.runtime, asked.run_id, text))
        run = Run(self._foreground, asked.run_id)
        return run if detach else await run.resume()

    async def worker(self, *, slots: int = 8, queues: Sequence[str] = ("default",)) -> Worker:
        """Start serving queues. `await worker.let_go()` drains it, and it ends with this `Relevo`."""
        if slots < 1 or not queues:
            raise UsageError("A worker needs at least one slot and one queue.")
        self._workers.append(worker := Worker(self.runtime, slots, [clean(queue) for queue in queues]))
        await worker.start()
        return worker

    async def recall(self, text: str, *, limit: int = 5) -> "list[Hit]":
        """The passages of this workspace's earlier results that are nearest in meaning to `text`."""
        from relevo.api.memory import recall

        return await recall(self, text, limit=limit)

    async def gc(self, days: float | None = None, *, dry_run: bool = False) -> "Collected":
        """Remove the sessions whose runs all ended over `days` ago, but none that holds an unmerged patch."""
        from relevo.engine.retention import collect

        return await collect(self.runtime, self.settings.retention_days if days is None else days, dry_run=dry_run)

    @property
    def runtime(self) -> Runtime:
        """The engine's shared parts, for this package's own modules."""
        return self._foreground.runtime

    @property
    def _foreground(self) -> Foreground:
        if self._open is None:
            raise UsageError("This Relevo is not open. Use `async with Relevo(...) as relevo:`, or run_sync().")
        return self._open


def _folder(workspace: str | Path | None) -> Path | None:
    return None if workspace is None else Path(workspace).expanduser().resolve()
