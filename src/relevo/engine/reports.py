"""Getting a subagent's report ready for its readers."""

import zlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from relevo.agent.briefing import REPORT_BYTES, prompt
from relevo.agent.calls import ask_aside
from relevo.agent.job import Job
from relevo.domain.messages import Memo
from relevo.domain.runs import Outcome
from relevo.domain.text import ends
from relevo.ledger import views

MOST_TO_SHORTEN = 100_000  # bytes


async def prepare(job: Job, outcome: Outcome) -> Outcome:
    if outcome.status == "succeeded" and await _needs_shortening(job, outcome.report):
        text = ends(outcome.report, MOST_TO_SHORTEN // 2, MOST_TO_SHORTEN // 2)
        summary = await once(job, "summary", outcome.report, lambda: ask_aside(job, prompt("shorten"), text))
        outcome = replace(outcome, summary=summary if summary and len(summary) < len(outcome.report) else None)
    return outcome


async def once(job: Job, kind: str, report: str, make: Callable[[], Awaitable[str | None]]) -> str | None:
    """What `make` gives for this report, paid for once however often the task is claimed."""
    key = f"{kind} {zlib.crc32(report.encode())}"
    if (text := job.journal.memo(key)) is None:
        job.journal.add(Memo(key, text := await make() or ""))
    return text or None


async def _needs_shortening(job: Job, report: str) -> bool:
    """JSON is left as it is, and so is a report that only a person will read."""
    if len(report.encode()) <= REPORT_BYTES or job.spec.output_schema:
        return False
    return job.request.has_root_agent or await job.journal.store.read(
        views.has_dependents, job.claim.run, job.claim.task
    )
