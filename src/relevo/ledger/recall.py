"""What memory indexes: the ended runs of one workspace."""

from relevo.ledger.rows import to_json
from relevo.ledger.store import Tx


async def ended_runs(tx: Tx, workspace: str | None) -> dict[str, float]:
    """When each run with something to show ended, newest first. A run that goes on and ends again has a new time."""
    rows = await tx.all(
        "SELECT r.id, r.ended FROM runs r JOIN requests q ON q.run = r.id"
        " WHERE r.ended IS NOT NULL AND replace(q.body, $1, '') != q.body"  # `contains`, exactly, on both stores
        " AND EXISTS (SELECT 1 FROM tasks t WHERE t.run = r.id AND t.status IN ('succeeded', 'partial'))"
        " ORDER BY r.ended DESC",
        f'"workspace":{to_json(workspace)},"options":',
    )
    return {row[0]: row[1] for row in rows}
