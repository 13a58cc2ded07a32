"""Working in the user's own folder. Nothing is held back there, so each write is recorded for `diff` and `undo`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace as with_fields
from functools import cached_property
from typing import TYPE_CHECKING

from relevo.domain.plan import OWN_AGENT
from relevo.domain.results import Caveat
from relevo.domain.runs import Outcome
from relevo.domain.verdict import UNCHECKED_IN_PLACE
from relevo.ledger import changes
from relevo.task import transcript
from relevo.task.commands import check_or_ask, run_check
from relevo.task.job import Job
from relevo.workspace import Finished
from relevo.workspace.git.program import GitError

if TYPE_CHECKING:
    from relevo.changes.patches import Summary
    from relevo.changes.recorder import Recorder
    from relevo.changes.target import Host


class InPlace:
    def __init__(self, host: "Host", job: Job) -> None:
        self._host, self._job = host, job
        self._writes = job.workspace is not None and not job.workspace.read_only

    @cached_property
    def _recorder(self) -> "Recorder":
        from relevo.changes.recorder import Recorder

        return Recorder(self._host, self._job)

    async def queued_outcome(self) -> None:
        return None

    def held(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[Job]:
        job = self._job
        if not self._writes:
            yield job
            return
        try:
            if job.claim.number > 1:
                await self._recorder.recover()
            yield with_fields(
                job,
                before_write=lambda path: self._recorder.prepare(path),
                around_write=lambda writer, path: self._recorder.around(writer, path),
            )
            if job.spec.agent not in (None, OWN_AGENT):
                await self._recorder.vouch(transcript.changed_files(job.journal.entries))
        finally:
            if "_recorder" in vars(self):
                await self._recorder.close()

    async def land(self, outcome: Outcome) -> Outcome:
        if (job := self._job).is_root:  # its checks are the run's
            return outcome
        from relevo.changes import checks

        for command in checks.of_task(job):
            if outcome.status == "succeeded":
                await job.journal.leave_slot()
                finished = await check_or_ask(job, command, self.check_result)
                outcome = checks.judged(outcome, job.claim.task, command, finished)
        if job.role and not (job.spec.check or job.request.options.check) and await self._has_written():
            return checks.noting(outcome, [Caveat("unchecked", UNCHECKED_IN_PLACE)])
        return outcome

    async def summary(self) -> "Summary | None":
        if self._job.is_root or not self._writes:
            return None
        from relevo.changes import patches

        if not await self._has_written():
            return None if self._recorder.may_go_unrecorded else patches.Summary([], "")
        try:
            return await patches.summary(await self._recorder.target(), self._job.claim.task)
        except GitError:  # the files are written, and need no git
            return None

    async def check_result(self, command: str) -> Finished:
        """Others who share the folder must not write while a check reads it. What it writes itself is recorded."""
        job, workspace = self._job, self._job.workspace
        assert workspace is not None
        await self._recorder.recover()
        if self._writes:
            await self._recorder.prepare(workspace.root)
        recorded = self._recorder.around(job, workspace.root) if self._writes else nullcontext()
        async with job.locked(workspace.root, shared=True), recorded:
            return await run_check(job, command, workspace)

    def reading_result(self) -> AbstractAsyncContextManager[Job]:
        return nullcontext(self._job)

    async def _has_written(self) -> bool:
        claim = self._job.claim
        return self._writes and bool(await self._host.store.read(changes.made, claim.run, claim.task))
