"""What people do to a run: start, pause, continue, steer and cancel it."""

from collections.abc import Mapping, Sequence

from relevo.domain.budget import UNLIMITED
from relevo.domain.changes import Work
from relevo.domain.errors import UsageError
from relevo.domain.lifecycle import RUN_ENDED, TASK_ENDED, TASK_MISSING
from relevo.domain.options import Limits, Options
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.reasons import Limit, Reason
from relevo.domain.roles import Role
from relevo.domain.routes import Place
from relevo.domain.runs import Note, Outcome, Request
from relevo.ledger import budget, ceilings, changes, graph, routes, search, views, workers
from relevo.ledger.rows import RunState, TaskRow, or_else, packed, read_outcome, read_spec, to_json, unpacked
from relevo.ledger.run_lock import TASK_COLUMNS, LockedRun, locked
from relevo.ledger.store import ROUTES, Tx


async def create(
    tx: Tx,
    run_id: str,
    request: Request,
    plan: Sequence[TaskSpec] = (),
    *,
    fingerprint: str = "",
    session: str | None = None,
    key: str | None = None,
    detach: bool = False,
    place: Place | None = None,
) -> str:
    """Record a run and return its id, or that of the run which has `key`. A session takes its first run's id."""
    if key is not None and (earlier := await _with_key(tx, key, fingerprint)):
        return earlier
    if session is None:
        await tx.execute("INSERT INTO sessions (id) VALUES ($1)", session := run_id)
    of_session = await budget.limit_session(tx, session, request.options)
    last = await tx.one("SELECT id FROM runs WHERE session = $1 ORDER BY created DESC LIMIT 1", session)
    state = RunState(_limits(request.options), follows=last[0] if last else None, begun=tx.now)
    await tx.execute(
        "INSERT INTO runs (id, session, key, workspace, created, status, queue, state, owner)"
        " VALUES ($1, $2, $3, $4, $5, 'queued', $6, $7, $8)",
        *(run_id, session, key, request.workspace, tx.now, request.options.queue if detach else None, to_json(state)),
        request.owner,
    )
    sql = "INSERT INTO requests (run, fingerprint, body) VALUES ($1, $2, $3)"
    await tx.execute(sql, run_id, fingerprint, to_json(request))
    words = search.words_of(run_id, request.options.branch, request.text, (spec.name for spec in plan))
    await search.add(tx, run_id, request.workspace, words)
    await budget.share_session(tx, session, run_id, of_session, request.options.budget)
    async with locked(tx, run_id) as run:
        await _set_limits(run, request)
        run.event("run-queued")
        await _route(run, place)
        await graph.add(run, [TaskSpec(name=ROOT, output_schema=request.output_schema), *plan], None)
        await graph.release(run, [spec.name for spec in plan])
        await _start_root(run)
    return run_id


async def reopen(
    tx: Tx,
    run_id: str,
    request: Request | None = None,
    *,
    retry: bool = False,
    task: str | None = None,
    detach: bool = False,
    roles: Mapping[str, Role] = {},
    place: Place | None = None,
) -> None:
    """Go on with a run: with its partial tasks, and on a `retry` its failed and cancelled ones, or only `task`."""
    session = await views.session_of(tx, run_id)
    await tx.execute("SELECT 1 FROM sessions WHERE id = $1 FOR UPDATE", session)  # the request changes under this lock
    before = await views.request(tx, run_id)
    options = (request or before).options
    await budget.share_session(tx, session, run_id, await budget.limit_session(tx, session, options), options.budget)
    async with locked(tx, run_id) as run:
        if request is not None:
            await tx.execute("UPDATE requests SET body = $2 WHERE run = $1", run_id, to_json(request))
            run.state.revision += 1
        had = run.state.ceiling + ceilings.NOISE
        await _set_limits(run, request or before)
        has_more = run.state.ceiling.within(had) != run.state.ceiling.within(UNLIMITED)
        same_limits = options == before.options and not has_more
        if detach:
            run.row.queue = options.queue
        await _route(run, place)
        if task is not None and (status := (await run.task(task)).status) not in TASK_MISSING:
            raise UsageError(f"Task {task} is {status}: only a task that ended without success can be retried.")
        if run.row.status == "complete" or (run.row.status in ("aborted", "cancelled") and not retry):
            return
        if has_more:
            await _lift_caps(run, roles)
        had_ended = run.row.status in RUN_ENDED
        await _reopen_tasks(run, retry, task, same_limits)
        run.state.halted, run.state.begun = None, tx.now
        if had_ended and run.row.status not in RUN_ENDED and not detach:
            run.row.queue = None  # its workers may lack what this process has: a key, a tool, the workspace


