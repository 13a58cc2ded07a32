"""Reading runs as they stand."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from relevo.domain import verdict
from relevo.domain.changes import changed_files
from relevo.domain.errors import NotFoundError, UnreadableRow, UsageError, no_such_run
from relevo.domain.lifecycle import RUN_ACTIVE, RUN_ENDED, RunStatus
from relevo.domain.options import Limits, Options
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.reasons import Reason
from relevo.domain.results import Event, Result, Session, TaskResult
from relevo.domain.runs import Outcome, Request
from relevo.domain.text import clean
from relevo.domain.usage import Usage
from relevo.domain.verdict import Part
from relevo.ledger import changes, questions, routes
from relevo.ledger.rows import (
    RunState,
    TaskState,
    or_else,
    read_event,
    read_outcome,
    read_request,
    read_run_state,
    read_spec,
    read_task_state,
)
from relevo.ledger.store import Row, Tx

OVERDUE_SECONDS = 5
_PART = "SELECT name, spec, status, state, outcome FROM tasks WHERE run = $1"


async def resolve(tx: Tx, given: str, workspace: Path | None = None) -> str:
    """The id of the run that `given` names: an id, a unique prefix of one, or `last`, the workspace's newest."""
    if given == "last":
        newest = "SELECT id FROM runs WHERE workspace {} ORDER BY created DESC LIMIT 1"
        rows = await (tx.all(newest.format("= $1"), str(workspace)) if workspace else tx.all(newest.format("IS NULL")))
    elif re.fullmatch("[0-9a-f]+", prefix := given.lower()):
        rows = await tx.all("SELECT id FROM runs WHERE id >= $1 AND id < $2 LIMIT 2", prefix, prefix + "g")
    else:
        rows = []
    if not rows and given == "last":
        where = f"in {clean(str(workspace))}" if workspace else "without a workspace"
        raise NotFoundError(f"There are no runs yet {where}. Name another workspace's run by its id: relevo list")
    if not rows:
        raise no_such_run(given)
    if len(rows) > 1:
        raise UsageError(f"More than one run starts with {given!r}. Give more of its id.")
    return str(rows[0][0])


async def resolve_session(tx: Tx, given: str, workspace: Path | None = None) -> str:
    """The session that `given` names: by its own id, or by any of its runs."""
    if await tx.one("SELECT 1 FROM sessions WHERE id = $1", given):
        return given
    try:
        return await session_of(tx, await resolve(tx, given, workspace))
    except NotFoundError:
        if given == "last":
            raise
        raise NotFoundError(f"There is no session {given!r}. See the runs and sessions with: relevo list") from None


async def session_of(tx: Tx, run: str) -> str:
    return str((await _run_row(tx, "SELECT session FROM runs WHERE id = $1", run))[0])


async def status(tx: Tx, run: str) -> RunStatus:
    found: RunStatus = (await _run_row(tx, "SELECT status FROM runs WHERE id = $1", run))[0]
    return found


async def request(tx: Tx, run: str) -> Request:
    (body,) = await _run_row(tx, "SELECT body FROM requests WHERE run = $1", run)
    return read_request(body)


async def shown_request(tx: Tx, run: str) -> Request:
    """The request or, if it cannot be read, one that says so."""
    try:
        return await request(tx, run)
    except UnreadableRow as error:
        return Request(text=f"[{error}]", workspace=None, options=Options())


async def parts(tx: Tx, run: str, names: Iterable[str] | None = None) -> list[Part]:
    """The named tasks, or all of them with the root first."""
    if names is None:
        rows = await tx.all(_PART + " ORDER BY position", run)
    else:
        rows = [row for name in names for row in await tx.all(_PART + " AND name = $2", run, name)]
    return [_part(row, shown_state(row[3])) for row in rows]


async def has_dependents(tx: Tx, run: str, task: str) -> bool:
    return await tx.one("SELECT 1 FROM dependencies WHERE run = $1 AND needs = $2 LIMIT 1", run, task) is not None


async def outline(tx: Tx, run: str, asked: Request) -> tuple[Result, RunState]:
    """All of a result that can be told without reading the run's tasks."""
    sql = "SELECT session, status, queue, created, state FROM runs WHERE id = $1"
    session_id, found, queue, created, text = await _run_row(tx, sql, run)
    try:
        state = read_run_state(text)
    except UnreadableRow as error:
        state = RunState(Limits(), error=str(error))
    words, unserved = await notice(tx, run, queue) if found in RUN_ACTIVE else (None, False)
    known = Result(
        run_id=run,
        session_id=session_id,
        status=found,
        answer="",
        error=state.error,
        gaps=(),
        usage=sum(state.usage.values(), Usage()),
        usage_by_model=state.usage,
        tasks=(),
        questions=await questions.unanswered(tx, run),
        checks=(),
        request=asked.text,
        workspace=asked.workspace,
        repo=asked.options.repo,
        branch=asked.options.branch,
        model=asked.options.model if asked.has_root_agent else None,
        subagent_models=tuple(dict.fromkeys(asked.reading_chain + asked.writing_chain)),
        limits=state.limits,
        queue=queue,
        created=created,
        seconds=round(state.seconds, 3),
        last_event=state.seq,
        notice=words,
        unserved=unserved,
    )
    return known, state


