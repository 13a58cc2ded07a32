"""One durable step of a task: its new messages, the settlement of a call, a lock, and the next reservation."""

from collections.abc import Sequence

from msgspec import Struct

from relevo.domain import stops
from relevo.domain.budget import UNLIMITED, Amount, Call, Quote, Room, limit
from relevo.domain.messages import Earlier, Entry, Started
from relevo.domain.runs import Claim, Note
from relevo.domain.usage import Usage
from relevo.ledger import path_locks
from relevo.ledger.rows import RunState, TaskRow, TaskState, packed, read_run_state, read_task_state
from relevo.ledger.run_lock import LockedRun, fenced
from relevo.ledger.store import Tx


class Step(Struct):
    """All that a task has to record since its last commit."""

    entries: list[Entry | Earlier] = []
    events: list[tuple[str, dict[str, object]]] = []
    charges: list[tuple[str, Usage]] = []
    settled: bool = False  # the open reservation is over, whether or not it was charged
    notes_read: int = 0
    unlock: list[str] = []


class Answer(Struct, frozen=True):
    """The ledger's answer to a quote: the call as reserved, or why there is none."""

    call: Call | None = None
    notes: tuple[Note, ...] = ()  # to be read first
    paused: bool = False
    exhausted: str | None = None  # the limit in the way; with none, only calls in flight are


async def record(tx: Tx, claim: Claim, step: Step) -> None:
    async with fenced(tx, claim) as (run, task):
        await _apply(run, task, step)


async def begin(tx: Tx, claim: Claim, step: Step, lock: path_locks.Lock | None, started: Started | None) -> bool:
    """Record the step; then, if the lock is free, take it and record the intent to write."""
    async with fenced(tx, claim) as (run, task):
        await _apply(run, task, step)
        if lock is not None:
            if not await path_locks.take(tx, claim, lock):
                task.state.lost = 0  # one that only waits has not killed its worker
                return False
            task.state.locked = True
        if started:
            await _append(run, task, [started])
        return True


async def reserve(tx: Tx, claim: Claim, step: Step, quote: Quote, heed_notes: bool) -> Answer:
    """Record the step, then reserve the next call with as much output as the budget pays for."""
    async with fenced(tx, claim) as (run, task):
        await _apply(run, task, step)
        run.reserve(task, None)
        if run.row.status == "paused":
            return Answer(paused=True)
        if heed_notes and task.state.notes:
            return Answer(notes=task.state.notes)
        if task.state.share is None:
            task.state.share = share_of(run.state, task.state)
        room, hold = room_of(run.state, task.state), task.state.hold if quote.hold is None else quote.hold
        call = quote.call.shrunk_to(room.now - hold)
        if call.output >= quote.floor:
            run.reserve(task, call)
            run.hold(task, hold)
            return Answer(call)
        if quote.call.shrunk_to(room.soon - hold).output >= quote.floor:
            return Answer()
        return Answer(exhausted=limit_in_the_way(run.state, task.state, quote, room.run - hold))


def room_of(run: RunState, task: TaskState) -> Room:
    """The task's own hold-back counts as room."""
    left = run.ceiling - Amount.spent(run.usage.values()) - (run.held - task.hold)
    return Room(left, (task.share or UNLIMITED) - Amount.spent(task.usage.values()), run.in_flight)


async def room(tx: Tx, claim: Claim) -> Room:
    sql = "SELECT r.state, t.state FROM runs r JOIN tasks t ON t.run = r.id WHERE t.run = $1 AND t.name = $2"
    ((run, task),) = await tx.all(sql, claim.run, claim.task)
    return room_of(read_run_state(run), read_task_state(task))


async def _apply(run: LockedRun, task: TaskRow, step: Step) -> None:
    state = task.state
    state.notes = state.notes[step.notes_read :]
    if step.settled:
        run.reserve(task, None)
        run.tx.topics.add(run.id)
    for model, usage in step.charges:
        run.charge(task, model, usage)
        state.lost = 0
    for type, detail in step.events:
        run.event(type, task, **detail)
    for path in step.unlock:
        await path_locks.give_up(run.tx, run.id, task.name, path)
    if step.entries:
        await _append(run, task, step.entries)


async def _append(run: LockedRun, task: TaskRow, entries: Sequence[Entry | Earlier]) -> None:
    sql = "INSERT INTO messages (run, task, position, body) VALUES ($1, $2, $3, $4)"
    await run.tx.execute(sql, run.id, task.name, task.state.messages, packed(entries))
    task.state.messages += 1


def share_of(run: RunState, task: TaskState) -> Amount:
    """A subagent may spend twice an even share of what is left. The root and a plan file's tasks draw on it all."""
    if task.max_tokens is not None or task.batch is None:
        return limit(task.max_tokens, None)
    return Amount.spent(task.usage.values()) + room_of(run, task).run * (2 / max(2, run.unfinished - 1))


def limit_in_the_way(run: RunState, task: TaskState, quote: Quote, room: Amount) -> str:
    if quote.call.shrunk_to(room).output >= quote.floor:
        return stops.SHARE if task.max_tokens is None else stops.own_tokens(task.max_tokens)
    own = limit(run.limits.max_tokens, run.limits.max_cost)
    if quote.call.input + quote.floor > room.tokens:
        return stops.tokens(own.tokens) if run.ceiling.tokens == own.tokens else stops.SESSION
    return stops.cost(own.cost) if run.ceiling.cost == own.cost else stops.SESSION