async def pause(tx: Tx, run_id: str) -> None:
    async with locked(tx, run_id) as run:
        if run.row.status not in RUN_ENDED:
            run.set_status("paused")


async def cancel(tx: Tx, run_id: str, task: str | None = None) -> None:
    async with locked(tx, run_id) as run:
        run.tick(await workers.last_seen(tx, run_id))
        if task in (None, ROOT):
            await graph.stop(run, "cancelled", "the run was cancelled")
        else:
            await graph.end(run, await run.task(task), "cancelled", Reason("cancelled", "it was cancelled"))


async def discard(tx: Tx, run_id: str, name: str) -> None:
    """Take an ended task off the dead letters, and out of what `retry` goes on with."""
    async with locked(tx, run_id) as run:
        task = await run.task(name)
        if task.status not in TASK_MISSING:
            raise UsageError(f"Task {name} is {task.status}: only a task that ended without success can be discarded.")
        was = task.state.reason
        if was is None or was.cause != "discarded":
            task.state.reason = Reason("discarded", f"it was discarded ({was or task.status})")
        if task.status == "failed":
            await run.move(task, "discarded", reason=str(task.state.reason))
        if work := (await changes.work(tx, run_id, name)).get(name):
            await changes.save_work(tx, run_id, name, Work(work.claim, work.base, work.base))


async def tell(tx: Tx, run_id: str, text: str, name: str = ROOT, key: str | None = None) -> None:
    async with locked(tx, run_id) as run:
        if key is not None and await _was_told(tx, run_id, key, packed([name, text])):
            return
        task = await run.task(name)
        if task.status in TASK_ENDED:
            follow_up = f"relevo run --session {run.row.session} TEXT"
            raise UsageError(f"Task {name} of run {run_id} has ended ({task.status}). Follow up with: {follow_up}")
        if await _is_command(run, task):
            raise UsageError(f"Task {name} is a command, which reads no message. Tell another task, or cancel it.")
        task.state.notes += (Note("person", text),)
        task.state.told = True
        run.event("told", task)


async def _was_told(tx: Tx, run_id: str, key: str, message: bytes) -> bool:
    """Whether this message came before with its key, which is recorded if not."""
    address = f"told:{key}"
    row = await tx.one("SELECT body FROM artifacts WHERE run = $1 AND address = $2", run_id, address)
    if row is None:
        await tx.execute("INSERT INTO artifacts (run, address, body) VALUES ($1, $2, $3)", run_id, address, message)
    elif unpacked(row[0], list[str]) != unpacked(message, list[str]):
        raise UsageError(f"The key {key!r} belongs to a different message. Use another key.")
    return row is not None


async def _reopen_tasks(run: LockedRun, retry: bool, only: str | None, same_limits: bool) -> None:
    root, root_goes_on, chosen, outcomes = await run.task(ROOT), False, [], {}
    sql = f"SELECT {TASK_COLUMNS}, outcome FROM tasks WHERE run = $1 AND status != 'succeeded' ORDER BY position"
    for row in await run.select(sql):
        if row[1] not in TASK_MISSING:
            continue
        task = run.task_of(row)
        outcomes[task.name] = row[-1]
        limit = task.state.reason and task.state.reason.limit
        if same_limits and task.name != only and limit and limit.is_of_run:
            continue  # it would only stop again, and the root would be paid to say so
        if task is root:
            root_goes_on = True
        elif task.name == only or await _goes_on(run, task, retry or bool(run.state.halted), only):
            chosen.append(task)
            if task.state.messages and await _is_command(run, task):
                _remind_command(task, retry, only)
            else:
                _remind(task, outcomes[task.name])
    reopened = await graph.reopen(run, chosen)
    if root.status in TASK_ENDED and not (reopened or root_goes_on):
        return
    if root.status in TASK_MISSING:
        _remind(root, outcomes[ROOT])
    if reopened:
        root.state.notes += (Note("reports", tasks=tuple(task.name for task in reopened)),)
        root.state.told = True
    if root.status == "succeeded":
        await run.move(root, "reopened")
    await graph.reopen(run, [root])
    run.state.error = None
    run.set_status("running" if run.state.counts.get("running") else "queued")
    run.reschedule()
    if root.status == "pending":
        await _start_root(run)
    await graph.release(run, [task.name for task in reopened])


