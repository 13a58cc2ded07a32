"""A run's changes, its tasks' unmerged work, and what its checks found.

These writes are not fenced: what a task did to files must be recorded even if it was cancelled meanwhile.
"""

from collections.abc import Sequence

from relevo.domain.changes import Change, Work
from relevo.domain.usage import Usage
from relevo.ledger.rows import packed, read_task_state, unpacked
from relevo.ledger.store import Row, Tx


async def begin(tx: Tx, workspace: str, change: Change) -> None:
    sql = "INSERT INTO changes (run, id, task, workspace, body) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
    await tx.execute(sql, change.run, change.id, change.task, workspace, packed(change))


async def end(tx: Tx, change: Change) -> None:
    """Put the change last among the run's, or forget it if it has no edits. A merge uses up its task's work."""
    await tx.serialize(f"changes {change.run}")
    key, still_open = (change.run, change.id), "WHERE run = $1 AND id = $2 AND position IS NULL"
    if not await tx.one(f"SELECT 1 FROM changes {still_open}", *key):
        return
    has_news = change.kind == "command" and change.caveats
    if not (change.edits or change.swaps or change.chmods or change.deleted_refs or change.staged or has_news):
        await tx.execute(f"DELETE FROM changes {still_open}", *key)
        return
    position = await count(tx, change.run) + 1
    await tx.execute(f"UPDATE changes SET position = $3, body = $4 {still_open}", *key, position, packed(change))
    if change.kind == "merge" and (used := (await work(tx, change.run, change.task)).get(change.task)):
        await save_work(tx, change.run, change.task, Work(used.claim, used.tree, used.tree))


async def begin_all(tx: Tx, workspace: str, batch: Sequence[Change]) -> None:
    for change in batch:
        await begin(tx, workspace, change)


async def end_all(tx: Tx, batch: Sequence[Change]) -> None:
    for change in batch:
        await end(tx, change)


async def amend(tx: Tx, changes: Sequence[Change]) -> None:
    rows = [(change.run, change.id, packed(change)) for change in changes]
    await tx.many("UPDATE changes SET body = $3 WHERE run = $1 AND id = $2", rows)


async def count(tx: Tx, run: str) -> int:
    return int((await tx.all("SELECT COUNT(position) FROM changes WHERE run = $1", run))[0][0])


async def made(tx: Tx, run: str, task: str | None = None, after: int = 0) -> list[Change]:
    """The changes that are over, in order: the run's, or one task's."""
    sql = "SELECT body FROM changes WHERE run = $1 AND position > $2 AND task = COALESCE($3, task) ORDER BY position"
    return _changes(await tx.all(sql, run, after, task))


async def unfinished(tx: Tx, workspace: str) -> list[Change]:
    return _changes(await tx.all("SELECT body FROM changes WHERE workspace = $1 AND position IS NULL", workspace))


async def save_work(tx: Tx, run: str, task: str, saved: Work) -> None:
    """An earlier claim never replaces a later one's."""
    await tx.execute(
        "INSERT INTO work (run, task, claim, body) VALUES ($1, $2, $3, $4)"
        " ON CONFLICT (run, task) DO UPDATE SET claim = $3, body = $4 WHERE work.claim <= $3",
        *(run, task, saved.claim, packed(saved)),
    )


async def work(tx: Tx, run: str, task: str | None = None) -> dict[str, Work]:
    sql = "SELECT task, body FROM work WHERE run = $1"
    rows = await (tx.all(sql, run) if task is None else tx.all(sql + " AND task = $2", run, task))
    return {name: unpacked(body, Work) for name, body in rows}


async def save_result(tx: Tx, run: str, key: str, passed: bool, body: str, seconds: float) -> None:
    await tx.execute(
        "INSERT INTO check_results (run, key, passed, output, body, seconds) VALUES ($1, $2, $3, '', $4, $5)"
        " ON CONFLICT (run, key) DO UPDATE SET passed = $3, body = $4, seconds = $5",
        *(run, key, int(passed), body, seconds),
    )


async def result(tx: Tx, run: str, key: str) -> str | None:
    row = await tx.one("SELECT body FROM check_results WHERE run = $1 AND key = $2", run, key)
    return row[0] if row else None


async def forget_failures(tx: Tx, run: str) -> None:
    await tx.execute("DELETE FROM check_results WHERE run = $1 AND passed = 0", run)


async def slowest_check(tx: Tx, run: str) -> float:
    return float((await tx.all("SELECT MAX(seconds) FROM check_results WHERE run = $1", run))[0][0] or 0)


async def is_first(tx: Tx, run: str, key: str) -> bool:
    """True for the one caller who is to run the check that `key` names."""
    sql = "INSERT INTO check_results (run, key, passed, output) VALUES ($1, $2, 1, '') ON CONFLICT DO NOTHING"
    return await tx.one(sql + " RETURNING 1", run, key) is not None


async def usage(tx: Tx, run: str, task: str) -> Usage:
    ((state,),) = await tx.all("SELECT state FROM tasks WHERE run = $1 AND name = $2", run, task)
    return sum(read_task_state(state).usage.values(), Usage())


async def being_worked_on(tx: Tx, run: str) -> set[str]:
    sql = "SELECT t.name FROM tasks t JOIN workers w ON w.id = t.worker WHERE t.run = $1 AND w.expires > $2"
    return {name for (name,) in await tx.all(sql, run, tx.now)}


async def forget(tx: Tx, run: str) -> None:
    for table in "changes", "work", "check_results":
        await tx.execute(f"DELETE FROM {table} WHERE run = $1", run)


def _changes(rows: Sequence[Row]) -> list[Change]:
    return [unpacked(body, Change) for (body,) in rows]
