"""What an agent asks of the budget for its next call, and what it gives up when the budget is short."""

from collections.abc import Iterator

from relevo.agent import hiding, last_call
from relevo.agent.history import History, Prompt
from relevo.domain.budget import UNLIMITED, Amount, Call, Quote
from relevo.domain.messages import Prefix
from relevo.domain.reasons import Limit
from relevo.task.budget import THRIFTY_OUTPUT, USEFUL_OUTPUT

SHORT_JOB_TURNS = 4  # until then there is little for a last call to report, and the job may well end by itself
# How many turns keep their output, and how small the call must then be, for caching it anew to be worth while.
HIDINGS = ((hiding.KEPT_TURNS, 0.75), (1, 0.9))


def usual(history: History, prompt: Prompt) -> Quote:
    facts = history.facts
    output = min(facts.max_output, max(256, (facts.context_window - prompt.likely) * 3 // 4))
    call = Call.to(history.model, facts, prompt.bound, output)
    return Quote(call, min(USEFUL_OUTPUT, output), last_call.hold(history, prompt))


def when_short(history: History) -> Iterator[tuple[Prefix, Quote]]:
    """Best first: hide old output, count on what the reservation gives back, and early in a job, hold back little."""
    prompts = [(history.prefix, history.prompt)]
    for turns, most in HIDINGS:
        prefix = hiding.keeping(history, turns)
        if prefix != history.prefix and (prompt := history.preview(prefix)).bound <= most * history.prompt.bound:
            prompts.append((prefix, prompt))
    for prefix, prompt in prompts:
        yield prefix, usual(history, prompt)
    for prefix, prompt in prompts:
        quote = usual(history, prompt)
        unused = Call.to(history.model, history.facts, max(0, prompt.bound - prompt.likely), 0).amount
        yield prefix, Quote(quote.call, quote.floor, (last_call.hold(history, prompt) - unused).within(UNLIMITED))
    if history.turns < SHORT_JOB_TURNS:
        for prefix, prompt in prompts:
            call = usual(history, prompt).call
            yield prefix, Quote(call, min(THRIFTY_OUTPUT, call.output), last_call.least_hold(history, prompt))


def fits(quote: Quote, room: Amount) -> bool:
    return quote.call.shrunk_to(room - (quote.hold or Amount())).output >= quote.floor


def shortfall(history: History, limit: Limit, room: Amount) -> str | None:
    """Why the agent stops while some of the limit is unspent."""
    if limit.name not in ("cost", "tokens", "session", "budget"):
        return None
    needs = [_least(quote) for _, quote in when_short(history)]
    tokens, cost = min(need.tokens for need in needs), min(need.cost for need in needs)
    if limit.name != "tokens" and 0 < room.cost < cost:
        return f"${room.cost:.3g} was left, and another turn and a last call could cost ${cost:.3g} with no cache"
    if limit.name != "cost" and 0 < room.tokens < tokens:
        return f"{room.tokens:,.0f} tokens were left, and another turn and a last call could take {tokens:,.0f}"
    return None


def _least(quote: Quote) -> Amount:
    call = quote.call
    return Call(call.model, call.input, quote.floor, call.rates).amount + (quote.hold or Amount())
