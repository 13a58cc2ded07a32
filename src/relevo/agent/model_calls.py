"""Making a model call within the budget, and again when the provider's failure is a passing one."""

import asyncio
from functools import partial

from relevo.domain.budget import Call, Quote
from relevo.domain.errors import LimitReached, ModelError
from relevo.domain.messages import Reply, User
from relevo.models import Conversation, provider_of
from relevo.task.budget import ASIDE_OUTPUT, FRAMING, USEFUL_OUTPUT, Reservation, reserved
from relevo.task.job import Job

PATIENT_SECONDS = 3600  # a longer wait that also outlasts the run, as for a day's quota, is reported at once


async def call_model(
    job: Job, conversation: Conversation, quote: Quote, *, use_tools: bool = True, aside: bool = False
) -> Reply:
    model, journal = quote.call.model, job.journal
    cooldown, tries = job.models.cooldowns[provider_of(model)], 0
    while True:
        while seconds := cooldown.seconds_left:
            await journal.rest(seconds)
        await _admit(job, model, quote.call.input)
        try:
            async with reserved(journal, quote, heed_notes=use_tools) as reservation:
                successes = cooldown.successes
                reply = await _send(job, conversation, reservation, use_tools, aside)
        except ModelError as error:
            if error.kind != "transient" or tries >= job.settings.model_retries:
                raise
            if (asked := error.retry_after or 0) > max(job.deadline.seconds_left, PATIENT_SECONDS):
                raise ModelError(f"{error}. It asks for a wait of {asked / 3600:.1f} hours") from None
            seconds = cooldown.back_off(tries, error.retry_after)
            journal.event("model-retry", model=model, reason=str(error), seconds=round(seconds, 2))
            await journal.rest(seconds)
            tries += error.billed or cooldown.successes == successes  # a provider that serves others is only busy
        else:
            cooldown.successes += 1
            return reply


async def ask_aside(job: Job, system: str, text: str) -> str | None:
    """One call to the cheap model, inside the budget. None if it cannot be made, or does not give a whole reply."""
    if not job.request.reading_chain or not job.deadline.seconds_left:
        return None
    model = job.request.reading_chain[0]
    facts = job.request.facts[model]
    conversation = job.models.open(model, system, ())
    conversation.add(User(job.journal.safe(text)))
    call = Call.to(model, facts, conversation.size + FRAMING, min(ASIDE_OUTPUT, facts.max_output))
    try:
        quote = Quote(call, min(USEFUL_OUTPUT, call.output), None)
        async with asyncio.timeout_at(job.deadline.end):
            reply = await call_model(job, conversation, quote, use_tools=False, aside=True)
    except (ModelError, LimitReached, TimeoutError):
        return None
    return job.journal.safe(reply.text.strip()) if reply.stop == "end" and reply.text.strip() else None


async def _admit(job: Job, model: str, tokens: int) -> None:
    """Wait for the provider's rate limits, with finished work recorded, unless the task is told to stop."""
    if not job.models.is_rate_limited(model):
        return
    admitted = asyncio.create_task(job.models.admit(model, tokens))
    try:
        while not (await asyncio.wait([admitted], timeout=0.2))[0]:
            await job.journal.rest(0)
        admitted.result()
    finally:
        admitted.cancel()


async def _send(job: Job, conversation: Conversation, reservation: Reservation, use_tools: bool, aside: bool) -> Reply:
    call, on_text = reservation.call, None if aside else partial(job.watcher.text, job.claim.run, job.claim.task)
    with job.watcher.span("model", call.model, job.claim) as seen:
        try:
            if on_text:
                on_text("")
            reply = await conversation.send(call.output, use_tools=use_tools, on_text=on_text)
        except ModelError as error:
            if error.billed:
                reservation.broke_off(error.reported)
            else:
                reservation.refused()
            raise
        else:
            if reply.tokens:
                reservation.used(reply.tokens, job.request.facts[call.model])
            seen["stop"] = reply.stop
            return reply
        finally:
            seen |= {"usage": reservation.usage, "max_output": call.output}
