"""Reading across runs, at a cost that does not grow with their size."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from relevo.domain.errors import no_such_run
from relevo.domain.lifecycle import RUN_ACTIVE, TASK_MISSING, RunStatus
from relevo.domain.overview import Brief, Queue, Serving, SessionScope, Standing
from relevo.domain.plan import ROOT
from relevo.domain.results import Gap, Question, WorkerInfo
from relevo.domain.text import line
from relevo.domain.usage import Usage
from relevo.domain.verdict import gap
from relevo.ledger import views
from relevo.ledger.rows import RunState, read_event, read_run_state
from relevo.ledger.store import Row, Tx

BRIEF_REQUEST = 300
BRIEF_GAPS = 20


class Tally(Struct, frozen=True, gc=False):
    """The part of a run's state that says what it has used and suffered."""

    usage: dict[str, Usage] = {}
    setbacks: dict[str, int] = {}


_TALLY = "SELECT id, state FROM runs WHERE"
_read_tally = msgspec.json.Decoder(Tally).decode


async def standing(tx: Tx, run: str) -> Standing:
    row = await tx.one("SELECT status, queue, workspace FROM runs WHERE id = $1", run)
    if row is None:
        raise no_such_run(run)
    status, queue, workspace = row
    notice, unserved = await views.notice(tx, run, queue) if status in RUN_ACTIVE else (None, False)
    return Standing(status, queue, workspace, notice, unserved)


async def session(tx: Tx, given: str) -> SessionScope:
    found = await views.resolve_session(tx, given)
    ((cost, tokens),) = await tx.all("SELECT max_cost, max_tokens FROM sessions WHERE id = $1", found)
    rows = await tx.all("SELECT workspace FROM runs WHERE session = $1 ORDER BY created, id", found)
    return SessionScope(
        found, [workspace for (workspace,) in rows], {"session_max_cost": cost, "session_max_tokens": tokens}
    )


async def page(
    tx: Tx, workspaces: Collection[str], limit: int, before: str | None, dead: bool, statuses: Collection[RunStatus]
) -> list[str]:
    """The ids of these workspaces' runs, newest first."""
    cursor = await tx.one("SELECT created FROM runs WHERE id = $1", before or "")
    sql = "SELECT created, id FROM runs WHERE workspace = $1 AND created <= $2 AND (created < $2 OR id < $3)"
    sql += views.narrowing(dead, statuses, first=5) + " ORDER BY created DESC, id DESC LIMIT $4"
    newest, found = cursor[0] if cursor else 1e18, []
    for workspace in workspaces:
        found += [tuple(row) for row in await tx.all(sql, workspace, newest, before or "", limit, *statuses)]
    return [run for _, run in sorted(found, reverse=True)[:limit]]


async def brief(tx: Tx, run: str) -> Brief:
    known, state = await views.outline(tx, run, await views.shown_request(tx, run))
    ((root,),) = await tx.all("SELECT status FROM tasks WHERE run = $1 AND name = $2", run, ROOT)
    counts = {kind: count - (kind == root) for kind, count in state.counts.items()}
    fields = msgspec.structs.asdict(known)
    fields |= {"request": line(known.request, BRIEF_REQUEST), "gaps": await _first_gaps(tx, run, state)}
    return Brief(**fields, task_counts={kind: count for kind, count in counts.items() if count})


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


async def now(tx: Tx) -> float:
    return tx.now


async def tallies(tx: Tx, after: str, limit: int) -> dict[str, Tally]:
    """One page of all runs, in the order of their ids."""
    return _tallies(await tx.all(f"{_TALLY} id > $1 ORDER BY id LIMIT $2", after, limit))


async def recent_tallies(tx: Tx, since: float) -> dict[str, Tally]:
    """Of the runs that may have changed: those that have not ended, or ended after `since`."""
    return _tallies(await tx.all(f"{_TALLY} ended IS NULL UNION ALL {_TALLY} ended >= $1", since))


def _tallies(rows: Sequence[Row]) -> dict[str, Tally]:
    return {run: _read_tally(state) for run, state in rows}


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
