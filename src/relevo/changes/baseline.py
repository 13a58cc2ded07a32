"""Running the suite without any patch while a run's first writers work, so that a person hears early if it fails."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace as with_fields
from pathlib import Path

from relevo.changes import checks
from relevo.changes.target import Target
from relevo.domain.errors import LimitReached, RelevoError
from relevo.ledger import changes
from relevo.task.commands import feedback
from relevo.task.job import Job
from relevo.task.journal import Journal


@asynccontextmanager
async def meanwhile(job: Job, target: Target) -> AsyncIterator[asyncio.Task[None]]:
    """The first writer's claim runs it. If that ends too soon, the merger runs it when it needs it."""
    running = asyncio.create_task(_run(job, target))
    try:
        yield running
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


async def wait_for_it(job: Job) -> None:
    async with job.locked(_lock(job), shared=True):
        pass


async def _run(job: Job, target: Target) -> None:
    if job.is_root or job.workspace is None or job.workspace.read_only or job.claim.number > 1:
        return
    if not await target.store.write(changes.is_first, target.run, "baseline"):
        return
    if await job.workspace.confinement() == "unavailable":  # nobody has approved it yet
        return
    # A journal of its own, so that it commits nothing that the agent has only half noted.
    job = with_fields(job, journal=Journal(target.store, job.claim, job.journal.secrets))
    try:
        with suppress(RelevoError, LimitReached):  # the merger will meet it too, and report it
            async with job.locked(_lock(job)):
                await _check(job, target)
    finally:
        await job.journal.flush()


async def _check(job: Job, target: Target) -> None:
    if not (suite := [each for each in await checks.of_run(job, target) if each not in checks.of_task(job)]):
        return
    await target.keep(tree := await target.starting_tree())
    for command, ran in zip(
        suite, await checks.Bench(job, target, "baseline", target.opened).run(tree, suite), strict=True
    ):
        if not ran.passed:
            reason = feedback("before any patch, the check", command, ran.finished)[0]
            job.journal.event("baseline-failed", reason=reason, comparable=checks.can_judge(ran))


def _lock(job: Job) -> Path:
    return Path("baseline", job.claim.run)
