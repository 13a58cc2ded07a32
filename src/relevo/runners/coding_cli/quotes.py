"""What to reserve for a program's call, which asks for far more output than a budget should set aside."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from msgspec.structs import replace

from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.errors import LimitReached
from relevo.domain.usage import ModelFacts
from relevo.runners.coding_cli.forwarding import Forwarding
from relevo.runners.coding_cli.outgoing import Outgoing
from relevo.runners.prices import facts_of, refuse_unpriced
from relevo.task.budget import FRAMING, USEFUL_OUTPUT, Reservation, reserved
from relevo.task.job import Job

ROOMY_OUTPUT = 8000  # worth waiting for while other calls settle, since the programs take a cut reply badly
WHOLE_OUTPUT = 128_000  # the most that any of Codex's models writes in one reply
COUNT_MARGIN = 1.02  # a provider's count before a call is only an estimate
HOUR_CACHE_PRICE = 2  # times the input price


async def facts_for(job: Job, forwarding: Forwarding, outgoing: Outgoing) -> ModelFacts:
    facts = await facts_of(job, _listed(forwarding))
    if not facts.prices:
        refuse_unpriced(job, _listed(forwarding))
    if not outgoing.caches_for_an_hour:
        return facts
    prices = (replace(price, cache_write=price.input * HOUR_CACHE_PRICE) for price in facts.prices)
    return replace(facts, prices=tuple(prices))


@asynccontextmanager
async def reserved_for(
    job: Job, forwarding: Forwarding, outgoing: Outgoing, facts: ModelFacts
) -> AsyncIterator[Reservation]:
    """`reserved`, for the first quote that the budget allows."""
    await job.models.admit(_listed(forwarding), outgoing.bound)
    async with AsyncExitStack() as stack:
        async with aclosing(_quotes(job, forwarding, outgoing, facts)) as quotes:
            async for quote in quotes:
                try:
                    reservation = await stack.enter_async_context(reserved(job.journal, quote))
                    break
                except LimitReached as reached:
                    refusal = reached
            else:
                if not forwarding.upstream.takes_cap:
                    forwarding.program.limit_note = _room_needed(quote.call)
                raise refusal
        yield reservation


def _room_needed(call: Call) -> str:
    cost = f"${call.amount.cost:.2f} and " if call.rates else ""
    return (
        f"a ChatGPT login takes no output cap, so its next call needs {cost}{call.amount.tokens:,} tokens free,"
        " for the model's whole output. Raise the limit by that much, or choose a cheaper --model"
    )


async def _quotes(
    job: Job, forwarding: Forwarding, outgoing: Outgoing, facts: ModelFacts
) -> AsyncGenerator[Quote, None]:
    """From the roomiest to the barest. The provider is asked to count only where our own bound will not do."""
    if forwarding.upstream.takes_cap:
        output = min(outgoing.asked_output or facts.max_output, facts.max_output)
        roomy, bare = min(ROOMY_OUTPUT, output), min(max(USEFUL_OUTPUT, outgoing.least_output), output)
    else:
        given = job.settings.models.get(_listed(forwarding))
        output = roomy = bare = (given and given.max_output) or WHOLE_OUTPUT

    def quote(input: int, floor: int) -> Quote:
        return Quote(Call.to(forwarding.endpoint.model, facts, input, output), floor, Amount())

    bound = outgoing.bound
    if not outgoing.has_new_document:
        yield quote(bound, roomy)
    if counted := await forwarding.count(outgoing.for_counting()):
        counted = int(counted * COUNT_MARGIN) + FRAMING
        bound = counted if outgoing.has_new_document else min(bound, counted)
    yield quote(bound, roomy)
    yield quote(bound, bare)


def _listed(forwarding: Forwarding) -> str:
    return f"{forwarding.endpoint.provider}/{forwarding.endpoint.name}"
