"""A task's side of an outage: what becomes of a runner's `ProviderDown`."""

import time

from relevo.domain.errors import ProviderDown
from relevo.domain.outages import moment
from relevo.domain.runs import Outcome
from relevo.task import transcript
from relevo.task.job import Job

FIRST_WAIT = 3  # times `retry_seconds`
LEAST_SECONDS = 0.1
LONGEST_RESET_SECONDS = 366 * 86400


async def wait_out(job: Job, down: ProviderDown) -> Outcome:
    """Raise `down` again, for the task to wait. Returns how it ends instead, if it cannot."""
    journal, reason = job.journal, job.journal.safe(down.reason)
    reset = None if down.until is None else min(down.until - time.time(), LONGEST_RESET_SECONDS)
    first = max(FIRST_WAIT * job.settings.retry_seconds, LEAST_SECONDS)
    if down.is_news and not await journal.report_outage(down.provider, reason, reset, first):
        return Outcome("failed", error=reason)
    if (wait := await journal.join_outage(down.provider)) is None:
        raise down
    error = f"the next try would be at {moment(wait.until)}, after the run's time limit: {wait.reason}"
    return Outcome("partial", transcript.last_words(journal.entries), error=error, cause="outage")
