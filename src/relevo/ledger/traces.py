"""What a trace needs from the ledger: that each end of a run is told once, and the attempts that died untold."""

from collections import Counter

from msgspec import Struct

from relevo.domain.results import Event
from relevo.ledger.rows import packed, read_event
from relevo.ledger.store import Tx


class LostAttempt(Struct, frozen=True):
    claim: int
    claimed: Event
    expired: float


async def ended(tx: Tx, run: str) -> float | None:
    row = await tx.one("SELECT ended FROM runs WHERE id = $1", run)
    return row[0] if row else None


async def take_turn(tx: Tx, run: str, end: float) -> float | None:
    """When the run's previous end was, or 0 for its first. None if another process has told this end."""
    await tx.serialize(f"trace {run}")
    sql = "SELECT address FROM artifacts WHERE run = $1 AND address LIKE 'traced:%'"
    previous = max((float(address.partition(":")[2]) for (address,) in await tx.all(sql, run)), default=0)
    if previous >= end:
        return None
    sql = "INSERT INTO artifacts (run, address, body) VALUES ($1, $2, $3)"
    await tx.execute(sql, run, f"traced:{end!r}", packed(""))
    return previous


async def lost_attempts(tx: Tx, run: str, since: float) -> list[LostAttempt]:
    sql = (
        """SELECT seq, body FROM events WHERE run = $1 AND (body LIKE '%"claimed"%' OR body LIKE '%"lease-expired"%')"""
    )
    claims, latest, lost = Counter[str | None](), {}, []
    for seq, body in await tx.all(sql + " ORDER BY seq", run):
        event = read_event(seq, body)
        if event.type == "claimed":
            claims[event.task] += 1
            latest[event.task] = event
        elif event.type == "lease-expired" and event.time > since:
            lost.append(LostAttempt(claims[event.task], latest[event.task], event.time))
    return lost
