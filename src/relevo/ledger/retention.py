"""Removing what has expired. A session goes whole or not at all: its ceiling and follow-ups rest on all its runs."""

from collections.abc import Sequence

from relevo.ledger import ceilings
from relevo.ledger.store import Tx, placeholders

_BY_RUN = ("requests", "tasks", "dependencies", "events", "messages", "artifacts", "questions", "notices", "run_words")
_UNTIDY = "workspace = $1 AND ended <> tidied"
_IN_USE = "SELECT 1 FROM runs other WHERE other.session = r.session AND (other.ended IS NULL OR other.ended >= $1)"


async def expired(tx: Tx, seconds: float) -> tuple[float, dict[str, list[str]]]:
    """The time that lies `seconds` back, and the sessions whose runs had all ended by then, with those runs."""
    cutoff, sessions = tx.now - seconds, dict[str, list[str]]()
    sql = f"SELECT session, id FROM runs r WHERE ended < $1 AND NOT EXISTS ({_IN_USE})"
    for session, run in await tx.all(sql + " ORDER BY ended", cutoff):
        sessions.setdefault(session, []).append(run)
    return cutoff, sessions


async def with_changes(tx: Tx) -> set[str]:
    """The runs that have records of files."""
    rows = await tx.all("SELECT run FROM changes UNION SELECT run FROM work UNION SELECT run FROM check_results")
    return {run for (run,) in rows}


async def untidy(tx: Tx, workspace: str, most: int) -> list[tuple[str, float]]:
    """The workspace's runs that have records of files and have ended since they were last tidied, with when."""
    await tx.execute(
        f"UPDATE runs SET tidied = ended WHERE {_UNTIDY} AND NOT EXISTS (SELECT 1 FROM changes WHERE run = runs.id)"
        " AND NOT EXISTS (SELECT 1 FROM work WHERE run = runs.id)",
        workspace,
    )
    rows = await tx.all(f"SELECT id, ended FROM runs WHERE {_UNTIDY} ORDER BY ended DESC LIMIT $2", workspace, most)
    return [(run, ended) for run, ended in rows]


async def tidied(tx: Tx, run: str, ended: float) -> None:
    await tx.execute("UPDATE runs SET tidied = $2 WHERE id = $1", run, ended)


async def condemn(tx: Tx, session: str, cutoff: float) -> bool:
    """Let nothing continue the session from now on, unless something already has."""
    if expired := bool(await _lock_expired(tx, [session], cutoff)):
        await tx.execute("UPDATE sessions SET condemned = 1 WHERE id = $1", session)
    return expired


async def reprieve(tx: Tx, session: str) -> None:
    await tx.execute("UPDATE sessions SET condemned = 0 WHERE id = $1", session)


async def remove(tx: Tx, sessions: Sequence[str], cutoff: float) -> list[str]:
    """Delete the sessions that are still expired, and return their runs."""
    if not (expired := await _lock_expired(tx, sessions, cutoff)):
        return []
    them = placeholders(expired)
    for table in (*_BY_RUN, "tips", "packs"):
        await tx.execute(f"DELETE FROM {table} WHERE run IN (SELECT id FROM runs WHERE session IN {them})", *expired)
    await tx.execute(f"DELETE FROM ceilings WHERE key IN {them}", *map(ceilings.of_session, expired))
    await tx.execute(f"DELETE FROM sessions WHERE id IN {them}", *expired)
    return [run for (run,) in await tx.all(f"DELETE FROM runs WHERE session IN {them} RETURNING id", *expired)]


async def _lock_expired(tx: Tx, sessions: Sequence[str], cutoff: float) -> list[str]:
    them = placeholders(sessions)
    found = await tx.all(f"SELECT id FROM sessions WHERE id IN {them} ORDER BY id FOR UPDATE", *sessions)
    runs = await tx.all(f"SELECT session, ended FROM runs WHERE session IN {them}", *sessions)
    in_use = {session for session, ended in runs if ended is None or ended >= cutoff}
    return [session for (session,) in found if session not in in_use]
