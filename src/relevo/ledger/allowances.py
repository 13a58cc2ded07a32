"""Budget for a runner that makes its own calls: one block, kept as a hold-back so that a crash does not charge it."""

from msgspec import Struct

from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.options import DEFAULT_TOKENS
from relevo.domain.reasons import Limit
from relevo.domain.runs import Claim
from relevo.ledger.budget import give_share, limit_in_the_way, room_of
from relevo.ledger.rows import TaskRow, read_task_state
from relevo.ledger.run_lock import LockedRun, fenced
from relevo.ledger.store import Tx

SMALLEST = Quote(Call("", 1000, 1, (1e-6, 1e-6)), 1, None)  # a block that cannot pay for this is not worth having
LEAST_PART = 0.5  # of an even part: each start of a program pays for its whole context, so a crumb is wasted


class Block(Struct, frozen=True):
    """With neither field, only tasks that are still running are in the way."""

    amount: Amount | None = None
    exhausted: Limit | None = None  # the limit in the way


async def take(tx: Tx, claim: Claim, left: Amount) -> Block:
    """Keep what is `left` of the task's block. Once that is used up, give it an even part of what the run has."""
    async with fenced(tx, claim) as (run, task):
        give_share(run.state, task.state)
        if _is_past_unpriced_limit(run):
            block = Block(exhausted=Limit("unpriced-tokens", DEFAULT_TOKENS))
        else:
            block = Block(left) if _is_useful(left) else await _new_block(run, task)
        amount = block.amount or Amount()
        run.hold(task, amount.finite)
        return block


async def release(tx: Tx, claim: Claim) -> None:
    async with fenced(tx, claim) as (run, task):
        run.hold(task, Amount())
        tx.topics.add(run.id)


async def _new_block(run: LockedRun, task: TaskRow) -> Block:
    sql = "SELECT state FROM tasks WHERE run = $1 AND worker IS NOT NULL AND name <> $2"
    others = sum((read_task_state(state).hold for (state,) in await run.tx.all(sql, run.id, task.name)), Amount())
    state = run.state
    room = room_of(state, task.state)
    whole = room.run + others
    if not _is_useful(whole.within(room.share)):
        return Block(exhausted=limit_in_the_way(state, task.state, SMALLEST, whole))
    even = whole * (1 / min(state.limits.concurrency, state.count(frozenset({"running", "ready"}))))
    wanted = (even if _is_useful(even) else whole).within(room.share)
    amount, least = wanted.within(room.now), wanted * LEAST_PART
    return Block(amount if _is_useful(amount) and least.within(amount) == least else None)


def _is_past_unpriced_limit(run: LockedRun) -> bool:
    """A cost limit does not stop tokens that have no price, so those get the default limit on tokens."""
    unpriced = sum(each.total_tokens for each in run.state.usage.values() if each.cost_usd is None)
    return run.state.limits.max_tokens is None and unpriced >= DEFAULT_TOKENS


def _is_useful(amount: Amount) -> bool:
    return SMALLEST.call.shrunk_to(amount).output >= SMALLEST.floor
