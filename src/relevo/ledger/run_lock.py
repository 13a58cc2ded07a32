"""A run under its lock: the one place where statuses change, each with its event, and the sums are kept."""

import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from copy import copy

from relevo.domain.budget import Amount, Call
from relevo.domain.errors import LeaseLost, NotFoundError, UnreadableRow, no_such_run
from relevo.domain.lifecycle import (
    RUN_ACTIVE,
    RUN_ENDED,
    TASK_ENDED,
    Awaited,
    RunStatus,
    Transition,
    check_run_transition,
    status_after,
)
from relevo.domain.results import Event
from relevo.domain.runs import Claim
from relevo.domain.usage import Usage
from relevo.ledger import ceilings, merge_order, outbox, totals
from relevo.ledger.ceilings import Ceiling, Drawn
from relevo.ledger.rows import (
    RECHECK_SECONDS,
    RunRow,
    TaskRow,
    TaskState,
    event_body,
    read_run_state,
    read_task_state,
    to_json,
)
from relevo.ledger.sleep import clock_gap, slept_between
from relevo.ledger.store import FREED, WORK, Row, Tx, status_of

TASK_COLUMNS = "name, status, claim, worker, retry_at, state"


class LockedRun:
    def __init__(self, tx: Tx, row: RunRow) -> None:
        self.tx, self.row, self.id, self.state = tx, row, row.id, row.state
        self._before = copy(row)
        self._drawn = Drawn.by(row.state) if row.state.shared else None
        self._tasks: dict[str, TaskRow] = {}
        self._unsaved: dict[str, TaskRow] = {}  # moved since the last `select`
        self._events: list[Event] = []
        self._moved = self._queue_moved = False

    async def task(self, name: str) -> TaskRow:
        """The task's row. Changes to it are saved with the run."""
        if name not in self._tasks:
            row = await self.tx.one(f"SELECT {TASK_COLUMNS} FROM tasks WHERE run = $1 AND name = $2", self.id, name)
            if row is None:
                raise NotFoundError(f"Run {self.id} has no task {name!r}. See its tasks with: relevo show {self.id}")
            return self.task_of(row)
        return self._tasks[name]

    def task_of(self, row: Row) -> TaskRow:
        """As `task`, from a row that starts with TASK_COLUMNS."""
        if row[0] not in self._tasks:
            try:
                state, unreadable = read_task_state(row[5]), None
            except UnreadableRow as error:
                running = row[1] == "running"  # so that it gives up its slot and its locks when it stops
                state, unreadable = TaskState(in_slot=running, locked=running), str(error)
            self._tasks[row[0]] = TaskRow(row[0], row[1], row[2], row[3], row[4], state, unreadable)
        return self._tasks[row[0]]

    async def select(self, sql: str, *values: object) -> Sequence[Row]:
        """A query on the tasks' statuses as they now stand. `$1` is the run."""
        await self.save_moved()
        return await self.tx.all(sql, self.id, *values)

    async def save_moved(self) -> None:
        await self._save_tasks(self._unsaved.values())

    def event(self, type: str, task: TaskRow | None = None, **detail: object) -> None:
        self.state.seq += 1
        if setback := totals.SETBACKS.get(type):
            totals.note(self.state, self.tx.now, "", setback)
        name, worker = (task.name, task.worker) if task else (None, None)
        told = {key: value for key, value in detail.items() if value is not None}
        # The clock is read before the run's lock is had, so a later commit can carry an earlier time.
        time = self.state.last_event_time = max(self.state.last_event_time, round(self.tx.now, 4))
        self._events.append(Event(self.state.seq, time, name, type, worker, told))

    def set_status(self, status: RunStatus, **detail: object) -> None:
        if status != self.row.status:
            check_run_transition(self.row.status, status)
            self.row.status, self._moved = status, True
            self.event(f"run-{status}", None, **detail)
            self.tx.topics.add(status_of(self.id))

    async def move(self, task: TaskRow, transition: Transition, /, **detail: object) -> None:
        """Change a task's status. One that stops running gives up all it holds; open calls are charged in full."""
        status = status_after(transition, task.status)
        if task.status == "running":
            await self._let_go(task)
        if status in TASK_ENDED:
            self.hold(task, Amount())
        self.event(transition, task, **detail)
        counts = self.state.counts
        counts[task.status] -= 1
        counts[status] = counts.get(status, 0) + 1
        self.state.delayed -= task.retry_at is not None
        if task.state.wait and task.status == "waiting":
            self.state.outage_waits -= 1
            self.state.wait = self.state.wait if self.state.outage_waits else None
        task.status, task.retry_at, self._moved = status, None, True
        task.state.waits_for = task.state.wait = None
        if status != "running":
            task.worker = task.state.job = None
        self._unsaved[task.name] = task
        if task.name == self.state.merger:
            self.state.merger_ready = status == "ready"
        if status in TASK_ENDED or (status == "waiting" and task.state.merge == "resolving"):
            await self.leave_queue(task)

    async def leave_queue(self, task: TaskRow) -> None:
        """Take the task out of the merge queue, if it is in it."""
        if task.state.merge or task.unreadable:
            await self.tx.execute("DELETE FROM merges WHERE run = $1 AND task = $2", self.id, task.name)
            task.state.merge, self._queue_moved = None, True
        if task.name == self.state.merger:
            self.state.merger, self.state.merger_ready = None, False

    async def appoint_merger(self) -> None:
        """Whenever a patch could be merged, one of the tasks in the queue is awake to do so."""
        if self.state.merger is None:
            for name in await merge_order.next_tasks(self.tx, self.id, 1):
                task, self.state.merger = await self.task(name), name
                if task.status == "waiting":
                    await self.move(task, "ready")
                self.state.merger_ready, self._moved = task.status == "ready", True

    async def wait(self, task: TaskRow, awaited: Awaited | None) -> None:
        """Have the task wait or, if there is nothing to wait for, make it ready."""
        await self.move(task, "waiting" if awaited else "ready", on=awaited)
        task.state.waits_for = awaited

    def delay(self, task: TaskRow, seconds: float) -> None:
        """Give a task that has just begun to wait the time at which it is ready again."""
        task.retry_at, task.state.waits_for = self.tx.now + seconds, "a time"
        self.state.delayed += 1

    def reschedule(self) -> None:
        self._moved = True

    def tick(self, until: float) -> None:
        """Bring the run's clock up to date. It moves only while a task is running or waits for a provider."""
        self.skip_sleep()
        if self.state.counts.get("running"):
            self.state.seconds += max(0, until - self.state.ticked)
        elif self.state.outage_waits:  # after a longer gap, no process was waiting with it
            self.state.seconds += min(max(0, until - self.state.ticked), RECHECK_SECONDS + 1)
        self.state.ticked = max(self.state.ticked, until)

    def skip_sleep(self) -> None:
        """Leave out the time for which this machine has slept since it last looked at the run."""
        state, gap = self.state, clock_gap()
        if slept := slept_between(state.clock_gap, gap):
            now = max(self.tx.now, time.time())  # it may have slept since the transaction began
            state.ticked, state.progressed = min(state.ticked + slept, now), min(state.progressed + slept, now)
        state.clock_gap = gap

    def leave_slot(self, task: TaskRow) -> None:
        self.state.slots -= task.state.in_slot
        task.state.in_slot = False
        self.reschedule()

    def hold(self, task: TaskRow, amount: Amount) -> None:
        self.state.held += amount - task.state.hold
        task.state.hold = amount

    def reserve(self, task: TaskRow, reservation: str, call: Call) -> None:
        self.release(task, reservation)
        task.state.reservations[reservation] = call
        self.state.in_flight += call.amount

    def release(self, task: TaskRow, reservation: str) -> None:
        self._give_back(task.state.reservations.pop(reservation, None))

    async def end_renewal(self, name: str, usage: Usage | None) -> None:
        call = self.state.renewals.pop(name).call
        self._give_back(call)
        self.tx.topics.add(self.id)
        if usage:
            self.charge(await self.task(name), call.model, usage)

    async def abandon_renewals(self, worker: str | None = None) -> None:
        """Charge in full those that nobody will settle: of this worker, long overdue, or of a run that has ended."""
        for name, renewal in list(self.state.renewals.items()):
            if renewal.worker == worker or renewal.abandoned < self.tx.now or self.row.status in RUN_ENDED:
                await self.end_renewal(name, renewal.call.unconfirmed())

    def _give_back(self, call: Call | None) -> None:
        if call:
            self.state.in_flight -= call.amount
        if not self.state.in_flight.tokens:
            self.state.in_flight = Amount()  # rounding must not pass for a call to wait for

    def charge(self, task: TaskRow, model: str, usage: Usage) -> None:
        totals.note(self.state, self.tx.now, model, totals.tally_of(usage))
        for books in (self.state.usage, task.state.usage):
            books[model] = books[model] + usage if model in books else usage
        self.event(
            "model-call",
            task,
            model=model,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost_usd=usage.cost_usd,
            unconfirmed_tokens=usage.unconfirmed_tokens or None,
        )

    def share(self, key: str, ceiling: Ceiling) -> None:
        """Draw on this ceiling too, which counts all that the run has drawn so far. The caller saves it."""
        self._drawn = Drawn.by(self.state)
        ceiling.drawn = ceiling.drawn.moved(Drawn(), self._drawn)
        self.state.shared += (key,)

    async def _let_go(self, task: TaskRow) -> None:
        for reservation, call in list(task.state.reservations.items()):
            self.charge(task, call.model, call.unconfirmed())
            self.release(task, reservation)
        if task.state.locked:
            await self.tx.execute("DELETE FROM locks WHERE run = $1 AND task = $2", self.id, task.name)
            task.state.locked = False
            self.tx.topics.add(FREED)
        task.state.seconds += max(0, self.state.seconds - task.state.claimed)
        self.leave_slot(task)

    async def _save_tasks(self, tasks: Iterable[TaskRow]) -> None:
        await self.tx.many(
            "UPDATE tasks SET status = $3, claim = $4, worker = $5, retry_at = $6, state = COALESCE($7, state)"
            " WHERE run = $1 AND name = $2",
            [(self.id, t.name, t.status, t.claim, t.worker, t.retry_at, _stored_state(t)) for t in tasks],
        )
        self._unsaved.clear()

    async def _schedule(self) -> None:
        """Work out whether the run is waiting for a person, and from when it has a task to claim."""
        row, counts = self.row, self.state.counts
        due = None
        if row.status in RUN_ACTIVE or row.status == "waiting":
            if self.state.halted:  # the next to look for work ends it
                due = None if counts.get("running") else self.tx.now
            elif counts.get("ready"):
                due = min(row.due or self.tx.now, self.tx.now)
            elif self.state.delayed:
                sql = "SELECT MIN(retry_at) FROM tasks WHERE run = $1 AND retry_at IS NOT NULL"
                ((due,),) = await self.tx.all(sql, self.id)
            if counts.get("running"):
                self.set_status("running")
            elif due is None:
                self.set_status("waiting")
            elif row.status == "waiting":
                self.set_status("queued")
        row.due = due if self.state.slots < self.state.limits.concurrency or self.state.merger_ready else None
        if row.due is not None:
            self.tx.topics.add(WORK)

    async def _offer(self) -> None:
        """A run that workers can claim from has one job, which comes no later than the run is due."""
        row, before = self.row, self._before
        is_rerouted = (row.queue, row.place) != (before.queue, before.place)
        if row.queue is None or row.due is None:
            row.job = None
        elif row.job is None or is_rerouted or row.due < (before.due or 0):
            row.job = await self.tx.offer(row.queue, row.place, self.id, max(0, row.due - self.tx.now))

    async def save(self) -> None:
        tx, row, before = self.tx, self.row, self._before
        if self.state.renewals:
            await self.abandon_renewals()
        if self._queue_moved:
            await self.appoint_merger()
        if self._moved:
            await self._save_tasks(self._tasks.values())
            await self._schedule()
        else:  # a usual turn, which touches no index
            states = [(self.id, name, to_json(task.state)) for name, task in self._tasks.items() if not task.unreadable]
            await tx.many("UPDATE tasks SET state = $3 WHERE run = $1 AND name = $2", states)
        if row.queue or row.job:
            await self._offer()
        if self.state.audience:
            await outbox.post_for(tx, row, self._events)
        if self._drawn:
            await ceilings.move(tx, self.state, self._drawn)
        if self.state.untotalled and not self.state.counts.get("running"):
            await totals.hand_in(tx, self.id, self.state)
        if row == before:  # they share their state, so only the indexed columns are compared
            await tx.execute("UPDATE runs SET state = $2 WHERE id = $1", self.id, to_json(self.state))
        else:
            sql = "UPDATE runs SET state = $2, status = $3, queue = $4, due = $5, offer = $6, ended = $7 WHERE id = $1"
            ended = tx.now if row.status in RUN_ENDED else None
            await tx.execute(sql, self.id, to_json(self.state), row.status, row.queue, row.due, row.job, ended)
        if self._events:
            events = [(self.id, event.seq, event_body(event)) for event in self._events]
            await tx.many("INSERT INTO events (run, seq, body) VALUES ($1, $2, $3)", events)
            tx.topics.add(self.id)


