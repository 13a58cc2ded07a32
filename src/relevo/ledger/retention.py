"""Removing what has expired. A session goes whole or not at all: its ceiling and follow-ups rest on all its runs."""

from collections.abc import Sequence

from relevo.ledger.store import Tx

_BY_RUN = ("requests", "tasks", "dependencies", "events", "messages", "artifacts", "questions")
_IN_USE = "SELECT 1 FROM runs other WHERE other.session = {} AND (other.ended IS NULL OR other.ended >= $1)"


async def expired(tx: Tx, seconds: float) -> tuple[float, dict[str, list[str]]]:
    """The time that lies `seconds` back, and the sessions whose runs had all ended by then, with those runs."""
    cutoff, sessions = tx.now - seconds, dict[str, list[str]]()
    sql = f"SELECT session, id FROM runs r WHERE ended < $1 AND NOT EXISTS ({_IN_USE.format('r.session')})"
    for session, run in await tx.all(sql + " ORDER BY ended", cutoff):
        sessions.setdefault(session, []).append(run)
    return cutoff, sessions


async def with_changes(tx: Tx) -> set[str]:
    """The runs that have records of files."""
    rows = await tx.all("SELECT run FROM changes UNION SELECT run FROM work UNION SELECT run FROM check_results")
    return {run for (run,) in rows}


async def condemn(tx: Tx, session: str, cutoff: float) -> bool:
    """Let nothing continue the session from now on, unless something already has."""
    if expired := await _lock_if_expired(tx, session, cutoff):
        await tx.execute("UPDATE sessions SET condemned = 1 WHERE id = $1", session)
    return expired


async def reprieve(tx: Tx, session: str) -> None:
    await tx.execute("UPDATE sessions SET condemned = 0 WHERE id = $1", session)


async def remove(tx: Tx, sessions: Sequence[str], cutoff: float) -> list[str]:
    """Delete the sessions that are still expired, and return their runs."""
    removed: list[str] = []
    for session in sessions:
        if await _lock_if_expired(tx, session, cutoff):
            removed += [run for (run,) in await tx.all("DELETE FROM runs WHERE session = $1 RETURNING id", session)]
            await tx.execute("DELETE FROM sessions WHERE id = $1", session)
    for table in _BY_RUN:
        await tx.many(f"DELETE FROM {table} WHERE run = $1", [(run,) for run in removed])
    return removed


async def _lock_if_expired(tx: Tx, session: str, cutoff: float) -> bool:
    found = await tx.one("SELECT 1 FROM sessions WHERE id = $1 FOR UPDATE", session)
    return found is not None and await tx.one(_IN_USE.format("$2"), cutoff, session) is None
