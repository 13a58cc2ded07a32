"""Making a model call within the budget, again if the failure may pass, and as a wait if it does not."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from relevo.agent import probes
from relevo.agent.conversations import open_conversation
from relevo.agent.economy import Flex
from relevo.domain.budget import Call, Quote
from relevo.domain.errors import AccountRefused, LimitReached, ModelError
from relevo.domain.leaks import without_thinking
from relevo.domain.messages import Memo, Reply, User
from relevo.domain.threads import in_thread
from relevo.models import Conversation, Models, provider_of
from relevo.models.conversation import Manner
from relevo.task.budget import ASIDE_OUTPUT, FRAMING, USEFUL_OUTPUT, Reservation, reserved
from relevo.task.job import Job
from relevo.task.keep_warm import Cached, renewals_that_pay
from relevo.tools.testing import suite_command

HOLDING_SECONDS = 20  # a longer wait that the provider asks for is made with no slot
BILLED_RETRIES = 2  # after that a probe finds out, for far less
FAILED_ROUNDS = 3  # of one request, with probes answered in between: the trouble is then that request's
ADMISSION_SECONDS = 1  # enough to ask the rate limits, and too little to wait for them
_FAILED_ROUND = "failed round"


async def call_model(
    job: Job,
    conversation: Conversation,
    quote: Quote,
    *,
    use_tools: bool = True,
    aside: bool = False,
    waits: bool = True,
    on_start: Callable[[], None] | None = None,
) -> Reply:
    """Raises ProviderDown for trouble that outlasts the retries or, unless it `waits`, ModelError."""
    model, journal = quote.call.model, job.journal
    cooldown, tries, billed = job.models.cooldowns[provider_of(model)], 0, 0
    flex = Flex(job, model, may_queue=use_tools or aside)  # a last call has no time for it
    if not aside:
        job.keep_warm.keep(None)
    while True:
        if await probes.is_down(job, model):
            if not waits:
                raise ModelError(f"{model} is down", "transient")
            await probes.probe_or_wait(job, model)
        while seconds := cooldown.seconds_left:
            await journal.rest(seconds)
        await _admit(job, model, quote.call.input)
        manner = Manner(flex.queue_seconds, on_start)
        try:
            async with reserved(journal, quote, heed_notes=use_tools) as reservation:
                successes, sent = cooldown.successes, time.time()
                reply = await _send(job, conversation, reservation, use_tools, aside, manner)
        except ModelError as error:
            if manner.queue_seconds and error.kind in ("transient", "final"):
                await flex.after(error)
                continue
            if error.kind == "account" and waits:
                raise AccountRefused(str(error)) from None
            if error.kind != "transient":
                raise
            billed += error.billed
            is_spent = tries >= job.settings.model_retries or (error.retry_after or 0) > HOLDING_SECONDS
            if waits and (is_spent or billed > BILLED_RETRIES):
                await _wait_if_it_may(job, model, error)
            if is_spent or (not waits and billed > BILLED_RETRIES):
                raise
            seconds = cooldown.back_off(tries, error.retry_after)
            journal.event("model-retry", model=model, reason=str(error), seconds=round(seconds, 2))
            await journal.rest(seconds)
            tries += error.billed or cooldown.successes == successes  # a provider that serves others is only busy
        else:
            cooldown.successes += 1
            flex.answered()
            if use_tools:
                _keep_warm(job, model, conversation, reply, sent)
            return replace(reply, text=without_thinking(reply.text))


def _keep_warm(job: Job, model: str, conversation: Conversation, reply: Reply, sent: float) -> None:
    facts = job.request.facts[model]
    if reply.tokens and (most := renewals_that_pay(facts, reply.tokens, has_reported=not reply.calls)):
        may_send = partial(_may_renew, job, model, reply.tokens.input, has_reported=not reply.calls)
        job.keep_warm.keep(Cached(model, facts, reply.tokens.input, sent, most, conversation.renew, may_send))


async def _may_renew(job: Job, model: str, tokens: int, *, has_reported: bool) -> bool:
    return (not has_reported or await _has_check(job)) and await _is_taken_at_once(job.models, model, tokens)


async def _has_check(job: Job) -> bool:
    """With none, only a conflict can send an agent back, which is too rare to pay for."""
    if job.spec.check or job.request.options.check or job.request.narrowing.gates:
        return True
    checkout = job.workspace.checkout if job.workspace else None
    return checkout is not None and bool(await in_thread(suite_command, checkout, job.settings))


async def _is_taken_at_once(models: Models, model: str, tokens: int) -> bool:
    if models.cooldowns[provider_of(model)].seconds_left:
        return False
    try:
        await asyncio.wait_for(models.admit(model, tokens), ADMISSION_SECONDS)
    except TimeoutError:
        return False
    return True


async def _wait_if_it_may(job: Job, model: str, error: ModelError) -> None:
    if not error.retry_after and not (await probes.standing(job, model)).may_wait:
        return
    if not error.is_general and not error.retry_after:
        since = takewhile(lambda entry: isinstance(entry, Memo), reversed(job.journal.entries))
        if 1 + list(since).count(failed := Memo(_FAILED_ROUND, model)) >= FAILED_ROUNDS:
            raise ModelError(f"{error}. It answers other calls, but not this one") from None
        job.journal.add(failed)
    raise probes.down(job, model, error) from None


async def ask_aside(job: Job, system: str, text: str, *, waits: bool = False) -> str | None:
    """One call to the cheap model, inside the budget. None if it cannot be made, or does not give a whole reply.

    Unless it `waits`, an outage gives None too, so that finished work is not held up for what it can do without.
    """
    if not job.request.reading_chain or not job.deadline.seconds_left:
        return None
    model = job.request.reading_chain[0]
    facts = job.request.facts[model]
    conversation = open_conversation(job, model, system)
    conversation.add(User(job.journal.safe(text)))
    call = Call.to(model, facts, conversation.size + FRAMING, min(ASIDE_OUTPUT, facts.max_output))
    try:
        quote = Quote(call, min(USEFUL_OUTPUT, call.output), None)
        async with asyncio.timeout_at(job.deadline.end):
            reply = await call_model(job, conversation, quote, use_tools=False, aside=True, waits=waits)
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


async def _send(
    job: Job, conversation: Conversation, reservation: Reservation, use_tools: bool, aside: bool, manner: Manner
) -> Reply:
    call, on_text = reservation.call, None if aside else partial(job.watcher.text, job.claim.run, job.claim.task)
    with job.watcher.span("model", call.model, job.claim) as seen:
        try:
            if on_text:
                on_text("")
            reply = await conversation.send(call.output, use_tools=use_tools, on_text=on_text, manner=manner)
        except ModelError as error:
            reservation.failed(error)
            raise
        else:
            if reply.tokens:
                reservation.used(reply.tokens, job.request.facts[call.model])
            seen["stop"] = reply.stop
            return reply
        finally:
            seen |= {"usage": reservation.usage, "max_output": call.output}
