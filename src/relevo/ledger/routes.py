"""Runs' routes. A place is stored as its JSON, which queries compare as text."""

from collections.abc import Sequence
from contextlib import suppress

from relevo.domain.errors import UnreadableRow
from relevo.domain.routes import Place, Route
from relevo.domain.text import line
from relevo.ledger import workers
from relevo.ledger.rows import read_place, to_json
from relevo.ledger.store import Tx


def stored(place: Place | None) -> str:
    return to_json(place) if place else ""


async def place_of(tx: Tx, run: str) -> Place | None:
    row = await tx.one("SELECT place FROM runs WHERE id = $1", run)
    return read_place(row[0]) if row and row[0] else None


async def in_use(tx: Tx, queues: Sequence[str]) -> list[Route]:
    """Those of the queues' unfinished runs that need a place."""
    sql = "SELECT DISTINCT place FROM runs WHERE queue = $1 AND ended IS NULL AND place <> '' ORDER BY place"
    found = []
    for queue in queues:
        for (place,) in await tx.all(sql, queue):
            with suppress(UnreadableRow):  # it is for a newer worker
                found.append(Route(queue, read_place(place)))
    return found


async def unserved(tx: Tx, run: str, queue: str) -> str | None:
    """Why no worker will take the run, if none will."""
    serving = [worker for worker in await workers.live(tx) if queue in worker.queues]
    if not serving:
        return f"No live worker serves the queue {queue!r}. Start one with: relevo worker --queue {queue}"
    row = await tx.one("SELECT place FROM runs WHERE id = $1", run)
    refusals = [each for worker in serving for each in worker.refusals if row and stored(each.place) == row[0]]
    if len(refusals) < len(serving):
        return None
    return (
        f"No live worker of the queue {queue!r} can work on {refusals[0].place}."
        f" {serving[0].id} says that {line(refusals[0].why, 300)}."
        f" Start one that can with: relevo worker --queue {queue}"
    )
