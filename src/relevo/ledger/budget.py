"""Who may spend what. Each rule is applied under the run's lock, so the ceiling holds for any number of processes.

The ceiling covers what is spent, the open reservations, and what is held back: each agent's last call, and a start
for each subagent that has not begun.
"""

from collections.abc import Collection

from msgspec.structs import replace

from relevo.domain.budget import UNLIMITED, Amount, Call, Quote, Room, limit
from relevo.domain.errors import NotFoundError
from relevo.domain.options import DEFAULT_TOKENS, Options
from relevo.domain.plan import ROOT
from relevo.domain.reasons import Limit
from relevo.domain.runs import Claim
from relevo.domain.spending import NamedBudget, first_day
from relevo.ledger import ceilings, totals
from relevo.ledger.rows import RunState, TaskRow, TaskState, read_run_state, read_task_state
from relevo.ledger.run_lock import LockedRun, locked
from relevo.ledger.store import Tx

LEAST_SHARE, MOST_SHARE = 0.25, 2  # of an even share: kept for a subagent until it starts, and all that it may spend
MOST_OF_SHARED, MODEST_OUTPUT = 0.25, 8192  # a call with a larger cap takes no more of a ceiling that other runs share
MOST_FOR_REPORTS = 0.15  # of what is left, so that a small budget still goes to the work


def reserve(run: LockedRun, task: TaskRow, reservation: str, quote: Quote) -> Call | Limit | None:
    """The call, with as much output as the budget pays for, or the limit in its way. None if only other calls are."""
    give_share(run.state, task.state)
    if quote.call.rates is None and _is_past_unpriced_limit(run.state):
        return Limit("unpriced-tokens", DEFAULT_TOKENS)
    room, hold = room_of(run.state, task.state), task.state.hold if quote.hold is None else quote.hold
    if run.state.crowded and not _has_begun(run.state, task.state):
        return None
    call = quote.call.shrunk_to(room.now - hold)
    if call.output > MODEST_OUTPUT and (run.state.cost_bound_by or run.state.tokens_bound_by):
        call = replace(call, output=max(MODEST_OUTPUT, call.shrunk_to(room.soon * MOST_OF_SHARED).output))
    if call.output >= quote.floor:
        run.reserve(task, reservation, call)
        run.hold(task, hold)
        return call
    if quote.call.shrunk_to(room.soon - hold).output >= quote.floor:
        return None
    return limit_in_the_way(run.state, task.state, quote, room.run - hold)


def _has_begun(run: RunState, task: TaskState) -> bool:
    """With a path lock it must not wait: the others may be waiting for that."""
    return task.locked or run.held.within(ceilings.NOISE) != run.held


def _is_past_unpriced_limit(run: RunState) -> bool:
    """A cost limit does not stop tokens that have no price, so those get the default limit on tokens."""
    unpriced = sum(each.total_tokens for each in run.usage.values() if each.cost_usd is None)
    return run.limits.max_tokens is None and unpriced >= DEFAULT_TOKENS


async def room(tx: Tx, claim: Claim) -> Room:
    sql = "SELECT r.state, t.state FROM runs r JOIN tasks t ON t.run = r.id WHERE t.run = $1 AND t.name = $2"
    ((run, task),) = await tx.all(sql, claim.run, claim.task)
    return room_of(read_run_state(run), read_task_state(task))


def room_of(run: RunState, task: TaskState) -> Room:
    """The task's own hold-back counts as room."""
    left = run.ceiling - Amount.spent(run.usage.values()) - (run.held - task.hold)
    share = (task.share or UNLIMITED) - Amount.spent(task.usage.values())
    own = sum([call.amount for call in task.reservations.values()], Amount())
    return Room(left, share, run.in_flight + run.in_flight_elsewhere, own)


def give_share(run: RunState, task: TaskState) -> None:
    """A subagent gets its part of what is left at its first call, and more as its siblings end.

    The root and a plan file's tasks draw on it all.
    """
    if task.share is not None and not task.share_among:
        return
    among = max(1, run.unfinished - 1)
    if task.share is not None and among >= task.share_among:
        return
    if task.max_tokens is not None or task.batch is None:
        task.share = limit(task.max_tokens, None)
    else:
        share = Amount.spent(task.usage.values()) + room_of(run, task).run * min(1, MOST_SHARE / among)
        had = task.share or share
        task.share, task.share_among = Amount(max(had.tokens, share.tokens), max(had.cost, share.cost)), among


