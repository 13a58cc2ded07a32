"""Working in a worktree, whose patch is merged into the user's files or onto a branch once it has passed its checks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace as with_fields
from pathlib import Path

from relevo.changes import checks, patches, worktrees
from relevo.changes.in_place import InPlace
from relevo.changes.merge_queue import merge_work
from relevo.changes.target import Host, Target
from relevo.domain.errors import Delegated
from relevo.domain.runs import Outcome
from relevo.task.job import Job
from relevo.workspace import Finished


class InWorktree:
    def __init__(self, host: Host, job: Job, target: Target) -> None:
        self._host, self._job, self._target = host, job, target

    def held(self) -> AbstractAsyncContextManager[None]:
        return worktrees.reusing(self._job, self._target)

    def working(self) -> AbstractAsyncContextManager[Job]:
        return worktrees.claimed(self._job, self._target)

    async def land(self, outcome: Outcome) -> Outcome:
        return await merge_work(self._job, self._target, outcome)

    async def summary(self) -> patches.Summary:
        return await patches.summary(self._target, self._job.claim.task)

    async def check_result(self, command: str) -> Finished:
        return await InPlace(self._host, self._job).check_result(command)

    def reading_result(self) -> AbstractAsyncContextManager[Job]:
        return nullcontext(self._job)


class OnBranch(InWorktree):
    """With `--branch` every task works in a worktree, the root and readers too."""

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Subagents start only when the root has committed what it wrote before it delegated."""
        job, handover = self._job, Path("handover", self._target.run)
        if not job.is_root:
            async with job.locked(handover, shared=True):
                pass
            await job.journal.flush()
        async with super().held(), job.locked(handover if job.is_root else None):
            try:
                yield
            except Delegated:
                await merge_work(job, self._target, Outcome("succeeded", "Written before delegating."), checked=False)
                raise

    async def check_result(self, command: str) -> Finished:
        return await checks.check_branch(self._job, self._target, command)

    @asynccontextmanager
    async def reading_result(self) -> AsyncIterator[Job]:
        async with worktrees.clean(self._job, self._target, await self._target.current(), "review") as workspace:
            yield with_fields(self._job, workspace=workspace)
