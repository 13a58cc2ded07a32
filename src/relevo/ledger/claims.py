"""Claiming a task, and each way that a claim ends."""

import logging
import random
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from relevo.domain.errors import UnreadableRow
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.reasons import Reason
from relevo.domain.results import WorkerInfo
from relevo.domain.routes import Route
from relevo.domain.runs import Claim, Note, Outcome
from relevo.ledger import graph, outages, routes, workers
from relevo.ledger.rows import TaskRow, or_else, read_outcome, read_spec, to_json
from relevo.ledger.run_lock import TASK_COLUMNS, LockedRun, fenced, locked
from relevo.ledger.store import REVOKED, Row, Tx

FEW_RUNS = 10
MAX_LOST_LEASES = 3
MAX_BACKOFF_SECONDS = 60
MOST_FREE_CONFLICTS = 20  # or a file that a program keeps rewriting would use up the budget


async def due(tx: Tx, runs: Collection[str], served: Collection[Route], most: int) -> list[tuple[float, str]]:
    """The given runs and those of `served` that have a task to claim, soonest first, with the seconds until then."""
    rows: list[Row] = []
    if len(runs) > FEW_RUNS:
        rows += [row for row in await tx.all("SELECT due, id FROM runs WHERE due IS NOT NULL") if row[1] in runs]
    else:
        for run in runs:
            rows += await tx.all("SELECT due, id FROM runs WHERE id = $1 AND due IS NOT NULL", run)
    for route in served:
        sql = "SELECT due, id FROM runs WHERE queue = $1 AND place = $2 AND due IS NOT NULL ORDER BY due LIMIT $3"
        rows += await tx.all(sql, route.queue, routes.stored(route.place), most)
    return sorted({(when - tx.now, run) for when, run in rows})


async def claim(tx: Tx, run_id: str, worker: WorkerInfo, most: int) -> list[Claim]:
    async with to_claim_from(tx, run_id) as run:
        return await claim_from(run, worker, most) if run else []


@asynccontextmanager
async def to_claim_from(tx: Tx, run_id: str) -> AsyncIterator[LockedRun | None]:
    """The locked run. One whose own row cannot be read offers no more work, so that it holds up no other."""
    async with AsyncExitStack() as stack:
        try:
            run = await stack.enter_async_context(locked(tx, run_id))
        except UnreadableRow as error:
            logging.getLogger("relevo").warning("Run %s is set aside. %s", run_id, error)
            await tx.execute("UPDATE runs SET due = NULL, offer = NULL WHERE id = $1", run_id)
            run = None
        yield run


async def claim_from(run: LockedRun, worker: WorkerInfo, most: int) -> list[Claim]:
    """Claim up to `most` of the run's ready tasks, by priority, as far as its concurrency allows."""
    tx, room = run.tx, run.state.limits.concurrency - run.state.slots
    if run.row.due is None or run.row.due > tx.now or (room <= 0 and not run.state.merger_ready):
        return []
    if run.state.halted:
        await graph.stop(run, "failed", "the run was stopped", run.state.halted)
        (await run.task(ROOT)).state.reason = Reason("run-ended", run.state.halted)  # which stands for its answer
        return []
    run.tick(tx.now)
    select = f"SELECT {TASK_COLUMNS}, spec FROM tasks WHERE run = $1"
    if run.state.delayed:
        rows = await run.select(f"{select} AND retry_at <= $2 ORDER BY priority DESC, position", tx.now)
        await outages.wake(run, map(run.task_of, rows))
    sql = f"{select} AND status = 'ready' ORDER BY priority DESC, position LIMIT $2"
    rows = await run.select(sql, max(0, min(most, room)))
    if run.state.merger_ready:
        others = [row for row in rows if row[0] != run.state.merger]
        rows = [*await run.select(f"{select} AND name = $2", run.state.merger), *others][:most]
    run.row.due = None  # to the back of its queue, so that a large run does not starve the others
    run.reschedule()
    await workers.beat(tx, worker)
    claimed = []
    for row in rows:
        task = run.task_of(row)
        try:
            claimed.append((task, _spec_of(task, row[-1])))
        except UnreadableRow as error:
            await graph.end(run, task, "failed", Reason("unreadable", str(error)))
    # One that failed above may have aborted the run.
    return [await _claim(run, task, spec, worker.id) for task, spec in claimed if task.status == "ready"]


async def finish(tx: Tx, claim: Claim, outcome: Outcome, backoff: float) -> None:
    """End the attempt. One that failed with feedback is tried again after a backoff, while it has attempts left."""
    async with fenced(tx, claim) as (run, task):
        await _keep(run, task, outcome)
        state = task.state
        if outcome.overtaken and outcome.feedback and state.overtaken < MOST_FREE_CONFLICTS:
            await _send_to_resolve(run, task, outcome.feedback)
            return
        await run.leave_queue(task)
        if outcome.status == "succeeded" and task.name == ROOT and run.state.unfinished > 1:
            await run.wait(task, "tasks")  # one was retried meanwhile
        elif outcome.status == "succeeded" and state.notes and state.told and claim.spec.command is None:
            await run.move(task, "ready")  # a person said something during its last call
        elif outcome.feedback and state.failures + 1 < claim.spec.max_attempts:
            seconds = min(backoff * 2**state.failures * random.uniform(1, 1.25), MAX_BACKOFF_SECONDS)
            state.failures, state.fresh = state.failures + 1, True
            state.notes += (Note("retry", outcome.feedback),)
            await run.move(task, "retry", reason=str(outcome.reason or "") or None, seconds=round(seconds, 2))
            run.delay(task, 0 if task.name == ROOT else seconds)
        else:
            await graph.end(run, task, outcome.status, outcome.reason)