def _stored_state(task: TaskRow) -> str | None:
    """A state that cannot be read stays as it is, so that claiming the task finds that out."""
    return None if task.unreadable else to_json(task.state)


async def _lock(tx: Tx, run_id: str) -> LockedRun:
    sql = "SELECT session, status, queue, due, offer, state, place FROM runs WHERE id = $1 FOR UPDATE"
    row = await tx.one(sql, run_id)
    if row is None:
        raise no_such_run(run_id)
    run = LockedRun(tx, RunRow(run_id, row[0], row[1], row[2], row[3], row[4], read_run_state(row[5]), row[6]))
    if run.state.shared and run.row.status not in RUN_ENDED:
        await ceilings.apply_to(tx, run.state)
    return run


@asynccontextmanager
async def locked(tx: Tx, run_id: str) -> AsyncIterator[LockedRun]:
    yield (run := await _lock(tx, run_id))
    await run.save()


@asynccontextmanager
async def fenced(tx: Tx, claim: Claim) -> AsyncIterator[tuple[LockedRun, TaskRow]]:
    """Lock the run for a write by the holder of `claim`, or raise LeaseLost."""
    try:
        run = await _lock(tx, claim.run)
        task = await run.task(claim.task)
        if task.status != "running" or task.claim != claim.number:
            raise LeaseLost
        run.tick(tx.now)
        yield run, task
        await run.save()
    except NotFoundError:
        raise LeaseLost from None
