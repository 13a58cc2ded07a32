"""What a run inherits from its session."""

from typing import NamedTuple

from relevo.domain.changes import Change, Edit, Swap
from relevo.domain.messages import Earlier, Entry
from relevo.domain.results import Result
from relevo.ledger import transcripts, views
from relevo.ledger.rows import read_run_state, unpacked
from relevo.ledger.store import Tx


class EarlierRun(NamedTuple):
    entries: list[Entry]  # its root's transcript
    reference: Earlier  # to just that much of it
    result: Result
    previous: str | None


async def earlier_run(tx: Tx, run: str) -> EarlierRun:
    return EarlierRun(*await transcripts.lend(tx, run), await views.result(tx, run), await previous_run(tx, run))


async def previous_run(tx: Tx, run: str) -> str | None:
    row = await tx.one("SELECT state FROM runs WHERE id = $1", run)
    return read_run_state(row[0]).follows if row else None


async def run_before(tx: Tx, session: str, key: str | None) -> str | None:
    """The run that a new one would follow. If `key` names a run already, the one which that followed."""
    if row := await tx.one("SELECT id FROM runs WHERE key = $1 AND session = $2", key, session):
        return await previous_run(tx, row[0])
    row = await tx.one("SELECT id FROM runs WHERE session = $1 ORDER BY created DESC LIMIT 1", session)
    return row[0] if row else None


async def owners(tx: Tx, session: str) -> set[str]:
    return {owner for (owner,) in await tx.all("SELECT DISTINCT owner FROM runs WHERE session = $1", session)}


async def unended_runs(tx: Tx) -> set[str]:
    return {run for (run,) in await tx.all("SELECT id FROM runs WHERE ended IS NULL")}


async def has_cost_limit(tx: Tx, session: str) -> bool:
    return await tx.one("SELECT 1 FROM sessions WHERE id = $1 AND max_cost IS NOT NULL", session) is not None


async def undone(tx: Tx, run: str) -> set[tuple[str, bytes]]:
    """Each run of this run's session whose change to a file is undone, with that file's path."""
    sql = (
        "SELECT c.body FROM runs asking JOIN runs r ON r.session = asking.session JOIN changes c ON c.run = r.id"
        " WHERE asking.id = $1"
    )
    found = set()
    for (body,) in await tx.all(sql, run):
        change = unpacked(body, Change)
        steps: list[Edit | Swap] = [*change.edits, *change.swaps]
        found |= {(change.run, step.path) for step in steps if step.undone}
    return found
