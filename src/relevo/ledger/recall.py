"""What memory indexes: the ended runs of one workspace."""

from relevo.ledger.store import Tx


async def ended_runs(tx: Tx, workspace: str | None) -> dict[str, float]:
    """When each run with something to show ended, newest first. A run that goes on and ends again has a new time."""
    where, values = ("= $1", [workspace]) if workspace else ("IS NULL", [])
    rows = await tx.all(
        f"SELECT r.id, r.ended FROM runs r WHERE r.ended IS NOT NULL AND r.workspace {where}"
        " AND EXISTS (SELECT 1 FROM tasks t WHERE t.run = r.id AND t.status IN ('succeeded', 'partial'))"
        " ORDER BY r.ended DESC",
        *values,
    )
    return {row[0]: row[1] for row in rows}
