"""Reading across runs, at a cost that does not grow with their size."""

from collections import Counter
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct

from relevo.domain.errors import no_such_run
from relevo.domain.lifecycle import RUN_ACTIVE, TASK_MISSING, RunStatus
from relevo.domain.overview import Brief, Queue, Serving, SessionScope, Standing
from relevo.domain.plan import ROOT
from relevo.domain.results import Gap, Question, Result, WorkerInfo
from relevo.domain.spending import spend_of
from relevo.domain.text import line
from relevo.domain.usage import Usage
from relevo.domain.verdict import gap
from relevo.ledger import views
from relevo.ledger.rows import RunState, or_else, read_event, read_run_state, reader
from relevo.ledger.store import Tx

BRIEF_REQUEST = 300
BRIEF_GAPS = 20


class _Used(Struct):
    """The part of a run's state that says what it has used."""

    usage: dict[str, Usage] = {}


_read_used = reader(_Used, "state of the run")


async def standing(tx: Tx, run: str) -> Standing:
    row = await tx.one("SELECT status, queue, workspace FROM runs WHERE id = $1", run)
    if row is None:
        raise no_such_run(run)
    status, queue, workspace = row
    notice, unserved = await views.notice(tx, run, queue) if status in RUN_ACTIVE else (None, False)
    return Standing(status, queue, workspace, notice, unserved)


async def session(tx: Tx, given: str, workspace: Path | None = None) -> SessionScope:
    found = await views.resolve_session(tx, given, workspace)
    ((cost, tokens),) = await tx.all("SELECT max_cost, max_tokens FROM sessions WHERE id = $1", found)
    rows = await tx.all("SELECT workspace FROM runs WHERE session = $1 ORDER BY created, id", found)
    limits = {"session_max_cost": cost, "session_max_tokens": tokens}
    return SessionScope(found, [workspace for (workspace,) in rows], limits)


async def count(tx: Tx, workspaces: Collection[str], since: float) -> dict[RunStatus, int]:
    """One status at a time, so that the index skips the runs from before `since`."""
    sql = "SELECT COUNT(*) FROM runs WHERE workspace = $1 AND status = $2 AND created >= $3"
    found = Counter[RunStatus]()
    for workspace, status in product(workspaces, get_args(RunStatus)):
        found[status] += (await tx.all(sql, workspace, status, since))[0][0]
    return dict(+found)


async def brief(tx: Tx, run: str) -> Brief:
    known, state = await views.outline(tx, run, await views.shown_request(tx, run))
    ((root,),) = await tx.all("SELECT status FROM tasks WHERE run = $1 AND name = $2", run, ROOT)
    counts = {kind: count - (kind == root) for kind, count in state.counts.items()}
    fields = msgspec.structs.asdict(known)
    fields |= {"request": line(known.request, BRIEF_REQUEST), "gaps": await _first_gaps(tx, run, state)}
    fields["seconds"] = await seconds_worked(tx, known)
    rows = await tx.all("SELECT state FROM runs WHERE session = $1", known.session_id)
    used = [or_else(_read_used, text, _Used()) for (text,) in rows]
    return Brief(
        **fields,
        task_counts={kind: count for kind, count in counts.items() if count},
        spend=spend_of(state.usage.values()),
        session_runs=len(rows),
        session_spend=spend_of(usage for each in used for usage in each.usage.values()),
    )


async def seconds_worked(tx: Tx, run: Result) -> float:
    """Up to this moment. The stored figure moves only when the run is written."""
    if run.status != "running" or run.unserved:
        return run.seconds
    ((text,),) = await tx.all("SELECT state FROM runs WHERE id = $1", run.run_id)
    state = or_else(read_run_state, text, None)
    if state is None or not (state.counts.get("running") or state.outage_waits):
        return run.seconds
    return round(run.seconds + max(0, tx.now - state.ticked), 3)


async def answer_to(tx: Tx, question: str) -> str | None:
    row = await tx.one("SELECT answer FROM questions WHERE id = $1", question)
    return msgspec.json.decode(row[0], type=str) if row and row[0] else None


async def questions(tx: Tx, workspaces: Collection[str]) -> list[Question]:
    """The open questions of these workspaces' runs, oldest first."""
    sql = "SELECT r.workspace, q.body FROM questions q JOIN runs r ON r.id = q.run WHERE q.answer IS NULL"
    found = [msgspec.json.decode(body, type=Question) for where, body in await tx.all(sql) if where in workspaces]
    return sorted(found, key=lambda question: (question.asked, question.id))


async def fleet(tx: Tx) -> tuple[list[Serving], list[Queue]]:
    """The live workers, and each queue that has a worker or work."""
    busy = await tx.all("SELECT worker, COUNT(*) FROM tasks WHERE worker IS NOT NULL GROUP BY worker")
    running, workers = {row[0]: row[1] for row in busy}, []
    for seen, body in await tx.all("SELECT seen, body FROM workers WHERE expires > $1 ORDER BY id", tx.now):
        info = msgspec.json.decode(body, type=WorkerInfo)
        workers.append(Serving(info.id, info.queues, info.slots, running.get(info.id, 0), seen))
    queues: dict[str, Queue] = {}
    for name in (name for worker in workers for name in set(worker.queues)):
        queues.setdefault(name, Queue(name)).workers += 1
    sql = "SELECT queue, due, state FROM runs WHERE ended IS NULL AND queue IS NOT NULL AND status IN ($1, $2)"
    for name, due, text in await tx.all(sql, *RUN_ACTIVE):
        queue, counts = queues.setdefault(name, Queue(name)), read_run_state(text).counts
        queue.ready += counts.get("ready", 0)
        queue.running += counts.get("running", 0)
        queue.oldest_seconds = max(queue.oldest_seconds, round(tx.now - (due or tx.now), 3))
    return workers, [queues[name] for name in sorted(queues)]


async def _first_gaps(tx: Tx, run: str, state: RunState) -> tuple[Gap, ...]:
    """In the order of the run's result: the plan's, with the root last."""
    if not state.count(TASK_MISSING):
        return ()
    rows = await tx.all(
        "SELECT name, status, state FROM tasks WHERE run = $1 AND status IN ($4, $5, $6, $7)"
        " ORDER BY name = $3, position LIMIT $2",
        *(run, BRIEF_GAPS, ROOT, *TASK_MISSING),
    )
    return tuple(gap(name, status, views.shown_state(text).reason) for name, status, text in rows)


async def begun_with_key(tx: Tx, key: str) -> str | None:
    row = await tx.one("SELECT id FROM runs WHERE key = $1 AND status != 'queued'", key)
    return row[0] if row else None


async def servers_left_out(tx: Tx, run: str) -> dict[str, str]:
    sql = """SELECT seq, body FROM events WHERE run = $1 AND body LIKE '%"server-left-out"%' ORDER BY seq"""
    events = (read_event(seq, body) for seq, body in await tx.all(sql, run))
    return {str(each.detail["server"]): str(each.detail["reason"]) for each in events if each.type == "server-left-out"}
