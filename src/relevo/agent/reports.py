"""Shortening a subagent's long report for the agents that read it."""

import zlib

from msgspec.structs import replace

from relevo.agent.model_calls import ask_aside
from relevo.domain.messages import Memo
from relevo.domain.runs import Outcome
from relevo.domain.text import ends
from relevo.task.briefing import REPORT_BYTES, prompt
from relevo.task.job import Job

MOST_TO_SHORTEN = 100_000  # bytes


async def shortened(job: Job, outcome: Outcome) -> Outcome:
    if outcome.status != "succeeded":
        return outcome
    outcome = replace(outcome, report=job.journal.safe(outcome.report))
    if await _needs_shortening(job, outcome.report):
        outcome = replace(outcome, summary=await _summary(job, outcome.report))
    return outcome


async def _summary(job: Job, report: str) -> str | None:
    """Paid for once, however often the task is claimed."""
    key = f"summary {zlib.crc32(report.encode())}"
    if (summary := job.journal.memo(key)) is None:
        window = min((job.request.facts[model].context_window for model in job.request.reading_chain[:1]), default=0)
        half = min(MOST_TO_SHORTEN // 2, window)  # a window's tokens, taken as bytes at each end, fill about half of it
        summary = await ask_aside(job, prompt("shorten"), ends(report, half, half)) or ""
        job.journal.add(Memo(key, summary))
    return summary if 0 < len(summary) < len(report) else None


async def _needs_shortening(job: Job, report: str) -> bool:
    """JSON is left as it is, and so is a report that only a person will read."""
    if len(report.encode()) <= REPORT_BYTES or job.spec.output_schema:
        return False
    if job.request.has_root_agent:
        return True
    return await job.journal.has_dependents()
