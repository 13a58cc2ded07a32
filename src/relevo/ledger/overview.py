"""Reading across runs, at a cost that does not grow with their size."""

from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from relevo.domain.errors import no_such_run
from relevo.domain.lifecycle import RUN_ACTIVE, TASK_MISSING, RunStatus
from relevo.domain.overview import Brief, Queue, Serving, SessionScope, Standing, Wanted
from relevo.domain.plan import ROOT
from relevo.domain.results import Gap, Question, Result, WorkerInfo
from relevo.domain.spending import spend_of
from relevo.domain.text import line
from relevo.domain.usage import Usage
from relevo.domain.verdict import gap
from relevo.ledger import search, views
from relevo.ledger.rows import RunState, or_else, read_event, read_run_state, reader
from relevo.ledger.store import Row, Tx

BRIEF_REQUEST = 300
BRIEF_GAPS = 20


class Tally(Struct, frozen=True, gc=False):
    """The part of a run's state that says what it has used and suffered."""

    usage: dict[str, Usage] = {}
    setbacks: dict[str, int] = {}


_TALLY = "SELECT id, state FROM runs WHERE"
_read_tally = reader(Tally, "state of the run")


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
    limits = {"session_max_cost": cost, "session_max_tokens": tokens}
    return SessionScope(found, [workspace for (workspace,) in rows], limits)


async def page(tx: Tx, workspaces: Collection[str], limit: int, before: str | None, wanted: Wanted) -> list[str]:
    """The ids of these workspaces' runs, newest first."""
    cursor = await tx.one("SELECT created FROM runs WHERE id = $1", before or "")
    patterns = search.patterns(wanted.words)
    # A search goes through the words in order of age, and looks up only the runs that match.
    aged, tables = ("w", "run_words w JOIN runs r ON r.id = w.run") if patterns else ("r", "runs r")
    sql = (
        f"SELECT {aged}.created, id FROM {tables} WHERE {aged}.workspace = $1 AND {aged}.created BETWEEN $5 AND $2"
        f" AND ({aged}.created < $2 OR id < $3)"
    )
    sql += "".join(f" AND words LIKE ${number} ESCAPE '!'" for number in range(6, 6 + len(patterns)))
    # One status at a time, an index gives runs in order however rare they are. A search is read only once.
    groups = [[each] for each in wanted.statuses] if wanted.statuses and not patterns else [list(wanted.statuses)]
    sql += views.narrowing(wanted.dead, groups[0], first=6 + len(patterns))
    sql += f" ORDER BY {aged}.created DESC, id DESC LIMIT $4"
    bounds, found = (cursor[0] if cursor else 1e18, before or "", limit, wanted.since), []
    for workspace in workspaces:
        for statuses in groups:
            found += [tuple(row) for row in await tx.all(sql, workspace, *bounds, *patterns, *statuses)]
    return [run for _, run in sorted(found, reverse=True)[:limit]]


async def count(tx: Tx, workspaces: Collection[str], since: float) -> dict[RunStatus, int]:
    sql = "SELECT status, COUNT(*) FROM runs WHERE workspace = $1 AND created >= $2 GROUP BY status"
    found = Counter[RunStatus]()
    for workspace in workspaces:
        for status, runs in await tx.all(sql, workspace, since):
            found[status] += runs
    return dict(found)


async def brief(tx: Tx, run: str) -> Brief:
    known, state = await views.outline(tx, run, await views.shown_request(tx, run))
    ((root,),) = await tx.all("SELECT status FROM tasks WHERE run = $1 AND name = $2", run, ROOT)
    counts = {kind: count - (kind == root) for kind, count in state.counts.items()}
    fields = msgspec.structs.asdict(known)
    fields |= {"request": line(known.request, BRIEF_REQUEST), "gaps": await _first_gaps(tx, run, state)}
    fields["seconds"] = await seconds_worked(tx, known)
    rows = await tx.all("SELECT state FROM runs WHERE session = $1", known.session_id)
    tallies = [or_else(_read_tally, text, Tally()) for (text,) in rows]
    return Brief(
        **fields,
        task_counts={kind: count for kind, count in counts.items() if count},
        spend=spend_of(state.usage.values()),
        session_runs=len(rows),
        session_spend=spend_of(usage for tally in tallies for usage in tally.usage.values()),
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
