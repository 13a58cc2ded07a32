"""Workers and their leases. One lease covers all of a worker's tasks, so a heartbeat is one small write."""

import msgspec

from relevo.domain.results import WorkerInfo
from relevo.ledger.rows import to_json
from relevo.ledger.store import Tx


async def beat(tx: Tx, worker: WorkerInfo) -> None:
    await tx.execute(
        "INSERT INTO workers (id, seen, expires, body) VALUES ($1, $2, $3, $4)"
        " ON CONFLICT (id) DO UPDATE SET seen = $2, expires = $3",
        *(worker.id, tx.now, tx.now + worker.lease_seconds, to_json(worker)),
    )


async def forget(tx: Tx, worker: str, *, unless_leased: bool = False) -> None:
    await tx.execute("DELETE FROM workers WHERE id = $1 AND expires <= $2", worker, tx.now if unless_leased else 1e18)


async def live(tx: Tx) -> list[WorkerInfo]:
    rows = await tx.all("SELECT body FROM workers WHERE expires > $1 ORDER BY id", tx.now)
    return [msgspec.json.decode(body, type=WorkerInfo) for (body,) in rows]


async def leases(tx: Tx) -> dict[str, bool]:
    """Whether each known worker's lease still holds."""
    rows = await tx.all(
        "SELECT id, expires FROM workers UNION ALL SELECT DISTINCT worker, 0 FROM tasks"
        " WHERE worker IS NOT NULL AND worker NOT IN (SELECT id FROM workers)"
    )
    return {worker: expires > tx.now for worker, expires in rows}


async def held(tx: Tx, worker: str) -> set[tuple[str, str, int]]:
    """The worker's claims, as run, task and claim number."""
    rows = await tx.all("SELECT run, name, claim FROM tasks WHERE worker = $1", worker)
    return {(run, name, number) for run, name, number in rows}