def limit_in_the_way(run: RunState, task: TaskState, quote: Quote, room: Amount) -> Limit:
    if quote.call.shrunk_to(room).output >= quote.floor:
        return Limit("share") if task.max_tokens is None else Limit("own-tokens", task.max_tokens)
    if quote.call.input + quote.floor > room.tokens:
        return run.tokens_bound_by or Limit("tokens", run.ceiling.tokens)
    return run.cost_bound_by or Limit("cost", run.ceiling.cost)


def hold_for_delegation(
    run: LockedRun, root: TaskRow, tasks: Collection[TaskRow], last_call: Amount, reports: Amount
) -> None:
    left = room_of(run.state, root.state).now
    run.hold(root, _root_hold(left, last_call, reports))
    for task in tasks:
        run.hold(task, (left - root.state.hold).finite * (LEAST_SHARE / len(tasks)))


async def hold_for_root(tx: Tx, run_id: str, last_call: Amount, report: Amount) -> None:
    """For tasks that the root did not just delegate: a plan file's, or reopened ones."""
    async with locked(tx, run_id) as run:
        root, awaited = await run.task(ROOT), run.state.unfinished - 1
        if root.status == "waiting" and awaited and root.state.hold == Amount():
            run.hold(root, _root_hold(room_of(run.state, root.state).now, last_call, report * awaited))


def _root_hold(left: Amount, last_call: Amount, reports: Amount) -> Amount:
    """The root's last call, with room for the reports that it waits for."""
    hold = last_call.within(left)
    return hold + reports.within((left - hold) * MOST_FOR_REPORTS)


async def limit_session(tx: Tx, session: str, options: Options) -> Amount:
    """Lock the session, and give it the limits that `options` have for it. Returns those that it has now."""
    row = await tx.one(
        "UPDATE sessions SET max_tokens = COALESCE($2, max_tokens), max_cost = COALESCE($3, max_cost)"
        " WHERE id = $1 AND condemned = 0 RETURNING max_tokens, max_cost",
        *(session, options.session_max_tokens, options.session_max_cost),
    )
    if row is None:
        raise NotFoundError(f"Session {session} has expired, and relevo gc has begun to remove it. Start a new run.")
    return limit(row[0], row[1])


async def share_session(tx: Tx, session: str, run_id: str, most: Amount, budget: str | None) -> None:
    """Put the run under its session's ceiling. A new ceiling covers the session's other runs too."""
    if most == UNLIMITED:
        return
    key = ceilings.of_session(session)
    is_new = await tx.one("SELECT 1 FROM ceilings WHERE key = $1", key) is None
    # Every run, then every budget, then the session's ceiling: the order in which each of their turns takes them.
    sql = f"SELECT id, state FROM runs WHERE {'session' if is_new else 'id'} = $1 ORDER BY id FOR UPDATE"
    rows = await tx.all(sql, session if is_new else run_id)
    if budgets := set(filter(None, [budget, *(read_run_state(state).budget for _, state in rows)])):
        await ceilings.lock(tx, *map(ceilings.of_budget, budgets))
    for each, _ in rows:
        async with locked(tx, each) as run:
            ceiling, _ = await ceilings.lock_or_make(tx, key, Limit("session"))
            ceiling.limit = most
            if key not in run.state.shared:
                run.share(key, ceiling)
            await ceilings.save(tx, {key: ceiling})


async def share_budget(run: LockedRun, name: str, terms: NamedBudget) -> None:
    """Put the run under a named budget, which takes these terms from now on."""
    tx, key = run.tx, ceilings.of_budget(name)
    ceiling, is_new = await ceilings.lock_or_make(tx, key, Limit("budget", of=name))
    if is_new or ceiling.period != terms.period:
        ceiling.period, ceiling.since = terms.period, first_day(terms.period, tx.now)
        found = await totals.spend(tx, "budget", ceiling.since, budget=name)
        spent = sum((Amount(each.total_tokens, each.cost_usd or 0) for each in found), Amount())
        ceiling.drawn = replace(ceiling.drawn, spent=spent)
    ceiling.limit, run.state.budget = limit(terms.max_tokens, terms.max_cost), name
    if key not in run.state.shared:
        run.share(key, ceiling)
    await ceilings.save(tx, {key: ceiling})
