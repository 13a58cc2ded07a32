"""One sandbox for a claim."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from relevo.domain.messages import ToolResult
from relevo.task.job import Job


@asynccontextmanager
async def in_one_sandbox(job: Job) -> AsyncIterator[Job]:
    """The job, with scratch files and background processes that last until the block ends."""

    def has_run_commands() -> bool:
        results = (entry for entry in job.journal.entries if isinstance(entry, ToolResult))
        return any(seen.kind == "ran" for result in results for seen in result.observed)

    if job.workspace is None:
        yield job
        return
    async with job.workspace.one_sandbox(has_run_commands) as workspace:
        yield replace(job, workspace=workspace)
