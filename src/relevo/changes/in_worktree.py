"""Working in a worktree, whose patch is merged into the user's files or onto a branch once it has passed its checks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace as with_fields

from relevo.changes import baseline, checks, merge_queue, patches, worktrees
from relevo.changes.in_place import InPlace
from relevo.changes.target import Host, Target
from relevo.domain.errors import HandingOver, LimitReached, ToolError
from relevo.domain.messages import Memo
from relevo.domain.runs import Outcome
from relevo.ledger import changes, merges
from relevo.task import transcript
from relevo.task.job import Job
from relevo.workspace import Finished

MADE_FOR = "made for branch"


class InWorktree:
    def __init__(self, host: Host, job: Job, target: Target) -> None:
        self._host, self._job, self._target = host, job, target
        self._baseline: asyncio.Task[None] | None = None

    async def queued_outcome(self) -> Outcome | None:
        claim = self._job.claim
        if claim.number == 1 or not await self._target.store.read(merges.place, claim.run, claim.task):
            return None
        async with worktrees.reusing(self._job, self._target):
            return await merge_queue.wait(self._job, self._target)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        await self._note_branch()
        async with worktrees.reusing(self._job, self._target), baseline.meanwhile(self._job, self._target) as running:
            self._baseline = running
            yield

    def working(self) -> AbstractAsyncContextManager[Job]:
        return worktrees.claimed(self._job, self._target)

    async def land(self, outcome: Outcome) -> Outcome:
        if ended := await merge_queue.join(self._job, self._target, outcome, self._job.journal.memo(MADE_FOR)):
            return ended
        if self._baseline:
            await self._baseline
        return await merge_queue.wait(self._job, self._target)

    async def summary(self) -> patches.Summary | None:
        if self._job.workspace and self._job.workspace.read_only:
            return None
        named = transcript.changed_files(self._job.journal.entries)
        return await patches.summary(self._target, self._job.claim.task, named)

    async def check_result(self, command: str) -> Finished:
        return await InPlace(self._host, self._job).check_result(command)

    def reading_result(self) -> AbstractAsyncContextManager[Job]:
        return nullcontext(self._job)

    async def _note_branch(self) -> None:
        """A new patch is made for the branch that the user is on as it begins."""
        journal, target = self._job.journal, self._target
        if (branch := await target.checked_out()) is None or branch == (earlier := journal.memo(MADE_FOR)):
            return
        work = (await target.store.read(changes.work, target.run, journal.claim.task)).get(journal.claim.task)
        if earlier is None or (work and not work.patch and journal.notes):
            journal.add(Memo(MADE_FOR, branch))


class OnBranch(InWorktree):
    """With `--branch` every task works in a worktree, the root and readers too."""

    _delegating = ""  # the key of the call that the root is handing over for

    @asynccontextmanager
    async def working(self) -> AsyncIterator[Job]:
        """Before the root delegates it leaves its worktree, so that its work is committed. It then calls again."""
        try:
            async with super().working() as job:
                yield with_fields(job, before_delegating=self._before_delegating)
        except HandingOver:
            trouble = await merge_queue.commit_unchecked(self._job, self._target)
            self._job.journal.add(Memo(self._delegating, trouble or ""))
            raise

    async def queued_outcome(self) -> Outcome | None:
        outcome = await super().queued_outcome()
        return outcome and await self._with_all_checked(outcome)

    async def land(self, outcome: Outcome) -> Outcome:
        return await self._with_all_checked(await super().land(outcome))

    async def check_result(self, command: str) -> Finished:
        try:
            (ran,) = await checks.Bench(self._job, self._target).run(await self._target.current(), [command])
        except LimitReached:
            return Finished(None, "")
        return ran.finished

    @asynccontextmanager
    async def reading_result(self) -> AsyncIterator[Job]:
        async with worktrees.clean(self._job, self._target, await self._target.current(), "review") as workspace:
            yield with_fields(self._job, workspace=workspace)

    async def _with_all_checked(self, outcome: Outcome) -> Outcome:
        if self._job.is_root and outcome.status == "succeeded":
            return await merge_queue.check_unchecked(self._job, self._target, outcome)
        return outcome

    def _before_delegating(self, call_id: str) -> None:
        trouble = self._job.journal.memo(key := f"handed over {call_id}")
        if trouble is None:
            self._delegating = key
            raise HandingOver
        if trouble:
            raise ToolError(f"No task was started, since they would lack your work. Mend it, then delegate. {trouble}")
