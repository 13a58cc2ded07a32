"""How tasks start and end one another: dependencies, blocking, waking the root, and ending the run."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from relevo.domain.lifecycle import RUN_ENDED, TASK_ENDED, TASK_MISSING, Awaited, Ending, RunStatus
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.reasons import Reason
from relevo.domain.runs import Note
from relevo.domain.verdict import run_status
from relevo.ledger.rows import TaskRow, TaskState, to_json
from relevo.ledger.run_lock import TASK_COLUMNS, LockedRun
from relevo.ledger.store import REVOKED

SAVED_AT_ONCE = 1000  # a transaction that is silent for long holds up the event loop, and PostgreSQL ends it


async def add(run: LockedRun, specs: Sequence[TaskSpec], batch: str | None) -> None:
    """Insert tasks as pending; `release` starts them."""
    first = sum(run.state.counts.values())
    rows = [
        (run.id, spec.name, position, spec.priority, to_json(_new_state(spec, batch)), to_json(spec))
        for position, spec in enumerate(specs, first)
    ]
    await run.tx.many(
        "INSERT INTO tasks (run, name, position, priority, status, claim, state, spec)"
        " VALUES ($1, $2, $3, $4, 'pending', 0, $5, $6)",
        rows,
    )
    for _, name, _, _, state, _ in rows:  # so that none is read back
        run.task_of((name, "pending", 0, None, None, state))
    run.state.counts["pending"] = run.state.counts.get("pending", 0) + len(specs)
    await _link(run, specs)


async def reassign(run: LockedRun, spec: TaskSpec) -> None:
    """Give an ended task new fields. It keeps its transcript, so that what it has done is not paid for again."""
    sql = "UPDATE tasks SET spec = $3, priority = $4 WHERE run = $1 AND name = $2"
    await run.tx.execute(sql, run.id, spec.name, to_json(spec), spec.priority)
    await run.tx.execute("DELETE FROM dependencies WHERE run = $1 AND task = $2", run.id, spec.name)
    await _link(run, [spec])
    state = (await run.task(spec.name)).state
    state.critical, state.max_tokens = spec.critical, spec.max_tokens
    state.notes += (Note("reassigned"),)


async def reopen(run: LockedRun, tasks: Iterable[TaskRow]) -> list[TaskRow]:
    """Make ended tasks pending again, with all that they blocked; `release` starts them."""
    reopened, queue = [], deque(tasks)
    while queue:
        task = queue.popleft()
        if task.status not in TASK_MISSING:
            continue
        state = task.state
        if not (run.state.halted and task.status == "cancelled"):  # which was no fault of its attempt
            state.fresh = task.status != "partial"
        state.failures, state.lost, state.seconds, state.share, state.reason = 0, 0, 0, None, None
        state.overtaken = 0
        await run.move(task, "reopened")
        reopened.append(task)
        queue += [other for other in await _dependents(run, task) if other.status == "blocked"]
    return reopened


async def release(run: LockedRun, names: Collection[str]) -> None:
    """Make each pending task ready, or blocked, or leave it to wait for its dependencies."""
    unmet = await _unmet(run) if names else {}
    for number, name in enumerate(names, 1):
        if number % SAVED_AT_ONCE == 0:
            await run.save_moved()
        task = await run.task(name)
        if task.status != "pending":
            continue
        needs = [await run.task(need) for need in unmet.get(name, ())]
        task.state.unmet = len(needs)
        if missing := [need for need in needs if need.status in TASK_MISSING]:
            worst = min(missing, key=_is_excused)
            task.state.excused = _is_excused(worst)
            await end(run, task, "blocked", _blocked_by(worst))
        elif needs:
            run.event("pending", task)
        else:
            await run.move(task, "ready")


async def end(run: LockedRun, first: TaskRow, status: Ending, reason: Reason | None) -> None:
    """End a task, and do all that follows from it."""
    if first.status in TASK_ENDED:
        return
    await _close(run, first, status, reason)
    if status == "succeeded":
        await _unblock(run, first)
    if status != "succeeded" and (fatal := await _block(run, first)):
        await stop(run, "aborted", "the run was aborted", fatal)
    elif first.name == ROOT:
        verdict = run_status(first.status, run.state.count(TASK_MISSING))
        await stop(run, verdict, "the root agent had ended", str(first.state.reason) if verdict == "failed" else None)
    elif run.state.unfinished == 1:
        await wake(run, await run.task(ROOT))


async def wake(run: LockedRun, task: TaskRow) -> None:
    """Make a waiting task ready, if all that it waits for has come."""
    if task.status == "waiting" and task.retry_at is None:
        task.state.waits_for = await awaits(run, task)
        if task.state.waits_for is None:
            await run.move(task, "ready")


async def awaits(run: LockedRun, task: TaskRow) -> Awaited | None:
    sql = "SELECT 1 FROM questions WHERE run = $1 AND task = $2 AND answer IS NULL LIMIT 1"
    if await run.tx.one(sql, run.id, task.name):
        return "a person"
    if task.state.merge in ("queued", "judged"):
        return "a merge" if task.state.merge == "queued" and run.state.merger != task.name else None
    return "tasks" if task.name == ROOT and run.state.unfinished > 1 else None


async def stop(run: LockedRun, status: RunStatus, reason: str, error: str | None = None) -> None:
    """End the run, cancelling whatever has not ended."""
    if run.row.status in RUN_ENDED:
        return
    if run.state.unfinished:
        for row in await run.select(f"SELECT {TASK_COLUMNS} FROM tasks WHERE run = $1 ORDER BY position DESC"):
            if row[1] not in TASK_ENDED:
                await _close(run, run.task_of(row), "cancelled", Reason("run-ended", reason))
    run.state.error = error
    run.set_status(status, error=error)


async def _unblock(run: LockedRun, task: TaskRow) -> None:
    for dependent in await _dependents(run, task):
        if dependent.status == "pending":
            dependent.state.unmet -= 1
            if not dependent.state.unmet or dependent.unreadable:  # claiming it then fails it
                await run.move(dependent, "ready")


async def _block(run: LockedRun, first: TaskRow) -> str | None:
    """Block all that depends on the task. Returns why the run must be aborted, if it must."""
    fatal, queue = None, deque([first])
    while queue:
        task = queue.popleft()
        excused = _is_excused(task)
        if task.state.critical and task.status in ("failed", "blocked") and not excused:
            fatal = fatal or f"The critical task {task.name} is {task.status}: {task.state.reason}"
        for dependent in await _dependents(run, task):
            if dependent.status == "pending":
                await _close(run, dependent, "blocked", _blocked_by(task))
            elif excused or dependent.status != "blocked" or not dependent.state.excused:
                continue
            dependent.state.excused, dependent.state.reason = excused, _blocked_by(task)
            queue.append(dependent)
    return fatal


def _is_excused(task: TaskRow) -> bool:
    """A partial task blocks its dependents, but aborts nothing."""
    return task.status == "partial" or (task.status == "blocked" and task.state.excused)


async def _close(run: LockedRun, task: TaskRow, status: Ending, reason: Reason | None) -> None:
    if status == "cancelled":
        run.tx.topics.add(REVOKED)
    if status in TASK_MISSING:
        await run.tx.execute("DELETE FROM questions WHERE run = $1 AND task = $2 AND answer IS NULL", run.id, task.name)
    task.state.reason = reason
    await run.move(task, status, reason=reason and (str(reason) or None))


async def _unmet(run: LockedRun) -> dict[str, list[str]]:
    """For each task, its dependencies that have not succeeded, in the plan's order."""
    needed = "FROM tasks WHERE run = $1 AND name = needs"
    found = defaultdict[str, list[str]](list)
    for task, need in await run.select(
        f"SELECT task, needs FROM dependencies WHERE run = $1 AND (SELECT status {needed}) != 'succeeded'"
        f" ORDER BY (SELECT position {needed})"
    ):
        found[task].append(need)
    return found


async def _dependents(run: LockedRun, task: TaskRow) -> list[TaskRow]:
    sql = "SELECT task FROM dependencies WHERE run = $1 AND needs = $2 ORDER BY task"
    rows = await run.tx.all(sql, run.id, task.name)
    return [await run.task(name) for (name,) in rows]


async def _link(run: LockedRun, specs: Sequence[TaskSpec]) -> None:
    links = [(run.id, spec.name, need) for spec in specs for need in set(spec.depends_on)]
    await run.tx.many("INSERT INTO dependencies (run, task, needs) VALUES ($1, $2, $3)", links)


def _new_state(spec: TaskSpec, batch: str | None) -> TaskState:
    return TaskState(batch=batch, critical=spec.critical, max_tokens=spec.max_tokens)


def _blocked_by(task: TaskRow) -> Reason:
    fate = "failed" if task.status == "failed" else f"is {task.status}"
    return Reason("blocked", f"it depends on {task.name}, which {fate}")