async def suspend(tx: Tx, claim: Claim) -> None:
    """Wait for subagents, a person, a merge or a provider, holding nothing."""
    async with fenced(tx, claim) as (run, task):
        if task.state.wait:
            await outages.suspend(run, task, task.state.wait)
        else:
            await run.wait(task, await graph.awaits(run, task))


async def leave_slot(tx: Tx, claim: Claim) -> None:
    """Keep the claim, but let another task run: checks take no agent's slot."""
    async with fenced(tx, claim) as (run, task):
        run.leave_slot(task)


async def hand_back(tx: Tx, run_id: str, name: str, number: int, *, lost: bool = False) -> None:
    """Give up a claim at no cost in attempts. One that was `lost` to an error counts as a lost lease."""
    async with locked(tx, run_id) as run:
        task = await run.task(name)
        if task.status == "running" and task.claim == number:
            run.tick(tx.now)
            await (_lose(run, task) if lost else run.move(task, "handed-back"))


async def expire(tx: Tx, run_id: str, worker: str, known_dead: bool) -> None:
    """Take the run's tasks from a worker whose lease ran out, or whose process is known to have ended."""
    async with locked(tx, run_id) as run:
        row = await tx.one("SELECT seen, expires FROM workers WHERE id = $1", worker)
        seen, expires = row or (0, 0)
        if workers.holds(tx, seen, expires) and not known_dead:
            return
        run.tick(seen)
        await run.abandon_renewals(worker)
        for (name,) in await tx.all(
            "SELECT name FROM tasks WHERE worker = $1 AND run = $2 ORDER BY position", worker, run_id
        ):
            task = await run.task(name)
            if task.status == "running":  # an earlier one's end may have cancelled it
                await _lose(run, task)


async def _send_to_resolve(run: LockedRun, task: TaskRow, feedback: str) -> None:
    """At once and at no attempt. Its row stays in the merge queue, and keeps its place for those files."""
    sql = "UPDATE merges SET body = NULL, verdict = NULL WHERE run = $1 AND task = $2"
    await run.tx.execute(sql, run.id, task.name)
    task.state.merge, task.state.overtaken = "resolving", task.state.overtaken + 1
    task.state.notes += (Note("conflict", feedback),)
    await run.move(task, "ready")


async def _lose(run: LockedRun, task: TaskRow) -> None:
    task.state.lost, task.state.fresh = task.state.lost + 1, True
    await run.move(task, "lease-expired")
    run.tx.topics.add(REVOKED)
    if task.state.lost >= MAX_LOST_LEASES:
        reason = Reason("lost", f"its worker was lost {MAX_LOST_LEASES} times with no progress")
        await graph.end(run, task, "failed", reason)


def _spec_of(task: TaskRow, body: str) -> TaskSpec:
    if task.unreadable:
        raise UnreadableRow(task.unreadable)
    return read_spec(body)


async def _claim(run: LockedRun, task: TaskRow, spec: TaskSpec, worker: str) -> Claim:
    state = task.state
    task.claim, task.worker = task.claim + 1, worker
    state.attempts += state.fresh
    state.told &= state.merge in ("queued", "judged")  # such a claim reads no note
    state.fresh, state.in_slot, state.claimed = False, task.name != run.state.merger, run.state.seconds
    run.state.slots += state.in_slot
    await run.move(task, "claimed", attempt=state.attempts)
    return Claim(
        run=run.id,
        task=task.name,
        number=task.claim,
        worker=worker,
        spec=spec,
        attempt=state.attempts,
        notes=state.notes,
        revision=run.state.revision,
        follows=run.state.follows,
        run_seconds=run.state.limits.timeout - run.state.seconds,
        task_seconds=None if spec.timeout is None else spec.timeout - state.seconds,
    )


async def _keep(run: LockedRun, task: TaskRow, outcome: Outcome) -> None:
    """Store the outcome. An earlier report stands until there is a new one."""
    if not outcome.report:
        ((earlier,),) = await run.tx.all("SELECT outcome FROM tasks WHERE run = $1 AND name = $2", run.id, task.name)
        if earlier and outcome.status != "succeeded":
            kept = or_else(read_outcome, earlier, outcome)
            outcome = msgspec.structs.replace(outcome, report=kept.report, summary=kept.summary)
    sql = "UPDATE tasks SET outcome = $3 WHERE run = $1 AND name = $2"
    await run.tx.execute(sql, run.id, task.name, to_json(outcome))
