"""Workers and their leases. One lease covers all of a worker's tasks, so a heartbeat is one small write."""

import fcntl
from pathlib import Path

import msgspec

from relevo.domain.results import WorkerInfo
from relevo.ledger.rows import to_json
from relevo.ledger.store import Tx


async def beat(tx: Tx, worker: WorkerInfo) -> None:
    await tx.execute(
        "INSERT INTO workers (id, seen, expires, body) VALUES ($1, $2, $3, $4)"
        " ON CONFLICT (id) DO UPDATE SET seen = $2, expires = $3, body = $4 WHERE workers.seen < $2",
        *(worker.id, tx.now, tx.now + worker.lease_seconds, to_json(worker)),
    )


async def forget(tx: Tx, worker: str, *, unless_leased: bool = False) -> None:
    await tx.execute("DELETE FROM workers WHERE id = $1 AND expires <= $2", worker, tx.now if unless_leased else 1e18)


def holds(tx: Tx, seen: float, expires: float) -> bool:
    """After an outage every lease starts again, so that the first worker back does not rob the others."""
    return expires + max(0, tx.since - seen) > tx.now if expires else False


def lock_file(home: Path, worker: str) -> Path:
    return home / "workers" / worker


def lives_here(home: Path, worker: str) -> bool | None:
    """Whether its process holds its lock file, as even a frozen one does. None if it ran elsewhere."""
    try:
        with lock_file(home, worker).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


async def last_seen(tx: Tx, run: str) -> float:
    """When a worker with one of the run's tasks was last known to be alive."""
    sql = "SELECT MAX(seen) FROM workers WHERE id IN (SELECT worker FROM tasks WHERE worker IS NOT NULL AND run = $1)"
    ((seen,),) = await tx.all(sql, run)
    return seen or 0


async def live(tx: Tx) -> list[WorkerInfo]:
    rows = await tx.all("SELECT body FROM workers WHERE expires > $1 ORDER BY id", tx.now)
    return [msgspec.json.decode(body, type=WorkerInfo) for (body,) in rows]


async def leases(tx: Tx) -> dict[str, bool]:
    """Whether each known worker's lease still holds."""
    rows = await tx.all(
        "SELECT id, seen, expires FROM workers UNION ALL SELECT DISTINCT worker, 0, 0 FROM tasks"
        " WHERE worker IS NOT NULL AND worker NOT IN (SELECT id FROM workers)"
    )
    return {worker: holds(tx, seen, expires) for worker, seen, expires in rows}


async def held(tx: Tx, worker: str) -> set[tuple[str, str, int]]:
    """The worker's claims, as run, task and claim number."""
    rows = await tx.all("SELECT run, name, claim FROM tasks WHERE worker = $1", worker)
    return {(run, name, number) for run, name, number in rows}