async def _lift_caps(run: LockedRun, roles: Mapping[str, Role]) -> None:
    """The root capped its tasks to fit the old limit. A role's cap and a plan file's are the user's, so they stay."""
    for row in await run.select(f"SELECT {TASK_COLUMNS}, spec FROM tasks WHERE run = $1 AND status != 'succeeded'"):
        state = run.task_of(row).state
        if state.batch is not None and state.max_tokens is not None:
            role = roles.get(or_else(read_spec, row[-1], TaskSpec(name=row[0])).role or "")
            state.max_tokens, state.share = role.max_tokens if role else None, None


async def _goes_on(run: LockedRun, task: TaskRow, retry: bool, only: str | None) -> bool:
    """Whether a task that ended without success, and was not named, is reopened."""
    cause = task.state.reason and task.state.reason.cause
    if cause == "discarded":
        return False
    if retry and only is None:
        return task.status != "blocked"
    if task.status != "partial":
        return retry and cause == "run-ended"
    if isinstance(cause, Limit) and cause.name == "own-tokens":  # not if it would only stop again
        return cause.value != task.state.max_tokens
    return not await _needs_retry(run.tx, run.id, task.name)


async def cut_commands(tx: Tx, run_id: str) -> list[str]:
    """The commands that a time limit stopped, and that `resume` passes over."""
    rows = await tx.all("SELECT name FROM tasks WHERE run = $1 AND status = 'partial' ORDER BY position", run_id)
    return [name for (name,) in rows if await _needs_retry(tx, run_id, name)]


async def _needs_retry(tx: Tx, run_id: str, name: str) -> bool:
    """Whether a partial task is a command that would repeat its effects, or only stop again, if it started over."""
    (part,) = await views.parts(tx, run_id, [name])
    limit = part.reason and part.reason.limit
    if part.spec.command is None or (part.spec.repeatable and not (limit and limit.name == "own-time")):
        return False
    return bool(await tx.one("SELECT 1 FROM messages WHERE run = $1 AND task = $2 LIMIT 1", run_id, name))


async def _is_command(run: LockedRun, task: TaskRow) -> bool:
    return (await views.parts(run.tx, run.id, [task.name]))[0].spec.command is not None


def _remind(task: TaskRow, outcome: str | None) -> None:
    """Leave a reopened task the word on why it goes on."""
    if task.state.messages:
        feedback = or_else(read_outcome, outcome, Outcome("failed")).feedback if outcome else None
        task.state.notes += (Note("retry", feedback) if feedback else Note("resume"),)


def _remind_command(task: TaskRow, retry: bool, only: str | None) -> None:
    """Only a `retry` note starts it over. One that ended with its run may have been cut, and nobody was told yet."""
    ended_with_run = task.state.reason is not None and task.state.reason.cause == "run-ended"
    is_asked = task.name == only or (retry and only is None and not ended_with_run)
    task.state.notes += (Note("retry" if is_asked else "resume"),)


async def _start_root(run: LockedRun) -> None:
    root = await run.task(ROOT)
    if root.status == "pending":
        await run.wait(root, await graph.awaits(run, root))


async def _route(run: LockedRun, place: Place | None) -> None:
    """A run keeps the first place that it is given, since its work is there."""
    if place and not run.row.place:
        run.row.place = routes.stored(place)
        await run.tx.execute("UPDATE runs SET place = $2 WHERE id = $1", run.id, run.row.place)
    if run.row.place and run.row.queue:
        run.tx.topics.add(ROUTES)


async def _with_key(tx: Tx, key: str, fingerprint: str) -> str | None:
    await tx.serialize(f"key {key}")
    row = await tx.one("SELECT r.id, q.fingerprint FROM runs r JOIN requests q ON q.run = r.id WHERE r.key = $1", key)
    if row and row[1] != fingerprint:
        raise UsageError(f"The key {key!r} belongs to run {row[0]}, which has a different request. Use another key.")
    return row[0] if row else None


async def _set_limits(run: LockedRun, request: Request) -> None:
    run.state.limits = _limits(request.options)
    if request.options.budget and request.budget:
        await budget.share_budget(run, request.options.budget, request.budget)
    await ceilings.apply_to(run.tx, run.state)


def _limits(options: Options) -> Limits:
    return Limits(**{name: getattr(options, name) for name in Limits.__struct_fields__})
