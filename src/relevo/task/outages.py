"""A task's side of an outage: what becomes of a runner's `ProviderDown`."""

import time

from relevo.domain.errors import ProviderDown
from relevo.domain.outages import moment
from relevo.domain.remotes import RemoteDown
from relevo.domain.runs import Outcome
from relevo.settings import Settings
from relevo.task import transcript
from relevo.task.job import Job
from relevo.task.journal import Journal

FIRST_WAIT = 3  # times `retry_seconds`
LEAST_SECONDS = 0.1
LONGEST_RESET_SECONDS = 366 * 86400


async def wait_for_remote(journal: Journal, settings: Settings, down: RemoteDown) -> Outcome:
    """As `wait_out`. The remote answered when the run was submitted, so even a new foreground run waits."""
    return await _wait_out(journal, settings, ProviderDown(down.url, str(down), until=time.time()))


async def wait_out(job: Job, down: ProviderDown) -> Outcome:
    """Raise `down` again, for the task to wait. Returns how it ends instead, if it cannot."""
    return await _wait_out(job.journal, job.settings, down)


async def _wait_out(journal: Journal, settings: Settings, down: ProviderDown) -> Outcome:
    reason = journal.safe(down.reason)
    reset = None if down.until is None else min(down.until - time.time(), LONGEST_RESET_SECONDS)
    first = max(FIRST_WAIT * settings.retry_seconds, LEAST_SECONDS)
    if down.is_news and not await journal.report_outage(down.provider, reason, reset, first):
        return Outcome("failed", error=reason)
    if (wait := await journal.join_outage(down.provider)) is None:
        raise down
    error = f"the next try would be at {moment(wait.until)}, after the run's time limit: {wait.reason}"
    return Outcome("partial", transcript.last_words(journal.entries), error=error, cause="outage")
