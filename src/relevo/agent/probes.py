"""While a provider is down, one task tries it with a call that costs next to nothing, and all the others wait."""

import time

from relevo.agent.conversations import open_conversation
from relevo.domain.budget import Call, Quote
from relevo.domain.errors import AccountRefused, ModelError, ProviderDown
from relevo.domain.messages import User
from relevo.ledger.outages import START_SECONDS, Standing
from relevo.models import provider_of
from relevo.task.budget import FRAMING, reserved
from relevo.task.job import Job

PROBE = "Reply with OK."
PROBE_OUTPUT = 16  # the least that every wire accepts
TRUSTED_SECONDS = 1  # a process that found no outage does not look again sooner


async def standing(job: Job, model: str) -> Standing:
    found = await job.journal.standing(job.models.service(model))
    job.models.cooldowns[provider_of(model)].found_up[model] = 0 if found.outage else time.monotonic()
    return found


async def is_down(job: Job, model: str) -> bool:
    """Whether any task of any worker has found the model down, so that this one is to wait too."""
    found_up = job.models.cooldowns[provider_of(model)].found_up.get(model)
    if found_up and time.monotonic() < found_up + TRUSTED_SECONDS:
        return False
    return (await standing(job, model)).must_wait


async def probe_or_wait(job: Job, model: str) -> None:
    """Return if the model answers again. Otherwise raise ProviderDown."""
    journal, service = job.journal, job.models.service(model)
    if not await journal.take_probe(service, job.settings.model_silence + START_SECONDS):
        raise ProviderDown(service, f"{model} is down", is_news=False)
    if not (await standing(job, model)).outage:
        return
    try:
        await _probe(job, model)
    except ModelError as error:
        if error.kind == "account":
            await journal.end_outage(service)
            raise AccountRefused(str(error)) from None
        if error.kind == "transient":
            raise down(job, model, error) from None
    await journal.end_outage(service)  # a refusal of any other kind is an answer too


def down(job: Job, model: str, error: ModelError) -> ProviderDown:
    job.models.cooldowns[provider_of(model)].found_up.pop(model, None)
    until = time.time() + error.retry_after if error.retry_after else None
    return ProviderDown(job.models.service(model), str(error), until)


async def _probe(job: Job, model: str) -> None:
    facts, conversation = job.request.facts[model], open_conversation(job, model, "")
    conversation.add(User(PROBE))
    call = Call.to(model, facts, conversation.size + FRAMING, PROBE_OUTPUT)
    await job.models.admit(model, call.input)
    async with reserved(job.journal, Quote(call, PROBE_OUTPUT, None)) as reservation:
        try:
            reply = await conversation.send(PROBE_OUTPUT, use_tools=False)
        except ModelError as error:
            reservation.failed(error)
            raise
        if reply.tokens:
            reservation.used(reply.tokens, facts)
