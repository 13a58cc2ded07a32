"""`--economy`: a call tries the provider's half-price flex tier first, and the standard one if that stays full."""

import time

from relevo.domain.errors import ModelError
from relevo.models import provider_of
from relevo.task.job import Job

FLEX_PROVIDERS = ("openai", "openai-responses", "gemini")
QUEUE_SECONDS = 900
TRIES = 5  # a refusal is free
FULL_SECONDS, NOT_OFFERED_SECONDS = 120, 3600  # until this process asks for the tier again


class Flex:
    """For one call and its retries."""

    def __init__(self, job: Job, model: str, *, may_queue: bool) -> None:
        self._job, self._model, self._tries = job, model, 0
        self._cooldown = job.models.cooldowns[provider := provider_of(model)]
        self._is_wanted = job.request.options.economy and may_queue and provider in FLEX_PROVIDERS
        self._was_refused = False

    @property
    def queue_seconds(self) -> float:
        """How long the next try may stand in the tier's queue, or 0 for the standard tier."""
        if not self._is_wanted or time.monotonic() < self._cooldown.no_flex_until.get(self._model, 0):
            return 0
        return min(QUEUE_SECONDS, self._job.deadline.seconds_left / 2)

    async def after(self, error: ModelError) -> None:
        """Wait to try the tier again, or give it up. Its trouble is no outage, so it holds up no other call."""
        job, settings = self._job, self._job.settings
        seconds = max(error.retry_after or 0, settings.retry_seconds * 2**self._tries)
        self._tries += 1
        is_full = error.kind == "transient"
        if is_full and not error.billed and self._tries < TRIES and seconds < min(FULL_SECONDS, self.queue_seconds):
            job.journal.event("model-retry", model=self._model, reason=f"flex: {error}", seconds=round(seconds, 2))
            return await job.journal.rest(seconds)
        self._is_wanted, self._was_refused = False, not is_full
        if is_full:
            self._cooldown.no_flex_until[self._model] = time.monotonic() + FULL_SECONDS
        job.journal.event("model-retry", model=self._model, reason=f"on the standard tier, since: {error}", seconds=0)
        return None

    def answered(self) -> None:
        """Only an answer from the standard tier shows that a refusal was of the tier, and not of the request."""
        if self._was_refused:
            self._cooldown.no_flex_until[self._model] = time.monotonic() + NOT_OFFERED_SECONDS
