"""What memory indexes: the ended runs of one workspace, as far as the one who asks may see them."""

from collections.abc import Sequence

from relevo.ledger.store import Tx, placeholders


async def ended_runs(tx: Tx, workspace: str | None, owners: Sequence[str], asking: str) -> dict[str, float]:
    """When each run with something to show ended, newest first. A run that goes on and ends again has a new time.

    They are the runs of these owners, and of the session of the run that is `asking`.
    """
    where, values = (f"= ${len(owners) + 2}", [workspace]) if workspace else ("IS NULL", [])
    owned = f" OR r.owner IN {placeholders(owners, 2)}" if owners else ""
    rows = await tx.all(
        f"SELECT r.id, r.ended FROM runs r WHERE r.ended IS NOT NULL AND r.workspace {where}"
        f" AND (r.session IN (SELECT session FROM runs WHERE id = $1){owned})"
        " AND EXISTS (SELECT 1 FROM tasks t WHERE t.run = r.id AND t.status IN ('succeeded', 'partial'))"
        " ORDER BY r.ended DESC",
        *(asking, *owners, *values),
    )
    return {row[0]: row[1] for row in rows}
