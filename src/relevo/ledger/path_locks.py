"""Write locks on paths. A folder's lock covers all below it, and every lock ends with its claim."""

from pathlib import PurePath

from msgspec import Struct

from relevo.domain.runs import Claim
from relevo.ledger.store import FREED, Tx


class Lock(Struct, frozen=True):
    path: str
    shared: bool = False  # with other shared holders only


async def take(tx: Tx, claim: Claim, lock: Lock) -> bool:
    await tx.serialize("locks")
    wanted = PurePath(lock.path)
    sql = "SELECT path, shared FROM locks WHERE run != $1 OR task != $2"
    for path, shared in await tx.all(sql, claim.run, claim.task):
        if not (shared and lock.shared) and (wanted.is_relative_to(path) or PurePath(path).is_relative_to(wanted)):
            return False
    sql = "INSERT INTO locks (run, task, path, shared) VALUES ($1, $2, $3, $4)"
    await tx.execute(sql, claim.run, claim.task, lock.path, int(lock.shared))
    return True


async def give_up(tx: Tx, run: str, task: str, path: str) -> None:
    await tx.execute("DELETE FROM locks WHERE run = $1 AND task = $2 AND path = $3", run, task, path)
    tx.topics.add(FREED)