async def result(tx: Tx, run: str) -> Result:
    asked = await shown_request(tx, run)
    known, _ = await outline(tx, run, asked)
    rows = await tx.all(_PART + " ORDER BY position", run)
    states = [shown_state(row[3]) for row in rows]
    every = list(map(_part, rows, states))
    answer = verdict.answer(every, ended=known.status in RUN_ENDED)
    made = await changes.made(tx, run) if asked.workspace or asked.remote else []
    tasks = tuple(map(_task, every[1:], states[1:]))
    output = json.loads(answer) if asked.output_schema and every[0].status == "succeeded" else None
    if asked.maps:
        output = [
            None if task.status != "succeeded" else task.output if part.spec.output_schema else part.report
            for part, task in zip(every[1:], tasks, strict=True)
        ]
    return msgspec.structs.replace(
        known,
        commit=next((change.commit for change in reversed(made) if change.commit), None),
        changed_files=changed_files(made),
        caveats=verdict.caveats(every, made),
        answer=answer,
        gaps=verdict.gaps(every),
        tasks=tasks,
        checks=tuple(check for part in every if part.outcome for check in part.outcome.checks),
        output=output,
    )


async def root(tx: Tx, run: str) -> TaskResult:
    """The root in the shape of the tasks that a result lists."""
    row = await _run_row(tx, f"{_PART} AND name = '{ROOT}'", run)
    state = shown_state(row[3])
    return _task(_part(row, state), state)


async def session(tx: Tx, session_id: str, workspace: Path | None = None) -> Session:
    session_id = await resolve_session(tx, session_id, workspace)
    (row,) = await tx.all("SELECT max_cost, max_tokens FROM sessions WHERE id = $1", session_id)
    ids = await tx.all("SELECT id FROM runs WHERE session = $1 ORDER BY created", session_id)
    runs = tuple([await result(tx, run) for (run,) in ids])
    usage = sum((run.usage for run in runs), Usage())
    return Session(session_id=session_id, runs=runs, usage=usage, max_cost=row[0], max_tokens=row[1])


async def progress(tx: Tx, run: str, after: int, limit: int) -> tuple[RunStatus, list[Event]]:
    """The run's status, and its events after `after`."""
    sql = "SELECT seq, body FROM events WHERE run = $1 AND seq > $2 ORDER BY seq LIMIT $3"
    rows = await tx.all(sql, run, min(max(after, 0), 2**31 - 1), limit)
    return await status(tx, run), [read_event(seq, body) for seq, body in rows]


async def notice(tx: Tx, run: str, queue: str | None) -> tuple[str | None, bool]:
    """Why an active run is not moving, and whether that is because nothing works on it."""
    due, body = await _run_row(tx, "SELECT due, state FROM runs WHERE id = $1", run)
    wait = or_else(read_run_state, body, RunState(Limits())).wait
    # A process that waits holds no task. That it has gone shows only when it misses the time.
    is_awaited = wait and queue is None and (due is None or due > tx.now - OVERDUE_SECONDS)
    unserved = None if is_awaited else await _unserved(tx, run, queue)
    return " ".join(map(str, filter(None, [wait, unserved]))) or None, unserved is not None


async def _unserved(tx: Tx, run: str, queue: str | None) -> str | None:
    if queue is None:
        sql = "SELECT 1 FROM tasks t JOIN workers w ON w.id = t.worker WHERE t.run = $1 AND w.expires > $2"
        working = await tx.one(sql + " AND t.worker IS NOT NULL LIMIT 1", run, tx.now)
        return None if working else f"No process is working on this run now. If it was stopped: relevo resume {run}"
    return await routes.unserved(tx, run, queue)


async def _run_row(tx: Tx, sql: str, run: str) -> Row:
    if (row := await tx.one(sql, run)) is None:
        raise no_such_run(run)
    return row


def shown_state(body: str) -> TaskState:
    try:
        return read_task_state(body)
    except UnreadableRow as error:
        return TaskState(reason=Reason("unreadable", str(error)))


def _part(row: Row, state: TaskState) -> Part:
    name, spec, status, _, outcome = row
    ended = or_else(read_outcome, outcome, Outcome("failed")) if outcome else None
    return Part(or_else(read_spec, spec, TaskSpec(name=name)), status, state.reason, ended, state.batch)


def _value(report: str) -> object:
    try:
        return json.loads(report)
    except ValueError:  # a command, or a runner of the user's, is not held to the schema
        return None


def _task(part: Part, state: TaskState) -> TaskResult:
    spec, outcome = part.spec, part.outcome or Outcome("failed")
    return TaskResult(
        name=spec.name,
        role=spec.role,
        agent=spec.agent,
        objective=spec.command or spec.objective,
        depends_on=spec.depends_on,
        status=part.status,
        waits_for=state.waits_for,
        wait=state.wait if part.status == "waiting" else None,
        attempts=state.attempts,
        model=outcome.model or next(reversed(state.usage), None),
        summary=outcome.summary or outcome.report,
        evidence=outcome.evidence,
        tools_used=outcome.tools_used,
        usage=sum(state.usage.values(), Usage()),
        error=str(state.reason or "") or None,
        review=outcome.review,
        output=_value(outcome.report) if spec.output_schema and part.status == "succeeded" else None,
        changed_nothing=outcome.changed_nothing,
    )
