"""A handle on one run."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from relevo.api.output import Output
from relevo.domain.changes import Undone
from relevo.domain.errors import NotFoundError, UsageError
from relevo.domain.lifecycle import RUN_ACTIVE, RUN_ENDED
from relevo.domain.messages import Entry, Memo
from relevo.domain.options import Options
from relevo.domain.overview import Standing
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Result, Text
from relevo.domain.runs import Request
from relevo.engine.foreground import Foreground
from relevo.engine.steering import reopen, safe_text
from relevo.ledger import artifacts, overview, runs, transcripts, views
from relevo.ledger.store import status_of, wait_for
from relevo.settings import amended

PAGE = 1000
RECHECK_SECONDS = 1
BATCH_SECONDS = 0.025  # between reads of a large run's events: one for each commit would slow the run by a third


class Run:
    def __init__(self, foreground: Foreground, run_id: str) -> None:
        self.id = run_id
        self._foreground, self._runtime, self._store = foreground, foreground.runtime, foreground.runtime.store
        self._caller = self._runtime.caller(run_id)  # kept, since the runtime forgets it when the run is complete

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def show(self) -> Result:
        """The result as it stands."""
        result = await self._store.read(views.result, self.id)
        if result.status == "complete":
            self._runtime.detach(self.id)
        return output.typed(result) if isinstance(output := self._caller.output, Output) else result

    async def standing(self) -> Standing:
        """Its workspace, status and queue, which are quicker to read than the result."""
        return await self._store.read(overview.standing, self.id)

    async def request(self) -> Request:
        """What the run was asked, and with which options."""
        return await self._store.read(views.request, self.id)

    async def result(self) -> Result:
        """Wait until the run has ended, is paused, or waits for a person."""
        while True:
            changed = self._store.changes.watch(status_of(self.id))
            if await self._store.read(views.status, self.id) not in RUN_ACTIVE:
                self._foreground.retire(self.id)
                return await self.show()
            self._foreground.check(self.id)
            await wait_for(changed, RECHECK_SECONDS)

    async def events(self, after: int = 0, *, follow: bool = True, through_waits: bool = False) -> AsyncIterator[Event]:
        """Events from `after` on, with no hole or repeat, until `result()` would return.

        With `through_waits` they go on until the run has ended.
        """
        while True:
            changed = self._store.changes.watch(self.id)
            status, page = await self._store.read(views.progress, self.id, after, PAGE)
            for event in page:
                after = event.seq
                yield event
            if len(page) == PAGE:
                await asyncio.sleep(0)
            elif not follow or (status in RUN_ENDED if through_waits else status not in RUN_ACTIVE):
                return
            else:
                self._foreground.check(self.id)
                if page and after > PAGE:
                    await asyncio.sleep(BATCH_SECONDS)
                await wait_for(changed, RECHECK_SECONDS)

    async def stream(self, after: int = 0) -> AsyncGenerator[Text | Event | Result]:
        """The events from `after` on, the text that this process's models write from now on, and last the result."""
        heard = asyncio.Queue[Text | Event | None]()

        async def read_events() -> None:
            try:
                async for event in self.events(after):
                    heard.put_nowait(event)
            finally:
                heard.put_nowait(None)

        with self._runtime.watcher.listening(self.id, heard.put_nowait):
            reading = asyncio.create_task(read_events())
            try:
                while item := await heard.get():
                    yield item
                await reading
            finally:
                reading.cancel()
        yield await self.result()

    async def transcript(self, task: str = ROOT) -> list[Entry]:
        await self._require(task)
        return await self._store.read(transcripts.read, self.id, task)

    async def raw_transcript(self, task: str) -> str:
        """All that a coding CLI printed for the task."""
        from relevo.runners.coding_cli.turn import RAW_TRANSCRIPT

        memos = [
            entry for entry in await self.transcript(task) if isinstance(entry, Memo) and entry.key == RAW_TRANSCRIPT
        ]
        if not memos:
            raise UsageError(f"Task {task} has no raw output: only a coding CLI's task has. Use --transcript.")
        parts = [await self._store.read(artifacts.read, self.id, memo.value) for memo in memos]
        return "\n".join(part.rstrip("\n") for part in parts if part)

    async def traceback(self, task: str = ROOT) -> str | None:
        """Python's traceback, if the task failed by a fault in Relevo or in a runner."""
        (part,) = await self._store.read(views.parts, self.id, [await self._require(task)])
        faulted = part.reason and part.reason.cause == "fault"
        return await self._store.read(artifacts.read, self.id, artifacts.TRACEBACK + task) if faulted else None

    async def resume(self, *, detach: bool = False, **options: Any) -> "Run":
        """Go on after a crash, a pause or a limit. Limits given here are the run's new totals."""
        return await self._reopen(False, None, detach, options)

    async def retry(self, task: str | None = None, *, detach: bool = False, **options: Any) -> "Run":
        """Try the failed tasks again, or one of them, with what they blocked; then go on as `resume` does."""
        return await self._reopen(True, task and await self._require(task), detach, options)

    async def pause(self, *, cut: bool = False) -> None:
        """Stop until `resume`. Calls in flight finish first, unless `cut`: then they are charged in full."""
        await self._foreground.pause(self.id, cut=cut)

    async def cancel(self, task: str | None = None) -> None:
        await self._store.write(runs.cancel, self.id, task and await self._require(task))
        await self._runtime.watcher.changed(self.id)
        await self._runtime.courier.start_if_needed()

    async def tell(self, text: str, task: str = ROOT, *, key: str | None = None) -> None:
        """Add a message before the task's next model call. With the same `key`, it is added only once."""
        if key is not None and not 0 < len(key) <= 300:
            raise UsageError("The key must have 1 to 300 characters.")
        text = await safe_text(self._runtime, self.id, text)
        await self._store.write(runs.tell, self.id, text, await self._require(task), key)

    async def diff(self, task: str | None = None) -> bytes:
        """What the run's agents changed, as a git patch with secrets masked. A task's has what was held back too."""
        from relevo.changes import patches

        return await patches.diff(self._runtime, self.id, None if task is None else await self._require(task))

    async def has_changes(self) -> bool:
        from relevo.changes import patches

        return await patches.has_changes(self._runtime, self.id)

    async def held_back(self) -> list[str]:
        """The tasks whose patch is kept, not merged."""
        from relevo.changes import patches

        return await patches.held_back(self._runtime, self.id)

    async def servers_left_out(self) -> dict[str, str]:
        """The MCP servers that some of its tasks went without, and why."""
        return await self._store.read(overview.servers_left_out, self.id)

    async def count_deleted(self) -> int:
        """How many ignored or large files its commands deleted. `diff` does not show them; `undo` brings them back."""
        from relevo.changes import undo

        return await undo.count_deleted(self._runtime, self.id)

    async def lost(self) -> tuple[str, ...]:
        """The files that were written over or deleted while a command ran, and that `undo` cannot bring back."""
        from relevo.changes import undo

        return await undo.lost(self._runtime, self.id)

    async def apply(self, task: str | None = None) -> tuple[str, ...]:
        """Put back what `undo` took out, or write a task's held-back patch with no check. Returns the changed files."""
        if task is None:
            from relevo.changes import undo

            return await undo.redo(self._runtime, self.id)
        from relevo.changes import patches

        return await patches.apply(self._runtime, self.id, await self._require(task))

    async def discard(self, task: str) -> None:
        """Drop a held-back patch or a dead letter. `retry` then passes the task over, unless it is named."""
        from relevo.changes import patches

        await patches.discard_task(self._runtime, self.id, await self._require(task))

    async def undo(self, *, unsure_too: bool = False) -> Undone:
        """Revert the run's own changes. `unsure_too` adds those made during long commands, which may be yours."""
        from relevo.changes import undo

        return await undo.undo(self._runtime, self.id, unsure_too=unsure_too)

    async def _reopen(self, retry: bool, task: str | None, detach: bool, options: dict[str, Any]) -> "Run":
        if await self._store.read(views.status, self.id) == "complete" and task is None:
            amended(Options(), options)  # nothing is left to do, but a bad limit is still a mistake
            return self
        self._runtime.attach(self.id, self._caller)
        await reopen(self._runtime, self.id, options, retry=retry, task=task, detach=detach)
        if not detach:
            await self._foreground.work_on(self.id)
        return self

    async def _require(self, task: str) -> str:
        if not await self._store.read(views.parts, self.id, [task]):
            raise NotFoundError(f"Run {self.id} has no task {task!r}. See its tasks with: relevo show {self.id}")
        return task
