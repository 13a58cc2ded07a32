"""One durable step of a task: its new messages, the settlement of a call, a lock, and the next reservation."""

from collections.abc import Sequence

from msgspec import Struct

from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.messages import Earlier, Entry, Reply, Started
from relevo.domain.reasons import Limit
from relevo.domain.runs import Claim, Note
from relevo.domain.usage import Usage
from relevo.ledger import budget, path_locks
from relevo.ledger.rows import TaskRow, packed
from relevo.ledger.run_lock import LockedRun, fenced
from relevo.ledger.store import Tx


class Step(Struct):
    """All that a task has to record since its last commit."""

    entries: list[Entry | Earlier] = []
    events: list[tuple[str, dict[str, object]]] = []
    charges: list[tuple[str, Usage]] = []
    settled: list[str] = []  # the reservations that are over, whether or not they were charged
    notes_read: int = 0
    unlock: list[str] = []


class Answer(Struct, frozen=True):
    """The ledger's answer to a quote: the call as reserved, or why there is none."""

    call: Call | None = None
    notes: tuple[Note, ...] = ()  # to be read first
    paused: bool = False
    left: Amount | None = None  # what the task may spend, this call included
    shared: bool = False  # what is in its way may be another run's
    exhausted: Limit | None = None  # the limit in the way; with none, only calls in flight are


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


async def reserve(tx: Tx, claim: Claim, step: Step, reservation: str, quote: Quote, heed_notes: bool) -> Answer:
    """Record the step, then reserve the next call under the id `reservation`."""
    async with fenced(tx, claim) as (run, task):
        await _apply(run, task, step)
        if run.row.status == "paused" or run.state.halted:
            return Answer(paused=True)
        if heed_notes and task.state.notes:
            return Answer(notes=task.state.notes)
        found = budget.reserve(run, task, reservation, quote)
        if isinstance(found, Limit):
            return Answer(exhausted=found)
        left = budget.room_of(run.state, task.state).soon if found else None
        return Answer(found, left=left, shared=bool(run.state.shared))


async def _apply(run: LockedRun, task: TaskRow, step: Step) -> None:
    state = task.state
    state.notes = state.notes[step.notes_read :]
    for reservation in step.settled:
        run.release(task, reservation)
        run.tx.topics.add(run.id)
    for model, usage in step.charges:
        run.charge(task, model, usage)
        state.lost = 0
    for type, detail in step.events:
        run.event(type, task, **detail)
    for path in step.unlock:
        await path_locks.give_up(run.tx, run.id, task.name, path)
    if step.entries:
        run.state.replied = run.state.replied or any(isinstance(entry, Reply) for entry in step.entries)
        await _append(run, task, step.entries)


async def _append(run: LockedRun, task: TaskRow, entries: Sequence[Entry | Earlier]) -> None:
    sql = "INSERT INTO messages (run, task, position, body) VALUES ($1, $2, $3, $4)"
    await run.tx.execute(sql, run.id, task.name, task.state.messages, packed(entries))
    task.state.messages += 1
