"""An agent's last call: held back from the budget, made with no tools, so that a limit still ends in an answer."""

import asyncio
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from relevo.agent import hiding
from relevo.agent.history import History, Prompt
from relevo.agent.model_calls import call_model
from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.errors import LimitReached, ModelError
from relevo.domain.messages import Entry, Reply, ToolResult, User
from relevo.domain.reasons import Limit
from relevo.domain.runs import Request
from relevo.task import briefing, transcript
from relevo.task.budget import FRAMING, LAST_OUTPUT, LEAST_LAST_OUTPUT, MOST_LAST_OUTPUT, last_call_hold
from relevo.task.job import Job

OPENING = 6000  # about the bytes of the root's prompt and tools


def hold(history: History, prompt: Prompt | None = None) -> Amount:
    """For the history with its output hidden, where that is less."""
    prompt = prompt or history.prompt
    return last_call_hold(history.model, history.facts, min(prompt.likely, prompt.if_hidden))


def least_hold(history: History, prompt: Prompt) -> Amount:
    """For a short last call, counting on what the next call's reservation is likely to give back."""
    reading = prompt.likely + 2 * FRAMING - (prompt.bound - prompt.likely)
    return Call.to(history.model, history.facts, max(0, reading), LEAST_LAST_OUTPUT).amount


def hold_for_root(request: Request, entries: Sequence[Entry]) -> Amount:
    """`hold` for a root that is not at work, from its transcript: the last count, and a token for each byte since."""
    model, size = request.options.model or "", 0
    for message in transcript.newest_first(entries):
        if isinstance(message, Reply) and message.tokens:
            return last_call_hold(model, request.facts[model], size + message.tokens.input + message.tokens.output)
        size += len(message.text.encode())
    return last_call_hold(model, request.facts[model], OPENING + (size or len(request.text.encode())))


async def spare_bytes(job: Job, history: History) -> int:
    """How much the history can grow and still leave its last call within the budget."""
    room = await job.journal.room()
    reading = min(history.prompt.bound, history.prompt.if_hidden + FRAMING)
    call = Call.to(history.model, history.facts, reading + FRAMING, LAST_OUTPUT)
    spare, price = room - call.amount, call.rates[0] if call.rates else 0
    return int(max(0, min(spare.tokens, spare.cost / price if price else spare.tokens)))


async def make(job: Job, history: History, limit: Limit) -> None:
    """Add the last call's reply to the history, if there is news, and the budget, time and provider allow one."""
    if not _has_news(job, history) or not job.deadline.seconds_left:
        return
    await job.journal.flush()
    room = await job.journal.room()
    request = User(briefing.prompt("last-call").format(reason=limit), "last-call", str(limit), limit)
    facts, options = history.facts, []
    for prompt in _prompts(history):
        prompt.add(request)
        call = Call.to(history.model, facts, prompt.bound, min(MOST_LAST_OUTPUT, facts.max_output)).shrunk_to(room)
        if prompt.likely + LEAST_LAST_OUTPUT <= facts.context_window:
            options.append((prompt, call))
            if call.output >= min(LAST_OUTPUT, facts.max_output):
                break
    if not options:
        return
    prompt, call = max(options, key=lambda option: option[1].output)
    try:
        async with asyncio.timeout_at(job.deadline.end):
            quote = Quote(call, min(LEAST_LAST_OUTPUT, facts.max_output), Amount())
            reply = await call_model(job, prompt.conversation, quote, use_tools=False)
    except (LimitReached, ModelError, TimeoutError):
        return
    history.add(request)
    history.add(Reply(reply.model, reply.text))  # its count and its thinking are of a prompt, not of the history


def _has_news(job: Job, history: History) -> bool:
    """Whether a last call could say anything that has not been said."""
    for message in transcript.newest_first(history.entries):
        if isinstance(message, ToolResult) or (isinstance(message, User) and message.kind in ("news", "person")):
            return True
        if isinstance(message, User) and message.kind in ("task", "last-call"):
            return message.kind == "task" and job.is_root
    return False


def _prompts(history: History) -> Iterator[Prompt]:
    """The conversation, with less and less of its tool output."""
    yield history.rebuilt()
    yield history.preview(hiding.keeping(history, hiding.KEPT_TURNS))
    for clip in (None, 4000, 1000, 200):
        yield history.rebuilt(clip)
        yield history.preview(replace(hiding.keeping(history, 1), clip=clip or history.prefix.clip))
